//! From a model with a real graph to one with an integer graph.
//!
//! [`crate::graph::quantize`] does the rewriting. This module finds what to tell it.
//!
//! | Module | Job |
//! |---|---|
//! | `samples` | Reads the calibration samples |
//! | `survey`, `fills` | Runs the real graph on them, to find each tensor's range |
//! | `language` | Reads a text, and refines a language model's tensors from their statistics |
//! | `bench` | Measures an integer graph against the real one |
//! | `refine` | Searches for the tensors that need more than one range in 8 bits |
//! | `messages` | What the user is told of losses and refusals |
//!
//! A model that came quantized needs no samples. Nor does one that is loaded to verify a bundle,
//! since that brings its [`Calibrated`]. Nominal ranges come from noise, and nothing is
//! searched for.

mod bench;
mod fills;
mod language;
mod messages;
mod refine;
mod samples;
mod survey;

pub use messages::HOW_TO_CALIBRATE;
pub use samples::KeptSamples;

use super::{Calibrated, LoadOptions, Model};
use crate::graph::quantize::{
    self, Precision, QuantizeOptions, Quantized, Ranges, Refinements, masks,
};
use crate::graph::{Graph, Node, Op};
use crate::tokens;
use bench::{OutputErrors, TestBench};
use language::{WeightRounding, text::Text};
use pimc_base::error::Tried;
use pimc_base::npy::ArraySource;
use pimc_base::tensor::{Array, Arrays, DataType};
use pimc_base::{Monitor, Result, usage};
use pimc_bundle::{Numerics, PinnedBits};
use samples::CalibrationSamples;
use std::collections::BTreeMap;
use survey::{ChannelStatistics, Survey};

/// All that an integer graph is made from, but for the widths of its weights.
pub struct Unrounded {
    /// The real graph, with its masks' fills saturated.
    graph: Graph,
    precision: Precision,
    ranges: Ranges,
    refinements: Refinements,
    /// The rows whose narrow weights share a scale. `None` for all.
    weight_group: Option<usize>,
    /// Present if there were samples.
    bench: Option<TestBench>,
}

/// An integer graph, and its errors if there are samples to measure them on.
struct Rounded {
    quantized: Quantized,
    errors: Option<OutputErrors>,
}

/// Widths for the weights of single layers, by their names.
type LayerBits = BTreeMap<String, u8>;

/// The rows of a language model's groups of narrow weights, unless the options say.
const LANGUAGE_GROUP: usize = 128;

static NO_LAYER_BITS: LayerBits = BTreeMap::new();

impl Model {
    /// Replaces the real graph by its integer form.
    pub(super) fn into_int8(mut self, options: &LoadOptions, precision: Precision) -> Result<Self> {
        let monitor = &options.monitor;
        self.numerics = Numerics::Int8;
        self.calibrated = options.calibrated.clone();
        if self.calibrated.is_nominal && self.calibrated.ranges.is_empty() {
            self.calibrated = self.nominal_ranges(precision, monitor)?;
            if self.is_language_model(precision) {
                let widths =
                    language::nominal_refinements(&self.graph, options.weight_bits.unwrap_or(8));
                self.calibrated.set_refinements(&self.graph, &widths);
            }
        }
        let calibrate = |path: &std::path::Path| {
            if tokens::is_text(path) && self.token_inputs()?.is_none() {
                usage!(
                    "{}: a text calibrates only a language model that takes one token a step, with \
                     --state auto; for another, {HOW_TO_CALIBRATE}",
                    path.display()
                );
            }
            self.calibrate(&options.memory.arrays(path), precision, monitor)
        };
        let (bench, channels) = options.calibration.as_deref().map(calibrate).transpose()?.unzip();
        let mut graph = self.graph.clone();
        masks::saturate_fills(&mut graph, &self.calibrated.ranges_for(&self.graph));

        // If the samples give a bundle's own ranges again, its choices stand.
        let is_repeat = self.calibrated.has_ranges_of(&options.calibrated);
        if is_repeat {
            self.calibrated = options.calibrated.clone();
        }
        let ranges = self.calibrated.ranges_for(&graph);
        let refinements = self.calibrated.refinements_for(&graph);
        let stored_group = quantize::stored_group(&graph);
        let usual_group = stored_group.or(self.takes_tokens().then_some(LANGUAGE_GROUP));
        let chosen_group = options.weight_group.or(options.calibrated.weight_group);
        let weight_group =
            chosen_group.map_or(usual_group, |rows| (rows > 0).then_some(rows as usize));
        self.calibrated.weight_group = Some(weight_group.unwrap_or(0) as u32);
        let mut real = Unrounded { graph, precision, ranges, refinements, weight_group, bench };
        let mut with_8_bits = None;
        if !is_repeat && let Some(channels) = channels {
            if self.is_language_model(precision) {
                let rounding = WeightRounding {
                    bits: options.weight_bits.unwrap_or(8),
                    group: weight_group,
                    is_stored: stored_group.is_some(),
                };
                let plain = self.quantize_options(&real, 8, &NO_LAYER_BITS);
                real.refinements = language::refinements(&real.graph, plain, &channels, rounding);
            }
            with_8_bits = self.refine(&mut real, &channels, monitor)?;
        }

        let has_blocks = stored_group.is_some() && weight_group.is_some();
        let (rounded, bits) = self.with_chosen_bits(&real, options, has_blocks, with_8_bits)?;
        self.adopt(&real.graph, rounded)?;
        self.weight_bits = Some(bits);
        self.unrounded = Some(real.into());
        Ok(self)
    }

