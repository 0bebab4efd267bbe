//! Brings every gather and scatter whose indices the host prepares into one form.
//!
//! The data has one axis of *slots*. The *entries*, which are a gather's results or a scatter's
//! updates, are laid out alike, and each has the number of a slot as its *place*. A Gather of rows
//! `[5, -1]` from 8 has 8 slots, 2 entries, and the places 5 and 7.
//!
//! The host finds the places by applying the indices to a tensor of the slots' numbers. That counts
//! a negative index from the end and refuses one that is out of range, as the node itself would.

use super::Importer;
use super::tensors::Side;
use crate::frontend::builder::{Builder, Value, inverse_permutation};
use pimc_base::tensor::DataType;
use pimc_base::{Result, invalid};
use pimc_onnx::{NodeExt, NodeProto, Stored};

pub struct Selection {
    /// The data's shape. The axes that a tuple of indices names together are one.
    pub data: Vec<usize>,
    /// The entries' shape. On another axis than `axis`, they may cover only the start of the data.
    pub entries: Vec<usize>,
    pub axis: usize,
    /// The other axes along which the places differ. Each position on them is a *group*.
    pub varying: Vec<usize>,
    /// The host's tensor of `[groups, entries along the axis]`.
    pub places: String,
    /// The shape of the node's result.
    pub result: Vec<usize>,
}

/// The place of the input that holds a node's indices.
pub fn indices_place(node: &NodeProto) -> Option<usize> {
    match &*node.op_type {
        "Gather" | "GatherElements" | "GatherND" | "ReverseSequence" => Some(1),
        "Scatter" | "ScatterElements" | "ScatterND" => Some(1),
        "TensorScatter" => Some(2),
        _ => None,
    }
}

impl Selection {
    pub fn slots(&self) -> usize {
        self.data[self.axis]
    }

    /// How many entries there are along the axis.
    pub fn count(&self) -> usize {
        self.entries[self.axis]
    }

    pub fn groups(&self) -> usize {
        self.varying.iter().map(|&axis| self.entries[axis]).product()
    }

    /// All axes but that of the slots.
    pub fn others(&self) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.data.len()).filter(|&axis| axis != self.axis)
    }

    /// The varying axes, that of the slots, and the rest.
    fn order(&self) -> Vec<usize> {
        let shared = self.others().filter(|axis| !self.varying.contains(axis));
        self.varying.iter().copied().chain([self.axis]).chain(shared).collect()
    }

    /// Reshapes a tensor that is laid out as the entries to `[groups, axis, the rest]`.
    pub fn grouped(&self, builder: &mut Builder, value: &Value) -> Result<Value> {
        let length = value.shape()[self.axis];
        let rest = value.elements() / self.groups() / length;
        builder.transpose(value, &self.order())?.reshape(vec![self.groups(), length, rest])
    }

    /// The reverse. A last axis of size 1 stays ready to be broadcast.
    pub fn ungrouped(&self, builder: &mut Builder, value: &Value) -> Result<Value> {
        let size = |&axis: &usize| match axis {
            _ if axis == self.axis => value.shape()[1],
            _ if value.shape()[2] == 1 && !self.varying.contains(&axis) => 1,
            _ => self.entries[axis],
        };
        let order = self.order();
        let back = inverse_permutation(&order);
        builder.transpose(&value.reshape(order.iter().map(size).collect())?, &back)
    }
}

