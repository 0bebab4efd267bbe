//! What each layer could be on this kind of core, and the fewest cores that hold them all.

use super::footprint;
use super::options::{LayoutOption, layout_options};
use crate::options::{Depthwise, Options, Replication};
use crate::spatial::cost::estimate::Estimator;
use crate::spatial::place::pack;
use crate::spatial::place::pack::{Demand, Overfull};
use crate::spatial::spec::{Form, Pin, Pins};
use crate::spatial::{ByLayer, Convolution, Head, Layer, LayerId, Network, Tile, spec as pins};
use index_vec::IndexVec;
use pimc_base::error::Resource;
use pimc_base::limits::MAX_CORES;
use pimc_base::{Error, Result};
use pimc_target::{Cells, Core, CoreId, Route};
use rayon::prelude::*;
use rustc_hash::FxHashSet;
use std::ops::Range;

index_vec::define_index_type! {
    pub struct WeightGroupId = u32;
}

pub struct Candidates<'a> {
    pub network: &'a Network,
    pub options: &'a Options,
    /// The kind of core that they are for.
    pub core: &'a Core,
    pub cells: Cells,
    pub pins: ByLayer<Pin>,
    pub stage_pins: ByLayer<Option<usize>>,
    pub weight_groups: IndexVec<WeightGroupId, WeightGroup<'a>>,
    /// `None` for a layer that cannot use crossbars.
    pub weight_group_of: ByLayer<Option<WeightGroupId>>,
    pub may_use_vector: ByLayer<bool>,
    /// The densest packing found.
    pub densest: Vec<Assignment>,
    cores_for_state: usize,
}

/// Layers that can share crossbars: they have the same weights, and their pins agree.
pub struct WeightGroup<'a> {
    pub users: Vec<LayerId>,
    /// The user with the most positions, by which the weight group is timed.
    pub largest: Convolution<'a>,
    /// The layouts that suit all the users.
    pub layout_options: Vec<LayoutOption>,
}

/// Crossbars for some layers of one weight group.
#[derive(Debug, Clone)]
pub struct Assignment {
    pub users: Vec<LayerId>,
    pub option: LayoutOption,
    pub copies: usize,
    /// The core of each lane.
    pub cores: Vec<CoreId>,
}

/// What one layer could be.
struct Forms {
    layout_options: Vec<LayoutOption>,
    may_use_vector: bool,
}

impl<'a> Candidates<'a> {
    pub fn new(network: &'a Network, core: &'a Core, options: &'a Options) -> Result<Self> {
        let mut candidates = Self::unpacked(network, core, options)?;
        let all = LayerId::new(0)..network.layers.next_idx();
        candidates.densest = candidates.pack_densely(&all, core.crossbars())?;
        Ok(candidates)
    }

    /// For a network that need not fit, and that no [`Planner`](crate::spatial::Planner) maps whole.
    pub fn unpacked(network: &'a Network, core: &'a Core, options: &'a Options) -> Result<Self> {
        let estimator = Estimator::new(network, core, Route::default());
        let Pins { layers: pins, stages: stage_pins } =
            pins::parse(options.mapping.as_deref(), network)?;
        let layers = network.layers.raw.par_iter().zip(&pins.raw);
        // Collected whole, so that the error is the first layer's whatever the thread count.
        let forms: Vec<_> =
            layers.map(|(layer, pin)| forms(&estimator, layer, pin, options)).collect();
        let mut candidates = Self {
            network,
            options,
            core,
            cells: core.cells(),
            pins,
            stage_pins,
            weight_groups: IndexVec::new(),
            weight_group_of: ByLayer::new(),
            may_use_vector: ByLayer::new(),
            densest: vec![],
            cores_for_state: crate::spatial::network::state::cores_for(
                network.state_bytes(),
                estimator.capacity,
            ),
        };
        for (id, forms) in network.ids().zip(forms) {
            candidates.enter(id, forms?);
        }
        Ok(candidates)
    }

    /// The fewest cores that hold these layers, if any count does.
    pub fn cores_for(&self, layers: &Range<LayerId>, per_core: usize) -> Option<usize> {
        let packed = self.pack_densely(layers, per_core).ok()?;
        Some(pack::cores_up_to(packed.iter().flat_map(|one| &one.cores)))
    }

