//! Makes a step's inputs from their roles: the token itself, its position, and masks.

use super::IDS;
use pimc_base::tensor::{Array, Arrays};
use pimc_base::{Error, Result};
use pimc_bundle::{Decoding, Mask, Role, Roles};
use std::collections::BTreeMap;

/// How far a sequence has come.
#[derive(Debug, Clone, Copy, Default)]
pub struct SequencePosition {
    /// The count of tokens so far.
    pub position: usize,
    /// How many of a cache's places hold a token, if it has that many.
    pub filled: usize,
}

impl SequencePosition {
    pub fn after(self, tokens: usize) -> Self {
        Self {
            position: self.position.saturating_add(tokens),
            filled: self.filled.saturating_add(tokens),
        }
    }
}

/// Makes all the inputs of a step from its tokens.
pub struct TokenInputs<'a> {
    roles: &'a Roles,
    shapes: &'a BTreeMap<String, Vec<usize>>,
    /// The inputs that are the same in every step, such as an encoder's results.
    context: Arrays,
}

impl<'a> TokenInputs<'a> {
    /// `shapes` has those of all the inputs. The arrays of the context are taken out of `given`.
    pub fn new(
        roles: &'a Roles,
        shapes: &'a BTreeMap<String, Vec<usize>>,
        given: &mut Arrays,
    ) -> Result<Self> {
        let mut inputs = Self { roles, shapes, context: Arrays::new() };
        inputs.token_input()?;
        for name in inputs.names(Role::Context) {
            let shape = &shapes[name];
            let array = given.remove(name).filter(|array| array.shape == *shape);
            let array = array.ok_or_else(|| {
                Error::Usage(format!(
                    "decoding needs {name}, of the shape {shape:?}, which is the same in every \
                     step; put it beside the {IDS} in an .npz file for --input"
                ))
            })?;
            inputs.context.insert(name.clone(), array);
        }
        Ok(inputs)
    }

    /// The inputs for this token, which all sequences take.
    pub fn step(&self, token: i64, progress: SequencePosition) -> Arrays {
        self.step_of(&[token], progress)
    }

    /// The inputs for these tokens, one sequence after another.
    pub fn step_of(&self, tokens: &[i64], progress: SequencePosition) -> Arrays {
        let array = |(name, &role): (&String, &Role)| {
            Some((name.clone(), made_input(role, &self.shapes[name], tokens, progress)?))
        };
        self.roles.iter().filter_map(array).chain(self.context.clone()).collect()
    }

    fn names(&self, role: Role) -> Vec<&'a String> {
        self.roles.iter().filter(|(_, own)| **own == role).map(|(name, _)| name).collect()
    }

    fn token_input(&self) -> Result<&String> {
        let unknown = self.names(Role::Given);
        let [token] = self.names(Role::Token)[..] else {
            return Err(Error::Usage(format!(
                "decoding needs one input for tokens besides masks, positions and state, but the \
                 model has {unknown:?}; give each step's inputs with --input, and no --generate"
            )));
        };
        if !unknown.is_empty() {
            return Err(Error::Usage(format!(
                "decoding makes tokens, positions and masks that hide a cache's empty places, but \
                 the model also takes {unknown:?}; give each step's inputs with --input, and no \
                 --generate"
            )));
        }
        Ok(token)
    }

    /// Over all sequences.
    pub fn tokens_per_step(&self) -> Result<usize> {
        Ok(self.shapes[self.token_input()?].iter().product())
    }

    /// Refuses a step that takes several tokens of a sequence.
    pub fn require_one_token(&self) -> Result<()> {
        let token = self.token_input()?;
        let shape = &self.shapes[token];
        if shape.last().is_some_and(|&size| size != 1) {
            return Err(Error::Usage(format!(
                "decoding feeds one token at a time, but {token} has the shape {shape:?}; compile \
                 with a sequence length of 1"
            )));
        }
        Ok(())
    }
}

/// The name of a mask among a step's inputs that fails to hide an empty place of the cache, if
/// there is one.
pub fn mask_of_empty_places<'a>(
    decoding: &Decoding,
    step: &'a Arrays,
    progress: SequencePosition,
) -> Option<&'a String> {
    let shows_empty = |(name, given): &(&String, &Array)| {
        decoding.inputs.get(*name).and_then(|role| role.mask()).is_some_and(|mask| {
            let right = mask_input(mask, &given.shape, progress.filled);
            let is_wrong =
                |(given, right): (&f32, &f32)| *given == mask.token && *right == mask.empty;
            given.to_f32().iter().zip(&*right.to_f32()).any(is_wrong)
        })
    };
    step.iter().find(shows_empty).map(|(name, _)| name)
}

/// `None` for an input that follows neither from the token nor from the progress.
pub(super) fn made_input(
    role: Role,
    shape: &[usize],
    tokens: &[i64],
    progress: SequencePosition,
) -> Option<Array> {
    let elements = 0..shape.iter().product::<usize>();
    let row = shape.last().copied().unwrap_or(1);
    let values = match role {
        Role::Token => elements.map(|at| tokens[at % tokens.len()]).collect(),
        Role::Position => elements.map(|at| (progress.position + at % row) as i64).collect(),
        Role::Zero => elements.map(|_| 0).collect(),
        Role::Mask(mask) => return Some(mask_input(mask, shape, progress.filled)),
        Role::Context | Role::Given => return None,
    };
    Some(Array::integers(shape.into(), values))
}

/// The mask that shows the newest `filled` places of a cache, and those of the step's own tokens.
fn mask_input(mask: Mask, shape: &[usize], filled: usize) -> Array {
    let places = shape[mask.axis];
    let stride: usize = shape[mask.axis + 1..].iter().product();
    let value = |at: usize| {
        let place = at / stride % places;
        let depth = if mask.from_start { place } else { places - 1 - place };
        if depth < filled.saturating_add(mask.new) { mask.token } else { mask.empty }
    };
    Array::floats(shape.into(), (0..shape.iter().product()).map(value).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mask_shows_the_filled_places_and_the_new_token() {
        let mask = Mask { axis: 1, token: 0.0, empty: -9.0, new: 1, from_start: false };
        let values = |mask, filled| mask_input(mask, &[1, 4], filled).to_f32().to_vec();
        assert_eq!(values(mask, 0), [-9.0, -9.0, -9.0, 0.0]);
        assert_eq!(values(mask, 2), [-9.0, 0.0, 0.0, 0.0]);
        assert_eq!(values(mask, usize::MAX), [0.0; 4]);
        assert_eq!(values(Mask { from_start: true, ..mask }, 1), [0.0, 0.0, -9.0, -9.0]);
    }
}
