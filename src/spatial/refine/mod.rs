//! Improves a finished mapping by small changes, each judged by the pipeline model.
//!
//! A policy decides one layer at a time, by estimates that cannot see a layer's neighbours or who shares
//! its cores. This mends what follows from that. It is threshold accepting, a plain form of simulated
//! annealing: a random change is kept unless it is worse by more than a threshold, which falls to zero
//! as the budget is spent. The random numbers are seeded, and the budget counts work and not seconds.
//!
//! - [`draft`]: a mapping that is being changed, and its free crossbars.
//! - [`moves`]: the changes.
//! - [`cuts`] and [`cores`]: what a change proposes for one layer.

mod cores;
mod cuts;
mod draft;
mod moves;

use super::cost::estimate::Estimator;
use super::cost::factors;
use super::cost::pipeline::{PipelineModel, Site};
use super::policy::LayoutOption;
use super::{ByLayer, Candidates, LayerId, Lever, Mapping, Objective, distinct, place};
use draft::Draft;
use moves::Mover;
use pimc_base::Result;
use pimc_target::{CoreId, Target};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

/// What stays the same while one mapping is refined.
pub struct Refiner<'a> {
    candidates: &'a Candidates<'a>,
    target: &'a Target,
    start: &'a Mapping,
    objective: Objective,
    estimator: Estimator<'a>,
    stages: Vec<Vec<CoreId>>,
    /// For each layer: the cores that it may use, in ascending order;
    allowed: ByLayer<Vec<CoreId>>,
    /// the layers that run on the same crossbars, itself among them;
    sharers: ByLayer<Vec<LayerId>>,
    /// those that it reads, and those that read it;
    neighbours: ByLayer<Vec<LayerId>>,
    /// and the layouts that are worth trying.
    layouts: ByLayer<Vec<LayoutOption>>,
}

/// How long a refinement goes on: until it reaches either limit.
#[derive(Clone, Copy)]
pub struct Round {
    moves_per_layer: usize,
    /// Of the [pipeline model](PipelineModel::effort).
    effort: u64,
}

impl Round {
    /// A third of a second for a network such as ResNet-18, which is twice what its schedule takes.
    pub const USUAL: Self = Self { moves_per_layer: 120, effort: 320_000_000 };

    /// With this percentage of its effort. A small network still makes all its moves.
    pub fn shortened(self, percent: u64) -> Self {
        Self { effort: self.effort * percent / 100, ..self }
    }

    pub fn times(self, count: usize) -> Self {
        Self { moves_per_layer: self.moves_per_layer * count, effort: self.effort * count as u64 }
    }
}

impl<'a> Refiner<'a> {
    /// For a network with no pins and no state, since every layer may move.
    pub fn new(
        candidates: &'a Candidates<'a>,
        target: &'a Target,
        start: &'a Mapping,
        objective: Objective,
    ) -> Self {
        let network = candidates.network;
        let estimator = Estimator::for_mapping(candidates, target, start);
        let stages = with_spare_cores(&start.stages, target);
        // A core that served two stages would hold up the next sample.
        let shares_cores =
            candidates.settings.uses(Lever::CoreSharing) && objective != Objective::Throughput;
        let allowed = |id: LayerId| {
            let is_open =
                |stage: &&Vec<CoreId>| shares_cores || stage.contains(&start.cores(id)[0]);
            distinct(&Vec::from_iter(stages.iter().filter(is_open).flatten().copied()))
        };
        let owner = |id: LayerId| start.resident(id).map_or(id, |resident| resident.owner);
        let sharers = |id| network.ids().filter(|&other| owner(other) == owner(id)).collect();
        let readers = network.readers();
        let neighbours = |id: LayerId| {
            distinct(&Vec::from_iter(network[id].producers().chain(readers[id].iter().copied())))
        };
        let of_groups = Vec::from_iter(
            candidates.weight_groups.iter().map(|group| cuts::shortlist(&estimator, group)),
        );
        let layouts = |id: LayerId| {
            candidates.weight_group_of[id]
                .map_or(Vec::new(), |group| of_groups[group.index()].clone())
        };
        Self {
            candidates,
            target,
            start,
            objective,
            allowed: network.ids().map(allowed).collect(),
            sharers: network.ids().map(sharers).collect(),
            neighbours: network.ids().map(neighbours).collect(),
            layouts: network.ids().map(layouts).collect(),
            estimator,
            stages,
        }
    }

    /// The best mapping that one round finds. It may be the start.
    pub fn refine(&self, round: Round, seed: u64) -> Result<Mapping> {
        let mut model = PipelineModel::new(&self.estimator, self.target, &self.stages);
        let mut random = Pcg64::seed_from_u64(seed);
        let mut draft = Draft::new(self, Site::all(self.start));
        let mut forecast = model.forecast(draft.sites.clone(), None);
        let mut score = forecast.score(self.objective);
        let mut best = (score, draft.sites.clone());
        let layers = draft.sites.len();
        let moves = round.moves_per_layer * layers;
        for nth in 0..moves {
            let spent = (model.effort as f64 / round.effort as f64).max(nth as f64 / moves as f64);
            if spent >= 1.0 {
                break;
            }
            self.candidates.settings.monitor.check()?;
            model.effort += factors::EFFORT_OF_A_MOVE;
            let mut mover = Mover {
                refiner: self,
                forecast: &forecast,
                random: &mut random,
                draft: draft.clone(),
            };
            if mover.change().is_none() || mover.draft.sites == draft.sites {
                continue;
            }
            let changed = mover.draft;
            let expected = model.forecast(changed.sites.clone(), Some(&forecast));
            let threshold = factors::FIRST_THRESHOLD / layers as f64 * (1.0 - spent);
            let its_score = expected.score(self.objective);
            if its_score <= score * (1.0 + threshold * random.random::<f64>()) {
                draft = changed;
                forecast = expected;
                score = its_score;
                if score < best.0 {
                    best = (score, draft.sites.clone());
                }
            }
        }
        let Self { candidates, target, estimator, start, stages, .. } = self;
        let mapping = place::sited(candidates, target, estimator, start, &best.1);
        Ok(Mapping { stages: stages.clone(), ..mapping })
    }
}

/// The search's counts of cores are coarse, so a single stage may grow to a power of two, or to the
/// whole chip if it has most of that.
fn with_spare_cores(stages: &[Vec<CoreId>], target: &Target) -> Vec<Vec<CoreId>> {
    let [only] = stages else { return stages.to_vec() };
    let all = target.core_count();
    let count = if 2 * only.len() > all { all } else { only.len().next_power_of_two() };
    vec![distinct(&[only.clone(), place::mesh::corner(target, count)].concat())]
}
