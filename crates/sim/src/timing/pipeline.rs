//! One core: in-order issue, its three units, and the scratchpad port that they share.
//!
//! An op is issued on paper as soon as the ends of all that it waits for are known, and that may
//! be far ahead of the clock. Only requests for the port, which serves the first comer, are played
//! in time order. An end that is still unknown lies after a request that is still queued, so
//! nothing is ever issued into the past.

use super::class::Times;
use super::decode::{Decoded, Job, Op};
use super::fabric::Fabric;
use super::record::{Cause, Moment, Recorder, Site};
use super::{Ps, TimingModel};
use pimc_target::isa::{Opcode, Unit};

pub struct Pipeline<'a, Mark> {
    core: u32,
    ops: &'a [Op],
    dependencies: &'a [u16],
    instructions: u32,
    times: &'a [Times],
    model: TimingModel,
    cycle: Ps,
    rob_size: usize,
    /// Ops issued and to issue, counted over all rounds, and the next one's place in the stream.
    issued: usize,
    total: usize,
    next: usize,
    last_issue: Moment<Mark>,
    /// When the ops that have left the reorder buffer had all ended.
    retired: Moment<Mark>,
    /// The latest ops, each at its serial number modulo the length.
    flights: Vec<Flight<'a, Mark>>,
    /// The earliest is last.
    requests: Vec<Request<Mark>>,
    port_free: Moment<Mark>,
    /// The clock edge on which each became free, or `None` while that is unknown.
    vector_free: Option<Moment<Mark>>,
    transfer_free: Option<Moment<Mark>>,
    groups_free: Vec<Option<Moment<Mark>>>,
    /// How much sooner than that a group whose passes run on may have its next input read.
    groups_lead: Vec<Ps>,
    /// An `mvmul` passes through one latch, where it stays until its group is free.
    latch: Latch<Mark>,
    last_mvmul_end: Ps,
    /// The transfer that has stopped the core until the fabric answers.
    asking: Option<usize>,
    /// It is a `send` whose data has left.
    is_delivering: bool,
}

#[derive(Clone, Copy)]
struct Flight<'a, Mark> {
    job: Job<'a>,
    start: Ps,
    /// A clock edge. The reorder buffer learns of it on the next.
    end: Option<Moment<Mark>>,
}

#[derive(Clone, Copy)]
enum Latch<Mark> {
    FreeFrom(Moment<Mark>),
    Holds { slot: usize, since: Moment<Mark> },
}

#[derive(Clone, Copy)]
struct Request<Mark> {
    when: Moment<Mark>,
    turn: Turn,
    slot: u16,
}

/// Why an op wants the port. At equal times, they are served in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    WriteResult,
    Answered,
    Start,
    StartMvmul,
}

/// Fetch and decode.
const FRONT_CYCLES: Ps = 2;

