//! The `width` policy: the classic baseline, in which each copy owns whole cores.

use super::{Allotment, Planner};
use crate::spatial::layout::candidates::{Assignment, WeightGroupId};
use crate::spatial::layout::replicated;
use crate::spatial::layout::replicated::ReplicatedLayout;
use crate::spatial::place::pack;
use crate::spatial::place::pack::Demand;
use crate::spatial::{ByLayer, Candidates, Layer, LayerId};
use pimc_base::{Error, Result};
use pimc_target::{Core, CoreId};
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// One copy of a layer, on the first cores of the chip.
struct FirstCopy {
    replicated: ReplicatedLayout,
    cores: Vec<CoreId>,
}

impl Planner<'_> {
    pub fn by_width(&self) -> Result<Allotment> {
        let sizes: ByLayer<usize> = self
            .network
            .layers
            .iter()
            .map(|layer| cores_per_copy(layer, self.candidates.core))
            .collect();
        let copies = self.copies_by_width(&sizes);
        let mut allotment = Allotment::default();
        let mut home = 0..1;
        let mut used = 0;
        for (id, &size) in sizes.iter_enumerated() {
            if size > 0 {
                home = used..used + size * copies[id];
                used = home.end;
            }
            allotment.homes.push(home.clone());
            let first =
                self.candidates.weight_group_of[id].and_then(|f| self.first_copy(id, f, size));
            match (first, self.vector_time(id, size.max(1))) {
                (Some(FirstCopy { replicated, cores }), on_vectors)
                    if on_vectors.is_none_or(|time| replicated.time_on(size) < time) =>
                {
                    let starts = home.clone().step_by(size);
                    let cores =
                        starts.flat_map(|start| cores.iter().map(move |&core| core + start));
                    allotment.assignments.push(Assignment {
                        users: vec![id],
                        option: replicated.option,
                        copies: copies[id],
                        cores: cores.collect(),
                    });
                }
                (_, Some(_)) => {}
                _ => {
                    return Err(Error::past_limit(format!(
                        "`{}` does not fit the {size} cores that --replication width gives a copy",
                        self.network[id].name
                    )));
                }
            }
        }
        Ok(allotment)
    }

    /// The quickest plain layout that packs into `size` cores, and uses them all if one does.
    fn first_copy(&self, id: LayerId, group: WeightGroupId, size: usize) -> Option<FirstCopy> {
        let pin = &self.candidates.pins[id];
        let conv = self.network[id].convolution()?;
        let mut plain = self.candidates.weight_groups[group].layout_options.clone();
        plain.retain(|option| {
            option.layout.shift == pin.shift.unwrap_or(1)
                && option.layout.in_core_copies == pin.in_core_copies.unwrap_or(1)
        });
        let mut timed = replicated::timed(&self.estimator, conv, &plain, &[1], size);
        timed.sort_by(|a, b| {
            let by_time = a.time_on(size).total_cmp(&b.time_on(size));
            (a.lanes() < size).cmp(&(b.lanes() < size)).then(by_time)
        });
        timed.into_iter().find_map(|replicated| {
            let demand =
                Demand { pinned: None, ..self.candidates.demand(group, &replicated.option, 1) };
            let per_core = self.estimator.crossbars_per_core;
            let cores = pack::evenly(&[demand], 0..size, per_core, false)?.pop()?;
            Some(FirstCopy { replicated, cores })
        })
    }

    /// The next copy goes to the layer with the most input columns for each copy.
    fn copies_by_width(&self, sizes: &ByLayer<usize>) -> ByLayer<usize> {
        let network = self.network;
        let pins = &self.candidates.pins;
        let mut spare = self.cores().saturating_sub(self.candidates.cores_by_width());
        let mut copies: ByLayer<usize> = pins.iter().map(|pin| pin.copies.unwrap_or(1)).collect();
        let claim =
            |id: LayerId, copies: usize| (network[id].sources[0].shape.w / copies, Reverse(id));
        let is_free = |&id: &LayerId| {
            sizes[id] > 0 && pins[id].copies.is_none() && !network[id].is_fully_connected()
        };
        let mut queue: BinaryHeap<_> =
            network.ids().filter(is_free).map(|id| claim(id, 1)).collect();
        while let Some((_, Reverse(id))) = queue.pop() {
            if spare > sizes[id] * (copies[id] + 1) && copies[id] < network[id].shape.h {
                copies[id] += 1;
                spare -= sizes[id];
                queue.push(claim(id, copies[id]));
            }
        }
        copies
    }
}

impl Candidates<'_> {
    /// The cores that the `width` policy needs before it makes any copy.
    pub fn cores_by_width(&self) -> usize {
        let layers = self.network.layers.iter().zip(&self.pins);
        let cores =
            layers.map(|(layer, pin)| cores_per_copy(layer, self.core) * pin.copies.unwrap_or(1));
        cores.sum::<usize>().max(1)
    }
}

/// The cores that one copy owns. Every layer counts as dense.
fn cores_per_copy(layer: &Layer, core: &Core) -> usize {
    let Some(conv) = layer.convolution() else { return 0 };
    let cells = conv.cells(core.cells());
    let per_core = core.crossbars();
    let tall = cells.groups(conv.input().shape.c);
    let wide = cells.crossbars(layer.shape.c);
    if layer.is_fully_connected() {
        cells.room(tall, 1).div_ceil(per_core) * wide
    } else {
        cells.room(conv.linear.window.taps() * tall, layer.shape.c).div_ceil(per_core)
    }
}
