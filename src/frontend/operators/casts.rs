//! Operators that change the type of the elements.

use super::quantization;
use super::row::*;
use super::{Call, Rule};
use crate::frontend::builder::{Builder, Value};
use pimc_base::Result;
use pimc_base::tensor::DataType;
use pimc_onnx::NodeExt;

pub const OPERATORS: &[Operator] = &[
    row(
        "QuantizeLinear",
        Conversion,
        &[Int("axis"), Int("block_size"), Int("output_dtype"), Int("precision"), Int("saturate")],
    )
    .needs(quantization::RULES)
    .lowers(quantization::quantize),
    row("DequantizeLinear", Conversion, &[Int("axis"), Int("block_size"), Int("output_dtype")])
        .needs(quantization::RULES)
        .lowers(quantization::dequantize),
    row("Cast", View, &[Text("round_mode"), Int("saturate"), Int("to")])
        .needs(&[FLOAT_RESULT])
        .lowers(cast),
    row("CastLike", View, &[Text("round_mode"), Int("saturate")])
        .needs(&[FLOAT_RESULT])
        .lowers(cast_like),
];

const FLOAT_RESULT: Rule = Rule("a result of type float16, bfloat16, float or double");

fn cast(_: &mut Builder, call: &Call) -> Result<Value> {
    converted(call, DataType::from_code(call.int("to").unwrap_or(0))?)
}

fn cast_like(_: &mut Builder, call: &Call) -> Result<Value> {
    let like = call.input(1)?;
    converted(call, call.scope.kind(&call.input[1]).unwrap_or(like.kind()))
}

/// On the chip all float types are one, and a mask is already the floats 0 and 1.
fn converted(call: &Call, kind: DataType) -> Result<Value> {
    let value = call.input(0)?;
    // Its attributes say how to round to a small float, which is left to the interpreter.
    call.require(!matches!(kind, DataType::Small(_)), FLOAT_RESULT)?;
    if value.kind().computed() == kind.computed() && value.is_constant() {
        return Ok(value.clone());
    } else if let Some(stored) = value.stored() {
        return Ok(stored.cast(kind).into());
    }
    let is_unchanged = || quantization::integer_kind(call.scope, &call.input[0]) == Some(kind);
    call.require(kind.is_float() || is_unchanged(), FLOAT_RESULT)?;
    Ok(value.clone())
}
