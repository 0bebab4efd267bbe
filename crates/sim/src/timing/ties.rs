//! The order in which pimsim-nn serves cores that reach global memory in the same instant.
//!
//! Most programs open with a load on many cores at once, and which is served first can shift a short
//! run by a tenth. pimsim-nn has no rule for it. Its SystemC kernel keeps the times at which processes
//! will wake in a binary heap, and equal times leave in an order that depends on all that has passed
//! through the heap, the ticks of the clock included.
//!
//! To agree with it, the opening of a run is simulated once with ties in the order of the cores. That
//! shows each op as the kernel sees it: a process that sleeps through its steps. Those sleeps and the
//! clock's ticks are then put through a heap like the kernel's, and the order in which messages leave it
//! is their rank in the real run. The `strict` model needs none of this.

use super::decode::Decoded;
use super::record::{Cause, Moment, OpId, Recorder};
use super::{Ps, fabric};
use pimc_base::Result;
use pimc_target::isa::{Opcode, Unit};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// Later on, cores are out of step and seldom tie.
const OPENING_CYCLES: Ps = 256;

/// A rank for each arrival of the opening, by its time and its core.
#[derive(Default)]
pub struct TieOrder(FxHashMap<(Ps, u32), u32>);

impl TieOrder {
    pub fn of_pimsim_nn(decoded: &Decoded) -> Result<Self> {
        // pimsim-nn has one clock for all cores.
        let cycle = decoded.target.plain_core().costs().cycle().ps();
        let end = OPENING_CYCLES * cycle;
        let mut opening = Opening { decoded, end, processes: BTreeMap::new() };
        fabric::simulate(decoded, 1, &mut opening)?;
        let mut processes = Vec::from_iter(opening.processes.into_values());
        // Within an instant, cores start their ops in the order of their numbers. A message must
        // first be handed to the core's switch, so those come last.
        processes.sort_by_key(|process| (process.start, process.wakes[0].1 == Cause::Mesh));
        Ok(Self(wake_order(&processes, cycle, end)))
    }

    /// The lowest is served first. Arrivals of one rank go by the numbers of their cores.
    pub fn rank(&self, arrival: Ps, core: u32) -> u32 {
        self.0.get(&(arrival, core)).copied().unwrap_or(0)
    }
}

/// An op, as the kernel sees it.
#[derive(Default)]
struct Process {
    core: u32,
    start: Ps,
    /// The end of each of its sleeps, and what it slept for.
    wakes: Vec<(Ps, Cause)>,
}

/// Collects the ops that start before `end`, by core and op.
struct Opening<'a> {
    decoded: &'a Decoded<'a>,
    end: Ps,
    processes: BTreeMap<(u32, u32), Process>,
}

impl Recorder for Opening<'_> {
    type Mark = ();

    fn step(&mut self, id: OpId, cause: Cause, start: Moment<()>, length: Ps) -> Moment<()> {
        let done = start.plus(length);
        let key = (id.core, id.op);
        let op = self.decoded.resolve(id);
        // An op's start is known only at its end, but a core starts at most one in a cycle.
        if id.op < OPENING_CYCLES as u32 && op.opcode != Opcode::Recv {
            let wakes = &mut self.processes.entry(key).or_default().wakes;
            // A unit that computes sleeps through its read and its computation at once.
            if op.unit != Unit::Transfer && wakes.len() == 1 && cause != Cause::Scratchpad {
                wakes.clear();
            }
            wakes.push((done.at, cause));
        }
        done
    }

    fn ran(&mut self, id: OpId, start: Ps, _end: Ps) {
        let key = (id.core, id.op);
        if start >= self.end {
            self.processes.remove(&key);
        } else if let Some(process) = self.processes.get_mut(&key) {
            process.core = id.core;
            process.start = start;
        }
    }
}

