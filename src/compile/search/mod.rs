//! The search for the best mapping: a deterministic beam search.
//!
//! The estimates that guide a policy cannot tell how well layers overlap, so several mappings are made
//! and scheduled, and each is [judged](judge) by its schedule or, where that says too little, by the
//! timing simulator. The search has two parts:
//!
//! 1. It tries a few fixed strategies, and then the untried neighbours of the best so far.
//! 2. In each of several rounds, the leaders are [refined](Refiner) by the pipeline model, and judged again.
//!
//! Its [budget] counts work, never seconds, and it tries a fixed number at a time, so the result depends
//! neither on the machine nor on the threads.

mod budget;
mod judge;

use super::mapper::Mapper;
use super::quick;
use super::space::Space;
use super::timed::TimedProgram;
use crate::options::{Effort, Objective, Options};
use crate::spatial::policy::Strategy;
use crate::spatial::{Mapping, Planner, Refiner, factors};
use budget::{Budget, Limit};
use judge::{Candidate, Checks, Judge};
use pimc_base::{Error, Result};
use rayon::prelude::*;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

/// The most candidates that the simulator chooses among.
const FINALISTS: usize = 4;

/// The best mapping found, and its program. A segment is small, but a model has dozens, so each gets
/// a smaller budget.
pub fn best(
    mapper: &Mapper,
    options: &Options,
    is_segment: bool,
) -> Result<(Mapping, TimedProgram)> {
    let mut search = Search::new(mapper, options, options.objective, is_segment);
    search.run()?;
    search.winner()
}

/// The program of a mapping that was found for a network of the same form.
pub fn repeated(
    mapper: &Mapper,
    options: &Options,
    mapping: Mapping,
) -> Result<(Mapping, TimedProgram)> {
    let mut search = Search::new(mapper, options, options.objective, true);
    search.admit(vec![search.judged(&search.space.fallback(), mapping)])?;
    search.winner()
}

struct Search<'a> {
    judge: Judge<'a>,
    space: Space,
    is_segment: bool,
    budget: Budget,
    /// One for each count of cores that has been tried.
    planners: BTreeMap<usize, Planner<'a>>,
    tried: Vec<Strategy>,
    /// Scheduled so far.
    operations: u64,
    /// Best first: the beam, and behind it any others that may reach the final.
    leaders: Vec<Candidate>,
    /// Why the first strategy that did not fit was refused.
    first_refusal: Option<Error>,
}

impl<'a> Search<'a> {
    fn new(
        mapper: &'a Mapper,
        options: &'a Options,
        objective: Objective,
        is_segment: bool,
    ) -> Self {
        let budget = Budget::new(options.effort, objective, is_segment);
        Self {
            judge: Judge { mapper, options, objective, simulates: budget.simulates_all },
            space: Space::for_objective(mapper, objective),
            is_segment,
            budget,
            planners: BTreeMap::new(),
            tried: vec![],
            operations: 0,
            leaders: vec![],
            first_refusal: None,
        }
    }

    fn run(&mut self) -> Result<()> {
        let Judge { mapper, objective, .. } = self.judge;
        self.try_strategies()?;
        let refines =
            self.budget.rounds > 0 && mapper.is_worth_refining(self.has_reached_a_plateau());
        // A schedule gives its interval only roughly, and a refinement would find its errors.
        if objective != Objective::Latency && (refines || self.budget.tries_the_quickest) {
            self.judge_by_the_simulator()?;
            if self.budget.tries_the_quickest {
                self.try_the_quickest()?;
            }
        }
        if refines {
            self.refine_and_confirm()?;
        } else if objective == Objective::Throughput {
            self.judge_by_the_simulator()?;
        }
        Ok(())
    }

