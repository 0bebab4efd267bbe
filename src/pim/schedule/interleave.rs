//! The scheduler's main loop. It simulates cores that may issue any operation whose operands are
//! ready, and records the order that they pick. A real core issues in program order, and given that
//! order it keeps the same pace.
//!
//! Each message is booked on both of its cores at one moment, so all messages have one order, and
//! each core's are its share of that. No deadlock is possible, whatever the real timing.

use super::admission::Windows;
use super::machine::{ActiveTransfer, Issue, Machine, Notification, OpKind};
use super::open_calls::{OpenCall, OpenCalls, StreamId};
use super::streams::{AllStreams, ByUnit};
use super::{BusySpan, OpRun, Schedule};
use crate::pim::Context;
use crate::pim::flow::Flows;
use crate::pim::kernel::Unit;
use crate::pim::plan::{CallId, Movement, Plan};
use index_vec::IndexVec;
use pimc_base::{Monitor, Result};
use pimc_target::CoreId;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Loads and stores under way at once. It keeps the global-memory port busy, and the other cores
/// free of a long wait for it.
const GLOBAL_QUEUE: usize = 3;
/// How often it looks whether the compile has been cancelled.
const NOTIFICATIONS_PER_CHECK: u32 = 1 << 16;

struct Interleaver<'a> {
    plan: &'a mut Plan,
    windows: Windows<'a>,
    open: OpenCalls<'a>,
    machine: Machine,
    cores: IndexVec<CoreId, Issuer>,
    is_step: bool,
    /// Cores that may have something to issue.
    woken: Vec<CoreId>,
    port_requests: BinaryHeap<Reverse<PortRequest>>,
}

/// What one core can choose from, and what it has chosen.
#[derive(Default)]
struct Issuer {
    /// Each in the order of rank.
    ready: ByUnit<Vec<Ready>>,
    /// Its side of a message that the peer has issued, which must be its next transfer.
    booked: Option<Issue>,
    /// Whether it is among the woken cores, and among the port's requests.
    is_woken: bool,
    has_requested_port: bool,
    order: Vec<OpRun>,
    span: Option<BusySpan>,
}

/// A stream whose next operation is ready.
#[derive(Clone, Copy)]
struct Ready {
    rank: u32,
    stream: StreamId,
    kind: OpKind,
}

/// A place in one of a core's ready lists.
#[derive(Clone, Copy)]
struct Choice {
    unit: Unit,
    place: usize,
}

/// A core that waits for the global-memory port.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PortRequest {
    rank: u32,
    core: CoreId,
}

pub fn interleave(
    context: &Context,
    flows: &mut Flows,
    plan: &mut Plan,
    streams: &AllStreams,
    order: &[CallId],
) -> Result<Schedule> {
    let mut this = Interleaver {
        windows: Windows::new(context, flows, plan, order)?,
        open: OpenCalls::new(plan, streams, context.target),
        machine: Machine::new(context.target, |core| plan.groups[core].len()),
        cores: context.target.cores().map(|_| Issuer::default()).collect(),
        is_step: context.network.is_step,
        woken: vec![],
        port_requests: BinaryHeap::new(),
        plan,
    };
    this.run(&context.options.monitor)?;
    let spans = this.cores.iter().map(|core| core.span.unwrap_or_default()).collect();
    let orders = this.cores.into_iter().map(|core| core.order).collect();
    Ok(Schedule { addresses: this.windows.finish(this.plan)?, orders, spans })
}

