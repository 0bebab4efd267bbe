//! A first guess at what each input of a step is for. [`super::StepProbe`] then tries the masks out.

use super::signature::{Cache, Signature};
use pimc_base::tensor::{DataType, Input};
use pimc_bundle::{Mask, Role, Roles};

const CONTEXT_WORDS: [&str; 3] = ["encoder", "cross", "memory"];

impl Signature {
    /// A role for each input that is no state. It is `Given` where nothing is known.
    pub fn guess_roles(&self) -> Roles {
        let role = |input: &Input| (input.name.clone(), self.role(input));
        let mut roles = Roles::from_iter(self.inputs.iter().map(role));
        let others =
            Vec::from_iter(self.inputs.iter().filter(|own| roles[&own.name] == Role::Given));
        let token = match others[..] {
            [only] => Some(only).filter(|only| may_be_ids(only) || only.elements() == 1),
            _ => others.into_iter().find(|input| {
                may_be_ids(input) && (has_word(input, "ids") || name_has(input, "token"))
            }),
        };
        roles.extend(token.map(|token| (token.name.clone(), Role::Token)));
        roles
    }

    fn role(&self, input: &Input) -> Role {
        if name_has(input, "position") || has_word(input, "pos") {
            // Angles and embeddings of positions have features along their last axis.
            let is_count = may_be_ids(input)
                || input.shape.last().is_none_or(|&size| size == self.entries_per_step());
            if is_count { Role::Position } else { Role::Given }
        } else if name_has(input, "token_type") {
            Role::Zero
        } else if let Some(mask) = self.caches().find_map(|cache| self.mask_of(cache, input)) {
            Role::Mask(mask)
        } else if is_context(&input.name) {
            Role::Context
        } else {
            self.other_mask(input).map_or(Role::Given, Role::Mask)
        }
    }

    /// The input as a mask for this cache. Such a mask has a place for each entry, and most also
    /// have one for each of the step's own tokens.
    fn mask_of(&self, cache: Cache, input: &Input) -> Option<Mask> {
        [cache.by, 0].into_iter().find_map(|new| {
            let follows = |axis: usize| match (cache.symbol, input.symbol(axis)) {
                (Some(length), Some(own)) if is_formula_of(own, length) => true,
                (Some(_), None) => false,
                (_, Some(own)) if self.has_features_along(own) => false,
                _ if name_has(input, "mask") => true,
                (_, own) => {
                    let is_last = axis + 1 == input.shape.len();
                    is_last && new > 0 && (own.is_some() || !input.kind.is_float())
                }
            };
            let mut axes = (0..input.shape.len()).rev();
            let axis =
                axes.find(|&axis| input.shape[axis] == cache.length + new && follows(axis))?;
            Some(usual_mask(axis, new))
        })
    }

    /// Whether an input has a vector for each index of this size, as an encoder's results do.
    fn has_features_along(&self, symbol: &str) -> bool {
        self.inputs.iter().filter(|input| !name_has(input, "mask")).any(|input| {
            let mut inner = 0..input.shape.len().saturating_sub(1);
            !symbol.is_empty()
                && input.shape.last() > Some(&1)
                && inner.any(|axis| input.symbol(axis) == Some(symbol))
        })
    }

    /// The input as a mask for a cache that the model itself keeps at one length, or for the step's
    /// token alone.
    fn other_mask(&self, input: &Input) -> Option<Mask> {
        let last = input.shape.len().checked_sub(1).filter(|_| name_has(input, "mask"))?;
        let axis = input.shape.iter().rposition(|&size| size > 1).unwrap_or(last);
        let places = input.shape[axis];
        (places == 1 || !self.states_under(places).is_empty()).then_some(usual_mask(axis, 1))
    }

    /// The states of which a mask with this many places may hide entries.
    pub(super) fn states_under(&self, places: usize) -> Vec<&str> {
        let fits = |&size: &usize| size > 1 && (size == places || size + 1 == places);
        let states = self.states.iter().filter(|state| state.input.shape.iter().any(fits));
        states.map(|state| &*state.input.name).collect()
    }
}

fn name_has(input: &Input, text: &str) -> bool {
    input.name.to_lowercase().contains(text)
}

fn has_word(input: &Input, word: &str) -> bool {
    input.name.split(|letter: char| !letter.is_alphabetic()).any(|own| own == word)
}

fn may_be_ids(input: &Input) -> bool {
    matches!(input.kind, DataType::I32 | DataType::I64) && input.shape.len() <= 2
}

/// Whether an input's name says that it comes from an encoder.
pub fn is_context(name: &str) -> bool {
    CONTEXT_WORDS.iter().any(|word| name.to_lowercase().contains(word))
}

fn usual_mask(axis: usize, new: usize) -> Mask {
    Mask { axis, token: 1.0, empty: 0.0, new, from_start: false }
}

/// Whether a size is computed from `symbol`, as `past + 1` is from `past`.
fn is_formula_of(formula: &str, symbol: &str) -> bool {
    let mut names = formula.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    !symbol.is_empty() && (formula == symbol || names.any(|name| name == symbol))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tokens::StateInput;
    use pimc_base::tensor::Growth;

    fn input(name: &str, kind: DataType, shape: &[usize]) -> Input {
        Input { name: name.into(), kind, shape: shape.into(), symbols: vec![None; shape.len()] }
    }

    #[test]
    fn a_decoders_inputs_are_told_apart_by_name_and_shape() {
        let cache = input("past", DataType::F32, &[1, 2, 7, 4]);
        let inputs = vec![
            input("attention_mask", DataType::I64, &[1, 8]),
            input("encoder_mask", DataType::I64, &[1, 5]),
            input("ids", DataType::I64, &[1, 1]),
            input("position_angles", DataType::F32, &[1, 1, 4]),
            input("position_ids", DataType::I64, &[1, 1]),
        ];
        let states = vec![StateInput { input: cache, grows: Some(Growth { axis: 2, by: 1 }) }];
        let signature = Signature { inputs, states, counter: None };
        let roles = signature.guess_roles();
        let mask = Mask { axis: 1, token: 1.0, empty: 0.0, new: 1, from_start: false };
        let expected = [Role::Mask(mask), Role::Context, Role::Token, Role::Given, Role::Position];
        assert_eq!(Vec::from_iter(roles.values().copied()), expected);
        assert_eq!(signature.window(&roles), Some(8));
    }
}
