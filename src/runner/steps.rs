//! Samples as consecutive steps, each of which starts from the state that the last one left.
//!
//! State is of two kinds. *Resident* state stays on the chip, so several steps can run in one
//! execution. *Carried* state leaves through a port, and the host feeds it to the next step.

use super::{Runner, SampleResult};
use pimc_base::Result;
use pimc_base::tensor::{Array, Arrays};
use pimc_bundle::Pair;
use pimc_sim::{Run, nothing_makes};
use std::collections::BTreeMap;

/// Steps overlap as far as the programs let them, and all their ports are held meanwhile.
const STEPS_AT_ONCE: usize = 8;
/// Each execution programs the cells anew, which takes as long as many steps.
const ANALOG_STEPS_AT_ONCE: usize = 64;

impl Runner {
    pub(super) fn execute_steps(&self, steps: &[Arrays], run: Run) -> Result<Vec<SampleResult>> {
        let at_once = match run.arithmetic {
            _ if !self.manifest().carried.is_empty() => 1,
            Some(_) => ANALOG_STEPS_AT_ONCE,
            None => STEPS_AT_ONCE,
        };
        let mut state = self.first_state(steps.first());
        let mut results = Vec::new();
        for group in steps.chunks(at_once) {
            let mut group = group.to_vec();
            group[0].append(&mut state);
            if self.host_reads_state {
                group.iter_mut().try_for_each(|step| self.run_host_before(step))?;
            }
            let run = Run { earlier: run.earlier + results.len(), ..run };
            results.extend(self.execute_together(&group, run, &self.monitor.silenced())?);
            if let Some(last) = results.last_mut() {
                state = self.take_state(last)?;
            }
            self.monitor.progress("steps", results.len(), steps.len())?;
        }
        if let Some(last) = results.last_mut() {
            last.state = state;
        }
        Ok(results)
    }

    /// Whether no state stays on the chip, so that steps of different sequences can run together.
    pub(super) fn carries_all_state(&self) -> bool {
        self.pairs().len() == self.manifest().carried.len()
    }

    /// One step of each of several sequences, in one execution. Each brings its state, and gets the next.
    pub(super) fn step_each(&self, mut steps: Vec<Arrays>, run: Run) -> Result<Vec<SampleResult>> {
        debug_assert!(self.carries_all_state(), "the chip holds the state of only one sequence");
        steps.iter_mut().try_for_each(|step| self.run_host_before(step))?;
        let mut results = self.execute_together(&steps, run, &self.monitor)?;
        for result in &mut results {
            result.state = self.take_state(result)?;
        }
        Ok(results)
    }

    /// The shapes of the inputs that are no state.
    pub(super) fn step_inputs(&self) -> BTreeMap<String, Vec<usize>> {
        let mut shapes = self.manifest().model_inputs.clone();
        for pair in self.pairs() {
            shapes.remove(&pair.input);
        }
        shapes
    }

    /// The state that `sample` brings, with zeros for the rest.
    pub(super) fn first_state(&self, sample: Option<&Arrays>) -> Arrays {
        let array = |Pair { input, .. }: &Pair| {
            let given = sample.and_then(|sample| sample.get(input)).cloned();
            let zeros = || Array::zeros(self.manifest().model_inputs[input].clone());
            (input.clone(), given.unwrap_or_else(zeros))
        };
        self.pairs().into_iter().map(array).collect()
    }

    /// Takes both kinds of state out of a step's result, under the names of the inputs.
    fn take_state(&self, result: &mut SampleResult) -> Result<Arrays> {
        let mut state = std::mem::take(&mut result.state);
        for Pair { input, output, .. } in &self.manifest().carried {
            let shape = &self.manifest().model_inputs[input];
            let made = result.outputs.remove(output).filter(|made| made.shape.len() == shape.len());
            let made = made.ok_or_else(|| nothing_makes(&self.dir, output))?;
            state.insert(input.clone(), made.last_entries(shape));
            result.ports.remove(output);
        }
        Ok(state)
    }
}