impl Interleaver<'_> {
    /// Issues all that can issue now, moves time on to the next event, and repeats.
    fn run(&mut self, monitor: &Monitor) -> Result<()> {
        for core in self.cores.indices() {
            self.windows.fill(self.plan, &mut self.open, core)?;
        }
        let mut notifications = 0u32;
        loop {
            notifications = notifications.wrapping_add(1);
            if notifications.is_multiple_of(NOTIFICATIONS_PER_CHECK) {
                monitor.check()?;
            }
            while let Some(stream) = self.open.newly_ready.pop() {
                self.make_ready(stream);
            }
            while let Some(core) = self.woken.pop().or_else(|| self.next_port_request()) {
                self.cores[core].is_woken = false;
                while self.machine.cores[core].has_rob_room() && self.issue_one(core) {}
            }
            match self.machine.advance() {
                None => return Ok(()),
                Some(Notification::Ended { core, stream, kind }) => {
                    self.ended(core, stream, kind)?
                }
                Some(Notification::Alarm(core) | Notification::GroupFree(core)) => self.wake(core),
                Some(Notification::GlobalPortServed) => {}
            }
        }
    }

    fn ended(&mut self, core: CoreId, stream: StreamId, kind: OpKind) -> Result<()> {
        self.wake(core);
        if let Some(span) = &mut self.cores[core].span {
            span.end = self.machine.now;
        }
        // A message ends with its `recv`.
        if !matches!(kind, OpKind::Send { .. })
            && let Some(call) = self.open.end(self.plan, stream)
        {
            self.windows.close(self.plan, &mut self.open, call)?;
        }
        Ok(())
    }

    /// Puts a stream on its core's ready list, and a message on both of its cores'.
    #[inline]
    fn make_ready(&mut self, stream: StreamId) {
        let OpenCall { call, core, .. } = *self.open.of(stream);
        let rank = self.windows.ranks[call];
        let kind = self.open.next(stream, core).kind;
        self.make_ready_on(core, Ready { rank, stream, kind });
        if let Some(receiver) = kind.peer() {
            self.make_ready_on(
                receiver,
                Ready { rank, stream, kind: OpKind::Recv { sender: core } },
            );
        }
    }

    #[inline]
    fn make_ready_on(&mut self, core: CoreId, ready: Ready) {
        let list = &mut self.cores[core].ready[ready.stream.unit as usize];
        list.insert(list.partition_point(|other| other.rank < ready.rank), ready);
        self.wake(core);
    }

    #[inline]
    fn wake(&mut self, core: CoreId) {
        if !self.cores[core].is_woken {
            self.cores[core].is_woken = true;
            self.woken.push(core);
        }
    }

    fn next_port_request(&mut self) -> Option<CoreId> {
        if self.machine.global_queue >= GLOBAL_QUEUE {
            return None;
        }
        let Reverse(PortRequest { core, .. }) = self.port_requests.pop()?;
        self.cores[core].has_requested_port = false;
        Some(core)
    }

    /// Issues what is booked, or else the operation of the best rank whose unit is free. Says whether
    /// there was one.
    #[inline]
    fn issue_one(&mut self, core: CoreId) -> bool {
        let can_transfer = self.machine.cores[core].transfer.is_none();
        if can_transfer && let Some(side) = self.cores[core].booked.take() {
            self.issue(core, side);
            return true;
        }
        let transfer = if can_transfer { self.choose_transfer(core) } else { None };
        let choices = [transfer, self.choose_vector(core), self.choose_mvmul(core)];
        let ready = |choice: Choice| self.cores[core].ready[choice.unit as usize][choice.place];
        let Some(best) = choices.into_iter().flatten().min_by_key(|&choice| ready(choice).rank)
        else {
            return false;
        };
        let Ready { stream, kind, rank } = ready(best);
        if self.would_keep_a_peer_waiting(core, best.unit, rank) {
            return false;
        }
        self.issue(core, self.open.next(stream, core));
        if let Some(peer) = kind.peer() {
            debug_assert!(self.cores[peer].booked.is_none(), "{peer} is booked once");
            self.cores[peer].booked = Some(self.open.next(stream, peer));
            self.wake(peer);
        }

        let stays_ready = self.open.start(self.plan, stream);
        let list = &mut self.cores[core].ready[best.unit as usize];
        if !stays_ready {
            list.remove(best.place);
            if let Some(peer) = kind.peer() {
                self.cores[peer].ready[best.unit as usize].retain(|other| other.stream != stream);
            }
        } else if best.unit == Unit::Matrix {
            // The next `mvmul` may be for another array group.
            list[best.place].kind = self.open.next(stream, core).kind;
        }
        true
    }

    /// A core that does one thing at a time answers no message during an `mvmul`, so it first settles
    /// those of a better rank that are ready. Their peers wake it. In a step every core does so before
    /// any computation, which would hold its port while the peer has nothing else to do.
    #[inline]
    fn would_keep_a_peer_waiting(&self, core: CoreId, unit: Unit, rank: u32) -> bool {
        let holds_up = match unit {
            Unit::Transfer => false,
            Unit::Matrix => self.is_step || self.machine.cores[core].is_serial(),
            Unit::Vector => self.is_step,
        };
        let transfers = &self.cores[core].ready[Unit::Transfer as usize];
        let mut better = transfers.iter().take_while(|ready| ready.rank < rank);
        holds_up && better.any(|ready| ready.kind.peer().is_some())
    }

    /// The best transfer that would not hold the unit while it waits. If the global-memory port is
    /// too busy for a better one, the core asks to be woken when it has room.
    #[inline]
    fn choose_transfer(&mut self, core: CoreId) -> Option<Choice> {
        // A peer that waits for a third core, or for global memory, may take long.
        let answers_soon = |peer: CoreId| {
            let is_brief = |own: ActiveTransfer| own.kind == OpKind::Local || own.has_met;
            self.cores[peer].booked.is_none()
                && self.machine.cores[peer].transfer.is_none_or(is_brief)
        };
        let mut waits_for_port = None;
        let mut choice = None;
        for (place, ready) in self.cores[core].ready[Unit::Transfer as usize].iter().enumerate() {
            if ready.kind.is_global() && self.machine.global_queue >= GLOBAL_QUEUE {
                waits_for_port = waits_for_port.or(Some(ready.rank));
            } else if ready.kind.peer().is_none_or(answers_soon) {
                choice = Some(Choice { unit: Unit::Transfer, place });
                break;
            }
        }
        if let Some(rank) = waits_for_port
            && !self.cores[core].has_requested_port
        {
            self.cores[core].has_requested_port = true;
            self.port_requests.push(Reverse(PortRequest { rank, core }));
        }
        choice
    }

    #[inline]
    fn choose_vector(&self, core: CoreId) -> Option<Choice> {
        let is_wanted = !self.cores[core].ready[Unit::Vector as usize].is_empty();
        if !is_wanted || self.machine.cores[core].is_vector_busy {
            return None;
        }
        Some(Choice { unit: Unit::Vector, place: 0 })
    }

    /// The best `mvmul` whose array group is free. The scratchpad's port serves the first comer, so a
    /// queue of `mvmul`s there would hold up all else: one issues only just before the port is free.
    #[inline]
    fn choose_mvmul(&mut self, core: CoreId) -> Option<Choice> {
        let state = &self.machine.cores[core];
        let is_free = |ready: &Ready| match ready.kind {
            OpKind::Mvmul { group } => !state.busy_groups[group as usize],
            _ => false,
        };
        let place = self.cores[core].ready[Unit::Matrix as usize].iter().position(is_free)?;
        let due = state.port_free - state.turnaround;
        if due > self.machine.now {
            self.machine.set_alarm(core, due);
            return None;
        }
        Some(Choice { unit: Unit::Matrix, place })
    }

    /// Starts an operation on the machine, and appends it to the core's order.
    #[inline]
    fn issue(&mut self, core: CoreId, issue: Issue) {
        self.machine.issue(core, issue);
        let call = self.open.of(issue.stream).call;
        let unit = issue.stream.unit;
        if self.cores[core].span.is_none() && self.moves_sample_data(call) {
            self.cores[core].span =
                Some(BusySpan { start: self.machine.now, end: self.machine.now });
        }
        let order = &mut self.cores[core].order;
        match order.last_mut() {
            Some(last) if last.call == call && last.unit == unit && last.count < u16::MAX => {
                last.count += 1
            }
            _ => order.push(OpRun { call, unit, count: 1 }),
        }
    }

    /// Constants and padding belong to no sample.
    fn moves_sample_data(&self, call: CallId) -> bool {
        match self.plan.calls[call].transfer().map(|transfer| transfer.movement) {
            None | Some(Movement::Fill { .. }) => false,
            Some(other) => {
                other.to().is_none_or(|to| self.plan.buffers[to.buffer].constants.is_none())
            }
        }
    }
}
