//! From a strategy to a whole mapping, under each replication policy.

pub mod fill;
pub mod replicate;
pub mod stages;
pub mod width;

use super::cost::estimate::{Estimator, typical_route};
use super::layout::candidates::{Assignment, WeightGroupId};
use super::layout::replicated::ReplicatedLayout;
use super::layout::{replicated, tiles};
use super::place::{self, Placer, mesh};
use super::{ByLayer, Candidates, Head, LayerId, Mapping, Network};
use crate::options::Replication;
use crate::spatial::factors;
use index_vec::IndexVec;
use pimc_base::Result;
use pimc_target::{CoreId, Target};
use rayon::prelude::*;
use replicate::Priority;
use std::ops::Range;

/// The choices that the search varies.
#[derive(Debug, Clone, PartialEq)]
pub struct Strategy {
    /// The cores that work. The rest stay idle, where messages to them would cost more than they save.
    pub cores: usize,
    /// Groups of consecutive layers, each sharing cores of its own.
    pub stages: usize,
    /// The cores that each stage should get, in proportion. If empty, the cost model decides.
    pub shares: Vec<f64>,
    /// Bands of the image, which a layer makes and passes on one after another.
    pub waves: usize,
    /// The first part of the work, which takes more waves in order to start while the input loads.
    pub early_share: f64,
    pub priority: Priority,
}

impl Strategy {
    /// Each layer in one go, with all of these cores to choose from.
    pub fn plain(cores: usize) -> Self {
        Self {
            cores,
            stages: 1,
            shares: vec![],
            waves: 1,
            early_share: 0.0,
            priority: Priority::Thriftiest,
        }
    }
}

pub struct Planner<'a> {
    pub candidates: &'a Candidates<'a>,
    pub network: &'a Network,
    pub target: &'a Target,
    pub estimator: Estimator<'a>,
    pub policy: Replication,
    /// The cores to use. A policy numbers them from zero, by their place here.
    pub seats: Vec<CoreId>,
    /// Timed for each weight group's largest layer.
    pub replicated_layouts: IndexVec<WeightGroupId, Vec<ReplicatedLayout>>,
    /// For the layers that may run on vector units.
    vector_times: ByLayer<Option<VectorTimes>>,
}

#[derive(Clone, Copy)]
struct VectorTimes {
    on_one_core: f64,
    on_all_cores: f64,
}

/// What a policy decides. Tiles and the layers with no crossbars follow from it.
#[derive(Default)]
pub struct Allotment {
    pub assignments: Vec<Assignment>,
    /// The cores that each layer's vector work may use.
    pub homes: ByLayer<Range<usize>>,
}

impl<'a> Planner<'a> {
    /// For a mapping on this many of the chip's cores.
    pub fn new(
        candidates: &'a Candidates<'a>,
        target: &'a Target,
        policy: Replication,
        cores: usize,
    ) -> Self {
        let network = candidates.network;
        let seats = if candidates.pins_cores() {
            CoreId::all_of(0..cores)
        } else {
            mesh::corner(target, cores)
        };
        let mut planner = Self {
            candidates,
            network,
            target,
            estimator: Estimator::new(network, candidates.core, typical_route(target, &seats)),
            policy,
            seats,
            replicated_layouts: IndexVec::new(),
            vector_times: ByLayer::new(),
        };
        let weight_groups =
            (0..candidates.weight_groups.len()).into_par_iter().map(WeightGroupId::new);
        let layers = (0..network.layers.len()).into_par_iter().map(LayerId::new);
        let (replicated_layouts, vector_times): (Vec<_>, Vec<_>) = rayon::join(
            || weight_groups.map(|id| planner.timed_layouts(id)).collect(),
            || layers.map(|id| planner.timed_on_vectors(id)).collect(),
        );
        (planner.replicated_layouts, planner.vector_times) =
            (replicated_layouts.into(), vector_times.into());
        planner
    }

    /// `None` where the strategy does not fit, which a single stage always does.
    pub fn map(&self, strategy: &Strategy) -> Result<Option<Mapping>> {
        let allotment = match self.policy {
            Replication::Width => Some(self.by_width()?),
            _ if strategy.stages == 1 => Some(self.in_one_stage(strategy.priority)),
            _ if self.candidates.pins_cores() => None,
            _ => self.in_stages(strategy),
        };
        let place = |allotment| place::place(Placer::new(self, self.waves(strategy)), allotment);
        allotment.map(place).transpose()
    }

