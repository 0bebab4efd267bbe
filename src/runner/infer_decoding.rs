//! What each input of a step means, for a stored bundle whose manifest does not say.
//!
//! The roles are guessed from names and shapes, and then tested by running the programs on a few
//! made-up tokens. A bundle that turns out to mishandle its cache is refused.

use super::Runner;
use crate::tokens::{Signature, StateInput, StepProbe, StepResult, StepTrial, first_difference};
use pimc_base::tensor::{Array, ArrayData, Arrays, DataType, Input};
use pimc_base::{Error, Result};
use pimc_bundle::{Decoding, Role};
use pimc_sim::Run;

impl Runner {
    /// The bundle on exact crossbars.
    pub fn probe<'a>(&'a self, signature: &'a Signature) -> StepProbe<'a> {
        StepProbe::new(signature, |inputs| {
            let result = self.run(std::slice::from_ref(inputs), Run::default())?.remove(0);
            Ok(StepResult { outputs: result.outputs, state: result.state })
        })
    }

    pub(super) fn infer_decoding(&self) -> Result<Decoding> {
        let signature = self.signature();
        let mut decoding = Decoding {
            inputs: signature.guess_roles(),
            counter: None,
            window: None,
            last_scores: false,
        };
        let has_caches = signature.caches().next().is_some();
        let masks = decoding.masks();
        let is_ids =
            |own: &Input| decoding.inputs[&own.name] == Role::Token && !own.kind.is_float();
        if !signature.inputs.iter().any(is_ids) || masks.is_empty() && !has_caches {
            return Ok(decoding);
        }
        let probe = self.probe(&signature);
        let tokens = probe.tokens(&decoding.inputs)?;
        // Without a mask, the one way of feeding it must still hide the empty places.
        match probe.find_masks(&decoding.inputs, &tokens)? {
            Some(roles) => decoding.inputs = roles,
            None if has_caches => return Err(self.outdated("attends to the empty places")),
            None => decoding.inputs.extend(masks.into_iter().map(|name| (name, Role::Given))),
        }
        let trial = StepTrial::new(&decoding.inputs, &tokens);
        if has_caches && !decoding.has(Role::Position) && has_one_position(&probe, trial)? {
            return Err(self.outdated("gives every token one position, from the length"));
        }
        decoding.window = signature.window(&decoding.inputs);
        Ok(decoding)
    }

    /// A manifest has neither types nor the names of sizes. Only floats go straight to the chip.
    fn signature(&self) -> Signature {
        let parts = self.chip.parts();
        let input = |name: &String| {
            let is_port = parts.iter().flat_map(|part| &part.inputs).any(|port| port.name == *name);
            let is_float = is_port || name.contains("mask");
            Input {
                name: name.clone(),
                kind: if is_float { DataType::F32 } else { DataType::I64 },
                shape: self.manifest().model_inputs[name].clone(),
                symbols: Vec::new(),
            }
        };
        let states = self.pairs().into_iter();
        Signature {
            inputs: self.step_inputs().keys().map(input).collect(),
            states: states
                .map(|own| StateInput { input: input(&own.input), grows: own.grows })
                .collect(),
            counter: None,
        }
    }

    fn outdated(&self, fault: &str) -> Error {
        Error::Unsupported(format!(
            "{} {fault} of its cache, so its results are not the model's; compile the model again",
            self.dir.display()
        ))
    }
}

/// A position is either written into a token's entries or, as with ALiBi, read from their places.
/// So a model has none if one token makes the same entries twice, and their order does not matter.
fn has_one_position(probe: &StepProbe, trial: StepTrial) -> Result<bool> {
    let twice = probe.run(StepTrial { tokens: &[trial.tokens[0]; 2], ..trial })?;
    let [first, second] = [0, 1].map(|step| newest_entries(probe.signature, &twice[step].state));
    if first_difference(&first, &second).is_some() {
        return Ok(false);
    }
    let trial = StepTrial { tokens: &trial.tokens[..1], filled: 2, ..trial };
    let start = probe.start(trial);
    let mut swapped = start.clone();
    for StateInput { input, grows } in &probe.signature.states {
        if let Some((growth, array)) = grows.zip(swapped.get_mut(&input.name)) {
            swap_last_entries(array, growth.axis);
        }
    }
    let plain = probe.run_from(start, trial)?;
    let swapped = probe.run_from(swapped, trial)?;
    Ok(first_difference(&plain[0].outputs, &swapped[0].outputs).is_none())
}

fn newest_entries(signature: &Signature, state: &Arrays) -> Arrays {
    let entries = |StateInput { input, grows }: &StateInput| {
        let mut shape = input.shape.clone();
        shape[grows.as_ref()?.axis] = 1;
        Some((input.name.clone(), state.get(&input.name)?.last_entries(&shape)))
    };
    signature.states.iter().filter_map(entries).collect()
}

fn swap_last_entries(Array { shape, data }: &mut Array, axis: usize) {
    let entry: usize = shape[axis + 1..].iter().product();
    if let (ArrayData::F32(values), length @ 2..) = (data, shape[axis]) {
        for cache in values.chunks_mut(length * entry) {
            cache[(length - 2) * entry..].rotate_left(entry);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_two_entries_of_each_head_change_places() {
        let mut cache = Array::floats(vec![2, 3, 1], vec![1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
        swap_last_entries(&mut cache, 1);
        assert_eq!(*cache.to_f32(), [1.0, 3.0, 2.0, 4.0, 6.0, 5.0]);
    }
}
