//! A deterministic search over strategies. Each is scheduled, and judged by its schedule or, where
//! that says too little, by the timing simulator.

use super::space::{Space, Stage};
use super::timed::Timed;
use crate::chip::Time;
use crate::options::{Effort, Objective, Options};
use crate::pim::{Context, Draft, Span};
use crate::spatial::{self, Mapping, Planner, Strategy};
use crate::{Error, Result};
use rayon::prelude::*;
use std::ops::Range;

/// How far off a schedule's interval can be, as a rule. Candidates this close go to the simulator.
const INTERVAL_ERROR: f64 = 0.05;

/// The search stops at whichever of its first two limits it meets first.
struct Budget {
    strategies: usize,
    /// Operations scheduled, over all strategies.
    operations: u64,
    /// Candidates kept, and strategies tried at once. It is fixed, so that neither memory nor the
    /// result depends on threads.
    beam: usize,
    simulates_all: bool,
}

impl Budget {
    fn new(options: &Options) -> Self {
        let normal = Self { strategies: 6, operations: 8_000_000, beam: 2, simulates_all: false };
        match (options.effort, options.objective) {
            (Effort::Low, _) => Self { strategies: 1, beam: 1, ..normal },
            (Effort::Normal, Objective::Latency) => normal,
            (Effort::Normal, Objective::Throughput) => Self { strategies: 14, ..normal },
            (Effort::High, _) => {
                Self { strategies: 40, operations: 100_000_000, beam: 4, simulates_all: true }
            }
        }
    }
}

struct Candidate {
    strategy: Strategy,
    mapping: Mapping,
    stages: Vec<Stage>,
    operations: u64,
    program: Judged,
    /// In ns.
    score: f64,
}

enum Judged {
    BySchedule(Draft),
    BySimulator(Timed),
}

struct Search<'a> {
    planner: &'a Planner<'a>,
    options: &'a Options,
    budget: Budget,
    tried: Vec<Strategy>,
    operations: u64,
    /// Best first.
    leaders: Vec<Candidate>,
    /// Why the first strategy that did not fit was refused.
    refusal: Option<Error>,
}

pub fn best(planner: &Planner, options: &Options) -> Result<(Mapping, Timed)> {
    let (space, budget) = (Space::new(planner, options), Budget::new(options));
    let mut search = Search {
        planner,
        options,
        budget,
        tried: vec![],
        operations: 0,
        leaders: vec![],
        refusal: None,
    };
    while search.operations < search.budget.operations {
        let next = search.untried(&space);
        if next.is_empty() {
            break;
        }
        search.try_all(next)?;
    }
    let fallback = Strategy { stages: 1, ..space.starts().remove(0) };
    if search.leaders.is_empty() && !search.tried.contains(&fallback) {
        search.try_all(vec![fallback])?;
    }
    search.confirm()
}

impl Search<'_> {
    fn untried(&self, space: &Space) -> Vec<Strategy> {
        let room = self.budget.beam.min(self.budget.strategies - self.tried.len());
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

    /// A strategy may be too large for the chip or for a limit. Any other failure ends the search.
    fn try_all(&mut self, strategies: Vec<Strategy>) -> Result<()> {
        let outcomes: Vec<_> =
            strategies.par_iter().map(|strategy| self.candidate(strategy)).collect();
        for outcome in outcomes {
            match outcome {
                Ok(candidate) => {
                    self.operations += candidate.as_ref().map_or(0, |one| one.operations);
                    self.leaders.extend(candidate);
                }
                Err(refusal @ Error::DoesNotFit(_)) => _ = self.refusal.get_or_insert(refusal),
                Err(error) => return Err(error),
            }
        }
        self.leaders.sort_by(|a, b| a.score.total_cmp(&b.score));
        self.leaders.dedup_by(|a, b| a.mapping == b.mapping);
        self.leaders.truncate(self.budget.beam);
        self.tried.extend(strategies);
        Ok(())
    }

    fn candidate(&self, strategy: &Strategy) -> Result<Option<Candidate>> {
        let Planner { network, chip, .. } = *self.planner;
        let is_new =
            |mapping: &Mapping| self.leaders.iter().all(|leader| leader.mapping != *mapping);
        let Some(mapping) = self.planner.map(strategy)?.filter(is_new) else { return Ok(None) };
        spatial::size::check_mapping(network, &mapping, chip)?;
        let draft = Context::new(network, &mapping, chip, self.options).draft()?;
        let spans = &draft.schedule.spans.raw;
        let stage = |cores: &Range<usize>| Stage {
            cores: cores.len(),
            time: longest(&spans[cores.clone()]),
        };
        let score = match self.options.objective {
            Objective::Latency => spans.iter().map(|span| span.end).fold(Time::ZERO, Time::max),
            Objective::Throughput => longest(spans),
        };
        let candidate = Candidate {
            strategy: strategy.clone(),
            stages: mapping.stages.iter().map(stage).collect(),
            operations: draft.plan.operations(),
            score: score.ns(),
            program: Judged::BySchedule(draft),
            mapping,
        };
        Ok(Some(if self.budget.simulates_all { self.simulated(candidate)? } else { candidate }))
    }

    fn simulated(&self, candidate: Candidate) -> Result<Candidate> {
        let timed = self.timed(candidate.program)?;
        let score = match self.options.objective {
            Objective::Latency => timed.figures.latency_ns,
            Objective::Throughput => timed.figures.interval_ns,
        };
        Ok(Candidate { program: Judged::BySimulator(timed), score, ..candidate })
    }

    fn timed(&self, program: Judged) -> Result<Timed> {
        match program {
            Judged::BySchedule(draft) => Timed::new(draft, self.planner.chip, self.options.bits),
            Judged::BySimulator(timed) => Ok(timed),
        }
    }

    fn confirm(mut self) -> Result<(Mapping, Timed)> {
        let mut finalists = std::mem::take(&mut self.leaders);
        match (self.options.objective, finalists.first().map(|leader| leader.score)) {
            (Objective::Throughput, Some(least)) => {
                finalists.retain(|one| one.score <= least * (1.0 + INTERVAL_ERROR))
            }
            _ => finalists.truncate(1),
        }
        let judged: Vec<_> =
            finalists.into_par_iter().map(|one| self.simulated(one)).collect::<Result<_>>()?;
        match judged.into_iter().min_by(|a, b| a.score.total_cmp(&b.score)) {
            Some(best) => Ok((best.mapping, self.timed(best.program)?)),
            None => Err(self
                .refusal
                .unwrap_or_else(|| Error::Internal("no strategy gave a mapping".into()))),
        }
    }
}

/// The longest that one of these cores spends on a sample.
fn longest(spans: &[Span]) -> Time {
    spans.iter().map(|span| span.end - span.start).fold(Time::ZERO, Time::max)
}