    pub fn cores(&self) -> usize {
        self.seats.len()
    }

    /// Interpolated between one core and all of them, as a fixed part and a shared part.
    pub fn vector_time(&self, id: LayerId, cores: usize) -> Option<f64> {
        let VectorTimes { on_one_core, on_all_cores } = self.vector_times[id]?;
        let saved = (on_one_core - on_all_cores).max(0.0);
        let shared = saved * self.cores() as f64 / (self.cores().max(2) - 1) as f64;
        Some((on_one_core - shared).max(0.0) + shared / cores as f64)
    }

    /// A layer's work, in units of that of its weight group's largest layer.
    pub fn share_of_largest(&self, id: LayerId, group: WeightGroupId) -> f64 {
        let largest = self.candidates.weight_groups[group].largest.layer;
        self.network[id].shape.positions() as f64 / largest.shape.positions() as f64
    }

    /// For each layer, the core time that it takes at best.
    pub fn work(&self, stages: usize) -> ByLayer<f64> {
        let cores = (self.cores() / stages).max(1);
        let work = |id: LayerId| {
            let on_crossbars = self.candidates.weight_group_of[id].into_iter().flat_map(|group| {
                let share = self.share_of_largest(id, group);
                self.replicated_layouts[group]
                    .iter()
                    .map(move |v| v.time * v.lanes() as f64 * share)
            });
            let on_vectors = self.vector_time(id, cores).map(|time| time * cores as f64);
            on_crossbars.chain(on_vectors).fold(f64::MAX, f64::min)
        };
        self.network.ids().map(work).collect()
    }

    fn timed_layouts(&self, id: WeightGroupId) -> Vec<ReplicatedLayout> {
        let group = &self.candidates.weight_groups[id];
        let pin = self.candidates.pin_of(id);
        let counts = match (pin.copies, self.policy) {
            (Some(copies), _) => vec![copies],
            (None, Replication::Balanced) => {
                replicated::copy_counts(group.largest.layer, self.cores())
            }
            (None, _) => vec![1],
        };
        let all = replicated::timed(
            &self.estimator,
            group.largest,
            &group.layout_options,
            &counts,
            self.cores(),
        );
        if pin.cores.is_some() { all } else { replicated::undominated(all, self.cores()) }
    }

    fn timed_on_vectors(&self, id: LayerId) -> Option<VectorTimes> {
        let layer = self.candidates.may_use_vector[id].then_some(&self.network[id])?;
        let time = |cores| match (&layer.head, self.candidates.pins[id].tile) {
            (Head::Load(_), _) => Some(self.estimator.load_time(layer)),
            // Nothing waits for these.
            (Head::ReadState(_) | Head::WriteState { .. }, _) => Some(0.0),
            (_, Some(tile)) => {
                Some(tiles::VectorTile::timed(&self.estimator, id, tile, cores, None).time)
            }
            _ => tiles::vector_tile(&self.estimator, id, cores, 1).map(|best| best.time),
        };
        let on_one_core = time(1)?;
        let on_all_cores = if self.cores() == 1 { on_one_core } else { time(self.cores())? };
        Some(VectorTimes { on_one_core, on_all_cores })
    }

    fn in_one_stage(&self, priority: Priority) -> Allotment {
        let layers = self.network.layers.len();
        let assignments =
            self.fill(LayerId::new(0)..LayerId::new(layers), 0..self.cores(), priority);
        Allotment {
            assignments: assignments.unwrap_or_else(|| self.candidates.densest.clone()),
            homes: index_vec::index_vec![0..self.cores(); layers],
        }
    }

    fn waves(&self, strategy: &Strategy) -> ByLayer<usize> {
        let mut work = self.work(1);
        for id in self.network.ids().filter(|&id| matches!(self.network[id].head, Head::Load(_))) {
            work[id] = 0.0;
        }
        let early = strategy.early_share * work.iter().sum::<f64>();
        let mut done = 0.0;
        let waves = |work: f64| {
            let is_early = done < early;
            done += work;
            if is_early { strategy.waves.max(factors::EARLY_WAVES) } else { strategy.waves }
        };
        work.into_iter().map(waves).collect()
    }
}
