//! ONNX Runtime's layers that end in an activation.

use super::convolution::{self, CONSTANT_WEIGHTS};
use super::row::*;
use super::{Call, RUNTIME, Rule, products};
use crate::frontend::builder::{Builder, Value};
use pimc_base::Result;
use pimc_onnx::{NodeExt, NodeProto};

pub const OPERATORS: &[Operator] = &[
    row(
        "FusedConv",
        Layer,
        &[
            Text("activation"),
            Floats("activation_params"),
            Text("auto_pad"),
            Ints("dilations"),
            Int("group"),
            Ints("kernel_shape"),
            Ints("pads"),
            Ints("strides"),
        ],
    )
    .in_domain(RUNTIME)
    .needs(&[CONSTANT_WEIGHTS, KNOWN_ACTIVATION])
    .lowers(conv),
    row(
        "FusedGemm",
        Layer,
        &[
            Text("activation"),
            Float("activation_alpha"),
            Float("activation_beta"),
            Float("activation_gamma"),
            Float("alpha"),
            Float("beta"),
            Int("transA"),
            Int("transB"),
        ],
    )
    .in_domain(RUNTIME)
    .needs(&[KNOWN_ACTIVATION])
    .lowers(gemm),
];

const KNOWN_ACTIVATION: Rule = Rule("an activation that is a standard operator");

fn conv(builder: &mut Builder, call: &Call) -> Result<Value> {
    let mut result = convolution::conv(builder, call)?;
    if let Some(residual) = call.optional(3) {
        result = builder.sum(&result, residual)?;
    }
    activated(builder, call, result)
}

fn gemm(builder: &mut Builder, call: &Call) -> Result<Value> {
    let result = products::gemm(builder, call)?;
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
    for (position, name) in names.iter().enumerate() {
        let listed = call.floats("activation_params").and_then(|all| all.get(position).copied());
        if let Some(value) = listed.or(call.float(&format!("activation_{name}")).map(|x| x as f32))
        {
            node = node.with_float(name, value);
        }
    }
    call.lower_inner(builder, &node, &x)
}
