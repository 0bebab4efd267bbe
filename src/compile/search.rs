//! A deterministic search over strategies. Each is scheduled, and judged by its schedule or, where
//! that says too little, by the timing simulator.

use super::space::{Space, Stage};
use super::timed::Timed;
use crate::options::{Effort, Objective, Options, Replication};
use crate::pim::{Context, Draft, Span};
use crate::spatial::factors;
use crate::spatial::{self, Candidates, Mapping, Planner, Strategy};
use pimc_base::error::Resource;
use pimc_base::{Error, Result};
use pimc_target::{CoreId, Target, Time};
use rayon::prelude::*;
use std::collections::BTreeMap;

/// A small model is quick to schedule, and so gets more strategies.
struct Budget {
    /// The search goes on while it is within either.
    few: Limit,
    many: Limit,
    /// Candidates kept, and strategies tried at once. It is fixed, so that neither memory nor the
    /// result depends on threads.
    beam: usize,
    simulates_all: bool,
    /// Whether it is given up where strategies turn out to matter little.
    is_impatient: bool,
}

#[derive(Clone, Copy)]
struct Limit {
    strategies: usize,
    /// Scheduled, over all strategies.
    operations: u64,
}

impl Budget {
    fn new(options: &Options) -> Self {
        let few = Limit { strategies: 4, operations: 8_000_000 };
        let many = Limit { strategies: 32, operations: 2_400_000 };
        // A segment is small, but a model has dozens.
        let many = if options.is_segment { few } else { many };
        let normal = Self { few, many, beam: 2, simulates_all: false, is_impatient: false };
        match (options.effort, options.objective) {
            (Effort::Low, _) => {
                let one = Limit { strategies: 1, ..few };
                Self { few: one, many: one, beam: 1, ..normal }
            }
            (Effort::Normal, Objective::Latency) => Self { is_impatient: true, ..normal },
            (Effort::Normal, Objective::Throughput) => {
                Self { few: Limit { strategies: 14, ..few }, ..normal }
            }
            (Effort::High, _) => Self {
                few: Limit { strategies: 40, operations: 100_000_000 },
                many: Limit { strategies: 96, operations: 10_000_000 },
                beam: 4,
                simulates_all: true,
                is_impatient: false,
            },
        }
    }

    /// How many strategies to try next.
    fn room(&self, spent: Limit) -> usize {
        let open =
            [self.few, self.many].into_iter().filter(|limit| spent.operations < limit.operations);
        open.map(|limit| limit.strategies.saturating_sub(spent.strategies))
            .fold(0, usize::max)
            .min(self.beam)
    }
}

struct Candidate {
    strategy: Strategy,
    mapping: Mapping,
    stages: Vec<Stage>,
    operations: u64,
    program: Judged,
    /// The latency or the interval, in ns.
    time: f64,
}

impl Candidate {
    fn score(&self) -> f64 {
        self.time * (self.operations as f64).powf(factors::WEIGHT_OF_LENGTH)
    }
}

enum Judged {
    BySchedule(Draft),
    BySimulator(Timed),
}

struct Search<'a> {
    candidates: &'a Candidates<'a>,
    target: &'a Target,
    policy: Replication,
    /// One for each count of cores that has been tried.
    planners: BTreeMap<usize, Planner<'a>>,
    options: &'a Options,
    budget: Budget,
    tried: Vec<Strategy>,
    operations: u64,
    /// Best first.
    leaders: Vec<Candidate>,
    /// Why the first strategy that did not fit was refused.
    refusal: Option<Error>,
}

pub fn best(
    candidates: &Candidates,
    target: &Target,
    policy: Replication,
) -> Result<(Mapping, Timed)> {
    let options = candidates.options;
    let space = Space::new(candidates, target, policy);
    let budget = Budget::new(options);
    let mut search = Search {
        candidates,
        target,
        policy,
        planners: BTreeMap::new(),
        options,
        budget,
        tried: vec![],
        operations: 0,
        leaders: vec![],
        refusal: None,
    };
    loop {
        let next = search.untried(&space);
        if next.is_empty() || search.is_on_level_ground(&space) {
            break;
        }
        search.try_all(next)?;
    }
    let fallback = space.fallback(candidates);
    if search.leaders.is_empty() && !search.tried.contains(&fallback) {
        search.try_all(vec![fallback])?;
    }
    search.confirm()
}

