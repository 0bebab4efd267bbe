//! How far each open call has come, and so which operations have all that they need.
//!
//! Buffers fill from their first byte to their last, so one number says how much of each has
//! arrived, and a reader can start while the rest is on its way.

use super::arrivals::Arrivals;
use super::machine::{Issue, Kind};
use super::script::{ALL, ByUnit, Script, Scripts, Until};
use crate::pim::kernel::{Slot, Unit};
use crate::pim::plan::{CallId, Carry, Extent, Pattern, Plan, Spot, TaskId, Transfer, Work};
use index_vec::IndexVec;
use pimc_target::{CoreId, Phases, Target};

index_vec::define_index_type! {
    /// An open call's place, which a later call takes over.
    pub struct Seat = u32;
}

/// The operations of one open call on one unit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Strand {
    pub seat: Seat,
    pub unit: Unit,
}

pub struct Progress<'a> {
    scripts: &'a Scripts,
    target: &'a Target,
    seats: IndexVec<Seat, Open<'a>>,
    vacant: Vec<Seat>,
    arrivals: Arrivals,
    /// Strands whose next operation has become ready.
    pub fresh: Vec<Strand>,
}

pub struct Open<'a> {
    pub call: CallId,
    /// For a message, its sender.
    pub core: CoreId,
    /// The buffer that it fills, and the first byte there that it has yet to write.
    fills: Option<Spot>,
    unwritten: u32,
    state: State<'a>,
}

enum State<'a> {
    Task { id: TaskId, script: &'a Script, first_group: u32, cursors: ByUnit<Cursor> },
    Transfer(Moving),
}

#[derive(Clone, Copy, Default)]
struct Cursor {
    started: u32,
    ended: u32,
    waits_passed: u32,
    waits_for_sibling: bool,
}

struct Moving {
    carry: Carry,
    pattern: Pattern,
    /// Unless all of it is there.
    source: Option<Spot>,
    started: usize,
    ended: usize,
    next: Extent,
    /// What the next stretch is to its core, and to a message's receiver.
    own: Side,
    receiving: Option<Side>,
}

#[derive(Clone, Copy)]
struct Side {
    kind: Kind,
    phases: Phases,
}

impl<'a> Progress<'a> {
    pub fn new(plan: &Plan, scripts: &'a Scripts, target: &'a Target) -> Self {
        Self {
            scripts,
            target,
            seats: IndexVec::new(),
            vacant: vec![],
            arrivals: Arrivals::new(plan),
            fresh: vec![],
        }
    }

    /// For a call whose buffers all have their places.
    pub fn open(&mut self, plan: &Plan, call: CallId) {
        let (core, fills, state, units) = match plan.calls[call].work {
            Work::Task(id) => {
                let task = &plan.tasks[id];
                let script = &self.scripts[task.routine];
                let first_group = task.first_group as u32;
                let state = State::Task { id, script, first_group, cursors: ByUnit::default() };
                (task.core, task.spot(Slot::Result), state, &Unit::ALL[..])
            }
            Work::Transfer(transfer) => {
                let core = transfer.carry.core();
                let moving = Moving::new(plan, self.target, transfer);
                (core, transfer.carry.to(), State::Transfer(moving), &[Unit::Transfer][..])
            }
        };
        let seat = self.seat(Open { call, core, fills, unwritten: 0, state });
        units.iter().for_each(|&unit| self.offer(plan, Strand { seat, unit }));
    }

    /// A spill moves whatever its buffer holds so far, and changes nothing of that.
    pub fn open_spill(&mut self, plan: &Plan, call: CallId, transfer: Transfer) {
        let state =
            State::Transfer(Moving { source: None, ..Moving::new(plan, self.target, transfer) });
        let seat =
            self.seat(Open { call, core: transfer.carry.core(), fills: None, unwritten: 0, state });
        self.fresh.push(Strand { seat, unit: Unit::Transfer });
    }

