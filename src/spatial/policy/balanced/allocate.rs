//! Spending the crossbars of one stage's cores on its layers.
//!
//! Choosing copies and packing them depend on each other. A lane must lie whole on one core, so a
//! choice that spends every crossbar seldom packs, and one that packs may put two lanes of a layer
//! on one core, where they take turns. So the choice is made for all of the spare crossbars, and then
//! for ever smaller shares of them. Each is packed, and the quickest packing wins. The loop ends once
//! even a perfect packing of the next choice could not win.

use super::curve::{self, Choice, TradeoffCurve};
use super::loads::Loads;
use crate::spatial::cost::factors;
use crate::spatial::distinct;
use crate::spatial::pack::{self, Demand};
use crate::spatial::policy::{
    Assignment, Decision, GroupInfo, Priority, Problem, ReplicatedLayout,
};
use std::collections::BTreeMap;
use std::ops::Range;

/// Some consecutive layers, and the cores that they share.
pub struct Allocator<'a> {
    problem: &'a Problem<'a>,
    groups: Vec<StageGroup<'a>>,
    cores: Range<usize>,
    priority: Priority,
    spending: Spending,
}

/// How many of the spare crossbars to spend.
#[derive(Clone, Copy, PartialEq)]
pub enum Spending {
    Nothing,
    AllThatPacks,
}

/// The layers of one weight group that lie in one stage, and so share crossbars.
pub struct StageGroup<'a> {
    pub group: &'a GroupInfo,
    pub layers: Vec<usize>,
}

struct Packing {
    /// Of all the layers, one after another.
    time: f64,
    assignments: Vec<Assignment>,
}

impl<'a> Allocator<'a> {
    pub fn new(
        problem: &'a Problem<'a>,
        layers: Range<usize>,
        cores: Range<usize>,
        priority: Priority,
        spending: Spending,
    ) -> Self {
        Self { problem, groups: StageGroup::all(problem, layers), cores, priority, spending }
    }

    /// The whole network on all the cores, which cannot fail.
    pub fn in_one_stage(
        problem: &'a Problem<'a>,
        priority: Priority,
        spending: Spending,
    ) -> Decision {
        let layers = 0..problem.layers.len();
        let allocator = Self::new(problem, layers, 0..problem.cores.len(), priority, spending);
        allocator.assignments().map_or_else(|| problem.densest(), Decision::new)
    }

    /// `None` if not even the cheapest choices pack.
    pub fn assignments(&self) -> Option<Vec<Assignment>> {
        let curves = |suits: &dyn Fn(&ReplicatedLayout) -> bool| {
            let curve = |one: &StageGroup| {
                one.curve_preferring(self.problem, self.cores.len(), self.priority, suits)
            };
            Vec::from_iter(self.groups.iter().map(curve))
        };
        self.best_packing(&curves(&|_| true)).or_else(|| {
            // Lanes that divide a core evenly leave no holes, so they pack where others fail.
            let sizes = distinct(&self.problem.capacities()[self.cores.clone()]);
            self.best_packing(&curves(&|one| {
                sizes.iter().all(|size| size.is_multiple_of(one.option.widest))
            }))
        })
    }

    fn best_packing(&self, curves: &[TradeoffCurve]) -> Option<Vec<Assignment>> {
        let shares: &[f64] = match self.spending {
            Spending::Nothing => &[0.0],
            Spending::AllThatPacks => &factors::FILLS,
        };
        let mut best: Option<Packing> = None;
        for &share in shares {
            let chosen = self.choose(curves, share);
            let ideal: f64 = chosen.iter().map(|choice| choice.time_on(self.cores.len())).sum();
            if best.as_ref().is_some_and(|best| best.time <= ideal) {
                break;
            }
            if let Some(packing) = self.pack(&chosen)
                && best.as_ref().is_none_or(|best| packing.time < best.time)
            {
                best = Some(packing);
            }
        }
        best.map(|best| best.assignments)
    }

    /// A choice from each curve, for a `share` of the spare crossbars. Layers that are pinned to the
    /// same cores share out what those have, and the others what is left.
    fn choose(&self, curves: &[TradeoffCurve], share: f64) -> Vec<Choice> {
        let problem = self.problem;
        let mut pools = BTreeMap::<Option<Vec<usize>>, Vec<usize>>::new();
        for (index, one) in self.groups.iter().enumerate() {
            let pinned = problem.pin(one.group).cores.as_deref().map(distinct);
            pools.entry(pinned).or_default().push(index);
        }
        let all_crossbars = problem.crossbars_of(self.cores.clone());
        let mut chosen = Vec::from_iter(curves.iter().map(TradeoffCurve::cheapest));
        // In reverse, so that the pool with no pin comes last.
        for (pinned, members) in pools.into_iter().rev() {
            let cores = pinned.unwrap_or_else(|| self.cores.clone().collect());
            let crossbars: usize = cores.iter().map(|&core| problem.cores[core].crossbars).sum();
            let unspent = all_crossbars.saturating_sub(chosen.iter().map(Choice::crossbars).sum());
            let least: usize = members.iter().map(|&index| chosen[index].crossbars()).sum();
            let spare = crossbars.saturating_sub(least).min(unspent);
            let budget = least + (share * spare as f64) as usize;
            let own = Vec::from_iter(members.iter().map(|&index| &curves[index]));
            let bought = curve::spend(&own, cores.len(), budget, self.priority);
            for (index, choice) in members.into_iter().zip(bought) {
                chosen[index] = choice;
            }
        }
        chosen
    }

