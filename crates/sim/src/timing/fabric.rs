//! What joins the cores: the mesh, events and global memory.
//!
//! A `send` and its `recv` meet at the same time in whatever order their cores are simulated, so
//! each core runs ahead until it needs an answer. Only arrivals at global memory, at events and at
//! links that contend depend on who comes first. They are served in time order, once no core can run.

use super::decode::{Decoded, Job};
use super::pipeline::Pipeline;
use super::record::{Cause, Moment, Recorder, Site};
use super::transit::{Leg, Message, Transit};
use super::{Ps, TimingModel};
use pimc_base::{Error, Result};
use pimc_target::isa::{EVENTS, Opcode};
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// A core's switch is held for this long after it asks to send, whatever the clock.
const REQUEST_HOLD: Ps = 1000;

/// Plays every program `rounds` times over, and gives the end of the last core.
pub fn simulate<R: Recorder>(
    decoded: &Decoded,
    rounds: usize,
    recorder: &mut R,
) -> Result<Moment<R::Mark>> {
    let count = decoded.cores.len();
    let mut cores: Vec<_> = (0..count).map(|core| Pipeline::new(decoded, core, rounds)).collect();
    let mut fabric = Fabric {
        decoded,
        recorder,
        links: (0..count).map(|_| Link::default()).collect(),
        runnable: (0..count).rev().collect(),
        arrivals: BinaryHeap::new(),
        marks: Vec::new(),
        global_free: Moment::default(),
        fault: None,
        transit: decoded.target.shared_costs().link_load().map(Transit::new),
        delivers: decoded.target.shared_costs().delivers(),
    };
    loop {
        while let Some(core) = fabric.runnable.pop() {
            decoded.monitor.check()?;
            cores[core].run(&mut fabric);
        }
        if let Some(fault) = fabric.fault {
            return Err(fault);
        }
        if !fabric.move_earliest_message() && !fabric.serve_earliest_arrival() {
            break;
        }
    }
    fabric.require_no_deadlock()?;
    Ok(cores.iter().map(Pipeline::end).fold(Moment::default(), Moment::max))
}

pub struct Fabric<'a, R: Recorder> {
    decoded: &'a Decoded<'a>,
    pub recorder: &'a mut R,
    links: Vec<Link<'a, R::Mark>>,
    runnable: Vec<usize>,
    arrivals: BinaryHeap<Reverse<Arrival>>,
    marks: Vec<R::Mark>,
    global_free: Moment<R::Mark>,
    fault: Option<Error>,
    /// `None` where links do not contend.
    transit: Option<Transit<'a, R::Mark>>,
    /// Whether a `send` is answered again when its data has arrived, and an `ld`'s data travels.
    pub delivers: bool,
}

/// A message at global memory or at an event. The least is served first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Arrival {
    at: Ps,
    rank: u32,
    core: u32,
    op: u32,
    /// An index into the marks.
    mark: usize,
}

/// One core's side of the fabric.
#[derive(Default)]
struct Link<'a, Mark> {
    /// A core's messages leave one at a time, each once the one before has arrived.
    switch_free: Moment<Mark>,
    events: [u64; EVENTS],
    /// The `send`, `recv` or `wait` that has yet to hear from another core.
    pending: Option<Pending<'a, Mark>>,
    /// For a `send` and a `recv` that have met, when each began to wait for the other.
    meeting: Option<(Site, Ps)>,
    answer: Option<Moment<Mark>>,
}

#[derive(Clone, Copy)]
struct Pending<'a, Mark> {
    job: Job<'a>,
    since: Moment<Mark>,
}

impl<'a, R: Recorder> Fabric<'a, R> {
    /// When the thing that a stopped core was waiting for happens.
    #[inline]
    pub fn take_answer(&mut self, core: u32) -> Option<Moment<R::Mark>> {
        self.links[core as usize].answer.take()
    }

    /// Answered when the receiver's permission is back.
    pub fn ask_to_send(&mut self, job: Job<'a>, start: Moment<R::Mark>) {
        self.dispatch(job, Leg::Request, start);
    }

    /// Answered when the data has arrived.
    pub fn ask_to_receive(&mut self, job: Job<'a>, since: Moment<R::Mark>) {
        self.links[job.site.core as usize].pending = Some(Pending { job, since });
        self.try_meeting(job.target, job.site.core);
    }

    pub fn send_data(&mut self, job: Job<'a>, start: Moment<R::Mark>) {
        self.dispatch(job, Leg::Data, start);
    }

    /// Sends a `sync`, or the request of an `ld` or `st`, which is answered when it is done.
    pub fn post(&mut self, job: Job<'a>, start: Moment<R::Mark>) {
        self.dispatch(job, Leg::Post, start);
    }

    /// Answered when the event's count has been reached.
    pub fn wait(&mut self, job: Job<'a>, since: Moment<R::Mark>) {
        self.links[job.site.core as usize].pending = Some(Pending { job, since });
        self.try_waking(job.site.core, since);
    }

    #[inline]
    fn dispatch(&mut self, job: Job<'a>, leg: Leg, start: Moment<R::Mark>) {
        let message = Message { job, leg, start };
        if let Some(transit) = &mut self.transit {
            return transit.enter(message);
        }
        let switch_free = &mut self.links[job.site.core as usize].switch_free;
        let arrival =
            self.recorder.step(job.site, Cause::Mesh, start.max(*switch_free), message.alone());
        *switch_free = if leg == Leg::Request { arrival.plus(REQUEST_HOLD) } else { arrival };
        self.arrive(message, arrival);
    }

