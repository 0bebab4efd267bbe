//! What each layer could be on the chip's plain core, and the fewest cores that hold them all.
//!
//! Nothing here depends on the count of cores, so it is found once, and before that count is known.

use super::cost::estimate::Estimator;
use super::layout::footprint;
use super::layout::options::{LayoutOption, layout_options};
use super::layout::replicated::ReplicatedLayout;
use super::pack::{self, Demand, Overfull};
use super::spec::{LayerPins, Pin, PinnedUnfolding, ResolvedPins};
use super::{
    ByLayer, Convolution, Depthwise, Head, Layer, LayerId, Network, Settings, Tile, state,
};
use index_vec::IndexVec;
use pimc_base::error::Resource;
use pimc_base::limits::MAX_CORES;
use pimc_base::{Error, Result};
use pimc_target::{Core, Route};
use rayon::prelude::*;
use rustc_hash::FxHashSet;
use std::ops::Range;

index_vec::define_index_type! {
    pub struct WeightGroupId = u32;
}

/// The choices that are open to a policy.
pub struct Candidates<'a> {
    pub network: &'a Network,
    pub settings: Settings,
    /// The kind of core that they are for.
    pub core: &'a Core,
    pub pins: ByLayer<Pin>,
    pub stage_pins: ByLayer<Option<usize>>,
    pub weight_groups: IndexVec<WeightGroupId, WeightGroup<'a>>,
    /// `None` for a layer that cannot use crossbars.
    pub weight_group_of: ByLayer<Option<WeightGroupId>>,
    pub may_use_vector: ByLayer<bool>,
    /// The packing on the fewest cores that was found.
    pub densest: Vec<Assignment>,
}

/// Layers that can share crossbars: they have the same weights, and their pins agree.
pub struct WeightGroup<'a> {
    pub layers: Vec<LayerId>,
    /// The layer with the most positions, by which the group is timed.
    pub largest_id: LayerId,
    pub largest: Convolution<'a>,
    /// The layouts that suit all its layers.
    pub layout_options: Vec<LayoutOption>,
}

/// Copies of some weights, the cores that hold them, and the layers that use them.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Assignment {
    /// All or some of the layers of one weight group.
    pub layers: Vec<usize>,
    /// The layout of each copy.
    pub option: LayoutOption,
    /// How many there are.
    pub copies: usize,
    /// The core of each lane: the slices of the first copy, then those of the second, and so on.
    pub cores: Vec<usize>,
}

impl Assignment {
    /// These layers run on the copies of `choice`, whose lanes lie on these cores.
    pub fn new(layers: Vec<usize>, choice: &ReplicatedLayout, cores: Vec<usize>) -> Self {
        Self { layers, option: choice.option, copies: choice.copies, cores }
    }
}

/// Where one layer could run.
struct LayerCandidates {
    layout_options: Vec<LayoutOption>,
    may_use_vector: bool,
}

impl<'a> Candidates<'a> {
    /// Fails if some layer fits no core, or the pinned cores cannot hold what is pinned to them.
    pub fn new(
        network: &'a Network,
        core: &'a Core,
        settings: &Settings,
        pins: &LayerPins,
    ) -> Result<Self> {
        let mut candidates = Self::unpacked(network, core, settings, pins)?;
        candidates.densest = candidates.pack_densely(&(0..network.layers.len()))?;
        Ok(candidates)
    }

    /// With no `densest`, for a network that is going to be cut into segments.
    pub fn unpacked(
        network: &'a Network,
        core: &'a Core,
        settings: &Settings,
        pins: &LayerPins,
    ) -> Result<Self> {
        settings.monitor.check()?;
        let estimator = Estimator::new(network, core, Route::default());
        let ResolvedPins { layers: pins, stages: stage_pins } = pins.resolve(network)?;
        let layers = network.layers.raw.par_iter().zip(&pins.raw);
        // Collected whole, so that the error is the first layer's whatever the thread count.
        let found: Vec<_> = layers
            .map(|(layer, pin)| LayerCandidates::of(&estimator, layer, pin, settings))
            .collect();
        let mut candidates = Self {
            network,
            settings: settings.clone(),
            core,
            pins,
            stage_pins,
            weight_groups: IndexVec::new(),
            weight_group_of: ByLayer::new(),
            may_use_vector: ByLayer::new(),
            densest: vec![],
        };
        for (id, own) in network.ids().zip(found) {
            candidates.add_layer(id, own?);
        }
        Ok(candidates)
    }

    /// Whether the weights of these layers pack into so many cores.
    pub fn fit(&self, layers: &Range<usize>, cores: usize) -> bool {
        // Packing fails only for want of room.
        self.pack_densely(layers).is_ok_and(|packed| cores_taken(&packed) <= cores)
    }

