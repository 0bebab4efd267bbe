//! Messages on a mesh whose links contend. Each link serves the first head to reach it.

use super::Ps;
use super::class::other_end;
use super::decode::Job;
use super::record::Moment;
use pimc_target::isa::Opcode;
use pimc_target::{LinkLoad, Node, Packet, Time};
use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

/// One of the messages that an op causes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Leg {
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
    pub job: Job<'a>,
    pub leg: Leg,
    pub start: Moment<Mark>,
}

pub struct Transit<'a, Mark> {
    load: LinkLoad,
    moving: BinaryHeap<Moving<'a, Mark>>,
}

struct Moving<'a, Mark> {
    message: Message<'a, Mark>,
    packet: Packet,
}

impl<Mark> Message<'_, Mark> {
    /// Its time on an empty mesh.
    #[inline]
    pub fn alone(&self) -> Ps {
        let has_data = matches!(self.leg, Leg::Data | Leg::Reply) || self.job.opcode == Opcode::St;
        if has_data { self.job.times.flight } else { self.job.times.signal }
    }
}

impl<'a, Mark: Copy> Transit<'a, Mark> {
    pub fn new(load: LinkLoad) -> Self {
        Self { load, moving: BinaryHeap::new() }
    }

    pub fn enter(&mut self, message: Message<'a, Mark>) {
        let Message { job, leg, start } = message;
        let own = Node::core(job.site.core as usize);
        let other = other_end(job.opcode, job.target);
        let (from, to) = if leg == Leg::Reply { (other, own) } else { (own, other) };
        let [start, alone] = [start.at, message.alone()].map(Time::from_ps);
        self.moving.push(Moving { message, packet: self.load.packet(from, to, start, alone) });
    }

    /// When a head next asks for a link.
    pub fn next_time(&self) -> Option<Ps> {
        self.moving.peek().map(|moving| moving.packet.since.ps())
    }

    /// Moves the earliest head over one link. After its last, gives the message and its arrival.
    pub fn advance(&mut self) -> Option<(Message<'a, Mark>, Ps)> {
        let mut earliest = self.moving.peek_mut()?;
        let arrival = self.load.advance(&mut earliest.packet)?;
        Some((PeekMut::pop(earliest).message, arrival.ps()))
    }
}

/// The earliest is the greatest. At equal times, the lower-numbered core's goes first.
impl<Mark> Ord for Moving<'_, Mark> {
    fn cmp(&self, other: &Self) -> Ordering {
        let key =
            |one: &Self| (one.packet.since, one.message.job.site.core, one.message.job.site.op);
        key(other).cmp(&key(self))
    }
}

impl<Mark> PartialOrd for Moving<'_, Mark> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<Mark> PartialEq for Moving<'_, Mark> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl<Mark> Eq for Moving<'_, Mark> {}
