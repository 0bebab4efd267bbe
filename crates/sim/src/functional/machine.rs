//! All cores together: who runs next, how transfers meet, and what is left at the end.
//!
//! A core runs until a `send`, a `recv` or a `wait` blocks it. If its peer is already blocked at the
//! other end of that message, the data is copied and both go on. When no core is ready, all must have
//! finished; otherwise the programs are deadlocked.

use super::core::{Blocked, CoreState, Shared};
use super::{Fault, Site, state};
use std::collections::VecDeque;

/// A longer chain of waiting cores is cut short in a message.
const CHAIN_SHOWN: usize = 8;

/// Runs each core once for each sample, as far ahead of the others as it can get. Gives the
/// cores as they end.
pub fn run(shared: &mut Shared) -> Result<Vec<CoreState>, Fault> {
    let count = shared.context.bundle.programs.cores.len();
    let cores = (0..count).map(|id| CoreState::new(id, shared.context)).collect::<Result<_, _>>();
    let mut cores: Vec<CoreState> = cores.map_err(Fault::Resources)?;
    state::install(shared.context.bundle, shared.context.start, &mut cores)
        .map_err(Fault::Whole)?;
    let mut machine = Machine { cores, blocked: vec![None; count], ready: (0..count).collect() };
    while let Some(id) = machine.ready.pop_front() {
        shared.context.monitor.check()?;
        machine.resume(id, shared).map_err(|cause| {
            let CoreState { pc, round, .. } = machine.cores[id];
            let sample = shared.samples.start + round;
            Fault::At(Site { core: id, instruction: pc, sample }, cause)
        })?;
    }
    shared.context.monitor.check()?;
    machine.conclude(shared.samples.start).map(|()| machine.cores)
}

struct Machine {
    cores: Vec<CoreState>,
    /// `None` for a core that is running or ready to.
    blocked: Vec<Option<Blocked>>,
    ready: VecDeque<usize>,
}

impl Machine {
    fn resume(&mut self, id: usize, shared: &mut Shared) -> Result<(), String> {
        loop {
            let blocked = self.cores[id].advance(shared)?;
            if !self.complete(id, &blocked)? {
                self.blocked[id] = Some(blocked);
                return Ok(());
            }
            self.cores[id].pc += 1;
        }
    }

    /// Completes the instruction at which a core has blocked, if its peer is ready for it.
    fn complete(&mut self, id: usize, blocked: &Blocked) -> Result<bool, String> {
        let peer = match *blocked {
            Blocked::Send { to: peer, .. } | Blocked::Recv { from: peer, .. } => peer,
            Blocked::Sync { to, event } => {
                let past = self.cores[id].clock.publish();
                self.cores[to].events[event].push_back(past);
                if matches!(self.blocked[to], Some(Blocked::Wait { .. })) {
                    self.wake(to);
                }
                return Ok(true);
            }
            Blocked::Wait { .. } | Blocked::Finished => return Ok(false),
        };
        let (ends, sent, room) = match (blocked, &self.blocked[peer]) {
            (Blocked::Send { cells, .. }, Some(Blocked::Recv { from, cells: room }))
                if *from == id =>
            {
                ([id, peer], cells, room)
            }
            (Blocked::Recv { cells: room, .. }, Some(Blocked::Send { to, cells })) if *to == id => {
                ([peer, id], cells, room)
            }
            _ => return Ok(false),
        };
        let [sender, receiver] = self.cores.get_disjoint_mut(ends).map_err(|e| e.to_string())?;
        if sent.len() != room.len() {
            let [sent, room] = [sent, room].map(|cells| cells.len() * sender.scratchpad.cell.span);
            let [from, to] = ends;
            return Err(format!("core {from} sends {sent} bytes, but core {to} receives {room}"));
        }
        receiver.scratchpad.copy_from(room.start, &sender.scratchpad, sent.clone());
        receiver.clock.meet(&mut sender.clock);
        self.cores[peer].pc += 1;
        self.wake(peer);
        Ok(true)
    }

    fn wake(&mut self, id: usize) {
        self.blocked[id] = None;
        self.ready.push_back(id);
    }

    fn conclude(&self, first_sample: usize) -> Result<(), Fault> {
        let is_stuck = |&id: &usize| !matches!(self.blocked[id], Some(Blocked::Finished));
        let stuck: Vec<_> = (0..self.cores.len()).filter(is_stuck).collect();
        if let Some(&first) = stuck.first() {
            let chain = self.chain_from(first);
            let shown = chain[chain.len().saturating_sub(CHAIN_SHOWN)..].iter().map(|&id| {
                let CoreState { pc, round, .. } = self.cores[id];
                (Site { core: id, instruction: pc, sample: first_sample + round }, self.awaited(id))
            });
            return Err(Fault::Deadlock { stuck: stuck.len(), chain: shown.collect() });
        }
        for (id, core) in self.cores.iter().enumerate() {
            if let Some(event) = core.events.iter().position(|signals| !signals.is_empty()) {
                let left = core.events[event].len();
                return Err(Fault::Whole(format!(
                    "event {event} of core {id} ends at {left}, not at zero: a sync has no wait"
                )));
            }
        }
        Ok(())
    }

    /// Follows who waits for whom, to a cycle or to a core that waits for no stuck one.
    fn chain_from(&self, first: usize) -> Vec<usize> {
        let mut chain = vec![first];
        while let Some(Blocked::Send { to: next, .. } | Blocked::Recv { from: next, .. }) =
            self.blocked[chain[chain.len() - 1]]
            && !chain.contains(&next)
            && !matches!(self.blocked[next], Some(Blocked::Finished))
        {
            chain.push(next);
        }
        chain
    }

    fn awaited(&self, id: usize) -> String {
        let name = |peer: usize| match self.blocked[peer] {
            Some(Blocked::Finished) => format!("core {peer}, which has finished"),
            _ => format!("core {peer}"),
        };
        match self.blocked[id] {
            Some(Blocked::Send { to, .. }) => format!("waits to send to {}", name(to)),
            Some(Blocked::Recv { from, .. }) => format!("waits to receive from {}", name(from)),
            Some(Blocked::Wait { event, count }) => {
                let reached = self.cores[id].events[event].len();
                format!("waits for event {event} to reach {count}, but it stays at {reached}")
            }
            _ => "is stuck".into(),
        }
    }
}
