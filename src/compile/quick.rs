//! A short form of the search, which schedules nothing, and judges mappings by the pipeline model. It is
//! all that `--effort low` and an estimate do.
//!
//! It tries the search's starts, which have one count of cores, and so share the timing of the layouts,
//! which is most of the work. A model that starts on a part of the chip then gets more cores for as long
//! as they help. The best mapping is then refined.

use super::mapper::Mapper;
use super::space::Space;
use crate::spatial::policy::Strategy;
use crate::spatial::{Mapping, Outlook, Refiner, Round, factors};
use pimc_base::Result;
use rayon::prelude::*;

/// A strategy's mapping, and its score by the model.
pub struct Sketch {
    pub strategy: Strategy,
    pub mapping: Mapping,
    score: f64,
}

/// How much a short search tries.
pub struct Plan {
    /// The most of the search's starts.
    starts: usize,
    /// Of refinement. They end after the first, if that gains little.
    rounds: Vec<Round>,
}

impl Plan {
    /// That of `--effort low`.
    pub fn usual() -> Self {
        Self { starts: usize::MAX, rounds: vec![Round::USUAL; 2] }
    }

    /// For an estimate, which is to take a tenth of a compile. A model may have dozens of segments.
    pub fn brief(is_segment: bool) -> Self {
        Self { starts: 3, rounds: vec![Round::USUAL.shortened(if is_segment { 3 } else { 40 })] }
    }
}

/// The best for the objective.
pub fn best(mapper: &Mapper, space: &Space, plan: &Plan) -> Result<Sketch> {
    let mut starts = space.starts();
    starts.truncate(plan.starts);
    let mut best = match best_of(mapper, &starts)? {
        Some(best) => best,
        None => {
            let fallback = space.fallback();
            let mapping = mapper.map(&fallback)?.ok_or_else(|| mapper.no_mapping())?;
            Sketch::new(mapper, fallback, mapping)
        }
    };
    let mut most_cores = best.strategy.cores;
    loop {
        let mut larger = space.resized(&best.strategy);
        larger.retain(|strategy| strategy.cores > most_cores);
        let Some(last) = larger.last() else { break };
        most_cores = last.cores;
        match best_of(mapper, &larger)? {
            Some(better) if better.score < best.score => best = better,
            _ => break,
        }
    }
    if !mapper.is_worth_refining(space.is_roomy_and_busy(&best.strategy)) {
        return Ok(best);
    }
    for (nth, &round) in plan.rounds.iter().enumerate() {
        let refined = best.refined(mapper, round, nth as u64)?;
        // A start that was so far off has more to gain.
        if nth == 0 && !refined.surely_beats(&best) {
            break;
        }
        best = refined;
    }
    Ok(best)
}

/// The likeliest comes first. `None` if none fits. The search's last resort then says why.
fn best_of(mapper: &Mapper, strategies: &[Strategy]) -> Result<Option<Sketch>> {
    let mut fitting = Vec::new();
    for alike in strategies.chunk_by(|a, b| a.cores == b.cores) {
        let planner = mapper.planner(alike[0].cores)?;
        let sketch = |strategy: &Strategy| -> Result<_> {
            Ok(planner.map(strategy)?.map(|mapping| Sketch::new(mapper, strategy.clone(), mapping)))
        };
        for outcome in alike.par_iter().map(sketch).collect::<Vec<_>>() {
            match outcome {
                Ok(Some(sketch)) => fitting.push(sketch),
                Err(error) if !error.does_not_fit() => return Err(error),
                Ok(None) | Err(_) => {}
            }
        }
    }
    let mut fitting = fitting.into_iter();
    let Some(likeliest) = fitting.next() else { return Ok(None) };
    let other = fitting.min_by(|a, b| a.score.total_cmp(&b.score));
    Ok(Some(other.filter(|other| other.surely_beats(&likeliest)).unwrap_or(likeliest)))
}

impl Sketch {
    /// No schedule will check the choice, so the gain must be more than the model's error.
    fn surely_beats(&self, other: &Self) -> bool {
        self.score < other.score * factors::GAIN_WORTH_TRUSTING
    }

    fn refined(&self, mapper: &Mapper, round: Round, seed: u64) -> Result<Self> {
        let Mapper { candidates, target, .. } = mapper;
        let refiner =
            Refiner::new(candidates, target, &self.mapping, candidates.settings.objective);
        Ok(Self::new(mapper, self.strategy.clone(), refiner.refine(round, seed)?))
    }

    fn new(
        Mapper { candidates, target, .. }: &Mapper,
        strategy: Strategy,
        mapping: Mapping,
    ) -> Self {
        let score = Outlook::of(candidates, target, &mapping, candidates.settings.objective).score;
        Self { strategy, mapping, score }
    }
}
