//! Comparisons, boolean operators and Where.
//!
//! The chip has no booleans and no branches. A boolean tensor is a *mask* of the floats 0 and 1, so
//! And is a product and Or a maximum.

use super::elementwise::{fold, unary};
use super::quantization::exact_mask;
use super::row::*;
use super::{Call, Rule, mask_fills, patterns};
use crate::frontend::builder::{Builder, Value, broadcast_shape};
use crate::graph::{Code, Operand, recipes};
use pimc_base::Result;
use pimc_base::tensor::DataType;
use pimc_onnx::NodeExt;

pub const OPERATORS: &[Operator] = &[
    row("Where", Arithmetic, &[]).needs(&[FLOAT_OPERANDS]).lowers(select),
    row("IsNaN", Arithmetic, &[]).needs(&[patterns::SOFTMAX_GUARD]).lowers(patterns::is_nan),
    row("Equal", Finish, &[]).needs(&[FLOAT_OPERANDS]).lowers(compare),
    row("Greater", Finish, &[]).needs(&[FLOAT_OPERANDS]).lowers(compare),
    row("GreaterOrEqual", Finish, &[]).needs(&[FLOAT_OPERANDS]).lowers(compare),
    row("Less", Finish, &[]).needs(&[FLOAT_OPERANDS]).lowers(compare),
    row("LessOrEqual", Finish, &[]).needs(&[FLOAT_OPERANDS]).lowers(compare),
    row("And", Finish, &[]).lowers(|b, call| b.product(call.input(0)?, call.input(1)?)),
    row("Or", Finish, &[]).lowers(|b, call| fold(b, call, |code, x, y| code.max(x, y))),
    row("Xor", Finish, &[]).lowers(|b, call| fold(b, call, exclusive_or)),
    row("Not", Finish, &[]).lowers(|b, call| unary(b, call, |code, x| code.sub(1.0, x))),
];

const FLOAT_OPERANDS: Rule = Rule("operands that are floats or masks");

/// Each comparison asks whether some difference is positive, or is the negation of one that does.
fn compare(builder: &mut Builder, call: &Call) -> Result<Value> {
    let is_held_exactly = |kind: DataType| kind.is_float() || kind.bytes() < 4;
    call.require(
        call.reads().filter_map(|name| call.scope.kind(name)).all(is_held_exactly),
        FLOAT_OPERANDS,
    )?;
    let left = call.input(0)?;
    let right = call.input(1)?;
    let is_finite = |side: &Value| side.stored().is_some_and(|values| values.is_finite());
    let may_both_be_infinite = !is_finite(left) && !is_finite(right);
    builder.map([left, right], |code, sides| {
        // ∞ − ∞ is NaN.
        let [left, right] = sides
            .each_ref()
            .map(|side| if may_both_be_infinite { code.finite(side) } else { side.clone() });
        let excess = match &*call.op_type {
            "Greater" | "LessOrEqual" => code.sub(left, right),
            "Less" | "GreaterOrEqual" => code.sub(right, left),
            _ => {
                let difference = code.sub(left, right);
                code.abs(&difference)
            }
        };
        let strict = recipes::is_positive(code, &excess);
        if call.op_type.ends_with("Equal") { code.sub(1.0, strict) } else { strict }
    })
}

fn exclusive_or(code: &mut Code, left: &Operand, right: &Operand) -> Operand {
    let difference = code.sub(left, right);
    code.abs(&difference)
}

/// Where, as the larger of the two sides, each pushed to −∞ where it is not chosen. A product with
/// the mask would turn the infinities of masked scores into NaN.
fn select(builder: &mut Builder, call: &Call) -> Result<Value> {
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
    if mask_fills::is_quantized(builder, call) {
        let bounded = |side, other| mask_fills::bounded_side(builder, call, side, other);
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

/// Where for a model that will be quantized: `mask·chosen + (1 − mask)·other`.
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
