//! Finds how a model's masks are to be fed.
//!
//! Neither a name nor a type tells whether 1 is a token or padding, or whether the mask is added to
//! the scores. So each way is tried for two steps. In the right one, noise in the empty places of
//! the caches changes no output, and the first token changes the outputs of the second.

use super::{StepProbe, StepResult, StepTrial, first_difference};
use pimc_base::Result;
use pimc_bundle::{Mask, Role, Roles};

/// The values of a token's place and of an empty one, the most usual first.
const VALUES: [(f32, f32); 3] = [(1.0, 0.0), (0.0, 1.0), (0.0, -1e9)];
/// Enough for every way of feeding three masks.
const MOST_TRIED: usize = 4 * 27;

impl StepProbe<'_> {
    /// `roles`, with masks that do their work, if there is a way to feed them so. It fails only if
    /// the model runs in none of the ways.
    pub fn find_masks(&self, roles: &Roles, tokens: &[i64]) -> Result<Option<Roles>> {
        let mut outcome = None;
        for roles in self.ways_to_feed(roles) {
            match self.masks_work(&roles, tokens) {
                Ok(true) => return Ok(Some(roles)),
                Ok(false) => outcome = Some(Ok(None)),
                Err(error) if error.is_fatal() => return Err(error),
                Err(error) => _ = outcome.get_or_insert(Err(error)),
            }
        }
        outcome.unwrap_or(Ok(None))
    }

    /// Whether what the empty places of the caches hold has no effect.
    pub fn hides_empty_places(&self, roles: &Roles, tokens: &[i64]) -> Result<bool> {
        let trial = StepTrial::new(roles, &tokens[..2]);
        self.ignores_noise(trial, &self.run(trial)?)
    }

    fn masks_work(&self, roles: &Roles, tokens: &[i64]) -> Result<bool> {
        let trial = StepTrial::new(roles, &tokens[..2]);
        let plain = self.run(trial)?;
        if !self.ignores_noise(trial, &plain)? {
            return Ok(false);
        }
        let other = self.run(StepTrial::new(roles, &[tokens[1]; 2]))?;
        Ok(other[1].outputs != plain[1].outputs)
    }

    fn ignores_noise(&self, trial: StepTrial, plain: &[StepResult]) -> Result<bool> {
        let mut noisy = Vec::from_iter(self.signature.caches().map(|cache| cache.name));
        if noisy.is_empty() {
            for input in &self.signature.inputs {
                let places = trial.roles[&input.name].mask().map(|mask| input.shape[mask.axis]);
                noisy.extend(places.into_iter().flat_map(|all| self.signature.states_under(all)));
            }
        }
        let steps = self.run(StepTrial { noisy: &noisy, ..trial })?;
        let is_same =
            |(a, b): (&StepResult, &StepResult)| first_difference(&a.outputs, &b.outputs).is_none();
        Ok(steps.iter().zip(plain).all(is_same))
    }

    /// Each combination of a layout and of values for each mask, the most usual first.
    fn ways_to_feed(&self, roles: &Roles) -> Vec<Roles> {
        let mut ways = vec![roles.clone()];
        // A cache that the model keeps at one length may fill from either end.
        if self.signature.caches().next().is_none() {
            let layouts = [(1, true), (0, false), (0, true)];
            ways.extend(layouts.map(|(new, from_start)| {
                let mut roles = roles.clone();
                for role in roles.values_mut() {
                    *role = role
                        .mask()
                        .map_or(*role, |own| Role::Mask(Mask { new, from_start, ..own }));
                }
                roles
            }));
        }
        for input in self.signature.inputs.iter().filter(|own| roles[&own.name].mask().is_some()) {
            let values = &VALUES[..if input.kind.is_float() { 3 } else { 2 }];
            let varied = |roles: Roles| {
                values.iter().filter_map(move |&(token, empty)| {
                    let mask = Mask { token, empty, ..roles[&input.name].mask()? };
                    let mut roles = roles.clone();
                    roles.insert(input.name.clone(), Role::Mask(mask));
                    Some(roles)
                })
            };
            ways = ways.into_iter().flat_map(varied).take(MOST_TRIED).collect();
        }
        ways
    }
}
