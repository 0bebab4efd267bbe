//! Element-wise operators that the instruction set can do exactly.

use super::activations::FLOAT_OPERANDS;
use super::{Call, masking};
use crate::frontend::builder::{Builder, Value, broadcast_shape};
use crate::frontend::quantized::exact_mask;
use crate::graph::{Code, Operand, StepOp, recipes};
use pimc_base::Result;
use pimc_base::tensor::DataType;
use pimc_onnx::NodeExt;

pub fn unary(
    builder: &mut Builder,
    call: &Call,
    write: impl FnOnce(&mut Code, &Operand) -> Operand,
) -> Result<Value> {
    builder.unary(call.input(0)?, write)
}

pub fn step(builder: &mut Builder, call: &Call, op: StepOp) -> Result<Value> {
    unary(builder, call, |code, x| code.apply(op, x))
}

pub fn fold(
    builder: &mut Builder,
    call: &Call,
    write: fn(&mut Code, &Operand, &Operand) -> Operand,
) -> Result<Value> {
    let inputs = call.all_inputs()?;
    inputs[1..].iter().try_fold(inputs[0].clone(), |all, next| {
        builder.map([&all, next], |code, [all, next]| write(code, all, next))
    })
}

pub fn mean(builder: &mut Builder, call: &Call) -> Result<Value> {
    let sum = fold(builder, call, |code, x, y| code.add(x, y))?;
    builder.scaled(&sum, 1.0 / call.inputs.len() as f64)
}

pub fn clip(builder: &mut Builder, call: &Call) -> Result<Value> {
    let bound = |place, name, open: f64| {
        let given = call.optional(place).cloned().or(call.float(name).map(Value::scalar));
        // Exporters write the largest float for a side that is open.
        let is_open = |bound: f64| bound * open.signum() >= f32::MAX.into();
        given.filter(|bound| !bound.to_scalar().is_some_and(is_open)).unwrap_or(Value::scalar(open))
    };
    let least = bound(1, "min", f64::NEG_INFINITY);
    let most = bound(2, "max", f64::INFINITY);
    let x = call.input(0)?;
    let clipped = builder.map([x, &least, &most], |code, [x, least, most]| {
        let raised = code.max(x, least);
        code.min(raised, most)
    })?;
    clipped.reshape(x.shape().into())
}

pub fn leaky_relu(builder: &mut Builder, call: &Call) -> Result<Value> {
    leaky(builder, call.input(0)?, &Value::scalar(call.float("alpha").unwrap_or(0.01)))
}

pub fn prelu(builder: &mut Builder, call: &Call) -> Result<Value> {
    leaky(builder, call.input(0)?, call.input(1)?)
}

fn leaky(builder: &mut Builder, x: &Value, slope: &Value) -> Result<Value> {
    let is_gentle = slope.to_floats().is_some_and(|slopes| slopes.iter().all(|&s| s <= 1.0));
    builder.map([x, slope], |code, [x, slope]| {
        if is_gentle {
            let sloped = code.mul(x, slope);
            return code.max(x, sloped);
        }
        let positive = code.max(x, 0.0);
        let negative = code.sub(x, &positive);
        let sloped = code.mul(negative, slope);
        code.add(positive, sloped)
    })
}

fn ramp(code: &mut Code, x: &Operand, slope: f64, middle: f64) -> Operand {
    let sloped = code.mul(x, slope);
    let shifted = code.add(sloped, middle);
    let raised = code.max(shifted, 0.0);
    code.min(raised, 1.0)
}

pub fn hard_sigmoid(builder: &mut Builder, call: &Call) -> Result<Value> {
    let slope = call.float("alpha").unwrap_or(0.2);
    let middle = call.float("beta").unwrap_or(0.5);
    unary(builder, call, |code, x| ramp(code, x, slope, middle))
}

pub fn hard_swish(builder: &mut Builder, call: &Call) -> Result<Value> {
    unary(builder, call, |code, x| {
        let gate = ramp(code, x, 1.0 / 6.0, 0.5);
        code.mul(x, gate)
    })
}

pub fn swish(builder: &mut Builder, call: &Call) -> Result<Value> {
    unary(builder, call, |code, x| {
        let scaled = code.mul(x, call.float("alpha").unwrap_or(1.0));
        let gate = code.apply(StepOp::Sigmoid, scaled);
        code.mul(x, gate)
    })
}

/// The larger of the two sides, each pushed to −∞ where it is not chosen. A product with the mask
/// would turn the infinities of masked scores into NaN.
pub fn select(builder: &mut Builder, call: &Call) -> Result<Value> {
    let mask = call.input(0)?;
    let chosen = call.input(1)?;
    let other = call.input(2)?;
    let shape = broadcast_shape(&[mask.shape(), chosen.shape(), other.shape()])?;
    let sides = [(1.0, chosen), (0.0, other)];
    if let Some((_, side)) = sides.iter().find(|(bit, _)| mask.is_everywhere(*bit)) {
        return builder.broadcast(side, &shape);
    }
    let is_real = |kind: DataType| kind.is_float() || kind == DataType::Bool;
    call.require(call.scope.kind(&call.input[1]).is_none_or(is_real), FLOAT_OPERANDS)?;
    if masking::is_quantized(builder, call) {
        let bounded = |side, other| masking::bounded_side(builder, call, side, other);
        let sides = [bounded(chosen, other)?, bounded(other, chosen)?];
        let mask = exact_mask(builder, mask, &call.input[0])?;
        return blended(builder, &mask, &sides[0], &sides[1]);
    }
    if call.scope.is_calibrated() {
        return blended(builder, mask, chosen, other);
    }
    let inverse = builder.difference(&Value::scalar(1.0), mask)?;
    let mut side = |keep: &Value, value: &Value| match value.to_scalar() {
        Some(f64::NEG_INFINITY) => Ok(value.clone()),
        // −∞ + ∞ is NaN, so this side is a gate of its own: ∞ where kept, and −∞ elsewhere.
        Some(f64::INFINITY) => builder.unary(keep, |code, keep| {
            let signed = code.sub(keep, 0.5);
            code.mul(signed, f64::INFINITY)
        }),
        _ => {
            let bias = builder.unary(keep, recipes::mask_bias)?;
            if value.is_constant() {
                return builder.sum(value, &bias);
            }
            builder
                .map([value, &bias], |code, [x, bias]| code.checked_add(x, bias, recipes::MASKING))
        }
    };
    let chosen = side(mask, chosen)?;
    let other = side(&inverse, other)?;
    let result = builder.map([&chosen, &other], |code, [a, b]| code.max(a, b))?;
    builder.broadcast(&result, &shape)
}

/// A Where in integers.
fn blended(builder: &mut Builder, mask: &Value, chosen: &Value, other: &Value) -> Result<Value> {
    let inverse = builder.difference(&Value::scalar(1.0), mask)?;
    let chosen = kept(builder, mask, chosen)?;
    let other = kept(builder, &inverse, other)?;
    builder.sum(&chosen, &other)
}

/// `value` where `keep` is 1, and 0 elsewhere. Integers have no infinities to spoil the product.
fn kept(builder: &mut Builder, keep: &Value, value: &Value) -> Result<Value> {
    let value =
        if value.is_constant() { builder.unary(value, Code::finite)? } else { value.clone() };
    builder.product(&value, keep)
}
