//! The checker of reads after writes. Like that of regalloc2, it runs the program on symbols in
//! place of values: a byte holds "byte 96 of layer 3", or "padding", or nothing. Transfers move
//! symbols, and a task's operations turn those of its operands into those of its result.
//!
//! It proves that:
//! 1. every byte that an operation reads has been written, by then;
//! 2. what a task reads of an operand is the piece of the tensor, the padding or the constants that
//!    its tile needs, and what it multiplies by is its own slice of the weights;
//! 3. a task stays inside its buffers, writes all of its result, and writes no operand;
//! 4. two operations of a task that touch one byte, of which one writes, keep the routine's order;
//! 5. a byte of a result is seen by others only after its last write;
//! 6. no transfer overwrites a byte, except to update a state;
//! 7. every output and every new state is the tensor that the network says, and is whole;
//! 8. a core reloads only what it has spilled itself, so cores cannot race in global memory.
//!
//! There is one exception to the first. A spill moves a whole buffer, which may be partly filled, or
//! have gaps between the terms of a sum. It may carry those unwritten bytes, since they come back
//! unwritten, and so whatever computed on them would still be caught. The instruction set forbids
//! an instruction that carries nothing else. Padding needs no exception, since a fill writes it.
//!
//! The arithmetic inside a kernel is not checked here: `--verify` compares the values.
//!
//! Three things keep it quick. Memories are runs of bytes ([`intervals`]). Each routine is
//! interpreted once, and not once for each task ([`routine`]). And since the structural check has
//! proved that live buffers are disjoint, each buffer is a memory of its own that starts unwritten:
//! what an earlier buffer left at its address counts for nothing.

mod expected;
mod global;
mod intervals;
mod routine;
mod symbol;

use super::{broken, messages};
use crate::pim::plan::{JobId, RoutineId};
use crate::pim::{
    BufferId, CallId, Chunk, Location, Movement, OpRun, Persistent, Program, Slot, TaskId,
    Transfer, Unit, Work,
};
use crate::spatial::{Mapping, Network};
use expected::{Expected, job_fault};
use global::GlobalMemory;
use index_vec::{IndexVec, index_vec};
use pimc_base::{Error, Result};
use pimc_target::CoreId;
use rayon::prelude::*;
use routine::{EffectKind, OperationId, Summary};
use rustc_hash::FxHashMap;
use std::ops::Range;
use symbol::{Contents, Origin, Payload, Symbol};

struct Replay<'a> {
    program: &'a Program,
    expected: Expected<'a>,
    summaries: &'a IndexVec<RoutineId, Summary>,
    jobs: IndexVec<TaskId, Option<JobId>>,
    buffers: IndexVec<BufferId, Contents>,
    /// The uses of each buffer by calls that have yet to end. After the last, it is forgotten.
    uses_left: IndexVec<BufferId, u32>,
    next_states: FxHashMap<BufferId, Contents>,
    global: GlobalMemory,
    open_tasks: IndexVec<TaskId, Option<Box<OpenTask>>>,
    /// For each transfer, how many of its instructions have run.
    moved: IndexVec<CallId, u32>,
    /// Of the current instruction.
    payload: Payload,
}

struct OpenTask {
    /// By the index of the slot: what it should hold,
    expected: Vec<Contents>,
    /// and the end of its leading bytes that are known to, which no transfer can change any more.
    verified: Vec<usize>,
    /// For each unit, the operations that have run, and their effects.
    done: [u32; Unit::ALL.len()],
    effects_done: [usize; Unit::ALL.len()],
}

pub fn check(program: &Program, network: &Network, mapping: &Mapping) -> Result<()> {
    let routines = program.plan.routines.raw.par_iter().enumerate();
    let summaries: Vec<_> =
        routines.map(|(id, routine)| routine::summarize(RoutineId::new(id), routine)).collect();
    let summaries = summaries.into_iter().collect::<Result<_>>()?;
    let mut replay = Replay::new(program, network, mapping, &summaries)?;
    messages::in_global_order(program, |core, op_run| replay.execute(core, op_run))?;
    replay.global.check_outputs_are_whole()
}