    fn pack(&self, chosen: &[Choice]) -> Option<Packing> {
        let mut packing = Packing { time: 0.0, assignments: Vec::new() };
        for ((one, choice), cores) in self.groups.iter().zip(chosen).zip(self.places(chosen)?) {
            match choice {
                Choice::Vectors { time } => packing.time += time,
                Choice::Crossbars(choice) => {
                    // Lanes of one layer that share a core take turns.
                    packing.time += choice.time * pack::crowding(&cores) as f64;
                    packing.assignments.push(Assignment::new(one.layers.clone(), choice, cores));
                }
            }
        }
        Some(packing)
    }

    /// The core of each lane of each choice.
    fn places(&self, chosen: &[Choice]) -> Option<Vec<Vec<usize>>> {
        let demand = |(one, choice): (&StageGroup, &Choice)| match choice {
            Choice::Crossbars(choice) => self.problem.demand(one.group, choice),
            Choice::Vectors { .. } => Demand::default(),
        };
        let demands = Vec::from_iter(self.groups.iter().zip(chosen).map(demand));
        let capacities = self.problem.capacities();
        let evenly =
            |in_sequence| pack::evenly(&demands, self.cores.clone(), &capacities, in_sequence);
        let by_crossbars = if self.priority == Priority::GainOnFewCores {
            evenly(true).or_else(|| evenly(false))?
        } else {
            evenly(false)?
        };
        let loads = Loads::new(&demands, chosen, self.cores.clone());
        let worth_scattering = factors::LOAD_WORTH_SCATTERING * loads.heaviest(&by_crossbars);
        if self.spending == Spending::AllThatPacks
            && loads.mean() < worth_scattering
            && let Some(by_load) = loads.spread(&capacities)
            && loads.heaviest(&by_load) < worth_scattering
        {
            return Some(by_load);
        }
        Some(by_crossbars)
    }
}

impl<'a> StageGroup<'a> {
    /// Those of a stage that has these layers.
    pub fn all(problem: &'a Problem, layers: Range<usize>) -> Vec<Self> {
        let mut by_group = BTreeMap::<usize, Vec<usize>>::new();
        for layer in layers {
            if let Some(group) = problem.layers[layer].group {
                by_group.entry(group).or_default().push(layer);
            }
        }
        let new = |(group, layers): (usize, _)| Self { group: &problem.groups[group], layers };
        by_group.into_iter().map(new).collect()
    }

    /// Its choices in a stage of so many cores. Their times are of all its layers, and are weighted
    /// by what the priority minds.
    pub fn curve(&self, problem: &Problem, cores: usize, priority: Priority) -> TradeoffCurve {
        self.curve_preferring(problem, cores, priority, &|_| true)
    }

    /// Keeps to the options that `suit`, unless the cheapest would then need more crossbars.
    fn curve_preferring(
        &self,
        problem: &Problem,
        stage_cores: usize,
        priority: Priority,
        suits: &dyn Fn(&ReplicatedLayout) -> bool,
    ) -> TradeoffCurve {
        let pin = problem.pin(self.group);
        let cores = pin.cores.as_ref().map_or(stage_cores, Vec::len);
        let share_of_largest = |&layer: &usize| problem.share_of_largest(&problem.layers[layer]);
        let uses: f64 = self.layers.iter().map(share_of_largest).sum();
        let weight_of_load = if priority == Priority::Slowest {
            0.0
        } else if stage_cores < problem.cores.len() {
            factors::WEIGHT_OF_LOAD_IN_A_STAGE
        } else {
            factors::WEIGHT_OF_LOAD
        };
        let weighted = |option: &ReplicatedLayout| {
            let mut time = option.time;
            if priority == Priority::GainOnFewCores {
                let occupied = option.lanes().min(cores) as f64 / cores as f64;
                let reward = factors::REWARD_FOR_FREE_CORES;
                time *= (1.0 - reward) + reward * occupied;
            }
            time += weight_of_load * option.load / option.lanes().next_multiple_of(cores) as f64;
            Choice::Crossbars(ReplicatedLayout {
                time: time * uses,
                load: option.load * uses,
                ..*option
            })
        };
        // Copies gain nothing once their lanes have to take turns on the cores.
        let is_useful = |option: &&ReplicatedLayout| {
            option.lanes() <= cores || option.copies == pin.copies.unwrap_or(1)
        };
        let mut options = Vec::from_iter(self.group.options.iter().filter(is_useful));
        let fewest = options.iter().map(|option| option.crossbars()).min();
        if options.iter().any(|option| Some(option.crossbars()) == fewest && suits(option)) {
            options.retain(|option| suits(option));
        }
        let on_vectors = problem.vector_time(&problem.layers[self.layers[0]], cores);
        let on_vectors = on_vectors.map(|time| Choice::Vectors { time });
        TradeoffCurve::new(options.into_iter().map(weighted).chain(on_vectors).collect(), cores)
    }
}
