//! One core: in-order issue, its three units, and the scratchpad port that they share.
//!
//! An op issues once its unit is free, the reorder buffer has room, and the ops that it depends on have
//! ended. It then reads through the port, computes, and writes through the port. Stepping through cycles
//! would waste nearly all of them, so the core instead works out each op's time of issue as soon as the
//! ends of all that it waits for are known, however far ahead that is.
//!
//! The port alone cannot be booked ahead, since it serves the first comer, and a later op may come
//! first. So requests for it are queued, and the loop alternates: issue all that can be issued, then
//! serve the earliest request, which makes another end known. An end that is still unknown lies after a
//! request that is still queued, so nothing is ever issued into the past.
//!
//! A transfer that needs another core or global memory asks the [`Fabric`], and the core stops until it
//! is answered.

use super::class::Times;
use super::decode::{Decoded, Op, ResolvedOp};
use super::fabric::Fabric;
use super::record::{Cause, Moment, OpId, Recorder};
use super::{Ps, TimingModel};
use pimc_target::isa::{Opcode, Unit};

/// The state of one core in one run. `Mark` is what the [`Recorder`] attaches to each time.
pub struct CorePipeline<'a, Mark> {
    core: u32,
    ops: &'a [Op],
    dependencies: &'a [u16],
    instructions: u32,
    times: &'a [Times],
    model: TimingModel,
    cycle: Ps,
    rob_size: usize,
    /// Counted over all rounds.
    issued: usize,
    /// The ops of all rounds.
    total: usize,
    /// The index of the next op to issue.
    next: usize,
    last_issue: Moment<Mark>,
    /// When the ops that have left the reorder buffer had all ended.
    retired: Moment<Mark>,
    /// The latest ops, each in the *slot* of its serial number modulo the length.
    reorder_buffer: Vec<RobEntry<'a, Mark>>,
    /// For the port. The earliest is last.
    requests: Vec<PortRequest<Mark>>,
    port_free: Moment<Mark>,
    /// The clock edge on which each became free, or `None` while that is unknown.
    vector_free: Option<Moment<Mark>>,
    transfer_free: Option<Moment<Mark>>,
    groups_free: Vec<Option<Moment<Mark>>>,
    /// How long before a pipelined group is free the input of its next `mvmul` may be read.
    groups_read_ahead: Vec<Ps>,
    /// An `mvmul` passes through one latch, where it stays until its group is free.
    latch: Latch<Mark>,
    last_mvmul_end: Ps,
    /// The slot of the transfer that has stopped the core until the fabric answers.
    blocked_on: Option<usize>,
    /// That transfer is a `send` whose data has left.
    is_delivering: bool,
}

#[derive(Clone, Copy)]
struct RobEntry<'a, Mark> {
    op: ResolvedOp<'a>,
    start: Ps,
    /// A clock edge. The reorder buffer learns of it on the next.
    end: Option<Moment<Mark>>,
}

/// The one place in which an `mvmul` can wait for its group without holding up other instructions.
#[derive(Clone, Copy)]
enum Latch<Mark> {
    FreeFrom(Moment<Mark>),
    Holds { slot: usize, since: Moment<Mark> },
}

#[derive(Clone, Copy)]
struct PortRequest<Mark> {
    when: Moment<Mark>,
    purpose: PortUse,
    slot: u16,
}

/// Why an op wants the port. At equal times, they are served in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum PortUse {
    WriteResult,
    /// A transfer goes on, now that the fabric has answered.
    Answered,
    Start,
    StartMvmul,
}

/// Fetch and decode.
const FRONT_CYCLES: Ps = 2;

