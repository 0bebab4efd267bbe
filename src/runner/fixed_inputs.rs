//! Inputs that were compiled as constants, and that samples therefore omit.

use super::Runner;
use pimc_base::{Error, Result, npy};
use std::path::Path;

impl Runner {
    /// A file may still hold such an input, but the bundle cannot follow another value.
    pub(super) fn require_fixed_values(&self, path: &Path) -> Result<()> {
        let fixed = &self.manifest().fixed_inputs;
        if fixed.is_empty() {
            return Ok(());
        }
        for (name, array) in npy::read_named(path, |name| fixed.contains_key(name))? {
            let value = fixed[&name].value;
            if let Some(other) = array.to_f32().iter().find(|&&given| given != value as f32) {
                return Err(Error::Usage(format!(
                    "{}: it gives {name} as {other}, but the bundle was compiled with \
                     --input-value {name}={value}; leave the array out, or compile again",
                    path.display()
                )));
            }
        }
        Ok(())
    }
}
