//! Activations that bend their negative side, and comparisons, which give masks of 0 and 1.

use super::elementwise::unary;
use super::{Call, Rule};
use crate::frontend::builder::{Builder, Value};
use crate::graph::{Code, Operand, Requirement, StepOp, recipes};
use pimc_base::Result;
use pimc_base::tensor::DataType;
use pimc_onnx::NodeExt;

pub const POSITIVE_ALPHA: Rule = Rule("a positive alpha");
pub const FLOAT_OPERANDS: Rule = Rule("operands that are floats or masks");

/// `x` above zero, and `depth·(e^(rate·x) − 1)` below.
fn exponential_unit(code: &mut Code, x: &Operand, depth: f64, rate: f64) -> Operand {
    let above = code.max(x, 0.0);
    let below = code.min(x, 0.0);
    let exponent = code.mul(below, rate);
    let decay = recipes::decay_less_one(code, &exponent);
    let curve = code.mul(decay, depth);
    code.add(above, curve)
}

pub fn elu(builder: &mut Builder, call: &Call) -> Result<Value> {
    unary(builder, call, |code, x| {
        exponential_unit(code, x, call.float("alpha").unwrap_or(1.0), 1.0)
    })
}

pub fn selu(builder: &mut Builder, call: &Call) -> Result<Value> {
    unary(builder, call, |code, x| {
        let unit = exponential_unit(code, x, call.float("alpha").unwrap_or(1.673_263_2), 1.0);
        code.mul(unit, call.float("gamma").unwrap_or(1.050_701))
    })
}

pub fn celu(builder: &mut Builder, call: &Call) -> Result<Value> {
    let alpha = call.float("alpha").unwrap_or(1.0);
    call.require(alpha > 0.0, POSITIVE_ALPHA)?;
    unary(builder, call, |code, x| exponential_unit(code, x, alpha, alpha.recip()))
}

pub fn softsign(builder: &mut Builder, call: &Call) -> Result<Value> {
    let range = Requirement { min: 1.0, ..recipes::RECIPROCAL };
    unary(builder, call, |code, x| {
        let magnitude = code.abs(x);
        let divisor = code.add(magnitude, 1.0);
        let share = recipes::quotient(code, 1.0, &divisor, range.min, range);
        code.mul(x, share)
    })
}

pub fn mish(builder: &mut Builder, call: &Call) -> Result<Value> {
    unary(builder, call, |code, x| {
        let soft = recipes::softplus(code, x);
        let gate = code.apply(StepOp::Tanh, soft);
        code.mul(x, gate)
    })
}

pub fn thresholded_relu(builder: &mut Builder, call: &Call) -> Result<Value> {
    let threshold = call.float("alpha").unwrap_or(1.0);
    unary(builder, call, |code, x| {
        let excess = code.sub(x, threshold);
        let gate = recipes::is_positive(code, &excess);
        let raised = code.max(x, threshold);
        code.mul(raised, gate)
    })
}

pub fn compare(builder: &mut Builder, call: &Call) -> Result<Value> {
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

pub fn sign(code: &mut Code, x: &Operand) -> Operand {
    let negated = code.neg(x);
    let above = recipes::is_positive(code, x);
    let below = recipes::is_positive(code, &negated);
    code.sub(above, below)
}

pub fn exclusive_or(code: &mut Code, left: &Operand, right: &Operand) -> Operand {
    let difference = code.sub(left, right);
    code.abs(&difference)
}
