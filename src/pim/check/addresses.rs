//! Each buffer has its bytes of the scratchpad to itself, from its first use to its last.

use super::{Activity, broken};
use crate::pim::{BufferId, CallId, Location, Program, Slot, TaskId, Transfer, Work};
use pimc_base::Result;
use pimc_target::CoreId;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

/// For each buffer, the runs of its core from the first that uses it to the last.
type LiveRanges = FxHashMap<BufferId, RangeInclusive<usize>>;

/// The last buffer to have had some addresses.
struct Occupant {
    buffer: BufferId,
    end: u64,
    last_run: usize,
}

pub fn check(
    program: &Program,
    core: CoreId,
    activities: &[Activity],
    persistent: &[BufferId],
    capacity: u64,
) -> Result<()> {
    let mut live = LiveRanges::with_capacity_and_hasher(activities.len(), Default::default());
    live.extend(persistent.iter().map(|&buffer| (buffer, 0..=usize::MAX)));
    for Activity { call, runs } in activities {
        match program.plan.calls[*call].work {
            Work::Task(task) => check_bases(program, *call, task)?,
            Work::Transfer(transfer) => check_bounds(program, *call, transfer)?,
        }
        for one in program.plan.uses_on(*call, core) {
            let range = live.entry(one.location.buffer).or_insert(runs.clone());
            *range = *range.start().min(runs.start())..=*range.end().max(runs.end());
        }
    }
    check_disjoint(program, core, live, capacity)
}

/// Code generation takes a task's addresses from its routine's grids, and not from its buffers.
fn check_bases(program: &Program, call: CallId, task: TaskId) -> Result<()> {
    for (slot, base) in Slot::all().zip(program.bases(task)) {
        let own = program.plan.tasks[task].location(slot).map(|location| program.address(location));
        if slot != Slot::Groups && base != own.transpose()?.map(i64::from) {
            return Err(broken(format!("the grid of {slot} misses the buffer of {call}")));
        }
    }
    Ok(())
}

fn check_bounds(program: &Program, call: CallId, transfer: Transfer) -> Result<()> {
    let pattern = &program.plan.patterns[transfer.pattern];
    let last = pattern.chunk(pattern.len() - 1);
    for (side, start) in [(transfer.movement.from(), last.from), (transfer.movement.to(), last.to)]
    {
        if let Some(Location { buffer, offset, .. }) = side
            && (offset + start + last.bytes) as usize > program.plan.buffers[buffer].bytes
        {
            return Err(broken(format!("{call} overruns {buffer}")));
        }
    }
    Ok(())
}

/// Takes the buffers in the order in which they come to life. Each evicts the last occupants of its
/// addresses, which must be dead by then.
fn check_disjoint(program: &Program, core: CoreId, live: LiveRanges, capacity: u64) -> Result<()> {
    let mut live = Vec::from_iter(live);
    live.sort_unstable_by_key(|(buffer, runs)| (*runs.start(), *buffer));
    // By first byte.
    let mut occupants = BTreeMap::<u64, Occupant>::new();
    for (buffer, runs) in live {
        let start = u64::from(program.address(program.plan.start_of(buffer))?);
        let end = start + program.plan.buffers[buffer].bytes as u64;
        if end > capacity {
            return Err(broken(format!("{buffer} overruns the scratchpad of {core}")));
        }
        while let Some((&other_start, other)) = occupants.range(..end).next_back()
            && other.end > start
        {
            if other.last_run >= *runs.start() {
                let address = start.max(other_start);
                let other = other.buffer;
                return Err(broken(format!("{buffer} and {other} overlap on {core} at {address}")));
            }
            occupants.remove(&other_start);
        }
        occupants.insert(start, Occupant { buffer, end, last_run: *runs.end() });
    }
    Ok(())
}
