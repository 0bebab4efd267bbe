//! Giving lanes to cores.

use index_vec::{IndexVec, index_vec};
use pimc_target::CoreId;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

/// What one set of weights asks for.
pub struct Demand {
    /// The crossbars of each lane.
    pub lanes: Vec<usize>,
    /// A core for each lane or, if the count differs, the cores that the lanes may use.
    pub pinned: Option<Vec<CoreId>>,
}

/// The pinned cores of the demand at this index cannot hold it.
pub struct Overfull(pub usize);

/// The crossbars that each core has left.
pub type Free = IndexVec<CoreId, usize>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Room {
    crossbars: usize,
    core: CoreId,
}

/// Best fit, widest lane first, on as many cores as it takes. Gives each demand's cores.
pub fn densely(demands: &[Demand], per_core: usize) -> Result<Vec<Vec<CoreId>>, Overfull> {
    let pinned = demands.iter().filter_map(|demand| demand.pinned.as_ref()).flatten();
    let mut free = index_vec![per_core; cores_up_to(pinned)];
    let mut placed = place_pinned(demands, &mut free)?;
    let mut lanes = Vec::new();
    for (index, demand) in demands.iter().enumerate().filter(|(_, d)| d.pinned.is_none()) {
        placed[index] = vec![CoreId::new(0); demand.lanes.len()];
        lanes.extend((0..demand.lanes.len()).map(|lane| (index, lane)));
    }
    lanes.sort_by_key(|&(index, lane)| Reverse(demands[index].lanes[lane]));
    let mut rooms: BTreeSet<Room> =
        free.iter_enumerated().map(|(core, &crossbars)| Room { crossbars, core }).collect();
    for (index, lane) in lanes {
        let needed = Room { crossbars: demands[index].lanes[lane], core: CoreId::new(0) };
        let fresh = Room { crossbars: per_core, core: CoreId::new(rooms.len()) };
        let room = rooms.range(needed..).next().copied().unwrap_or(fresh);
        rooms.remove(&room);
        rooms.insert(Room { crossbars: room.crossbars - needed.crossbars, ..room });
        placed[index][lane] = room.core;
    }
    Ok(placed)
}

/// Each layer's lanes go to different cores where they can, the emptiest first, so that layers
/// run wide and cores fill evenly. Wide lanes go first; `in_sequence`, the rest keep their order,
/// which puts neighbouring layers on different cores.
pub fn evenly(
    demands: &[Demand],
    cores: Range<usize>,
    per_core: usize,
    in_sequence: bool,
) -> Option<Vec<Vec<CoreId>>> {
    let mut free = index_vec![per_core; cores.end];
    let mut placed = place_pinned(demands, &mut free).ok()?;
    let everywhere = CoreId::all_of(cores);
    for index in widest_first(demands, if in_sequence { per_core / 4 } else { 0 }) {
        placed[index] = deal(&demands[index].lanes, &everywhere, &mut free)?;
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
pub fn crowding(cores: &[CoreId]) -> usize {
    let mut cores = cores.to_vec();
    cores.sort_unstable();
    cores.chunk_by(|a, b| a == b).map(<[CoreId]>::len).fold(1, usize::max)
}

/// The core count of the smallest chip that has all of these.
pub fn cores_up_to<'a>(cores: impl Iterator<Item = &'a CoreId>) -> usize {
    cores.map(|core| core.index() + 1).fold(0, usize::max)
}

pub fn place_pinned(demands: &[Demand], free: &mut Free) -> Result<Vec<Vec<CoreId>>, Overfull> {
    let mut placed = vec![Vec::new(); demands.len()];
    for (index, demand) in demands.iter().enumerate() {
        placed[index] = match &demand.pinned {
            Some(cores) if cores.len() == demand.lanes.len() => {
                for (&core, &size) in cores.iter().zip(&demand.lanes) {
                    free[core] = free[core].checked_sub(size).ok_or(Overfull(index))?;
                }
                cores.clone()
            }
            Some(cores) => deal(&demand.lanes, cores, free).ok_or(Overfull(index))?,
            None => continue,
        };
    }
    Ok(placed)
}

/// Deals lanes round the cores like cards.
fn deal(lanes: &[usize], cores: &[CoreId], free: &mut Free) -> Option<Vec<CoreId>> {
    let mut order: Vec<usize> = (0..lanes.len()).collect();
    order.sort_by_key(|&lane| Reverse(lanes[lane]));
    let mut placed = vec![CoreId::new(0); lanes.len()];
    let mut round = Vec::<CoreId>::new();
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
