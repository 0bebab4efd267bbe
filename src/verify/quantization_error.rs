//! What quantization costs: a bundle's distance from the original model, and whether that is too far.

use super::compare;
use super::ideal::{counterpart, makes_choices};
use crate::frontend::{Model, StateStream};
use crate::graph::quantize::masks;
use crate::runner::SampleResult;
use pimc_base::fidelity::{Channel, Errors};
use pimc_base::tensor::{Array, Arrays};
use pimc_base::text::{counted, table};
use pimc_base::{Error, Result};
use pimc_bundle::DebugInfo;
use serde::Serialize;
use std::collections::BTreeMap;
use std::fmt;

/// How far an `int8` bundle's results are from those of the original model, over all samples.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct QuantizationError {
    /// Whether the samples were noise, which says little of real inputs.
    pub random_samples: bool,
    /// For each output of the model.
    pub outputs: Vec<Distance>,
    /// For the result of each layer. Empty for a bundle without debug information.
    pub layers: Vec<Distance>,
    /// Absent if every output is zero.
    pub worst_channel: Option<WorstChannel>,
    /// The signal-to-noise ratios that were held to the floor, by the tensors' names.
    pub snr_db: BTreeMap<String, f64>,
    /// Whether they are those of the calibration's samples, in place of random ones.
    pub snr_from_calibration: bool,
    /// The floor.
    pub min_snr_db: f64,
}

/// Of all channels of all outputs, the one with the largest error for its own size.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct WorstChannel {
    /// The name of its output.
    pub output: String,
    /// Its place there, and its error.
    #[serde(flatten)]
    pub channel: Channel,
}

/// How far a tensor is from the original model's.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Distance {
    /// That of the output or the layer.
    pub name: String,
    /// The root mean square of the difference, as a share of the model's own.
    pub relative_rms_error: f64,
    /// The cosine of the angle between the two, as vectors.
    pub cosine_similarity: f64,
}

/// The three dot products of two vectors, from which their [`Distance`] follows.
#[derive(Clone, Default)]
struct DotProducts {
    found_squares: f64,
    expected_squares: f64,
    cross: f64,
}

/// The distance from the original model, over the samples so far.
pub struct ErrorTally<'a> {
    model: &'a Model,
    debug: &'a DebugInfo,
    /// The original model goes on from its own state.
    steps: StateStream<'a>,
    /// The model's outputs, less those that become its state.
    outputs: Vec<OutputTally>,
    layers: Vec<DotProducts>,
    /// What is judged where the outputs cannot be: the chip's results ahead of the host's choices,
    /// or the state of a model that has no other output.
    judged_instead: BTreeMap<String, Errors>,
    /// That of the worst element.
    pub error: f64,
}

struct OutputTally {
    name: String,
    products: DotProducts,
    errors: Errors,
}

impl<'a> ErrorTally<'a> {
    pub fn new(model: &'a Model, debug: &'a DebugInfo) -> Self {
        let output = |name: &String| OutputTally {
            name: name.clone(),
            products: DotProducts::default(),
            errors: Errors::default(),
        };
        let results = model.outputs.iter().filter(|name| !model.is_state_output(name));
        Self {
            model,
            debug,
            steps: StateStream::new(model),
            outputs: results.map(output).collect(),
            layers: vec![DotProducts::default(); debug.tensors.len()],
            judged_instead: BTreeMap::new(),
            error: 0.0,
        }
    }

