//! A short form of the search, which judges mappings by their timelines.
//!
//! It tries the search's starts, which have one count of cores, and so share the timing of the
//! layouts, which is most of the work. A model that starts on a part of the chip then gets more cores
//! for as long as they help.

use super::timeline::LayerTimes;
use crate::compile::mapper::Mapper;
use crate::compile::space::Space;
use crate::options::{Effort, Objective, Options};
use crate::spatial::policy::Strategy;
use crate::spatial::{self, ByLayer, LayerCost, Mapping};
use pimc_base::Result;

/// A mapping, and what it is estimated to cost.
pub struct PricedMapping {
    pub mapping: Mapping,
    pub costs: ByLayer<LayerCost>,
    pub timeline: LayerTimes,
    strategy: Strategy,
}

/// The best for the objective.
pub fn best(mapper: &Mapper, options: &Options) -> Result<PricedMapping> {
    let score = |one: &PricedMapping| match options.objective {
        Objective::Latency => one.timeline.latency_ns(),
        Objective::Throughput => one.timeline.interval_ns(),
    };
    let best_of =
        |all: Vec<PricedMapping>| all.into_iter().min_by(|a, b| score(a).total_cmp(&score(b)));
    let space = Space::new(mapper);
    let mut starts = space.starts();
    if options.effort == Effort::Low {
        starts.truncate(1);
    }
    let Some(mut best) = best_of(those_that_fit(mapper, &starts)?) else {
        let fallback = space.fallback();
        let mapping = mapper.map(&fallback)?.ok_or_else(|| mapper.no_mapping())?;
        return Ok(PricedMapping::new(mapper, fallback, mapping));
    };
    if options.effort == Effort::Low {
        return Ok(best);
    }
    let mut most_cores = best.strategy.cores;
    loop {
        let mut larger = space.resized(&best.strategy);
        larger.retain(|strategy| strategy.cores > most_cores);
        let Some(last) = larger.last() else { break };
        most_cores = last.cores;
        match best_of(those_that_fit(mapper, &larger)?) {
            Some(better) if score(&better) < score(&best) => best = better,
            _ => break,
        }
    }
    Ok(best)
}

/// If none does, the search's last resort says why.
fn those_that_fit(mapper: &Mapper, strategies: &[Strategy]) -> Result<Vec<PricedMapping>> {
    let mut fitting = Vec::new();
    for alike in strategies.chunk_by(|a, b| a.cores == b.cores) {
        let planner = mapper.planner(alike[0].cores)?;
        for strategy in alike {
            match planner.map(strategy) {
                Ok(Some(mapping)) => {
                    fitting.push(PricedMapping::new(mapper, strategy.clone(), mapping))
                }
                Err(error) if !error.does_not_fit() => return Err(error),
                Ok(None) | Err(_) => {}
            }
        }
    }
    Ok(fitting)
}

impl PricedMapping {
    fn new(
        Mapper { candidates, target, .. }: &Mapper,
        strategy: Strategy,
        mapping: Mapping,
    ) -> Self {
        let costs = spatial::layer_costs(candidates.network, &mapping, target);
        let timeline = LayerTimes::new(candidates.network, &mapping, &costs, target.core_count());
        Self { mapping, costs, timeline, strategy }
    }
}
