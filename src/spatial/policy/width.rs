//! The `width` policy: the classic baseline, in which each copy owns whole cores.
//!
//! A copy takes the cores that its weights need in the textbook layout. Spare cores become copies of
//! the convolution with the most input columns for each copy. Layers lie one after another along the
//! cores, and one with no weights runs on the cores of the last one that has some.

use super::{
    Assignment, Decision, LayerInfo, MappingPolicy, Problem, Profile, ReplicatedLayout, Strategy,
};
use crate::spatial::pack::{self, Demand};
use pimc_base::{Error, Result};
use std::cmp::Reverse;
use std::collections::BinaryHeap;

pub struct Width;

impl MappingPolicy for Width {
    fn name(&self) -> &str {
        "width"
    }

    fn decide(&self, problem: &Problem, _: &Strategy) -> Result<Option<Decision>> {
        let mut decision = Decision::new(Vec::new());
        decision.keeps_lane_order = true;
        decision.splits_by_rows = true;
        let mut owned = 0..1;
        let mut next_core = 0;
        for (index, (layer, copies)) in problem.layers.iter().zip(copies(problem)).enumerate() {
            let size = cores_per_copy(layer, problem.crossbars_per_core);
            if size > 0 {
                owned = next_core..next_core + size * copies;
                next_core = owned.end;
            }
            decision.stage_cores.push(owned.clone());
            let on_vectors = problem.vector_time(layer, size.max(1));
            let on_crossbars = OneCopy::quickest(problem, layer, size)
                .filter(|one| on_vectors.is_none_or(|time| one.choice.time_on(size) < time));
            if let Some(OneCopy { choice, cores }) = on_crossbars {
                let starts = owned.clone().step_by(size);
                let cores = starts.flat_map(|start| cores.iter().map(move |core| start + core));
                let choice = ReplicatedLayout { copies, ..choice };
                decision.assignments.push(Assignment::new(vec![index], &choice, cores.collect()));
            } else if on_vectors.is_none() {
                return Err(Error::past_limit(format!(
                    "`{}` does not fit the {size} cores that --replication width gives a copy",
                    layer.name
                )));
            }
        }
        Ok(Some(decision))
    }

    fn profile(&self) -> Profile {
        Profile { compares_copies: false, obeys_pinned_cores: false, ..Profile::default() }
    }

    fn cores_needed(&self, layers: &[LayerInfo], crossbars_per_core: usize) -> Option<usize> {
        Some(cores_before_copying(layers, crossbars_per_core))
    }
}

/// One copy of a layer, with its cores counted from the first that it owns.
struct OneCopy {
    choice: ReplicatedLayout,
    cores: Vec<usize>,
}

impl OneCopy {
    /// In the quickest plain layout that packs into `size` cores, and uses them all if one does.
    fn quickest(problem: &Problem, layer: &LayerInfo, size: usize) -> Option<Self> {
        let group = &problem.groups[layer.group?];
        let mut plain = group.layouts.clone();
        plain.retain(|layout| {
            layout.shift() == layer.pin.shift.unwrap_or(1)
                && layout.in_core_copies() == layer.pin.in_core_copies.unwrap_or(1)
        });
        let mut timed = problem.timed(layer, &plain, 1);
        let leaves_cores_idle = |choice: &ReplicatedLayout| choice.lanes() < size;
        timed.sort_by(|a, b| {
            let by_time = a.time_on(size).total_cmp(&b.time_on(size));
            leaves_cores_idle(a).cmp(&leaves_cores_idle(b)).then(by_time)
        });
        let capacities = vec![problem.crossbars_per_core; size];
        timed.into_iter().find_map(|choice| {
            let demand = Demand { lanes: problem.lanes(group, &choice), pinned: None };
            let cores = pack::evenly(&[demand], 0..size, &capacities, false)?.pop()?;
            Some(Self { choice, cores })
        })
    }
}

/// For each layer. The next goes to the one with the most input columns for each copy, and on a tie
/// to the earliest.
fn copies(problem: &Problem) -> Vec<usize> {
    let Problem { layers, crossbars_per_core, .. } = problem;
    let mut spare =
        problem.cores.len().saturating_sub(cores_before_copying(layers, *crossbars_per_core));
    let mut copies = Vec::from_iter(layers.iter().map(|layer| layer.pin.copies.unwrap_or(1)));
    let urgency = |index: usize, copies: usize| {
        let columns = layers[index].input_shape.map_or(0, |[_, _, columns, _]| columns);
        (columns / copies, Reverse(index))
    };
    let may_be_copied = |&index: &usize| {
        let layer = &layers[index];
        layer.dense.is_some() && layer.pin.copies.is_none() && !layer.is_fully_connected
    };
    let mut queue: BinaryHeap<_> =
        (0..layers.len()).filter(may_be_copied).map(|index| urgency(index, 1)).collect();
    while let Some((_, Reverse(index))) = queue.pop() {
        let size = cores_per_copy(&layers[index], *crossbars_per_core);
        let [_, rows, _, _] = layers[index].shape;
        if spare > size * (copies[index] + 1) && copies[index] < rows {
            copies[index] += 1;
            spare -= size;
            queue.push(urgency(index, copies[index]));
        }
    }
    copies
}

/// With one copy of each layer, or as many as are pinned.
fn cores_before_copying(layers: &[LayerInfo], crossbars_per_core: usize) -> usize {
    let cores = |layer: &LayerInfo| {
        cores_per_copy(layer, crossbars_per_core) * layer.pin.copies.unwrap_or(1)
    };
    layers.iter().map(cores).sum::<usize>().max(1)
}

/// In a fully connected layer, each column of crossbars has cores of its own.
fn cores_per_copy(layer: &LayerInfo, crossbars_per_core: usize) -> usize {
    let Some(dense) = layer.dense else { return 0 };
    if layer.is_fully_connected {
        dense.down.div_ceil(crossbars_per_core) * dense.across
    } else {
        dense.crossbars.div_ceil(crossbars_per_core)
    }
}
