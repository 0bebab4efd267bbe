//! Cutting the network into stages, each with cores of its own, so that stages overlap in time.

use super::Allotment;
use super::replicate::Priority;
use crate::spatial::factors;
use crate::spatial::{ByLayer, Candidates, LayerId, Planner, Strategy};
use std::ops::Range;

impl Planner<'_> {
    pub fn in_stages(&self, strategy: &Strategy) -> Option<Allotment> {
        let work = self.work(strategy.stages);
        let stages = cut(self.candidates, &work, strategy.stages);
        let least: Vec<usize> = stages.iter().map(|layers| self.least_cores(layers)).collect();
        let shares = if strategy.shares.len() == stages.len() {
            apportion(&strategy.shares, &least, self.cores())?
        } else {
            self.balance(&stages, &work, &least, strategy.priority)?
        };
        let mut allotment = Allotment::default();
        let mut first = 0;
        for (layers, share) in stages.into_iter().zip(shares) {
            let cores = first..first + share;
            allotment.homes.resize(layers.end.index(), cores.clone());
            allotment.assignments.extend(self.fill(layers, cores, strategy.priority)?);
            first += share;
        }
        Some(allotment)
    }

    /// With some to spare, since lanes do not pack perfectly.
    fn least_cores(&self, layers: &Range<LayerId>) -> usize {
        let tenants = self.tenants(layers.clone());
        let needy =
            tenants.iter().filter(|tenants| !self.candidates.may_use_vector[tenants.users[0]]);
        let least = needy
            .filter_map(|t| self.replicated_layouts[t.group].iter().map(|v| v.crossbars()).min());
        (least.sum::<usize>() * factors::PACKING_PERCENT / 100)
            .div_ceil(self.estimator.crossbars_per_core)
            .max(1)
    }

    /// The cores of each stage, moved round by round to the stages that are slow.
    fn balance(
        &self,
        stages: &[Range<LayerId>],
        work: &ByLayer<f64>,
        least: &[usize],
        priority: Priority,
    ) -> Option<Vec<usize>> {
        let mut wishes: Vec<f64> =
            stages.iter().map(|layers| work[layers.clone()].iter().sum()).collect();
        let mut best = None;
        let mut shortest = f64::MAX;
        for _ in 0..factors::BALANCING_ROUNDS {
            let shares = apportion(&wishes, least, self.cores())?;
            let time = |(layers, &cores)| self.stage_time(layers, cores, priority);
            let times: Vec<f64> = stages.iter().zip(&shares).map(time).collect();
            wishes = shares.iter().zip(&times).map(|(&cores, time)| cores as f64 * time).collect();
            let slowest = times.into_iter().fold(0.0, f64::max);
            if slowest < shortest {
                (best, shortest) = (Some(shares), slowest);
            }
        }
        best
    }
}

/// At most `count` runs of layers of about equal `work`, cut where little data crosses.
fn cut(candidates: &Candidates, work: &ByLayer<f64>, count: usize) -> Vec<Range<LayerId>> {
    let network = candidates.network;
    let layers = network.layers.len();
    // For a cut before each layer: the work before it, and the elements that cross it.
    let mut before = vec![0.0; layers + 1];
    let mut crossing = vec![0.0; layers + 2];
    for (id, readers) in network.readers().iter_enumerated() {
        let index = id.index();
        let elements = network[id].shape.elements() as f64;
        before[index + 1] = before[index] + work[id];
        crossing[index + 1] += crossing[index] + elements;
        crossing[readers.last().unwrap_or(&id).index() + 1] -= elements;
    }
    let each = before[layers] / count as f64;
    let mut stages = Vec::new();
    let mut start = 0;
    for stage in 1..count {
        let distance = |at: usize| (before[at] / each - stage as f64).abs();
        let pinned = pinned_start(candidates, stage);
        let may_cut = |at: &usize| {
            pinned
                .as_ref()
                .map_or(distance(*at) < factors::FURTHEST_CUT, |pinned| pinned.contains(at))
        };
        let near = || (start + 1..layers).filter(may_cut);
        let least = near().map(|at| crossing[at]).fold(f64::MAX, f64::min).max(1.0);
        let badness = |at: usize| {
            distance(at)
                + factors::WEIGHT_OF_CROSSING * (crossing[at] / least).min(factors::WORST_CROSSING)
        };
        if let Some(end) = near().min_by(|&a, &b| badness(a).total_cmp(&badness(b))) {
            stages.push(LayerId::new(start)..LayerId::new(end));
            start = end;
        }
    }
    stages.push(LayerId::new(start)..LayerId::new(layers));
    stages
}

/// The layers with which a stage may start, where a mapping file pins stages.
fn pinned_start(candidates: &Candidates, stage: usize) -> Option<Range<usize>> {
    let pins = &candidates.stage_pins.raw;
    let first_later = pins.iter().position(|pin| pin.is_some_and(|pinned| pinned >= stage))?;
    let last_earlier = pins[..first_later].iter().rposition(Option::is_some);
    Some(last_earlier.map_or(0, |last| last + 1)..first_later + 1)
}

/// Shares out `cores` in proportion to `wishes`, with at least `least` for each.
fn apportion(wishes: &[f64], least: &[usize], cores: usize) -> Option<Vec<usize>> {
    let mut shares = least.to_vec();
    for _ in 0..cores.checked_sub(least.iter().sum())? {
        let need = |stage: usize| wishes[stage] / (shares[stage] as f64 + 0.5);
        let neediest = (0..shares.len()).max_by(|&a, &b| need(a).total_cmp(&need(b)))?;
        shares[neediest] += 1;
    }
    Some(shares)
}
