//! Runs a whole model: its nodes in order, with control flow and sequences.

use super::arrays::{stacked, unstacked};
use super::call::{KernelCall, axis};
use super::{find_kernel, sequences};
use crate::model::{NodeExt, NodeProto, Onnx, Stored, Subgraph, no_rows};
use pimc_base::error::Context;
use pimc_base::tensor::Arrays;
use pimc_base::{Error, Result, invalid, too_large, unsupported, usage};
use rustc_hash::FxHashMap;

/// Iterations of one Loop, past which it is taken never to end.
const MAX_ITERATIONS: i64 = 1 << 20;

/// What to run a model on, and what to give back.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// A value for each of the model's inputs.
    pub inputs: &'a Arrays,
    /// Tensors to give besides the outputs, where the model has them.
    pub extra: &'a [String],
    /// Values that take the place of what the model computes under these names.
    pub replaced: Option<&'a Arrays>,
}

/// A value that passes between nodes.
#[derive(Debug, Clone)]
pub enum Item {
    /// One tensor.
    Tensor(Stored),
    /// A list of tensors.
    Sequence(Vec<Stored>),
}

/// One run. Names are unique across subgraphs, so one table holds the values of all.
struct Session<'a> {
    onnx: &'a Onnx,
    values: FxHashMap<&'a str, Item>,
}

/// The model's outputs, and those of the extra tensors that it has.
pub fn run(onnx: &Onnx, request: Request) -> Result<Arrays> {
    let mut session = Session { onnx, values: FxHashMap::default() };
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
                session.values.insert(name, Item::Tensor(stored));
            }
        }
        // A tensor is freed after its last reader.
        for name in node.reads() {
            let readers_left = uses.get_mut(name).expect("every read was counted");
            *readers_left -= 1;
            if *readers_left == 0 {
                session.values.remove(name);
            }
        }
    }
    let array = |name: &String| Ok((name.clone(), session.tensor(name)?.to_array()));
    let is_tensor = |name: &&String| matches!(session.find(name), Some(Item::Tensor(_)));
    onnx.outputs.iter().chain(request.extra.iter().filter(is_tensor)).map(array).collect()
}

/// One node, given what it reads. Of the outputs that it does not leave out, this gives the
/// leading ones.
pub fn run_node<'a>(
    onnx: &'a Onnx,
    node: &'a NodeProto,
    values: impl IntoIterator<Item = (&'a str, Item)>,
) -> Result<Vec<Item>> {
    Session { onnx, values: values.into_iter().collect() }.results(node)
}

