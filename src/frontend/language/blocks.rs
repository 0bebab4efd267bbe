//! The block that a decoder repeats.
//!
//! What is computed from the tokens narrows to one tensor, the residual stream, a few times in each
//! block. A block starts at the last such *neck* before its state is used, and the next one starts
//! as many necks later. No name is looked at.

use super::dataflow::{dependents, reads_values};
use crate::frontend::state_names::StateNames;
use pimc_base::Result;
use pimc_onnx::{NodeExt, NodeProto, Onnx};
use rustc_hash::{FxHashMap, FxHashSet};

/// Two or more blocks in a row, which differ only in the values of their weights.
pub struct Blocks {
    /// The tensor that enters each, and then the one that leaves the last.
    edges: Vec<String>,
    /// The state of each.
    pairs: Vec<Vec<StateNames>>,
}

/// A tensor through which all passes that is computed from the tokens.
struct Neck<'a> {
    tensor: &'a str,
    /// The place of the first node after it.
    next: usize,
}

impl Blocks {
    /// `tokens` is the input with the ids.
    pub(super) fn find(onnx: &Onnx, tokens: &str, pairs: &[StateNames]) -> Option<Self> {
        let stream = dependents(onnx, [tokens]);
        let is_in_stream = |node: &&NodeProto| node.writes().any(|name| stream.contains(name));
        let nodes = Vec::from_iter(onnx.nodes.iter().filter(is_in_stream));
        let necks = necks(&nodes, &stream);

        let neck_before = |pair: &StateNames| {
            let at = nodes.iter().position(|node| node.writes().any(|name| name == pair.output))?;
            necks.partition_point(|neck| neck.next <= at).checked_sub(1)
        };
        let own_necks = pairs.iter().map(neck_before).collect::<Option<Vec<_>>>()?;
        let mut starts = own_necks.clone();
        starts.sort_unstable();
        starts.dedup();
        let [.., before_last, last] = starts[..] else { return None };
        let edges = starts.iter().copied().chain([2 * last - before_last]);
        let edges = edges.map(|edge| necks.get(edge)).collect::<Option<Vec<_>>>()?;

        let mut forms = edges.windows(2).map(|two| form(onnx, &nodes[two[0].next..two[1].next]));
        let first = forms.next()?;
        let pairs_of = |start: &usize| {
            let own = pairs.iter().zip(&own_necks).filter(|(_, neck)| *neck == start);
            own.map(|(pair, _)| pair.clone()).collect()
        };
        forms.all(|form| form == first).then(|| Self {
            edges: edges.iter().map(|neck| neck.tensor.into()).collect(),
            pairs: starts.iter().map(pairs_of).collect(),
        })
    }

    pub fn count(&self) -> usize {
        self.pairs.len()
    }

    /// The tensor that leaves the first `count` blocks.
    pub fn edge_after(&self, count: usize) -> &str {
        &self.edges[count]
    }

    /// The model with only its first `count` blocks. `None` if what follows the others needs more
    /// of them than the residual stream.
    pub(super) fn shortened(&self, onnx: &Onnx, count: usize) -> Result<Option<Onnx>> {
        let end = self.edge_after(self.count());
        let dropped = self.pairs[count..].concat();
        let mut short = onnx.clone();
        for node in &mut short.nodes {
            let inputs = node.input.iter_mut().filter(|name| *name == end);
            inputs.for_each(|name| *name = self.edges[count].clone());
        }
        short.outputs.retain(|name| dropped.iter().all(|pair| pair.output != *name));
        short.drop_unused()?;
        let is_dropped = |name: &String| dropped.iter().any(|pair| pair.input == *name);
        let is_apart = !short.inputs.iter().any(|input| is_dropped(&input.name));
        Ok(is_apart.then_some(short))
    }
}

/// In order. `nodes` are those that make the `stream`.
fn necks<'a>(nodes: &[&'a NodeProto], stream: &FxHashSet<&str>) -> Vec<Neck<'a>> {
    let mut last_readers = FxHashMap::default();
    for (at, node) in nodes.iter().enumerate().filter(|(_, node)| reads_values(node)) {
        let read = node.reads().filter(|name| stream.contains(name));
        last_readers.extend(read.map(|name| (name, at)));
    }
    let mut live = Vec::new();
    let mut necks = Vec::new();
    for (at, node) in nodes.iter().enumerate() {
        live.extend(node.writes());
        live.retain(|name| last_readers.get(name).is_some_and(|&last| last > at));
        if let [tensor] = live[..]
            && node.writes().any(|name| name == tensor)
            // Such a node only gives the last neck another name.
            && !node.is("Cast")
            && !node.is("Identity")
        {
            necks.push(Neck { tensor, next: at + 1 });
        }
    }
    necks
}

/// What equal blocks have in common: each node's operator, and the shapes of its constants.
fn form<'a>(onnx: &'a Onnx, nodes: &[&NodeProto]) -> Vec<(Vec<u8>, Vec<&'a [usize]>)> {
    // An exporter stores equal weights once, and reaches them through an Identity.
    let constant = |name: &str| {
        let copy = || onnx.nodes.iter().find(|node| node.is("Identity") && node.output[0] == name);
        onnx.constants.get(name).or_else(|| onnx.constants.get(copy()?.input.first()?))
    };
    let of_node = |node: &&NodeProto| {
        let shapes = node.reads().filter_map(constant).map(|stored| &stored.shape[..]);
        (node.fingerprint(), shapes.collect())
    };
    nodes.iter().map(of_node).collect()
}