    #[inline]
    pub fn of(&self, strand: Strand) -> &Open<'a> {
        &self.seats[strand.seat]
    }

    /// What the strand's next operation is to one of its cores.
    #[inline]
    pub fn next(&self, strand: Strand, core: CoreId) -> Issue {
        let open = self.of(strand);
        let Side { kind, phases } = match &open.state {
            State::Task { script, first_group, cursors, .. } => {
                let line = script.streams[strand.unit as usize].lines
                    [cursors[strand.unit as usize].started as usize];
                let kind = match strand.unit {
                    Unit::Transfer => Kind::Local,
                    Unit::Vector => Kind::Vector,
                    Unit::Matrix => Kind::Mvmul { group: first_group + line.group },
                };
                Side { kind, phases: script.prices[line.price as usize] }
            }
            State::Transfer(moving) => {
                moving.receiving.filter(|_| core != open.core).unwrap_or(moving.own)
            }
        };
        Issue { strand, kind, phases }
    }

    /// Notes that a strand's next operation has started. Says whether the one after it is ready.
    #[inline]
    pub fn start(&mut self, plan: &Plan, strand: Strand) -> bool {
        match &mut self.seats[strand.seat].state {
            State::Task { cursors, .. } => cursors[strand.unit as usize].started += 1,
            State::Transfer(moving) => moving.advance(self.target),
        }
        self.is_ready(plan, strand)
    }

    /// Notes that a strand's oldest operation has ended. Gives the call, if that ends it.
    #[inline]
    pub fn end(&mut self, plan: &Plan, Strand { seat, unit }: Strand) -> Option<CallId> {
        let open = &mut self.seats[seat];
        let mut woken = ByUnit::<bool>::default();
        let unwritten = match &mut open.state {
            State::Task { script, cursors, .. } => {
                cursors[unit as usize].ended += 1;
                woken =
                    cursors.each_mut().map(|cursor| std::mem::take(&mut cursor.waits_for_sibling));
                let lines = script
                    .streams
                    .iter()
                    .zip(cursors)
                    .filter_map(|(stream, at)| stream.lines.get(at.ended as usize));
                lines.map(|line| line.unwritten).min()
            }
            State::Transfer(moving) => {
                moving.ended += 1;
                (moving.ended < moving.pattern.len())
                    .then(|| moving.pattern.stretch(moving.ended).to)
            }
        };
        let call = open.call;
        let reached = unwritten.unwrap_or(ALL);
        if let Some(to) =
            open.fills.filter(|_| std::mem::replace(&mut open.unwritten, reached) != reached)
        {
            self.arrivals.note(call, to, reached);
            while let Some(strand) = self.arrivals.served.pop() {
                self.offer(plan, strand);
            }
        }
        Unit::ALL
            .into_iter()
            .filter(|&unit| woken[unit as usize])
            .for_each(|unit| self.offer(plan, Strand { seat, unit }));
        self.vacant.extend(unwritten.is_none().then_some(seat));
        unwritten.is_none().then_some(call)
    }

    fn seat(&mut self, open: Open<'a>) -> Seat {
        let Some(seat) = self.vacant.pop() else { return self.seats.push(open) };
        self.seats[seat] = open;
        seat
    }

    #[inline]
    fn offer(&mut self, plan: &Plan, strand: Strand) {
        if self.is_ready(plan, strand) {
            self.fresh.push(strand);
        }
    }

    /// If it has an operation left that is not ready, it is offered again when that may have changed.
    #[inline]
    fn is_ready(&mut self, plan: &Plan, strand: Strand) -> bool {
        let (id, script, cursors) = match &mut self.seats[strand.seat].state {
            State::Task { id, script, cursors, .. } => (*id, *script, cursors),
            State::Transfer(Moving { pattern, source, started, next, .. }) => {
                let has_arrived =
                    |source| self.arrivals.has(strand, source, next.from + next.bytes);
                return *started < pattern.len() && source.is_none_or(has_arrived);
            }
        };
        let unit = strand.unit as usize;
        let stream = &script.streams[unit];
        let Cursor { started, waits_passed, .. } = cursors[unit];
        for wait in
            stream.waits[waits_passed as usize..].iter().take_while(|wait| wait.line == started)
        {
            let is_over = match wait.until {
                Until::Ended(other, count) => {
                    cursors[unit].waits_for_sibling = cursors[other as usize].ended < count;
                    !cursors[unit].waits_for_sibling
                }
                Until::Arrived(slot, bytes) => plan.tasks[id]
                    .spot(slot)
                    .is_some_and(|spot| self.arrivals.has(strand, spot, bytes)),
            };
            if !is_over {
                return false;
            }
            cursors[unit].waits_passed += 1;
        }
        (started as usize) < stream.lines.len()
    }
}

impl Moving {
    fn new(plan: &Plan, target: &Target, Transfer { carry, pattern, .. }: Transfer) -> Self {
        let pattern = plan.patterns[pattern];
        let next = pattern.stretch(0);
        let (own, receiving) = sides(target, carry, next);
        Self { carry, pattern, source: carry.from(), started: 0, ended: 0, next, own, receiving }
    }

    #[inline]
    fn advance(&mut self, target: &Target) {
        self.started += 1;
        if self.started < self.pattern.len() {
            let last = std::mem::replace(&mut self.next, self.pattern.stretch(self.started));
            if last.bytes != self.next.bytes {
                (self.own, self.receiving) = sides(target, self.carry, self.next);
            }
        }
    }
}

fn sides(target: &Target, carry: Carry, stretch: Extent) -> (Side, Option<Side>) {
    let core = carry.core();
    let side = |core, kind| Side {
        kind,
        phases: target.core(core).costs().phases(carry.operation(
            target.shared_costs(),
            core,
            stretch.bytes as usize,
        )),
    };
    match carry {
        Carry::Copy { .. } | Carry::Fill { .. } => (side(core, Kind::Local), None),
        Carry::Load { .. } => (side(core, Kind::Load), None),
        Carry::Store { .. } => (side(core, Kind::Store), None),
        Carry::Mesh { to, .. } => (
            side(core, Kind::Send { receiver: to.core }),
            Some(side(to.core, Kind::Recv { sender: core })),
        ),
    }
}
