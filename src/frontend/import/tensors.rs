//! What is known of each of the model's tensors, as the import goes.

use super::Topology;
use crate::frontend::builder::Value;
use crate::frontend::operators::Scope;
use pimc_base::tensor::DataType;
use pimc_onnx::interpreter::Item;
use pimc_onnx::{NodeProto, Stored};
use rustc_hash::FxHashMap;
use std::rc::Rc;

#[derive(Debug, Clone)]
pub enum Slot {
    /// A constant, or a tensor on the chip.
    Value(Value),
    Host(Hosted),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    /// An integer input, or what the host makes from the inputs.
    Before,
    After,
}

#[derive(Debug, Clone)]
pub struct Hosted {
    pub side: Side,
    /// What the host would compute from made-up inputs, which shows its type and its shape. The
    /// list is short where those inputs did not suit a node.
    pub trials: Vec<Item>,
    /// The node from which on the shape depends on the input's values.
    pub varies_from: Option<Rc<str>>,
    /// The node with which the host's work began.
    pub first_node: Rc<str>,
}

impl Hosted {
    pub fn tensors(&self) -> impl Iterator<Item = &Stored> {
        self.trials
            .iter()
            .filter_map(|item| if let Item::Tensor(x) = item { Some(x) } else { None })
    }

    /// A bag of embeddings has any number of rows, and their sum has one. Where the trials agree on
    /// a shape that might vary, it is taken, and checked whenever the bundle runs.
    pub fn has_steady_shape(&self) -> bool {
        let shapes = Vec::from_iter(self.tensors().map(|tensor| &tensor.shape));
        self.varies_from.is_none()
            || matches!(shapes[..], [first, second] if first == second && !first.contains(&0))
    }
}

pub struct Tensors<'a> {
    pub topology: Topology<'a>,
    pub slots: FxHashMap<String, Slot>,
    /// The chip's copies of tensors that the host prepares.
    pub ports: FxHashMap<String, Value>,
    /// The chip holds everything as `F32`. These tensors are masks or doubles in the model.
    pub model_kinds: FxHashMap<String, DataType>,
    pub is_calibrated: bool,
}

impl Tensors<'_> {
    /// Only one that holds for every input.
    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        match self.slots.get(name)? {
            Slot::Value(value) => Some(value.shape()),
            Slot::Host(hosted @ Hosted { varies_from: None, .. }) => {
                Some(&hosted.tensors().next()?.shape)
            }
            Slot::Host(_) => None,
        }
    }

    /// Also a shape that might vary, where the host's trials agree on it.
    pub fn steady_shape(&self, name: &str) -> Option<&[usize]> {
        match self.hosted(name) {
            Some(hosted) if hosted.has_steady_shape() => Some(&hosted.tensors().next()?.shape),
            _ => self.shape(name),
        }
    }

    pub fn constant(&self, name: &str) -> Option<&Value> {
        self.value(name).filter(|value| value.is_constant())
    }

    pub fn hosted(&self, name: &str) -> Option<&Hosted> {
        if let Slot::Host(hosted) = self.slots.get(name)? { Some(hosted) } else { None }
    }

    pub fn is_on_chip(&self, name: &str) -> bool {
        matches!(self.slots.get(name), Some(Slot::Value(value)) if !value.is_constant())
    }

    /// As are the results of a refused node.
    pub fn is_unknown(&self, name: &str) -> bool {
        !self.slots.contains_key(name)
    }

    pub fn note_kind(&mut self, name: &str, kind: Option<DataType>) {
        if let Some(kind @ (DataType::Bool | DataType::F64)) = kind {
            self.model_kinds.insert(name.into(), kind);
        }
    }

    pub fn fresh_name(&self, name: &str, suffix: &str) -> String {
        let mut fresh = format!("{name}.{suffix}");
        while self.slots.contains_key(&fresh) || self.topology.producer(&fresh).is_some() {
            fresh.push('_');
        }
        fresh
    }
}

impl Scope for Tensors<'_> {
    fn producer(&self, name: &str) -> Option<&NodeProto> {
        self.topology.producer(name)
    }

    fn readers(&self, name: &str) -> &[&NodeProto] {
        self.topology.readers(name)
    }

    fn is_used(&self, name: &str) -> bool {
        self.topology.is_used(name)
    }

    fn is_output(&self, name: &str) -> bool {
        self.topology.is_output(name)
    }

    fn kind(&self, name: &str) -> Option<DataType> {
        match self.slots.get(name)? {
            Slot::Value(value) => {
                Some(self.model_kinds.get(name).copied().unwrap_or(value.kind().computed()))
            }
            Slot::Host(hosted) => Some(hosted.tensors().next()?.kind.computed()),
        }
    }

    fn value(&self, name: &str) -> Option<&Value> {
        match self.slots.get(name)? {
            Slot::Value(value) => Some(value),
            _ => self.ports.get(name),
        }
    }

    fn is_calibrated(&self) -> bool {
        self.is_calibrated
    }
}
