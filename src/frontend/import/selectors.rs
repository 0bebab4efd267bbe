//! Gathers and scatters on the chip, by indices that the host prepares.
//!
//! Every address in a program is fixed, so no core can follow an index. The host turns the indices
//! into a *selector*, a matrix with a 1 where an entry meets its slot and 0 elsewhere, and the chip
//! multiplies by it. [`super::selection`] defines the other terms.

use super::Importer;
use super::selection::Selection;
use crate::frontend::builder::Value;
use crate::frontend::operators::{self, Role, Scope};
use crate::graph::Code;
use pimc_base::tensor::DataType;
use pimc_base::{Result, too_large, unsupported};
use pimc_onnx::{NodeExt, NodeProto, Stored};
use rustc_hash::FxHashSet;

/// Pairs of an entry and a slot, in one node.
const MAX_PAIRS: usize = 1 << 24;

/// How a scatter joins a slot with the updates that arrive at it.
#[derive(Clone, Copy)]
struct ScatterReduction {
    /// The operator for two tensors.
    pair: &'static str,
    /// The operator along an axis, where a product with the selector cannot do its work.
    along: Option<&'static str>,
    /// The update that changes nothing. For a maximum or a minimum that is infinite, which no
    /// integer can stand for.
    neutral: Option<f64>,
}

const ADD: ScatterReduction = ScatterReduction { pair: "Add", along: None, neutral: Some(0.0) };
const MUL: ScatterReduction =
    ScatterReduction { pair: "Mul", along: Some("ReduceProd"), neutral: Some(1.0) };
const MAX: ScatterReduction =
    ScatterReduction { pair: "Max", along: Some("ReduceMax"), neutral: None };
const MIN: ScatterReduction =
    ScatterReduction { pair: "Min", along: Some("ReduceMin"), neutral: None };

struct Scatter<'a> {
    node: &'a NodeProto,
    selection: &'a Selection,
    /// `None` if an update replaces what its slot held.
    reduction: Option<ScatterReduction>,
    /// The place of the updates among the node's inputs.
    updates: usize,
}

