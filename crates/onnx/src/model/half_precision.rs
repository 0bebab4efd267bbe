//! `float16` and `bfloat16`. Their tensors are held as `float`, so only a Cast tells them apart.

use super::inputs::tensor_type;
use super::proto::{GraphProto, NamedTensor};
use super::{NodeExt, NodeProto};
use prost::Message;
use std::collections::BTreeMap;

/// A 16-bit float type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Half {
    /// IEEE half precision.
    Float16,
    /// The upper half of a `float`.
    BFloat16,
}

impl Half {
    /// The chip leaves larger magnitudes, which only a mask's fill has, as they are.
    pub const LARGEST_ROUNDED: f32 = (1 << 30) as f32;

    /// The type with this ONNX code, if it is one of the two.
    pub fn from_code(code: i64) -> Option<Self> {
        [Self::Float16, Self::BFloat16].into_iter().find(|half| half.code() == code)
    }

    /// The type to which the node rounds, if it is a Cast to one of the two.
    pub fn of_cast(node: &NodeProto) -> Option<Self> {
        Self::from_code(node.int("to").filter(|_| node.is("Cast"))?)
    }

    /// Its number in ONNX.
    pub fn code(self) -> i64 {
        match self {
            Self::Float16 => 10,
            Self::BFloat16 => 16,
        }
    }

    /// Significant bits.
    pub fn digits(self) -> u32 {
        match self {
            Self::Float16 => half::f16::MANTISSA_DIGITS,
            Self::BFloat16 => half::bf16::MANTISSA_DIGITS,
        }
    }
}

/// The graph's inputs, initializers and Constant nodes that have one of these types.
pub fn declared(graph: &GraphProto) -> BTreeMap<String, Half> {
    let inputs = graph
        .input
        .iter()
        .filter_map(|info| Some((info.name.clone(), tensor_type(info)?.elem_type)));
    // A damaged initializer is refused when the constants are read.
    let stored =
        graph.initializer.iter().filter_map(|bytes| NamedTensor::decode(bytes.clone()).ok());
    let constants = graph.node.iter().filter(|node| node.is("Constant")).filter_map(|node| {
        Some((node.output.first()?.clone(), node.attribute("value")?.t.as_ref()?.data_type))
    });
    let all = inputs.chain(stored.map(|tensor| (tensor.name, tensor.data_type))).chain(constants);
    all.filter_map(|(name, code)| Some((name, Half::from_code(code.into())?))).collect()
}
