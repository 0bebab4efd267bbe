//! Has the host prepare float inputs with an operator that the chip lacks, such as Sin or STFT.
//!
//! By the time that such a node is met, the steps between it and the inputs are on the chip. The
//! host repeats them under other names. Those that the chip then has no use for are dead nodes.

use super::tensors::Side;
use super::{Importer, trials};
use crate::frontend::operators::{self, Operator, Role};
use pimc_base::Result;
use pimc_onnx::{NodeExt, NodeProto};
use std::collections::BTreeMap;

impl<'a> Importer<'a> {
    /// The chip's nodes that lead to this one, in order, if the host may do them all.
    pub(super) fn front_of(
        &self,
        node: &NodeProto,
        operator: &Operator,
    ) -> Option<Vec<&'a NodeProto>> {
        let is_open = |(place, name): (usize, &String)| {
            trials::decides_shape(node, place) && self.tensors.hosted(name).is_some()
        };
        let is_chips = matches!(operator.role, Role::Layer | Role::Stage | Role::Conversion);
        if is_chips || node.subgraphs().count() > 0 || node.input.iter().enumerate().any(is_open) {
            return None;
        }
        let topology = &self.tensors.topology;
        let mut front = BTreeMap::new();
        let mut pending = Vec::from_iter(node.reads());
        while let Some(name) = pending.pop() {
            let is_input = self.onnx.inputs.iter().any(|input| input.name == name);
            if !self.tensors.is_on_chip(name) || is_input || self.host_copies.contains_key(name) {
                continue;
            }
            let producer = topology.producer(name)?;
            let is_stage = matches!(operators::find(producer)?.role, Role::Layer | Role::Stage);
            if is_stage && !self.is_outer_product(producer) {
                return None;
            }
            if front.insert(topology.position(name)?, producer).is_none() {
                pending.extend(producer.reads());
            }
        }
        Some(front.into_values().collect())
    }

    /// The same for a Gather from an input, which is a look-up as that of an embedding is. A state
    /// is not the host's to read.
    pub(super) fn looked_up_input(
        &self,
        node: &NodeProto,
        operator: &Operator,
    ) -> Option<Vec<&'a NodeProto>> {
        let only_moves =
            |node: &&NodeProto| operators::find(node).is_some_and(|row| row.role == Role::View);
        let front = self.front_of(node, operator).filter(|_| node.is("Gather"))?;
        let mut read = front.iter().copied().chain([node]).flat_map(NodeExt::reads);
        let reads_state =
            read.any(|name| self.settings.state.iter().any(|pair| pair.input == name));
        (front.iter().all(only_moves) && !reads_state).then_some(front)
    }

    pub(super) fn on_host_with(&mut self, front: &[&NodeProto], node: &NodeProto) -> Result<()> {
        for earlier in front {
            let mut copy = self.reading_copies(earlier);
            for name in copy.output.iter_mut().filter(|name| !name.is_empty()) {
                let own = self.tensors.fresh_name(name, "on_host");
                self.host_copies.insert(std::mem::replace(name, own.clone()), own);
            }
            self.on_host(&copy, Side::Before)?;
        }
        self.on_host(&self.reading_copies(node), Side::Before)
    }

    fn reading_copies(&self, node: &NodeProto) -> NodeProto {
        let copy = |name: &String| self.host_copies.get(name).unwrap_or(name).clone();
        NodeProto { input: node.input.iter().map(copy).collect(), ..node.clone() }
    }
}
