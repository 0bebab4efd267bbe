//! Quantized ONNX models, and the step from a model's real graph to its integer one.

mod calibration;
mod fills;
mod lowered;
mod measure;
mod operators;
mod packed;
mod pairs;
mod refine;
mod widths;

pub use lowered::Lowered;
pub use operators::expand;
pub use pairs::{
    RULES, dequantize, exact_mask, integer_kind, quantize, stated_range, target_range,
};
pub use widths::Unrounded;

use super::{LoadOptions, Model};
use crate::graph::quantize::{
    self, InputLimits, Precision, Quantized, Ranges, Refinements, Refusal, Terms,
};
use crate::graph::{Graph, NodeId, WeightWidths};
use calibration::{Calibration, ChannelRanges};
use measure::{Findings, TestBench};
use pimc_base::error::Tried;
use pimc_base::fidelity::{DEFAULT_MIN_SNR_DB, Errors};
use pimc_base::tensor::DataType;
use pimc_base::{Error, Monitor, Result};
use pimc_bundle::Numerics;
use std::collections::BTreeMap;
use std::path::Path;

/// How many names a notice lists.
const LISTED: usize = 3;

const SUPPLY: &str = "pass --calibrate SAMPLES.npy, a file of typical inputs stacked along an extra \
    leading axis (for several inputs, an .npz with an array for each)";

/// All that calibration decided and measured. A bundle keeps it, so that the same integers can be
/// made again without the samples.
#[derive(Debug, Clone, Default)]
pub struct Calibrated {
    pub ranges: Ranges,
    pub refinements: Refinements,
    /// For each output of the chip, on the calibration's samples.
    pub snr_db: BTreeMap<String, f64>,
    pub input_limits: InputLimits,
}

/// An integer graph, and its errors if there are samples to measure them on.
struct Rounded {
    quantized: Quantized,
    findings: Option<Findings>,
}

impl Model {
    /// Replaces the graph by its integer form.
    pub(super) fn quantized(mut self, options: &LoadOptions, precision: Precision) -> Result<Self> {
        self.calibrated = options.calibrated.clone();
        let calibrate = |path| self.calibrate(path, precision, &options.monitor);
        let (bench, channels) = options.calibration.as_deref().map(calibrate).transpose()?.unzip();
        let mut graph = self.graph.clone();
        quantize::masks::saturate_fills(&mut graph, &self.calibrated.ranges);
        let real = Unrounded { graph, precision, bench };

        let mut in_bytes = None;
        // The same ranges as a bundle's are its own calibration over again, whose choices stand.
        if let Some(channels) = channels {
            if has_all(&self.calibrated.ranges, &options.calibrated.ranges) {
                self.calibrated = options.calibrated.clone();
            } else {
                in_bytes = self.refine(&real, &channels, &options.monitor)?;
            }
        }
        let (rounded, bits) = self.with_fewest_bits(&real, options, in_bytes)?;
        self.adopt(&real.graph, rounded)?;
        self.numerics = Numerics::Int8;
        self.weight_bits = Some(bits);
        self.unrounded = Some(real.into());
        Ok(self)
    }

    /// Finds the ranges.
    fn calibrate(
        &mut self,
        path: &Path,
        precision: Precision,
        monitor: &Monitor,
    ) -> Result<(TestBench, ChannelRanges)> {
        let samples = Calibration::read(self, path, precision, monitor)?;
        let real = quantize::masks::with_finite_fills(&self.graph);
        let (ranges, channels) = samples.ranges(&real, &self.state)?;
        self.calibrated = Calibrated { ranges, ..Calibrated::default() };
        self.samples = samples.kept().into();
        self.notices.extend(samples.blank_inputs(&self.graph));
        Ok((TestBench::new(self, &real, &samples, monitor)?, channels))
    }

    /// Chooses the refinements with 8-bit weights, so that they hold for any width. Gives the graph
    /// with those weights, if it needs none.
    fn refine(
        &mut self,
        real: &Unrounded,
        channels: &ChannelRanges,
        monitor: &Monitor,
    ) -> Result<Option<Rounded>> {
        let Some(bench) = &real.bench else { return Ok(None) };
        let no_pins = BTreeMap::new();
        let terms = self.terms(real, 8, &no_pins);
        // Refinements can mend an overflow. Any refusal that stays comes again with the final graph.
        let plain = quantize::quantize(&real.graph, terms).ok();
        let plain = plain.map(|plain| self.measured(real, plain, monitor)).transpose()?;
        let search =
            refine::Search { model: self, real: &real.graph, terms, bench, channels, monitor };
        let findings = plain.as_ref().and_then(|plain| plain.findings.as_ref());
        self.calibrated.refinements = search.refinements(findings)?;
        Ok(plain.filter(|_| self.calibrated.refinements.is_empty()))
    }

