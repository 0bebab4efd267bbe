//! Puts nodes in an order in which they can run, and checks how they are connected.

use super::NodeExt;
use super::proto::NodeProto;
use pimc_base::{Result, invalid};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    Unseen,
    Open,
    Done,
}

/// The nodes that `outputs` need, each after its producers and otherwise in the file's order.
/// `given` says whether a name is an input or an initializer.
pub fn live_in_order<'a>(
    nodes: Vec<NodeProto>,
    outputs: impl Iterator<Item = &'a str>,
    given: impl Fn(&str) -> bool,
) -> Result<Vec<NodeProto>> {
    let mut producers = FxHashMap::default();
    for (index, node) in nodes.iter().enumerate() {
        for name in node.writes() {
            if producers.insert(name, index).is_some() || given(name) {
                invalid!("{} writes {name:?}, which is already defined; rename one", node.label());
            }
        }
    }
    let mut pending = Vec::new();
    for name in outputs {
        match producers.get(name) {
            Some(&index) => pending.push(index),
            None if given(name) => {}
            None => invalid!("no node produces the output {name:?}; remove or rename that output"),
        }
    }
    let mut live = vec![false; nodes.len()];
    let mut operands = vec![Vec::new(); nodes.len()];
    while let Some(index) = pending.pop() {
        if std::mem::replace(&mut live[index], true) {
            continue;
        }
        for name in nodes[index].reads() {
            match producers.get(name) {
                Some(&producer) => operands[index].push(producer),
                None if given(name) => {}
                None => invalid!(
                    "{} reads {name:?}, which no input, initializer or node provides; \
                     export the model again",
                    nodes[index].label()
                ),
            }
        }
        pending.extend(&operands[index]);
    }

    let mut marks = vec![Mark::Unseen; nodes.len()];
    let mut order = Vec::new();
    let mut path: Vec<_> = (0..nodes.len()).rev().filter(|&index| live[index]).collect();
    while let Some(&index) = path.last() {
        if marks[index] == Mark::Done {
            path.pop();
            continue;
        }
        marks[index] = Mark::Open;
        match operands[index].pop() {
            Some(operand) if marks[operand] == Mark::Open => invalid!(
                "the graph has a cycle through {}; a node cannot depend on its own output",
                nodes[operand].label()
            ),
            Some(operand) => path.push(operand),
            None => {
                marks[index] = Mark::Done;
                order.push(index);
            }
        }
    }
    let mut nodes = nodes;
    Ok(order.into_iter().map(|index| std::mem::take(&mut nodes[index])).collect())
}
