//! What some consecutive layers would take if they had some cores to themselves. Cuts between stages
//! and between segments are chosen by it, so it is quick: it assumes that all lanes pack.

use super::allocate::StageGroup;
use super::curve::{self, Choice};
use crate::spatial::Head;
use crate::spatial::policy::{LayerInfo, Priority, Problem};
use std::ops::Range;

/// Of layers that have a whole chip.
pub struct Forecast {
    /// Without loads and stores.
    pub run_ns: f64,
    /// With every copy.
    pub crossbars: usize,
    /// Of one copy, in which each shifted kernel counts.
    pub weight_bits: u64,
}

/// For these layers on all the cores.
pub fn of_segment(problem: &Problem, layers: Range<usize>, makes_copies: bool) -> Forecast {
    let candidates = problem.candidates;
    let groups = StageGroup::all(problem, layers.clone());
    let cores = problem.cores.len();
    let budget = if makes_copies { problem.crossbars() } else { 0 };
    let chosen = choose(problem, &groups, cores, budget, Priority::SquaredGain);
    let weight_bits = groups.iter().zip(&chosen).filter_map(|(one, choice)| {
        let conv = candidates.weight_groups[one.group.id].largest;
        let weights = choice.on_crossbars()?.option.shift() * conv.fan_in() * conv.layer.shape.c;
        Some(weights as u64 * u64::from(conv.cells(candidates.core.cells()).weight_bits()))
    });
    let computing = problem.layers[layers].iter().filter(|layer| {
        !matches!(candidates.network[layer.id].head, Head::Load(_) | Head::Store(_))
    });
    Forecast {
        run_ns: total_time(problem, &chosen, computing, cores),
        crossbars: chosen.iter().map(Choice::crossbars).sum(),
        weight_bits: weight_bits.sum(),
    }
}

/// The time of these layers on so many cores, with loads and stores.
pub fn of_stage(problem: &Problem, layers: Range<usize>, cores: usize, priority: Priority) -> f64 {
    let groups = StageGroup::all(problem, layers.clone());
    let chosen = choose(problem, &groups, cores, cores * problem.crossbars_per_core, priority);
    total_time(problem, &chosen, problem.layers[layers].iter(), cores)
}

fn choose(
    problem: &Problem,
    groups: &[StageGroup],
    cores: usize,
    budget: usize,
    priority: Priority,
) -> Vec<Choice> {
    // One weighting for all priorities, so that their times can be compared.
    let curve = |one: &StageGroup| one.curve(problem, cores, Priority::SquaredGain);
    let curves = Vec::from_iter(groups.iter().map(curve));
    curve::spend(&Vec::from_iter(&curves), cores, budget, priority)
}

/// Of these choices, and of those of `layers` that have no crossbars, one after another.
fn total_time<'a>(
    problem: &Problem,
    chosen: &[Choice],
    layers: impl Iterator<Item = &'a LayerInfo>,
    cores: usize,
) -> f64 {
    let vector_only = layers.filter(|layer| layer.group.is_none());
    let on_vectors = vector_only.filter_map(|layer| problem.vector_time(layer, cores));
    chosen.iter().map(|choice| choice.time_on(cores)).chain(on_vectors).sum()
}
