//! The chip as the interleaver plays it: ports, units and reorder buffers, moved on by events.

use super::events::{Event, Events};
use super::progress::Strand;
use crate::pim::Context;
use index_vec::IndexVec;
use pimc_target::{CoreId, LinkLoad, Node, Phases, Time};
use std::collections::VecDeque;

/// What an operation holds until it ends, and the way that it takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Vector,
    Mvmul {
        group: u32,
    },
    /// A copy or a fill.
    Local,
    Load,
    Store,
    Send {
        receiver: CoreId,
    },
    Recv {
        sender: CoreId,
    },
}

/// One operation on one core.
#[derive(Clone, Copy)]
pub struct Issue {
    pub strand: Strand,
    pub kind: Kind,
    pub phases: Phases,
}

pub enum Happening {
    Ended { core: CoreId, strand: Strand, kind: Kind },
    GlobalPortServed,
    Alarm(CoreId),
}

pub struct Machine {
    pub now: Time,
    pub cores: IndexVec<CoreId, Core>,
    /// Loads and stores that the global-memory port has yet to serve.
    pub global_queue: usize,
    global_free: Time,
    events: Events<Next>,
    rob_size: usize,
    turnaround: Time,
    /// `None` where links do not contend.
    links: Option<LinkLoad>,
    /// Whether a `send` lasts until its data has arrived.
    delivers: bool,
}

#[derive(Default)]
pub struct Core {
    pub port_free: Time,
    pub is_vector_busy: bool,
    pub busy_groups: Vec<bool>,
    pub transfer: Option<Moving>,
    issue_free: Time,
    /// A core's messages leave one at a time.
    switch_free: Time,
    /// The reorder buffer, and the serial number of its oldest entry.
    flights: VecDeque<Flight>,
    oldest: u32,
    has_alarm: bool,
}

/// What a transfer unit is doing.
#[derive(Clone, Copy)]
pub struct Moving {
    pub kind: Kind,
    /// For a message, whether its other side has issued too.
    pub has_met: bool,
    serial: u32,
}

struct Flight {
    issue: Issue,
    has_ended: bool,
}

/// What the operation with a serial number does next.
#[derive(Clone, Copy)]
struct Next {
    stage: Stage,
    serial: u32,
}

#[derive(Clone, Copy)]
enum Stage {
    Write,
    ReadToSend { receiver: CoreId, recv: u32 },
    ReachGlobal,
    LeaveGlobal,
    End,
    Alarm,
}

impl Kind {
    /// The other core of a message.
    #[inline]
    pub fn peer(self) -> Option<CoreId> {
        match self {
            Self::Send { receiver: peer } | Self::Recv { sender: peer } => Some(peer),
            _ => None,
        }
    }

    #[inline]
    pub fn is_global(self) -> bool {
        matches!(self, Self::Load | Self::Store)
    }
}

impl Core {
    /// When the scratchpad port, asked at `from`, has served for `duration`.
    #[inline]
    fn use_port(&mut self, from: Time, duration: Time) -> Time {
        self.port_free = self.port_free.max(from) + duration;
        self.port_free
    }

    #[inline]
    fn use_switch(&mut self, from: Time, duration: Time) -> Time {
        self.switch_free = self.switch_free.max(from) + duration;
        self.switch_free
    }

    #[inline]
    fn flight(&mut self, serial: u32) -> &mut Flight {
        &mut self.flights[serial.wrapping_sub(self.oldest) as usize]
    }

    #[inline]
    fn hold(&mut self, kind: Kind, serial: Option<u32>) {
        match kind {
            Kind::Vector => self.is_vector_busy = serial.is_some(),
            Kind::Mvmul { group } => self.busy_groups[group as usize] = serial.is_some(),
            _ => self.transfer = serial.map(|serial| Moving { kind, has_met: false, serial }),
        }
    }

    #[inline]
    fn end(&mut self, serial: u32) -> (Strand, Kind) {
        let flight = self.flight(serial);
        let Issue { strand, kind, .. } = flight.issue;
        flight.has_ended = true;
        self.hold(kind, None);
        while self.flights.pop_front_if(|flight| flight.has_ended).is_some() {
            self.oldest = self.oldest.wrapping_add(1);
        }
        (strand, kind)
    }
}

impl Machine {
    pub fn new(context: &Context, groups: impl Iterator<Item = usize>) -> Self {
        Self {
            now: Time::ZERO,
            cores: groups
                .map(|count| Core { busy_groups: vec![false; count], ..Core::default() })
                .collect(),
            global_queue: 0,
            global_free: Time::ZERO,
            events: Events::new(context.cores),
            rob_size: context.target.plain_core().rob_size(),
            turnaround: context.costs.turnaround(),
            links: context.target.shared_costs().link_load(),
            delivers: context.target.shared_costs().delivers(),
        }
    }

    /// Whether a core has one instruction in flight at most.
    #[inline]
    pub fn is_serial(&self) -> bool {
        self.rob_size == 1
    }

    /// In the core's reorder buffer.
    #[inline]
    pub fn free_slots(&self, core: CoreId) -> usize {
        self.rob_size - self.cores[core].flights.len()
    }