impl<'a> Replay<'a> {
    fn new(
        program: &'a Program,
        network: &'a Network,
        mapping: &'a Mapping,
        summaries: &'a IndexVec<RoutineId, Summary>,
    ) -> Result<Self> {
        let plan = &program.plan;
        let expected = Expected::new(network, mapping, plan)?;
        let mut replay = Self {
            program,
            summaries,
            jobs: index_vec![None; plan.tasks.len()],
            buffers: index_vec![Contents::default(); plan.buffers.len()],
            uses_left: index_vec![0; plan.buffers.len()],
            next_states: expected.next_states(),
            global: GlobalMemory::new(network, plan, expected.outputs()),
            open_tasks: plan.tasks.iter().map(|_| None).collect(),
            moved: index_vec![0; plan.calls.len()],
            payload: Payload::default(),
            expected,
        };
        for (id, job) in plan.jobs.iter_enumerated() {
            if let Some(Work::Task(task)) = job.call.map(|call| plan.calls[call].work) {
                replay.jobs[task] = Some(id);
            } else if let Some(buffer) = job.result
                && let Some(Persistent::State(_) | Persistent::Context(_)) =
                    plan.buffers[buffer].persistent
            {
                replay.buffers[buffer] = replay.expected.result(id);
            }
        }
        for (buffer, contents) in plan.buffers.iter().zip(&mut replay.buffers) {
            if let Some(Persistent::Constants { address }) = buffer.persistent {
                contents.set(0..buffer.bytes, Symbol::new(Origin::Global, address as usize, 0));
            }
        }
        for call in plan.calls.indices() {
            plan.uses(call).for_each(|one| replay.uses_left[one.location.buffer] += 1);
        }
        Ok(replay)
    }

    fn execute(&mut self, core: CoreId, op_run: OpRun) -> Result<()> {
        let plan = &self.program.plan;
        let has_ended = match plan.calls[op_run.call].work {
            Work::Task(task) => self.compute(task, op_run)?,
            Work::Transfer(transfer) => self.transfer(core, transfer, op_run)?,
        };
        if has_ended {
            for one in plan.uses(op_run.call) {
                self.uses_left[one.location.buffer] -= 1;
                if self.uses_left[one.location.buffer] == 0 {
                    self.buffers[one.location.buffer] = Contents::default();
                }
            }
        }
        Ok(())
    }

    /// Says whether the task has ended.
    fn compute(&mut self, id: TaskId, op_run: OpRun) -> Result<bool> {
        let task = &self.program.plan.tasks[id];
        let summary = &self.summaries[task.routine];
        let mut open = match self.open_tasks[id].take() {
            Some(open) => open,
            None => Box::new(self.open(id, op_run.call)?),
        };
        let unit = op_run.unit as usize;
        open.done[unit] += u32::from(op_run.count);
        while let Some(effect) = summary.effects[unit].get(open.effects_done[unit])
            && effect.operation < open.done[unit]
        {
            let operation = OperationId { unit: op_run.unit, index: effect.operation };
            self.apply(id, &mut open, operation, &effect.kind)
                .map_err(|what| self.task_fault(id, op_run.call, operation, &what))?;
            open.effects_done[unit] += 1;
        }
        let has_ended = open.done.iter().map(|&n| u64::from(n)).sum::<u64>() == summary.operations;
        if !has_ended {
            self.open_tasks[id] = Some(open);
        }
        Ok(has_ended)
    }

    /// Checks that a task's routine suits its buffers and its array groups.
    fn open(&self, id: TaskId, call: CallId) -> Result<OpenTask> {
        let plan = &self.program.plan;
        let task = &plan.tasks[id];
        let summary = &self.summaries[task.routine];
        let job_id = self.jobs[id].ok_or_else(|| broken(format!("{call} belongs to no job")))?;
        let job = &plan.jobs[job_id];
        let expected = self.expected.slots(job_id, task)?;

        let result_bytes =
            expected[Slot::Result.index()].filled().last().map_or(0, |run| run.0.end);
        if summary.result_bytes != result_bytes {
            let written = summary.result_bytes;
            return Err(job_fault(job, &format!("writes {written} of {result_bytes} bytes")));
        }
        for (slot, bytes) in [(Slot::Result, result_bytes), (Slot::Scratch, summary.scratch_bytes)]
        {
            let room =
                |location: Location| plan.buffers[location.buffer].bytes - location.offset as usize;
            if bytes > task.location(slot).map_or(0, room) {
                return Err(job_fault(job, &format!("overruns its {slot} buffer")));
            }
        }
        let own = self.expected.slice_of(job, task);
        for index in task.first_group..task.first_group + summary.groups {
            let group = plan.groups[task.core].get(index);
            if group.is_none_or(|group| Some((group.resident, &group.slice)) != own) {
                return Err(job_fault(job, &format!("does not find its weights in group {index}")));
            }
        }
        let start =
            |location: &Option<Location>| location.map_or(0, |location| location.offset as usize);
        Ok(OpenTask {
            expected,
            verified: task.slots.iter().map(start).collect(),
            done: Default::default(),
            effects_done: Default::default(),
        })
    }

