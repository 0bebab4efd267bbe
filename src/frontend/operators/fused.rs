//! ONNX Runtime's layers that end in an activation, and scikit-learn's Scaler.

use super::{Call, Rule, convolution};
use crate::frontend::builder::{Builder, Value};
use pimc_base::Result;
use pimc_onnx::{NodeExt, NodeProto};

pub const KNOWN_ACTIVATION: Rule = Rule("an activation that is a standard operator");

pub fn conv(builder: &mut Builder, call: &Call) -> Result<Value> {
    let mut result = convolution::conv(builder, call)?;
    if let Some(residual) = call.optional(3) {
        result = builder.sum(&result, residual)?;
    }
    activated(builder, call, result)
}

pub fn gemm(builder: &mut Builder, call: &Call) -> Result<Value> {
    let result = convolution::gemm(builder, call)?;
    activated(builder, call, result)
}

fn activated(builder: &mut Builder, call: &Call, x: Value) -> Result<Value> {
    let names: &[&str] = match call.text("activation").unwrap_or_default() {
        "" => return Ok(x),
        "Clip" => &["min", "max"],
        "Elu" | "LeakyRelu" | "ThresholdedRelu" => &["alpha"],
        "HardSigmoid" => &["alpha", "beta"],
        "Selu" => &["alpha", "gamma"],
        "Relu" | "Sigmoid" | "Softplus" | "Softsign" | "Tanh" => &[],
        _ => return Err(call.breaks(KNOWN_ACTIVATION)),
    };
    let mut node = NodeProto::new(call.text("activation").unwrap_or_default(), &[], &call.name);
    for (place, name) in names.iter().enumerate() {
        let listed = call.floats("activation_params").and_then(|all| all.get(place).copied());
        if let Some(value) = listed.or(call.float(&format!("activation_{name}")).map(|x| x as f32))
        {
            node = node.with_float(name, value);
        }
    }
    call.lower_inner(builder, &node, &x)
}

pub fn scaler(builder: &mut Builder, call: &Call) -> Result<Value> {
    let list = |name, default| match call.floats(name).unwrap_or_default() {
        [] => Value::scalar(default),
        values => Value::floats(vec![values.len()], values.iter().copied().map(f64::from)),
    };
    let centred = builder.difference(call.input(0)?, &list("offset", 0.0))?;
    builder.product(&centred, &list("scale", 1.0))
}
