//! The report's flows: for each tensor, the buffers that it passes through (its *stops*), and the
//! bytes that move into each.
//!
//! The program's flows give the stops, but no sizes. Those are counted here from what really moves:
//! the transfers, the copies inside kernels, and the weights that are programmed before the run.

use crate::pim::{
    BufferKind, EdgeId, FlowTensor, FlowTensorKind, Movement, Op, Program, Slot, StopId, Transfer,
    Transport,
};
use crate::report::data::{Stop, Tensor, Totals, Traffic};
use crate::spatial::{LayerId, Mapping, Network};
use index_vec::{IndexVec, index_vec};
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

/// Also adds the bytes to `totals`.
pub fn tensors(
    network: &Network,
    mapping: &Mapping,
    program: &Program,
    totals: &mut Totals,
) -> Vec<Tensor> {
    let stops = index_vec![Arrivals::default(); program.flows.stops.len()];
    let mut counts = ByteCounts { network, program, stops, sizes: BTreeMap::new() };
    for edge in program.flows.edges.indices() {
        counts.add_edge(edge);
    }
    for transfer in program.plan.calls.iter().filter_map(|call| call.transfer()) {
        counts.add_transfer(transfer, totals);
    }
    counts.add_copies_in_kernels();
    counts.add_weights(mapping);
    for block in &program.plan.global.blocks {
        let tensor = FlowTensor { layer: block.layer, kind: FlowTensorKind::Constants };
        *counts.sizes.entry(tensor).or_default() += block.bytes as u64;
    }
    let mut flows = BTreeMap::<FlowTensor, Vec<StopId>>::new();
    for (id, at) in program.flows.stops.iter_enumerated() {
        flows.entry(at.tensor).or_default().push(id);
    }
    flows.into_iter().map(|(tensor, stops)| counts.tensor(tensor, &stops)).collect()
}

/// The bytes that each core sends to each other.
pub fn traffic(Program { plan, .. }: &Program) -> Vec<Traffic> {
    let mut sent = BTreeMap::<_, u64>::new();
    for Transfer { movement, pattern, .. } in plan.calls.iter().filter_map(|call| call.transfer()) {
        if let Movement::Mesh { from, to } = movement {
            *sent.entry([from, to].map(|end| end.core.index())).or_default() +=
                plan.patterns[pattern].bytes();
        }
    }
    sent.into_iter().map(|([from, to], bytes)| Traffic { from, to, bytes }).collect()
}

struct ByteCounts<'a> {
    network: &'a Network,
    program: &'a Program,
    stops: IndexVec<StopId, Arrivals>,
    /// The size of one copy of each layer's constants and weights.
    sizes: BTreeMap<FlowTensor, u64>,
}

/// What comes into one stop.
#[derive(Default, Clone)]
struct Arrivals {
    bytes: u64,
    /// The part of `bytes` that comes from another core.
    over_mesh: u64,
    from: Vec<StopId>,
    via: Vec<Transport>,
}