    /// The model quantized again, with other widths for the weights of `layers`, which go by the
    /// names of the graph's linear nodes. The model must be as it was loaded.
    pub(crate) fn with_layer_bits(&self, layers: LayerBits, monitor: &Monitor) -> Result<Self> {
        let Some((real, others)) = self.unrounded.as_ref().zip(self.weight_bits) else {
            usage!(
                "`weight_bits` in the mapping file is for int8, and --bits for ideal numerics; to \
                 quantize the model, {HOW_TO_CALIBRATE}"
            );
        };
        let mut model = self.clone();
        model.adopt(&real.graph, self.rounded(real, others, &layers, monitor)?)?;
        let nodes = model.graph.order().into_iter().map(|id| &model.graph[id]);
        model.weight_bits = nodes.filter_map(weight_bits).max().or(Some(others));
        model.pinned_bits = Some(PinnedBits { layers, others });
        Ok(model)
    }

    /// Finds the ranges, and keeps what the refinement search needs of the samples.
    fn calibrate(
        &mut self,
        source: &ArraySource,
        precision: Precision,
        monitor: &Monitor,
    ) -> Result<(TestBench, ChannelStatistics)> {
        let real = masks::with_finite_fills(&self.graph);
        let mut survey = Survey::new(&real, &self.state, precision);
        if self.is_language_model(precision) {
            survey = survey.with_moments();
        }
        let samples = match self.read_tokens(source)? {
            Some(tokens) => {
                language::text::survey(self, &real, &Text { tokens, source }, &mut survey, monitor)?
            }
            None => CalibrationSamples::read(self, source, precision, monitor)?,
        };
        let mut bench = TestBench::new(self, &real, &samples)?;
        let (mut ranges, channels) = survey.ranges(&samples, Some(&mut bench), monitor)?;
        if self.is_language_model(precision) {
            language::widen_softmax_sums(&real, &mut ranges);
        }
        self.calibrated = Calibrated::of_ranges(&real, &ranges);
        self.samples = samples.kept(self, &real).into();
        self.notices.extend(samples.blank_inputs(&real).map(messages::blank_input));
        Ok((bench, channels))
    }

    /// Whether it is refined as one. A recurrent network of only 8-bit tensors has no outliers.
    fn is_language_model(&self, precision: Precision) -> bool {
        self.takes_tokens() && precision == Precision::Mixed
    }

    fn nominal_ranges(&self, precision: Precision, monitor: &Monitor) -> Result<Calibrated> {
        let real = masks::with_finite_fills(&self.graph);
        let survey = |noise: &CalibrationSamples| {
            Survey::new(&real, &self.state, precision).ranges(noise, None, monitor)
        };
        let noise = CalibrationSamples::noise(self)?;
        let (ranges, _) = match survey(&noise) {
            Err(error) if !error.is_fatal() => survey(&noise.within_domain(self)?.ok_or(error)?)?,
            found => found?,
        };
        Ok(Calibrated { is_nominal: true, ..Calibrated::of_ranges(&real, &ranges) })
    }

    /// What enters the chip in some noise over the ranges of the inputs. Empty if the host makes
    /// no numbers of it.
    pub(crate) fn noise_on_chip(&self) -> Result<Vec<Arrays>> {
        let noise = CalibrationSamples::noise(self)?;
        let has_nan = |(_, array): (_, &Array)| array.to_f32().iter().any(|x| x.is_nan());
        if noise.all.iter().flatten().any(has_nan) {
            return Ok(noise.within_domain(self)?.map(|changed| changed.all).unwrap_or_default());
        }
        Ok(noise.all)
    }