impl Importer<'_> {
    /// Lowers a gather or a scatter, and gives its result.
    pub(super) fn select(&mut self, node: &NodeProto, indices: &str) -> Result<Value> {
        if self
            .tensors
            .kind(&node.input[0])
            .is_some_and(|kind| !kind.is_float() && kind != DataType::Bool)
        {
            unsupported!("it needs data that is floats or a mask");
        }
        let selection = &self.selection(node, indices)?;
        self.name_layer(node);
        let data = self.finite_value(&node.input[0])?.reshape(selection.data.clone())?;
        let result = if node.op_type.contains("Scatter") {
            let reduction = match node.text("reduction") {
                Some("add") => Some(ADD),
                Some("mul") => Some(MUL),
                Some("max") => Some(MAX),
                Some("min") => Some(MIN),
                _ => None,
            };
            let updates = if node.is("TensorScatter") { 1 } else { 2 };
            self.scatter(&Scatter { node, selection, reduction, updates }, &data)?
        } else {
            self.gather(node, selection, &data)?
        };
        result.reshape(selection.result.clone())
    }

    fn gather(&mut self, node: &NodeProto, selection: &Selection, data: &Value) -> Result<Value> {
        require_few_pairs(selection, 1)?;
        let rows = [selection.groups(), selection.count(), 1];
        let selector = self.matches(node, &selection.places, &rows, &[selection.slots()])?;
        let data = self.covered(selection, data)?;
        self.times_selector(selection, &selector, &data)
    }

    /// Where the entries cover only the start of an axis, the rest of the data is joined on again.
    fn scatter(&mut self, scatter: &Scatter, data: &Value) -> Result<Value> {
        let selection = scatter.selection;
        let mut covered = data.clone();
        let mut rests = Vec::new();
        for axis in selection.others() {
            let end = selection.entries[axis];
            if end < selection.data[axis] {
                rests.push((axis, self.builder.slice(&covered, axis, end..selection.data[axis])?));
                covered = self.builder.slice(&covered, axis, 0..end)?;
            }
        }
        let arrivals = self.arrivals(scatter, &covered)?;
        let mut result = match scatter.reduction {
            Some(ScatterReduction { pair, .. }) => {
                self.lower_as(scatter.node, pair, vec![covered, arrivals])?
            }
            None => self.with_untouched(scatter, &covered, &arrivals)?,
        };
        for (axis, rest) in rests.into_iter().rev() {
            result = self.builder.concat(&[result, rest], axis)?;
        }
        Ok(result)
    }

    /// What arrives at each slot, or a value that will leave the slot as it is.
    fn arrivals(&mut self, scatter: &Scatter, data: &Value) -> Result<Value> {
        let &Scatter { node, selection, reduction, updates } = scatter;
        let updates = &node.input[updates];
        if !self.tensors.is_on_chip(updates) {
            return self.arrivals_from_host(scatter, data);
        }
        let updates = self.finite_value(updates)?.reshape(selection.entries.clone())?;
        let along = reduction.and_then(|reduction| reduction.along);
        let rest = updates.elements() / selection.groups() / selection.count();
        require_few_pairs(selection, if along.is_some() { rest } else { 1 })?;
        let selector = if reduction.is_some() {
            let columns = [selection.groups(), 1, selection.count()];
            self.matches(node, &selection.places, &columns, &[selection.slots(), 1])?
        } else {
            let winners = self.last_arrivals(scatter)?;
            let rows = [selection.groups(), selection.slots(), 1];
            self.matches(node, &winners, &rows, &[selection.count()])?
        };
        let Some(along) = along else { return self.times_selector(selection, &selector, &updates) };

        // Each slot meets every update. One that is meant for another slot counts as 1 in a
        // product, and as the slot's own value in a maximum or a minimum.
        let with_axis = |value: &Value, axis: usize| {
            value.reshape([&value.shape()[..axis], &[1], &value.shape()[axis..]].concat())
        };
        let idle = match reduction.and_then(|reduction| reduction.neutral) {
            Some(neutral) => Value::scalar(neutral),
            None => with_axis(&selection.grouped(&mut self.builder, data)?, 2)?,
        };
        let updates = with_axis(&selection.grouped(&mut self.builder, &updates)?, 1)?;
        let offers = self.builder.blend(&with_axis(&selector, 3)?, &updates, &idle)?;
        let joined = self.lower_as(node, along, vec![offers])?;
        selection.ungrouped(&mut self.builder, &joined)
    }

    /// The host has both the indices and the updates, and scatters them over neutral values.
    fn arrivals_from_host(&mut self, scatter: &Scatter, data: &Value) -> Result<Value> {
        let &Scatter { node, selection, reduction, updates } = scatter;
        let kind = self.tensors.kind(&node.input[updates]).unwrap_or(DataType::F32);
        let neutral = reduction.map_or(Some(0.0), |reduction| reduction.neutral);
        let blank = Stored::filled(kind, selection.result.clone(), neutral.unwrap_or(0.0));
        let mut on_host = node.clone();
        on_host.input[0] = self.host_constant(&node.output[0], blank);
        if neutral.is_none() {
            // Each slot starts from one of its own updates.
            on_host.input[0] = self.add_host_node(NodeProto {
                attribute: node.attribute("axis").into_iter().cloned().collect(),
                ..on_host.clone()
            })?;
        }
        let arrivals = self.add_host_node(on_host)?;
        let arrivals = self.chip_value(&arrivals)?.reshape(selection.data.clone())?;
        let arrivals = self.covered(selection, &arrivals)?;
        if neutral.is_some() { Ok(arrivals) } else { self.with_untouched(scatter, data, &arrivals) }
    }

    /// The host's `[groups, slots]` numbers of the last entry that each slot gets, or -1 for none.
    fn last_arrivals(&mut self, &Scatter { node, selection, .. }: &Scatter) -> Result<String> {
        let stem = &node.output[0];
        let none = Stored::filled(DataType::I64, vec![selection.groups(), selection.slots()], -1.0);
        let none = self.host_constant(stem, none);
        let count = selection.count();
        let numbers = self.host_numbers(stem, &[selection.groups(), count], count);
        let op = if self.onnx.opset < 11 { "Scatter" } else { "ScatterElements" };
        let inputs = [&*none, &selection.places, &numbers];
        self.add_host_node(NodeProto::new(op, &inputs, stem).with_int("axis", 1))
    }

    /// `arrivals` is 0 in the slots at which nothing arrives. This puts the data there.
    fn with_untouched(
        &mut self,
        scatter: &Scatter,
        data: &Value,
        arrivals: &Value,
    ) -> Result<Value> {
        if data.is_everywhere(0.0) {
            return Ok(arrivals.clone());
        }
        let &Scatter { node, selection, .. } = scatter;
        let stem = &node.output[0];
        let winners = self.last_arrivals(scatter)?;
        let winners =
            self.host_reshape(stem, &winners, &[selection.groups(), selection.slots(), 1])?;
        let none = self.host_constant(stem, Stored::from_int(-1));
        let mask = self.add_host_node(NodeProto::new("Equal", &[&winners, &none], stem))?;
        let mask = self.chip_mask(&mask)?;
        let mask = selection.ungrouped(&mut self.builder, &mask)?;
        let kept = self.builder.product(data, &mask)?;
        self.builder.sum(&kept, arrivals)
    }

    /// A selector, which is 1 where the host's `numbers`, laid out in `shape`, equal a count from 0
    /// that is laid out in `counted`.
    fn matches(
        &mut self,
        node: &NodeProto,
        numbers: &str,
        shape: &[usize],
        counted: &[usize],
    ) -> Result<Value> {
        let stem = &node.output[0];
        let numbers = self.host_reshape(stem, numbers, shape)?;
        let count = self.host_numbers(stem, counted, counted[0]);
        let selector = self.add_host_node(NodeProto::new("Equal", &[&numbers, &count], stem))?;
        self.chip_mask(&selector)
    }

    /// Turns the axis of the slots into the selector's rows. `value` has one position on it for
    /// each of the selector's columns.
    fn times_selector(
        &mut self,
        selection: &Selection,
        selector: &Value,
        value: &Value,
    ) -> Result<Value> {
        // One token that is written to a cache needs no sums, and so no change of layout.
        if value.shape()[selection.axis] == 1 {
            let mask = selection.ungrouped(&mut self.builder, selector)?;
            return self.builder.product(value, &mask);
        }
        let grouped = selection.grouped(&mut self.builder, value)?;
        let product = self.builder.matmul(selector, &grouped)?;
        selection.ungrouped(&mut self.builder, &product)
    }

    /// The part of the data that the entries cover.
    fn covered(&mut self, selection: &Selection, data: &Value) -> Result<Value> {
        selection.others().try_fold(data.clone(), |part, axis| {
            self.builder.slice(&part, axis, 0..selection.entries[axis])
        })
    }

    /// Lowers another operator under the node's name. A reduction removes axis 2.
    fn lower_as(&mut self, node: &NodeProto, op: &str, inputs: Vec<Value>) -> Result<Value> {
        let mut step =
            NodeProto { name: node.name.clone(), ..NodeProto::new(op, &[], &node.output[0]) };
        if op.starts_with("Reduce") {
            step = step.with_ints("axes", vec![2]).with_int("keepdims", 0);
        }
        let operator = operators::understood(&step)?;
        Ok(self.lower(&step, operator, inputs.into_iter().map(Some).collect())?.remove(0))
    }

    /// A selector's 0 times a mask's infinity is NaN, so the largest floats take its place.
    fn finite_value(&mut self, name: &str) -> Result<Value> {
        let value = self.chip_value(name)?;
        if self.may_be_infinite(name) {
            self.builder.unary(&value, Code::finite)
        } else {
            Ok(value)
        }
    }

    /// Whether an infinity in a constant or from the host can reach the tensor.
    fn may_be_infinite(&self, name: &str) -> bool {
        let is_infinite = |tensor: &Stored| tensor.floats().any(f32::is_infinite);
        let passes_on = |node: &&NodeProto| {
            let role = operators::find(node).map(|operator| operator.role);
            matches!(role, Some(Role::Arithmetic | Role::View | Role::Finish))
        };
        let mut seen = FxHashSet::default();
        let mut pending = vec![name];
        while let Some(name) = pending.pop() {
            let constant = self.tensors.constant(name).and_then(Value::stored);
            let hosted = self.tensors.hosted(name).into_iter().flat_map(|made| made.tensors());
            if constant.iter().chain(hosted).any(is_infinite) {
                return true;
            }
            let producer = self.tensors.topology.producer(name).filter(passes_on);
            if let Some(node) =
                producer.filter(|_| self.tensors.is_on_chip(name) && seen.insert(name))
            {
                if node.float("value").is_some_and(f64::is_infinite) {
                    return true;
                }
                pending.extend(node.reads());
            }
        }
        false
    }
}

/// `each` is how many elements the chip holds for a pair.
fn require_few_pairs(selection: &Selection, each: usize) -> Result<()> {
    let factors = [selection.groups(), selection.slots(), selection.count(), each];
    let pairs = factors.into_iter().fold(1, usize::saturating_mul);
    if pairs > MAX_PAIRS {
        too_large!(
            "its indices come from an input, so the chip must pair each of them with each place \
             that it could name; these {pairs} pairs are past the limit of {MAX_PAIRS}, so use a \
             smaller input, or export the indices as constants"
        );
    }
    Ok(())
}
