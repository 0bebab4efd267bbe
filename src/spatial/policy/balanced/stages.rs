//! Cutting the network into stages, each with cores of its own, so that samples overlap.
//!
//! The slowest stage sets the pace, so all should take equally long. Cuts are placed first, near even
//! shares of the work, where little data crosses. Cores are then shared out in proportion to the work.
//! A stage's time is not inversely proportional to its cores, so that is repeated a few times, each
//! with the forecast times of the round before.

use super::allocate::{Allocator, Spending, StageGroup};
use super::forecast;
use crate::spatial::cost::factors;
use crate::spatial::policy::{Decision, LayerInfo, Priority, Problem, Strategy};
use std::ops::Range;

/// `None` if the stages need more cores than there are.
pub fn decide(problem: &Problem, strategy: &Strategy) -> Option<Decision> {
    let even_share = (problem.cores.len() / strategy.stages).max(1);
    let work = Vec::from_iter(problem.layers.iter().map(|layer| problem.work(layer, even_share)));
    let stages = cut(&problem.layers, &work, strategy.stages);
    let least = Vec::from_iter(stages.iter().map(|layers| least_cores(problem, layers.clone())));
    let shares = if strategy.shares.len() == stages.len() {
        apportion(&strategy.shares, &least, problem.cores.len())?
    } else {
        balance(problem, &stages, &work, &least, strategy.priority)?
    };
    let mut decision = Decision::new(Vec::new());
    let mut first = 0;
    for (layers, share) in stages.into_iter().zip(shares) {
        let cores = first..first + share;
        decision.stage_cores.resize(layers.end, cores.clone());
        let allocator =
            Allocator::new(problem, layers, cores, strategy.priority, Spending::AllThatPacks);
        decision.assignments.extend(allocator.assignments()?);
        first += share;
    }
    Some(decision)
}

/// With a little to spare, since lanes do not pack perfectly.
fn least_cores(problem: &Problem, layers: Range<usize>) -> usize {
    let groups = StageGroup::all(problem, layers);
    let needy = groups.iter().map(|one| one.group).filter(|group| group.needs_crossbars);
    let least = needy.filter_map(|group| group.options.iter().map(|one| one.crossbars()).min());
    let crossbars = least.sum::<usize>() * factors::PACKING_PERCENT / 100;
    crossbars.div_ceil(problem.crossbars_per_core).max(1)
}

/// The cores of each stage, moved round by round to the stages that are slow.
fn balance(
    problem: &Problem,
    stages: &[Range<usize>],
    work: &[f64],
    least: &[usize],
    priority: Priority,
) -> Option<Vec<usize>> {
    let mut weights: Vec<f64> =
        stages.iter().map(|layers| work[layers.clone()].iter().sum()).collect();
    let mut best = None;
    let mut shortest = f64::MAX;
    for _ in 0..factors::BALANCING_ROUNDS {
        let shares = apportion(&weights, least, problem.cores.len())?;
        let time = |(layers, &cores): (&Range<usize>, _)| {
            forecast::of_stage(problem, layers.clone(), cores, priority)
        };
        let times = Vec::from_iter(stages.iter().zip(&shares).map(time));
        weights = shares.iter().zip(&times).map(|(&cores, time)| cores as f64 * time).collect();
        let slowest = times.into_iter().fold(0.0, f64::max);
        if slowest < shortest {
            shortest = slowest;
            best = Some(shares);
        }
    }
    best
}

