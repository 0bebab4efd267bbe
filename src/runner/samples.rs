//! Splits a user's arrays into the samples that a bundle takes.

use super::Runner;
use pimc_base::npy::{self, ArraySource, Samples, Wanted};
use pimc_base::tensor::require_type;
use pimc_base::{Error, Result};
use std::collections::BTreeSet;

impl Runner {
    /// Reads the model's inputs, less its state.
    pub fn read_samples(&self, source: &ArraySource) -> Result<Samples> {
        self.require_fixed_values(source)?;
        let shapes = self.step_inputs();
        let wanted = Wanted { shapes: &shapes, unread: self.unread_inputs() };
        let mut samples = npy::read_samples(source, &wanted)?;
        for (name, array) in samples.samples.iter().flatten() {
            if let Some(input) = self.host_input(name) {
                require_type(name, array, input.kind)?;
            }
        }
        samples.notices.extend(self.ignored_state(source)?);
        Ok(samples)
    }

    /// The inputs on whose values no result depends.
    fn unread_inputs(&self) -> BTreeSet<String> {
        let manifest = self.manifest();
        let ports = self.chip.input_ports();
        let is_read = |name: &String| {
            self.host_input(name).is_some()
                || ports.iter().any(|port| port.name == *name)
                || manifest.model_outputs.contains(name)
        };
        manifest.model_inputs.keys().filter(|name| !is_read(name)).cloned().collect()
    }

    /// Samples may still hold an input that was compiled as a constant, but only with that value.
    fn require_fixed_values(&self, source: &ArraySource) -> Result<()> {
        let fixed = &self.manifest().fixed_inputs;
        if fixed.is_empty() {
            return Ok(());
        }
        for (name, array) in npy::read_named(source, |name| fixed.contains_key(name))? {
            let value = fixed[&name].value;
            if let Some(other) = array.to_f32().iter().find(|&&given| given != value as f32) {
                return Err(Error::Usage(format!(
                    "{source}: it gives {name} as {other}, but the bundle was compiled with \
                     --input-value {name}={value}; leave the array out, or compile again"
                )));
            }
        }
        Ok(())
    }

    /// A notice, if the samples have arrays for the state too.
    fn ignored_state(&self, source: &ArraySource) -> Result<Option<String>> {
        let pairs = self.pairs();
        if pairs.is_empty() {
            return Ok(None);
        }
        let given = npy::read_named(source, |name| pairs.iter().any(|pair| pair.input == name))?;
        Ok(given.keys().next().map(|name| {
            format!(
                "{name} is state, so its array among the samples is ignored; \
                 `pimc run --state FILE` starts from one"
            )
        }))
    }
}