    /// Searches for further refinements. It does so with 8-bit weights, so that they are the same for
    /// any width. If none are needed, it gives the graph that it made with those weights.
    fn refine(
        &mut self,
        real: &mut Unrounded,
        channels: &ChannelStatistics,
        monitor: &Monitor,
    ) -> Result<Option<Rounded>> {
        let Some(bench) = &real.bench else { return Ok(None) };
        let options = self.quantize_options(real, 8, &NO_LAYER_BITS);
        let plain = match quantize::quantize(&real.graph, options) {
            Ok(plain) => Some(self.measured(real, plain, monitor)?),
            // Refinements can mend an overflow. A fault that stays comes again with the final graph.
            Err(_) => None,
        };
        let search = refine::RefinementSearch {
            model: self,
            real: &real.graph,
            options,
            bench,
            channels: &channels.ranges,
            monitor,
        };
        let known = real.refinements.len();
        real.refinements =
            search.refinements(plain.as_ref().and_then(|plain| plain.errors.as_ref()))?;
        self.calibrated.set_refinements(&real.graph, &real.refinements);
        Ok(plain.filter(|_| real.refinements.len() == known))
    }

    /// The graph and the bits of its weights. Unless the options say, those are 4 if the file has
    /// such weights and every layer fits them exactly, and otherwise 8. Blocks with zero points may
    /// fit 5.
    fn with_chosen_bits(
        &self,
        real: &Unrounded,
        options: &LoadOptions,
        has_blocks: bool,
        with_8_bits: Option<Rounded>,
    ) -> Result<(Rounded, u32)> {
        let with_bits = |bits| self.rounded(real, bits, &NO_LAYER_BITS, &options.monitor);
        let mut kinds = self.original.constants.values().map(|constant| constant.kind);
        let narrow_bits: &[u32] = match options.weight_bits {
            None if has_blocks => &[4, 5],
            None if kinds.any(DataType::is_packed) => &[4],
            _ => &[],
        };
        for &bits in narrow_bits {
            if let Some(narrow) = with_bits(bits).ok_unless_fatal()?
                && narrow.quantized.rounded_layers.is_empty()
            {
                return Ok((narrow, bits));
            }
        }
        match (options.weight_bits.unwrap_or(8), with_8_bits) {
            (8, Some(known)) => Ok((known, 8)),
            (bits, _) => Ok((with_bits(bits)?, bits)),
        }
    }

    fn rounded(
        &self,
        real: &Unrounded,
        bits: u32,
        layer_bits: &LayerBits,
        monitor: &Monitor,
    ) -> Result<Rounded> {
        monitor.check()?;
        let quantized =
            quantize::quantize(&real.graph, self.quantize_options(real, bits, layer_bits))
                .map_err(|error| messages::explain(&real.graph, error))?;
        self.measured(real, quantized, monitor)
    }

    fn quantize_options<'a>(
        &'a self,
        real: &'a Unrounded,
        bits: u32,
        layer_bits: &'a LayerBits,
    ) -> QuantizeOptions<'a> {
        QuantizeOptions {
            ranges: &real.ranges,
            refinements: &real.refinements,
            state: &self.state,
            precision: real.precision,
            weight_bits: bits as u8,
            layer_bits,
            weight_group: real.weight_group,
        }
    }

    fn measured(
        &self,
        real: &Unrounded,
        quantized: Quantized,
        monitor: &Monitor,
    ) -> Result<Rounded> {
        let measure = |bench: &TestBench| bench.measure(self, &quantized.graph, monitor);
        let errors = real.bench.as_ref().map(measure).transpose()?;
        Ok(Rounded { quantized, errors })
    }

    /// Takes the graph, its figures and its notices in place of those of any earlier rounding.
    fn adopt(&mut self, real: &Graph, Rounded { quantized, errors }: Rounded) -> Result<()> {
        let mut notices = Vec::new();
        if let Some(errors) = errors {
            let ratios =
                errors.iter().filter_map(|(name, own)| Some((name.clone(), own.whole.db()?)));
            self.calibrated.snr_db = ratios.collect();
            notices.extend(
                errors
                    .iter()
                    .filter_map(|(name, own)| messages::loss(name, own, self.takes_tokens())),
            );
        }
        if quantize::stated_bits(real).is_some() && !quantized.rounded_layers.is_empty() {
            notices.push(messages::rounded_anew(&quantized));
        }
        self.notices.truncate(self.loading_notices().len());
        self.rounding_notices = notices.len();
        self.notices.extend(notices);
        self.calibrated.input_limits = quantized.input_limits;
        self.graph = quantize::merge_maps(quantized.graph)?;
        Ok(())
    }
}

fn weight_bits(node: &Node) -> Option<u32> {
    if let Op::Linear(layer) = &node.op { layer.weights.bits() } else { None }
}
