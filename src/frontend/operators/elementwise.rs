//! Element-wise arithmetic that the vector unit does exactly, and the helpers with which every
//! element-wise operator is lowered.

use super::activations::gated;
use super::row::*;
use super::{Call, ML, mask_fills, patterns};
use crate::frontend::builder::{Builder, Value};

use crate::graph::{Code, Operand, StepOp, recipes};
use pimc_base::Result;

use pimc_onnx::NodeExt;

pub const OPERATORS: &[Operator] = &[
    row("Add", Arithmetic, &[]).lowers(mask_fills::add),
    row("Sub", Arithmetic, &[]).lowers(|b, call| b.difference(call.input(0)?, call.input(1)?)),
    row("Mul", Arithmetic, &[]).lowers(mul),
    row("Sum", Arithmetic, &[]).lowers(|b, call| fold(b, call, |code, x, y| code.add(x, y))),
    row("Max", Arithmetic, &[]).lowers(|b, call| fold(b, call, |code, x, y| code.max(x, y))),
    row("Min", Arithmetic, &[]).lowers(|b, call| fold(b, call, |code, x, y| code.min(x, y))),
    row("Mean", Function, &[]).lowers(mean),
    row("Neg", Arithmetic, &[]).lowers(|b, call| unary(b, call, |code, x| code.neg(x))),
    row("Abs", Arithmetic, &[]).lowers(|b, call| unary(b, call, |code, x| code.abs(x))),
    row("Clip", Arithmetic, &[Float("max"), Float("min")]).lowers(clip),
    row("Scaler", Function, &[Floats("offset"), Floats("scale")]).in_domain(ML).lowers(scaler),
    row("Sign", Finish, &[]).lowers(|b, call| unary(b, call, sign)),
];

/// Applies the steps that `write` records to each element of the node's first input.
pub fn unary(
    builder: &mut Builder,
    call: &Call,
    write: impl FnOnce(&mut Code, &Operand) -> Operand,
) -> Result<Value> {
    builder.unary(call.input(0)?, write)
}

/// An operator that is one instruction of the vector unit.
pub fn step(builder: &mut Builder, call: &Call, op: StepOp) -> Result<Value> {
    unary(builder, call, |code, x| code.apply(op, x))
}

/// Joins all the node's inputs with `write`, from the first on.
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

fn mean(builder: &mut Builder, call: &Call) -> Result<Value> {
    let sum = fold(builder, call, |code, x, y| code.add(x, y))?;
    builder.scaled(&sum, 1.0 / call.inputs.len() as f64)
}

fn clip(builder: &mut Builder, call: &Call) -> Result<Value> {
    let bound = |position, name, open: f64| {
        let given = call.optional(position).cloned().or(call.float(name).map(Value::scalar));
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

/// A product, or the Gelu that an exporter has spelled out and that ends in this one.
fn mul(builder: &mut Builder, call: &Call) -> Result<Value> {
    let Some(gelu) = patterns::gelu(call) else {
        return builder.product(call.input(0)?, call.input(1)?);
    };
    builder.origins.splice(..0, gelu.nodes);
    builder.unary(gelu.input, |code, x| {
        let gated = gated(code, x, gelu.gate);
        code.mul(gated, gelu.factor)
    })
}

/// scikit-learn's `(x − offset)·scale`.
fn scaler(builder: &mut Builder, call: &Call) -> Result<Value> {
    let list = |name, default| match call.floats(name).unwrap_or_default() {
        [] => Value::scalar(default),
        values => Value::floats(vec![values.len()], values.iter().copied().map(f64::from)),
    };
    let centred = builder.difference(call.input(0)?, &list("offset", 0.0))?;
    builder.product(&centred, &list("scale", 1.0))
}

fn sign(code: &mut Code, x: &Operand) -> Operand {
    let negated = code.neg(x);
    let above = recipes::is_positive(code, x);
    let below = recipes::is_positive(code, &negated);
    code.sub(above, below)
}
