//! Runs a whole model: its nodes in order, with control flow and sequences.

use super::compute;
use super::layout::{joined, reshaped, stacked, taken, wrapped};
use super::movement::cut;
use super::step::{Step, axis, sizes};
use crate::model::{NodeExt, NodeProto, Onnx, Stored, Subgraph, no_rows};
use pimc_base::error::Context;
use pimc_base::tensor::Arrays;
use pimc_base::{Error, Result, invalid, too_large, unsupported, usage};
use rustc_hash::FxHashMap;

/// Turns of one Loop, past which it is taken never to end.
const MAX_TURNS: i64 = 1 << 20;

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub inputs: &'a Arrays,
    /// Tensors to give besides the outputs, where the model has them.
    pub extra: &'a [String],
    /// Values that take the place of what the model computes under these names.
    pub replaced: Option<&'a Arrays>,
}

#[derive(Debug, Clone)]
pub enum Item {
    Tensor(Stored),
    Sequence(Vec<Stored>),
}

struct Session<'a> {
    onnx: &'a Onnx,
    known: FxHashMap<&'a str, Item>,
}

pub fn run(onnx: &Onnx, request: Request) -> Result<Arrays> {
    let mut session = Session { onnx, known: FxHashMap::default() };
    let wanted = || onnx.outputs.iter().chain(request.extra).map(String::as_str);
    let mut uses = FxHashMap::<&str, usize>::default();
    for name in onnx.nodes.iter().flat_map(NodeExt::reads).chain(wanted()) {
        *uses.entry(name).or_default() += 1;
    }
    session.feed(request.inputs)?;
    for node in &onnx.nodes {
        session.node(node)?;
        for name in node.writes() {
            if let Some(array) = request.replaced.and_then(|all| all.get(name)) {
                let stored = Stored::from_array(array, session.tensor(name)?.kind);
                session.known.insert(name, Item::Tensor(stored));
            }
        }
        for name in node.reads() {
            if *uses.entry(name).and_modify(|count| *count -= 1).or_default() == 0 {
                session.known.remove(name);
            }
        }
    }
    let array = |name: &String| Ok((name.clone(), session.tensor(name)?.to_array()));
    onnx.outputs
        .iter()
        .map(array)
        .chain(request.extra.iter().map(array).filter(Result::is_ok))
        .collect()
}

/// One node, given what it reads. Of the outputs that it does not leave out, this gives the
/// leading ones.
pub fn run_node<'a>(
    onnx: &'a Onnx,
    node: &'a NodeProto,
    known: impl IntoIterator<Item = (&'a str, Item)>,
) -> Result<Vec<Item>> {
    Session { onnx, known: known.into_iter().collect() }.results(node)
}

impl Item {
    pub fn tensor(self) -> Result<Stored> {
        let Item::Tensor(tensor) = self else { invalid!("a sequence is given for a tensor") };
        Ok(tensor)
    }

    fn is_true(&self) -> bool {
        matches!(self, Item::Tensor(flag) if flag.ints().any(|flag| flag != 0))
    }
}

impl<'a> Session<'a> {
    fn feed(&mut self, inputs: &Arrays) -> Result<()> {
        for input in &self.onnx.inputs {
            let Some(array) = inputs.get(&input.name) else {
                usage!("there is no value for input {:?}", input.name);
            };
            self.known.insert(&input.name, Item::Tensor(Stored::from_array(array, input.kind)));
        }
        Ok(())
    }

    fn item(&self, name: &str) -> Result<Item> {
        let constant = || self.onnx.constants.get(name).cloned().map(Item::Tensor);
        let found = self.known.get(name).cloned().or_else(constant);
        found
            .ok_or_else(|| Error::Unsupported(format!("pimc does not compute the output {name:?}")))
    }

    fn tensor(&self, name: &str) -> Result<Stored> {
        self.item(name)?.tensor()
    }

    fn items(&self, names: &[String]) -> Result<Vec<Item>> {
        names.iter().map(|name| self.item(name)).collect()
    }