    fn try_strategies(&mut self) -> Result<()> {
        let is_quick = self.judge.options.effort == Effort::Low;
        if is_quick {
            // The short search knows nothing of scratchpads, so its mapping may yet be refused.
            let sketch = quick::best(self.judge.mapper, &self.space, &quick::Plan::usual());
            self.admit(vec![sketch.and_then(|one| self.judged(&one.strategy, one.mapping))])?;
        }
        while !is_quick || self.leaders.is_empty() {
            let next = self.next_strategies();
            if next.is_empty() || self.has_reached_a_plateau() {
                break;
            }
            self.try_all(next)?;
        }
        let fallback = self.space.fallback();
        if self.leaders.is_empty() && !self.tried.contains(&fallback) {
            self.try_all(vec![fallback])?;
        }
        Ok(())
    }

    /// As many as are tried at once. None, once the budget or the neighbours are used up.
    fn next_strategies(&self) -> Vec<Strategy> {
        let spent = Limit { strategies: self.tried.len(), operations: self.operations };
        let count = self.budget.strategies_left(spent).min(self.budget.beam);
        let neighbours =
            |leader: &Candidate| self.space.neighbours(&leader.strategy, &leader.stages);
        let near = self.beam().iter().flat_map(neighbours);
        let mut next: Vec<Strategy> = Vec::new();
        for strategy in self.space.starts().into_iter().chain(near) {
            if next.len() < count && !self.tried.contains(&strategy) && !next.contains(&strategy) {
                next.push(strategy);
            }
        }
        next
    }

    /// With crossbars to spare and work for every core, layers need not overlap, and waves and
    /// priorities change little. The first two strategies show whether that is so.
    fn has_reached_a_plateau(&self) -> bool {
        let [best, second] = &self.leaders[..] else { return false };
        self.budget.stops_on_a_plateau
            && self.tried.len() == 2
            && best.strategy.waves != second.strategy.waves
            && self.operations > factors::OPERATIONS_WORTH_SAVING
            && self.space.is_roomy_and_busy(&best.strategy)
            && second.score() < best.score() * factors::LEVEL_SCORES
    }

    fn try_all(&mut self, strategies: Vec<Strategy>) -> Result<()> {
        for strategy in &strategies {
            if let Entry::Vacant(entry) = self.planners.entry(strategy.cores) {
                entry.insert(self.judge.mapper.planner(strategy.cores)?);
            }
        }
        let outcomes = strategies.par_iter().map(|strategy| {
            let mapping = self.planners[&strategy.cores].map(strategy)?;
            mapping.map_or(Ok(None), |mapping| self.judged(strategy, mapping))
        });
        self.admit(outcomes.collect())?;
        self.tried.extend(strategies);
        let most = self.budget.most_strategies();
        self.judge.options.monitor.progress("mappings", self.tried.len().min(most), most)
    }

    /// From here on. Leaders that are further behind than a schedule can err are dropped.
    fn judge_by_the_simulator(&mut self) -> Result<()> {
        let least = self.leaders.first().map_or(0.0, Candidate::score);
        self.leaders.retain(|one| one.score() <= least * (1.0 + factors::SCHEDULE_ERROR));
        self.judge.simulates = true;
        self.simulate_leaders(Checks::Structure)
    }

    /// Only now does it show whether a program fits the instruction memory. One that does is enough.
    fn simulate_leaders(&mut self, checks: Checks) -> Result<()> {
        let leaders = std::mem::take(&mut self.leaders).into_par_iter();
        let outcomes: Vec<_> =
            leaders.map(|one| self.judge.simulated(one, checks).map(Some)).collect();
        // Its cause is nearer to a program than that of a strategy that was never scheduled.
        let earlier = self.first_refusal.take();
        self.admit(outcomes)?;
        self.first_refusal = self.first_refusal.take().or(earlier);
        Ok(())
    }

    /// The mapping with the least latency keeps its cores busy and leaks for the least time, so it is a
    /// good start for the other objectives too.
    fn try_the_quickest(&mut self) -> Result<()> {
        let mut search =
            Self::new(self.judge.mapper, self.judge.options, Objective::Latency, self.is_segment);
        search.run()?;
        let Some(quickest) = search.leaders.into_iter().next() else { return Ok(()) };
        let quickest = self.judge.simulated(quickest, Checks::Structure);
        self.admit(vec![quickest.map(Some)])
    }

