//! The program checker. It replays each core's order, and shares no logic with the scheduler or the
//! allocator. It proves that:
//! - every operation of every step runs once, on the core that it belongs to;
//! - buffers lie inside the scratchpad, and no two that are live overlap;
//! - every transfer stays inside its buffers, and every kernel is given its own buffers' addresses;
//! - the two sides of every message pair up, in one order over the whole chip;
//! - each state is overwritten once, after all that reads it, and resident constants never are.

mod lasting;

use super::plan::BufferId;
use super::{Burst, CallId, Carry, Program, Slot, Unit, Work};
use index_vec::IndexVec;
use pimc_base::{Error, Result};
use pimc_target::CoreId;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, VecDeque};
use std::ops::{Range, RangeInclusive};

type Counts = [u64; Unit::ALL.len()];

/// The bursts of a core from the first that uses a buffer to the last.
struct Life {
    buffer: BufferId,
    bursts: RangeInclusive<usize>,
    bytes: Range<u64>,
}

/// A call's bursts on one core.
struct Seen {
    counts: Counts,
    bursts: RangeInclusive<usize>,
}

struct Tenant {
    buffer: BufferId,
    end: u64,
    last_burst: usize,
}

impl Program {
    pub fn check(&self, capacity: u64) -> Result<()> {
        let mut owned: IndexVec<CoreId, Vec<CallId>> =
            self.schedule.orders.iter().map(|_| vec![]).collect();
        for call in self.plan.calls.indices() {
            self.plan.cores(call).for_each(|core| owned[core].push(call));
        }
        let steps: Vec<Counts> = self
            .plan
            .routines
            .iter()
            .map(|routine| {
                let on = |unit| {
                    routine.kernels.iter().map(move |k| {
                        k.steps * k.body.iter().filter(|op| op.unit() == unit).count()
                    })
                };
                Unit::ALL.map(|unit| on(unit).sum::<usize>() as u64)
            })
            .collect();
        self.check_runs()?;
        let lasting = self.lasting_by_core();
        let check = |(core, calls): (usize, &Vec<CallId>)| {
            let (core, seen) = (CoreId::new(core), self.replay(CoreId::new(core)));
            self.check_counts(core, calls, &seen, &steps)?;
            self.check_overwrites(core, calls, &seen, &lasting[core])?;
            let for_good = lasting[core].iter().map(|&buffer| self.whole_life(buffer));
            check_disjoint(
                core,
                self.lives(core, calls, &seen, for_good.collect::<Result<_>>()?)?,
                capacity,
            )
        };
        // Collected whole, so that the error is the first core's whatever the thread count.
        let outcomes: Vec<Result<()>> = owned.raw.par_iter().enumerate().map(check).collect();
        outcomes.into_iter().collect::<Result<()>>()?;
        self.check_messages()
    }

    /// A routine's runs take each kernel's steps in order, and leave none.
    fn check_runs(&self) -> Result<()> {
        for (id, routine) in self.plan.routines.iter_enumerated() {
            let mut done = vec![0; routine.kernels.len()];
            let in_turn = routine.runs.iter().all(|run| {
                std::mem::replace(&mut done[run.kernel.index()], run.steps.end) == run.steps.start
            });
            if !in_turn || !routine.kernels.iter().map(|kernel| kernel.steps).eq(done) {
                return broken(format!("{id} does not run each of its steps once"));
            }
        }
        Ok(())
    }

    fn replay(&self, core: CoreId) -> FxHashMap<CallId, Seen> {
        let mut seen = FxHashMap::<CallId, Seen>::default();
        for (index, burst) in self.schedule.orders[core].iter().enumerate() {
            let call = seen
                .entry(burst.call)
                .or_insert(Seen { counts: Counts::default(), bursts: index..=index });
            call.counts[burst.unit as usize] += u64::from(burst.count);
            call.bursts = *call.bursts.start()..=index;
        }
        seen
    }

    fn check_counts(
        &self,
        core: CoreId,
        calls: &[CallId],
        seen: &FxHashMap<CallId, Seen>,
        steps: &[Counts],
    ) -> Result<()> {
        if seen.len() > calls.len() {
            return broken(format!("{core} runs a call of another core"));
        }
        for call in calls {
            let expected = match self.plan.calls[*call].work {
                Work::Task(task) => steps[self.plan.tasks[task].routine.index()],
                Work::Transfer(transfer) => {
                    let stretches = self.plan.patterns[transfer.pattern].len() as u64;
                    Unit::ALL.map(|unit| if unit == Unit::Transfer { stretches } else { 0 })
                }
            };
            if seen.get(call).map(|seen| seen.counts) != Some(expected) {
                return broken(format!("{core} does not run each operation of {call} once"));
            }
        }
        Ok(())
    }

