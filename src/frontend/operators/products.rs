//! Gemm and MatMul. The builder puts a product with a constant side on crossbars.

use super::Call;
use super::row::*;
use crate::frontend::builder::{Builder, Value};
use pimc_base::{Result, invalid};
use pimc_onnx::NodeExt;

pub const OPERATORS: &[Operator] = &[
    row("Gemm", Layer, &[Float("alpha"), Float("beta"), Int("transA"), Int("transB")]).lowers(gemm),
    row("MatMul", Layer, &[]).lowers(|b, call| b.matmul(call.input(0)?, call.input(1)?)),
    // With weights and no lowering, it can only be folded.
    row("MatMulInteger", Layer, &[]),
];

pub fn gemm(builder: &mut Builder, call: &Call) -> Result<Value> {
    let mut matrix = |position, flag| match call.input(position)? {
        value if value.rank() != 2 && call.opset < 29 => {
            invalid!("a tensor of shape {:?} is no matrix", value.shape())
        }
        value if call.flag(flag) && value.rank() > 1 => builder.swap_last_axes(value),
        value => Ok(value.clone()),
    };
    let left = matrix(0, "transA")?;
    let right = matrix(1, "transB")?;
    let product = builder.matmul(&left, &right)?;
    let product = builder.scaled(&product, call.float("alpha").unwrap_or(1.0))?;
    let Some(bias) = call.optional(2) else { return Ok(product) };
    let bias = builder.scaled(bias, call.float("beta").unwrap_or(1.0))?;
    let bias = builder.broadcast(&bias, product.shape())?;
    builder.sum(&product, &bias)
}
