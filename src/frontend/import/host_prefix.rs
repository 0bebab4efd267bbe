//! Has the host prepare float inputs with an operator that the chip lacks, such as Sin or STFT.
//!
//! By the time that the walk meets such a node, the steps between it and the inputs (its *prefix*)
//! are on the chip already. The host repeats them under other names. Those that the chip then has
//! no use for are dead nodes, and are removed later.

use super::Importer;
use super::tensors::Side;
use crate::frontend::operators::{self, Operator, Role};
use pimc_base::Result;
use pimc_onnx::{NodeExt, NodeProto};
use std::collections::BTreeMap;

impl<'a> Importer<'a> {
    /// The node's prefix, in order. `None` unless the host may do all of it, and the node too.
    pub(super) fn host_prefix(
        &self,
        node: &NodeProto,
        operator: &Operator,
    ) -> Option<Vec<&'a NodeProto>> {
        let is_shape_from_data = |(place, name): (usize, &String)| {
            operators::decides_shape(node, place) && self.tensors.hosted(name).is_some()
        };
        let belongs_on_chip = matches!(operator.role, Role::Layer | Role::Stage | Role::Conversion);
        if belongs_on_chip
            || node.subgraphs().count() > 0
            || node.input.iter().enumerate().any(is_shape_from_data)
        {
            return None;
        }
        let topology = &self.tensors.topology;
        let mut prefix = BTreeMap::new();
        let mut pending = Vec::from_iter(node.reads());
        while let Some(name) = pending.pop() {
            if self.routing.is_stand_in(name) {
                return None;
            }
            let is_input = self.onnx.inputs.iter().any(|input| input.name == name);
            if !self.tensors.is_on_chip(name) || is_input || self.host_copies.contains_key(name) {
                continue;
            }
            let producer = topology.producer(name)?;
            let is_stage = matches!(operators::find(producer)?.role, Role::Layer | Role::Stage);
            if is_stage && !self.is_outer_product(producer) {
                return None;
            }
            if prefix.insert(topology.position(name)?, producer).is_none() {
                pending.extend(producer.reads());
            }
        }
        Some(prefix.into_values().collect())
    }

    /// The same for a Gather from an input, which is a look-up just as that of an embedding is.
    /// `None` if it reads a state, which stays on the chip.
    pub(super) fn looked_up_input(
        &self,
        node: &NodeProto,
        operator: &Operator,
    ) -> Option<Vec<&'a NodeProto>> {
        let only_moves =
            |node: &&NodeProto| operators::find(node).is_some_and(|row| row.role == Role::View);
        let prefix = self.host_prefix(node, operator).filter(|_| node.is("Gather"))?;
        let mut read = prefix.iter().copied().chain([node]).flat_map(NodeExt::reads);
        let reads_state =
            read.any(|name| self.settings.state.iter().any(|pair| pair.input == name));
        (prefix.iter().all(only_moves) && !reads_state).then_some(prefix)
    }

    /// Has the host do copies of the prefix, and then the node.
    pub(super) fn on_host_with_prefix(
        &mut self,
        prefix: &[&NodeProto],
        node: &NodeProto,
    ) -> Result<()> {
        for earlier in prefix {
            let mut copy = self.reading_copies(earlier);
            for name in copy.output.iter_mut().filter(|name| !name.is_empty()) {
                let own = self.tensors.fresh_name(name, "on_host");
                self.host_copies.insert(std::mem::replace(name, own.clone()), own);
            }
            self.on_host(&copy, Side::Before)?;
        }
        self.on_host(&self.reading_copies(node), Side::Before)
    }

    /// The node, with the host's copies in place of the chip's tensors.
    fn reading_copies(&self, node: &NodeProto) -> NodeProto {
        let copy = |name: &String| self.host_copies.get(name).unwrap_or(name).clone();
        NodeProto { input: node.input.iter().map(copy).collect(), ..node.clone() }
    }
}
