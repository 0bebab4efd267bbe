//! Chooses a model's numerics, and imports it in the form that they need.

use crate::frontend::LoadOptions;
use crate::frontend::import::{self, Imported, Settings};
use crate::graph::quantize::{self, Precision};
use crate::graph::{self, Graph, NodeId};
use pimc_base::{Result, unsupported, usage};
use pimc_bundle::Numerics;
use pimc_onnx::{NodeExt, NodeProto, Onnx, conversion as linear};
use rustc_hash::FxHashSet;

/// Their recipes check no range, but rest on the precision or the infinities of floats.
const FLOAT_ONLY: &str = "Equal Greater GreaterOrEqual Less LessOrEqual Sign ThresholdedRelu";
/// The same, but they have recipes of their own under [`Precision::Mixed`].
const NOT_IN_BYTES: &str = "Erf Gelu Mish Softplus";

pub struct Lowered {
    /// Its graph is real, and simplified.
    pub imported: Imported,
    /// That to which it is to be quantized, if it is.
    pub precision: Option<Precision>,
}

/// One import, and the nodes that it cannot do in integers, as messages name them.
struct Attempt {
    imported: Imported,
    float_only: Vec<String>,
}

impl Lowered {
    /// A model gets 8 bits throughout and all its steps on the chip, unless it needs otherwise.
    pub fn new(onnx: &Onnx, mut settings: Settings, options: &LoadOptions) -> Result<Self> {
        let mut attempt = Attempt::new(onnx, settings)?;
        let stated_bits = quantize::stated_bits(&attempt.imported.graph);
        if !wants_integers(options, stated_bits.is_some(), settings.is_calibrated)? {
            return Ok(Self { imported: attempt.imported, precision: None });
        }
        if !attempt.float_only.is_empty() || stated_bits > Some(8) {
            settings.precision = Precision::Mixed;
        }
        settings.prepares_floats =
            !settings.is_calibrated && quantize::has_unscaled_input(&attempt.imported.graph);
        if settings.precision == Precision::Mixed || settings.prepares_floats {
            attempt = Attempt::new(onnx, settings)?;
        }
        if !attempt.float_only.is_empty() {
            unsupported!(
                "these nodes cannot be computed in integers; replace them, or compile the float \
                 model without --calibrate, --weight-bits and --numerics int8:\n  {}",
                attempt.float_only.join("\n  ")
            );
        }
        Ok(Self { imported: attempt.imported, precision: Some(settings.precision) })
    }
}

fn wants_integers(options: &LoadOptions, is_quantized: bool, is_calibrated: bool) -> Result<bool> {
    if let Some(bits) = options.weight_bits.filter(|bits| !(2..=8).contains(bits)) {
        usage!("--weight-bits must be from 2 to 8, not {bits}");
    }
    match options.numerics {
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
        _ if is_quantized || is_calibrated => Ok(true),
        Some(Numerics::Int8) => {
            usage!("int8 needs the ranges of a float model's tensors; {}", super::SUPPLY)
        }
        _ if options.weight_bits.is_some() => usage!(
            "--weight-bits is for int8, and --bits for ideal numerics; to quantize the model, {}",
            super::SUPPLY
        ),
        _ => Ok(false),
    }
}

impl Attempt {
    fn new(onnx: &Onnx, settings: Settings) -> Result<Self> {
        let plain = import::unrolled(onnx, settings)?;
        let mut imported = import::import(&plain, settings)?;
        let float_only = float_only_nodes(&plain, &imported.graph, settings);
        let rounded = import::half_casts(&plain).map(|cast| cast.result).collect();
        imported.graph = graph::simplify(imported.graph, &rounded)?;
        Ok(Self { imported, float_only })
    }
}

/// `graph` is not simplified yet, so that no node shares the blame of one merged with it.
fn float_only_nodes(onnx: &Onnx, graph: &Graph, settings: Settings) -> Vec<String> {
    let origins = |ids: Vec<NodeId>| -> FxHashSet<_> {
        ids.into_iter().flat_map(|id| &graph[id].origins).collect()
    };
    let blamed = origins(quantize::float_only(graph, settings.precision));
    let on_chip = origins(graph.order());
    let in_bytes = NOT_IN_BYTES.split(' ').filter(|_| settings.precision == Precision::Bytes);
    let listed: Vec<_> = FLOAT_ONLY.split(' ').chain(in_bytes).collect();
    let is_refused = |node: &&NodeProto| {
        let is_listed = listed.contains(&&*node.op_type)
            || node.text("activation").is_some_and(|inner| listed.contains(&inner))
            || (node.is("Where")
                && !settings.is_calibrated
                && settings.precision == Precision::Bytes);
        (is_listed && on_chip.contains(&node.name) || blamed.contains(&node.name))
            && !linear::is_conversion(node)
    };
    onnx.nodes.iter().filter(is_refused).map(NodeExt::label).collect()
}