impl Item {
    /// The tensor, or an error for a sequence.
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
            self.values.insert(&input.name, Item::Tensor(Stored::from_array(array, input.kind)));
        }
        Ok(())
    }

    fn find(&self, name: &str) -> Option<Item> {
        let constant = || self.onnx.constants.get(name).cloned().map(Item::Tensor);
        self.values.get(name).cloned().or_else(constant)
    }

    fn item(&self, name: &str) -> Result<Item> {
        self.find(name)
            .ok_or_else(|| Error::Unsupported(format!("pimc does not compute the output {name:?}")))
    }

    fn tensor(&self, name: &str) -> Result<Stored> {
        self.item(name)?.tensor()
    }

    fn items(&self, names: &[String]) -> Result<Vec<Item>> {
        names.iter().map(|name| self.item(name)).collect()
    }

    fn optional(&self, node: &NodeProto, position: usize) -> Result<Option<Stored>> {
        node.input
            .get(position)
            .filter(|name| !name.is_empty())
            .map(|name| self.tensor(name))
            .transpose()
    }

    fn node(&mut self, node: &'a NodeProto) -> Result<()> {
        let results = self.results(node).at(|| node.label())?;
        self.values.extend(node.writes().zip(results));
        Ok(())
    }

    /// One for each output that the node does not leave out.
    fn results(&mut self, node: &'a NodeProto) -> Result<Vec<Item>> {
        let all = match &*node.op_type {
            "Identity" => self.items(&node.input)?,
            "If" => {
                let holds = self.items(&node.input)?.iter().any(Item::is_true);
                let branch = if holds { "then_branch" } else { "else_branch" };
                self.run_subgraph(node.subgraph(branch)?, Vec::new())?
            }
            "Loop" => self.run_loop(node)?,
            "Scan" => self.run_scan(node)?,
            op => match sequences::KERNELS.iter().find(|(name, _)| *name == op) {
                Some(&(_, kernel)) => vec![self.run_sequence_kernel(node, kernel)?],
                None => self.run_kernel(node)?,
            },
        };
        let named = all.into_iter().zip(&node.output).filter(|(_, name)| !name.is_empty());
        Ok(named.map(|(item, _)| item).collect())
    }

    fn run_kernel(&self, node: &NodeProto) -> Result<Vec<Item>> {
        let inputs = (0..node.input.len()).map(|position| self.optional(node, position));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let Some(kernel) = find_kernel(node) else {
            unsupported!("pimc cannot compute this operator")
        };
        let call = KernelCall { node, opset: self.onnx.opset, inputs: &inputs };
        Ok(catch_panic(|| kernel.run(&call))?.into_iter().map(Item::Tensor).collect())
    }

    fn run_sequence_kernel(
        &self,
        node: &NodeProto,
        kernel: sequences::SequenceKernel,
    ) -> Result<Item> {
        let tensor = |name: &String| match self.find(name)? {
            Item::Tensor(tensor) => Some(tensor),
            Item::Sequence(_) => None,
        };
        let inputs = Vec::from_iter(node.input.iter().map(tensor));
        let list = match node.input.first().map(|name| self.item(name)).transpose()? {
            Some(Item::Sequence(list)) => list,
            _ => Vec::new(),
        };
        catch_panic(|| kernel(&KernelCall { node, opset: self.onnx.opset, inputs: &inputs }, list))
    }

    fn run_subgraph(&mut self, graph: &'a Subgraph, arguments: Vec<Item>) -> Result<Vec<Item>> {
        self.values.extend(graph.input.iter().map(|input| &*input.name).zip(arguments));
        graph.node.iter().try_for_each(|node| self.node(node))?;
        graph.output.iter().map(|output| self.item(&output.name)).collect()
    }

    /// Runs a body whose results are the next `state`, and then one more row for each of `rows`.
    fn iterate(
        &mut self,
        body: &'a Subgraph,
        arguments: Vec<Item>,
        state: &mut Vec<Item>,
        rows: &mut [Vec<Stored>],
    ) -> Result<()> {
        let mut results = self.run_subgraph(body, arguments)?.into_iter();
        *state = results.by_ref().take(state.len()).collect();
        results.zip(rows).try_for_each(|(row, rows)| row.tensor().map(|row| rows.push(row)))
    }

    /// The body's inputs are the iteration's number, the condition and the carried values. Its
    /// outputs are the next condition, the next carried values, and a row of each output that is
    /// stacked.
    fn run_loop(&mut self, node: &'a NodeProto) -> Result<Vec<Item>> {
        let body = node.subgraph("body")?;
        let limit = self.optional(node, 0)?.and_then(|limit| limit.ints().next());
        let condition = self.optional(node, 1)?.unwrap_or(Stored::from_flag(true));
        let mut state = vec![Item::Tensor(condition)];
        state.extend(self.items(node.input.get(2..).unwrap_or_default())?);
        let mut rows = vec![Vec::new(); body.output.len().saturating_sub(state.len())];
        for iteration in 0..limit.unwrap_or(i64::MAX) {
            if !state.first().is_some_and(Item::is_true) {
                break;
            } else if iteration == MAX_ITERATIONS {
                too_large!("it runs past the limit of {MAX_ITERATIONS} turns");
            }
            let arguments = [&[Item::Tensor(Stored::from_int(iteration))], &*state].concat();
            self.iterate(body, arguments, &mut state, &mut rows)?;
        }
        let declared = body.output.iter().skip(state.len());
        let tables = rows.iter().zip(declared).map(|(rows, row)| {
            if rows.is_empty() { no_rows(row) } else { stacked(rows, 0) }.map(Item::Tensor)
        });
        state.into_iter().skip(1).map(Ok).chain(tables).collect()
    }

    /// As a Loop, but the body takes a slice of each of the node's last `num_scan_inputs` inputs.
    fn run_scan(&mut self, node: &'a NodeProto) -> Result<Vec<Item>> {
        if self.onnx.opset < 9 {
            unsupported!("it needs opset 9 or later");
        }
        let body = node.subgraph("body")?;
        let mut state = self.items(&node.input)?;
        let count = node.int("num_scan_inputs").unwrap_or(1) as usize;
        let listed = |name, position: usize| {
            node.ints(name).and_then(|all| all.get(position).copied()).unwrap_or(0)
        };
        let mut streams = Vec::new();
        let scanned = state.split_off(state.len().saturating_sub(count));
        for (position, item) in scanned.into_iter().enumerate() {
            let x = item.tensor()?;
            let mut slices =
                unstacked(&x, axis(listed("scan_input_axes", position), x.shape.len())?)?;
            if listed("scan_input_directions", position) == 1 {
                slices.reverse();
            }
            streams.push(slices);
        }
        let mut rows = vec![Vec::new(); body.output.len().saturating_sub(state.len())];
        for iteration in 0..streams.iter().map(Vec::len).min().unwrap_or(0) {
            let slices = streams.iter().map(|stream| Item::Tensor(stream[iteration].clone()));
            let arguments = state.iter().cloned().chain(slices).collect();
            self.iterate(body, arguments, &mut state, &mut rows)?;
        }
        for (position, mut rows) in rows.into_iter().enumerate() {
            if listed("scan_output_directions", position) == 1 {
                rows.reverse();
            }
            let rank = rows.first().map_or(0, |row| row.shape.len()) + 1;
            let axis = axis(listed("scan_output_axes", position), rank)?;
            state.push(Item::Tensor(stacked(&rows, axis)?));
        }
        Ok(state)
    }
}

/// Kernels check what they rely on, so a panic in one is a bug of pimc's, whatever the model.
fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    pimc_base::error::catch_panic("its kernel", work)?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_is_an_internal_error() {
        let outcome: Result<()> = catch_panic(|| panic!("index {} is past the end", 3));
        let Err(Error::Internal(text)) = outcome else { panic!("{outcome:?}") };
        assert_eq!(text, "its kernel panicked: index 3 is past the end");
    }
}