    /// For the weights, the state and the pins.
    pub fn fewest_cores(&self) -> usize {
        let for_state = state::cores_for(self.network.state_bytes(), self.core.addressable_bytes());
        // A copy of a layer with no crossbars is a core.
        let on_vectors = self.network.ids().filter(|&id| self.weight_group_of[id].is_none());
        let for_vectors = on_vectors.filter_map(|id| self.pins[id].copies).fold(1, usize::max);
        cores_taken(&self.densest).max(self.pinned_core_count()).max(for_state).max(for_vectors)
    }

    /// The core count of the smallest chip that has every core that a pin names.
    pub fn pinned_core_count(&self) -> usize {
        let pinned = self.pins.iter().filter_map(|pin| pin.cores.as_ref()).flatten();
        pack::cores_up_to(pinned.map(|core| core.index()))
    }

    pub fn pins_cores(&self) -> bool {
        self.pins.iter().any(|pin| pin.cores.is_some())
    }

    /// The count of stages, if any layer is pinned to one.
    pub fn pinned_stages(&self) -> Option<usize> {
        self.stage_pins.iter().flatten().max().map(|last| last + 1)
    }

    /// Stages do not count.
    pub fn has_pins(&self) -> bool {
        self.pins.iter().any(|pin| !pin.is_empty())
    }

    /// All of a weight group's pins say the same of its crossbars.
    pub fn pin_of(&self, group: WeightGroupId) -> &Pin {
        &self.pins[self.weight_groups[group].layers[0]]
    }

    /// The crossbars of each lane, copy by copy.
    pub fn lanes(&self, group: WeightGroupId, option: &LayoutOption, copies: usize) -> Vec<usize> {
        let conv = self.weight_groups[group].largest;
        option.layout.slice_crossbars(conv, self.core.cells()).repeat(copies)
    }

    fn add_layer(&mut self, id: LayerId, own: LayerCandidates) {
        let LayerCandidates { layout_options, may_use_vector } = own;
        let conv = self.network[id].convolution().filter(|_| !layout_options.is_empty());
        let group = conv.map(|conv| {
            self.join_earlier_group(id, conv, &layout_options).unwrap_or_else(|| {
                let layers = vec![id];
                let group = WeightGroup { layers, largest_id: id, largest: conv, layout_options };
                self.weight_groups.push(group)
            })
        });
        self.weight_group_of.push(group);
        self.may_use_vector.push(may_use_vector);
    }

    /// `None` if no earlier layer has the same weights, the same pins and a layout in common.
    fn join_earlier_group(
        &mut self,
        id: LayerId,
        conv: Convolution<'a>,
        own: &[LayoutOption],
    ) -> Option<WeightGroupId> {
        // It stays alone, since it may yet leave the crossbars.
        if conv.layer.is_depthwise() {
            return None;
        }
        let earlier = self.network.users[conv.weights].iter().take_while(|&&other| other < id);
        let mut agreeing =
            earlier.filter(|&&other| self.pins[other].has_crossbars_of(&self.pins[id]));
        let found = agreeing.find_map(|&other| self.weight_group_of[other])?;
        let group = &mut self.weight_groups[found];
        let own: FxHashSet<_> = own.iter().map(|option| option.layout).collect();
        if !group.layout_options.iter().any(|option| own.contains(&option.layout)) {
            return None;
        }
        group.layout_options.retain(|option| own.contains(&option.layout));
        group.layers.push(id);
        if conv.layer.shape.positions() > group.largest.layer.shape.positions() {
            group.largest_id = id;
            group.largest = conv;
        }
        Some(found)
    }

    /// The weights of these layers on the fewest cores. Narrow slices pack better, but may round up to
    /// more crossbars, so it tries slices of at most a core, half a core, a quarter, and so on.
    fn pack_densely(&self, layers: &Range<usize>) -> Result<Vec<Assignment>> {
        let per_core = self.core.crossbars();
        let mut best: Option<Vec<Assignment>> = None;
        let mut first_refusal = None;
        for halvings in 0..=per_core.max(1).ilog2() {
            let chosen = self.fewest_crossbars(layers, per_core >> halvings);
            let crossbars: usize =
                chosen.iter().map(|(_, one)| one.copies * one.option.crossbars).sum();
            let least = crossbars.div_ceil(per_core);
            let to_beat = best.as_deref().map_or(usize::MAX, cores_taken);
            if least > MAX_CORES {
                first_refusal.get_or_insert(too_many_cores(least));
            } else if least < to_beat {
                match self.with_cores(chosen) {
                    Ok(packed) if cores_taken(&packed) < to_beat => best = Some(packed),
                    Ok(_) => {}
                    Err(refusal) => _ = first_refusal.get_or_insert(refusal),
                }
            }
        }
        let best = best.ok_or_else(|| first_refusal.expect("each width is packed or refused"))?;
        match cores_taken(&best) {
            ..=MAX_CORES => Ok(best),
            needed => Err(too_many_cores(needed)),
        }
    }