    /// A schedule's latency can be trusted, unless it is the best of many that differ little. So the
    /// simulator has the last word, and where the gain is small, the unrefined leaders stand again.
    fn refine_and_confirm(&mut self) -> Result<()> {
        let plain = |one: &Candidate| (one.score(), one.strategy.clone(), one.mapping.clone());
        let mut unrefined = Vec::from_iter(self.beam().iter().map(plain));
        self.refine_leaders()?;
        if self.judge.simulates {
            return Ok(());
        }
        self.judge_by_the_simulator()?;
        let least = self.leaders.first().map_or(0.0, Candidate::score);
        unrefined.retain(|&(score, ..)| score < least * (1.0 + factors::SCHEDULE_ERROR));
        let again = |(_, strategy, mapping)| self.judged(&strategy, mapping);
        self.admit(unrefined.into_par_iter().map(again).collect())
    }

    /// Goes on while it gains, and while the budget pays for scheduling the outcome.
    fn refine_leaders(&mut self) -> Result<()> {
        let Judge { mapper: Mapper { candidates, target, .. }, options, objective, .. } =
            self.judge;
        let Budget { beam, rounds, round, operations_of_rounds, .. } = self.budget;
        let most_operations = self.operations + operations_of_rounds;
        let mut scores = Vec::new();
        for nth in 0..rounds {
            let Some(best) = self.leaders.first() else { break };
            scores.push(best.score());
            let earlier = nth.checked_sub(factors::ROUNDS_WITHOUT_GAIN).map(|then| scores[then]);
            if earlier.is_some_and(|score| best.score() > score * factors::WORTH_MORE_ROUNDS)
                || self.operations + beam as u64 * best.operations > most_operations
            {
                break;
            }
            let outcomes = (0..beam).into_par_iter().map(|chain| {
                let leader = &self.beam()[chain % self.beam().len()];
                let refiner = Refiner::new(candidates, target, &leader.mapping, objective);
                let seed = (nth * beam + chain) as u64;
                self.judged(&leader.strategy, refiner.refine(round, seed)?)
            });
            self.admit(outcomes.collect())?;
            options.monitor.progress("refinements", nth + 1, rounds)?;
        }
        Ok(())
    }

    /// `None` for the mapping of a leader.
    fn judged(&self, strategy: &Strategy, mapping: Mapping) -> Result<Option<Candidate>> {
        if self.leaders.iter().any(|leader| leader.mapping == mapping) {
            return Ok(None);
        }
        self.judge.candidate(strategy, mapping).map(Some)
    }

    /// A mapping may be too large for the chip or for a limit. Any other failure ends the search.
    fn admit(&mut self, outcomes: Vec<Result<Option<Candidate>>>) -> Result<()> {
        for outcome in outcomes {
            match outcome {
                Ok(candidate) => {
                    self.operations += candidate.as_ref().map_or(0, |one| one.operations);
                    self.leaders.extend(candidate);
                }
                Err(refusal) if refusal.does_not_fit() => {
                    self.first_refusal.get_or_insert(refusal);
                }
                Err(error) => return Err(error),
            }
        }
        self.leaders.sort_by(|a, b| a.score().total_cmp(&b.score()));
        self.leaders.dedup_by(|a, b| a.mapping == b.mapping);
        self.leaders.truncate(self.budget.beam.max(FINALISTS));
        Ok(())
    }

    fn beam(&self) -> &[Candidate] {
        &self.leaders[..self.leaders.len().min(self.budget.beam)]
    }

    fn winner(mut self) -> Result<(Mapping, TimedProgram)> {
        self.leaders.truncate(1);
        self.simulate_leaders(Checks::All)?;
        match self.leaders.into_iter().next() {
            Some(best) => self.judge.program(best),
            None => Err(self.first_refusal.unwrap_or_else(|| self.judge.mapper.no_mapping())),
        }
    }
}