impl Search<'_> {
    fn untried(&self, space: &Space) -> Vec<Strategy> {
        let room =
            self.budget.room(Limit { strategies: self.tried.len(), operations: self.operations });
        let near = self
            .leaders
            .iter()
            .flat_map(|leader| space.neighbours(&leader.strategy, &leader.stages));
        let mut next: Vec<Strategy> = Vec::new();
        for strategy in space.starts().into_iter().chain(near) {
            if next.len() < room && !self.tried.contains(&strategy) && !next.contains(&strategy) {
                next.push(strategy);
            }
        }
        next
    }

    /// With crossbars to spare and work for every core, layers need not overlap, and waves and
    /// priorities change little.
    fn is_on_level_ground(&self, space: &Space) -> bool {
        let [best, second] = &self.leaders[..] else { return false };
        self.budget.is_impatient
            && self.tried.len() == 2
            && best.strategy.waves != second.strategy.waves
            && self.operations > factors::OPERATIONS_WORTH_SAVING
            && space.is_roomy_and_busy(&best.strategy)
            && second.score() < best.score() * factors::LEVEL_SCORES
    }

    /// A strategy may be too large for the chip or for a limit. Any other failure ends the search.
    fn try_all(&mut self, strategies: Vec<Strategy>) -> Result<()> {
        for &Strategy { cores, .. } in &strategies {
            let new = || Planner::new(self.candidates, self.target, self.policy, cores);
            self.planners.entry(cores).or_insert_with(new);
        }
        let outcomes: Vec<_> =
            strategies.par_iter().map(|strategy| self.candidate(strategy)).collect();
        for outcome in outcomes {
            match outcome {
                Ok(candidate) => {
                    self.operations += candidate.as_ref().map_or(0, |one| one.operations);
                    self.leaders.extend(candidate);
                }
                Err(refusal) if refusal.does_not_fit() => _ = self.refusal.get_or_insert(refusal),
                Err(error) => return Err(error),
            }
        }
        self.leaders.sort_by(|a, b| a.score().total_cmp(&b.score()));
        self.leaders.dedup_by(|a, b| a.mapping == b.mapping);
        self.leaders.truncate(self.budget.beam);
        self.tried.extend(strategies);
        Ok(())
    }

    fn candidate(&self, strategy: &Strategy) -> Result<Option<Candidate>> {
        let network = self.candidates.network;
        let target = self.target;
        let is_new =
            |mapping: &Mapping| self.leaders.iter().all(|leader| leader.mapping != *mapping);
        let Some(mapping) = self.planners[&strategy.cores].map(strategy)?.filter(is_new) else {
            return Ok(None);
        };
        spatial::size::Size::of(network, &mapping, target).check()?;
        let draft = Context::new(network, &mapping, target, self.options).draft()?;
        let spans = &draft.schedule.spans;
        let stage = |cores: &Vec<CoreId>| Stage {
            cores: cores.len(),
            time: longest(cores.iter().map(|&core| &spans[core])),
        };
        let time = match self.options.objective {
            Objective::Latency => spans.iter().map(|span| span.end).fold(Time::ZERO, Time::max),
            Objective::Throughput => longest(spans.iter()),
        };
        let candidate = Candidate {
            strategy: strategy.clone(),
            stages: mapping.stages.iter().map(stage).collect(),
            operations: draft.plan.operations(),
            time: time.ns(),
            program: Judged::BySchedule(draft),
            mapping,
        };
        Ok(Some(if self.budget.simulates_all { self.simulated(candidate)? } else { candidate }))
    }

    fn simulated(&self, candidate: Candidate) -> Result<Candidate> {
        let timed = self.timed(candidate.program)?;
        let time = match self.options.objective {
            Objective::Latency => timed.figures.latency_ns,
            Objective::Throughput => timed.figures.interval_ns,
        };
        Ok(Candidate { program: Judged::BySimulator(timed), time, ..candidate })
    }

    fn timed(&self, program: Judged) -> Result<Timed> {
        match program {
            Judged::BySchedule(draft) => Timed::new(draft, self.target),
            Judged::BySimulator(timed) => Ok(timed),
        }
    }

    fn confirm(mut self) -> Result<(Mapping, Timed)> {
        let mut finalists = std::mem::take(&mut self.leaders);
        match (self.options.objective, finalists.first().map(|leader| leader.score())) {
            (Objective::Throughput, Some(least)) => {
                finalists.retain(|one| one.score() <= least * (1.0 + factors::INTERVAL_ERROR))
            }
            _ => finalists.truncate(1),
        }
        let judged: Vec<_> =
            finalists.into_par_iter().map(|one| self.simulated(one)).collect::<Result<_>>()?;
        match judged.into_iter().min_by(|a, b| a.score().total_cmp(&b.score())) {
            Some(best) => Ok((best.mapping, self.timed(best.program)?)),
            None => Err(match (self.refusal, self.candidates.pinned_stages()) {
                (Some(refusal), _) => refusal,
                (None, Some(stages)) => Resource::Cores.lacking(format!(
                    "the mapping's {stages} stages need more cores than the chip has, since no two share one"
                )),
                (None, None) => Error::Internal("no strategy gave a mapping".into()),
            }),
        }
    }
}

/// The longest that one of these cores spends on a sample.
fn longest<'a>(spans: impl Iterator<Item = &'a Span>) -> Time {
    spans.map(|span| span.end - span.start).fold(Time::ZERO, Time::max)
}
