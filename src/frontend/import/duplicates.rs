//! Finds tensors that the host would prepare twice, as when an exporter builds a mask for each
//! layer. This is value numbering: two nodes are the same if their operators and operands are.

use super::tensors::Tensors;
use bytes::Bytes;
use pimc_onnx::{NodeExt, NodeProto, Stored};
use rustc_hash::FxHashMap;

/// A larger constant counts as the same only under the same name.
const MOST_COMPARED: usize = 1 << 16;

#[derive(Default)]
pub struct Duplicates {
    /// The outputs of the first node that did each thing.
    outputs: FxHashMap<NodeKey, Vec<String>>,
    /// For each tensor, the first that has its value.
    firsts: FxHashMap<String, String>,
}

#[derive(PartialEq, Eq, Hash)]
struct NodeKey {
    /// The node, less its names.
    operator: Vec<u8>,
    operands: Vec<OperandKey>,
    /// Which outputs are left out.
    outputs: Vec<bool>,
}

#[derive(PartialEq, Eq, Hash)]
enum OperandKey {
    Named(String),
    Constant { kind: i32, shape: Vec<usize>, bytes: Bytes },
}

impl Duplicates {
    pub fn note(&mut self, node: &NodeProto, tensors: &Tensors) {
        let operand = |name: &String| {
            let small = tensors.constant(name).filter(|value| value.elements() <= MOST_COMPARED);
            match small.and_then(|value| value.stored()) {
                Some(Stored { kind, shape, bytes }) => {
                    OperandKey::Constant { kind: kind.code(), shape, bytes }
                }
                None => OperandKey::Named(self.first(name).into()),
            }
        };

        let key = NodeKey {
            operator: node.fingerprint(),
            operands: node.input.iter().map(operand).collect(),
            outputs: node.output.iter().map(String::is_empty).collect(),
        };
        let names = || node.writes().map(String::from);
        let firsts = self.outputs.entry(key).or_insert_with(|| names().collect());
        self.firsts.extend(names().zip(firsts.clone()));
    }

    /// The first tensor that always has the same value.
    pub fn first<'a>(&'a self, name: &'a str) -> &'a str {
        self.firsts.get(name).map_or(name, String::as_str)
    }
}