    pub fn fewest_cores(&self) -> usize {
        let pinned = self.pins.iter().filter_map(|pin| pin.cores.as_ref());
        let used = self.densest.iter().map(|assignment| &assignment.cores).chain(pinned);
        // A copy of a layer with no crossbars is a core.
        let on_vectors = self.network.ids().filter(|&id| self.weight_group_of[id].is_none());
        let spread = on_vectors.filter_map(|id| self.pins[id].copies);
        spread.fold(pack::cores_up_to(used.flatten()), usize::max).max(self.cores_for_state).max(1)
    }

    /// The policy that decides what the pins leave open.
    pub fn policy(&self, wanted: Replication) -> Result<Replication> {
        let placed = self.pins.iter().filter(|pin| pin.cores.is_some()).count();
        match wanted {
            Replication::None | Replication::Width if self.pinned_stages().is_some() => {
                let why = "a mapping with `stage` needs --replication balanced and a core count";
                Err(Error::Usage(why.into()))
            }
            Replication::Width if placed == self.pins.len() => Ok(Replication::Balanced),
            Replication::Width if placed > 0 => Err(Error::Usage(
                "--replication width chooses the cores itself; pin `cores` for every layer or for none".into(),
            )),
            _ => Ok(wanted),
        }
    }

    pub fn pins_cores(&self) -> bool {
        self.pins.iter().any(|pin| pin.cores.is_some())
    }

    pub fn pinned_stages(&self) -> Option<usize> {
        self.stage_pins.iter().flatten().max().map(|last| last + 1)
    }

    pub fn has_pins(&self) -> bool {
        self.pins.iter().any(|pin| !pin.is_empty())
    }

    /// All of a weight group's pins say the same of its crossbars.
    pub fn pin_of(&self, group: WeightGroupId) -> &Pin {
        &self.pins[self.weight_groups[group].users[0]]
    }

    pub fn demand(&self, group: WeightGroupId, option: &LayoutOption, copies: usize) -> Demand {
        let one_copy = option.layout.slice_crossbars(self.weight_groups[group].largest, self.cells);
        Demand { lanes: one_copy.repeat(copies), pinned: self.pin_of(group).cores.clone() }
    }

    fn enter(&mut self, id: LayerId, Forms { layout_options, may_use_vector }: Forms) {
        let conv = self.network[id].convolution().filter(|_| !layout_options.is_empty());
        let group = conv.map(|conv| {
            self.join(id, conv, &layout_options).unwrap_or_else(|| {
                self.weight_groups.push(WeightGroup {
                    users: vec![id],
                    largest: conv,
                    layout_options,
                })
            })
        });
        self.weight_group_of.push(group);
        self.may_use_vector.push(may_use_vector);
    }

    /// Adds a layer to the weight group of an earlier one, if it can. A depthwise layer stays alone, since
    /// it may yet leave the crossbars.
    fn join(
        &mut self,
        id: LayerId,
        conv: Convolution<'a>,
        own: &[LayoutOption],
    ) -> Option<WeightGroupId> {
        let earlier = self.network.users[conv.weights].iter().take_while(|&&user| user < id);
        let mut agreeing =
            earlier.filter(|&&user| self.pins[user].has_crossbars_of(&self.pins[id]));
        let found = agreeing
            .find_map(|&user| self.weight_group_of[user])
            .filter(|_| !conv.layer.is_depthwise())?;
        let (group, suits): (_, FxHashSet<_>) =
            (&mut self.weight_groups[found], own.iter().map(|option| option.layout).collect());
        if !group.layout_options.iter().any(|option| suits.contains(&option.layout)) {
            return None;
        }
        group.layout_options.retain(|option| suits.contains(&option.layout));
        group.users.push(id);
        if conv.layer.shape.positions() > group.largest.layer.shape.positions() {
            group.largest = conv;
        }
        Some(found)
    }

