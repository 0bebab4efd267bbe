//! Giving lanes to cores so that the work comes out even, and not the crossbars.
//!
//! It matters where a few large layers that hardly run fill most of a chip: the cores that they leave
//! empty would otherwise get a lane of every busy layer.

use super::pack::{self, Demand, Free};
use crate::spatial::cost::factors::NEGLIGIBLE_TIME;
use crate::spatial::policy::replicate::Choice;
use index_vec::{IndexVec, index_vec};
use pimc_target::CoreId;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

pub struct Loads<'a> {
    demands: &'a [Demand],
    /// For each demand.
    lanes: Vec<Lane>,
    cores: Range<usize>,
}

#[derive(Clone, Copy)]
struct Lane {
    /// How long it keeps its core from other work.
    load: f64,
    /// How many like it one core can take at no real loss.
    crowd: usize,
}

/// The cores while they are being filled.
struct Table {
    cores: Vec<CoreId>,
    free: Free,
    loads: IndexVec<CoreId, f64>,
}

/// A core's claim to the next lane. The least wins.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Bid {
    crowds_held: usize,
    misfit: i64,
    core: CoreId,
}

impl<'a> Loads<'a> {
    pub fn new(demands: &'a [Demand], chosen: &[Choice], cores: Range<usize>) -> Self {
        let whole: f64 = chosen.iter().map(|rung| rung.time_on(cores.len())).sum();
        let lane = |rung: &Choice| Lane {
            load: rung
                .replicated()
                .map_or(0.0, |replicated| replicated.load / replicated.lanes() as f64),
            crowd: ((NEGLIGIBLE_TIME * whole / rung.time_on(cores.len())) as usize).max(1),
        };
        Self { demands, lanes: chosen.iter().map(lane).collect(), cores }
    }

    pub fn mean(&self) -> f64 {
        (0..self.demands.len()).map(|index| self.total(index)).sum::<f64>()
            / self.cores.len() as f64
    }

    pub fn heaviest(&self, placed: &[Vec<CoreId>]) -> f64 {
        self.by_core(placed).into_iter().fold(0.0, f64::max)
    }

    /// Each demand's cores, if all the lanes find room.
    pub fn spread(&self, per_core: usize) -> Option<Vec<Vec<CoreId>>> {
        let mut free = index_vec![per_core; self.cores.end];
        let mut placed = pack::place_pinned(self.demands, &mut free).ok()?;
        let mut table =
            Table { cores: CoreId::all_of(self.cores.clone()), free, loads: self.by_core(&placed) };
        let order = pack::widest_first(self.demands, 0);
        let mut left: f64 = order.iter().map(|&index| self.total(index)).sum();
        for index in order {
            placed[index] = table.deal(&self.demands[index].lanes, self.lanes[index], left)?;
            left -= self.total(index);
        }
        Some(placed)
    }

    fn total(&self, index: usize) -> f64 {
        self.lanes[index].load * self.demands[index].lanes.len() as f64
    }

    fn by_core(&self, placed: &[Vec<CoreId>]) -> IndexVec<CoreId, f64> {
        let mut loads = index_vec![0.0; self.cores.end];
        for (lane, cores) in self.lanes.iter().zip(placed) {
            cores.iter().for_each(|&core| loads[core] += lane.load);
        }
        loads
    }
}

impl Table {
    /// A core can expect its present load, and an even share of what is `left` for each crossbar that
    /// it has free. A lane that is busier than that share goes where least is expected, and any other
    /// where most is.
    fn deal(&mut self, sizes: &[usize], lane: Lane, left: f64) -> Option<Vec<CoreId>> {
        let share =
            left / self.cores.iter().map(|&core| self.free[core]).sum::<usize>().max(1) as f64;
        let mut order: Vec<usize> = (0..sizes.len()).collect();
        order.sort_by_key(|&nth| Reverse(sizes[nth]));
        let mut held: IndexVec<CoreId, usize> = index_vec![0; self.free.len()];
        let mut placed = vec![CoreId::new(0); sizes.len()];
        for alike in order.chunk_by(|&a, &b| sizes[a] == sizes[b]) {
            let size = sizes[alike[0]];
            let sign = if lane.load > share * size as f64 { 1.0 } else { -1.0 };
            let bid = |table: &Self, core: CoreId, held: usize| {
                let misfit = (sign * (table.loads[core] + share * table.free[core] as f64)) as i64;
                (table.free[core] >= size).then_some(Reverse(Bid {
                    crowds_held: held / lane.crowd,
                    misfit,
                    core,
                }))
            };
            let mut bids: BinaryHeap<_> =
                self.cores.iter().filter_map(|&core| bid(self, core, held[core])).collect();
            for &nth in alike {
                let Reverse(Bid { core, .. }) = bids.pop()?;
                placed[nth] = core;
                self.free[core] -= size;
                self.loads[core] += lane.load;
                held[core] += 1;
                bids.extend(bid(self, core, held[core]));
            }
        }
        Some(placed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_weights_make_room_for_busy_ones_on_every_core() {
        let demand = |lanes: &[usize]| Demand { lanes: lanes.to_vec(), pinned: None };
        let demands =
            [demand(&[6, 6]), demand(&[3, 3]), demand(&[1, 1]), demand(&[1, 1]), demand(&[1, 1])];
        let idle = Lane { load: 1.0, crowd: 2 };
        let busy = Lane { load: 100.0, crowd: 1 };
        let loads =
            Loads { demands: &demands, lanes: vec![idle, idle, busy, busy, busy], cores: 0..3 };
        assert_eq!(loads.heaviest(&loads.spread(8).unwrap()), 202.0);
        assert!(loads.spread(7).is_none());
    }
}
