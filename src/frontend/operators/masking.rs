//! Masks in a model that came quantized, where no samples say how far out a fill needs to be.
//!
//! What reads the masked tensor says so instead. A quantization saturates at the ends of its range,
//! and a Softmax gives no weight to what lies a margin below all scores.

use super::Call;
use crate::frontend::builder::{Builder, Value};
use crate::frontend::quantized::{stated_range, target_range};
use crate::graph::quantize::masks::{MARGIN, MASK_FILL};
use pimc_base::{Result, unsupported};
use pimc_onnx::{NodeExt, NodeProto};

/// An addend from here down would leave nothing of the values that it is added to.
const SWAMPING: f64 = -1e6;

/// Functions are kept only for integers, and without samples the model states their scales.
pub fn is_quantized(builder: &Builder, call: &Call) -> bool {
    builder.keeps_functions && !call.scope.is_calibrated()
}

/// One side of a Where, with a constant no further out than makes a difference.
pub fn bounded_side(builder: &Builder, call: &Call, side: &Value, other: &Value) -> Result<Value> {
    let Some(values) = side.to_floats() else { return Ok(side.clone()) };
    let [min, max] = telling_range(builder, call, other);
    let bounded = Vec::from_iter(values.into_iter().map(|value| value.clamp(min, max)));
    if bounded.iter().any(|value| value.abs() >= -MASK_FILL) {
        unsupported!(
            "its fill is beyond any integer scale; pass --calibrate SAMPLES, which bounds it"
        );
    }
    Ok(Value::floats(side.shape().into(), bounded))
}

pub fn add(builder: &mut Builder, call: &Call) -> Result<Value> {
    let left = call.input(0)?;
    let right = call.input(1)?;
    let bounded = |addend: &Value, other| {
        bounded_addend(builder, call, addend, other).unwrap_or_else(|| addend.clone())
    };
    let addends = [bounded(left, right), bounded(right, left)];
    builder.sum(&addends[0], &addends[1])
}

/// Nothing unless `addend` is a constant whose fills can come nearer.
fn bounded_addend(builder: &Builder, call: &Call, addend: &Value, other: &Value) -> Option<Value> {
    let [_, highest] = stated_range(builder, other).filter(|_| is_quantized(builder, call))?;
    let values = addend.to_floats().filter(|values| values.iter().any(|&x| x <= SWAMPING))?;
    let least_bias = values.iter().copied().filter(|&x| x > SWAMPING).fold(0.0, f64::min);
    let floor = telling_range(builder, call, other)[0] + least_bias - highest;
    Some(Value::floats(addend.shape().into(), values.into_iter().map(|x| x.max(floor))))
}

/// The range beyond which no reader tells the node's results apart, if they also come from `real`.
fn telling_range(builder: &Builder, call: &Call, real: &Value) -> [f64; 2] {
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