    pub fn add(&mut self, sample: &Arrays, result: &SampleResult) -> Result<()> {
        // The least error can change a class number or the count of boxes by any amount.
        let chooses = makes_choices(self.model);
        let ports =
            result.ports.iter().filter(|(name, _)| chooses && !self.model.is_state_output(name));
        let layers = self.debug.tensors.iter().map(|probe| &probe.name);
        let names =
            Vec::from_iter(layers.clone().chain(ports.clone().map(|(name, _)| name)).cloned());
        let reference = self.model.reference(&self.steps.inputs(sample), &names)?;
        for output in &mut self.outputs {
            let worst = output.add(&reference[&output.name], &result.outputs, chooses)?;
            self.error = self.error.max(worst);
        }
        for (name, products) in layers.zip(&mut self.layers) {
            if let Some((found, expected)) = result.tensors.get(name).zip(reference.get(name)) {
                products.add(&found.real(), &without_fills(expected));
            }
        }
        for (name, found) in ports {
            if let Some(expected) = reference.get(name).filter(|own| own.shape == found.shape) {
                self.judged_instead.entry(name.clone()).or_default().add(&found.real(), expected);
            }
        }
        self.steps.advance(reference);
        for (name, expected) in self.steps.state.iter().filter(|_| !result.state.is_empty()) {
            let found = counterpart(name, expected, &result.state)?;
            self.error = self.error.max(compare::difference(found, expected, |_| true).error);
            if self.outputs.is_empty() {
                self.judged_instead.entry(name.clone()).or_default().add(found, expected);
            }
        }
        Ok(())
    }

    /// Noise is not what a model was calibrated for, so the calibration's own figures then count.
    pub fn finish(self, random_samples: bool, min_snr_db: f64) -> QuantizationError {
        let Self { model, debug, outputs, layers, judged_instead, .. } = self;
        let layers = debug
            .tensors
            .iter()
            .zip(layers)
            .filter(|(_, products)| products.expected_squares > 0.0);
        let layers =
            layers.map(|(probe, products)| products.distance(&debug.layers[probe.layer as usize]));
        let ratio = |(name, errors): (&String, &Errors)| Some((name.clone(), errors.whole.db()?));
        let snr_from_calibration = random_samples && !model.calibrated.ranges.is_empty();
        let snr_db = if snr_from_calibration {
            model.calibrated.snr_db.clone()
        } else if judged_instead.is_empty() {
            outputs.iter().map(|output| (&output.name, &output.errors)).filter_map(ratio).collect()
        } else {
            judged_instead.iter().filter_map(ratio).collect()
        };
        QuantizationError {
            random_samples,
            outputs: outputs.iter().map(|output| output.products.distance(&output.name)).collect(),
            layers: layers.collect(),
            worst_channel: worst_channel(&outputs),
            snr_db,
            snr_from_calibration,
            min_snr_db,
        }
    }
}

impl OutputTally {
    /// Gives the error of the worst element.
    fn add(&mut self, expected: &Array, outputs: &Arrays, chooses: bool) -> Result<f64> {
        // Rounding may change a choice, such as how many boxes are kept. That counts as all wrong.
        let is_reshaped =
            outputs.get(&self.name).is_some_and(|found| found.shape != expected.shape);
        let found = if is_reshaped && chooses {
            &Array::zeros(expected.shape.clone())
        } else {
            counterpart(&self.name, expected, outputs)?
        };
        self.products.add(found, expected);
        self.errors.add(found, expected);
        Ok(compare::difference(found, expected, |_| true).error.max(f64::from(is_reshaped)))
    }
}

/// Masked values saturate on the chip, and so count as infinite.
fn without_fills(tensor: &Array) -> Array {
    let open = |&value: &f32| if masks::is_masked(value.into()) { f32::INFINITY } else { value };
    Array::floats(tensor.shape.clone(), tensor.to_f32().iter().map(open).collect())
}

fn worst_channel(outputs: &[OutputTally]) -> Option<WorstChannel> {
    let worst = |OutputTally { name, errors, .. }: &OutputTally| {
        Some(WorstChannel { output: name.clone(), channel: errors.channels.worst()? })
    };
    let error = |worst: &WorstChannel| worst.channel.relative_rms_error;
    outputs.iter().filter_map(worst).max_by(|a, b| error(a).total_cmp(&error(b)))
}

impl DotProducts {
    /// Leaves out the elements that the program had no need to compute, which are NaN, and those
    /// that a mask has made infinite.
    fn add(&mut self, found: &Array, expected: &Array) {
        for (&found, &expected) in found.to_f32().iter().zip(&*expected.to_f32()) {
            if !found.is_nan() && expected.is_finite() {
                let found = f64::from(found);
                let expected = f64::from(expected);
                self.found_squares += found * found;
                self.expected_squares += expected * expected;
                self.cross += found * expected;
            }
        }
    }