impl<'a, Mark: Copy + Default> Pipeline<'a, Mark> {
    pub fn new(decoded: &'a Decoded, core: usize, rounds: usize) -> Self {
        let stream = &decoded.cores[core];
        let own = decoded.core(core);
        let cycle = own.costs().cycle().ps();
        let rob_size = own.rob_size();
        let zero = Moment::default();
        let first =
            (!stream.ops.is_empty()).then(|| decoded.job(Site { core: core as u32, op: 0 }));
        let idle = first.map(|job| Flight { job, start: 0, end: Some(zero) });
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
            flights: idle.map_or(Vec::new(), |idle| vec![idle; slots]),
            requests: Vec::new(),
            port_free: zero,
            vector_free: Some(zero),
            transfer_free: Some(zero),
            groups_free: vec![Some(zero); decoded.programs.groups()[core].len()],
            groups_lead: vec![0; decoded.programs.groups()[core].len()],
            latch: Latch::FreeFrom(zero),
            last_mvmul_end: 0,
            asking: None,
            is_delivering: false,
        }
    }

    /// When the last op leaves the reorder buffer.
    pub fn end(&self) -> Moment<Mark> {
        let ends = self.flights.iter().filter_map(|flight| flight.end);
        ends.map(|end| end.plus(self.cycle)).fold(Moment::default(), Moment::max)
    }

    /// Runs until the program ends or the core needs an answer that is not there yet.
    pub fn run<R: Recorder<Mark = Mark>>(&mut self, fabric: &mut Fabric<'a, R>) {
        loop {
            if let Some(slot) = self.asking {
                let Some(when) = fabric.take_answer(self.core) else { return };
                self.asking = None;
                let is_delivered = std::mem::take(&mut self.is_delivering);
                if is_delivered
                    || matches!(self.flights[slot].job.opcode, Opcode::St | Opcode::Wait)
                {
                    self.finish(slot, when.plus(1), fabric.recorder);
                } else {
                    self.request(slot, when, Turn::Answered);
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
        let op = ops[self.next];
        let mut ready = match (op.unit, self.latch) {
            (Unit::Vector, _) => self.vector_free?.plus(cycle),
            (Unit::Transfer, _) => self.transfer_free?.plus(cycle),
            (_, Latch::FreeFrom(free)) => free,
            (_, Latch::Holds { .. }) => return None,
        };
        let mask = self.flights.len() - 1;
        // Before the first op, a slot holds an end at time zero.
        let end_of = |back: usize| self.flights[self.issued.wrapping_sub(back) & mask].end;
        let retired = self.retired.max(end_of(self.rob_size)?);
        let (first_dependency, instructions_since) = match self.next.checked_sub(1) {
            Some(before) => (ops[before].dependencies_end, op.pc - ops[before].pc),
            None if self.issued == 0 => (0, op.pc + 1),
            None => (0, self.instructions - ops.last()?.pc + op.pc),
        };
        for &back in &self.dependencies[first_dependency as usize..op.dependencies_end as usize] {
            ready = ready.max(end_of(back.into())?.plus(2 * cycle));
        }
        // A full reorder buffer stalls scalar instructions too.
        let flowing = self.last_issue.max(retired.plus(cycle));
        let arrival = flowing.plus(Ps::from(instructions_since) * cycle);
        let issue = arrival.max(ready);
        if flowing.at > self.last_issue.at {
            fabric.recorder.stalled(self.core, (op.pc + 1).saturating_sub(instructions_since));
        }
        if issue.at > arrival.at {
            fabric.recorder.stalled(self.core, op.pc);
        }

        let slot = self.issued & mask;
        let job = Job::new(Site { core: self.core, op: self.next as u32 }, op, self.times);
        self.flights[slot] = Flight { job, start: issue.at, end: None };
        (self.retired, self.last_issue) = (retired, issue);
        self.issued += 1;
        self.next = if self.next + 1 == ops.len() { 0 } else { self.next + 1 };
        self.start(slot, issue, fabric);
        Some(())
    }

    #[inline]
    fn start<R: Recorder<Mark = Mark>>(
        &mut self,
        slot: usize,
        now: Moment<Mark>,
        fabric: &mut Fabric<'a, R>,
    ) {
        let job = self.flights[slot].job;
        match job.unit {
            Unit::Vector => {
                self.vector_free = None;
                return self.request(slot, now, Turn::Start);
            }
            Unit::Transfer => self.transfer_free = None,
            _ => {
                self.latch = Latch::Holds { slot, since: now };
                return self.try_leaving_latch();
            }
        }
        match job.opcode {
            Opcode::Send => fabric.ask_to_send(job, now),
            Opcode::Recv => fabric.ask_to_receive(job, now),
            Opcode::Wait => fabric.wait(job, now),
            Opcode::Ld => fabric.post(job, now),
            Opcode::Sync => {
                fabric.post(job, now);
                return self.finish(slot, now.plus(self.cycle + 1), fabric.recorder);
            }
            _ => return self.request(slot, now, Turn::Start),
        }
        self.asking = Some(slot);
    }

    #[inline(always)]
    fn try_leaving_latch(&mut self) {
        let Latch::Holds { slot, since } = self.latch else { return };
        let Job { target, times, .. } = self.flights[slot].job;
        let Some(mut free) = self.groups_free[target as usize].take() else { return };
        if times.interval > 0 {
            // Its input is read just in time for the arrays.
            let early = self.groups_lead[target as usize].min(times.read + self.cycle);
            free.at = (free.at - early).next_multiple_of(self.cycle);
        }
        let start = since.max(free).plus(self.cycle);
        self.flights[slot].start = start.at;
        self.latch = Latch::FreeFrom(start);
        self.request(slot, start, Turn::StartMvmul);
    }

    #[inline(always)]
    fn request(&mut self, slot: usize, when: Moment<Mark>, turn: Turn) {
        let request = Request { when, turn, slot: slot as u16 };
        let mut place = self.requests.len();
        self.requests.push(request);
        // The list is short, and `insert` would call `memmove`.
        while let Some(&other) = self.requests[..place].last()
            && (other.when.at, other.turn) <= (when.at, turn)
        {
            self.requests[place] = other;
            place -= 1;
        }
        self.requests[place] = request;
    }

    #[inline]
    fn serve<R: Recorder<Mark = Mark>>(
        &mut self,
        request: Request<Mark>,
        fabric: &mut Fabric<'a, R>,
    ) {
        let slot = usize::from(request.slot);
        let job = self.flights[slot].job;
        let (cause, length) = match (request.turn, job.unit) {
            (Turn::WriteResult, _) => (Cause::Scratchpad, job.times.write),
            (_, Unit::Transfer) => (Cause::Scratchpad, job.times.read + job.times.write),
            (_, Unit::Vector) => (Cause::Scratchpad, job.times.read),
            _ => (Cause::CrossbarInput, job.times.read),
        };
        let done = fabric.recorder.step(job.site, cause, request.when.max(self.port_free), length);
        self.port_free = done;
        if request.turn != Turn::WriteResult && job.unit != Unit::Transfer {
            let cause = if job.unit == Unit::Vector { Cause::VectorUnit } else { Cause::Crossbars };
            let computed = fabric.recorder.step(job.site, cause, done, job.times.compute);
            if job.times.interval > 0 {
                self.free_group(job, done, fabric.recorder);
            }
            return self.request(slot, computed, Turn::WriteResult);
        }
        match job.opcode {
            Opcode::St => {
                fabric.post(job, done);
                self.asking = Some(slot);
                return;
            }
            Opcode::Send => {
                fabric.send_data(job, done);
                if fabric.delivers {
                    (self.asking, self.is_delivering) = (Some(slot), true);
                    return;
                }
            }
            _ => {}
        }
        let is_late = self.misses_its_edge(job, done.at - request.when.at);
        self.finish(slot, done.plus(Ps::from(is_late)), fabric.recorder);
    }

    /// Whether an op whose last step took `length` hears of its end only after a clock edge of the
    /// same instant. In pimsim-nn, whoever went to sleep after the clock also wakes after it. A
    /// transfer always goes to sleep after the clock of its instant, and a computation before.
    #[inline(always)]
    fn misses_its_edge(&self, job: Job, length: Ps) -> bool {
        match self.model {
            TimingModel::Strict => length == 0,
            TimingModel::PimsimNn if job.unit == Unit::Transfer => length <= self.cycle,
            TimingModel::PimsimNn => length < self.cycle,
        }
    }

    /// Lets the next `mvmul` of a group follow one whose passes begin at `start`.
    fn free_group<R: Recorder<Mark = Mark>>(
        &mut self,
        job: Job,
        start: Moment<Mark>,
        recorder: &mut R,
    ) {
        // The read that overlaps these passes is a step of the next `mvmul`.
        let before_read = job.times.interval.saturating_sub(job.times.read + self.cycle);
        let driven = recorder.step(job.site, Cause::Crossbars, start, before_read);
        let lead = job.times.interval - before_read;
        self.groups_lead[job.target as usize] = lead;
        self.groups_free[job.target as usize] = Some(driven.plus(lead));
        self.try_leaving_latch();
    }

    /// An op ends on the first clock edge from `done` on. One that hears of its end in the instant
    /// of an edge misses that edge, and its caller adds a picosecond.
    #[inline(always)]
    fn finish(&mut self, slot: usize, done: Moment<Mark>, recorder: &mut impl Recorder) {
        let mut end = Moment { at: done.at.next_multiple_of(self.cycle), ..done };
        let Flight { job, start, .. } = self.flights[slot];
        recorder.ran(job.site, start, end.at);
        match job.unit {
            Unit::Vector => self.vector_free = Some(end),
            Unit::Transfer => self.transfer_free = Some(end),
            _ => {
                if job.times.interval == 0 {
                    self.groups_free[job.target as usize] = Some(end);
                    self.try_leaving_latch();
                }
                // The groups report their ends one a cycle.
                end.at = end.at.max(self.last_mvmul_end + self.cycle);
                self.last_mvmul_end = end.at;
            }
        }
        self.flights[slot].end = Some(end);
    }
}
