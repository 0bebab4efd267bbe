//! From roles to flows.
//!
//! For each layer in order, it merges the chain of each operand's producer with the layer's own, and
//! adds the stops and edges along the result. A tensor with several consumers thus branches. Each new
//! edge gets the transports that its two stops and their cores allow.

use super::role::{Chain, Role};
use super::{
    BufferKind, ConstantEdges, EdgeId, FlowTensor, FlowTensorKind, Flows, LayerFlows, OperandEdges,
    ResultStops, Stop, Transport, Transports,
};
use crate::graph::Operand;
use crate::options::Lever;
use crate::pim::Context;
use crate::spatial::{Block, ByLayer, Head, LayerId, Placement, distinct};
use pimc_target::CoreId;
use smallvec::smallvec;

struct Analysis<'a> {
    context: &'a Context<'a>,
    flows: Flows,
    /// In order, each once.
    cores: ByLayer<Vec<CoreId>>,
    feeds_crossbars: ByLayer<bool>,
}

pub fn analyse(context: &Context) -> Flows {
    let Context { network, mapping, .. } = *context;
    let mut feeds_crossbars = index_vec::index_vec![false; network.layers.len()];
    for id in network.ids().filter(|&id| mapping.resident(id).is_some()) {
        network[id].sources[0].parts.iter().for_each(|part| feeds_crossbars[part.layer] = true);
    }
    let cores = network.ids().map(|id| distinct(mapping.cores(id))).collect();
    let mut analysis = Analysis { context, flows: Flows::default(), cores, feeds_crossbars };
    for id in network.ids() {
        let layer_flows = analysis.layer_flows(id);
        analysis.flows.layers.push(layer_flows);
    }
    analysis.flows
}

