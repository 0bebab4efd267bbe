//! One of the model's tensors, as a lazy view of a node or of a constant.

use super::indexing::Indexing;
use crate::graph::NodeId;
use pimc_base::limits::check_rank;
use pimc_base::tensor::DataType;
use pimc_base::{Result, invalid};
use pimc_onnx::Stored;

/// A tensor of any rank. Changing its `indexing` moves no element.
#[derive(Debug, Clone)]
pub struct Value {
    pub source: Storage,
    pub indexing: Indexing,
}

/// The dense elements that a [`Value`] views.
#[derive(Debug, Clone)]
pub enum Storage {
    Node(NodeId),
    Constant(Stored),
}

impl From<Stored> for Value {
    fn from(stored: Stored) -> Self {
        Self { indexing: Indexing::dense(stored.shape.clone()), source: Storage::Constant(stored) }
    }
}

impl Value {
    pub fn scalar(value: f64) -> Self {
        Self::floats(vec![], [value])
    }

    pub fn floats(shape: Vec<usize>, values: impl IntoIterator<Item = f64>) -> Self {
        Stored::from_floats(shape, values.into_iter().map(|value| value as f32)).into()
    }

    /// A constant of `rank` axes that varies only along `axis`.
    pub fn along(axis: usize, rank: usize, values: Vec<f64>) -> Self {
        let shape = (0..rank).map(|a| if a == axis { values.len() } else { 1 }).collect();
        Self::floats(shape, values)
    }

    /// A node's elements, in order.
    pub fn dense(node: NodeId, shape: Vec<usize>) -> Self {
        Self { source: Storage::Node(node), indexing: Indexing::dense(shape) }
    }

    pub fn shape(&self) -> &[usize] {
        self.indexing.shape()
    }

    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    pub fn elements(&self) -> usize {
        self.shape().iter().product()
    }

    pub fn kind(&self) -> DataType {
        match &self.source {
            Storage::Node(_) => DataType::F32,
            Storage::Constant(stored) => stored.kind,
        }
    }

    pub fn node(&self) -> Option<NodeId> {
        if let Storage::Node(node) = self.source { Some(node) } else { None }
    }

    pub fn is_constant(&self) -> bool {
        self.node().is_none()
    }

    /// Another view of the same elements.
    pub fn with(&self, indexing: Indexing) -> Self {
        Self { source: self.source.clone(), indexing }
    }

    pub fn reshape(&self, shape: Vec<usize>) -> Result<Self> {
        check_rank(&shape)?;
        let bound = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size.max(1)));
        if bound.is_none() || shape.iter().product::<usize>() != self.elements() {
            invalid!("a tensor of shape {:?} cannot take the shape {shape:?}", self.shape());
        }
        Ok(self.with(self.indexing.reshaped(shape)))
    }

    /// With leading axes of size 1 added, up to `rank`.
    pub fn with_rank(&self, rank: usize) -> Self {
        let ones = vec![1; rank.saturating_sub(self.rank())];
        self.with(self.indexing.reshaped([&ones, self.shape()].concat()))
    }

    /// A constant's elements in order, which copies them only if they were re-indexed.
    pub fn stored(&self) -> Option<Stored> {
        let Storage::Constant(stored) = &self.source else { return None };
        let width = stored.kind.bytes();
        let bytes = if self.indexing.is_dense() {
            stored.bytes.slice(..self.elements() * width)
        } else {
            let mut bytes = vec![0; self.elements() * width];
            for (element, offset) in bytes.chunks_mut(width).zip(self.indexing.offsets()) {
                if let Ok(offset) = usize::try_from(offset) {
                    element.copy_from_slice(&stored.bytes[offset * width..][..width]);
                }
            }
            bytes.into()
        };
        Some(Stored { kind: stored.kind, shape: self.shape().into(), bytes })
    }

    pub fn to_floats(&self) -> Option<Vec<f64>> {
        Some(self.stored()?.floats().map(f64::from).collect())
    }

    /// A constant's elements, or none for a tensor on the chip.
    pub fn to_integers(&self) -> Vec<i64> {
        self.stored().map_or(Vec::new(), |stored| stored.ints().collect())
    }

    /// Whether this is a constant that holds nothing but `value`.
    pub fn is_everywhere(&self, value: f64) -> bool {
        self.stored().is_some_and(|stored| stored.reals().all(|element| element == value))
    }

    /// The value of a constant that has one element.
    pub fn to_scalar(&self) -> Option<f64> {
        (self.elements() == 1).then(|| self.to_floats()?.pop())?
    }
}
