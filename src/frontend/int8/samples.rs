//! The calibration samples, as they enter the chip.

use crate::frontend::Model;
use crate::graph::Graph;
use crate::graph::quantize::Precision;
use pimc_base::error::{Context, Tried};
use pimc_base::npy::ArraySource;
use pimc_base::tensor::{ArrayData, Arrays, require_type};
use pimc_base::{Monitor, Result};

/// How many samples a model keeps, to be executed when a bundle for a physical chip is written.
const KEPT: usize = 32;

pub struct CalibrationSamples<'a> {
    source: &'a ArraySource,
    /// What enters the chip in each sample. The user's own come first, and then some that are made
    /// from them to widen the ranges.
    pub all: Vec<Arrays>,
    /// How many are the user's own.
    given: usize,
    /// If those are consecutive steps, the model's inputs in each.
    pub stream: Option<Vec<Arrays>>,
}

impl<'a> CalibrationSamples<'a> {
    pub fn read(
        model: &Model,
        source: &'a ArraySource,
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
        let mut samples = Self { source, all: Vec::new(), given, stream: None };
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

    /// The user's own.
    pub fn given(&self) -> &[Arrays] {
        &self.all[..self.given]
    }

    /// A few from all over the file.
    pub fn spread_out(&self) -> Vec<Arrays> {
        let kept = self.all.len().min(KEPT);
        (0..kept).map(|index| self.all[index * self.all.len() / kept].clone()).collect()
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