    #[inline]
    pub fn issue(&mut self, id: CoreId, issue: Issue) {
        let core = &mut self.cores[id];
        let Issue { kind, phases, .. } = issue;
        let serial = core.oldest.wrapping_add(core.flights.len() as u32);
        let start = self.now.max(core.issue_free);
        core.flights.push_back(Flight { issue, has_ended: false });
        core.hold(kind, Some(serial));
        // The scalar instructions that come with it take about as long.
        core.issue_free = start + self.turnaround;
        self.global_queue += usize::from(kind.is_global());
        let (at, stage) = match kind {
            Kind::Vector | Kind::Mvmul { .. } => {
                (core.use_port(start, phases.read) + phases.compute, Stage::Write)
            }
            Kind::Local => (core.use_port(start, phases.port()) + self.turnaround, Stage::End),
            Kind::Load => (core.use_switch(start, phases.signal), Stage::ReachGlobal),
            Kind::Store => {
                let read = core.use_port(start, phases.read);
                let sent = core.use_switch(read, phases.flight);
                (self.arrival(node(id), Node::GLOBAL, sent, phases.flight), Stage::ReachGlobal)
            }
            Kind::Send { receiver } => {
                core.use_switch(start, phases.signal);
                return self.try_meeting(id, receiver);
            }
            Kind::Recv { sender } => return self.try_meeting(sender, id),
        };
        self.expect(at, id, stage, serial);
    }

    /// Unless the core has one set.
    #[inline]
    pub fn set_alarm(&mut self, core: CoreId, at: Time) {
        if !std::mem::replace(&mut self.cores[core].has_alarm, true) {
            self.expect(at, core, Stage::Alarm, 0);
        }
    }

    /// Plays on until something happens that may let an operation issue.
    #[inline]
    pub fn advance(&mut self) -> Option<Happening> {
        loop {
            let Event { at, core, what } = self.events.take_earliest()?;
            self.now = at;
            if let Some(happening) = self.play(core, what) {
                return Some(happening);
            }
        }
    }

    #[inline]
    fn try_meeting(&mut self, sender: CoreId, receiver: CoreId) {
        let waiting = |core: CoreId, kind| {
            self.cores[core].transfer.filter(|own| own.kind == kind && !own.has_met)
        };
        let sides =
            waiting(sender, Kind::Send { receiver }).zip(waiting(receiver, Kind::Recv { sender }));
        let Some((send, recv)) = sides else { return };
        self.cores[sender].transfer = Some(Moving { has_met: true, ..send });
        let asked = self.now.max(self.cores[sender].switch_free);
        let core = &mut self.cores[receiver];
        core.transfer = Some(Moving { has_met: true, ..recv });
        let permission = core.flight(recv.serial).issue.phases.signal;
        let permitted = core.use_switch(asked, permission);
        self.expect(
            permitted,
            sender,
            Stage::ReadToSend { receiver, recv: recv.serial },
            send.serial,
        );
    }

    #[inline]
    fn play(&mut self, id: CoreId, Next { stage, serial }: Next) -> Option<Happening> {
        let now = self.now;
        let core = &mut self.cores[id];
        match stage {
            Stage::Alarm => {
                core.has_alarm = false;
                return Some(Happening::Alarm(id));
            }
            Stage::End => {
                let (strand, kind) = core.end(serial);
                return Some(Happening::Ended { core: id, strand, kind });
            }
            Stage::Write => {
                let write = core.flight(serial).issue.phases.write;
                let written = core.use_port(now, write);
                self.expect(written + self.turnaround, id, Stage::End, serial);
            }
            Stage::ReadToSend { receiver, recv } => {
                let phases = core.flight(serial).issue.phases;
                let read = core.use_port(now, phases.read);
                let sent = core.use_switch(read, phases.flight);
                let arrival = self.arrival(node(id), node(receiver), sent, phases.flight);
                let end = if self.delivers { arrival } else { read };
                self.expect(end + self.turnaround, id, Stage::End, serial);
                self.expect(arrival, receiver, Stage::Write, recv);
            }
            Stage::ReachGlobal => {
                self.global_free =
                    self.global_free.max(now) + core.flight(serial).issue.phases.compute;
                self.expect(self.global_free, id, Stage::LeaveGlobal, serial);
            }
            Stage::LeaveGlobal => {
                let (at, stage) = match core.flight(serial).issue {
                    Issue { kind: Kind::Load, phases: Phases { flight, .. }, .. } => {
                        (self.arrival(Node::GLOBAL, node(id), now + flight, flight), Stage::Write)
                    }
                    _ => (now, Stage::End),
                };
                self.global_queue -= 1;
                self.expect(at, id, stage, serial);
                return Some(Happening::GlobalPortServed);
            }
        }
        None
    }

    /// When data arrives that an empty mesh would bring in `flight`, by `soonest`. It books its
    /// whole route as it leaves; messages of one flit book nothing.
    #[inline]
    fn arrival(&mut self, from: Node, to: Node, soonest: Time, flight: Time) -> Time {
        let Some(links) = &mut self.links else { return soonest };
        links.deliver(links.packet(from, to, soonest - flight, flight))
    }

    #[inline]
    fn expect(&mut self, at: Time, core: CoreId, stage: Stage, serial: u32) {
        self.events.add(Event { at, core, what: Next { stage, serial } });
    }
}

fn node(core: CoreId) -> Node {
    Node::core(core.index())
}
