//! What quantization costs: a bundle's distance from the original model, and whether that is too far.

use super::compare;
use super::real::{counterpart, makes_choices};
use crate::frontend::{Model, Steps};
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

/// Over all samples.
#[derive(Debug, Clone, Serialize)]
pub struct QuantizationError {
    pub random_samples: bool,
    pub outputs: Vec<Distance>,
    /// Empty for a bundle without debug information.
    pub layers: Vec<Distance>,
    /// Absent if every output is zero.
    pub worst_channel: Option<WorstChannel>,
    /// The signal-to-noise ratios that were held to the floor, by the tensors' names.
    pub snr_db: BTreeMap<String, f64>,
    /// Whether they are those of the calibration's samples, in place of random ones.
    pub snr_from_calibration: bool,
    pub min_snr_db: f64,
}

#[derive(Debug, Clone, Serialize)]
pub struct WorstChannel {
    pub output: String,
    #[serde(flatten)]
    pub channel: Channel,
}

/// How far a tensor is from the original model's.
#[derive(Debug, Clone, Serialize)]
pub struct Distance {
    pub name: String,
    /// The root mean square of the difference, as a share of the model's own.
    pub relative_rms_error: f64,
    pub cosine_similarity: f64,
}

#[derive(Clone, Default)]
struct Sums {
    found_squares: f64,
    expected_squares: f64,
    products: f64,
}

/// The distance from the original model, over the samples so far.
pub struct Tally<'a> {
    model: &'a Model,
    debug: &'a DebugInfo,
    /// The original model goes on from its own state.
    steps: Steps<'a>,
    /// The model's outputs, less those that become its state.
    outputs: Vec<Output>,
    layers: Vec<Sums>,
    /// What is judged where the outputs cannot be: the chip's results ahead of the host's choices,
    /// or the state of a model that has no other output.
    stand_ins: BTreeMap<String, Errors>,
    /// That of the worst element.
    pub error: f64,
}

struct Output {
    name: String,
    sums: Sums,
    errors: Errors,
}

impl<'a> Tally<'a> {
    pub fn new(model: &'a Model, debug: &'a DebugInfo) -> Self {
        let output = |name: &String| Output {
            name: name.clone(),
            sums: Sums::default(),
            errors: Errors::default(),
        };
        let results = model.outputs.iter().filter(|name| !model.is_state_output(name));
        Self {
            model,
            debug,
            steps: Steps::new(model),
            outputs: results.map(output).collect(),
            layers: vec![Sums::default(); debug.tensors.len()],
            stand_ins: BTreeMap::new(),
            error: 0.0,
        }
    }

    pub fn add(&mut self, sample: &Arrays, outcome: &SampleResult) -> Result<()> {
        // The least error can change a class number or the count of boxes by any amount.
        let chooses = makes_choices(self.model);
        let ports =
            outcome.ports.iter().filter(|(name, _)| chooses && !self.model.is_state_output(name));
        let layers = self.debug.tensors.iter().map(|probe| &probe.name);
        let names =
            Vec::from_iter(layers.clone().chain(ports.clone().map(|(name, _)| name)).cloned());
        let reference = self.model.reference(&self.steps.inputs(sample), &names)?;
        for output in &mut self.outputs {
            let worst = output.add(&reference[&output.name], &outcome.outputs, chooses)?;
            self.error = self.error.max(worst);
        }
        for (name, sums) in layers.zip(&mut self.layers) {
            if let Some((found, expected)) = outcome.tensors.get(name).zip(reference.get(name)) {
                sums.add(&found.real(), &without_fills(expected));
            }
        }
        for (name, found) in ports {
            if let Some(expected) = reference.get(name).filter(|own| own.shape == found.shape) {
                self.stand_ins.entry(name.clone()).or_default().add(&found.real(), expected);
            }
        }
        self.steps.advance(reference);
        for (name, expected) in self.steps.state.iter().filter(|_| !outcome.state.is_empty()) {
            let found = counterpart(name, expected, &outcome.state)?;
            self.error = self.error.max(compare::difference(found, expected, |_| true).error);
            if self.outputs.is_empty() {
                self.stand_ins.entry(name.clone()).or_default().add(found, expected);
            }
        }
        Ok(())
    }

