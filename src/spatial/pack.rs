//! Bin packing: giving each lane a core that has enough free crossbars.
//!
//! There are two aims. [`densely`] finds how few cores will do, and [`evenly`] spreads each layer over
//! many, so that its lanes run side by side. Both place pinned lanes first and then the widest, and
//! both are heuristics, which may fail where some packing exists. Cores are indices into a list of
//! capacities, since a mapping may be offered only some of the chip's.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

/// What one set of weights asks for.
#[derive(Default)]
pub struct Demand {
    /// The crossbars of each lane.
    pub lanes: Vec<usize>,
    /// A core for each lane or, if the count differs, the cores that the lanes may use.
    pub pinned: Option<Vec<usize>>,
}

/// The demand at this index does not fit the cores that it may use.
#[derive(Debug, PartialEq)]
pub struct Overfull(pub usize);

/// Each demand's cores, on as many cores of one size as it takes.
pub fn densely(demands: &[Demand], per_core: usize) -> Result<Vec<Vec<usize>>, Overfull> {
    let pinned = demands.iter().filter_map(|demand| demand.pinned.as_ref()).flatten();
    best_fit(demands, vec![per_core; cores_up_to(pinned.copied())], per_core)
}

/// As [`densely`], on cores that have these crossbars and no others.
pub fn densely_on(demands: &[Demand], capacities: &[usize]) -> Option<Vec<Vec<usize>>> {
    best_fit(demands, capacities.to_vec(), 0).ok()
}

/// Each layer's lanes go to different cores where they can, the emptiest first, so that layers
/// run wide and cores fill evenly. With `in_sequence`, narrow layers keep their order, which puts
/// neighbours on different cores.
pub fn evenly(
    demands: &[Demand],
    cores: Range<usize>,
    capacities: &[usize],
    in_sequence: bool,
) -> Option<Vec<Vec<usize>>> {
    let mut free = capacities[..cores.end].to_vec();
    let mut placed = place_pinned(demands, &mut free).ok()?;
    let largest = capacities[cores.clone()].iter().copied().fold(0, usize::max);
    let narrow = if in_sequence { largest / 4 } else { 0 };
    let cores = Vec::from_iter(cores);
    for index in widest_first(demands, narrow) {
        placed[index] = round_robin(&demands[index].lanes, &cores, &mut free)?;
    }
    Some(placed)
}

/// The demands that are not pinned. Those no wider than `narrow` keep their order.
pub fn widest_first(demands: &[Demand], narrow: usize) -> Vec<usize> {
    let mut order: Vec<usize> =
        (0..demands.len()).filter(|&index| demands[index].pinned.is_none()).collect();
    order.sort_by_key(|&index| {
        Reverse(demands[index].lanes.iter().copied().fold(narrow, usize::max))
    });
    order
}

/// The most lanes that any one core has, and at least one.
pub fn crowding<T: Ord + Clone>(cores: &[T]) -> usize {
    let mut cores = cores.to_vec();
    cores.sort_unstable();
    cores.chunk_by(|a, b| a == b).map(<[T]>::len).fold(1, usize::max)
}

/// The core count of the smallest chip that has all of these.
pub fn cores_up_to(cores: impl Iterator<Item = usize>) -> usize {
    cores.map(|core| core + 1).fold(0, usize::max)
}

/// Takes the pinned demands' crossbars from those that are `free`. The others get no cores yet.
pub fn place_pinned(demands: &[Demand], free: &mut [usize]) -> Result<Vec<Vec<usize>>, Overfull> {
    let mut placed = vec![Vec::new(); demands.len()];
    for (index, demand) in demands.iter().enumerate() {
        let Some(cores) = &demand.pinned else { continue };
        if cores.len() == demand.lanes.len() {
            for (&core, &size) in cores.iter().zip(&demand.lanes) {
                free[core] = free[core].checked_sub(size).ok_or(Overfull(index))?;
            }
            placed[index] = cores.clone();
        } else {
            placed[index] = round_robin(&demand.lanes, cores, free).ok_or(Overfull(index))?;
        }
    }
    Ok(placed)
}

/// Ordered so that the first with enough crossbars is the tightest fit.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Bin {
    free: usize,
    core: usize,
}

