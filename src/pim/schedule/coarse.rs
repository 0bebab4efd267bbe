//! The coarse schedule: a list scheduler for which a core is one resource and a call one block.
//!
//! Its only product is one order of all calls, each after those that it depends on. The
//! interleaver takes that order as its priority.

use super::script::Scripts;
use super::timeline::Timeline;
use super::waves;
use crate::chip::{CoreId, Time};
use crate::options::Lever;
use crate::pim::Context;
use crate::pim::plan::{BufferId, CallId, Carry, JobId, Plan, Transfer, Wave, Work, ids};
use index_vec::{IndexVec, index_vec};
use smallvec::{SmallVec, smallvec};

/// Waves that a lane may run ahead of its readers.
const RUN_AHEAD: usize = 3;

struct Coarse<'a> {
    context: &'a Context<'a>,
    plan: &'a Plan,
    scripts: &'a Scripts,
    /// One for each core, and the last for the global-memory port.
    timelines: Vec<Timeline>,
    buffers: IndexVec<BufferId, Traffic>,
    jobs: IndexVec<JobId, Period>,
    placed: Vec<Placed>,
}

/// When the calls placed so far have filled a buffer, and have read it.
#[derive(Clone, Copy, Default)]
struct Traffic {
    filled: Time,
    read: Time,
}

#[derive(Clone, Copy, Default)]
struct Period {
    start: Time,
    end: Time,
}

struct Placed {
    start: Time,
    call: CallId,
}

/// A call's hold on a timeline.
struct Claim {
    timeline: usize,
    duration: Time,
}

struct Fetch {
    ready: Time,
    is_local: bool,
    call: CallId,
}

pub fn order(context: &Context, plan: &Plan, scripts: &Scripts) -> Vec<CallId> {
    let mut coarse = Coarse {
        context,
        plan,
        scripts,
        timelines: vec![Timeline::default(); context.cores + 1],
        buffers: index_vec![Traffic::default(); plan.buffers.len()],
        jobs: index_vec![Period::default(); plan.jobs.len()],
        placed: Vec::with_capacity(plan.calls.len()),
    };
    waves::order(context.network, plan).into_iter().for_each(|wave| coarse.wave(&plan.waves[wave]));
    // Stable, so that a call stays after what it needs even where that takes no time.
    coarse.placed.sort_by_key(|placed| placed.start);
    coarse.placed.into_iter().map(|placed| placed.call).collect()
}