    fn distance(&self, name: &str) -> Distance {
        let Self { found_squares, expected_squares, cross } = *self;
        let error_squares = (found_squares + expected_squares - 2.0 * cross).max(0.0);
        let is_exact = error_squares == 0.0;
        let norms = (found_squares * expected_squares).sqrt().max(f64::MIN_POSITIVE);
        Distance {
            name: name.into(),
            relative_rms_error: if is_exact {
                0.0
            } else {
                (error_squares / expected_squares).sqrt()
            },
            cosine_similarity: if is_exact { 1.0 } else { cross / norms },
        }
    }
}

impl QuantizationError {
    pub(super) fn write(&self, f: &mut fmt::Formatter, samples: usize, error: f64) -> fmt::Result {
        let row = |prefix: &str, distance: &Distance| {
            vec![
                format!("{prefix}{}", distance.name),
                format!("{:.2}%", 100.0 * distance.relative_rms_error),
                format!("{:.5}", distance.cosine_similarity),
            ]
        };
        let layers = self.layers.iter().map(|layer| row("", layer));
        let rows = layers.chain(self.outputs.iter().map(|output| row("output ", output)));
        let samples = counted(samples, "sample");
        writeln!(f, "verified on {samples}: bit for bit the integer evaluation of the model\n")?;
        writeln!(f, "{}", table(&["against the original", ">RMS error", ">cosine"], rows))?;
        write!(f, "\nworst output element: relative error {error:.1e}")?;
        if let Some(WorstChannel { output, channel }) = &self.worst_channel {
            write!(f, "\nworst output channel: in {output}, {channel}")?;
        }
        match self.weakest() {
            Some(weakest) => write!(f, "\n{weakest}, and the floor is {} dB", self.min_snr_db)?,
            None => {
                write!(f, "\nno signal-to-noise ratio is known, so the accuracy is not judged")?
            }
        }
        if self.random_samples {
            write!(f, "\nthe table's samples were noise; pass --input to measure on real ones")?;
        }
        Ok(())
    }

    pub(super) fn require_floor(&self) -> Result<()> {
        let floor = self.min_snr_db;
        let Some(weakest) = self.weakest().filter(|weakest| weakest.db < floor) else {
            return Ok(());
        };
        let is_poor = |layer: &&Distance| -20.0 * layer.relative_rms_error.log10() < floor;
        let first = self.layers.iter().find(is_poor).filter(|_| !self.snr_from_calibration);
        let first =
            first.map(|layer| format!("\n  the first layer that is as far off is {}", layer.name));
        Err(Error::Check(format!(
            "the bundle equals the integer evaluation bit for bit, but is too far from the model\n  \
             {weakest}, below the floor of {floor} dB{}\n  \
             calibrate on samples like the real inputs, keep more bits in the weights, or lower --min-snr",
            first.unwrap_or_default()
        )))
    }

    fn weakest(&self) -> Option<WeakestSnr<'_>> {
        let (name, &db) = self.snr_db.iter().min_by(|a, b| a.1.total_cmp(b.1))?;
        Some(WeakestSnr { name, db, is_from_calibration: self.snr_from_calibration })
    }
}

struct WeakestSnr<'a> {
    name: &'a str,
    db: f64,
    is_from_calibration: bool,
}

impl fmt::Display for WeakestSnr<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { name, db, is_from_calibration } = self;
        let samples = if *is_from_calibration { " on the calibration's samples" } else { "" };
        write!(f, "least signal-to-noise ratio{samples}: {db:.1} dB in {name}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_distance_leaves_out_what_was_not_computed_or_is_masked() {
        let mut products = DotProducts::default();
        let found = Array::floats(vec![4], vec![3.0, 0.0, f32::NAN, -128.0]);
        products.add(&found, &without_fills(&Array::floats(vec![4], vec![3.0, 4.0, 7.0, -1e9])));
        let distance = products.distance("y");
        assert!((distance.relative_rms_error - 0.8).abs() < 1e-12);
        assert!((distance.cosine_similarity - 0.6).abs() < 1e-12);
    }
}