impl Analysis<'_> {
    fn layer_flows(&mut self, id: LayerId) -> LayerFlows {
        let layer = &self.context.network[id];
        let operands =
            (0..layer.sources.len()).map(|source| self.operand_edges(id, source)).collect();
        let mut layer_flows =
            LayerFlows { operands, constants: self.constant_edges(id), ..LayerFlows::default() };
        let result = FlowTensor { layer: id, kind: FlowTensorKind::Result };
        match layer.head {
            Head::Store(_) => layer_flows.port = self.store(id, BufferKind::Ddr),
            Head::WriteState { .. } => layer_flows.port = self.store(id, BufferKind::State),
            Head::Load(_) => {
                let path = [BufferKind::Ddr.of(id), self.result_chain(id).stops()[1]];
                layer_flows.port = self.follow(result, &path).pop();
                let landed = self.flows.stop(result, path[1]);
                layer_flows.made = Some(ResultStops { first: landed, result: landed });
            }
            _ => {
                let path = match layer.head {
                    Head::ReadState(_) => vec![BufferKind::State.of(id)],
                    _ => self.result_chain(id).merge(&self.vector_work(id)).path(),
                };
                let edges = self.follow(result, &path);
                layer_flows.terms = self.edge_into(&edges, BufferKind::Terms);
                let [first, result] =
                    [0, path.len() - 1].map(|at| self.flows.stop(result, path[at]));
                layer_flows.made = Some(ResultStops { first, result });
            }
        }
        if self.context.mapping.resident(id).is_some_and(|resident| resident.owner == id) {
            let weights = FlowTensor { layer: id, kind: FlowTensorKind::Weights };
            self.follow(weights, Role::Weights.chain(id).stops());
        }
        layer_flows
    }

    /// The chain of a layer's result in the layer itself.
    fn result_chain(&self, id: LayerId) -> Chain {
        let Context { network, mapping, .. } = *self.context;
        let Some((resident, conv)) = mapping.resident(id).zip(network[id].convolution()) else {
            return self.vector_work(id).marked(match network[id].head {
                Head::Load(_) if self.feeds_crossbars[id] => BufferKind::L1,
                Head::ReadState(_) => BufferKind::State,
                _ => BufferKind::Ub,
            });
        };
        // A later slice that straddles two groups may have terms where the first has none.
        let is_summed = resident.layout.slices(conv).iter().any(|slice| slice.terms > 1);
        let role = if is_summed { Role::SummedResult } else { Role::ProductResult };
        role.chain(id).marked(self.vector_buffer(id))
    }

    /// The chain of one of a layer's sources in that layer.
    fn operand_chain(&self, id: LayerId, source: usize) -> Chain {
        let Context { network, mapping, target, .. } = *self.context;
        match mapping.resident(id).zip(network[id].convolution()) {
            Some((resident, conv)) if source == 0 => {
                let layout = resident.layout;
                let is_gathered = |(slice, &core): (_, &CoreId)| {
                    layout.unfold(conv, slice, target.core(core).cells()).is_gathered
                };
                let slices = layout.slices(conv);
                if slices.iter().zip(&resident.cores).any(is_gathered) {
                    Role::ConvolutionInput.chain(id)
                } else {
                    Role::ProductInput.chain(id)
                }
            }
            _ => self.vector_work(id),
        }
    }

    fn vector_work(&self, id: LayerId) -> Chain {
        Role::Vector.chain(id).marked(self.vector_buffer(id))
    }

    /// Says how a layer's vector work stands to a crossbar layer.
    fn vector_buffer(&self, id: LayerId) -> BufferKind {
        let has_tail = !self.context.network[id].tail.steps.is_empty();
        match self.context.mapping.layers[id] {
            Placement::Ahead { .. } => BufferKind::UbAhead,
            Placement::Crossbars { .. } if has_tail => BufferKind::UbAfter,
            _ => BufferKind::Ub,
        }
    }

    fn operand_edges(&mut self, id: LayerId, source: usize) -> Vec<OperandEdges> {
        let consumed = self.operand_chain(id, source);
        let parts = &self.context.network[id].sources[source].parts;
        let edges_from = |producer: LayerId| {
            let made = self.result_chain(producer);
            let tensor = FlowTensor { layer: producer, kind: FlowTensorKind::Result };
            let edges = self.follow(tensor, &made.merge(&consumed).path());
            // Its chain starts at DDR, which the path leaves out.
            let inside_producer = made.stops().len() - 2;
            let edge = edges[inside_producer];
            let held = self.flows.edges[edge].to;
            let is_shared = self.context.network.is_step
                && self.cores[id].len() > 1
                && self.flows.edges[edge].transports.contains(&Transport::Mesh);
            let relay =
                is_shared.then(|| self.flows.edge(held, held, || smallvec![Transport::Mesh]));
            OperandEdges { edge, windows: self.edge_into(&edges, BufferKind::Fractal), relay }
        };
        parts.iter().map(|part| part.layer).map(edges_from).collect()
    }

    /// An output that joins several tensors leaves as one, by the flow of the first.
    fn store(&mut self, id: LayerId, into: BufferKind) -> Option<EdgeId> {
        let layer = self.context.network[id].producers().next()?;
        let path = [self.vector_work(id).stops()[1], into.of(id)];
        self.follow(FlowTensor { layer, kind: FlowTensorKind::Result }, &path).pop()
    }

    /// The global-memory port is slow, so one core loads constants and passes them on.
    fn constant_edges(&mut self, id: LayerId) -> Option<ConstantEdges> {
        let Context { network, mapping, options, .. } = *self.context;
        let mut operands = network[id].tail.steps.iter().flat_map(|step| step.operands());
        let has_taps = network[id].convolution().is_some() && mapping.resident(id).is_none();
        if !has_taps && !operands.any(|o| matches!(o, Operand::Scalar(_) | Operand::Channel(_))) {
            return None;
        }
        let tensor = FlowTensor { layer: id, kind: FlowTensorKind::Constants };
        let load = self.follow(tensor, self.vector_work(id).stops()).pop()?;
        let held = self.flows.edges[load].to;
        let is_shared = self.cores[id].len() > 1;
        let relays = is_shared && options.uses(Lever::SharedConstants);
        let relay = relays.then(|| self.flows.edge(held, held, || smallvec![Transport::Mesh]));
        Some(ConstantEdges { load, relay })
    }

    /// The edges along `path`. Where it leaves the stops that the tensor has, the flow branches.
    fn follow(&mut self, tensor: FlowTensor, path: &[Stop]) -> Vec<EdgeId> {
        let edge = |pair: &[Stop]| {
            let transports = self.transports(tensor, pair[0], pair[1]);
            let [from, to] = [pair[0], pair[1]].map(|stop| self.flows.stop(tensor, stop));
            self.flows.edge(from, to, || transports)
        };
        path.windows(2).map(edge).collect()
    }

    fn edge_into(&self, edges: &[EdgeId], kind: BufferKind) -> Option<EdgeId> {
        let Flows { stops, edges: all, .. } = &self.flows;
        edges.iter().copied().find(|&edge| stops[all[edge].to].stop.kind == kind)
    }

    fn transports(&self, tensor: FlowTensor, from: Stop, to: Stop) -> Transports {
        let only = |transport: Transport| smallvec![transport];
        match (from.kind, to.kind, from.layer.zip(to.layer)) {
            _ if tensor.kind == FlowTensorKind::Weights => only(Transport::Programming),
            (_, BufferKind::Ddr, _) => only(Transport::Store),
            (BufferKind::Ddr, ..) | (.., None) => only(Transport::Load),
            (_, BufferKind::Fractal | BufferKind::State, _) => only(Transport::Copy),
            (_, BufferKind::L0a, _) | (BufferKind::UbAhead, BufferKind::L1, _) => {
                only(Transport::View)
            }
            (BufferKind::L0c | BufferKind::Terms, BufferKind::Ub | BufferKind::UbAfter, _) => {
                only(Transport::Compute)
            }
            (_, kind, Some((producer, consumer))) => {
                let mut transports = self.between_cores(producer, consumer);
                if self.is_padded(consumer, kind) {
                    transports.push(Transport::Fill);
                }
                transports
            }
        }
    }

    fn between_cores(&self, producer: LayerId, consumer: LayerId) -> Transports {
        let from = &self.cores[producer];
        let to = &self.cores[consumer];
        let share_a_core = from.iter().any(|core| to.binary_search(core).is_ok());
        let mut transports = if share_a_core {
            smallvec![Transport::View, Transport::Copy]
        } else {
            Transports::new()
        };
        if from.len() > 1 || from != to {
            transports.push(Transport::Mesh);
        }
        transports
    }

    /// Whether a buffer of the layer may hold more than its tensor, and so need fills. Crossbars read
    /// whole windows, and a row's last shifted window may overhang it.
    fn is_padded(&self, id: LayerId, kind: BufferKind) -> bool {
        let layer = &self.context.network[id];
        let Some(resident) = self.context.mapping.resident(id) else { return false };
        let overhangs = !layer.shape.w.is_multiple_of(resident.layout.shift);
        let reads_whole_strides =
            resident.layout.unfolding.spreads() && layer.window().x.stride > 1;
        let under = layer.under_window(Block::whole(layer.shape));
        let input = Block { channels: under.channels, ..Block::whole(layer.sources[0].shape) };
        match kind {
            BufferKind::L1 => {
                overhangs || reads_whole_strides || under.intersect(input) != Some(under)
            }
            BufferKind::Terms => false,
            _ => overhangs,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pim::fixture::Fixture;
    use crate::spatial::Unfolding;

    /// The edges of the flow of a layer's result.
    fn flow(fixture: &Fixture, layer: &str) -> Vec<String> {
        let flows = fixture.flows();
        let tensor = FlowTensor { layer: fixture.layer(layer), kind: FlowTensorKind::Result };
        let edges = flows.edges.iter().filter(|edge| flows.stops[edge.to].tensor == tensor);
        let text = edges.map(|edge| {
            let [from, to] = [edge.from, edge.to].map(|id| flows.stops[id].stop.kind.buffer());
            format!("{from} -> {to}: {:?}", edge.transports)
        });
        text.collect()
    }

    #[test]
    fn only_gathered_windows_stop_in_a_fractal_buffer() {
        let arrival = ["DDR -> L1: [Load]", "L1 -> L1: [View, Copy, Mesh, Fill]"];
        let gathered = ["L1 -> L1 fractal: [Copy]", "L1 fractal -> L0A: [View]"];
        assert_eq!(flow(&Fixture::residual_block(), "x"), [arrival, gathered].concat());
        let in_place = Fixture::residual_block_with(Unfolding::Rows);
        assert_eq!(flow(&in_place, "x"), [&arrival[..], &["L1 -> L0A: [View]"]].concat());
    }

    #[test]
    fn a_tensor_branches_to_its_consumers_and_crosses_to_other_cores_only_by_the_mesh() {
        let expected = [
            "L0C -> UBL0: [Compute]",
            "UBL0 -> L1: [Mesh, Fill]",
            "L1 -> L0A: [View]",
            "UBL0 -> UBL0: [Mesh]",
        ];
        assert_eq!(flow(&Fixture::residual_block(), "a"), expected);
    }

    #[test]
    fn the_terms_of_slices_meet_before_the_tail() {
        let expected = ["L0C -> L0C terms: [View, Copy, Mesh]", "L0C terms -> UBL0: [Compute]"];
        assert_eq!(flow(&Fixture::residual_block(), "b")[..2], expected);
    }
}
