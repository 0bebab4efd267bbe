//! Quantized ONNX models, and the step from a model's real graph to its integer one.

mod calibration;
mod linear;
mod operators;
mod pairs;

pub use linear::convert;
pub use operators::expand;
pub use pairs::{RULES, dequantize, integer_kind, quantize};

use super::onnx::{NodeExt, NodeProto, Onnx};
use super::{LoadOptions, Model};
use crate::bundle::Numerics;
use crate::graph::quantize::{self, Refusal};
use crate::graph::{Graph, NodeId};
use crate::{Error, Result};
use calibration::Calibration;
use rustc_hash::FxHashSet;

/// Their recipes check no range, but rest on the precision or the infinities of floats.
const FLOAT_ONLY: &str =
    "Equal Erf Gelu Greater GreaterOrEqual Less LessOrEqual Mish Sign Softplus ThresholdedRelu";
/// How many names a notice lists.
const LISTED: usize = 3;

const SUPPLY: &str = "pass --calibrate SAMPLES.npy, a file of typical inputs stacked along an extra \
    leading axis (for several inputs, an .npz with an array for each)";

/// The model's nodes that have no integer form, as messages name them. `graph` is not simplified
/// yet, so that no node shares the blame of one merged with it.
pub fn float_only_nodes(onnx: &Onnx, graph: &Graph, is_calibrated: bool) -> Vec<String> {
    let origins = |ids: Vec<NodeId>| -> FxHashSet<_> {
        ids.into_iter().flat_map(|id| &graph[id].origins).collect()
    };
    let (blamed, on_chip) = (origins(quantize::float_only(graph)), origins(graph.order()));
    let is_refused = |node: &&NodeProto| {
        let op = node.text("activation").unwrap_or_default();
        let is_listed = FLOAT_ONLY.split(' ').any(|listed| listed == node.op_type || listed == op)
            || (node.is("Where") && !is_calibrated);
        (is_listed && on_chip.contains(&node.name) || blamed.contains(&node.name))
            && !linear::is_conversion(node)
    };
    onnx.nodes.iter().filter(is_refused).map(NodeExt::label).collect()
}

impl Model {
    /// Replaces the graph by its integer form, if the options or the model ask for that.
    pub(super) fn with_numerics(
        mut self,
        options: &LoadOptions,
        float_only: &[String],
    ) -> Result<Self> {
        let is_quantized = quantize::has_stated_scales(&self.graph);
        let has_ranges = options.calibration.is_some() || !options.ranges.is_empty();
        match options.numerics {
            Some(Numerics::Ideal) if is_quantized => usage!(
                "the model is quantized, so its numerics are int8; leave out --numerics ideal, or \
                 compile the float model"
            ),
            Some(Numerics::Ideal) if has_ranges => {
                usage!("--calibrate is for int8; leave it out, or leave out --numerics ideal")
            }
            Some(Numerics::Int8) => {}
            None if is_quantized || has_ranges => {}
            _ => return Ok(self),
        }
        if !float_only.is_empty() {
            unsupported!(
                "these nodes cannot be computed in integers; compile the float model with \
                 --numerics ideal, or replace them:\n  {}",
                float_only.join("\n  ")
            );
        }
        let samples = options.calibration.as_deref().map(|path| Calibration::read(&self, path));
        let samples = samples.transpose()?;
        self.samples = samples.iter().flat_map(Calibration::kept).collect();
        self.ranges = match &samples {
            Some(samples) => samples.ranges(&self.graph)?,
            None if is_quantized || has_ranges => options.ranges.clone(),
            None => usage!("int8 needs the ranges of a float model's tensors; {SUPPLY}"),
        };
        let mut saturated = self.graph.clone();
        quantize::masks::saturate_fills(&mut saturated, &self.ranges);
        let quantized = quantize::quantize(&saturated, &self.ranges)
            .map_err(|refusal| explain(&saturated, refusal))?;
        if let Some(samples) = samples {
            self.notices.extend(samples.losses(&self.graph, &quantized.graph)?);
        }
        if is_quantized && !quantized.rounded_layers.is_empty() {
            self.notices.push(rounding_notice(&quantized.rounded_layers));
        }
        self.graph = quantize::merge_maps(quantized.graph)?;
        self.numerics = Numerics::Int8;
        Ok(self)
    }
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

fn rounding_notice(layers: &[String]) -> String {
    let mut names = layers[..layers.len().min(LISTED)].join(", ");
    if layers.len() > LISTED {
        names += &format!(" and {} more", layers.len() - LISTED);
    }
    format!(
        "the weights of {names} were rounded anew, since crossbars hold signed 8-bit weights with \
         no zero point; quantize weights symmetrically to keep them exact"
    )
}
