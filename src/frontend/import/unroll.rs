//! Replaces fused operators, and control flow and sequences that are known at compile time, with
//! plain nodes.
//!
//! A condition may rest on the shape of any earlier result, so this imports the model as it goes,
//! and keeps only the nodes.

use super::tensors::Binding;
use super::{ImportOptions, Importer, hoist};
use crate::frontend::operators::{self, NodePool, Parts};
use pimc_base::limits::MAX_NODES;
use pimc_base::{Result, invalid, too_large};
use pimc_onnx::{NodeExt, NodeProto, Onnx, Stored, Subgraph, live_in_order, mark_locals, no_rows};
use rustc_hash::{FxHashMap, FxHashSet};
use std::borrow::Cow;
use std::collections::BTreeMap;

/// A longer Loop that needs nothing of the chip is left whole, for the host.
const MAX_HOST_TURNS: i64 = 256;

struct Unroller<'a> {
    importer: Importer<'a>,
    nodes: Vec<NodeProto>,
    constants: BTreeMap<String, Stored>,
    /// The tensors in each sequence whose length is known.
    sequences: FxHashMap<String, Vec<String>>,
    names_made: usize,
    pool: NodePool,
}

/// The model with only plain nodes, but for control flow that is left to the host.
pub fn unrolled<'a>(onnx: &'a Onnx, settings: ImportOptions) -> Result<Cow<'a, Onnx>> {
    let is_plain = |node: &NodeProto| {
        node.subgraphs().count() == 0
            && !node.op_type.contains("Sequence")
            && operators::expander(node).is_none()
    };
    if onnx.nodes.iter().all(is_plain) {
        return Ok(Cow::Borrowed(onnx));
    }
    let mut unroller = Unroller {
        importer: Importer::new(onnx, settings)?,
        nodes: Vec::new(),
        constants: onnx.constants.clone(),
        sequences: FxHashMap::default(),
        names_made: 0,
        pool: NodePool::default(),
    };
    onnx.nodes.iter().try_for_each(|node| unroller.node(node.clone()))?;

    let Unroller { nodes, constants, importer, .. } = unroller;
    let nodes = hoist::join_row_products(&nodes, &importer.tensors);
    let made: FxHashSet<_> = nodes.iter().flat_map(NodeExt::writes).map(String::from).collect();
    let outputs = onnx.outputs.iter().map(String::as_str);
    let nodes = live_in_order(nodes, outputs, |name| !made.contains(name))?;
    Ok(Cow::Owned(Onnx { nodes, constants, ..onnx.clone() }))
}

fn require_results(node: &NodeProto, count: usize) -> Result<()> {
    if node.output.len() > count {
        invalid!(
            "{}: it has {} outputs, and its subgraph gives {count}",
            node.label(),
            node.output.len()
        );
    }
    Ok(())
}

