//! Layouts at several counts of copies, with the time that each takes.
//!
//! These are the points of a layer's trade of crossbars for time, from which a policy picks one. Copies
//! share the layer's positions, so each count has its own tile, and its own time by the estimator.

use super::options::LayoutOption;
use super::tiles::Partition;
use crate::spatial::cost::estimate::{Estimator, SliceEstimate};
use crate::spatial::{Convolution, Layer, Layout, Tiling};
use rustc_hash::FxHashMap;

/// Some copies of some weights in one layout, and what they are estimated to take.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct ReplicatedLayout {
    /// The layout of each copy.
    pub option: LayoutOption,
    /// How many copies share the layer's positions.
    pub copies: usize,
    /// The layer's time in ns, transfers included, if each lane has a core to itself.
    pub time: f64,
    /// The time in ns for which the lanes keep their cores from other work, summed over the lanes.
    pub load: f64,
}

impl ReplicatedLayout {
    /// The slices of all the copies. Each needs a place on one core.
    pub fn lanes(&self) -> usize {
        self.copies * self.option.slices
    }

    /// Of all the copies.
    pub fn crossbars(&self) -> usize {
        self.copies * self.option.crossbars
    }

    /// The layer's time in ns, if its lanes take turns on so many cores.
    pub fn time_on(&self, cores: usize) -> f64 {
        self.time * self.lanes().div_ceil(cores) as f64
    }
}

/// How the copies of a layout share out the layer's positions.
pub fn partition(conv: Convolution, layout: &Layout, copies: usize, waves: usize) -> Partition {
    let slice = layout.first_slice(conv);
    Partition {
        shape: conv.layer.shape,
        window: conv.linear.window,
        channels: layout.slice.outputs.min(conv.layer.shape.c),
        grain: layout.shift,
        overlap: layout.overlap(conv, &slice),
        rows_beyond: layout.stacked(conv, &slice) - 1,
        workers: copies,
        waves,
    }
}

/// Each layout at each of `counts`, which ascend. Past the first count, those that need more than
/// `cores` are left out.
pub fn timed(
    estimator: &Estimator,
    conv: Convolution,
    layout_options: &[LayoutOption],
    counts: &[usize],
    cores: usize,
) -> Vec<ReplicatedLayout> {
    debug_assert!(counts.is_sorted(), "the first count that does not fit ends them");
    let mut even_tiles = FxHashMap::default();
    let mut all = Vec::new();
    for &option in layout_options {
        let estimate = SliceEstimate::new(estimator, conv, option.layout);
        let fits = |&&copies: &&usize| {
            copies == counts[0]
                || (copies * option.slices <= cores
                    && copies * option.crossbars <= cores * estimator.crossbars_per_core)
        };
        for &copies in counts.iter().take_while(fits) {
            let partition = partition(conv, &option.layout, copies, 1);
            let even = *even_tiles
                .entry((partition.grain, partition.overlap, partition.rows_beyond, copies))
                .or_insert_with(|| partition.even_tile());
            let first = estimate.tile(even.rows, even.columns);
            let Some(tile) =
                partition.fitting_tile(first, estimator.capacity, |t| estimate.bytes(t))
            else {
                continue;
            };
            let patches = Tiling { shape: conv.layer.shape, tile }.patches();
            let rounds = patches.div_ceil(copies);
            // Where the count is free, copies that would save no round are not made.
            let copies = if counts.len() > 1 { patches.div_ceil(rounds) } else { copies };
            let load = (patches * option.slices) as f64 * estimate.load(tile);
            all.push(ReplicatedLayout {
                option,
                copies,
                time: rounds as f64 * estimate.time(tile),
                load,
            });
        }
    }
    all
}

/// Counts of copies worth trying: steps of about a tenth, or of a half if they are to be few, and the
/// even shares of the chip.
pub fn copy_counts(layer: &Layer, cores: usize, are_few: bool) -> Vec<usize> {
    let most = cores.min(layer.shape.positions());
    let (step, most_parts) = if are_few { (2, 4) } else { (8, 12) };
    let steps =
        std::iter::successors(Some(1), |&n| Some(n + 1 + n / step)).take_while(|&n| n < most);
    let shares = (1..=most_parts).map(|parts| (cores / parts).clamp(1, most));
    let mut counts: Vec<usize> = steps.chain(shares).collect();
    counts.sort_unstable();
    counts.dedup();
    counts
}

/// The Pareto front: drops each that another beats in time with no more lanes and no more
/// crossbars.
pub fn undominated(mut all: Vec<ReplicatedLayout>, cores: usize) -> Vec<ReplicatedLayout> {
    all.sort_by(|a, b| {
        a.time_on(cores).total_cmp(&b.time_on(cores)).then(a.crossbars().cmp(&b.crossbars()))
    });
    // For each count of lanes, the fewest crossbars of any quicker one with at most that many.
    let mut fewest_crossbars = vec![usize::MAX; cores + 2];
    all.retain(|replicated| {
        let crossbars = replicated.crossbars();
        let with_more_lanes = &mut fewest_crossbars[replicated.lanes().min(cores + 1)..];
        let is_new = crossbars < with_more_lanes[0];
        for fewest in with_more_lanes.iter_mut().take_while(|fewest| **fewest > crossbars) {
            *fewest = crossbars;
        }
        is_new
    });
    all
}