impl<'a, Mark: Copy + Default> CorePipeline<'a, Mark> {
    pub fn new(decoded: &'a Decoded, core: usize, rounds: usize) -> Self {
        let stream = &decoded.cores[core];
        let own = decoded.core(core);
        let cycle = own.costs().cycle().ps();
        let rob_size = own.rob_size();
        let zero = Moment::default();
        let first =
            (!stream.ops.is_empty()).then(|| decoded.resolve(OpId { core: core as u32, op: 0 }));
        let idle = first.map(|op| RobEntry { op, start: 0, end: Some(zero) });
        let slots = (rob_size + 1).next_power_of_two();
        Self {
            core: core as u32,
            ops: &stream.ops,
            dependencies: &stream.dependencies,
            instructions: stream.instructions as u32,
            times: &decoded.times,
            model: decoded.model,
            cycle,
            rob_size,
            issued: 0,
            total: stream.ops.len() * rounds,
            next: 0,
            last_issue: zero.plus(FRONT_CYCLES * cycle),
            retired: zero,
            reorder_buffer: idle.map_or(Vec::new(), |idle| vec![idle; slots]),
            requests: Vec::new(),
            port_free: zero,
            vector_free: Some(zero),
            transfer_free: Some(zero),
            groups_free: vec![Some(zero); decoded.programs.groups()[core].len()],
            groups_read_ahead: vec![0; decoded.programs.groups()[core].len()],
            latch: Latch::FreeFrom(zero),
            last_mvmul_end: 0,
            blocked_on: None,
            is_delivering: false,
        }
    }

    /// When the last op leaves the reorder buffer.
    pub fn end(&self) -> Moment<Mark> {
        let ends = self.reorder_buffer.iter().filter_map(|entry| entry.end);
        ends.map(|end| end.plus(self.cycle)).fold(Moment::default(), Moment::max)
    }

    /// Runs until the program ends or the core needs an answer that is not there yet.
    pub fn run<R: Recorder<Mark = Mark>>(&mut self, fabric: &mut Fabric<'a, R>) {
        loop {
            if let Some(slot) = self.blocked_on {
                let Some(when) = fabric.take_answer(self.core) else { return };
                self.blocked_on = None;
                let is_delivered = std::mem::take(&mut self.is_delivering);
                if is_delivered
                    || matches!(self.reorder_buffer[slot].op.opcode, Opcode::St | Opcode::Wait)
                {
                    self.finish(slot, when.plus(1), fabric.recorder);
                } else {
                    self.request(slot, when, PortUse::Answered);
                }
            }
            if self.try_issue(fabric).is_none() {
                let Some(request) = self.requests.pop() else { return };
                self.serve(request, fabric);
            }
        }
    }

    /// `None` if no op is left, or if the next waits for something whose end is unknown.
    #[inline]
    fn try_issue<R: Recorder<Mark = Mark>>(&mut self, fabric: &mut Fabric<'a, R>) -> Option<()> {
        if self.issued == self.total {
            return None;
        }
        let ops = self.ops;
        let cycle = self.cycle;
        let next_op = ops[self.next];
        // Each `?` below gives up on an end that is not known yet.
        let mut ready = match (next_op.unit, self.latch) {
            (Unit::Vector, _) => self.vector_free?.plus(cycle),
            (Unit::Transfer, _) => self.transfer_free?.plus(cycle),
            (_, Latch::FreeFrom(free)) => free,
            (_, Latch::Holds { .. }) => return None,
        };
        let mask = self.reorder_buffer.len() - 1;
        // Before the first op, a slot holds an end at time zero.
        let end_of = |back: usize| self.reorder_buffer[self.issued.wrapping_sub(back) & mask].end;
        let retired = self.retired.max(end_of(self.rob_size)?);
        let (first_dependency, instructions_since) = match self.next.checked_sub(1) {
            Some(before) => (ops[before].dependencies_end, next_op.pc - ops[before].pc),
            None if self.issued == 0 => (0, next_op.pc + 1),
            None => (0, self.instructions - ops.last()?.pc + next_op.pc),
        };
        // The reorder buffer learns of an end a cycle later, and the waiting op issues in the next.
        for &back in
            &self.dependencies[first_dependency as usize..next_op.dependencies_end as usize]
        {
            ready = ready.max(end_of(back.into())?.plus(2 * cycle));
        }
        // A full reorder buffer stalls scalar instructions too.
        let unstalled = self.last_issue.max(retired.plus(cycle));
        let arrival = unstalled.plus(Ps::from(instructions_since) * cycle);
        let issue = arrival.max(ready);
        if unstalled.at > self.last_issue.at {
            fabric.recorder.stalled(self.core, (next_op.pc + 1).saturating_sub(instructions_since));
        }
        if issue.at > arrival.at {
            fabric.recorder.stalled(self.core, next_op.pc);
        }

        let slot = self.issued & mask;
        debug_assert!(
            self.reorder_buffer[slot].end.is_some(),
            "a slot is reused after its op has ended"
        );
        let op =
            ResolvedOp::new(OpId { core: self.core, op: self.next as u32 }, next_op, self.times);
        self.reorder_buffer[slot] = RobEntry { op, start: issue.at, end: None };
        self.retired = retired;
        self.last_issue = issue;
        self.issued += 1;
        self.next = if self.next + 1 == ops.len() { 0 } else { self.next + 1 };
        self.start(slot, issue, fabric);
        Some(())
    }

