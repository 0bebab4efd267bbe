//! Operators that change the type of the elements.

use super::call::KernelCall;
use super::kernel::{Kernel, kernel};
use crate::conversion::convert;
use crate::model::{Half, NodeExt, Stored};
use pimc_base::tensor::DataType;
use pimc_base::{Result, unsupported};

pub const KERNELS: &[Kernel] = &[
    kernel("Cast", |call| cast(call, target_kind(call)?)),
    kernel("BitCast", bit_cast),
    kernel("CastLike", |call| cast(call, call.input(1)?.kind)),
    kernel("QuantizeLinear", linear_conversion),
    kernel("DequantizeLinear", linear_conversion),
];

fn cast(call: &KernelCall, kind: DataType) -> Result<Stored> {
    let x = call.input(0)?;
    // The result of a Cast to half precision is held as `float`, which has all its values.
    let rounded =
        |round: fn(f32) -> f32| Stored::from_floats(x.shape.clone(), x.floats().map(round));
    Ok(match (kind, Half::of_cast(call)) {
        (_, Some(Half::Float16)) => rounded(|x| half::f16::from_f32(x).into()),
        (_, Some(Half::BFloat16)) => rounded(|x| half::bf16::from_f32(x).into()),
        (DataType::Small(small), _) => {
            Stored::rounded(small, x.shape.clone(), x.reals(), crate::model::rounding(call))
        }
        _ => x.cast(kind),
    })
}

fn target_kind(call: &KernelCall) -> Result<DataType> {
    DataType::from_code(call.int("to").unwrap_or(0))
}

fn bit_cast(call: &KernelCall) -> Result<Stored> {
    let x = call.input(0)?;
    let kind = target_kind(call)?;
    if kind.bytes() != x.kind.bytes() {
        unsupported!("it needs two types of one width");
    }
    Ok(Stored { kind, ..x.clone() })
}

fn linear_conversion(call: &KernelCall) -> Result<Stored> {
    convert(call, call.input(0)?, call.input(1)?, call.optional(2))
}
