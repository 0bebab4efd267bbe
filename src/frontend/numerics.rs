//! Chooses a model's numerics, and imports it in the form that they need.
//!
//! The form depends on what the import finds, so there may be two. The first assumes 8 bits
//! throughout and all float steps on the chip. If the model is to have integers, and that graph
//! holds something for which 8 bits will not do (a function, a product of two activations) or an
//! input with no scale, it is imported again to suit.

use super::LoadOptions;
use super::import::{self, ImportOptions, Imported};
use crate::graph::quantize::{self, Precision};
use crate::graph::{self, Graph, NodeId};
use pimc_base::{Result, unsupported, usage};
use pimc_bundle::Numerics;
use pimc_onnx::{NodeExt, NodeProto, Onnx, conversion as linear};
use rustc_hash::FxHashSet;

/// Operators whose lowerings rest on the precision or the infinities of floats. They check no
/// range, so the graph does not show that.
const FLOAT_ONLY: &str = "Equal Greater GreaterOrEqual Less LessOrEqual Sign ThresholdedRelu";
/// The same, but these have integer recipes under [`Precision::Mixed`].
const NOT_IN_8_BITS: &str = "ArgMax ArgMin Erf Gelu Mish Softplus TopK";
/// A smaller group of rows would take more bits for its scales than its weights save.
const LEAST_GROUP: u32 = 8;

/// A model as far as a real graph.
pub struct RealModel {
    /// Its graph is real, and simplified.
    pub imported: Imported,
    /// The precision to quantize it with. `None` under ideal numerics.
    pub precision: Option<Precision>,
}

/// One import, and the nodes that it cannot do in integers, as messages name them.
struct Import {
    imported: Imported,
    float_only: Vec<String>,
}

impl RealModel {
    pub fn new(onnx: &Onnx, mut settings: ImportOptions, options: &LoadOptions) -> Result<Self> {
        let mut found = Import::new(onnx, settings)?;
        let stated_bits = quantize::stated_bits(&found.imported.graph);
        if !wants_integers(options, stated_bits.is_some(), settings.is_calibrated)? {
            return Ok(Self { imported: found.imported, precision: None });
        }
        if !found.float_only.is_empty() || stated_bits > Some(8) {
            settings.precision = Precision::Mixed;
        }
        settings.prepares_floats =
            !settings.is_calibrated && quantize::has_unscaled_input(&found.imported.graph);
        if settings.precision == Precision::Mixed || settings.prepares_floats {
            found = Import::new(onnx, settings)?;
        }
        if !found.float_only.is_empty() {
            unsupported!(
                "these nodes cannot be computed in integers; replace them, or compile the float \
                 model with --numerics ideal, and without --calibrate and --weight-bits:\n  {}",
                found.float_only.join("\n  ")
            );
        }
        Ok(Self { imported: found.imported, precision: Some(settings.precision) })
    }
}

fn wants_integers(options: &LoadOptions, is_quantized: bool, is_calibrated: bool) -> Result<bool> {
    if let Some(bits) = options.weight_bits.filter(|bits| !(2..=8).contains(bits)) {
        usage!("--weight-bits must be from 2 to 8, not {bits}");
    }
    if let Some(rows) = options.weight_group.filter(|rows| (1..LEAST_GROUP).contains(rows)) {
        usage!("--weight-group must be at least {LEAST_GROUP} rows, or 0 for all, not {rows}");
    }
    match options.numerics {
        Some(Numerics::Ideal) if options.weight_group.is_some() => {
            usage!("--weight-group is for int8; leave it out, or leave out --numerics ideal")
        }
        Some(Numerics::Ideal) if is_quantized => usage!(
            "the model is quantized, so its numerics are int8; leave out --numerics ideal, or \
             compile the float model"
        ),
        Some(Numerics::Ideal) if options.weight_bits.is_some() && is_calibrated => {
            usage!(
                "--calibrate and --weight-bits are for int8; leave out both, or --numerics ideal"
            )
        }
        Some(Numerics::Ideal) if options.weight_bits.is_some() => {
            usage!("--weight-bits is for int8; leave it out, since --bits is for ideal numerics")
        }
        Some(Numerics::Ideal) if is_calibrated => {
            usage!("--calibrate is for int8; leave it out, or leave out --numerics ideal")
        }
        _ => Ok(is_quantized || is_calibrated),
    }
}

impl Import {
    fn new(onnx: &Onnx, settings: ImportOptions) -> Result<Self> {
        let plain = import::unrolled(onnx, settings)?;
        let mut imported = import::import(&plain, settings)?;
        let float_only = float_only_nodes(&plain, &imported.graph, settings);
        let rounded = import::half_casts(&plain).map(|cast| cast.result).collect();
        imported.graph = graph::simplify(imported.graph, &rounded)?;
        Ok(Self { imported, float_only })
    }
}

/// The labels of the nodes that have no integer form. `graph` must not be simplified yet, or a node
/// would share the blame of those merged with it.
fn float_only_nodes(onnx: &Onnx, graph: &Graph, settings: ImportOptions) -> Vec<String> {
    let origins = |ids: Vec<NodeId>| -> FxHashSet<_> {
        ids.into_iter().flat_map(|id| &graph[id].origins).collect()
    };
    let blamed = origins(quantize::float_only(graph, settings.precision));
    let on_chip = origins(graph.order());
    let too_fine = NOT_IN_8_BITS.split(' ').filter(|_| settings.precision == Precision::EightBit);
    let listed: Vec<_> = FLOAT_ONLY.split(' ').chain(too_fine).collect();
    let is_refused = |node: &&NodeProto| {
        let is_listed = listed.contains(&&*node.op_type)
            || node.text("activation").is_some_and(|inner| listed.contains(&inner))
            || (node.is("Where")
                && !settings.is_calibrated
                && settings.precision == Precision::EightBit);
        (is_listed && on_chip.contains(&node.name) || blamed.contains(&node.name))
            && !linear::is_conversion(node)
    };
    onnx.nodes.iter().filter(is_refused).map(NodeExt::label).collect()
}
