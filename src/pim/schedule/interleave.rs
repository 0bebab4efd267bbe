//! The interleaver. It plays cores that may issue any operation whose operands are ready, and
//! records the order that they pick. Issued in that order, a real core keeps the same pace.
//!
//! Each message is booked on both of its cores at one moment, so all messages have one order, and
//! each core's are its share of that. No deadlock is possible, whatever the real timing.

use super::admission::Windows;
use super::machine::{Happening, Issue, Kind, Machine, Moving};
use super::progress::{Open, Progress, Strand};
use super::script::{ByUnit, Scripts};
use super::{Burst, Schedule, Span};
use crate::pim::Context;
use crate::pim::flow::Flows;
use crate::pim::kernel::Unit;
use crate::pim::plan::{CallId, Carry, Plan, Transfer};
use index_vec::IndexVec;
use pimc_base::Result;
use pimc_target::{CoreId, Time};
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Loads and stores under way at once. It keeps the global-memory port busy, and the other cores
/// free of a long wait for it.
const GLOBAL_QUEUE: usize = 3;

struct Interleaver<'a> {
    /// How long before the port is free an `mvmul` may ask for it.
    lead: Time,
    plan: &'a mut Plan,
    windows: Windows<'a>,
    progress: Progress<'a>,
    machine: Machine,
    cores: IndexVec<CoreId, Issuer>,
    /// Cores that may have something to issue.
    woken: Vec<CoreId>,
    global_line: BinaryHeap<Reverse<Caller>>,
}

#[derive(Default)]
struct Issuer {
    /// By rank.
    ready: ByUnit<Vec<Ready>>,
    /// The side of a message that must be this core's next transfer.
    booked: Option<Issue>,
    is_woken: bool,
    is_in_line: bool,
    order: Vec<Burst>,
    span: Option<Span>,
}

#[derive(Clone, Copy)]
struct Ready {
    rank: u32,
    strand: Strand,
    /// Of its next operation.
    kind: Kind,
}

/// A core that waits for the global-memory port.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Caller {
    rank: u32,
    core: CoreId,
}

pub fn interleave(
    context: &Context,
    flows: &mut Flows,
    plan: &mut Plan,
    scripts: &Scripts,
    order: &[CallId],
) -> Result<Schedule> {
    let mut this = Interleaver {
        lead: context.costs.turnaround(),
        windows: Windows::new(context, flows, plan, order)?,
        progress: Progress::new(plan, scripts, context.target),
        machine: Machine::new(context, plan.groups.iter().map(Vec::len)),
        cores: (0..context.cores).map(|_| Issuer::default()).collect(),
        woken: vec![],
        global_line: BinaryHeap::new(),
        plan,
    };
    this.run()?;
    let spans = this.cores.iter().map(|core| core.span.unwrap_or_default()).collect();
    let orders = this.cores.into_iter().map(|core| core.order).collect();
    Ok(Schedule { addresses: this.windows.finish(this.plan)?, orders, spans })
}