    #[inline]
    fn apply(
        &mut self,
        id: TaskId,
        open: &mut OpenTask,
        operation: OperationId,
        effect: &EffectKind,
    ) -> Result<(), String> {
        let task = &self.program.plan.tasks[id];
        let spot_of =
            |slot: Slot| task.location(slot).ok_or_else(|| format!("its task has no {slot}"));
        match *effect {
            EffectKind::Follows(other) if open.done[other.unit as usize] > other.index => {}
            EffectKind::Follows(other) => return Err(self.out_of_order(id, operation, other)),
            EffectKind::Reads(slot, ref bytes) => {
                let location = spot_of(slot)?;
                let bytes = (location.offset + bytes.start) as usize
                    ..(location.offset + bytes.end) as usize;
                if bytes.end > open.verified[slot.index()] {
                    self.verify(open, slot, location.buffer, bytes)?;
                }
            }
            EffectKind::Completes(ref bytes) => {
                let location = spot_of(Slot::Result)?;
                let start = location.offset as usize;
                let bytes = bytes.start as usize..bytes.end as usize;
                for (run, symbol) in open.expected[Slot::Result.index()].runs(bytes) {
                    let placed = start + run.start..start + run.end;
                    self.buffers[location.buffer].set(placed, symbol.moved(0, start));
                }
            }
        }
        Ok(())
    }

    /// Checks a read of `bytes` of the buffer of a slot.
    fn verify(
        &self,
        open: &mut OpenTask,
        slot: Slot,
        buffer: BufferId,
        bytes: Range<usize>,
    ) -> Result<(), String> {
        let actual = &self.buffers[buffer];
        let Some(expected) = open.expected.get(slot.index()) else {
            return Err(format!("reads {slot}, which its tile does not need"));
        };
        // As a rule all that comes before has arrived too, and later reads then need no look.
        let verified = &mut open.verified[slot.index()];
        *verified = agree_until(actual, expected, *verified..usize::MAX);
        let at = agree_until(actual, expected, bytes.start.max(*verified)..bytes.end);
        if at >= bytes.end {
            return Ok(());
        }
        let place = self.place(buffer, at);
        let found = actual.run_at(at).0;
        let wanted = expected.run_at(at).0;
        Err(if !wanted.is_written() {
            format!("reads {place}, which is no part of {slot}")
        } else if !found.is_written() {
            format!("reads {place} before {} is written there", wanted.describe(at))
        } else {
            format!(
                "reads {place}, which holds {} and not {}",
                found.describe(at),
                wanted.describe(at)
            )
        })
    }

    /// Says whether the transfer has ended.
    fn transfer(&mut self, core: CoreId, transfer: Transfer, op_run: OpRun) -> Result<bool> {
        let OpRun { call, count, .. } = op_run;
        let pattern = &self.program.plan.patterns[transfer.pattern];
        let first = self.moved[call] as usize;
        self.moved[call] += u32::from(count);
        for index in first..self.moved[call] as usize {
            let chunk = pattern.chunk(index);
            let fault = |core: CoreId, what: String| {
                let transport = transfer.movement.transport().name();
                broken(format!("{core}, {call}, {transport} operation {index}: {what}"))
            };
            let receiver = transfer.movement.to().map_or(core, |to| to.core);
            self.read_payload(transfer.movement, chunk)
                .map_err(|what| fault(transfer.movement.core(), what))?;
            self.write_payload(transfer.movement, chunk).map_err(|what| fault(receiver, what))?;
        }
        Ok(self.moved[call] as usize == pattern.len())
    }

    /// Reads the payload of one instruction.
    #[inline]
    fn read_payload(&mut self, movement: Movement, chunk: Chunk) -> Result<(), String> {
        let start = chunk.from as usize + movement.from().map_or(0, |from| from.offset as usize);
        let bytes = start..start + chunk.bytes as usize;
        self.payload.clear();
        match movement {
            Movement::Fill { byte, .. } => self.payload.push(bytes, Origin::Padding(byte).into()),
            Movement::Load { address, to } => {
                let bytes = address as usize + bytes.start..address as usize + bytes.end;
                self.global.load(to.core, bytes, &mut self.payload)?;
            }
            Movement::Copy { from, .. }
            | Movement::Mesh { from, .. }
            | Movement::Store { from, .. } => {
                self.payload.read(&self.buffers[from.buffer], bytes);
            }
        }
        let Some(gap) = self.payload.first_gap() else { return Ok(()) };
        let address = match movement {
            Movement::Load { address, .. } | Movement::Store { address, .. } => {
                Some(address as usize)
            }
            _ => None,
        };
        if address.is_some_and(|at| self.global.is_spill(at)) && !self.payload.is_only_gaps() {
            return Ok(());
        }
        let place = match movement.from() {
            Some(from) => self.place(from.buffer, start + gap),
            None => format!("global address {}", address.unwrap_or(0) + start + gap),
        };
        Err(format!("reads {place}, which nothing has written"))
    }

