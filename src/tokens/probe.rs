//! Runs a model or a bundle for a few steps on made-up tokens, to see how it treats its caches.

use super::inputs::{SequencePosition, made_input};
use super::signature::{Signature, StateInput};
use pimc_base::Result;
use pimc_base::error::Tried;
use pimc_base::fidelity::MASK_FILL;
use pimc_base::tensor::{Array, Arrays, Input};
use pimc_bundle::{Role, Roles};
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

/// The lowest ids are often special, as that of padding is, and so come last.
const TOKENS: [i64; 6] = [7, 4, 6, 5, 3, 2];
/// Two forms of one model differ only by rounding, or else by far more than this.
const TOLERANCE: f32 = 1e-3;
/// Larger values are fills, and say nothing of how large the others are.
const LARGEST_ORDINARY: f32 = -MASK_FILL as f32;

/// Anything that computes steps, a model or a bundle, with what those steps take.
pub struct StepProbe<'a> {
    pub signature: &'a Signature,
    step: Box<StepFn<'a>>,
}

/// Runs one step on all its inputs.
type StepFn<'a> = dyn Fn(&Arrays) -> Result<StepResult> + 'a;

/// What one step gives.
pub struct StepResult {
    pub outputs: Arrays,
    /// By the names of the inputs.
    pub state: Arrays,
}

/// How the caches behave.
#[derive(Clone, Copy, PartialEq)]
pub enum CacheMode {
    /// Caches keep the length compiled for, and each step drops their oldest entries.
    Fixed,
    /// Caches have no empty places, and masks grow with them. This is ordinary generation.
    Growing,
}

/// What to run.
#[derive(Clone, Copy)]
pub struct StepTrial<'a> {
    pub roles: &'a Roles,
    pub mode: CacheMode,
    /// One for each step. It also seeds the noise in any input that only a user could make.
    pub tokens: &'a [i64],
    /// How many random entries the caches start with.
    pub filled: usize,
    /// The states that start as noise throughout, and not as zeros.
    pub noisy: &'a [&'a str],
}

impl<'a> StepTrial<'a> {
    pub fn new(roles: &'a Roles, tokens: &'a [i64]) -> Self {
        Self { roles, mode: CacheMode::Fixed, tokens, filled: 0, noisy: &[] }
    }
}

impl<'a> StepProbe<'a> {
    pub fn new(
        signature: &'a Signature,
        step: impl Fn(&Arrays) -> Result<StepResult> + 'a,
    ) -> Self {
        Self { signature, step: Box::new(step) }
    }

    /// Token ids that the model accepts: 0 and 1 if its vocabulary is tiny. The first two differ.
    pub fn tokens(&self, roles: &Roles) -> Result<[i64; TOKENS.len()]> {
        let in_vocabulary =
            self.run(StepTrial::new(roles, &TOKENS[..1])).ok_unless_fatal()?.is_some();
        Ok(if in_vocabulary { TOKENS } else { TOKENS.map(|token| token % 2) })
    }

    pub fn run(&self, trial: StepTrial) -> Result<Vec<StepResult>> {
        self.run_from(self.start(trial), trial)
    }

    pub fn run_from(&self, start: Arrays, trial: StepTrial) -> Result<Vec<StepResult>> {
        let mut steps = Vec::<StepResult>::new();
        let mut progress = SequencePosition::default().after(trial.filled);
        for &token in trial.tokens {
            let mut inputs = steps.last().map_or(&start, |last| &last.state).clone();
            for input in &self.signature.inputs {
                inputs.insert(input.name.clone(), step_input(input, trial, token, progress));
            }
            let mut step = (self.step)(&inputs)?;
            if trial.mode == CacheMode::Fixed {
                for StateInput { input, .. } in &self.signature.states {
                    if let Some(kept) = step.state.get_mut(&input.name) {
                        *kept = kept.last_entries(&input.shape);
                    }
                }
            }
            steps.push(step);
            progress = progress.after(self.signature.entries_per_step());
        }
        Ok(steps)
    }

    /// The state before the first step.
    pub fn start(&self, trial: StepTrial) -> Arrays {
        let array = |(StateInput { input, grows }, seed): (&StateInput, u64)| {
            let mut shape = input.shape.clone();
            let array = match grows {
                _ if Some(&input.name) == self.signature.counter.as_ref() => {
                    Array::integers(shape, vec![trial.filled as i64])
                }
                _ if trial.noisy.contains(&&*input.name) => noise(shape, seed),
                Some(growth) => {
                    shape[growth.axis] = trial.filled;
                    match trial.mode {
                        CacheMode::Fixed => noise(shape, seed).last_entries(&input.shape),
                        CacheMode::Growing => noise(shape, seed),
                    }
                }
                None => Array::zeros(shape),
            };
            (input.name.clone(), array)
        };
        self.signature.states.iter().zip(0..).map(array).collect()
    }
}

fn step_input(input: &Input, trial: StepTrial, token: i64, progress: SequencePosition) -> Array {
    let role = trial.roles.get(&input.name).copied().unwrap_or(Role::Given);
    let mut shape = input.shape.clone();
    if let (Role::Mask(mask), CacheMode::Growing) = (role, trial.mode) {
        shape[mask.axis] = shape[mask.axis].min(progress.filled + mask.new);
    }
    made_input(role, &shape, &[token], progress).unwrap_or_else(|| {
        if !input.kind.is_float() || input.name.contains("mask") {
            return Array::integers(shape, vec![1; input.elements()]);
        }
        let own = input.name.bytes().map(u64::from).sum::<u64>() << 8;
        noise(shape, if role == Role::Context { own } else { own + token as u64 })
    })
}

fn noise(shape: Vec<usize>, seed: u64) -> Array {
    let mut random = rand_pcg::Pcg64Mcg::seed_from_u64(seed);
    let values =
        (0..shape.iter().product()).map(|_: usize| random.sample(StandardNormal)).collect();
    Array::floats(shape, values)
}

/// The name of the first array that both have in one shape, and whose values differ by more than
/// rounding.
pub fn first_difference<'a>(found: &Arrays, wanted: &'a Arrays) -> Option<&'a String> {
    let differs = |(name, wanted): &(&String, &Array)| {
        found.get(*name).is_some_and(|found| found.shape == wanted.shape && !agree(found, wanted))
    };
    wanted.iter().find(differs).map(|(name, _)| name)
}

fn agree(found: &Array, wanted: &Array) -> bool {
    let wanted = wanted.to_f32();
    let ordinary = || wanted.iter().map(|x| x.abs()).filter(|&x| x < LARGEST_ORDINARY);
    let usual = ordinary().sum::<f32>() / ordinary().count().max(1) as f32;
    let is_close = |(found, wanted): (&f32, &f32)| {
        found == wanted || (found - wanted).abs() < TOLERANCE * (usual + wanted.abs())
    };
    found.to_f32().iter().zip(&*wanted).all(is_close)
}
