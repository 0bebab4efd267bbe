//! Ordinary generation, in which caches grow. It is the reference for the fixed form.

use crate::tokens::{CacheMode, StepProbe, StepResult, StepTrial, first_difference};
use pimc_base::tensor::{Array, Arrays};
use pimc_base::{Error, Result};
use pimc_bundle::Roles;

/// A few steps of it.
pub struct Generation {
    roles: Roles,
    tokens: Vec<i64>,
    /// The entries that the caches start with: 1 for a model that cannot take an empty one.
    filled: usize,
    pub steps: Vec<StepResult>,
}

impl Generation {
    /// Runs as many of `tokens` as the fixed caches would hold. It fails if the model runs with
    /// only one length of cache.
    pub fn run(probe: &StepProbe, roles: &Roles, tokens: &[i64]) -> Result<Self> {
        let from = |filled: usize| {
            let held = (probe.signature.steps_held() - filled).max(1);
            let tokens = &tokens[..tokens.len().min(held)];
            let steps = probe.run(StepTrial {
                mode: CacheMode::Growing,
                filled,
                ..StepTrial::new(roles, tokens)
            })?;
            Ok(Self { roles: roles.clone(), tokens: tokens.into(), filled, steps })
        };
        from(0).or_else(|error: Error| if error.is_fatal() { Err(error) } else { from(1) })
    }

    /// The same steps, with caches of a fixed length.
    pub fn fixed_trial(&self) -> StepTrial<'_> {
        StepTrial { filled: self.filled, ..StepTrial::new(&self.roles, &self.tokens) }
    }

    /// Whether some output keeps its shape as the caches grow, and so can be compared. A streaming
    /// convolution has none.
    pub fn has_steady_output(&self) -> bool {
        let is_steady = |(name, array): (&String, &Array)| {
            self.steps.iter().all(|step| step.outputs[name].shape == array.shape)
        };
        self.steps[0].outputs.iter().any(is_steady)
    }

    /// Says where the fixed form first gives something else, if it does.
    pub fn first_difference(&self, fixed: &StepProbe) -> Result<Option<String>> {
        let found = fixed.run(self.fixed_trial())?;
        Ok(found.iter().zip(&self.steps).zip(1..).find_map(|((found, wanted), count)| {
            let [found_state, wanted_state] = [(found, wanted), (wanted, found)]
                .map(|(own, other)| shared(&own.state, &other.state));
            let name = first_difference(&found.outputs, &wanted.outputs)
                .or_else(|| first_difference(&found_state, &wanted_state))?;
            Some(format!("{name} differs after token {count}"))
        }))
    }
}

/// The last entries of each array of `own`: as many as its namesake in `other` has too.
fn shared(own: &Arrays, other: &Arrays) -> Arrays {
    let entries = |(name, array): (&String, &Array)| {
        let sizes = array.shape.iter().zip(&other.get(name)?.shape);
        let shape = Vec::from_iter(sizes.map(|(&own, &other)| own.min(other)));
        (shape.len() == array.shape.len()).then(|| (name.clone(), array.last_entries(&shape)))
    };
    own.iter().filter_map(entries).collect()
}
