//! Mesh placement. Data moves between tiles that cover the same part of the image, so every
//! layer lays its image over its cores the same way round, and most messages travel a hop or two.
//!
//! A layer's cores are any subset of the mesh, so this is done by recursive bisection: halve the
//! cores across their longer side, halve the lanes the same way by their places in the image, and
//! match the halves.

use crate::spatial::Tiling;
use pimc_target::{CoreId, Target};

/// A lane in the image, or a core on the mesh.
#[derive(Clone, Copy)]
struct Located<T> {
    item: T,
    across: isize,
    down: isize,
}

/// This many cores in a corner of the mesh, as nearly in a square as it allows, in ascending order.
pub fn corner(target: &Target, count: usize) -> Vec<CoreId> {
    let all = target.core_count();
    let within =
        |width: usize| (0..all).filter(move |&core| target.position(CoreId::new(core))[0] < width);
    let mut widths = (count - 1).isqrt() + 1..target.mesh()[0];
    let width = widths.find(|&width| within(width).count() >= count).unwrap_or(usize::MAX);
    within(width).take(count).map(CoreId::new).collect()
}

/// Reorders `cores`, whose `i`-th works on tile `i / per_tile`, so that the mesh mirrors the image.
/// Only cores whose lanes are of the same `size` are exchanged, which keeps the packing valid.
pub fn align(
    target: &Target,
    cores: &mut [CoreId],
    size: impl Fn(usize) -> usize,
    tiling: Tiling,
    per_tile: usize,
) {
    let in_image = |lane: usize| {
        let origin = tiling.block((lane / per_tile).min(tiling.count() - 1)).origin();
        let down = origin.images * tiling.shape.h as isize + origin.rows;
        Located { item: lane, across: origin.columns, down }
    };
    let mut lanes: Vec<_> = (0..cores.len()).map(in_image).collect();
    lanes.sort_by_key(|lane| size(lane.item));
    for alike in lanes.chunk_by_mut(|a, b| size(a.item) == size(b.item)) {
        let mut places: Vec<_> =
            alike.iter().map(|lane| on_mesh(target, cores[lane.item])).collect();
        bisect(alike, &mut places);
        for (lane, place) in alike.iter().zip(places) {
            cores[lane.item] = place.item;
        }
    }
}

/// Reorders `cores` so that any run of them is a compact patch of the mesh.
pub fn in_patches(target: &Target, cores: &mut [CoreId]) {
    let lane = |item: usize| Located { item, across: item as isize, down: item as isize };
    let mut lanes = Vec::from_iter((0..cores.len()).map(lane));
    let mut places = Vec::from_iter(cores.iter().map(|&core| on_mesh(target, core)));
    bisect(&mut lanes, &mut places);
    cores.iter_mut().zip(places).for_each(|(core, place)| *core = place.item);
}

/// In hops.
pub fn distance(target: &Target, from: CoreId, to: CoreId) -> usize {
    let [from, to] = [from, to].map(|core| target.position(core));
    from[0].abs_diff(to[0]) + from[1].abs_diff(to[1])
}

fn on_mesh(target: &Target, core: CoreId) -> Located<CoreId> {
    let [across, down] = target.position(core).map(|at| at as isize);
    Located { item: core, across, down }
}

/// Sorts both so that they pair up: halve the cores across their longer side, and the lanes alike.
fn bisect(lanes: &mut [Located<usize>], places: &mut [Located<CoreId>]) {
    debug_assert_eq!(lanes.len(), places.len(), "each lane has one core");
    if lanes.len() < 2 {
        return;
    }
    let extent = |along: fn(&Located<CoreId>) -> isize| {
        let all = || places.iter().map(along);
        all().fold(isize::MIN, isize::max) - all().fold(isize::MAX, isize::min)
    };
    let is_tall = extent(|place| place.down) >= extent(|place| place.across);
    sort(lanes, is_tall);
    sort(places, is_tall);
    let half = lanes.len() / 2;
    let (near_lanes, far_lanes) = lanes.split_at_mut(half);
    let (near, far) = places.split_at_mut(half);
    bisect(near_lanes, near);
    bisect(far_lanes, far);
}

fn sort<T: Ord + Copy>(all: &mut [Located<T>], downwards: bool) {
    all.sort_unstable_by_key(
        |&Located { item, across, down }| {
            if downwards { (down, across, item) } else { (across, down, item) }
        },
    );
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::Shape;
    use crate::spatial::Tile;
    use pimc_target::Chip;

    fn four_by_four() -> Target {
        Chip::default().resolve(8, 16).unwrap()
    }

    #[test]
    fn a_corner_is_as_square_as_can_be() {
        let numbers =
            |count| Vec::from_iter(corner(&four_by_four(), count).iter().map(|c| c.index()));
        assert_eq!(numbers(4), [0, 1, 4, 5]);
        assert_eq!(numbers(5), [0, 1, 2, 4, 5]);
        assert_eq!(numbers(16), Vec::from_iter(0..16));
    }

    #[test]
    fn the_mesh_mirrors_the_image_and_only_equal_lanes_swap() {
        let tile = Tile { rows: 4, columns: 4, channels: 1 };
        let quadrants = Tiling { shape: Shape { n: 1, h: 8, w: 8, c: 1 }, tile };
        let aligned = |sizes: [usize; 4]| {
            let mut cores = [15, 12, 3, 0].map(CoreId::new);
            align(&four_by_four(), &mut cores, |lane| sizes[lane], quadrants, 1);
            cores.map(CoreId::index)
        };
        assert_eq!(aligned([1, 1, 1, 1]), [0, 3, 12, 15]);
        assert_eq!(aligned([1, 1, 2, 2]), [12, 15, 0, 3]);
    }
}