    /// Writes the payload of one instruction.
    #[inline]
    fn write_payload(&mut self, movement: Movement, chunk: Chunk) -> Result<(), String> {
        let from = |start: usize| start..start + chunk.bytes as usize;
        let to = match movement {
            Movement::Store { from: Location { core, .. }, address } => {
                let bytes = from(address as usize + chunk.to as usize);
                return self.global.store(core, bytes, &self.payload);
            }
            Movement::Copy { to, .. } | Movement::Mesh { to, .. } => to,
            Movement::Load { to, .. } | Movement::Fill { to, .. } => to,
        };
        let bytes = from((to.offset + chunk.to) as usize);
        if let Some(next) = self.next_states.get(&to.buffer) {
            compare(&self.payload, bytes.start, next, |at| self.place(to.buffer, at))?;
        } else if let Some((run, old)) =
            self.buffers[to.buffer].runs(bytes.clone()).find(|(_, old)| old.is_written())
        {
            let place = self.place(to.buffer, run.start);
            return Err(format!("overwrites {} at {place}", old.describe(run.start)));
        }
        for (run, symbol) in self.payload.placed_at(bytes.start) {
            self.buffers[to.buffer].set(run, symbol);
        }
        Ok(())
    }

    /// A byte of a buffer, in words.
    #[cold]
    fn place(&self, buffer: BufferId, offset: usize) -> String {
        match self.program.schedule.addresses[buffer] {
            Some(start) => format!("address {} ({buffer}+{offset})", start as usize + offset),
            None => format!("{buffer}+{offset}"),
        }
    }

    #[cold]
    fn task_fault(&self, task: TaskId, call: CallId, operation: OperationId, what: &str) -> Error {
        let core = self.program.plan.tasks[task].core;
        broken(format!("{core}, {call}, {}: {what}", self.name(task, operation)))
    }

    #[cold]
    fn name(&self, task: TaskId, operation: OperationId) -> String {
        let instance = routine::find(self.program.routine(task), operation);
        let text = instance.map_or(String::new(), |instance| format!(" `{}`", instance.op));
        format!("{:?} operation {}", operation.unit, operation.index).to_lowercase() + &text
    }

    /// Says how `late`, which should have run before `early`, bears on it.
    #[cold]
    fn out_of_order(&self, task: TaskId, early: OperationId, late: OperationId) -> String {
        let footprints =
            |id| routine::find(self.program.routine(task), id).map(routine::footprints);
        let name = self.name(task, late);
        let shared = |a: &routine::Footprint, b: &routine::Footprint| {
            let first = a.bytes.start.max(b.bytes.start);
            let is_shared = a.slot == b.slot && first < a.bytes.end.min(b.bytes.end);
            let location = self.program.plan.tasks[task].location(a.slot).filter(|_| is_shared)?;
            Some(self.place(location.buffer, location.offset as usize + first))
        };
        if let Some(((write, reads), (its_write, its_reads))) =
            footprints(early).zip(footprints(late))
        {
            if let Some(place) = reads.iter().find_map(|read| shared(read, &its_write)) {
                return format!("reads {place} before {name} has written it");
            }
            if let Some(place) =
                its_reads.iter().chain([&its_write]).find_map(|its| shared(&write, its))
            {
                return format!("writes {place} before {name} has used it");
            }
        }
        format!("runs before {name}")
    }
}

/// The first of `bytes` at which `actual` is unwritten or is not `expected`, or else their end.
#[inline]
fn agree_until(actual: &Contents, expected: &Contents, bytes: Range<usize>) -> usize {
    let mut agreed = bytes.start;
    // Equal symbols are one run, so where two memories agree, they have the same runs.
    for ((own, found), (other, wanted)) in actual.runs(bytes.clone()).zip(expected.runs(bytes)) {
        if found != wanted || !found.is_written() {
            break;
        }
        agreed = own.end.min(other.end);
        if own.end != other.end {
            break;
        }
    }
    agreed
}

/// Checks that a payload is what a memory should hold from `start` on.
fn compare(
    payload: &Payload,
    start: usize,
    expected: &Contents,
    place: impl Fn(usize) -> String,
) -> Result<(), String> {
    for (bytes, found) in payload.placed_at(start) {
        if let Some((run, wanted)) = expected.runs(bytes).find(|(_, wanted)| *wanted != found) {
            let [found, wanted] = [found, wanted].map(|symbol| symbol.describe(run.start));
            return Err(format!("writes {found} to {}, where {wanted} belongs", place(run.start)));
        }
    }
    Ok(())
}