    fn optional(&self, node: &NodeProto, place: usize) -> Result<Option<Stored>> {
        node.input
            .get(place)
            .filter(|name| !name.is_empty())
            .map(|name| self.tensor(name))
            .transpose()
    }

    fn node(&mut self, node: &'a NodeProto) -> Result<()> {
        let results = self.results(node).at(|| node.label())?;
        self.known.extend(node.writes().zip(results));
        Ok(())
    }

    /// One for each output that the node does not leave out.
    fn results(&mut self, node: &'a NodeProto) -> Result<Vec<Item>> {
        let all = match &*node.op_type {
            "Identity" => self.items(&node.input)?,
            "If" => {
                let holds = self.items(&node.input)?.iter().any(Item::is_true);
                self.call(
                    node.subgraph(if holds { "then_branch" } else { "else_branch" })?,
                    Vec::new(),
                )?
            }
            "Loop" => self.repeat(node)?,
            "Scan" => self.scan(node)?,
            op if op.starts_with("Sequence")
                || matches!(op, "SplitToSequence" | "ConcatFromSequence") =>
            {
                vec![self.sequence(node)?]
            }
            _ => {
                let inputs = (0..node.input.len()).map(|place| self.optional(node, place));
                let results = compute(node, self.onnx.opset, &inputs.collect::<Result<Vec<_>>>()?)?;
                results.into_iter().map(Item::Tensor).collect()
            }
        };
        let named = all.into_iter().zip(&node.output).filter(|(_, name)| !name.is_empty());
        Ok(named.map(|(item, _)| item).collect())
    }

    fn call(&mut self, graph: &'a Subgraph, arguments: Vec<Item>) -> Result<Vec<Item>> {
        self.known.extend(graph.input.iter().map(|input| &*input.name).zip(arguments));
        graph.node.iter().try_for_each(|node| self.node(node))?;
        graph.output.iter().map(|output| self.item(&output.name)).collect()
    }

    /// Runs a body whose results are the next `state`, and then one more row for each of `rows`.
    fn turn(
        &mut self,
        body: &'a Subgraph,
        arguments: Vec<Item>,
        state: &mut Vec<Item>,
        rows: &mut [Vec<Stored>],
    ) -> Result<()> {
        let mut results = self.call(body, arguments)?.into_iter();
        *state = results.by_ref().take(state.len()).collect();
        results.zip(rows).try_for_each(|(row, rows)| row.tensor().map(|row| rows.push(row)))
    }

    fn repeat(&mut self, node: &'a NodeProto) -> Result<Vec<Item>> {
        let body = node.subgraph("body")?;
        let limit = self.optional(node, 0)?.and_then(|limit| limit.ints().next());
        let goes_on = self.optional(node, 1)?.unwrap_or(Stored::from_flag(true));
        let mut state = vec![Item::Tensor(goes_on)];
        state.extend(self.items(node.input.get(2..).unwrap_or_default())?);
        let mut rows = vec![Vec::new(); body.output.len().saturating_sub(state.len())];
        for turn in 0..limit.unwrap_or(i64::MAX) {
            if !state.first().is_some_and(Item::is_true) {
                break;
            } else if turn == MAX_TURNS {
                too_large!("it runs past the limit of {MAX_TURNS} turns");
            }
            let arguments = [&[Item::Tensor(Stored::from_int(turn))], &*state].concat();
            self.turn(body, arguments, &mut state, &mut rows)?;
        }
        let declared = body.output.iter().skip(state.len());
        let tables = rows.iter().zip(declared).map(|(rows, row)| {
            if rows.is_empty() { no_rows(row) } else { stacked(rows, 0) }.map(Item::Tensor)
        });
        state.into_iter().skip(1).map(Ok).chain(tables).collect()
    }