    fn arrive(&mut self, message: Message<'a, R::Mark>, arrival: Moment<R::Mark>) {
        let Message { job, leg, .. } = message;
        let Site { core, op } = job.site;
        match leg {
            Leg::Request => {
                self.links[core as usize].pending = Some(Pending { job, since: arrival });
                self.try_meeting(core, job.target);
            }
            Leg::Permission | Leg::Data => {
                if let Some((site, since)) = self.links[job.target as usize].meeting.take() {
                    self.recorder
                        .waited(site, (arrival.at - message.alone()).saturating_sub(since));
                }
                self.answer(job.target, arrival);
                if leg == Leg::Data && self.delivers {
                    self.answer(core, arrival);
                }
            }
            Leg::Post => {
                let rank = self.decoded.tie_order.rank(arrival.at, core);
                let mark = self.marks.len();
                self.arrivals.push(Reverse(Arrival { at: arrival.at, rank, core, op, mark }));
                self.marks.push(arrival.after);
            }
            Leg::Reply => self.answer(core, arrival),
        }
    }

    /// Unless something reaches global memory or an event sooner.
    fn move_earliest_message(&mut self) -> bool {
        let Some(transit) = &mut self.transit else { return false };
        let is_first = |at| self.arrivals.peek().is_none_or(|Reverse(other)| at <= other.at);
        if !transit.next_time().is_some_and(is_first) {
            return false;
        }
        if let Some((message @ Message { job, start, .. }, at)) = transit.advance() {
            let arrival = self.recorder.step(job.site, Cause::Mesh, start, at - start.at);
            self.arrive(message, arrival);
        }
        true
    }

    fn answer(&mut self, core: u32, when: Moment<R::Mark>) {
        self.links[core as usize].answer = Some(when);
        self.runnable.push(core as usize);
    }

    fn try_meeting(&mut self, sender: u32, receiver: u32) {
        let pending = |core: u32, op, peer| {
            let pending = self.links[core as usize].pending;
            pending.filter(|own| own.job.opcode == op && own.job.target == peer)
        };
        let send = pending(sender, Opcode::Send, receiver);
        let Some((send, recv)) = send.zip(pending(receiver, Opcode::Recv, sender)) else { return };
        let sent = send.job.times.len;
        let expected = recv.job.times.len;
        if sent != expected && self.decoded.model == TimingModel::Strict {
            let send = self.describe(send.job.site);
            let recv = self.describe(recv.job.site);
            let text = format!("{send} sends {sent} bytes, but {recv} expects {expected}");
            self.fault.get_or_insert(Error::Check(text));
        }
        for Pending { job, since } in [send, recv] {
            let link = &mut self.links[job.site.core as usize];
            (link.pending, link.meeting) = (None, Some((job.site, since.at)));
        }
        self.dispatch(recv.job, Leg::Permission, send.since.max(recv.since));
    }

    fn try_waking(&mut self, core: u32, now: Moment<R::Mark>) {
        let link = &mut self.links[core as usize];
        let Some(wait) = link.pending.filter(|own| own.job.opcode == Opcode::Wait) else {
            return;
        };
        let count = &mut link.events[wait.job.times.event as usize];
        let Some(left) = count.checked_sub(wait.job.times.len.into()) else { return };
        (*count, link.pending) = (left, None);
        let end = wait.since.max(now);
        self.recorder.waited(wait.job.site, end.at - wait.since.at);
        self.answer(core, end);
    }

    fn serve_earliest_arrival(&mut self) -> bool {
        let Some(Reverse(Arrival { at, core, op, mark, .. })) = self.arrivals.pop() else {
            return false;
        };
        let arrival = Moment { at, after: self.marks[mark] };
        let site = Site { core, op };
        let job = self.decoded.job(site);
        if job.opcode == Opcode::Sync {
            self.links[job.target as usize].events[job.times.event as usize] += 1;
            self.try_waking(job.target, arrival);
        } else {
            let start = arrival.max(self.global_free);
            self.global_free =
                self.recorder.step(site, Cause::GlobalMemory, start, job.times.compute);
            self.links[core as usize].switch_free = self.global_free;
            if self.delivers && job.opcode == Opcode::Ld {
                self.dispatch(job, Leg::Reply, self.global_free);
            } else {
                self.answer(core, self.global_free);
            }
        }
        true
    }

    fn require_no_deadlock(&self) -> Result<()> {
        const SHOWN: usize = 8;
        let stuck: Vec<_> = self.links.iter().filter_map(|link| link.pending).collect();
        if stuck.is_empty() {
            return Ok(());
        }
        let line = |pending: &Pending<R::Mark>| {
            let job = pending.job;
            let want = match job.opcode {
                Opcode::Send => format!("to send to core {}", job.target),
                Opcode::Recv => format!("to receive from core {}", job.target),
                _ => format!("for event {} to reach {}", job.times.event, job.times.len),
            };
            format!("\n  {} waits {want}", self.describe(pending.job.site))
        };
        let mut text: String = stuck.iter().take(SHOWN).map(line).collect();
        if stuck.len() > SHOWN {
            text += &format!("\n  and {} more cores wait", stuck.len() - SHOWN);
        }
        Err(Error::Check(format!("deadlock: no core can go on{text}")))
    }

    fn describe(&self, site: Site) -> String {
        let pc = self.decoded.cores[site.core as usize].ops[site.op as usize].pc;
        format!("core {} at instruction {pc}", site.core)
    }
}