/// At most `count` runs of layers of about equal `work`, cut where little data crosses.
fn cut(layers: &[LayerInfo], work: &[f64], count: usize) -> Vec<Range<usize>> {
    // For a cut before each layer: the work before it, and the elements that cross it.
    let mut before = vec![0.0; layers.len() + 1];
    let mut crossing = vec![0.0; layers.len() + 2];
    for (index, layer) in layers.iter().enumerate() {
        let elements = layer.shape.iter().product::<usize>() as f64;
        let last_reader = layer.readers.last().copied().unwrap_or(index);
        before[index + 1] = before[index] + work[index];
        crossing[index + 1] += crossing[index] + elements;
        crossing[last_reader + 1] -= elements;
    }
    let work_of_a_stage = before[layers.len()] / count as f64;
    let mut stages = Vec::new();
    let mut start = 0;
    for stage in 1..count {
        let distance = |at: usize| (before[at] / work_of_a_stage - stage as f64).abs();
        let pinned = pinned_start(layers, stage);
        let may_cut = |at: &usize| match &pinned {
            Some(pinned) => pinned.contains(at),
            None => distance(*at) < factors::FURTHEST_CUT,
        };
        let near = || (start + 1..layers.len()).filter(may_cut);
        let narrowest = near().map(|at| crossing[at]).fold(f64::MAX, f64::min).max(1.0);
        let cost = |at: usize| {
            let width = (crossing[at] / narrowest).min(factors::WORST_CROSSING);
            distance(at) + factors::WEIGHT_OF_CROSSING * width
        };
        if let Some(end) = near().min_by(|&a, &b| cost(a).total_cmp(&cost(b))) {
            stages.push(start..end);
            start = end;
        }
    }
    stages.push(start..layers.len());
    stages
}

/// The layers with which a stage may start, where a mapping file pins stages.
fn pinned_start(layers: &[LayerInfo], stage: usize) -> Option<Range<usize>> {
    let first_later = layers.iter().position(|layer| layer.pin.stage >= Some(stage))?;
    let last_earlier = layers[..first_later].iter().rposition(|layer| layer.pin.stage.is_some());
    Some(last_earlier.map_or(0, |last| last + 1)..first_later + 1)
}

/// Shares out `cores` in proportion to `weights`, with at least `least` for each, by Sainte-Laguë's
/// method. `None` if there are too few.
fn apportion(weights: &[f64], least: &[usize], cores: usize) -> Option<Vec<usize>> {
    let mut shares = least.to_vec();
    for _ in 0..cores.checked_sub(least.iter().sum())? {
        let quotient = |stage: usize| weights[stage] / (shares[stage] as f64 + 0.5);
        let neediest = (0..shares.len()).max_by(|&a, &b| quotient(a).total_cmp(&quotient(b)))?;
        shares[neediest] += 1;
    }
    Some(shares)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spatial::LayerId;
    use crate::spatial::policy::PinInfo;

    /// Each layer has so many channels, and is read by the next.
    fn chain(channels: &[usize]) -> Vec<LayerInfo> {
        let layer = |(index, &count): (usize, &usize)| LayerInfo {
            name: index.to_string(),
            kind: "elementwise",
            shape: [1, 1, 1, count],
            input_shape: None,
            multiply_adds: 0,
            readers: (index + 1..channels.len()).take(1).collect(),
            group: None,
            is_fully_connected: false,
            dense: None,
            pin: PinInfo::default(),
            id: LayerId::new(index),
        };
        channels.iter().enumerate().map(layer).collect()
    }

    #[test]
    fn a_cut_leaves_its_even_place_for_a_narrow_one_unless_it_is_pinned() {
        assert_eq!(cut(&chain(&[9; 8]), &[1.0; 8], 2), [0..4, 4..8]);
        let mut waisted = chain(&[9, 9, 9, 9, 1, 9, 9, 9]);
        assert_eq!(cut(&waisted, &[1.0; 8], 2), [0..5, 5..8]);
        waisted[0].pin.stage = Some(0);
        waisted[1].pin.stage = Some(1);
        assert_eq!(cut(&waisted, &[1.0; 8], 2), [0..1, 1..8]);
    }

    #[test]
    fn cores_follow_the_weights_once_each_stage_has_its_least() {
        assert_eq!(apportion(&[1.0, 3.0], &[1, 1], 8), Some(vec![2, 6]));
        assert_eq!(apportion(&[1.0, 3.0], &[5, 1], 8), Some(vec![5, 3]));
        assert_eq!(apportion(&[1.0, 3.0], &[5, 4], 8), None);
    }
}
