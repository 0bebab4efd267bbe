//! Shares equal nodes and constants between expansions.
//!
//! Every layer of a transformer asks for the same masks and angles, and each is to be prepared and
//! sent to the chip once.

use bytes::Bytes;
use pimc_onnx::{NodeExt, NodeProto, Stored};

use rustc_hash::FxHashMap;

/// Nodes in an order in which they can run, and the constants that they add to the model.
#[derive(Default)]
pub struct Parts {
    pub constants: Vec<(String, Stored)>,
    pub nodes: Vec<NodeProto>,
}

#[derive(Default)]
pub struct NodePool {
    constants: FxHashMap<(i32, Vec<usize>, Bytes), String>,
    /// The result of each node that has one, by its fingerprint and its inputs.
    results: FxHashMap<(Vec<u8>, Vec<String>), String>,
}

impl NodePool {
    /// The parts that are new. Each of `results` is a tensor, and the name that it must take.
    pub(super) fn merge(&mut self, parts: Parts, results: &[(String, String)]) -> Parts {
        let mut new = Parts::default();
        let mut renamed = FxHashMap::default();
        for (name, stored) in parts.constants {
            let key = (stored.kind.code(), stored.shape.clone(), stored.bytes.clone());
            let first = self.constants.entry(key).or_insert_with(|| name.clone());
            if *first == name {
                new.constants.push((name.clone(), stored));
            }
            renamed.insert(name, first.clone());
        }
        for mut node in parts.nodes {
            for input in &mut node.input {
                *input = renamed.get(input).unwrap_or(input).clone();
            }
            let mut is_named = false;
            for output in &mut node.output {
                if let Some((_, name)) = results.iter().find(|(tensor, _)| tensor == output) {
                    renamed.insert(std::mem::replace(output, name.clone()), name.clone());
                    is_named = true;
                }
            }
            match self.earlier_result(&node).filter(|_| !is_named) {
                Some(earlier) => _ = renamed.insert(node.output.remove(0), earlier),
                None => new.nodes.push(node),
            }
        }
        for (tensor, name) in results {
            let source = renamed.get(tensor).unwrap_or(tensor);
            if source != name {
                new.nodes.push(NodeProto::new("Identity", &[source], name));
            }
        }
        new
    }

    /// That of an earlier node which does the same. If there is none, this node is noted.
    fn earlier_result(&mut self, node: &NodeProto) -> Option<String> {
        let [own] = &*node.output else { return None };
        let work = (node.fingerprint(), node.input.clone());
        let first = self.results.entry(work).or_insert_with(|| own.clone());
        (first != own).then(|| first.clone())
    }
}
