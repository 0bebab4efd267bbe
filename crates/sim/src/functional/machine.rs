//! All cores together: who runs next, how transfers meet, and what is left at the end.

use super::core::{Core, Pause, Shared};
use super::{Fault, Site, lasting};
use std::collections::VecDeque;

/// A longer chain of waiting cores is cut short in a message.
const CHAIN_SHOWN: usize = 8;

/// Runs each core once for each sample, as far ahead of the others as it can get. Gives the
/// cores as they end.
pub fn run(shared: &mut Shared) -> Result<Vec<Core>, Fault> {
    let count = shared.job.bundle.programs.cores.len();
    let cores = (0..count).map(|id| Core::new(id, shared.job)).collect::<Result<_, _>>();
    let mut cores: Vec<Core> = cores.map_err(Fault::Resources)?;
    lasting::install(shared.job.bundle, shared.job.start, &mut cores).map_err(Fault::Whole)?;
    let mut machine = Machine { cores, paused: vec![None; count], ready: (0..count).collect() };
    while let Some(id) = machine.ready.pop_front() {
        machine.resume(id, shared).map_err(|cause| {
            let Core { pc, round, .. } = machine.cores[id];
            let sample = shared.samples.start + round;
            Fault::At(Site { core: id, instruction: pc, sample }, cause)
        })?;
    }
    machine.conclude(shared.samples.start).map(|()| machine.cores)
}

struct Machine {
    cores: Vec<Core>,
    /// `None` for a core that is running or ready to.
    paused: Vec<Option<Pause>>,
    ready: VecDeque<usize>,
}

impl Machine {
    fn resume(&mut self, id: usize, shared: &mut Shared) -> Result<(), String> {
        loop {
            let pause = self.cores[id].advance(shared)?;
            if !self.complete(id, &pause)? {
                self.paused[id] = Some(pause);
                return Ok(());
            }
            self.cores[id].pc += 1;
        }
    }

    /// Completes the instruction at which a core has paused, if its peer is ready for it.
    fn complete(&mut self, id: usize, pause: &Pause) -> Result<bool, String> {
        let peer = match *pause {
            Pause::Send { to: peer, .. } | Pause::Recv { from: peer, .. } => peer,
            Pause::Sync { to, event } => {
                let past = self.cores[id].clock.publish();
                self.cores[to].events[event].push_back(past);
                if matches!(self.paused[to], Some(Pause::Wait { .. })) {
                    self.wake(to);
                }
                return Ok(true);
            }
            Pause::Wait { .. } | Pause::Finished => return Ok(false),
        };
        let (ends, sent, room) = match (pause, &self.paused[peer]) {
            (Pause::Send { cells, .. }, Some(Pause::Recv { from, cells: room })) if *from == id => {
                ([id, peer], cells, room)
            }
            (Pause::Recv { cells: room, .. }, Some(Pause::Send { to, cells })) if *to == id => {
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
        self.paused[id] = None;
        self.ready.push_back(id);
    }

    fn conclude(&self, first_sample: usize) -> Result<(), Fault> {
        let is_stuck = |&id: &usize| !matches!(self.paused[id], Some(Pause::Finished));
        let stuck: Vec<_> = (0..self.cores.len()).filter(is_stuck).collect();
        if let Some(&first) = stuck.first() {
            let chain = self.chain_from(first);
            let shown = chain[chain.len().saturating_sub(CHAIN_SHOWN)..].iter().map(|&id| {
                let Core { pc, round, .. } = self.cores[id];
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
        while let Some(Pause::Send { to: next, .. } | Pause::Recv { from: next, .. }) =
            self.paused[chain[chain.len() - 1]]
            && !chain.contains(&next)
            && !matches!(self.paused[next], Some(Pause::Finished))
        {
            chain.push(next);
        }
        chain
    }

    fn awaited(&self, id: usize) -> String {
        let name = |peer: usize| match self.paused[peer] {
            Some(Pause::Finished) => format!("core {peer}, which has finished"),
            _ => format!("core {peer}"),
        };
        match self.paused[id] {
            Some(Pause::Send { to, .. }) => format!("waits to send to {}", name(to)),
            Some(Pause::Recv { from, .. }) => format!("waits to receive from {}", name(from)),
            Some(Pause::Wait { event, count }) => {
                let reached = self.cores[id].events[event].len();
                format!("waits for event {event} to reach {count}, but it stays at {reached}")
            }
            _ => "is stuck".into(),
        }
    }
}
