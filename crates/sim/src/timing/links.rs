//! Messages on a mesh whose links contend.
//!
//! Each link serves the first head to reach it, so a message cannot book its whole route when it leaves:
//! one that leaves later may reach a link sooner. All messages move one link at a time, earliest first.

use super::Ps;
use super::class::other_end;
use super::decode::ResolvedOp;
use super::record::Moment;
use pimc_target::isa::Opcode;
use pimc_target::{LinkLoad, Node, Packet, Time};
use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

/// One of the messages that an op causes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MessageKind {
    /// A `send` asks, its `recv` permits, and the `send`'s data follows.
    Request,
    Permission,
    Data,
    /// A `sync`, the request of an `ld`, or the data of an `st`.
    Post,
    /// The data of an `ld`.
    Reply,
}

#[derive(Clone, Copy)]
pub struct Message<'a, Mark> {
    pub op: ResolvedOp<'a>,
    pub kind: MessageKind,
    pub start: Moment<Mark>,
}

pub struct LinkTraffic<'a, Mark> {
    load: LinkLoad,
    in_flight: BinaryHeap<InFlight<'a, Mark>>,
}

struct InFlight<'a, Mark> {
    message: Message<'a, Mark>,
    packet: Packet,
}

impl<Mark> Message<'_, Mark> {
    /// Its time on an empty mesh.
    #[inline]
    pub fn alone(&self) -> Ps {
        let has_data = matches!(self.kind, MessageKind::Data | MessageKind::Reply)
            || self.op.opcode == Opcode::St;
        if has_data { self.op.times.flight } else { self.op.times.signal }
    }
}

impl<'a, Mark: Copy> LinkTraffic<'a, Mark> {
    pub fn new(load: LinkLoad) -> Self {
        Self { load, in_flight: BinaryHeap::new() }
    }

    pub fn enter(&mut self, message: Message<'a, Mark>) {
        let Message { op, kind, start } = message;
        let own = Node::core(op.id.core as usize);
        let other = other_end(op.opcode, op.target);
        let (from, to) = if kind == MessageKind::Reply { (other, own) } else { (own, other) };
        let [start, alone] = [start.at, message.alone()].map(Time::from_ps);
        self.in_flight.push(InFlight { message, packet: self.load.packet(from, to, start, alone) });
    }

    /// When a head next asks for a link.
    pub fn next_time(&self) -> Option<Ps> {
        self.in_flight.peek().map(|in_flight| in_flight.packet.since.ps())
    }

    /// Moves the earliest head over one link. After its last, gives the message and its arrival.
    pub fn advance(&mut self) -> Option<(Message<'a, Mark>, Ps)> {
        let mut earliest = self.in_flight.peek_mut()?;
        let arrival = self.load.advance(&mut earliest.packet)?;
        Some((PeekMut::pop(earliest).message, arrival.ps()))
    }
}

/// The earliest is the greatest. At equal times, the lower-numbered core's goes first.
impl<Mark> Ord for InFlight<'_, Mark> {
    fn cmp(&self, other: &Self) -> Ordering {
        let key = |one: &Self| (one.packet.since, one.message.op.id.core, one.message.op.id.op);
        key(other).cmp(&key(self))
    }
}

impl<Mark> PartialOrd for InFlight<'_, Mark> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<Mark> PartialEq for InFlight<'_, Mark> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl<Mark> Eq for InFlight<'_, Mark> {}
