//! Named values, as they pass between a model, its host parts and the chip.

mod data_type;
mod declared;
mod small_float;

pub use data_type::{BFLOAT16, DataType};
pub use declared::require_type;
pub use small_float::{Rounding, SmallFloat};

use crate::strided::{dense_strides, offsets};
use std::borrow::Cow;
use std::collections::BTreeMap;

pub type Arrays = BTreeMap<String, Array>;

/// A dense row-major array. It is cast to the type that a model declares when it is fed to one.
#[derive(Debug, Clone, PartialEq)]
pub struct Array {
    pub shape: Vec<usize>,
    pub data: ArrayData,
}

/// Every float type is held as `F32`, and every integer or boolean type as `I64`.
#[derive(Debug, Clone, PartialEq)]
pub enum ArrayData {
    F32(Vec<f32>),
    I64(Vec<i64>),
}

/// The first axis along which a state's output is longer than its input, and by how many entries.
#[derive(
    Debug, Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema,
)]
pub struct Growth {
    pub axis: usize,
    pub by: usize,
}

impl Array {
    /// An array of floats, whose `values` are in row-major order.
    pub fn floats(shape: Vec<usize>, values: Vec<f32>) -> Self {
        Self { shape, data: ArrayData::F32(values) }
    }

    /// An array of integers or booleans, whose `values` are in row-major order.
    pub fn integers(shape: Vec<usize>, values: Vec<i64>) -> Self {
        Self { shape, data: ArrayData::I64(values) }
    }

    /// An array of floats that are all zero.
    pub fn zeros(shape: Vec<usize>) -> Self {
        let count = shape.iter().product();
        Self::floats(shape, vec![0.0; count])
    }

    /// Its last entries along each axis, with zeros before them where it has too few. `shape` has
    /// as many axes.
    #[doc(hidden)]
    pub fn last_entries(&self, shape: &[usize]) -> Self {
        let data = match &self.data {
            ArrayData::F32(values) => ArrayData::F32(last_entries(values, &self.shape, shape)),
            ArrayData::I64(values) => ArrayData::I64(last_entries(values, &self.shape, shape)),
        };
        Self { shape: shape.into(), data }
    }

    /// Its first `count` entries along one axis.
    #[doc(hidden)]
    pub fn first_entries(&self, axis: usize, count: usize) -> Self {
        let mut shape = self.shape.clone();
        shape[axis] = count;
        let strides = dense_strides(&self.shape);
        let kept = offsets(&shape, &strides);
        let data = match &self.data {
            ArrayData::F32(values) => ArrayData::F32(kept.map(|at| values[at]).collect()),
            ArrayData::I64(values) => ArrayData::I64(kept.map(|at| values[at]).collect()),
        };
        Self { shape, data }
    }

    /// Its values as floats, in row-major order.
    pub fn to_f32(&self) -> Cow<'_, [f32]> {
        match &self.data {
            ArrayData::F32(values) => values.into(),
            ArrayData::I64(values) => values.iter().map(|&value| value as f32).collect(),
        }
    }
}

fn last_entries<T: Copy + Default>(values: &[T], from: &[usize], to: &[usize]) -> Vec<T> {
    let common = Vec::from_iter(from.iter().zip(to).map(|(&from, &to)| from.min(to)));
    let [from_strides, to_strides] = [from, to].map(dense_strides);
    let start = |shape: &[usize], strides: &[usize]| -> usize {
        (0..shape.len()).map(|axis| (shape[axis] - common[axis]) * strides[axis]).sum()
    };
    let source = start(from, &from_strides);
    let target = start(to, &to_strides);
    let mut entries = vec![T::default(); to.iter().product()];
    for (from, to) in offsets(&common, &from_strides).zip(offsets(&common, &to_strides)) {
        entries[target + to] = values[source + from];
    }
    entries
}

/// An input as a model declares it, with the shape compiled for.
#[derive(Debug, Clone)]
pub struct Input {
    pub name: String,
    pub kind: DataType,
    pub shape: Vec<usize>,
    /// For each axis whose size the model leaves open, the name or formula of that, which may be empty.
    pub symbols: Vec<Option<String>>,
}

impl Input {
    pub fn symbol(&self, axis: usize) -> Option<&str> {
        self.symbols.get(axis)?.as_deref()
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }
}

/// An input that has one value in all its elements.
#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
pub struct FixedInput {
    pub value: f64,
    pub shape: Vec<usize>,
}