    /// Narrow slices pack better but may round up to more crossbars, so try each width.
    fn pack_densely(&self, layers: &Range<LayerId>, per_core: usize) -> Result<Vec<Assignment>> {
        let widths =
            std::iter::successors(Some(per_core), |&width| (width > 1).then_some(width / 2));
        let count = |all: &[Assignment]| pack::cores_up_to(all.iter().flat_map(|one| &one.cores));
        let mut best = Err(Error::Internal("nothing was packed".into()));
        for widest in widths {
            let (weight_groups, mut chosen): (Vec<_>, Vec<_>) = self
                .leanest(widest)
                .filter(|(_, one)| one.users.iter().any(|id| layers.contains(id)))
                .unzip();
            let crossbars: usize = chosen.iter().map(|one| one.copies * one.option.crossbars).sum();
            let least = crossbars.div_ceil(per_core);
            if least > MAX_CORES {
                best = best.or(Err(too_many_cores(least)));
            } else if best.as_deref().map_or(true, |best| count(best) > least) {
                match self.pack(&weight_groups, &mut chosen, per_core) {
                    Ok(()) if best.as_deref().is_ok_and(|best| count(best) <= count(&chosen)) => {}
                    Ok(()) => best = Ok(chosen),
                    Err(error) => best = best.or(Err(error)),
                }
            }
        }
        best.and_then(|best| match count(&best) {
            ..=MAX_CORES => Ok(best),
            needed => Err(too_many_cores(needed)),
        })
    }

    /// For each weight group that needs crossbars, the fewest in slices of at most `widest`, with no cores.
    fn leanest(&self, widest: usize) -> impl Iterator<Item = (WeightGroupId, Assignment)> {
        let needy =
            self.weight_groups.iter_enumerated().filter(|(_, f)| !self.may_use_vector[f.users[0]]);
        needy.filter_map(move |(id, group)| {
            let size = |option: &&LayoutOption| {
                (option.widest.max(widest), option.crossbars, option.slices)
            };
            let option = *group.layout_options.iter().min_by_key(size)?;
            let copies = self.pin_of(id).copies.unwrap_or(1);
            Some((id, Assignment { users: group.users.clone(), option, copies, cores: vec![] }))
        })
    }

    fn pack(
        &self,
        weight_groups: &[WeightGroupId],
        chosen: &mut [Assignment],
        per_core: usize,
    ) -> Result<()> {
        let demand = |(&id, one): (_, &Assignment)| self.demand(id, &one.option, one.copies);
        let demands: Vec<Demand> = weight_groups.iter().zip(&*chosen).map(demand).collect();
        let placed = pack::densely(&demands, per_core).map_err(|Overfull(index)| {
            Resource::PinnedCore.lacking(format!(
                "the cores that the mapping gives `{}` cannot hold it: each has {per_core} crossbars",
                self.network[chosen[index].users[0]].name
            ))
        })?;
        chosen.iter_mut().zip(placed).for_each(|(one, cores)| one.cores = cores);
        Ok(())
    }
}

fn forms(estimator: &Estimator, layer: &Layer, pin: &Pin, options: &Options) -> Result<Forms> {
    let wish = match (pin.unfolding, pin.asks_for_crossbars()) {
        _ if layer.convolution().is_none() => Depthwise::Vector,
        _ if !layer.is_depthwise() => Depthwise::Crossbar,
        (Some(Form::Vector), _) => Depthwise::Vector,
        (_, true) => Depthwise::Crossbar,
        _ => options.depthwise,
    };
    let layout_options = match layer.convolution() {
        Some(conv) if wish != Depthwise::Vector => layout_options(estimator, conv, pin, options),
        _ => vec![],
    };
    let may_use_vector = wish != Depthwise::Crossbar && fits_vector_unit(estimator, layer, pin);
    if !layout_options.is_empty() || may_use_vector {
        return Ok(Forms { layout_options, may_use_vector });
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

fn fits_vector_unit(estimator: &Estimator, layer: &Layer, pin: &Pin) -> bool {
    let Estimator { network, capacity, .. } = *estimator;
    matches!(layer.head, Head::Load(_) | Head::ReadState(_))
        || footprint::of_vector_task(network, layer, pin.tile.unwrap_or(Tile::ELEMENT)) <= capacity
        || pin
            .tile
            .is_some_and(|t| footprint::of_largest_vector_task(network, layer, t) <= capacity)
}

fn too_many_cores(needed: usize) -> Error {
    let cause = format!("the model needs at least {needed} cores, and the limit is {MAX_CORES}");
    Resource::Cores.short_of(needed as u64, MAX_CORES as u64, cause)
}
