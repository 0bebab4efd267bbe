//! Activation functions.
//!
//! The vector unit has Relu, Sigmoid and Tanh. The others are written with those, with its
//! arithmetic, and with the recipes of `graph::recipes`.

use super::elementwise::{step, unary};
use super::patterns::Gate;
use super::row::*;
use super::{Call, RUNTIME, Rule};
use crate::frontend::builder::{Builder, Value};
use crate::graph::{Code, Operand, Requirement, StepOp, recipes};
use pimc_base::{Result, invalid};
use pimc_onnx::NodeExt;

pub const OPERATORS: &[Operator] = &[
    row("Relu", Stage, &[]).lowers(|b, call| step(b, call, StepOp::Relu)),
    row("Sigmoid", Function, &[]).lowers(|b, call| step(b, call, StepOp::Sigmoid)),
    row("Tanh", Function, &[]).lowers(|b, call| step(b, call, StepOp::Tanh)),
    row("LeakyRelu", Function, &[Float("alpha")]).lowers(leaky_relu),
    row("PRelu", Function, &[]).lowers(prelu),
    row("HardSigmoid", Function, &[Float("alpha"), Float("beta")]).lowers(hard_sigmoid),
    row("HardSwish", Function, &[]).lowers(hard_swish),
    row("Swish", Function, &[Float("alpha")]).lowers(swish),
    row("Elu", Function, &[Float("alpha")]).lowers(elu),
    row("Selu", Function, &[Float("alpha"), Float("gamma")]).lowers(selu),
    row("Celu", Function, &[Float("alpha")]).needs(&[POSITIVE_ALPHA]).lowers(celu),
    row("Softplus", Finish, &[]).lowers(|b, call| unary(b, call, recipes::softplus)),
    row("Softsign", Function, &[]).lowers(softsign),
    row("Mish", Function, &[]).lowers(mish),
    row("ThresholdedRelu", Function, &[Float("alpha")]).lowers(thresholded_relu),
    row("Gelu", Function, &[Text("approximate")]).lowers(gelu),
    row("Gelu", Function, &[]).in_domain(RUNTIME).lowers(gelu),
];

const POSITIVE_ALPHA: Rule = Rule("a positive alpha");

/// `x` above zero, and `depth·(e^(rate·x) − 1)` below.
fn exponential_unit(code: &mut Code, x: &Operand, depth: f64, rate: f64) -> Operand {
    let above = code.max(x, 0.0);
    let below = code.min(x, 0.0);
    let exponent = code.mul(below, rate);
    let decay = recipes::decay_less_one(code, &exponent);
    let curve = code.mul(decay, depth);
    code.add(above, curve)
}

fn elu(builder: &mut Builder, call: &Call) -> Result<Value> {
    unary(builder, call, |code, x| {
        exponential_unit(code, x, call.float("alpha").unwrap_or(1.0), 1.0)
    })
}

fn selu(builder: &mut Builder, call: &Call) -> Result<Value> {
    unary(builder, call, |code, x| {
        let unit = exponential_unit(code, x, call.float("alpha").unwrap_or(1.673_263_2), 1.0);
        code.mul(unit, call.float("gamma").unwrap_or(1.050_701))
    })
}

fn celu(builder: &mut Builder, call: &Call) -> Result<Value> {
    let alpha = call.float("alpha").unwrap_or(1.0);
    call.require(alpha > 0.0, POSITIVE_ALPHA)?;
    unary(builder, call, |code, x| exponential_unit(code, x, alpha, alpha.recip()))
}

fn softsign(builder: &mut Builder, call: &Call) -> Result<Value> {
    let range = Requirement { min: 1.0, ..recipes::RECIPROCAL };
    unary(builder, call, |code, x| {
        let magnitude = code.abs(x);
        let divisor = code.add(magnitude, 1.0);
        let share = recipes::quotient(code, 1.0, &divisor, range.min, range);
        code.mul(x, share)
    })
}

fn mish(builder: &mut Builder, call: &Call) -> Result<Value> {
    unary(builder, call, |code, x| {
        let soft = recipes::softplus(code, x);
        let gate = code.apply(StepOp::Tanh, soft);
        code.mul(x, gate)
    })
}

fn thresholded_relu(builder: &mut Builder, call: &Call) -> Result<Value> {
    let threshold = call.float("alpha").unwrap_or(1.0);
    unary(builder, call, |code, x| {
        let excess = code.sub(x, threshold);
        let gate = recipes::is_positive(code, &excess);
        let raised = code.max(x, threshold);
        code.mul(raised, gate)
    })
}

fn leaky_relu(builder: &mut Builder, call: &Call) -> Result<Value> {
    leaky(builder, call.input(0)?, &Value::scalar(call.float("alpha").unwrap_or(0.01)))
}

fn prelu(builder: &mut Builder, call: &Call) -> Result<Value> {
    leaky(builder, call.input(0)?, call.input(1)?)
}

/// `x` above zero, and `slope·x` below. Up to a slope of 1, that is the larger of the two.
fn leaky(builder: &mut Builder, x: &Value, slope: &Value) -> Result<Value> {
    let is_at_most_one = slope.to_floats().is_some_and(|slopes| slopes.iter().all(|&s| s <= 1.0));
    builder.map([x, slope], |code, [x, slope]| {
        if is_at_most_one {
            let sloped = code.mul(x, slope);
            return code.max(x, sloped);
        }
        let positive = code.max(x, 0.0);
        let negative = code.sub(x, &positive);
        let sloped = code.mul(negative, slope);
        code.add(positive, sloped)
    })
}

/// `slope·x + middle`, clamped to the range from 0 to 1.
fn ramp(code: &mut Code, x: &Operand, slope: f64, middle: f64) -> Operand {
    let sloped = code.mul(x, slope);
    let shifted = code.add(sloped, middle);
    let raised = code.max(shifted, 0.0);
    code.min(raised, 1.0)
}

fn hard_sigmoid(builder: &mut Builder, call: &Call) -> Result<Value> {
    let slope = call.float("alpha").unwrap_or(0.2);
    let middle = call.float("beta").unwrap_or(0.5);
    unary(builder, call, |code, x| ramp(code, x, slope, middle))
}

fn hard_swish(builder: &mut Builder, call: &Call) -> Result<Value> {
    unary(builder, call, |code, x| {
        let gate = ramp(code, x, 1.0 / 6.0, 0.5);
        code.mul(x, gate)
    })
}

fn swish(builder: &mut Builder, call: &Call) -> Result<Value> {
    unary(builder, call, |code, x| {
        let scaled = code.mul(x, call.float("alpha").unwrap_or(1.0));
        let gate = code.apply(StepOp::Sigmoid, scaled);
        code.mul(x, gate)
    })
}

fn gelu(builder: &mut Builder, call: &Call) -> Result<Value> {
    let gate = match call.text("approximate").unwrap_or("none") {
        "none" => Gate::Normal,
        "tanh" => Gate::Tanh { linear: recipes::GELU_LINEAR, cubic: recipes::GELU_CUBIC },
        other => invalid!("its approximate is {other:?}, and must be \"none\" or \"tanh\""),
    };
    unary(builder, call, |code, x| gated(code, x, gate))
}

/// Gelu: `x` times its gate.
pub fn gated(code: &mut Code, x: &Operand, gate: Gate) -> Operand {
    let gate = match gate {
        Gate::Normal => recipes::normal_cdf(code, x),
        Gate::Tanh { linear, cubic } => recipes::tanh_gate(code, x, linear, cubic),
    };
    code.mul(x, gate)
}