    /// For each group of these layers that needs crossbars, the fewest in slices of at most `widest`,
    /// or else in the narrowest slices that it has. They have no cores yet.
    fn fewest_crossbars(
        &self,
        layers: &Range<usize>,
        widest: usize,
    ) -> Vec<(WeightGroupId, Assignment)> {
        let size =
            |option: &&LayoutOption| (option.widest.max(widest), option.crossbars, option.slices);
        let needy = self.weight_groups.iter_enumerated().filter(|(_, group)| {
            !self.may_use_vector[group.layers[0]]
                && group.layers.iter().any(|id| layers.contains(&id.index()))
        });
        let assign = |(id, group): (WeightGroupId, &WeightGroup)| {
            let assignment = Assignment {
                layers: group.layers.iter().map(|layer| layer.index()).collect(),
                option: *group.layout_options.iter().min_by_key(size)?,
                copies: self.pin_of(id).copies.unwrap_or(1),
                cores: vec![],
            };
            Some((id, assignment))
        };
        needy.filter_map(assign).collect()
    }

    fn with_cores(&self, chosen: Vec<(WeightGroupId, Assignment)>) -> Result<Vec<Assignment>> {
        let per_core = self.core.crossbars();
        let demand = |(id, one): &(WeightGroupId, Assignment)| Demand {
            lanes: self.lanes(*id, &one.option, one.copies),
            pinned: self.pin_of(*id).core_numbers(),
        };
        let demands = Vec::from_iter(chosen.iter().map(demand));
        let placed = pack::densely(&demands, per_core).map_err(|Overfull(index)| {
            let (_, assignment) = &chosen[index];
            Resource::PinnedCore.lacking(format!(
                "the cores that the mapping gives `{}` cannot hold it: each has {per_core} crossbars",
                self.network.layers[assignment.layers[0]].name
            ))
        })?;
        let with_cores = |((_, one), cores)| Assignment { cores, ..one };
        Ok(chosen.into_iter().zip(placed).map(with_cores).collect())
    }
}

impl LayerCandidates {
    fn of(estimator: &Estimator, layer: &Layer, pin: &Pin, settings: &Settings) -> Result<Self> {
        let unit = if layer.convolution().is_none() {
            Depthwise::Vector
        } else if !layer.is_depthwise() {
            Depthwise::Crossbar
        } else if pin.unfolding == Some(PinnedUnfolding::Vector) {
            Depthwise::Vector
        } else if pin.asks_for_crossbars() {
            Depthwise::Crossbar
        } else {
            settings.depthwise
        };
        let layout_options = match layer.convolution() {
            Some(conv) if unit != Depthwise::Vector => {
                layout_options(estimator, conv, pin, settings)
            }
            _ => vec![],
        };
        let may_use_vector = unit != Depthwise::Crossbar && fits_vector_unit(estimator, layer, pin);
        if !layout_options.is_empty() || may_use_vector {
            return Ok(Self { layout_options, may_use_vector });
        }
        let name = &layer.name;
        let capacity = estimator.capacity;
        Err(if pin.is_empty() {
            Resource::Scratchpad.lacking(format!(
                "the smallest step of `{name}` needs more than a scratchpad's {capacity} bytes"
            ))
        } else {
            Resource::PinnedCore.lacking(format!(
                "the mapping of `{name}` needs more than a core's {} crossbars or its {capacity} bytes of scratchpad",
                estimator.crossbars_per_core
            ))
        })
    }
}

fn fits_vector_unit(estimator: &Estimator, layer: &Layer, pin: &Pin) -> bool {
    let Estimator { network, capacity, .. } = *estimator;
    matches!(layer.head, Head::Load(_) | Head::ReadState(_))
        || footprint::of_vector_task(network, layer, pin.tile.unwrap_or(Tile::ELEMENT)) <= capacity
        || pin
            .tile
            .is_some_and(|tile| footprint::of_largest_vector_task(network, layer, tile) <= capacity)
}

fn cores_taken(assignments: &[Assignment]) -> usize {
    pack::cores_up_to(assignments.iter().flat_map(|one| one.cores.iter().copied()))
}

fn too_many_cores(needed: usize) -> Error {
    let cause = format!("the model needs at least {needed} cores, and the limit is {MAX_CORES}");
    Resource::Cores.short_of(needed as u64, MAX_CORES as u64, cause)
}