impl Coarse<'_> {
    /// All of a wave's transfers are placed before any of its tasks, so that no core starts a long
    /// task while another waits for its data.
    fn wave(&mut self, wave: &Wave) {
        for call in ids(&wave.supplies) {
            self.place(call, Time::ZERO);
        }
        // A job that reads only padding could run at any time, but belongs with its wave.
        let opens =
            ids(&wave.jobs).filter_map(|job| self.first_data(job)).min().unwrap_or(Time::ZERO);
        let mut fetches: Vec<Fetch> =
            ids(&wave.jobs).flat_map(|job| self.fetches(job, opens)).collect();
        fetches.sort_by_key(|fetch| (fetch.ready, fetch.is_local));
        for Fetch { ready, call, .. } in fetches {
            self.place(call, ready);
        }
        for job in ids(&wave.jobs) {
            self.jobs[job] = self.place(self.plan.jobs[job].call, opens.max(self.turn(job)));
        }
    }

    /// When the first block that a job fetches exists.
    fn first_data(&self, job: JobId) -> Option<Time> {
        let sources = ids(&self.plan.jobs[job].fetches).filter_map(|call| self.carry(call)?.from());
        sources.map(|from| self.buffers[from.buffer].filled).min()
    }

    fn fetches(&self, id: JobId, opens: Time) -> impl Iterator<Item = Fetch> {
        let job = &self.plan.jobs[id];
        // Operands arrive no sooner than one wave ahead, which bounds the memory that they take.
        let earliest = job.previous.map_or(Time::ZERO, |previous| self.jobs[previous].start);
        // Padding is filled while the core waits for the data, and not long before.
        let padding = self.first_data(id).unwrap_or(opens);
        ids(&job.fetches).map(move |call| {
            let from = self.carry(call).and_then(Carry::from);
            let ready = from.map_or(padding, |from| self.buffers[from.buffer].filled);
            Fetch { ready: ready.max(earliest), is_local: self.plan.cores(call).count() == 1, call }
        })
    }

    /// When the job's lane is free, and not too far ahead of its readers.
    fn turn(&self, job: JobId) -> Time {
        let jobs = &self.plan.jobs;
        let earlier = || std::iter::successors(jobs[job].previous, |&job| jobs[job].previous);
        let free = earlier().next().map_or(Time::ZERO, |previous| self.jobs[previous].end);
        let oldest = earlier().nth(RUN_AHEAD - 1).and_then(|job| jobs[job].result);
        oldest.map_or(free, |result| free.max(self.buffers[result].read))
    }

    fn place(&mut self, call: CallId, mut start: Time) -> Period {
        let (uses, claims) = (self.plan.uses(call), self.claims(call));
        for read in uses.clone().filter(|one| !one.writes) {
            start = start.max(self.buffers[read.spot.buffer].filled);
        }
        if !self.context.options.uses(Lever::TimedTransfers) {
            start = claims
                .iter()
                .map(|claim| self.timelines[claim.timeline].end())
                .fold(start, Time::max);
        }
        loop {
            let later = |start, claim: &Claim| {
                self.timelines[claim.timeline].earliest(start, claim.duration)
            };
            let free = claims.iter().fold(start, later);
            if std::mem::replace(&mut start, free) == free || claims.len() == 1 {
                break;
            }
        }
        let mut end = start;
        for Claim { timeline, duration } in claims {
            self.timelines[timeline].occupy(start, duration);
            end = end.max(start + duration);
        }
        for one in uses {
            let traffic = &mut self.buffers[one.spot.buffer];
            let latest = if one.writes { &mut traffic.filled } else { &mut traffic.read };
            *latest = end.max(*latest);
        }
        self.placed.push(Placed { start, call });
        Period { start, end }
    }

    fn claims(&self, call: CallId) -> SmallVec<[Claim; 2]> {
        match self.plan.calls[call].work {
            Work::Task(task) => {
                let task = &self.plan.tasks[task];
                smallvec![Claim {
                    timeline: task.core.index(),
                    duration: self.scripts[task.routine].alone
                }]
            }
            Work::Transfer(transfer) => self.transfer_claims(call, transfer),
        }
    }

    fn transfer_claims(
        &self,
        call: CallId,
        Transfer { carry, pattern, .. }: Transfer,
    ) -> SmallVec<[Claim; 2]> {
        let (costs, pattern) = (&self.context.costs, &self.plan.patterns[pattern]);
        let (count, bytes) = (pattern.len(), (pattern.bytes() / pattern.len() as u64) as usize);
        let phases = |core: CoreId| costs.phases(carry.operation(costs, core, bytes));
        let sides: SmallVec<[_; 2]> =
            self.plan.cores(call).map(|core| (core.index(), phases(core))).collect();
        let each =
            sides.iter().map(|(_, phases)| phases.total()).sum::<Time>() + costs.turnaround();
        let mut claims: SmallVec<_> =
            sides.iter().map(|&(timeline, _)| Claim { timeline, duration: each * count }).collect();
        if matches!(carry, Carry::Load { .. } | Carry::Store { .. }) {
            claims
                .push(Claim { timeline: self.context.cores, duration: sides[0].1.compute * count });
        }
        claims
    }

    fn carry(&self, call: CallId) -> Option<Carry> {
        Some(self.plan.calls[call].transfer()?.carry)
    }
}
