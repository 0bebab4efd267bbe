//! Gathers the tokens of a list for an expert, and scatters its results back.
//!
//! The indices are constants, so these are views. It is here that the masks act: what is gathered by
//! slot, as a routing weight is, and all that is scattered, is multiplied by them.

use super::lists::{List, ListId};
use super::rows::Rows;
use super::{Mark, cannot_follow, with_axis};
use crate::frontend::builder::{Reduction, Value};
use crate::frontend::import::Importer;
use crate::frontend::operators::{self, Call, Operator, PickedSlices};
use pimc_base::{Result, invalid};
use pimc_onnx::{NodeExt, NodeProto};

/// One of a scatter's updates, on its way to a slice of the data.
#[derive(Clone, Copy)]
struct Arrival {
    update: usize,
    /// Its place in the mask of the rows that are present.
    presence: usize,
}

/// A scatter between two matrices, whose rows are the slices.
struct Scatter {
    data: Value,
    updates: Value,
    /// For each slice of the data, in the order in which the model writes them.
    arrivals: Vec<Vec<Arrival>>,
}

impl Importer<'_> {
    pub(super) fn gather_rows(
        &mut self,
        node: &NodeProto,
        operator: &'static Operator,
        list: ListId,
    ) -> Result<()> {
        if self.mark_of(node, 0).is_some() {
            return cannot_follow();
        }
        let data = self.operand(node, 0)?;
        let mut variants = Vec::new();
        for indices in self.index_variants(node)? {
            variants.push(
                self.lower(node, operator, vec![Some(data.clone()), Some(indices)])?.remove(0),
            );
        }
        let axis = self.row_axis(node, operator, list, variants[0].shape())?;
        let is_masked = variants.len() > 1;
        let value =
            if is_masked { self.by_slot(list, axis, &variants)? } else { variants.remove(0) };
        self.define_values(node, vec![value])?;
        let kind = self.kind_of(node, 0);
        node.writes().for_each(|name| self.tensors.note_kind(name, kind));
        self.mark_results(node, &Mark::Rows(Rows { list, axis, variants: Vec::new(), is_masked }))
    }

    /// The node's indices for each slot, or once if they are the same for all.
    fn index_variants(&mut self, node: &NodeProto) -> Result<Vec<Value>> {
        let indices = self.operand(node, 1)?;
        match self.rows_of(node, 1) {
            Some(rows) if !rows.variants.is_empty() => {
                Ok(rows.variants.iter().cloned().map(Value::from).collect())
            }
            Some(_) if indices.is_constant() => Ok(vec![indices]),
            _ => cannot_follow(),
        }
    }

    /// For each row, the variant of the slot in which it is present, or else zeros.
    fn by_slot(&mut self, list: ListId, axis: usize, variants: &[Value]) -> Result<Value> {
        let List { length, router, expert: Some(expert), .. } = self.routing.lists[list] else {
            return cannot_follow();
        };
        let shape = variants[0].shape();
        if shape[..axis].iter().any(|&size| size > 1) {
            return cannot_follow();
        }
        let width = variants[0].elements() / length;
        let place = |own: &Value| Some((own.node()?, own.indexing.offsets().collect()));
        // A routing weight is one number, and all the experts gather from the same tensor of them.
        let key = variants.iter().map(place).collect::<Option<Vec<_>>>().filter(|_| width == 1);
        let known = key.as_ref().and_then(|key| self.routing.routers[router].gates.get(key));
        let gates = match known.cloned() {
            Some(gates) => gates,
            None => {
                let mask = match key {
                    Some(_) => self.routing.routers[router].mask.clone(),
                    None => with_axis(&self.presence_by_variant(list)?, 2)?,
                };
                let slots = variants.iter().map(|own| own.reshape(vec![length, 1, width]));
                let slots = self.builder.concat(&slots.collect::<Result<Vec<_>>>()?, 1)?;
                let offers = self.builder.product(&mask, &slots)?;
                self.builder.reduce(&offers, &[1], Reduction::Sum)?
            }
        };
        let Some(key) = key else { return gates.reshape(shape.into()) };
        self.routing.routers[router].gates.insert(key, gates.clone());
        self.builder.slice(&gates, 2, expert..expert + 1)?.reshape(shape.into())
    }

    pub(super) fn scatter_rows(&mut self, node: &NodeProto, list: ListId) -> Result<()> {
        let adds = match node.text("reduction").unwrap_or("none") {
            "add" => true,
            "none" => false,
            _ => return cannot_follow(),
        };
        let (None, Some(indices), Some(updates)) =
            (self.mark_of(node, 0), self.rows_of(node, 1), self.rows_of(node, 2))
        else {
            return cannot_follow();
        };
        let List { length, expert, .. } = self.routing.lists[list];
        if !updates.variants.is_empty() || (indices.axis != updates.axis && length > 1) {
            return cannot_follow();
        }
        let depends_on_slot = !indices.variants.is_empty();
        let is_masked = updates.is_masked && !depends_on_slot;
        let axis = indices.axis;
        self.name_layer(node);
        let Scatter { mut data, updates, arrivals } = self.scatter_of(node, length, axis)?;
        let rounds = arrivals.iter().map(Vec::len).max().unwrap_or(0);
        // The last update wins, and the model orders an expert's tokens by their unknown slots.
        if rounds > 1 && !adds && expert.is_some() {
            return cannot_follow();
        }
        let presence =
            if depends_on_slot { self.presence_by_variant(list)? } else { self.presence(list)? };
        let presence = presence.reshape(vec![presence.elements(), 1])?;
        for round in 0..rounds {
            let arrival = |slice: usize| arrivals[slice].get(round);
            let count = arrivals.len();
            let mask = self.builder.take(&presence, 0, count, |at| Some(arrival(at)?.presence))?;
            let mut new = self.builder.take(&updates, 0, count, |at| Some(arrival(at)?.update))?;
            if !is_masked {
                new = self.builder.product(&new, &mask)?;
            }
            if !adds && !data.is_everywhere(0.0) {
                data = self.builder.map([&data, &mask], |code, [data, mask]| {
                    let stays = code.sub(1.0, mask);
                    code.mul(data, stays)
                })?;
            }
            data = self.builder.sum(&data, &new)?;
        }
        let result = data.reshape(self.operand(node, 0)?.shape().into())?;
        self.define_values(node, vec![result])
    }

    /// The node's operands, in slices that are as long as its indices allow. Those have `length`
    /// rows along `axis`.
    fn scatter_of(&mut self, node: &NodeProto, length: usize, axis: usize) -> Result<Scatter> {
        let data = self.operand(node, 0)?;
        let updates = self.operand(node, 2)?;
        let operator = operators::understood(node)?;
        let mut targets = Vec::new();
        let mut slices = 0;
        for indices in self.index_variants(node)? {
            let inputs = vec![Some(data.clone()), Some(indices)];
            let call =
                Call { node, operator, opset: self.onnx.opset, inputs, scope: &self.tensors };
            let PickedSlices { slices: all, picks, shape } = operators::picked_slices(&call)?;
            if updates.shape() != shape {
                invalid!("its updates have the shape {:?}, not {shape:?}", updates.shape());
            }
            slices = all.shape()[0];
            targets.push(picks);
        }
        let count = targets[0].len();
        let is_outermost = updates.shape().iter().take(axis).all(|&size| size == 1);
        if count == 0 || count % length != 0 || !(is_outermost || length == 1) {
            return cannot_follow();
        }
        // Exporters repeat a token's index for each of its features.
        let per_row = count / length;
        let is_run = |run: &[usize]| {
            run[0].is_multiple_of(per_row) && run.iter().copied().eq(run[0]..run[0] + per_row)
        };
        let has_runs =
            slices % per_row == 0 && targets.iter().all(|picks| picks.chunks(per_row).all(is_run));
        let run = if has_runs { per_row } else { 1 };
        let mut arrivals = vec![Vec::new(); slices / run];
        for (variant, picks) in targets.iter().enumerate() {
            for (update, target) in picks.iter().step_by(run).enumerate() {
                let presence = update * run / per_row * targets.len() + variant;
                arrivals[target / run].push(Arrival { update, presence });
            }
        }
        let width = data.elements() / arrivals.len();
        Ok(Scatter {
            data: data.reshape(vec![arrivals.len(), width])?,
            updates: updates.reshape(vec![count / run, width])?,
            arrivals,
        })
    }
}
