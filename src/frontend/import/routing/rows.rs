//! Nodes that work on a list of tokens, as an expert and the arithmetic of its indices do.
//!
//! They are done for absent rows too. That changes no present row as long as each node treats the
//! rows one by one, so the axis of the rows is followed through the nodes, and any that could mix
//! them or count them is refused.

use super::lists::ListId;
use super::{MOVES, Mark, axis_of, cannot_follow, is_one_of};
use crate::frontend::builder::Value;
use crate::frontend::import::Importer;
use crate::frontend::operators::{self, Operator, Role, Scope};
use pimc_base::{Result, unsupported};
use pimc_onnx::interpreter::Item;
use pimc_onnx::{NodeExt, NodeProto, Stored};

/// Element-wise operators that their role does not show to be so.
const ELEMENTWISE: &str = "And Cast Dropout Equal Expand Greater GreaterOrEqual Identity Less \
    LessOrEqual Log Mod Not Or Relu Softplus";
/// Operators with the role of a function that work across elements.
const ACROSS: &str = "BiasSplitGelu LpNormalization LRN Softmax";
/// Operators that work along their `axis` and, in some opsets, along all later ones.
const FROM_AXIS: &str = "LayerNormalization LogSoftmax LpNormalization RMSNormalization \
    SimplifiedLayerNormalization Softmax";

/// A tensor with a row for each entry of a list.
#[derive(Clone)]
pub(super) struct Rows {
    pub list: ListId,
    /// The axis of the rows. Each may take several adjacent places on it.
    pub axis: usize,
    /// For indices that depend on the slot, their value for each. Otherwise empty.
    pub variants: Vec<Stored>,
    /// Whether the absent rows are known to be zeros.
    pub is_masked: bool,
}

impl Rows {
    pub fn of_indices(list: ListId, axis: usize, mut variants: Vec<Stored>) -> Self {
        if variants.iter().all(|variant| variant.bytes == variants[0].bytes) {
            variants.clear();
        }
        Self { list, axis, variants, is_masked: false }
    }
}

