//! The question that is put to a policy, and the helpers that it may use to answer.

use super::{
    Assignment, CoreInfo, Decision, GroupInfo, LayerInfo, LayoutOption, MappingPolicy, PinInfo,
    ReplicatedLayout, check,
};
use crate::spatial::candidates::WeightGroupId;
use crate::spatial::cost::estimate::{Estimator, typical_route};
use crate::spatial::layout::{replicated, tiles};
use crate::spatial::pack::{self, Demand};
use crate::spatial::{ByLayer, Candidates, Head, LayerId, Objective};
use pimc_base::Result;
use pimc_target::{CoreId, Target};
use rayon::prelude::*;
use std::collections::BTreeMap;
use std::ops::Range;

/// A network, and the cores that it is to be mapped on. Times are estimates, in ns.
pub struct Problem<'a> {
    /// Every layer, with weights or not, after those that it reads.
    pub layers: Vec<LayerInfo>,
    /// The weights that may go on crossbars, in the order of their first layers.
    pub groups: Vec<GroupInfo>,
    /// The cores on offer. A policy names one by its index here.
    pub cores: Vec<CoreInfo>,
    /// Those of the chip's plain core, for which the layouts are sized.
    pub crossbars_per_core: usize,
    /// What the user wants least of.
    pub objective: Objective,
    pub(in crate::spatial) candidates: &'a Candidates<'a>,
    pub(in crate::spatial) estimator: Estimator<'a>,
    /// Who is asked, as a message names it.
    pub(super) policy_label: String,
    /// For the layers that may run on vector units.
    vector_times: ByLayer<Option<VectorTimes>>,
}

#[derive(Clone, Copy)]
struct VectorTimes {
    on_one_core: f64,
    on_all_cores: f64,
}

impl Problem<'_> {
    /// The choice for each group that takes the fewest cores in all: one copy unless more are pinned,
    /// and `None` for a group that needs no crossbars. It always [packs](Self::pack).
    pub fn smallest(&self) -> Vec<Option<ReplicatedLayout>> {
        let mut choices = vec![None; self.groups.len()];
        for Assignment { layers, option, copies, .. } in &self.candidates.densest {
            let index = self.layers[layers[0]].group.expect("only a group's layers are packed");
            let largest = &self.layers[self.groups[index].largest];
            choices[index] = self.timed(largest, &[*option], *copies).pop();
        }
        choices
    }

    /// So many copies of a group, in the quickest of its layouts with the fewest crossbars. `None` if
    /// it cannot use that many, or another count is pinned.
    pub fn with_copies(&self, group: &GroupInfo, copies: usize) -> Option<ReplicatedLayout> {
        check::copies(self, group, copies).ok()?;
        let fewest = group.layouts.iter().map(|layout| layout.crossbars).min()?;
        let mut compact = group.layouts.clone();
        compact.retain(|layout| layout.crossbars == fewest);
        let cores = self.cores.len();
        let timed = self.timed(&self.layers[group.largest], &compact, copies);
        timed.into_iter().min_by(|a, b| a.time_on(cores).total_cmp(&b.time_on(cores)))
    }

    /// Finds cores for one choice for each group, where `None` means the vector units. It spreads each
    /// group's lanes over the emptiest cores, or failing that packs them tightly, and obeys pinned cores.
    /// Gives `None` if they do not fit, and an error if a choice is not one of its group's.
    pub fn pack(&self, choices: &[Option<ReplicatedLayout>]) -> Result<Option<Decision>> {
        self.pack_around(choices, &BTreeMap::new())
    }

    /// As [`Self::pack`], where `places` has the core of each lane for some groups, by their index. It
    /// is an error if those alone do not fit.
    pub fn pack_around(
        &self,
        choices: &[Option<ReplicatedLayout>],
        places: &BTreeMap<usize, Vec<usize>>,
    ) -> Result<Option<Decision>> {
        check::choices(self, choices)?;
        check::placed_choices(self, choices, places)?;
        let chosen = Vec::from_iter(
            self.groups.iter().zip(choices).filter_map(|(group, choice)| Some((group, (*choice)?))),
        );
        let demand = |(group, one): &(&GroupInfo, ReplicatedLayout)| {
            let demand = self.demand(group, one);
            Demand { pinned: places.get(&group.id.index()).cloned().or(demand.pinned), ..demand }
        };
        let demands = Vec::from_iter(chosen.iter().map(demand));
        let capacities = self.capacities();
        let placed = pack::evenly(&demands, 0..capacities.len(), &capacities, false)
            .or_else(|| pack::densely_on(&demands, &capacities));
        let assignment = |((group, choice), cores): (&(&GroupInfo, ReplicatedLayout), _)| {
            Assignment::new(group.layers.clone(), choice, cores)
        };
        Ok(placed.map(|placed| Decision::new(chosen.iter().zip(placed).map(assignment).collect())))
    }

    /// The [smallest](Self::smallest) choices, packed on the first cores: an answer that always fits.
    pub fn densest(&self) -> Decision {
        Decision::new(self.candidates.densest.clone())
    }

    /// Times a layer with so many copies of each of these layouts of its group.
    pub fn timed(
        &self,
        layer: &LayerInfo,
        layouts: &[LayoutOption],
        copies: usize,
    ) -> Vec<ReplicatedLayout> {
        match self.candidates.network[layer.id].convolution() {
            Some(conv) if copies > 0 => {
                replicated::timed(&self.estimator, conv, layouts, &[copies], self.cores.len())
            }
            _ => Vec::new(),
        }
    }

    /// The crossbars of each lane of a choice, copy by copy. A lane lies whole on one core.
    pub fn lanes(&self, group: &GroupInfo, choice: &ReplicatedLayout) -> Vec<usize> {
        self.candidates.lanes(group.id, &choice.option, choice.copies)
    }

    /// What the mapping file fixes of a group's layers.
    pub fn pin(&self, group: &GroupInfo) -> &PinInfo {
        &self.layers[group.layers[0]].pin
    }

    /// The crossbars of all the cores on offer.
    pub fn crossbars(&self) -> usize {
        self.crossbars_of(0..self.cores.len())
    }

    /// The time of a layer on the vector units of so many cores, if it can run there.
    pub fn vector_time(&self, layer: &LayerInfo, cores: usize) -> Option<f64> {
        // Amdahl's law, fitted through the times on one core and on all.
        let VectorTimes { on_one_core, on_all_cores } = self.vector_times[layer.id]?;
        let all = self.cores.len();
        let saved = (on_one_core - on_all_cores).max(0.0);
        let parallel = saved * all as f64 / (all.max(2) - 1) as f64;
        Some((on_one_core - parallel).max(0.0) + parallel / cores as f64)
    }

    /// The least time that a layer takes, summed over the cores that it occupies. On vector units
    /// it is taken to occupy so many.
    pub fn work(&self, layer: &LayerInfo, cores: usize) -> f64 {
        let on_crossbars = layer.group.into_iter().flat_map(|group| {
            let share = self.share_of_largest(layer);
            self.groups[group].options.iter().map(move |one| one.time * one.lanes() as f64 * share)
        });
        let on_vectors = self.vector_time(layer, cores).map(|time| time * cores as f64);
        on_crossbars.chain(on_vectors).fold(f64::MAX, f64::min)
    }

    /// What turns the time of an option of its group into this layer's own.
    pub fn share_of_largest(&self, layer: &LayerInfo) -> f64 {
        let largest = layer.group.map_or(layer, |group| &self.layers[self.groups[group].largest]);
        layer.positions() as f64 / largest.positions() as f64
    }

    pub(super) fn demand(&self, group: &GroupInfo, choice: &ReplicatedLayout) -> Demand {
        Demand { lanes: self.lanes(group, choice), pinned: self.pin(group).cores.clone() }
    }

    pub(super) fn capacities(&self) -> Vec<usize> {
        self.cores.iter().map(|core| core.crossbars).collect()
    }

    pub(super) fn crossbars_of(&self, cores: Range<usize>) -> usize {
        self.cores[cores].iter().map(|core| core.crossbars).sum()
    }
}

