//! What is known of each of the model's tensors, as the import goes.

use super::Topology;
use crate::frontend::builder::Value;
use crate::frontend::operators::Scope;
use pimc_base::tensor::DataType;
use pimc_onnx::interpreter::Item;
use pimc_onnx::{NodeProto, Stored};
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// Where a tensor of the model is.
#[derive(Debug, Clone)]
pub enum Binding {
    /// A constant, or a tensor on the chip.
    Value(Value),
    Host(HostTensor),
}

/// One of the host's two parts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    /// Before the chip. Integer inputs count as made there.
    Before,
    After,
}

/// A tensor that the host makes.
#[derive(Debug, Clone)]
pub struct HostTensor {
    pub side: Side,
    /// What the host computes from made-up inputs, which shows its type and its shape. Some are
    /// missing if those inputs did not suit a node.
    pub trials: Vec<Item>,
    /// The label of the first node on its way whose shape depends on the input's values, if there
    /// is one.
    pub varies_from: Option<Rc<str>>,
    /// The label of the node with which the host's work on it began.
    pub first_node: Rc<str>,
}

impl HostTensor {
    pub fn tensors(&self) -> impl Iterator<Item = &Stored> {
        self.trials
            .iter()
            .filter_map(|item| if let Item::Tensor(x) = item { Some(x) } else { None })
    }

    /// Whether its shape can be compiled for. One that might vary is taken if the trials agree on
    /// it, and is checked whenever the bundle runs: a bag of embeddings has any number of rows, but
    /// their sum has one.
    pub fn has_steady_shape(&self) -> bool {
        let shapes = Vec::from_iter(self.tensors().map(|tensor| &tensor.shape));
        self.varies_from.is_none()
            || matches!(shapes[..], [first, second] if first == second && !first.contains(&0))
    }
}

/// By the model's names.
pub struct Tensors<'a> {
    pub topology: Topology<'a>,
    pub bindings: FxHashMap<String, Binding>,
    /// The chip's copies of tensors that the host prepares.
    pub ports: FxHashMap<String, Value>,
    /// The chip holds everything as `F32`. These tensors are masks or doubles in the model.
    pub model_kinds: FxHashMap<String, DataType>,
    pub is_calibrated: bool,
}

impl Tensors<'_> {
    /// The tensor's shape, if that is the same for every input.
    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        match self.bindings.get(name)? {
            Binding::Value(value) => Some(value.shape()),
            Binding::Host(hosted @ HostTensor { varies_from: None, .. }) => {
                Some(&hosted.tensors().next()?.shape)
            }
            Binding::Host(_) => None,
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

    pub fn hosted(&self, name: &str) -> Option<&HostTensor> {
        if let Binding::Host(hosted) = self.bindings.get(name)? { Some(hosted) } else { None }
    }

    pub fn is_on_chip(&self, name: &str) -> bool {
        matches!(self.bindings.get(name), Some(Binding::Value(value)) if !value.is_constant())
    }

    /// Whether nothing has made the tensor, since its node was refused.
    pub fn is_unknown(&self, name: &str) -> bool {
        !self.bindings.contains_key(name)
    }

    pub fn note_kind(&mut self, name: &str, kind: Option<DataType>) {
        if let Some(kind @ (DataType::Bool | DataType::F64)) = kind {
            self.model_kinds.insert(name.into(), kind);
        }
    }

    /// `name.suffix`, or a variant of that which no tensor has.
    pub fn fresh_name(&self, name: &str, suffix: &str) -> String {
        let mut fresh = format!("{name}.{suffix}");
        while self.bindings.contains_key(&fresh) || self.topology.producer(&fresh).is_some() {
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
        match self.bindings.get(name)? {
            Binding::Value(value) => {
                Some(self.model_kinds.get(name).copied().unwrap_or(value.kind().computed()))
            }
            Binding::Host(hosted) => Some(hosted.tensors().next()?.kind.computed()),
        }
    }

    fn value(&self, name: &str) -> Option<&Value> {
        match self.bindings.get(name)? {
            Binding::Value(value) => Some(value),
            _ => self.ports.get(name),
        }
    }

    fn is_calibrated(&self) -> bool {
        self.is_calibrated
    }
}
