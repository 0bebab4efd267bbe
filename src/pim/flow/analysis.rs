//! From roles to flows: marks fused work, merges each tensor's chains, and finds each edge's ways.

use super::role::{Chain, Role};
use super::{
    Arrival, EdgeId, FlowTensor, FlowTensorKind, Flows, Junction, Made, Place, Stop, Supply, Way,
    Ways,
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
        let junction = analysis.junction(id);
        analysis.flows.layers.push(junction);
    }
    analysis.flows
}

impl Analysis<'_> {
    fn junction(&mut self, id: LayerId) -> Junction {
        let layer = &self.context.network[id];
        let operands = (0..layer.sources.len()).map(|source| self.arrivals(id, source)).collect();
        let mut junction = Junction { operands, constants: self.supply(id), ..Junction::default() };
        let result = FlowTensor { layer: id, kind: FlowTensorKind::Result };
        match layer.head {
            Head::Store(_) => junction.port = self.store(id, Place::Ddr),
            Head::WriteState { .. } => junction.port = self.store(id, Place::State),
            Head::Load(_) => {
                let path = [Place::Ddr.of(id), self.made(id).stops()[1]];
                junction.port = self.follow(result, &path).pop();
                let landed = self.flows.stop(result, path[1]);
                junction.made = Some(Made { first: landed, result: landed });
            }
            _ => {
                let path = match layer.head {
                    Head::ReadState(_) => vec![Place::State.of(id)],
                    _ => self.made(id).merge(&self.vector_work(id)).path(),
                };
                let edges = self.follow(result, &path);
                junction.terms = self.edge_into(&edges, Place::Terms);
                let [first, result] =
                    [0, path.len() - 1].map(|at| self.flows.stop(result, path[at]));
                junction.made = Some(Made { first, result });
            }
        }
        if self.context.mapping.resident(id).is_some_and(|resident| resident.owner == id) {
            let weights = FlowTensor { layer: id, kind: FlowTensorKind::Weights };
            self.follow(weights, Role::Weights.chain(id).stops());
        }
        junction
    }

    /// The chain of a layer's result in the layer itself.
    fn made(&self, id: LayerId) -> Chain {
        let Context { network, mapping, .. } = *self.context;
        let Some((resident, conv)) = mapping.resident(id).zip(network[id].convolution()) else {
            return self.vector_work(id).marked(match network[id].head {
                Head::Load(_) if self.feeds_crossbars[id] => Place::L1,
                Head::ReadState(_) => Place::State,
                _ => Place::Ub,
            });
        };
        // A later slice that straddles two groups may have terms where the first has none.
        let is_summed = resident.layout.slices(conv).iter().any(|slice| slice.terms > 1);
        let role = if is_summed { Role::SummedResult } else { Role::ProductResult };
        role.chain(id).marked(self.vector_buffer(id))
    }

    /// The chain of one of a layer's sources in that layer.
    fn taken(&self, id: LayerId, source: usize) -> Chain {
        let Context { network, mapping, target, .. } = *self.context;
        match mapping.resident(id).zip(network[id].convolution()) {
            Some((resident, conv)) if source == 0 => {
                let layout = resident.layout;
                let is_gathered =
                    |slice| layout.unfold(conv, slice, target.plain_core().cells()).is_gathered;
                if layout.slices(conv).iter().any(is_gathered) {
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

    /// Fusion analysis: how a layer's vector work stands to a crossbar layer.
    fn vector_buffer(&self, id: LayerId) -> Place {
        let has_tail = !self.context.network[id].tail.steps.is_empty();
        match self.context.mapping.layers[id] {
            Placement::Ahead { .. } => Place::UbAhead,
            Placement::Crossbars { .. } if has_tail => Place::UbAfter,
            _ => Place::Ub,
        }
    }

    fn arrivals(&mut self, id: LayerId, source: usize) -> Vec<Arrival> {
        let taken = self.taken(id, source);
        let parts = &self.context.network[id].sources[source].parts;
        let arrival = |producer: LayerId| {
            let made = self.made(producer);
            let cargo = FlowTensor { layer: producer, kind: FlowTensorKind::Result };
            let edges = self.follow(cargo, &made.merge(&taken).path());
            let inside_producer = made.stops().len() - 2;
            Arrival {
                edge: edges[inside_producer],
                windows: self.edge_into(&edges, Place::Fractal),
            }
        };
        parts.iter().map(|part| part.layer).map(arrival).collect()
    }

    /// An output that joins several tensors leaves as one, by the flow of the first.
    fn store(&mut self, id: LayerId, into: Place) -> Option<EdgeId> {
        let layer = self.context.network[id].producers().next()?;
        let path = [self.vector_work(id).stops()[1], into.of(id)];
        self.follow(FlowTensor { layer, kind: FlowTensorKind::Result }, &path).pop()
    }

    /// The global-memory port is slow, so one core loads constants and passes them on.
    fn supply(&mut self, id: LayerId) -> Option<Supply> {
        let Context { network, mapping, options, .. } = *self.context;
        let mut operands = network[id].tail.steps.iter().flat_map(|step| step.operands());
        let has_taps = network[id].convolution().is_some() && mapping.resident(id).is_none();
        if !has_taps && !operands.any(|o| matches!(o, Operand::Scalar(_) | Operand::Channel(_))) {
            return None;
        }
        let cargo = FlowTensor { layer: id, kind: FlowTensorKind::Constants };
        let load = self.follow(cargo, self.vector_work(id).stops()).pop()?;
        let held = self.flows.edges[load].to;
        let is_shared = self.cores[id].len() > 1;
        let relays = is_shared && options.uses(Lever::SharedConstants);
        let relay = relays.then(|| self.flows.edge(held, held, || smallvec![Way::Mesh]));
        Some(Supply { load, relay })
    }

    /// The edges along `path`. Where it leaves the stops that the cargo has, the flow branches.
    fn follow(&mut self, cargo: FlowTensor, path: &[Stop]) -> Vec<EdgeId> {
        let edge = |pair: &[Stop]| {
            let ways = self.ways(cargo, pair[0], pair[1]);
            let [from, to] = [pair[0], pair[1]].map(|stop| self.flows.stop(cargo, stop));
            self.flows.edge(from, to, || ways)
        };
        path.windows(2).map(edge).collect()
    }

    fn edge_into(&self, edges: &[EdgeId], place: Place) -> Option<EdgeId> {
        let Flows { stops, edges: all, .. } = &self.flows;
        edges.iter().copied().find(|&edge| stops[all[edge].to].stop.place == place)
    }

    fn ways(&self, cargo: FlowTensor, from: Stop, to: Stop) -> Ways {
        let only = |way: Way| smallvec![way];
        match (from.place, to.place, from.home.zip(to.home)) {
            _ if cargo.kind == FlowTensorKind::Weights => only(Way::Programming),
            (_, Place::Ddr, _) => only(Way::Store),
            (Place::Ddr, ..) | (.., None) => only(Way::Load),
            (_, Place::Fractal | Place::State, _) => only(Way::Copy),
            (_, Place::L0a, _) | (Place::UbAhead, Place::L1, _) => only(Way::View),
            (Place::L0c | Place::Terms, Place::Ub | Place::UbAfter, _) => only(Way::Compute),
            (_, place, Some((producer, consumer))) => {
                let mut ways = self.between_cores(producer, consumer);
                ways.extend(self.is_padded(consumer, place).then_some(Way::Fill));
                ways
            }
        }
    }

    fn between_cores(&self, producer: LayerId, consumer: LayerId) -> Ways {
        let from = &self.cores[producer];
        let to = &self.cores[consumer];
        let share_a_core = from.iter().any(|core| to.binary_search(core).is_ok());
        let mut ways = if share_a_core { smallvec![Way::View, Way::Copy] } else { Ways::new() };
        ways.extend((from.len() > 1 || from != to).then_some(Way::Mesh));
        ways
    }

    /// Crossbars read whole windows, and a row's last shifted window may overhang it.
    fn is_padded(&self, id: LayerId, place: Place) -> bool {
        let layer = &self.context.network[id];
        let Some(resident) = self.context.mapping.resident(id) else { return false };
        let overhangs = !layer.shape.w.is_multiple_of(resident.layout.shift);
        let reads_whole_strides =
            resident.layout.unfolding.spreads() && layer.window().x.stride > 1;
        let under = layer.under_window(Block::whole(layer.shape));
        let input = Block { channels: under.channels, ..Block::whole(layer.sources[0].shape) };
        match place {
            Place::L1 => overhangs || reads_whole_strides || under.intersect(input) != Some(under),
            Place::Terms => false,
            _ => overhangs,
        }
    }
}
