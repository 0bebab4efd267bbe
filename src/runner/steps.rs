//! Samples as consecutive steps, each of which starts from the state that the last one left.

use super::{Outcome, Runner};
use pimc_base::tensor::{Array, Arrays};
use pimc_base::{Result, npy};
use pimc_bundle::Pair;
use pimc_sim::{Run, nothing_makes};
use std::collections::BTreeMap;
use std::path::Path;

/// They overlap as far as the programs let them, and all their ports are held meanwhile.
const STEPS_AT_ONCE: usize = 8;

impl Runner {
    pub(super) fn steps(&self, samples: &[Arrays], run: Run) -> Result<Vec<Outcome>> {
        // State that passes through ports must be out before the next step can be fed.
        let each = if self.manifest().carried.is_empty() { STEPS_AT_ONCE } else { 1 };
        let mut state = self.first_state(samples.first());
        let mut outcomes = Vec::new();
        for some in samples.chunks(each) {
            let mut some = some.to_vec();
            some[0].append(&mut state);
            outcomes
                .extend(self.at_once(&some, Run { earlier: run.earlier + outcomes.len(), ..run })?);
            if let Some(last) = outcomes.last_mut() {
                state = self.take_state(last)?;
            }
        }
        outcomes.last_mut().into_iter().for_each(|last| last.state.append(&mut state));
        Ok(outcomes)
    }

    /// The shapes of the inputs that are no state.
    pub(super) fn step_inputs(&self) -> BTreeMap<String, Vec<usize>> {
        let mut shapes = self.manifest().model_inputs.clone();
        self.pairs().iter().for_each(|pair| _ = shapes.remove(&pair.input));
        shapes
    }

    pub(super) fn first_state(&self, given: Option<&Arrays>) -> Arrays {
        let array = |Pair { input, .. }: &Pair| {
            let zeros = || Array::zeros(self.manifest().model_inputs[input].clone());
            (input.clone(), given.and_then(|given| given.get(input)).cloned().unwrap_or_else(zeros))
        };
        self.pairs().into_iter().map(array).collect()
    }

    fn take_state(&self, outcome: &mut Outcome) -> Result<Arrays> {
        let mut state = std::mem::take(&mut outcome.state);
        for Pair { input, output, .. } in &self.manifest().carried {
            let shape = &self.manifest().model_inputs[input];
            let made =
                outcome.outputs.remove(output).filter(|made| made.shape.len() == shape.len());
            state.insert(
                input.clone(),
                made.ok_or_else(|| nothing_makes(&self.dir, output))?.last_entries(shape),
            );
            outcome.ports.remove(output);
        }
        Ok(state)
    }

    /// A notice, if a file of samples has arrays for the state too.
    pub(super) fn ignored_state(&self, path: &Path) -> Result<Option<String>> {
        let pairs = self.pairs();
        if pairs.is_empty() {
            return Ok(None);
        }
        let given = npy::read_named(path, |name| pairs.iter().any(|pair| pair.input == name))?;
        Ok(given.keys().next().map(|name| {
            format!("{name} is state, so its array among the samples is ignored; `pimc run --state FILE` starts from one")
        }))
    }
}