impl ByteCounts<'_> {
    /// An edge that allows several transports shows only those that the plan uses.
    fn add_edge(&mut self, id: EdgeId) {
        let edge = &self.program.flows.edges[id];
        let transports =
            if edge.transports.len() > 1 { &self.program.plan.taken[id] } else { &edge.transports };
        let entry = &mut self.stops[edge.to];
        if edge.from != edge.to {
            entry.from.push(edge.from);
        }
        entry.via.extend(transports);
        entry.via.sort_unstable();
        entry.via.dedup();
    }

    fn add_transfer(
        &mut self,
        Transfer { edge, movement, pattern }: Transfer,
        totals: &mut Totals,
    ) {
        let edge = &self.program.flows.edges[edge];
        let bytes = self.program.plan.patterns[pattern].bytes();
        match movement {
            Movement::Fill { .. } => return,
            Movement::Copy { .. } => {}
            Movement::Mesh { .. } => {
                totals.noc_bytes += bytes;
                self.stops[edge.to].over_mesh += bytes;
            }
            Movement::Load { .. } => {
                totals.global_read_bytes += bytes;
                self.stops[edge.from].bytes += bytes;
            }
            Movement::Store { .. } => {
                totals.global_write_bytes += bytes;
                let is_spill = self.program.flows.stops[edge.to].stop.layer.is_none();
                if is_spill {
                    totals.spill_bytes += bytes;
                }
            }
        }
        self.stops[edge.to].bytes += bytes;
    }

    fn add_copies_in_kernels(&mut self) {
        let Program { plan, flows, launches, .. } = self.program;
        for (routine, launch) in plan.routines.iter().zip(launches) {
            let layer_flows = &flows.layers[routine.layer];
            let tasks = launch.lanes.iter().map(|l| l.turns).sum::<usize>();
            for kernel in &routine.kernels {
                for op in &kernel.body {
                    let &Op::Copy { from, bytes, .. } = op else { continue };
                    let bytes = (bytes * kernel.steps * tasks) as u64;
                    if layer_flows.gathers_windows() && from.slot == Slot::Operand(0) {
                        self.add_gathered(routine.layer, bytes);
                    } else if let Some(made) = layer_flows.made {
                        self.stops[made.result].bytes += bytes;
                    }
                }
            }
        }
    }

    /// Bytes that are copied into a layer's windows. Where its input joins several tensors, each gets
    /// a share by its channels.
    fn add_gathered(&mut self, layer: LayerId, bytes: u64) {
        let flows = &self.program.flows;
        let source = &self.network[layer].sources[0];
        let up_to = |channel: usize| bytes * channel as u64 / source.shape.c as u64;
        for (part, arrival) in source.parts.iter().zip(&flows.layers[layer].operands[0]) {
            let share = up_to(part.at + part.channels.len()) - up_to(part.at);
            if let Some(edge) = arrival.windows {
                self.stops[flows.edges[edge].to].bytes += share;
            }
        }
    }

    /// One copy leaves global memory, and all the copies reach their cores and crossbars.
    fn add_weights(&mut self, mapping: &Mapping) {
        let mut all_copies = BTreeMap::<FlowTensor, u64>::new();
        let mut seen = FxHashSet::default();
        for group in self.program.plan.groups.iter().flatten() {
            let tensor = FlowTensor {
                layer: mapping.residents[group.resident].owner,
                kind: FlowTensorKind::Weights,
            };
            let bytes = ((group.rows.len() * group.columns) as u64 * u64::from(group.weight_bits))
                .div_ceil(8);
            *all_copies.entry(tensor).or_default() += bytes;
            let one_copy = self.sizes.entry(tensor).or_default();
            if seen.insert(group) {
                *one_copy += bytes;
            }
        }
        for (id, at) in self.program.flows.stops.iter_enumerated() {
            if let Some(&copies) = all_copies.get(&at.tensor) {
                self.stops[id].bytes =
                    if at.stop.kind == BufferKind::Ddr { self.sizes[&at.tensor] } else { copies };
            }
        }
    }

    fn tensor(&self, tensor: FlowTensor, stops: &[StopId]) -> Tensor {
        let stop = |&id: &StopId| {
            let at = self.program.flows.stops[id].stop;
            let entry = &self.stops[id];
            Stop {
                level: at.kind.level().into(),
                buffer: at.kind.buffer().into(),
                bytes: entry.bytes,
                noc_bytes: entry.over_mesh,
                layer: at.layer.map(LayerId::index),
                from: entry.from.iter().filter_map(|from| stops.binary_search(from).ok()).collect(),
                via: entry.via.iter().map(|transport| transport.name().into()).collect(),
            }
        };
        let bytes = match tensor.kind {
            FlowTensorKind::Result => {
                Some(self.network.result_bytes(&self.network[tensor.layer]) as u64)
            }
            _ => self.sizes.get(&tensor).copied(),
        };
        Tensor {
            name: tensor.name(self.network),
            layer: tensor.layer.index(),
            bytes,
            flow: stops.iter().map(stop).collect(),
        }
    }
}
