//! Brings the fill of a mask within an integer scale, in a model that came quantized.
//!
//! A mask hides scores by filling them with a value such as −3e38, which no integer scale can hold
//! beside the real scores. With calibration samples the quantizer finds a fill that is low enough.
//! A model that came quantized has no samples, so the bound comes from what reads the masked
//! tensor: a quantization saturates at the ends of its range, and a Softmax gives no weight to what
//! lies a margin below all scores.

use super::Call;
use super::quantization::{stated_range, target_range};
use crate::frontend::builder::{Builder, Value};
use crate::graph::quantize::masks::{MARGIN, MASK_FILL};
use pimc_base::{Result, unsupported};
use pimc_onnx::{NodeExt, NodeProto};

/// An addend from here down is taken for a fill, since it leaves nothing of what it is added to.
const LARGEST_FILL: f64 = -1e6;

/// Whether the model is compiled to integers with the scales that it states itself.
pub fn is_quantized(builder: &Builder, call: &Call) -> bool {
    builder.keeps_functions && !call.scope.is_calibrated()
}

/// One side of a Where. If it is constant, it is clamped to the range in which it matters.
pub fn bounded_side(builder: &Builder, call: &Call, side: &Value, other: &Value) -> Result<Value> {
    let Some(values) = side.to_floats() else { return Ok(side.clone()) };
    let [min, max] = significant_range(builder, call, other);
    let bounded = Vec::from_iter(values.into_iter().map(|value| value.clamp(min, max)));
    if bounded.iter().any(|value| value.abs() >= -MASK_FILL) {
        unsupported!(
            "its fill is beyond any integer scale; pass --calibrate SAMPLES, which bounds it"
        );
    }
    Ok(Value::floats(side.shape().into(), bounded))
}

/// Add, with the fills in a constant side raised as far as makes no difference.
pub fn add(builder: &mut Builder, call: &Call) -> Result<Value> {
    let left = call.input(0)?;
    let right = call.input(1)?;
    let bounded = |addend: &Value, other| {
        bounded_addend(builder, call, addend, other).unwrap_or_else(|| addend.clone())
    };
    let addends = [bounded(left, right), bounded(right, left)];
    builder.sum(&addends[0], &addends[1])
}

/// `addend` with its fills raised, if it is a constant that has any.
fn bounded_addend(builder: &Builder, call: &Call, addend: &Value, other: &Value) -> Option<Value> {
    let [_, highest] = stated_range(builder, other).filter(|_| is_quantized(builder, call))?;
    let values = addend.to_floats().filter(|values| values.iter().any(|&x| x <= LARGEST_FILL))?;
    let least_bias = values.iter().copied().filter(|&x| x > LARGEST_FILL).fold(0.0, f64::min);
    let floor = significant_range(builder, call, other)[0] + least_bias - highest;
    Some(Value::floats(addend.shape().into(), values.into_iter().map(|x| x.max(floor))))
}

/// The range beyond which no reader tells the node's results apart. `real` is the side that is not
/// the fill.
fn significant_range(builder: &Builder, call: &Call, real: &Value) -> [f64; 2] {
    const ANY: [f64; 2] = [f64::NEG_INFINITY, f64::INFINITY];
    let Some(result) = call.writes().next().filter(|name| !call.scope.is_output(name)) else {
        return ANY;
    };
    let of_reader = |reader: &&NodeProto| match stated_range(builder, real) {
        Some([min, _]) if reader.is("Softmax") => [min - f64::from(MARGIN), f64::INFINITY],
        _ => target_range(call, reader).unwrap_or(ANY),
    };
    let ranges = call.scope.readers(result).iter().map(of_reader);
    ranges.reduce(|all, own| [all[0].min(own[0]), all[1].max(own[1])]).unwrap_or(ANY)
}
