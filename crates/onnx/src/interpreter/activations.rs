//! Activation functions.

use super::call::KernelCall;
use super::elementwise::{MUL, larger, map};
use super::kernel::{Kernel, kernel};
use crate::model::{NodeExt, Stored};
use pimc_base::{Result, unsupported};

pub const KERNELS: &[Kernel] = &[
    kernel("Softplus", |call| map(call, softplus)),
    kernel("Softsign", |call| map(call, softsign)),
    kernel("Mish", |call| map(call, |x| x * softplus(x).tanh())),
    kernel("HardSwish", |call| map(call, |x| x * (x / 6.0 + 0.5).clamp(0.0, 1.0))),
    kernel("Gelu", gelu),
    kernel("GeGLU", |call| MUL.apply(&gelu(call)?, call.input(1)?)),
    kernel("SwiGLU", |call| MUL.apply(&swish(call)?, call.input(1)?)),
    kernel("Relu", activate),
    kernel("Sigmoid", activate),
    kernel("Tanh", activate),
    kernel("LeakyRelu", activate),
    kernel("Elu", activate),
    kernel("Celu", activate),
    kernel("Selu", activate),
    kernel("HardSigmoid", activate),
    kernel("Swish", swish),
    kernel("ThresholdedRelu", activate),
    kernel("Shrink", activate),
];

pub fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

pub fn softplus(x: f64) -> f64 {
    larger(x, 0.0) + (-x.abs()).exp().ln_1p()
}

/// The function that `op` names, where other operators can name it in their attributes. `parameter`
/// gives the value of an attribute, or else the default that it is passed.
pub fn activation(
    op: &str,
    parameter: impl Fn(&str, f64) -> f64,
) -> Option<Box<dyn Fn(f64) -> f64>> {
    let alpha = |default| parameter("alpha", default);
    let negative =
        |slope: Box<dyn Fn(f64) -> f64>| Box::new(move |x| if x < 0.0 { slope(x) } else { x });
    Some(match op {
        "Relu" => Box::new(|x| larger(x, 0.0)),
        "Sigmoid" => Box::new(sigmoid),
        "Tanh" => Box::new(f64::tanh),
        "LeakyRelu" => {
            let alpha = alpha(0.01);
            negative(Box::new(move |x| alpha * x))
        }
        "Elu" => {
            let alpha = alpha(1.0);
            negative(Box::new(move |x| alpha * x.exp_m1()))
        }
        "Celu" => {
            let alpha = alpha(1.0);
            negative(Box::new(move |x| alpha * (x / alpha).exp_m1()))
        }
        "Selu" => {
            let alpha = alpha(1.673_263_192_2);
            let gamma = parameter("gamma", 1.050_701_022_1);
            Box::new(move |x| gamma * if x < 0.0 { alpha * x.exp_m1() } else { x })
        }
        "HardSigmoid" => {
            let alpha = alpha(0.2);
            let beta = parameter("beta", 0.5);
            Box::new(move |x| (alpha * x + beta).clamp(0.0, 1.0))
        }

        "ThresholdedRelu" => {
            let alpha = alpha(1.0);
            Box::new(move |x| if x > alpha { x } else { 0.0 })
        }
        "Shrink" => {
            let bias = parameter("bias", 0.0);
            let limit = parameter("lambd", 0.5);
            Box::new(move |x| if x.abs() > limit { x - bias * x.signum() } else { 0.0 })
        }
        _ => return None,
    })
}

fn activate(call: &KernelCall) -> Result<Stored> {
    match activation(&call.op_type, |name, default| call.float_or(name, default)) {
        Some(function) => map(call, function),
        None => unsupported!("it is no activation"),
    }
}

/// The activation that one of ONNX Runtime's fused layers ends in.
pub fn fused(call: &KernelCall, x: Stored) -> Result<Stored> {
    let listed = call.floats("activation_params").unwrap_or_default();
    let parameter = |name: &str, default| {
        let by_place = listed.get(usize::from(name != "alpha")).copied().map(f64::from);
        by_place.or(call.float(&format!("activation_{name}"))).unwrap_or(default)
    };
    let values = x.reals();
    Ok(match (call.text("activation").unwrap_or_default(), listed) {
        ("", _) => x.clone(),
        ("Clip", &[least, most]) => x.like(values.map(|x| x.max(least.into()).min(most.into()))),
        ("Softplus", _) => x.like(values.map(softplus)),
        ("Softsign", _) => x.like(values.map(softsign)),
        (op, _) => match activation(op, parameter) {
            Some(function) => x.like(values.map(function)),
            None => unsupported!("its activation {op:?} is not supported"),
        },
    })
}

pub fn gelu(call: &KernelCall) -> Result<Stored> {
    let slope = std::f64::consts::FRAC_2_PI.sqrt();
    match call.choice("approximate", &["none", "tanh"])? {
        "none" => map(call, |x| x * libm::erfc(-x / 2f64.sqrt()) / 2.0),
        _ => map(call, |x| x * sigmoid(2.0 * slope * (x + 0.044715 * x.powi(3)))),
    }
}

pub fn softsign(x: f64) -> f64 {
    x / (1.0 + x.abs())
}

fn swish(call: &KernelCall) -> Result<Stored> {
    let alpha = call.float_or("alpha", 1.0);
    map(call, |x| x * sigmoid(alpha * x))
}
