//! The estimated time of every segment that the cuts may make.

use super::units::Traffic;
use super::{Segment, Units};
use crate::options::{Options, Replication};
use crate::spatial::{Forecast, Planner};
use rayon::prelude::*;
use std::ops::Range;

/// About this many ends are tried for a segment, so that the work grows in step with the model.
const ENDS: usize = 48;

pub struct Prices {
    /// The units before which a cut may fall, ascending, and then the end of the model.
    pub places: Vec<usize>,
    /// For each place, the segments that start there and fit, by their count of places.
    pub segments: Vec<Vec<Price>>,
    /// For each place, passing on to another chip.
    pub links: Vec<Link>,
}

/// For each sample, in ns.
#[derive(Clone, Copy)]
pub struct Price {
    pub run: f64,
    pub programming: f64,
}

pub struct Link {
    pub latency_ns: f64,
    pub interval_ns: f64,
}

struct Pricer<'a> {
    planner: &'a Planner<'a>,
    units: &'a Units,
    options: &'a Options,
}

impl Prices {
    pub fn new(
        planner: &Planner,
        units: &Units,
        reach: &[usize],
        greedy: &[Segment],
        options: &Options,
    ) -> Self {
        let pricer = Pricer { planner, units, options };
        let places = places(units, greedy);
        let from = |index: usize| {
            let start = places[index];
            let ends = places[index + 1..].iter().take_while(|&&end| end <= reach[start]);
            ends.map(|&end| pricer.price(start..end)).collect()
        };
        let link = |&place: &usize| {
            let passage = planner.target.shared_costs().between_chips(units.crossing(place) as u64);
            Link { latency_ns: passage.batch_ns(1), interval_ns: passage.interval_ns }
        };
        Self {
            segments: (0..places.len() - 1).into_par_iter().map(from).collect(),
            links: places.iter().map(link).collect(),
            places,
        }
    }
}

/// In each stretch of units, the place at which the least data crosses. The greedy cuts join
/// them, so that some choice always fits.
fn places(units: &Units, greedy: &[Segment]) -> Vec<usize> {
    let all = Vec::from_iter(0..units.len());
    let stretches = all.chunks(units.len().div_ceil(ENDS * greedy.len()));
    let narrowest =
        stretches.filter_map(|own| own.iter().copied().min_by_key(|&at| units.crossing(at)));
    let mut places: Vec<_> = narrowest.chain(greedy.iter().map(|one| one.units.end)).collect();
    places.push(0);
    places.sort_unstable();
    places.dedup();
    places
}

impl Pricer<'_> {
    fn price(&self, units: Range<usize>) -> Price {
        let Self { planner, options, .. } = self;
        let shared = planner.target.shared_costs();
        let makes_copies = options.replication != Some(Replication::None);
        let Forecast { run_ns, crossbars, weight_bits } =
            planner.forecast(self.units.layers(&units), makes_copies);
        let Traffic { loaded, stored } = self.units.traffic(&units);
        let busiest_core = crossbars.div_ceil(planner.target.core_count());
        let rows = busiest_core * planner.target.plain_core().cells().rows();
        let programming_ns = planner.target.least_programming_ns(weight_bits.div_ceil(8), rows);
        Price {
            run: run_ns
                + shared.read_global(loaded as u64).ns
                + shared.write_global(stored as u64).ns,
            programming: programming_ns / options.batch as f64,
        }
    }
}