    fn lives(
        &self,
        core: CoreId,
        calls: &[CallId],
        seen: &FxHashMap<CallId, Seen>,
        lasting: Vec<Life>,
    ) -> Result<Vec<Life>> {
        let mut lives = FxHashMap::from_iter(lasting.into_iter().map(|life| (life.buffer, life)));
        for call in calls {
            self.check_operands(*call)?;
            let bursts = &seen[call].bursts;
            for spot in self.plan.uses_on(*call, core).map(|one| one.spot) {
                let start = u64::from(self.address(spot)? - spot.offset);
                let bytes = start..start + self.plan.buffers[spot.buffer].bytes as u64;
                let life = lives.entry(spot.buffer).or_insert(Life {
                    buffer: spot.buffer,
                    bursts: bursts.clone(),
                    bytes,
                });
                life.bursts =
                    *life.bursts.start().min(bursts.start())..=*life.bursts.end().max(bursts.end());
            }
        }
        Ok(lives.into_values().collect())
    }

    fn check_operands(&self, call: CallId) -> Result<()> {
        match self.plan.calls[call].work {
            Work::Task(id) => {
                for (slot, base) in
                    Slot::all().zip(self.bases(id)).filter(|(slot, _)| *slot != Slot::Groups)
                {
                    let own = self.plan.tasks[id]
                        .spot(slot)
                        .map(|spot| self.address(spot))
                        .transpose()?;
                    if base != own.map(i64::from) {
                        return broken(format!("the grid of {slot} misses the buffer of {call}"));
                    }
                }
            }
            Work::Transfer(transfer) => {
                let pattern = &self.plan.patterns[transfer.pattern];
                let last = pattern.stretch(pattern.len() - 1);
                for (spot, reach) in
                    [(transfer.carry.from(), last.from), (transfer.carry.to(), last.to)]
                {
                    let end =
                        spot.map(|spot| (spot.buffer, (spot.offset + reach + last.bytes) as usize));
                    if let Some((buffer, _)) =
                        end.filter(|&(buffer, end)| end > self.plan.buffers[buffer].bytes)
                    {
                        return broken(format!("{call} overruns {buffer}"));
                    }
                }
            }
        }
        Ok(())
    }

    /// Takes away any message that is next on both of its cores, until none is left.
    fn check_messages(&self) -> Result<()> {
        let is_message = |burst: &&Burst| {
            self.plan.calls[burst.call]
                .transfer()
                .is_some_and(|t| matches!(t.carry, Carry::Mesh { .. }))
        };
        let messages = |order: &Vec<Burst>| order.iter().filter(is_message).copied().collect();
        let mut left: IndexVec<CoreId, VecDeque<Burst>> =
            self.schedule.orders.iter().map(messages).collect();
        let mut to_try: Vec<CoreId> = left.indices().collect();
        while let Some(core) = to_try.pop() {
            let Some(&own) = left[core].front() else { continue };
            let Some(peer) = self.plan.cores(own.call).find(|&other| other != core) else {
                continue;
            };
            let Some(&theirs) = left[peer].front().filter(|theirs| theirs.call == own.call) else {
                continue;
            };
            for side in [core, peer] {
                left[side][0].count -= own.count.min(theirs.count);
                left[side].pop_front_if(|burst| burst.count == 0);
                to_try.push(side);
            }
        }
        match left.iter_enumerated().find_map(|(core, left)| Some((core, left.front()?.call))) {
            Some((core, call)) => broken(format!("{core} waits for ever at the message {call}")),
            None => Ok(()),
        }
    }
}

fn check_disjoint(core: CoreId, mut lives: Vec<Life>, capacity: u64) -> Result<()> {
    lives.sort_unstable_by_key(|life| (*life.bursts.start(), life.buffer));
    // The last buffers to have had each address, by their first byte.
    let mut tenants = BTreeMap::<u64, Tenant>::new();
    for Life { buffer, bursts, bytes } in lives {
        if bytes.end > capacity {
            return broken(format!("{buffer} overruns the scratchpad of {core}"));
        }
        while let Some((&start, other)) = tenants.range(..bytes.end).next_back()
            && other.end > bytes.start
        {
            if other.last_burst >= *bursts.start() {
                return broken(format!("{buffer} and {} overlap on {core}", other.buffer));
            }
            tenants.remove(&start);
        }
        tenants.insert(bytes.start, Tenant { buffer, end: bytes.end, last_burst: *bursts.end() });
    }
    Ok(())
}

fn broken(what: String) -> Result<()> {
    Err(Error::Internal(format!("program: {what}")))
}