impl Interleaver<'_> {
    fn run(&mut self) -> Result<()> {
        for core in self.cores.indices() {
            self.windows.fill(self.plan, &mut self.progress, core)?;
        }
        loop {
            while let Some(strand) = self.progress.fresh.pop() {
                self.list(strand);
            }
            while let Some(core) = self.woken.pop().or_else(|| self.next_in_line()) {
                self.cores[core].is_woken = false;
                while self.machine.free_slots(core) > 0 && self.issue_one(core) {}
            }
            match self.machine.advance() {
                None => return Ok(()),
                Some(Happening::Ended { core, strand, kind }) => self.ended(core, strand, kind)?,
                Some(Happening::Alarm(core)) => self.wake(core),
                Some(Happening::GlobalPortServed) => {}
            }
        }
    }

    fn ended(&mut self, core: CoreId, strand: Strand, kind: Kind) -> Result<()> {
        self.wake(core);
        if let Some(span) = &mut self.cores[core].span {
            span.end = self.machine.now;
        }
        // A message ends with its `recv`.
        if !matches!(kind, Kind::Send { .. })
            && let Some(call) = self.progress.end(self.plan, strand)
        {
            self.windows.close(self.plan, &mut self.progress, call)?;
        }
        Ok(())
    }

    /// Puts a strand among the ready ones of its cores.
    #[inline]
    fn list(&mut self, strand: Strand) {
        let Open { call, core, .. } = *self.progress.of(strand);
        let rank = self.windows.ranks[call];
        let kind = self.progress.next(strand, core).kind;
        self.list_on(core, Ready { rank, strand, kind });
        if let Some(receiver) = kind.peer() {
            self.list_on(receiver, Ready { rank, strand, kind: Kind::Recv { sender: core } });
        }
    }

    #[inline]
    fn list_on(&mut self, core: CoreId, ready: Ready) {
        let all = &mut self.cores[core].ready[ready.strand.unit as usize];
        all.insert(all.partition_point(|other| other.rank < ready.rank), ready);
        self.wake(core);
    }

    #[inline]
    fn wake(&mut self, core: CoreId) {
        if !std::mem::replace(&mut self.cores[core].is_woken, true) {
            self.woken.push(core);
        }
    }

    fn next_in_line(&mut self) -> Option<CoreId> {
        let has_room = self.machine.global_queue < GLOBAL_QUEUE;
        let Reverse(Caller { core, .. }) = has_room.then(|| self.global_line.pop())??;
        self.cores[core].is_in_line = false;
        Some(core)
    }

    /// What is booked, or else the operation of the best rank whose unit is free.
    #[inline]
    fn issue_one(&mut self, core: CoreId) -> bool {
        let can_transfer = self.machine.cores[core].transfer.is_none();
        if can_transfer && let Some(side) = self.cores[core].booked.take() {
            self.issue(core, side);
            return true;
        }
        let choice = can_transfer.then(|| self.choose_transfer(core)).flatten();
        let choices =
            [choice, self.choose_vector(core), self.choose_mvmul(core)].into_iter().flatten();
        let choice =
            choices.min_by_key(|&(unit, place)| self.cores[core].ready[unit as usize][place].rank);
        let Some((unit, place)) = choice else { return false };
        let Ready { strand, kind, rank } = self.cores[core].ready[unit as usize][place];
        if unit == Unit::Matrix && self.would_keep_a_peer_waiting(core, rank) {
            return false;
        }
        self.issue(core, self.progress.next(strand, core));
        if let Some(peer) = kind.peer() {
            self.cores[peer].booked = Some(self.progress.next(strand, peer));
            self.wake(peer);
        }
        let ready = &mut self.cores[core].ready[unit as usize];
        if !self.progress.start(self.plan, strand) {
            ready.remove(place);
            kind.peer().into_iter().for_each(|peer| {
                self.cores[peer].ready[unit as usize].retain(|other| other.strand != strand)
            });
        } else if unit == Unit::Matrix {
            ready[place].kind = self.progress.next(strand, core).kind;
        }
        true
    }

    /// A core that does one thing at a time answers no message during an `mvmul`, so it first settles
    /// those of a better rank that are ready. Their peers wake it.
    #[inline]
    fn would_keep_a_peer_waiting(&self, core: CoreId, rank: u32) -> bool {
        let mut earlier = self.cores[core].ready[Unit::Transfer as usize]
            .iter()
            .take_while(|ready| ready.rank < rank);
        self.machine.is_serial() && earlier.any(|ready| ready.kind.peer().is_some())
    }

    #[inline]
    fn choose_transfer(&mut self, core: CoreId) -> Option<(Unit, usize)> {
        // A peer that waits for a third core, or for global memory, may take long.
        let is_at_hand = |peer: CoreId| {
            let is_brief = |own: Moving| own.kind == Kind::Local || own.has_met;
            self.cores[peer].booked.is_none()
                && self.machine.cores[peer].transfer.is_none_or(is_brief)
        };
        let mut in_line = None;
        let mut choice = None;
        for (place, ready) in self.cores[core].ready[Unit::Transfer as usize].iter().enumerate() {
            if ready.kind.is_global() && self.machine.global_queue >= GLOBAL_QUEUE {
                in_line = in_line.or(Some(ready.rank));
            } else if ready.kind.peer().is_none_or(is_at_hand) {
                choice = Some((Unit::Transfer, place));
                break;
            }
        }
        if let Some(rank) = in_line
            && !std::mem::replace(&mut self.cores[core].is_in_line, true)
        {
            self.global_line.push(Reverse(Caller { rank, core }));
        }
        choice
    }

    #[inline]
    fn choose_vector(&self, core: CoreId) -> Option<(Unit, usize)> {
        let is_wanted = !self.cores[core].ready[Unit::Vector as usize].is_empty();
        (is_wanted && !self.machine.cores[core].is_vector_busy).then_some((Unit::Vector, 0))
    }

    /// The port serves the first comer, so a queue of `mvmul`s there would hold up all else.
    #[inline]
    fn choose_mvmul(&mut self, core: CoreId) -> Option<(Unit, usize)> {
        let state = &self.machine.cores[core];
        let is_free = |ready: &Ready| matches!(ready.kind, Kind::Mvmul { group } if !state.busy_groups[group as usize]);
        let place = self.cores[core].ready[Unit::Matrix as usize].iter().position(is_free)?;
        let due = state.port_free - self.lead;
        if due > self.machine.now {
            self.machine.set_alarm(core, due);
            return None;
        }
        Some((Unit::Matrix, place))
    }

    #[inline]
    fn issue(&mut self, core: CoreId, issue: Issue) {
        self.machine.issue(core, issue);
        let call = self.progress.of(issue.strand).call;
        let unit = issue.strand.unit;
        if self.cores[core].span.is_none() && self.moves_data(call) {
            self.cores[core].span = Some(Span { start: self.machine.now, end: self.machine.now });
        }
        let order = &mut self.cores[core].order;
        match order.last_mut() {
            Some(last) if (last.call, last.unit) == (call, unit) && last.count < u16::MAX => {
                last.count += 1
            }
            _ => order.push(Burst { call, unit, count: 1 }),
        }
    }

    /// Constants and padding belong to no sample.
    fn moves_data(&self, call: CallId) -> bool {
        self.plan.calls[call].transfer().is_some_and(|Transfer { carry, .. }| {
            !matches!(carry, Carry::Fill { .. })
                && carry.to().is_none_or(|to| self.plan.buffers[to.buffer].block.is_none())
        })
    }
}