    fn scan(&mut self, node: &'a NodeProto) -> Result<Vec<Item>> {
        if self.onnx.opset < 9 {
            unsupported!("it needs opset 9 or later");
        }
        let body = node.subgraph("body")?;
        let mut state = self.items(&node.input)?;
        let count = node.int("num_scan_inputs").unwrap_or(1) as usize;
        let listed = |name, place: usize| {
            node.ints(name).and_then(|all| all.get(place).copied()).unwrap_or(0)
        };
        let mut streams = Vec::new();
        for (place, item) in
            state.split_off(state.len().saturating_sub(count)).into_iter().enumerate()
        {
            let x = item.tensor()?;
            let mut slices = unstacked(&x, axis(listed("scan_input_axes", place), x.shape.len())?)?;
            if listed("scan_input_directions", place) == 1 {
                slices.reverse();
            }
            streams.push(slices);
        }
        let mut rows = vec![Vec::new(); body.output.len().saturating_sub(state.len())];
        for turn in 0..streams.iter().map(Vec::len).min().unwrap_or(0) {
            let slices = streams.iter().map(|stream| Item::Tensor(stream[turn].clone()));
            self.turn(body, state.iter().cloned().chain(slices).collect(), &mut state, &mut rows)?;
        }
        for (place, mut rows) in rows.into_iter().enumerate() {
            if listed("scan_output_directions", place) == 1 {
                rows.reverse();
            }
            let rank = rows.first().map_or(0, |row| row.shape.len()) + 1;
            state.push(Item::Tensor(stacked(
                &rows,
                axis(listed("scan_output_axes", place), rank)?,
            )?));
        }
        Ok(state)
    }

    fn sequence(&self, node: &NodeProto) -> Result<Item> {
        let inputs = (0..node.input.len()).map(|place| self.optional(node, place).ok().flatten());
        let step = Step { node, opset: self.onnx.opset, inputs: &Vec::from_iter(inputs) };
        let mut list = match node.input.first().map(|name| self.item(name)).transpose()? {
            Some(Item::Sequence(list)) => list,
            _ => Vec::new(),
        };
        let index = |place| step.filled(place).map(|index| index.int(0));
        match &*node.op_type {
            "SequenceEmpty" => {}
            "SequenceConstruct" => list = step.all_inputs()?.into_iter().cloned().collect(),
            "SplitToSequence" => list = split_to_sequence(&step)?,
            "SequenceInsert" => match index(2).filter(|&at| at != list.len() as i64) {
                Some(at) => list.insert(wrapped(at, list.len())?, step.input(1)?.clone()),
                None => list.push(step.input(1)?.clone()),
            },
            "SequenceErase" => drop(list.remove(wrapped(index(1).unwrap_or(-1), list.len())?)),
            "SequenceAt" => {
                return Ok(Item::Tensor(list.remove(wrapped(index(1).unwrap_or(0), list.len())?)));
            }
            "SequenceLength" => return Ok(Item::Tensor(Stored::from_int(list.len() as i64))),
            "ConcatFromSequence" => return concatenated(node, &list).map(Item::Tensor),
            _ => unsupported!("pimc lacks this operator"),
        }
        Ok(Item::Sequence(list))
    }
}

fn concatenated(node: &NodeProto, list: &[Stored]) -> Result<Stored> {
    let rank = list.first().map_or(1, |x| x.shape.len());
    let given = node.int("axis").unwrap_or(0);
    if node.flag("new_axis") {
        stacked(list, axis(given, rank + 1)?)
    } else {
        joined(&Vec::from_iter(list), axis(given, rank)?)
    }
}

fn unstacked(x: &Stored, axis: usize) -> Result<Vec<Stored>> {
    let shape = [&x.shape[..axis], &x.shape[axis + 1..]].concat();
    (0..x.shape[axis]).map(|index| reshaped(&taken(x, axis, &[index])?, shape.clone())).collect()
}

fn split_to_sequence(step: &Step) -> Result<Vec<Stored>> {
    let x = step.input(0)?;
    let axis = step.axis(0)?;
    let each = match step.optional(1) {
        None if step.int("keepdims") == Some(0) => return unstacked(x, axis),
        None => 1,
        Some(each) if each.shape.is_empty() => each.int(0).max(1) as usize,
        Some(lengths) => return cut(x, axis, &sizes(lengths.ints())?),
    };
    let starts = (0..x.shape[axis]).step_by(each);
    cut(x, axis, &Vec::from_iter(starts.map(|start| each.min(x.shape[axis] - start))))
}
