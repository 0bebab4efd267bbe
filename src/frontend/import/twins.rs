//! Tensors that the host prepares twice, as an exporter does a mask for each layer.

use super::tensors::Tensors;
use bytes::Bytes;
use pimc_onnx::{NodeExt, NodeProto, Stored};
use prost::Message;
use rustc_hash::FxHashMap;

/// A larger constant counts as the same only under the same name.
const MOST_COMPARED: usize = 1 << 16;

#[derive(Default)]
pub struct Twins {
    /// The outputs of the first node that did each thing.
    outputs: FxHashMap<Work, Vec<String>>,
    firsts: FxHashMap<String, String>,
}

#[derive(PartialEq, Eq, Hash)]
struct Work {
    /// The node, less its names.
    operator: Vec<u8>,
    operands: Vec<Operand>,
    outputs: Vec<bool>,
}

#[derive(PartialEq, Eq, Hash)]
enum Operand {
    Named(String),
    Constant { kind: i32, shape: Vec<usize>, bytes: Bytes },
}

impl Twins {
    pub fn note(&mut self, node: &NodeProto, tensors: &Tensors) {
        let operand = |name: &String| {
            let small = tensors.constant(name).filter(|value| value.elements() <= MOST_COMPARED);
            match small.and_then(|value| value.stored()) {
                Some(Stored { kind, shape, bytes }) => {
                    Operand::Constant { kind: kind.code(), shape, bytes }
                }
                None => Operand::Named(self.first(name).into()),
            }
        };
        let NodeProto { op_type, domain, attribute, .. } = node.clone();
        let work = Work {
            operator: NodeProto { op_type, domain, attribute, ..Default::default() }
                .encode_to_vec(),
            operands: node.input.iter().map(operand).collect(),
            outputs: node.output.iter().map(String::is_empty).collect(),
        };
        let names = || node.writes().map(String::from);
        let firsts = self.outputs.entry(work).or_insert_with(|| names().collect());
        self.firsts.extend(names().zip(firsts.clone()));
    }

    /// The first tensor that always has the same value.
    pub fn first<'a>(&'a self, name: &'a str) -> &'a str {
        self.firsts.get(name).map_or(name, String::as_str)
    }
}