impl Importer<'_> {
    pub(super) fn on_listed(
        &mut self,
        node: &NodeProto,
        operator: &'static Operator,
    ) -> Result<()> {
        let list_of = |name| match self.routing.marks.get(name)? {
            Mark::Rows(Rows { list, .. }) | Mark::Length { list, .. } => Some(*list),
            _ => None,
        };
        let lists = Vec::from_iter(node.reads().filter_map(list_of));
        let list = lists[0];
        if lists.iter().any(|&other| other != list) || node.subgraphs().count() > 0 {
            return cannot_follow();
        }
        let is_constant = node.reads().all(|name| self.tensors.constant(name).is_some());
        let has_rows = |place| self.rows_of(node, place).is_some();
        if node.is("Shape") && has_rows(0) {
            return self.length_of(node, operator, list);
        }
        if node.op_type.starts_with("Scatter") && !has_rows(0) {
            return self.scatter_rows(node, list);
        }
        if node.op_type.starts_with("Gather") && !has_rows(0) && has_rows(1) && !is_constant {
            return self.gather_rows(node, operator, list);
        }
        if !(0..node.input.len()).any(has_rows) {
            return self.on_lengths(node, operator, list);
        }
        if self.splits_whole_list(node)? {
            return self.fold_stand_ins(node, operator);
        }
        self.row_by_row(node, operator, list, is_constant)
    }

    pub(super) fn rows_of(&self, node: &NodeProto, place: usize) -> Option<&Rows> {
        if let Mark::Rows(rows) = self.mark_of(node, place)? { Some(rows) } else { None }
    }

    fn row_by_row(
        &mut self,
        node: &NodeProto,
        operator: &'static Operator,
        list: ListId,
        is_constant: bool,
    ) -> Result<()> {
        let inputs = || (0..node.input.len()).filter_map(|place| self.rows_of(node, place));
        let count = inputs().map(|rows| rows.variants.len()).max().unwrap_or(0);
        let is_masked = if node.is("Mul") {
            inputs().any(|rows| rows.is_masked)
        } else {
            let only_moves = is_one_of(node, MOVES) && !node.is("Concat") || node.is("Cast");
            only_moves && self.rows_of(node, 0).is_some_and(|rows| rows.is_masked)
        };
        let misuses_length = |place: usize| {
            matches!(self.mark_of(node, place), Some(Mark::Length { .. }))
                && !(is_one_of(node, "Expand Reshape") && place == 1)
                && !self.slices_all_rows(node)
        };
        if (count > 0 && !is_constant) || (0..node.input.len()).any(misuses_length) {
            return cannot_follow();
        }
        if is_constant {
            self.fold_stand_ins(node, operator)?;
        } else {
            self.on_chip(node, operator)?;
            self.routing.lists[list].nodes.push(node.name.clone());
        }
        let variants = (0..count).map(|variant| self.in_variant(node, variant));
        let variants = variants.collect::<Result<Vec<_>>>()?;
        for (place, name) in node.writes().enumerate() {
            let Some(shape) = self.tensors.value(name).map(|value| value.shape().to_vec()) else {
                continue;
            };
            let axis = self.row_axis(node, operator, list, &shape)?;
            let own = variants.iter().filter_map(|results| results.get(place).cloned()).collect();
            self.mark(name, Mark::Rows(Rows { is_masked, ..Rows::of_indices(list, axis, own) }))?;
        }
        Ok(())
    }

    /// The results of a node that reads only constants, for one variant of its indices.
    fn in_variant(&self, node: &NodeProto, variant: usize) -> Result<Vec<Stored>> {
        self.computed_with(node, |mark| match mark {
            Mark::Rows(rows) => rows.variants.get(variant).cloned(),
            _ => None,
        })
    }

    /// The results of such a node, with `other` values for some of its marked inputs.
    fn computed_with(
        &self,
        node: &NodeProto,
        other: impl Fn(&Mark) -> Option<Stored>,
    ) -> Result<Vec<Stored>> {
        let value_of = |name: &str| {
            let other = self.routing.marks.get(name).and_then(&other);
            other.map(Item::Tensor).or_else(|| self.made_up(name, 0.0))
        };
        self.run_on(node, value_of)?.into_iter().map(Item::tensor).collect()
    }

    /// The axis of the rows in a result of this shape.
    pub(super) fn row_axis(
        &self,
        node: &NodeProto,
        operator: &Operator,
        list: ListId,
        result: &[usize],
    ) -> Result<usize> {
        let length = self.routing.lists[list].length;
        let places = (0..node.input.len()).filter(|&place| self.rows_of(node, place).is_some());
        let axes = Vec::from_iter(places.map(|at| self.axis_after(node, operator, at, result)));
        let holds_rows = |axis: &usize| result.get(*axis).is_some_and(|size| size % length == 0);
        match axes[0].filter(holds_rows) {
            Some(axis) if axes.iter().all(|other| *other == axes[0]) => Ok(axis),
            // A single row cannot be mixed with another, and any axis of size 1 may be its own.
            _ if length == 1 && !result.is_empty() => Ok(0),
            _ => cannot_follow(),
        }
    }

    /// Where the node takes the rows of its input at `place`. `None` if it may mix them.
    fn axis_after(
        &self,
        node: &NodeProto,
        operator: &Operator,
        place: usize,
        result: &[usize],
    ) -> Option<usize> {
        let Rows { list, axis, .. } = *self.rows_of(node, place)?;
        let shape_at = |place: usize| self.tensors.shape(node.input.get(place)?);
        let shape = shape_at(place)?;
        let rank = shape.len();
        let from_end = (axis + result.len()).checked_sub(rank);
        let own_axis = |default| axis_of(node, default, shape_at(0)?.len()).ok();
        let is_elementwise = matches!(operator.role, Role::Arithmetic | Role::Function)
            && !is_one_of(node, ACROSS)
            || is_one_of(node, ELEMENTWISE);
        match (&*node.op_type, place) {
            ("Flatten" | "Reshape" | "Squeeze" | "Unsqueeze", 0) => {
                let outer: usize = shape[..axis].iter().product();
                let length = self.routing.lists[list].length;
                (0..result.len()).find(|&own| {
                    result[..own].iter().product::<usize>() == outer
                        && result[own].is_multiple_of(length)
                })
            }
            ("Transpose", _) => match node.ints("perm") {
                Some(order) => order.iter().position(|&own| own == axis as i64),
                None => rank.checked_sub(axis + 1),
            },
            ("MatMul", 0) => from_end.filter(|_| {
                axis + 1 < rank && shape_at(1).is_some_and(|weights| weights.len() > 1)
            }),
            ("Gemm", 0) => (axis == 0 && !node.flag("transA")).then_some(0),
            ("Gather", 0) if own_axis(0)? > axis => Some(axis),
            ("Gather", 0) if own_axis(0)? < axis => from_end,
            ("Gather", 1) => Some(own_axis(0)? + axis),
            ("GatherND", 1) => (axis + 1 < rank && !node.flag("batch_dims")).then_some(axis),
            ("GatherElements", _) => ((own_axis(0)? == axis) == (place == 1)).then_some(axis),
            ("Concat" | "Split", _) => (own_axis(0)? != axis).then_some(axis),
            ("Slice", 0) => {
                let is_whole = result.get(axis) == shape.get(axis);
                let steps = self.setting(node, 4).ok();
                (is_whole && steps.is_none_or(|own| own.ints().all(|step| step > 0)))
                    .then_some(axis)
            }
            (reduction, 0) if reduction.starts_with("Reduce") => {
                let given = || Some(self.setting(node, 1).ok()?.ints().collect());
                let axes = node.ints("axes").map(Vec::from).or_else(given)?;
                let is_later = |own: &i64| own.rem_euclid(rank.max(1) as i64) > axis as i64;
                (!axes.is_empty() && axes.iter().all(is_later)).then_some(axis)
            }
            (_, 0) if is_one_of(node, FROM_AXIS) => {
                let is_old_softmax = node.op_type.ends_with("Softmax") && self.onnx.opset < 13;
                (own_axis(if is_old_softmax { 1 } else { -1 })? > axis).then_some(axis)
            }
            _ => from_end.filter(|_| is_elementwise),
        }
    }

    /// Whether the node is the `x[:n]` with which `y[mask] = x` keeps all the rows that it has.
    fn slices_all_rows(&self, node: &NodeProto) -> bool {
        let size = node.input.first().and_then(|name| self.tensors.shape(name));
        let end = node.input.get(2).and_then(|name| self.tensors.constant(name));
        let ends_with_rows = match (size, end, self.mark_of(node, 2)) {
            (Some(&[size]), Some(end), Some(Mark::Length { if_empty, .. })) => {
                end.to_integers() == [size as i64] && if_empty.ints().eq([0])
            }
            _ => false,
        };
        node.is("Slice")
            && ends_with_rows
            && self.setting(node, 1).is_ok_and(|starts| starts.ints().eq([0]))
    }

    /// Whether the node cuts a list of indices into parts of fixed sizes, as a traced loop over the
    /// experts in use does. The model can then run only when all rows are present.
    fn splits_whole_list(&self, node: &NodeProto) -> Result<bool> {
        let Some(rows) = self.rows_of(node, 0).filter(|_| node.is("Split")) else {
            return Ok(false);
        };
        let Some(indices) = self.tensors.constant(&node.input[0]) else { return Ok(false) };
        let given = || Some(self.setting(node, 1).ok()?.ints().collect());
        let Some(sizes) = node.ints("split").map(Vec::from).or_else(given) else {
            return Ok(false);
        };
        if axis_of(node, 0, indices.rank())? != rows.axis
            || self.routing.lists[rows.list].length == 1
        {
            return Ok(false);
        }
        let count = sizes.iter().fold(0, |sum, &size| size.saturating_add(sum));
        if count != indices.shape()[rows.axis] as i64 || !rows.variants.is_empty() {
            unsupported!(
                "the export has fixed the count of experts in use at the {count} that its sample \
                 picked, so it is wrong for other tokens; export a loop over all the experts"
            );
        }
        Ok(true)
    }

    /// Shape.
    fn length_of(
        &mut self,
        node: &NodeProto,
        operator: &'static Operator,
        list: ListId,
    ) -> Result<()> {
        let mut shape = self.operand(node, 0)?.shape().to_vec();
        let Some(size) = self.rows_of(node, 0).and_then(|rows| shape.get_mut(rows.axis)) else {
            return cannot_follow();
        };
        *size = 0;
        let empty = Stored::from_floats(shape, []);
        let if_empty = self.computed_with(node, |_| Some(empty.clone()))?;
        self.fold_stand_ins(node, operator)?;
        self.mark_lengths(node, list, if_empty)
    }

    /// A node that reads a list's length, and none of its rows.
    fn on_lengths(
        &mut self,
        node: &NodeProto,
        operator: &'static Operator,
        list: ListId,
    ) -> Result<()> {
        let last = node.input.len() - 1;
        if operators::decides_shape(node, last) && is_one_of(node, "ConstantOfShape Expand") {
            return self.filled_rows(node, operator, list);
        }
        // Exporters look for a size of -1 in a shape, which no length is.
        let is_negative = |own: Stored| own.ints().all(|size| size < 0);
        let is_uniform = node.is("Equal") && self.setting(node, 1).is_ok_and(is_negative);
        let is_setting =
            |place| self.mark_of(node, place).is_some() && operators::decides_shape(node, place);
        let is_linear = is_one_of(node, MOVES) || is_one_of(node, "Add Cast Mul Shape Where");
        if !(is_linear || is_uniform) || (0..=last).any(is_setting) {
            return cannot_follow();
        }
        self.fold_stand_ins(node, operator)?;
        let if_empty = self.computed_with(node, |mark| match mark {
            Mark::Length { if_empty, .. } => Some(if_empty.clone()),
            _ => None,
        })?;
        self.mark_lengths(node, list, if_empty)
    }

    /// A result that is the same for the longest list and for an empty one is a plain constant.
    fn mark_lengths(
        &mut self,
        node: &NodeProto,
        list: ListId,
        if_empty: Vec<Stored>,
    ) -> Result<()> {
        for (name, if_empty) in node.writes().zip(if_empty) {
            let longest = self.tensors.constant(name).and_then(Value::stored);
            if longest.is_none_or(|own| !own.reals().eq(if_empty.reals())) {
                self.mark(name, Mark::Length { list, if_empty })?;
            }
        }
        Ok(())
    }

    /// A node that repeats a value for each row.
    fn filled_rows(
        &mut self,
        node: &NodeProto,
        operator: &'static Operator,
        list: ListId,
    ) -> Result<()> {
        let last = node.input.len() - 1;
        let Some(Mark::Length { if_empty, .. }) = self.mark_of(node, last) else {
            return cannot_follow();
        };
        let sizes = Vec::from_iter(if_empty.ints());
        let empty = Vec::from_iter((0..sizes.len()).filter(|&axis| sizes[axis] == 0));
        let ([axis], false) = (&empty[..], last > 0 && self.mark_of(node, 0).is_some()) else {
            return cannot_follow();
        };
        match self.fold(node, operator)? {
            Some(values) => self.define_values(node, values)?,
            None => self.on_chip(node, operator)?,
        }
        let rank = node.writes().find_map(|name| self.tensors.shape(name)).map_or(0, <[_]>::len);
        let axis = axis + rank.saturating_sub(sizes.len());
        self.mark_results(node, &Mark::Rows(Rows::of_indices(list, axis, Vec::new())))
    }
}