/// Best fit decreasing. A lane that fits no core opens a new one, which has `per_new_core` crossbars.
fn best_fit(
    demands: &[Demand],
    mut free: Vec<usize>,
    per_new_core: usize,
) -> Result<Vec<Vec<usize>>, Overfull> {
    let mut placed = place_pinned(demands, &mut free)?;
    let mut lanes = Vec::new();
    for (index, demand) in demands.iter().enumerate().filter(|(_, one)| one.pinned.is_none()) {
        placed[index] = vec![0; demand.lanes.len()];
        lanes.extend((0..demand.lanes.len()).map(|lane| (index, lane)));
    }
    lanes.sort_by_key(|&(index, lane)| Reverse(demands[index].lanes[lane]));
    let mut bins: BTreeSet<Bin> =
        free.into_iter().enumerate().map(|(core, free)| Bin { free, core }).collect();
    for (index, lane) in lanes {
        let size = demands[index].lanes[lane];
        let tightest = bins.range(Bin { free: size, core: 0 }..).next().copied();
        let bin = tightest.unwrap_or(Bin { free: per_new_core, core: bins.len() });
        bins.remove(&bin);
        bins.insert(Bin { free: bin.free.checked_sub(size).ok_or(Overfull(index))?, ..bin });
        placed[index][lane] = bin.core;
    }
    Ok(placed)
}

/// Gives each core one lane, the widest to the emptiest, and starts again when the cores run out or
/// the next is too full.
fn round_robin(lanes: &[usize], cores: &[usize], free: &mut [usize]) -> Option<Vec<usize>> {
    let mut order = Vec::from_iter(0..lanes.len());
    order.sort_by_key(|&lane| Reverse(lanes[lane]));
    let mut placed = vec![0; lanes.len()];
    let mut round = Vec::<usize>::new();
    for lane in order {
        if round.last().is_none_or(|&core| free[core] < lanes[lane]) {
            round = cores.to_vec();
            round.sort_by_key(|&core| (free[core], Reverse(core)));
        }
        let core = round.pop()?;
        free[core] = free[core].checked_sub(lanes[lane])?;
        placed[lane] = core;
    }
    Some(placed)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn free(lanes: &[usize]) -> Demand {
        Demand { lanes: lanes.to_vec(), pinned: None }
    }

    fn pinned(lanes: &[usize], cores: &[usize]) -> Demand {
        Demand { lanes: lanes.to_vec(), pinned: Some(cores.to_vec()) }
    }

    #[test]
    fn dense_packing_fills_the_holes_that_wide_lanes_leave() {
        let demands = [free(&[3, 2]), free(&[6, 5])];
        assert_eq!(densely(&demands, 8), Ok(vec![vec![1, 0], vec![0, 1]]));
        assert_eq!(densely_on(&demands, &[8, 7]), None);
    }

    #[test]
    fn even_packing_gives_each_lane_of_a_layer_its_own_core() {
        let placed = evenly(&[free(&[1, 1]), free(&[2, 2])], 1..4, &[8; 4], false);
        assert_eq!(placed, Some(vec![vec![3, 1], vec![1, 2]]));
        assert_eq!(crowding(&[3, 1, 3, 3]), 3);
    }

    #[test]
    fn each_core_holds_what_it_has_itself() {
        let demands = [free(&[6]), free(&[2, 2])];
        let capacities = [2, 0, 8];
        assert_eq!(evenly(&demands, 0..3, &capacities, false), Some(vec![vec![2], vec![0, 2]]));
        assert_eq!(densely_on(&demands, &capacities), Some(vec![vec![2], vec![0, 2]]));
        assert_eq!(evenly(&demands, 0..2, &capacities, false), None);
    }

    #[test]
    fn pins_name_each_lane_or_the_cores_that_all_may_use() {
        let demands = [free(&[4]), pinned(&[3, 3], &[2, 2]), pinned(&[4, 4, 2], &[0, 2])];
        assert_eq!(densely(&demands, 8), Ok(vec![vec![1], vec![2, 2], vec![0, 0, 2]]));
        assert_eq!(densely(&demands, 7), Err(Overfull(2)));
    }
}