#[derive(Clone, Copy)]
enum Sleeper {
    Clock,
    /// A process, and which of its sleeps it is in.
    Op {
        process: usize,
        sleep: usize,
    },
}

/// `processes` are in the order in which they start.
fn wake_order(processes: &[Process], cycle: Ps, end: Ps) -> FxHashMap<(Ps, u32), u32> {
    let mut ranks = FxHashMap::default();
    let mut heap = KernelHeap::default();
    let sleep = |heap: &mut KernelHeap, process: usize, sleep: usize| {
        if let Some(&(wake, _)) = processes[process].wakes.get(sleep) {
            heap.push(wake, Sleeper::Op { process, sleep });
        }
    };
    let mut unstarted = (0..processes.len()).peekable();
    heap.push(cycle, Sleeper::Clock);
    while let Some(now) = heap.earliest().filter(|&now| now < end) {
        // All who wake in an instant leave the heap before any of them runs.
        let woken = Vec::from_iter(std::iter::from_fn(|| heap.pop_at(now)));
        for sleeper in woken {
            match sleeper {
                Sleeper::Clock => heap.push(now + cycle, Sleeper::Clock),
                Sleeper::Op { process, sleep: ended } => {
                    let Process { core, wakes, .. } = &processes[process];
                    if wakes[ended].1 == Cause::Mesh {
                        ranks.insert((now, *core), ranks.len() as u32);
                    }
                    sleep(&mut heap, process, ended + 1);
                }
            }
        }
        while let Some(process) = unstarted.next_if(|&next| processes[next].start <= now) {
            sleep(&mut heap, process, 0);
        }
    }
    ranks
}

/// The textbook heap, which moves an entry only past a strictly later one. The standard library's
/// would leave equal times in another order.
#[derive(Default)]
struct KernelHeap(Vec<(Ps, Sleeper)>);

impl KernelHeap {
    fn earliest(&self) -> Option<Ps> {
        self.0.first().map(|&(time, _)| time)
    }

    fn push(&mut self, time: Ps, sleeper: Sleeper) {
        let mut at = self.0.len();
        self.0.push((time, sleeper));
        while at > 0 && self.0[(at - 1) / 2].0 > time {
            self.0.swap(at, (at - 1) / 2);
            at = (at - 1) / 2;
        }
    }

    fn pop_at(&mut self, now: Ps) -> Option<Sleeper> {
        self.earliest().filter(|&time| time == now)?;
        let (_, sleeper) = self.0.swap_remove(0);
        let mut at = 0;
        loop {
            let parent_and_children =
                [at, 2 * at + 1, 2 * at + 2].into_iter().filter(|&one| one < self.0.len());
            match parent_and_children.min_by_key(|&one| self.0[one].0) {
                Some(child) if child != at => {
                    self.0.swap(at, child);
                    at = child;
                }
                _ => return Some(sleeper),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each process sleeps once, on the mesh, from time 0.
    fn order(wakes: &[Ps]) -> Vec<u32> {
        let process = |(core, &wake)| Process { core, start: 0, wakes: vec![(wake, Cause::Mesh)] };
        let ranks = wake_order(&Vec::from_iter((0..).zip(wakes).map(process)), 100, 200);
        let mut ranked = Vec::from_iter(ranks);
        ranked.sort_by_key(|&(_, rank)| rank);
        ranked.into_iter().map(|((_, core), _)| core).collect()
    }

    #[test]
    fn different_times_wake_in_their_order() {
        assert_eq!(order(&[150, 110, 190, 130, 250]), [1, 3, 0, 2]);
    }

    /// With the clock's next tick, the heap is [0, 2, 1, clock, 3]. Each pop moves the last entry
    /// to the root, where only the clock sinks: [3, 2, 1, clock], [2, clock, 1], [1, clock].
    #[test]
    fn equal_times_wake_in_the_order_of_a_textbook_heap() {
        assert_eq!(order(&[150; 4]), [0, 3, 2, 1]);
    }
}
