//! Choosing the cuts: greedily, or by dynamic programming on their prices.

use super::prices::Prices;
use super::{Cuts, Segment};
use crate::options::Objective;
use std::ops::Range;

/// Fills each segment, but leaves a unit for every chip that has none yet.
pub fn greedy(reach: &[usize], chips: usize) -> Cuts {
    let mut runs = Vec::new();
    let mut start = 0;
    while start < reach.len() {
        let end = reach[start].min(reach.len() - chips.saturating_sub(runs.len() + 1));
        runs.push(start..end);
        start = end;
    }
    dealt_evenly(runs, chips)
}

pub fn dealt_evenly(runs: Vec<Range<usize>>, chips: usize) -> Cuts {
    let count = runs.len();
    let chips = chips.min(runs.len());
    let segment = |(index, units)| Segment { units, chip: index * chips / count };
    runs.into_iter().enumerate().map(segment).collect()
}

/// The best way found for some chips to do all that comes before a place.
#[derive(Clone, Copy, Default)]
struct Pipeline {
    slowest_ns: f64,
    total_ns: f64,
    /// The place at which its last chip starts.
    from: usize,
}

/// The best way for one chip to do all from its own start up to a place.
#[derive(Clone, Copy)]
struct Turns {
    ns: f64,
    /// The place at which its last segment starts.
    from: usize,
}

/// Uses every one of the chips.
pub fn cheapest(
    prices: &Prices,
    chips: usize,
    objective: Objective,
    may_reprogram: bool,
) -> Option<Cuts> {
    let last = prices.places.len() - 1;
    // By the count of chips, and then by place.
    let mut best = vec![vec![None::<Pipeline>; last + 1]; chips + 1];
    best[0][0] = Some(Pipeline::default());
    for start in 0..last {
        if best[..chips].iter().all(|by_place| by_place[start].is_none()) {
            continue;
        }
        let costs = ChipCosts::new(prices, start, may_reprogram);
        for chip in 0..chips {
            let Some(before) = best[chip][start] else { continue };
            for (end, known) in best[chip + 1].iter_mut().enumerate().skip(start + 1) {
                let Some(longer) = costs.time(end).map(|ns| before.and(prices, start, ns)) else {
                    continue;
                };
                if known.is_none_or(|known| longer.rank(objective) < known.rank(objective)) {
                    *known = Some(longer);
                }
            }
        }
    }
    let mut cuts = Vec::new();
    let mut end = last;
    for chip in (0..chips).rev() {
        let start = best[chip + 1][end]?.from;
        let runs = ChipCosts::new(prices, start, may_reprogram).runs_from_last(end)?;
        cuts.extend(runs.into_iter().map(|units| Segment { units, chip }));
        end = start;
    }
    cuts.reverse();
    Some(cuts)
}

impl Pipeline {
    /// With one more chip, which starts at this place.
    fn and(self, prices: &Prices, start: usize, ns: f64) -> Self {
        let link = &prices.links[start];
        Self {
            slowest_ns: self.slowest_ns.max(link.interval_ns).max(ns),
            total_ns: self.total_ns + link.latency_ns + ns,
            from: start,
        }
    }

    fn rank(self, objective: Objective) -> [f64; 2] {
        match objective {
            Objective::Latency => [self.total_ns, self.slowest_ns],
            Objective::Throughput => [self.slowest_ns, self.total_ns],
        }
    }
}

/// What a chip that starts at one place takes to reach each later one.
struct ChipCosts<'a> {
    prices: &'a Prices,
    start: usize,
    /// By place, where each segment pays for its programming.
    turns: Vec<Option<Turns>>,
}

impl<'a> ChipCosts<'a> {
    fn new(prices: &'a Prices, start: usize, may_reprogram: bool) -> Self {
        let mut turns = vec![None; prices.places.len()];
        turns[start] = may_reprogram.then_some(Turns { ns: 0.0, from: start });
        for (from, segments) in prices.segments.iter().enumerate().skip(start) {
            let Some(before) = turns[from] else { continue };
            for (known, price) in turns[from + 1..].iter_mut().zip(segments) {
                let ns = before.ns + price.programming + price.run;
                if known.is_none_or(|known| ns < known.ns) {
                    *known = Some(Turns { ns, from });
                }
            }
        }
        Self { prices, start, turns }
    }

    /// The time of one segment, which is never reprogrammed, if it fits and turns are no quicker.
    fn alone(&self, end: usize) -> Option<f64> {
        let ns = self.prices.segments[self.start].get(end - self.start - 1)?.run;
        self.turns[end].is_none_or(|turns| ns <= turns.ns).then_some(ns)
    }

    fn time(&self, end: usize) -> Option<f64> {
        self.alone(end).or(self.turns[end].map(|turns| turns.ns))
    }

    fn runs_from_last(&self, mut end: usize) -> Option<Vec<Range<usize>>> {
        let is_alone = self.alone(end).is_some();
        let mut runs = Vec::new();
        while end > self.start {
            let from = if is_alone { self.start } else { self.turns[end]?.from };
            runs.push(self.prices.places[from]..self.prices.places[end]);
            end = from;
        }
        Some(runs)
    }
}