    /// Noise is not what a model was calibrated for, so the calibration's own figures then count.
    pub fn accuracy(self, random_samples: bool, min_snr_db: f64) -> QuantizationError {
        let Self { model, debug, outputs, layers, stand_ins, .. } = self;
        let layers =
            debug.tensors.iter().zip(layers).filter(|(_, sums)| sums.expected_squares > 0.0);
        let layers = layers.map(|(probe, sums)| sums.distance(&debug.layers[probe.layer as usize]));
        let ratio = |(name, errors): (&String, &Errors)| Some((name.clone(), errors.whole.db()?));
        let snr_from_calibration = random_samples && !model.calibrated.ranges.is_empty();
        let snr_db = if snr_from_calibration {
            model.calibrated.snr_db.clone()
        } else if stand_ins.is_empty() {
            outputs.iter().map(|output| (&output.name, &output.errors)).filter_map(ratio).collect()
        } else {
            stand_ins.iter().filter_map(ratio).collect()
        };
        QuantizationError {
            random_samples,
            outputs: outputs.iter().map(|output| output.sums.distance(&output.name)).collect(),
            layers: layers.collect(),
            worst_channel: worst_channel(&outputs),
            snr_db,
            snr_from_calibration,
            min_snr_db,
        }
    }
}

impl Output {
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
        self.sums.add(found, expected);
        self.errors.add(found, expected);
        Ok(compare::difference(found, expected, |_| true).error.max(f64::from(is_reshaped)))
    }
}

/// Masked values saturate on the chip, and so count as infinite.
fn without_fills(tensor: &Array) -> Array {
    let open = |&value: &f32| if masks::is_masked(value.into()) { f32::INFINITY } else { value };
    Array::floats(tensor.shape.clone(), tensor.to_f32().iter().map(open).collect())
}

fn worst_channel(outputs: &[Output]) -> Option<WorstChannel> {
    let worst = |Output { name, errors, .. }: &Output| {
        Some(WorstChannel { output: name.clone(), channel: errors.channels.worst()? })
    };
    let error = |worst: &WorstChannel| worst.channel.relative_rms_error;
    outputs.iter().filter_map(worst).max_by(|a, b| error(a).total_cmp(&error(b)))
}

impl Sums {
    /// Leaves out the elements that the program had no need to compute, which are NaN, and those
    /// that a mask has made infinite.
    fn add(&mut self, found: &Array, expected: &Array) {
        for (&found, &expected) in found.to_f32().iter().zip(&*expected.to_f32()) {
            if !found.is_nan() && expected.is_finite() {
                let found = f64::from(found);
                let expected = f64::from(expected);
                self.found_squares += found * found;
                self.expected_squares += expected * expected;
                self.products += found * expected;
            }
        }
    }

    fn distance(&self, name: &str) -> Distance {
        let Self { found_squares, expected_squares, products } = *self;
        let error_squares = (found_squares + expected_squares - 2.0 * products).max(0.0);
        let is_exact = error_squares == 0.0;
        let norms = (found_squares * expected_squares).sqrt().max(f64::MIN_POSITIVE);
        Distance {
            name: name.into(),
            relative_rms_error: if is_exact {
                0.0
            } else {
                (error_squares / expected_squares).sqrt()
            },
            cosine_similarity: if is_exact { 1.0 } else { products / norms },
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

    fn weakest(&self) -> Option<Ratio<'_>> {
        let (name, &db) = self.snr_db.iter().min_by(|a, b| a.1.total_cmp(b.1))?;
        Some(Ratio { name, db, is_from_calibration: self.snr_from_calibration })
    }
}

struct Ratio<'a> {
    name: &'a str,
    db: f64,
    is_from_calibration: bool,
}

impl fmt::Display for Ratio<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { name, db, is_from_calibration } = self;
        let samples = if *is_from_calibration { " on the calibration's samples" } else { "" };
        write!(f, "least signal-to-noise ratio{samples}: {db:.1} dB in {name}")
    }
}