impl Importer<'_> {
    pub(super) fn selection(&mut self, node: &NodeProto, indices: &str) -> Result<Selection> {
        // The trial also checks the node's shapes and attributes, on which all that follows relies.
        let trials = self.infer_results(node, Side::Before)?;
        let shape = |name: &str| self.tensors.steady_shape(name).map(Vec::from);
        let result = trials.first().and_then(|made| made.tensors().next());
        let (Some(result), Some(data), Some(named)) =
            (result, shape(&node.input[0]), shape(indices))
        else {
            invalid!("its indices do not fit its data");
        };
        let axis = |name, default| {
            node.int(name).unwrap_or(default).rem_euclid(data.len() as i64) as usize
        };
        let mut selection = Selection {
            entries: data.clone(),
            data: data.clone(),
            axis: axis("axis", 0),
            varying: Vec::new(),
            places: String::new(),
            result: result.shape.clone(),
        };
        let stem = &node.output[0];
        let places = match &*node.op_type {
            "Gather" => {
                selection.entries[selection.axis] = named.iter().product();
                self.looked_up(stem, indices, selection.slots())?
            }
            "GatherND" | "ScatterND" => self.tuple_places(node, &named, &mut selection)?,
            "ReverseSequence" => {
                selection.axis = axis("time_axis", 0);
                selection.varying = vec![axis("batch_axis", 1)];
                let slots = selection.slots();
                let numbers = self.host_numbers(stem, &[selection.groups(), slots], slots);
                let reversal = NodeProto::new("ReverseSequence", &[&numbers, indices], stem);
                self.add_host_node(reversal.with_int("batch_axis", 0).with_int("time_axis", 1))?
            }
            "TensorScatter" => {
                selection.axis = axis("axis", -2);
                selection.varying = vec![0];
                selection.entries = shape(&node.input[1]).unwrap_or_default();
                if selection.axis == 0 || named != data[..1] {
                    invalid!(
                        "it needs a write index for each sample, and another axis than theirs"
                    );
                }
                self.cache_places(node, &selection)?
            }
            _ => {
                selection.entries = named;
                self.element_places(node, &mut selection)?
            }
        };
        selection.places =
            self.host_reshape(stem, &places, &[selection.groups(), selection.count()])?;
        Ok(selection)
    }

    /// The places for plain indices along one axis.
    fn looked_up(&mut self, stem: &str, indices: &str, slots: usize) -> Result<String> {
        let numbers = self.host_numbers(stem, &[slots], slots);
        self.add_host_node(NodeProto::new("Gather", &[&numbers, indices], stem))
    }

    /// GatherND and ScatterND, whose indices have the shape `named`.
    fn tuple_places(
        &mut self,
        node: &NodeProto,
        named: &[usize],
        selection: &mut Selection,
    ) -> Result<String> {
        let batch = node.int("batch_dims").unwrap_or(0) as usize;
        let end = batch + named[named.len() - 1];
        let slots = selection.data[batch..end].iter().product();
        let count = named[batch..named.len() - 1].iter().product();
        let stem = &node.output[0];
        let numbers = self.host_numbers(stem, &selection.data[..end], slots);
        selection.data.splice(batch..end, [slots]);
        selection.entries.splice(batch..end, [count]);
        selection.axis = batch;
        selection.varying = (0..batch).collect();
        let mut look_up = NodeProto::new("GatherND", &[&numbers, &node.input[1]], stem);
        look_up.attribute.extend(node.attribute("batch_dims").cloned());
        self.add_host_node(look_up)
    }

    /// TensorScatter, whose entries follow each other from a write index on.
    fn cache_places(&mut self, node: &NodeProto, selection: &Selection) -> Result<String> {
        let stem = &node.output[0];
        let starts = self.host_reshape(stem, &node.input[2], &[selection.groups(), 1])?;
        let offsets = self.host_numbers(stem, &[selection.count()], selection.count());
        let mut places = self.add_host_node(NodeProto::new("Add", &[&starts, &offsets], stem))?;
        if node.text("mode") == Some("circular") {
            let slots = self.host_constant(stem, Stored::from_int(selection.slots() as i64));
            places = self.add_host_node(NodeProto::new("Mod", &[&places, &slots], stem))?;
        }
        self.looked_up(stem, &places, selection.slots())
    }

    /// GatherElements and ScatterElements. Exporters repeat each index for a whole row of
    /// features, and one place serves them all.
    fn element_places(&mut self, node: &NodeProto, selection: &mut Selection) -> Result<String> {
        let stem = &node.output[0];
        let mut indices = node.input[1].clone();
        let repeated = self.repeated_axes(&indices);
        for axis in Vec::from_iter(selection.others().filter(|&axis| selection.entries[axis] > 1)) {
            if repeated.contains(&axis) {
                let first =
                    self.host_constant(stem, Stored::from_ints(DataType::I64, vec![1], [0]));
                let row = NodeProto::new("Gather", &[&indices, &first], stem);
                indices = self.add_host_node(row.with_int("axis", axis as i64))?;
            } else {
                selection.varying.push(axis);
            }
        }
        let places = self.looked_up(stem, &indices, selection.slots())?;
        self.host_transpose(stem, &places, &selection.order())
    }

    /// The axes along which an Expand or a Tile has made the tensor from a single element.
    fn repeated_axes(&self, name: &str) -> Vec<usize> {
        let mut chain = self.tensors.topology.first_input_chain(name);
        let maker = chain.find(|node| !node.is("Cast") && !node.is("Identity"));
        let source = maker.filter(|node| node.is("Expand") || node.is("Tile"));
        let before = source.and_then(|node| self.tensors.shape(node.input.first()?));
        let (Some(before), Some(after)) = (before, self.tensors.shape(name)) else {
            return Vec::new();
        };
        let added = after.len() - before.len();
        (0..after.len()).filter(|&axis| axis < added || before[axis - added] == 1).collect()
    }
}