    /// Hands an op that has issued to its unit.
    #[inline]
    fn start<R: Recorder<Mark = Mark>>(
        &mut self,
        slot: usize,
        now: Moment<Mark>,
        fabric: &mut Fabric<'a, R>,
    ) {
        let op = self.reorder_buffer[slot].op;
        match op.unit {
            Unit::Vector => {
                self.vector_free = None;
                return self.request(slot, now, PortUse::Start);
            }
            Unit::Transfer => self.transfer_free = None,
            _ => {
                self.latch = Latch::Holds { slot, since: now };
                return self.try_leaving_latch();
            }
        }
        match op.opcode {
            Opcode::Send => fabric.ask_to_send(op, now),
            Opcode::Recv => fabric.ask_to_receive(op, now),
            Opcode::Wait => fabric.wait(op, now),
            Opcode::Ld => fabric.post(op, now),
            Opcode::Sync => {
                fabric.post(op, now);
                return self.finish(slot, now.plus(self.cycle + 1), fabric.recorder);
            }
            _ => return self.request(slot, now, PortUse::Start),
        }
        self.blocked_on = Some(slot);
    }

    /// Starts the `mvmul` in the latch, if it is known when its group is free.
    #[inline(always)]
    fn try_leaving_latch(&mut self) {
        let Latch::Holds { slot, since } = self.latch else { return };
        let ResolvedOp { target, times, .. } = self.reorder_buffer[slot].op;
        let Some(mut free) = self.groups_free[target as usize].take() else { return };
        if times.interval > 0 {
            // Its input is read just in time for the arrays.
            let early = self.groups_read_ahead[target as usize].min(times.read + self.cycle);
            free.at = (free.at - early).next_multiple_of(self.cycle);
        }
        let start = since.max(free).plus(self.cycle);
        self.reorder_buffer[slot].start = start.at;
        self.latch = Latch::FreeFrom(start);
        self.request(slot, start, PortUse::StartMvmul);
    }

    /// Queues a request for the port, behind those that are no later.
    #[inline(always)]
    fn request(&mut self, slot: usize, when: Moment<Mark>, purpose: PortUse) {
        let request = PortRequest { when, purpose, slot: slot as u16 };
        let mut place = self.requests.len();
        self.requests.push(request);
        // The list is short, and `insert` would call `memmove`.
        while let Some(&other) = self.requests[..place].last()
            && (other.when.at, other.purpose) <= (when.at, purpose)
        {
            self.requests[place] = other;
            place -= 1;
        }
        self.requests[place] = request;
    }

