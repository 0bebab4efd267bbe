//! The calibration samples, as they enter the chip.

use super::bench::work;
use crate::frontend::{Model, random_samples};
use crate::graph::Graph;
use crate::graph::quantize::Precision;
use pimc_base::error::{Context, Tried};
use pimc_base::npy::ArraySource;
use pimc_base::tensor::{ArrayData, Arrays, require_type};
use pimc_base::{Monitor, Result};
use std::ops::RangeInclusive;

/// Fidelity is measured on as many samples as this much [`work`] pays for, within these counts.
const MEASURED_WORK: f64 = 1e9;
const MEASURED: RangeInclusive<usize> = 2..=64;
/// The same for fitting converters. More would hardly move their ranges, since a large model gives each
/// many sums in one sample.
const FITTED_WORK: f64 = 1.5e9;
const FITTED: RangeInclusive<usize> = 4..=KeptSamples::MOST_FITTED;
/// The same for noise that stands in for samples.
const NOISE_WORK: f64 = 2e8;
const NOISE: RangeInclusive<usize> = 1..=16;
/// Not that of a comparison's noise, which then shows more than the samples that set the ranges.
const NOISE_SEED: u64 = u64::MAX;

/// Some of the calibration's samples, for a compile to execute. Empty if the user gave none.
#[derive(Default)]
pub struct KeptSamples {
    /// To fit converters to: what enters the chip.
    pub fitted: Vec<Arrays>,
    /// To measure fidelity on: the model's inputs, in runs. With state, each run is consecutive
    /// steps, and its first has the state to start from.
    pub measured: Vec<Vec<Arrays>>,
}

impl KeptSamples {
    /// More samples would hardly move a converter's range.
    pub const MOST_FITTED: usize = 32;
}

pub struct CalibrationSamples {
    /// How messages refer to them all.
    source: String,
    /// What enters the chip in each sample. The user's own come first, and then some that are made
    /// from them to widen the ranges.
    pub all: Vec<Arrays>,
    /// How many are the user's own.
    given: usize,
    /// If those are consecutive steps, the model's inputs in each.
    pub stream: Option<Vec<Arrays>>,
}

impl CalibrationSamples {
    pub fn read(
        model: &Model,
        source: &ArraySource,
        precision: Precision,
        monitor: &Monitor,
    ) -> Result<Self> {
        let mut inputs = model.read_whole_samples(source, monitor)?;
        for (name, array) in inputs.iter().flatten() {
            if let Some(&kind) = model.input_types().get(name) {
                require_type(name, array, kind).at(|| source.to_string())?;
            }
        }
        let given = inputs.len();
        let mut is_stream = !model.state.is_empty();
        if is_stream && model.has_state_arrays(source)? {
            // A file's states are often just zeros, while the chip's will be what the stream makes
            // of them, so both are covered. But a cache must match its mask and its position, and
            // so is only taken as it is.
            is_stream = model.state.iter().all(|pair| pair.grows.is_none());
            if is_stream {
                inputs = [model.as_stream(&inputs, monitor)?, inputs].concat();
            }
        }
        let mut samples = Self { source: source.to_string(), all: Vec::new(), given, stream: None };
        for (index, sample) in inputs.iter().enumerate() {
            monitor.check()?;
            samples.all.push(model.run_host_before(sample).at(|| samples.label(index))?);
        }
        // The input that gets a 0 may be no mask, and the host may then refuse it.
        if precision == Precision::Mixed
            && let Some(padded) = with_padding(&inputs)
        {
            samples.all.extend(model.run_host_before(&padded).ok_unless_fatal()?);
        }
        if is_stream {
            inputs.truncate(given);
            samples.stream = Some(inputs);
        }
        Ok(samples)
    }

    /// Consecutive steps, each with all the model's inputs.
    pub fn of_stream(model: &Model, steps: Vec<Arrays>, source: &ArraySource) -> Result<Self> {
        let all = steps.iter().map(|step| model.run_host_before(step)).collect::<Result<_>>()?;
        Ok(Self { source: source.to_string(), all, given: steps.len(), stream: Some(steps) })
    }

    /// Noise in place of the user's samples. With state, each has a random one of its own.
    pub fn noise(model: &Model) -> Result<Self> {
        let count = affordable(NOISE_WORK, NOISE, &model.graph).min(model.most_random_steps());
        Self::of_noise(model, &random_samples::draw(model, count, NOISE_SEED)?)
    }

    /// The same, changed so that the model has an answer for it. `None` if no change helps.
    pub fn within_domain(&self, model: &Model) -> Result<Option<Self>> {
        let changed = random_samples::within_domain(model, &self.all)?;
        changed.map(|inputs| Self::of_noise(model, &inputs)).transpose()
    }

    fn of_noise(model: &Model, inputs: &[Arrays]) -> Result<Self> {
        let all = inputs.iter().map(|sample| model.run_host_before(sample));
        let all = all.collect::<Result<_>>()?;
        Ok(Self { source: "the noise".into(), all, given: inputs.len(), stream: None })
    }

    /// The user's own.
    pub fn given(&self) -> &[Arrays] {
        &self.all[..self.given]
    }

    /// `real` is the model's graph, whose size decides how many are kept.
    pub fn kept(&self, model: &Model, real: &Graph) -> KeptSamples {
        let count = affordable(MEASURED_WORK, MEASURED, real).min(self.given);
        let measured = match &self.stream {
            // The start of a stream is often silence.
            Some(steps) => vec![steps[(steps.len() - count) / 2..][..count].to_vec()],
            None if model.state.is_empty() => vec![spread_out(self.given(), count)],
            None => spread_out(self.given(), count).into_iter().map(|one| vec![one]).collect(),
        };
        KeptSamples {
            fitted: spread_out(&self.all, affordable(FITTED_WORK, FITTED, real)),
            measured,
        }
    }

    /// How messages refer to one.
    pub fn label(&self, index: usize) -> String {
        format!("sample {index} of {}", self.source)
    }

    /// The graph's inputs that are zero in every sample, as a mask is that masks nothing.
    pub fn blank_inputs<'g>(&self, graph: &'g Graph) -> impl Iterator<Item = &'g str> {
        let is_blank = |name: &&str| {
            self.all.iter().all(|sample| sample[*name].to_f32().iter().all(|&x| x == 0.0))
        };
        graph.inputs.iter().map(|port| &*port.view.name).filter(is_blank)
    }
}

fn affordable(budget: f64, counts: RangeInclusive<usize>, graph: &Graph) -> usize {
    ((budget / work(graph)) as usize).clamp(*counts.start(), *counts.end())
}

/// At most `count`, from all over the file.
fn spread_out(samples: &[Arrays], count: usize) -> Vec<Arrays> {
    let count = count.min(samples.len());
    (0..count).map(|index| samples[index * samples.len() / count].clone()).collect()
}

/// Samples without padding show nothing of what an attention mask does. This is the first sample
/// with a 0 at the end of each integer input that is 1 throughout, if there is any.
fn with_padding(samples: &[Arrays]) -> Option<Arrays> {
    let mut padded = samples.first()?.clone();
    for (name, array) in &mut padded {
        let is_open = |sample: &Arrays| sample[name].to_f32().iter().all(|&x| x == 1.0);
        if let ArrayData::I64(values) = &mut array.data
            && let [_, .., last] = &mut values[..]
            && samples.iter().all(is_open)
        {
            *last = 0;
        }
    }
    (padded != samples[0]).then_some(padded)
}
