//! Passes on an operand that many jobs of a wave need.
//!
//! In a decoder's step, one short vector goes to every core of a layer. Its makers would send it to
//! each in turn, while all else waits. So a core that has it hands it to a neighbour, and the cores
//! that have it double in each round. Each job takes whichever way brings it soonest.

use super::builder::PlanBuilder;
use super::{Location, Movement, Pattern};
use crate::spatial::{Block, Read};
use pimc_base::Result;
use pimc_target::{CoreId, Operation, Target, Time};
use rustc_hash::FxHashMap;

/// The operands that the current wave has fetched, by their source and their blocks.
pub(super) type Relays = FxHashMap<(usize, Vec<Block>), Relay>;

/// Times count from when the operand's makers have it.
#[derive(Default)]
pub(super) struct Relay {
    holders: Vec<Holder>,
    /// When the makers have served the jobs that fetch from them.
    makers_free: Time,
}

struct Holder {
    at: Location,
    /// When it has the operand, and has passed it on as far as it has been asked to.
    free: Time,
}

/// What it takes a job to fetch an operand from its makers.
#[derive(Clone, Copy, Default)]
pub(super) struct DirectFetch {
    /// Its messages, one after another.
    all: Time,
    /// The longest of them, for which a maker can serve no other job.
    longest: Time,
}

impl DirectFetch {
    pub fn and(self, target: &Target, from: CoreId, to: CoreId, bytes: usize) -> Self {
        let own = message(target, from, to, bytes);
        Self { all: self.all + own, longest: self.longest.max(own) }
    }
}

impl PlanBuilder<'_> {
    /// The operand, if this core has it already or gets it soonest from one that has.
    pub(super) fn relayed(
        &mut self,
        core: CoreId,
        reads: &[Read],
        bytes: usize,
        direct: DirectFetch,
    ) -> Result<Option<Location>> {
        let Some(edge) = self.layer_flows().operands[reads[0].source][0].relay else {
            return Ok(None);
        };
        let target = self.context.target;
        let Some(relay) = self.relays.get_mut(&key(reads)) else { return Ok(None) };
        if let Some(own) = relay.holders.iter().find(|holder| holder.at.core == core) {
            return Ok(Some(own.at));
        }
        let arrival = |holder: &Holder| holder.free + message(target, holder.at.core, core, bytes);
        let Some(holder) = relay.holders.iter_mut().min_by_key(|holder| arrival(holder)) else {
            return Ok(None);
        };
        let free = arrival(holder);
        if free >= relay.makers_free + direct.all {
            return Ok(None);
        }
        holder.free = free;
        let from = holder.at;
        let buffer = self.buffer(core, bytes, self.flows.edges[edge].to);
        let to = self.plan.start_of(buffer);
        let element = self.context.network[self.layer].sources[reads[0].source].element;
        let pattern = Pattern::contiguous(bytes, self.context.network.bytes_of(element));
        self.transfer(edge, Movement::Mesh { from, to }, pattern)?;
        self.filled(buffer);
        self.relays.entry(key(reads)).or_default().holders.push(Holder { at: to, free });
        Ok(Some(to))
    }

    /// Notes an operand that a job has fetched from its makers.
    pub(super) fn offer(&mut self, reads: &[Read], at: Location, direct: DirectFetch) {
        if self.layer_flows().operands[reads[0].source][0].relay.is_some() {
            let relay = self.relays.entry(key(reads)).or_default();
            relay.holders.push(Holder { at, free: relay.makers_free + direct.all });
            relay.makers_free += direct.longest;
        }
    }
}

fn key(reads: &[Read]) -> (usize, Vec<Block>) {
    (reads[0].source, reads.iter().map(|read| read.block).collect())
}

fn message(target: &Target, from: CoreId, to: CoreId, bytes: usize) -> Time {
    let route = target.shared_costs().route(from, to);
    let write = target.core(to).costs().phases(Operation::Recv { bytes, route }).write;
    target.core(from).costs().alone(Operation::Send { bytes, route }) + write
}