    /// Gives the port to a request, and takes its op on to the next thing that it must wait for.
    #[inline]
    fn serve<R: Recorder<Mark = Mark>>(
        &mut self,
        request: PortRequest<Mark>,
        fabric: &mut Fabric<'a, R>,
    ) {
        let slot = usize::from(request.slot);
        let op = self.reorder_buffer[slot].op;
        let (cause, length) = match (request.purpose, op.unit) {
            (PortUse::WriteResult, _) => (Cause::Scratchpad, op.times.write),
            (_, Unit::Transfer) => (Cause::Scratchpad, op.times.read + op.times.write),
            (_, Unit::Vector) => (Cause::Scratchpad, op.times.read),
            _ => (Cause::CrossbarInput, op.times.read),
        };
        let done = fabric.recorder.step(op.id, cause, request.when.max(self.port_free), length);
        self.port_free = done;
        if request.purpose != PortUse::WriteResult && op.unit != Unit::Transfer {
            let cause = if op.unit == Unit::Vector { Cause::VectorUnit } else { Cause::Crossbars };
            let computed = fabric.recorder.step(op.id, cause, done, op.times.compute);
            if op.times.interval > 0 {
                self.free_group(op, done, fabric.recorder);
            }
            return self.request(slot, computed, PortUse::WriteResult);
        }
        match op.opcode {
            Opcode::St => {
                fabric.post(op, done);
                self.blocked_on = Some(slot);
                return;
            }
            Opcode::Send => {
                fabric.send_data(op, done);
                if fabric.delivers {
                    self.blocked_on = Some(slot);
                    self.is_delivering = true;
                    return;
                }
            }
            _ => {}
        }
        let is_late = self.misses_its_edge(op, done.at - request.when.at);
        self.finish(slot, done.plus(Ps::from(is_late)), fabric.recorder);
    }

    /// Whether an op whose last step took `length` hears of its end only after a clock edge of the
    /// same instant. In pimsim-nn, whoever went to sleep after the clock also wakes after it. A
    /// transfer always goes to sleep after the clock of its instant, and a computation before.
    #[inline(always)]
    fn misses_its_edge(&self, op: ResolvedOp, length: Ps) -> bool {
        match self.model {
            TimingModel::Strict => length == 0,
            TimingModel::PimsimNn if op.unit == Unit::Transfer => length <= self.cycle,
            TimingModel::PimsimNn => length < self.cycle,
        }
    }

    /// Lets the next `mvmul` of a group follow one whose passes begin at `start`.
    fn free_group<R: Recorder<Mark = Mark>>(
        &mut self,
        op: ResolvedOp,
        start: Moment<Mark>,
        recorder: &mut R,
    ) {
        // The read that overlaps these passes is a step of the next `mvmul`.
        let before_read = op.times.interval.saturating_sub(op.times.read + self.cycle);
        let driven = recorder.step(op.id, Cause::Crossbars, start, before_read);
        let read_ahead = op.times.interval - before_read;
        self.groups_read_ahead[op.target as usize] = read_ahead;
        self.groups_free[op.target as usize] = Some(driven.plus(read_ahead));
        self.try_leaving_latch();
    }

    /// An op ends on the first clock edge from `done` on. One that hears of its end in the instant
    /// of an edge misses that edge, and its caller adds a picosecond.
    #[inline(always)]
    fn finish(&mut self, slot: usize, done: Moment<Mark>, recorder: &mut impl Recorder) {
        let mut end = Moment { at: done.at.next_multiple_of(self.cycle), ..done };
        let RobEntry { op, start, .. } = self.reorder_buffer[slot];
        debug_assert!(start <= end.at, "an op ends after it starts");
        recorder.ran(op.id, start, end.at);
        match op.unit {
            Unit::Vector => self.vector_free = Some(end),
            Unit::Transfer => self.transfer_free = Some(end),
            _ => {
                if op.times.interval == 0 {
                    self.groups_free[op.target as usize] = Some(end);
                    self.try_leaving_latch();
                }
                // The groups report their ends one a cycle.
                end.at = end.at.max(self.last_mvmul_end + self.cycle);
                self.last_mvmul_end = end.at;
            }
        }
        self.reorder_buffer[slot].end = Some(end);
    }
}
