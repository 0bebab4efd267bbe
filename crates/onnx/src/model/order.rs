//! Puts nodes in an order in which they can run, and checks how they are connected.

use super::NodeExt;
use super::proto::NodeProto;
use pimc_base::{Result, invalid};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    Unvisited,
    OnPath,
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
    // The live nodes are those from which an output can be reached.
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

    // A depth-first search puts each node after its operands. Meeting a node that is on the
    // current path means a cycle.
    let mut marks = vec![Mark::Unvisited; nodes.len()];
    let mut order = Vec::new();
    let mut stack: Vec<_> = (0..nodes.len()).rev().filter(|&index| live[index]).collect();
    while let Some(&index) = stack.last() {
        if marks[index] == Mark::Done {
            stack.pop();
            continue;
        }
        marks[index] = Mark::OnPath;
        match operands[index].pop() {
            Some(operand) if marks[operand] == Mark::OnPath => invalid!(
                "the graph has a cycle through {}; a node cannot depend on its own output",
                nodes[operand].label()
            ),
            Some(operand) => stack.push(operand),
            None => {
                marks[index] = Mark::Done;
                order.push(index);
            }
        }
    }
    let mut nodes = nodes;
    Ok(order.into_iter().map(|index| std::mem::take(&mut nodes[index])).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each node is its output and its inputs. `x` is given, and `y` is wanted.
    fn ordered(nodes: &[(&str, &[&str])]) -> Result<Vec<String>> {
        let nodes = nodes.iter().map(|(output, inputs)| NodeProto::new("Sum", inputs, output));
        let nodes = live_in_order(nodes.collect(), ["y"].into_iter(), |name| name == "x")?;
        Ok(nodes.into_iter().map(|node| node.name).collect())
    }

    #[test]
    fn producers_come_first_and_dead_nodes_go() {
        let order = ordered(&[("a", &["x"]), ("y", &["b", "a"]), ("dead", &["a"]), ("b", &["a"])]);
        assert_eq!(order.unwrap(), ["a", "b", "y"]);
    }

    #[test]
    fn a_cycle_is_refused() {
        let error = ordered(&[("y", &["a"]), ("a", &["y"])]).unwrap_err();
        assert!(error.to_string().starts_with("the graph has a cycle"), "{error}");
    }
}
