//! Giving lanes to cores so that the work comes out even, and not the crossbars.
//!
//! It matters where a few large layers that hardly run fill most of a chip: the cores that they leave
//! empty would otherwise get a lane of every busy layer. Layers are placed widest first. A core can
//! expect its present load, plus an even share of the load still to come for each crossbar that it has
//! free. A lane that is busier than that share goes where the least is expected, and any other where
//! the most is, since it uses up crossbars that a busier lane would have taken.

use super::curve::Choice;
use crate::spatial::cost::factors::NEGLIGIBLE_TIME;
use crate::spatial::pack::{self, Demand};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

/// Some demands for crossbars, with the work that their lanes bring.
pub struct Loads<'a> {
    demands: &'a [Demand],
    /// For each demand.
    lanes: Vec<LaneLoad>,
    cores: Range<usize>,
}

#[derive(Clone, Copy)]
struct LaneLoad {
    /// How long the lane keeps its core from other work.
    time: f64,
    /// How many like it one core can take at no real loss.
    harmless_on_a_core: usize,
}

/// The cores while they are being filled.
struct Bins {
    cores: Range<usize>,
    free: Vec<usize>,
    loads: Vec<f64>,
}

/// How well a core suits the next lane. The least wins.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    /// How many times over the core has its harmless count of this layer's lanes.
    crowding: usize,
    /// Its expected load, negated for a lane that should go where that is highest.
    expected_load: i64,
    core: usize,
}

impl<'a> Loads<'a> {
    pub fn new(demands: &'a [Demand], chosen: &[Choice], cores: Range<usize>) -> Self {
        let whole: f64 = chosen.iter().map(|choice| choice.time_on(cores.len())).sum();
        let lane = |choice: &Choice| {
            let harmless = NEGLIGIBLE_TIME * whole / choice.time_on(cores.len());
            LaneLoad {
                time: choice.on_crossbars().map_or(0.0, |one| one.load / one.lanes() as f64),
                harmless_on_a_core: (harmless as usize).max(1),
            }
        };
        Self { demands, lanes: chosen.iter().map(lane).collect(), cores }
    }

    /// The load of each core, if all had the same.
    pub fn mean(&self) -> f64 {
        let all: f64 = (0..self.demands.len()).map(|index| self.total(index)).sum();
        all / self.cores.len() as f64
    }

    /// The load of the busiest core.
    pub fn heaviest(&self, placed: &[Vec<usize>]) -> f64 {
        self.by_core(placed).into_iter().fold(0.0, f64::max)
    }

    /// Each demand's cores, if all the lanes fit.
    pub fn spread(&self, capacities: &[usize]) -> Option<Vec<Vec<usize>>> {
        let mut free = capacities[..self.cores.end].to_vec();
        let mut placed = pack::place_pinned(self.demands, &mut free).ok()?;
        let mut bins = Bins { cores: self.cores.clone(), free, loads: self.by_core(&placed) };
        let order = pack::widest_first(self.demands, 0);
        let mut to_come: f64 = order.iter().map(|&index| self.total(index)).sum();
        for index in order {
            placed[index] = bins.place(&self.demands[index].lanes, self.lanes[index], to_come)?;
            to_come -= self.total(index);
        }
        Some(placed)
    }

    fn total(&self, index: usize) -> f64 {
        self.lanes[index].time * self.demands[index].lanes.len() as f64
    }

    fn by_core(&self, placed: &[Vec<usize>]) -> Vec<f64> {
        let mut loads = vec![0.0; self.cores.end];
        for (lane, cores) in self.lanes.iter().zip(placed) {
            cores.iter().for_each(|&core| loads[core] += lane.time);
        }
        loads
    }
}

impl Bins {
    /// The cores for one layer's lanes, which have these `sizes`.
    fn place(&mut self, sizes: &[usize], lane: LaneLoad, to_come: f64) -> Option<Vec<usize>> {
        let free: usize = self.free[self.cores.clone()].iter().sum();
        let per_crossbar = to_come / free.max(1) as f64;
        let mut order = Vec::from_iter(0..sizes.len());
        order.sort_by_key(|&nth| Reverse(sizes[nth]));
        let mut held = vec![0; self.free.len()];
        let mut placed = vec![0; sizes.len()];
        for alike in order.chunk_by(|&a, &b| sizes[a] == sizes[b]) {
            let size = sizes[alike[0]];
            let sign = if lane.time > per_crossbar * size as f64 { 1.0 } else { -1.0 };
            let rank = |bins: &Self, core: usize, held: usize| {
                let expected = bins.loads[core] + per_crossbar * bins.free[core] as f64;
                let crowding = held / lane.harmless_on_a_core;
                let rank = Rank { crowding, expected_load: (sign * expected) as i64, core };
                if bins.free[core] >= size { Some(Reverse(rank)) } else { None }
            };
            let mut queue: BinaryHeap<_> =
                self.cores.clone().filter_map(|core| rank(self, core, held[core])).collect();
            for &nth in alike {
                let Reverse(Rank { core, .. }) = queue.pop()?;
                placed[nth] = core;
                self.free[core] -= size;
                self.loads[core] += lane.time;
                held[core] += 1;
                queue.extend(rank(self, core, held[core]));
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
        let idle = LaneLoad { time: 1.0, harmless_on_a_core: 2 };
        let busy = LaneLoad { time: 100.0, harmless_on_a_core: 1 };
        let loads =
            Loads { demands: &demands, lanes: vec![idle, idle, busy, busy, busy], cores: 0..3 };
        assert_eq!(loads.heaviest(&loads.spread(&[8; 3]).unwrap()), 202.0);
        assert!(loads.spread(&[7; 3]).is_none());
    }
}