impl<'a> Problem<'a> {
    /// Times every option, which is most of the cost of a mapping.
    pub(in crate::spatial) fn new(
        candidates: &'a Candidates<'a>,
        target: &Target,
        cores: &[CoreId],
        policy: &dyn MappingPolicy,
    ) -> Self {
        let network = candidates.network;
        let estimator = Estimator::new(network, candidates.core, typical_route(target, cores));
        let compares_copies = policy.profile().compares_copies;
        let group = |index: usize| {
            let id = WeightGroupId::new(index);
            let options = timed_options(candidates, &estimator, id, cores.len(), compares_copies);
            GroupInfo::new(candidates, id, options)
        };
        let on_vectors =
            |index: usize| vector_times(candidates, &estimator, LayerId::new(index), cores.len());
        let (groups, vector_times): (Vec<_>, Vec<_>) = rayon::join(
            || (0..candidates.weight_groups.len()).into_par_iter().map(group).collect(),
            || (0..network.layers.len()).into_par_iter().map(on_vectors).collect(),
        );
        Self {
            layers: LayerInfo::all(candidates),
            groups,
            cores: cores.iter().map(|&id| CoreInfo::new(target, id)).collect(),
            crossbars_per_core: candidates.core.crossbars(),
            objective: candidates.settings.objective,
            candidates,
            estimator,
            policy_label: policy.label(),
            vector_times: vector_times.into(),
        }
    }
}

fn timed_options(
    candidates: &Candidates,
    estimator: &Estimator,
    id: WeightGroupId,
    cores: usize,
    compares_copies: bool,
) -> Vec<ReplicatedLayout> {
    let group = &candidates.weight_groups[id];
    let pin = candidates.pin_of(id);
    let counts = match pin.copies {
        Some(copies) => vec![copies],
        None if compares_copies => replicated::copy_counts(
            group.largest.layer,
            cores,
            candidates.settings.times_few_copy_counts,
        ),
        None => vec![1],
    };
    let all = replicated::timed(estimator, group.largest, &group.layout_options, &counts, cores);
    // What is beaten on all the cores may still be the best on the pinned ones.
    if pin.cores.is_some() { all } else { replicated::undominated(all, cores) }
}

fn vector_times(
    candidates: &Candidates,
    estimator: &Estimator,
    id: LayerId,
    cores: usize,
) -> Option<VectorTimes> {
    if !candidates.may_use_vector[id] {
        return None;
    }
    let layer = &candidates.network[id];
    let time = |cores| match (&layer.head, candidates.pins[id].tile) {
        (Head::Load(_), _) => Some(estimator.load_time(layer)),
        // Nothing waits for these.
        (Head::ReadState(_) | Head::WriteState { .. }, _) => Some(0.0),
        (_, Some(tile)) => Some(tiles::VectorTile::timed(estimator, id, tile, cores, None).time),
        _ => tiles::vector_tile(estimator, id, cores, 1).map(|best| best.time),
    };
    let on_one_core = time(1)?;
    let on_all_cores = if cores == 1 { on_one_core } else { time(cores)? };
    Some(VectorTimes { on_one_core, on_all_cores })
}