impl Unroller<'_> {
    /// Emits the node, or what replaces it. Each method that it calls gives whether it has replaced
    /// the node.
    fn node(&mut self, node: NodeProto) -> Result<()> {
        let is_replaced = match &*node.op_type {
            _ if operators::understood_alone(&node).is_err() => false,
            _ if operators::expander(&node).is_some() => self.expand(&node)?,
            "If" => self.unroll_if(&node)?,
            "Loop" => self.unroll_loop(&node)?,
            "Scan" => self.unroll_scan(&node)?,
            "SequenceAt" | "SequenceLength" | "ConcatFromSequence" => self.read_sequence(&node)?,
            _ => {
                let members = self.members(&node)?;
                self.sequences.extend(node.writes().map(String::from).zip(members));
                false
            }
        };
        if is_replaced { Ok(()) } else { self.emit(node) }
    }

    /// Adds a plain node to the result, and imports it.
    fn emit(&mut self, node: NodeProto) -> Result<()> {
        if self.nodes.len() == MAX_NODES {
            too_large!(
                "with its loops unrolled, the model has more than the limit of {MAX_NODES} nodes"
            );
        }
        self.importer.step(&node)?;
        self.nodes.push(node);
        Ok(())
    }

    fn fresh_name(&mut self, stem: &str) -> String {
        self.names_made += 1;
        format!("{stem}#{}", self.names_made)
    }

    fn add_constant(&mut self, stem: &str, stored: Stored) -> String {
        let name = self.fresh_name(stem);
        self.define_constant(name.clone(), stored);
        name
    }

    fn define_constant(&mut self, name: String, stored: Stored) {
        self.importer.tensors.bindings.insert(name.clone(), Binding::Value(stored.clone().into()));
        self.constants.insert(name, stored);
    }

    fn known_ints(&self, name: &str) -> Option<Vec<i64>> {
        if self.importer.routing.is_stand_in(name) {
            return None;
        }
        Some(self.importer.tensors.constant(name)?.stored()?.ints().collect())
    }

    fn known_int(&self, name: &str) -> Option<i64> {
        self.known_ints(name)?.first().copied()
    }

    /// Gives each tensor of `from` its name in `to`.
    fn copy(&mut self, from: &[String], to: &[String]) -> Result<()> {
        let mut pairs = from.iter().zip(to).filter(|(_, to)| !to.is_empty());
        pairs.try_for_each(|(from, to)| self.node(NodeProto::new("Identity", &[from], to)))
    }

    /// Adds a copy of the graph's nodes, and gives the names of its results.
    fn inline(&mut self, graph: &Subgraph, arguments: &[String]) -> Result<Vec<String>> {
        let mut graph = graph.clone();
        mark_locals(&mut graph, &self.fresh_name(""));
        self.copy(arguments, &Vec::from_iter(graph.input.into_iter().map(|input| input.name)))?;
        graph.node.into_iter().try_for_each(|node| self.node(node))?;
        Ok(graph.output.into_iter().map(|output| output.name).collect())
    }

    /// A fused operator.
    fn expand(&mut self, node: &NodeProto) -> Result<bool> {
        let Some(Parts { constants, nodes }) = self.importer.expansion(node, &mut self.pool)?
        else {
            return Ok(false);
        };
        constants.into_iter().for_each(|(name, stored)| self.define_constant(name, stored));
        nodes.into_iter().try_for_each(|node| self.emit(node)).map(|()| true)
    }

    /// An If whose condition is known.
    fn unroll_if(&mut self, node: &NodeProto) -> Result<bool> {
        let Some(holds) = node.input.first().and_then(|name| self.known_int(name)) else {
            return Ok(false);
        };
        let graph = node.subgraph(if holds != 0 { "then_branch" } else { "else_branch" })?;
        require_results(node, graph.output.len())?;
        let results = self.inline(graph, &[])?;
        self.copy(&results, &node.output).map(|()| true)
    }

    /// A Loop whose turns are known. ONNX gives its body the turn, the condition and the carried
    /// values, and takes back the condition, those values, and a row for each further output.
    fn unroll_loop(&mut self, node: &NodeProto) -> Result<bool> {
        let tensors = &self.importer.tensors;
        let body = node.subgraph("body")?;
        require_results(node, body.output.len().saturating_sub(1))?;
        let given = |place: usize| node.input.get(place).filter(|name| !name.is_empty());
        let Some(limit) = given(0).map_or(Some(i64::MAX), |name| self.known_int(name)) else {
            return Ok(false);
        };
        if body.input.len() != node.input.len().max(2) {
            invalid!("{}: its body does not take the values that it carries", node.label());
        }
        let is_for_chip = node.reads().any(|name| tensors.is_on_chip(name));
        let most =
            if is_for_chip || tensors.topology.has_weights(node) { limit } else { MAX_HOST_TURNS };
        let goes_on = match given(1) {
            Some(name) => name.clone(),
            None => self.add_constant("true", Stored::from_flag(true)),
        };
        let mut state =
            Vec::from_iter([goes_on].into_iter().chain(node.input.iter().skip(2).cloned()));
        let mut rows = vec![Vec::new(); body.output.len().saturating_sub(state.len())];
        for turn in 0..limit {
            match state.first().and_then(|name| self.known_int(name)) {
                Some(0) => break,
                Some(_) if turn < most => {}
                // The Loop stays whole. The turns that were emitted so far are dead nodes.
                _ => return Ok(false),
            }
            let arguments =
                [&[self.add_constant("turn", Stored::from_int(turn))], &*state].concat();
            let mut results = self.inline(body, &arguments)?.into_iter();
            state = results.by_ref().take(state.len()).collect();
            rows.iter_mut().zip(results).for_each(|(rows, row)| rows.push(row));
        }
        let finals = state.get(1..).unwrap_or_default();
        self.copy(finals, &node.output)?;
        let declared = body.output.iter().skip(state.len());
        for ((rows, row), table) in
            rows.iter().zip(declared).zip(node.output.iter().skip(finals.len()))
        {
            if rows.is_empty() {
                let empty = self.add_constant("empty", no_rows(row)?);
                self.copy(&[empty], std::slice::from_ref(table))?;
            } else {
                self.stack(rows, 0, table)?;
            }
        }
        Ok(true)
    }

    /// A Scan, if the chip must do it.
    fn unroll_scan(&mut self, node: &NodeProto) -> Result<bool> {
        let tensors = &self.importer.tensors;
        let body = node.subgraph("body")?;
        require_results(node, body.output.len())?;
        let is_for_chip =
            node.reads().any(|name| tensors.is_on_chip(name)) || tensors.topology.has_weights(node);
        let scanned = usize::try_from(node.int("num_scan_inputs").unwrap_or(1)).unwrap_or(0);
        let (state, streams) = node.input.split_at(node.input.len().saturating_sub(scanned));
        let listed = |name, place: usize| {
            node.ints(name).and_then(|all| all.get(place).copied()).unwrap_or(0)
        };
        let turns = streams.first().and_then(|x| self.size(x, listed("scan_input_axes", 0)));
        let is_regular = self.importer.onnx.opset >= 9 && body.input.len() == node.input.len();
        let Some(turns) = turns.filter(|_| is_for_chip && is_regular) else { return Ok(false) };

        let mut state = state.to_vec();
        let mut rows = vec![Vec::new(); body.output.len().saturating_sub(state.len())];
        for turn in 0..turns {
            let mut arguments = state.clone();
            for (place, stream) in streams.iter().enumerate() {
                let is_reversed = listed("scan_input_directions", place) == 1;
                let index = if is_reversed { turns - 1 - turn } else { turn };
                arguments.push(self.pick(stream, listed("scan_input_axes", place), index)?);
            }
            let mut results = self.inline(body, &arguments)?.into_iter();
            state = results.by_ref().take(state.len()).collect();
            rows.iter_mut().zip(results).for_each(|(rows, row)| rows.push(row));
        }
        self.copy(&state, &node.output)?;
        let tables = node.output.iter().skip(state.len());
        for (place, (mut rows, table)) in rows.into_iter().zip(tables).enumerate() {
            if listed("scan_output_directions", place) == 1 {
                rows.reverse();
            }
            self.stack(&rows, listed("scan_output_axes", place), table)?;
        }
        Ok(true)
    }

    fn size(&self, name: &str, axis: i64) -> Option<i64> {
        let shape = self.importer.tensors.shape(name)?;
        let place = if axis < 0 { axis + shape.len() as i64 } else { axis };
        Some(*shape.get(place as usize)? as i64)
    }

    /// The name of one slice of a tensor.
    fn pick(&mut self, whole: &str, axis: i64, index: i64) -> Result<String> {
        let index = self.add_constant("turn", Stored::from_int(index));
        let name = self.fresh_name(whole);
        self.emit(NodeProto::new("Gather", &[whole, &index], &name).with_int("axis", axis))?;
        Ok(name)
    }

    /// Joins tensors along a new axis.
    fn stack(&mut self, parts: &[String], axis: i64, result: &str) -> Result<()> {
        let mut raised = Vec::new();
        for part in parts {
            let name = self.fresh_name(part);
            let node = NodeProto::new("Unsqueeze", &[part], &name);
            let node = self.with_list(node, "axes", vec![axis]);
            self.emit(node)?;
            raised.push(name);
        }
        self.join(&raised, axis, result)
    }

    fn join(&mut self, parts: &[String], axis: i64, result: &str) -> Result<()> {
        if parts.is_empty() {
            let empty = self.add_constant("empty", Stored::from_floats(vec![0], []));
            return self.copy(&[empty], &[result.into()]);
        }
        let parts = Vec::from_iter(parts.iter().map(String::as_str));
        self.emit(NodeProto::new("Concat", &parts, result).with_int("axis", axis))
    }

    /// Gives a node the list that is its second input from opset 13, and an attribute before.
    fn with_list(&mut self, mut node: NodeProto, name: &str, list: Vec<i64>) -> NodeProto {
        if self.importer.onnx.opset < 13 {
            return node.with_ints(name, list);
        }
        node.input.push(self.add_constant(name, Stored::from_list(&list)));
        node
    }

    fn read_sequence(&mut self, node: &NodeProto) -> Result<bool> {
        let list = node.input.first().and_then(|name| self.sequences.get(name)).cloned();
        let (Some(list), [result]) = (list, &*node.output) else { return Ok(false) };
        let axis = node.int("axis").unwrap_or(0);
        match &*node.op_type {
            "SequenceLength" => {
                let length = self.add_constant("length", Stored::from_int(list.len() as i64));
                self.copy(&[length], &node.output)?;
            }
            "SequenceAt" => match self.index(node, 1, &list).and_then(|at| list.get(at..=at)) {
                Some(member) => self.copy(member, &node.output)?,
                None => return Ok(false),
            },
            _ if node.flag("new_axis") => self.stack(&list, axis, result)?,
            _ => self.join(&list, axis, result)?,
        }
        Ok(true)
    }

    fn index(&self, node: &NodeProto, place: usize, list: &[String]) -> Option<usize> {
        let index = self.known_int(node.input.get(place)?)?;
        usize::try_from(if index < 0 { index + list.len() as i64 } else { index }).ok()
    }

    /// The tensors in the sequence that the node makes, if they are known.
    fn members(&mut self, node: &NodeProto) -> Result<Option<Vec<String>>> {
        match &*node.op_type {
            "SequenceEmpty" => Ok(Some(Vec::new())),
            "SequenceConstruct" => Ok(Some(node.input.clone())),
            "SplitToSequence" => self.split(node),
            _ => Ok(self.edited_sequence(node)),
        }
    }

    fn edited_sequence(&self, node: &NodeProto) -> Option<Vec<String>> {
        let mut list = self.sequences.get(node.input.first()?)?.clone();
        let has_index = |place: usize| node.input.get(place).is_some_and(|name| !name.is_empty());
        let index = |place, default| {
            if has_index(place) { self.index(node, place, &list) } else { default }
        };
        match &*node.op_type {
            "Identity" => {}
            "SequenceInsert" => {
                let at = index(2, Some(list.len())).filter(|&at| at <= list.len())?;
                list.insert(at, node.input.get(1)?.clone());
            }
            "SequenceErase" => {
                list.remove(index(1, list.len().checked_sub(1)).filter(|&at| at < list.len())?);
            }
            _ => return None,
        }
        Some(list)
    }

    fn split(&mut self, node: &NodeProto) -> Result<Option<Vec<String>>> {
        let Some(lengths) = self.split_lengths(node) else { return Ok(None) };
        let axis = node.int("axis").unwrap_or(0);
        let whole = &node.input[0];
        let mut parts = Vec::from_iter(lengths.iter().map(|_| self.fresh_name(whole)));
        let split =
            NodeProto { output: parts.clone(), ..NodeProto::new("Split", &[whole], &node.name) };
        let split = self.with_list(split.with_int("axis", axis), "split", lengths);
        self.emit(split)?;
        if node.reads().count() == 1 && node.int("keepdims") == Some(0) {
            for part in &mut parts {
                let kept = std::mem::replace(part, self.fresh_name(whole));
                let squeeze =
                    self.with_list(NodeProto::new("Squeeze", &[&kept], part), "axes", vec![axis]);
                self.emit(squeeze)?;
            }
        }
        Ok(Some(parts))
    }

    fn split_lengths(&self, node: &NodeProto) -> Option<Vec<i64>> {
        let tensors = &self.importer.tensors;
        let axis = node.int("axis").unwrap_or(0);
        let size = self.size(node.input.first()?, axis)?;
        let each = match node.reads().nth(1) {
            Some(name) if !tensors.shape(name)?.is_empty() => return self.known_ints(name),
            Some(name) => self.known_int(name).filter(|&each| each > 0)?,
            None => 1,
        };
        if size / each > MAX_NODES as i64 {
            return None;
        }
        let starts = (0..size).step_by(each as usize);
        Some(starts.map(|start| each.min(size - start)).collect())
    }
}