    fn terms<'a>(
        &'a self,
        real: &Unrounded,
        bits: u32,
        layer_bits: &'a BTreeMap<String, u8>,
    ) -> Terms<'a> {
        Terms {
            ranges: &self.calibrated.ranges,
            refinements: &self.calibrated.refinements,
            state: &self.state,
            precision: real.precision,
            weight_bits: bits as u8,
            layer_bits,
        }
    }

    fn rounded(
        &self,
        real: &Unrounded,
        bits: u32,
        layer_bits: &BTreeMap<String, u8>,
        monitor: &Monitor,
    ) -> Result<Rounded> {
        monitor.check()?;
        let quantized = quantize::quantize(&real.graph, self.terms(real, bits, layer_bits))
            .map_err(|refusal| explain(&real.graph, refusal))?;
        self.measured(real, quantized, monitor)
    }

    fn measured(
        &self,
        real: &Unrounded,
        quantized: Quantized,
        monitor: &Monitor,
    ) -> Result<Rounded> {
        let measure = |bench: &TestBench| bench.measure(self, &quantized.graph, monitor);
        let findings = real.bench.as_ref().map(measure).transpose()?;
        Ok(Rounded { quantized, findings })
    }

    /// Takes the graph, its figures and its notices in place of those of an earlier rounding.
    fn adopt(&mut self, real: &Graph, Rounded { quantized, findings }: Rounded) -> Result<()> {
        let mut notices = Vec::new();
        if let Some(findings) = findings {
            let ratios =
                findings.iter().filter_map(|(name, own)| Some((name.clone(), own.whole.db()?)));
            self.calibrated.snr_db = ratios.collect();
            notices.extend(findings.iter().filter_map(|(name, own)| loss_notice(name, own)));
        }
        if quantize::stated_bits(real).is_some() && !quantized.rounded_layers.is_empty() {
            notices.push(rounding_notice(&quantized));
        }
        self.notices.truncate(self.loading_notices().len());
        self.rounding_notices = notices.len();
        self.notices.extend(notices);
        self.calibrated.input_limits = quantized.input_limits;
        self.graph = quantize::merge_maps(quantized.graph)?;
        Ok(())
    }

    /// Those that hold at any width of the weights.
    pub(crate) fn loading_notices(&self) -> &[String] {
        &self.notices[..self.notices.len() - self.rounding_notices]
    }

    pub(crate) fn rounding_notices(&self) -> &[String] {
        &self.notices[self.loading_notices().len()..]
    }

    /// Unless the options say, weights get 4 bits if the file has such and all layers fit them.
    fn with_fewest_bits(
        &self,
        real: &Unrounded,
        options: &LoadOptions,
        in_bytes: Option<Rounded>,
    ) -> Result<(Rounded, u32)> {
        let with_bits = |bits| self.rounded(real, bits, &BTreeMap::new(), &options.monitor);
        let mut kinds = self.original.constants.values().map(|constant| constant.kind);
        if options.weight_bits.is_none()
            && kinds.any(DataType::is_packed)
            && let Some(narrow) = with_bits(4).ok_unless_fatal()?
            && narrow.quantized.rounded_layers.is_empty()
        {
            return Ok((narrow, 4));
        }
        let bits = options.weight_bits.unwrap_or(8);
        Ok((in_bytes.filter(|_| bits == 8).map_or_else(|| with_bits(bits), Ok)?, bits))
    }
}

/// Whether there are `earlier` ranges, and `ranges` has each of them.
fn has_all(ranges: &Ranges, earlier: &Ranges) -> bool {
    !earlier.is_empty() && earlier.iter().all(|(name, range)| ranges.get(name) == Some(range))
}

fn loss_notice(name: &str, Errors { whole, channels, .. }: &Errors) -> Option<String> {
    if let Some(db) = whole.db().filter(|&db| db < DEFAULT_MIN_SNR_DB) {
        return Some(format!(
            "rounding leaves {name:?} a signal-to-noise ratio of only {db:.1} dB on the calibration \
             samples, which --verify would refuse"
        ));
    }
    let worst = channels.worst()?;
    let count = channels.lost();
    (count > 0).then(|| {
        format!("{count} channel(s) of {name:?} are smaller than their rounding errors ({worst})")
    })
}

fn explain(graph: &Graph, refusal: Refusal) -> Error {
    let name = |id: NodeId| &graph[id].name;
    match refusal {
        Refusal::NotInteger(id) => {
            Error::Unsupported(format!("layer {:?} cannot be computed in integers", name(id)))
        }
        Refusal::NoRange(id) => Error::Usage(format!(
            "the model does not quantize {:?}, which int8 must; {SUPPLY}",
            name(id)
        )),
        Refusal::NotFinite(id) => Error::Unsupported(format!(
            "layer {:?} has an infinite constant, which no integer can stand for",
            name(id)
        )),
        Refusal::Overflow(id) => Error::Unsupported(format!(
            "some inputs would overflow the 32-bit integers of layer {:?}: it sums too many terms, \
             or its result's range is tiny beside theirs; split the layer, or quantize it with \
             more varied samples",
            name(id)
        )),
    }
}

fn rounding_notice(Quantized { graph, rounded_layers: layers, .. }: &Quantized) -> String {
    let nodes = graph.order().into_iter().map(|id| &graph[id]);
    let widths = nodes.filter(|node| layers.contains(&node.name)).filter_map(widths::of_node);
    let width = WeightWidths::of(widths).map(|all| format!("{all} ")).unwrap_or_default();
    let mut names = layers[..layers.len().min(LISTED)].join(", ");
    if layers.len() > LISTED {
        names += &format!(" and {} more", layers.len() - LISTED);
    }
    format!(
        "the weights of {names} were rounded anew, since crossbars hold signed {width}weights with \
         no zero point; quantize weights symmetrically to keep them exact"
    )
}
