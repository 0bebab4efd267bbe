//! Spending a budget of crossbars where it saves the most time.
//!
//! Each set of weights has a curve of choices, with more crossbars for less time, and one choice is
//! wanted from each. That is a multiple-choice knapsack, which is solved greedily, since the times
//! are only estimates and the search asks hundreds of times. Every curve starts at its cheapest
//! choice and offers its best upgrade to a priority queue. The most urgent upgrade is bought, and that
//! curve offers its next. An upgrade may skip choices, because curves are not convex: a second copy
//! may gain little where a fourth gains much.

use crate::spatial::cost::factors::LEAST_GAIN;
use crate::spatial::policy::{Priority, ReplicatedLayout};
use std::cmp::Ordering;
use std::collections::BinaryHeap;

/// One choice from each curve, with at most `budget` crossbars in all unless the cheapest need more.
pub fn spend(
    curves: &[&TradeoffCurve],
    cores: usize,
    budget: usize,
    priority: Priority,
) -> Vec<Choice> {
    let least: usize = curves.iter().map(|curve| curve.cheapest().crossbars()).sum();
    let mut spare = budget.saturating_sub(least);
    let mut reached = vec![0; curves.len()];
    let offer = |curve: usize, from: usize, spare: usize| {
        curves[curve].best_upgrade(curve, from, spare, cores, priority)
    };
    let mut queue: BinaryHeap<Upgrade> =
        (0..curves.len()).filter_map(|curve| offer(curve, 0, spare)).collect();
    while let Some(Upgrade { curve, to, .. }) = queue.pop() {
        // Others may have spent the crossbars since it was offered.
        let price = curves[curve].price(reached[curve], to);
        if price <= spare {
            spare -= price;
            reached[curve] = to;
        }
        queue.extend(offer(curve, reached[curve], spare));
    }
    curves.iter().zip(reached).map(|(curve, at)| curve.0[at]).collect()
}

/// One way to run the layers that share some weights.
#[derive(Debug, Clone, Copy)]
pub enum Choice {
    Vectors { time: f64 },
    Crossbars(ReplicatedLayout),
}

/// Choices with ever more crossbars for ever less time. There is at least one.
pub struct TradeoffCurve(Vec<Choice>);

impl Choice {
    pub fn crossbars(&self) -> usize {
        self.on_crossbars().map_or(0, |replicated| replicated.crossbars())
    }

    pub fn time_on(&self, cores: usize) -> f64 {
        match self {
            Self::Vectors { time } => *time,
            Self::Crossbars(replicated) => replicated.time_on(cores),
        }
    }

    pub fn on_crossbars(&self) -> Option<ReplicatedLayout> {
        match self {
            Self::Vectors { .. } => None,
            Self::Crossbars(replicated) => Some(*replicated),
        }
    }
}

impl TradeoffCurve {
    /// Keeps each choice that is noticeably quicker on so many cores than all cheaper ones.
    pub fn new(mut choices: Vec<Choice>, cores: usize) -> Self {
        assert!(!choices.is_empty(), "a layer that fits no core is refused before it is mapped");
        choices.sort_by(|a, b| {
            a.crossbars().cmp(&b.crossbars()).then(a.time_on(cores).total_cmp(&b.time_on(cores)))
        });
        choices
            .dedup_by(|next, kept| next.time_on(cores) > kept.time_on(cores) * (1.0 - LEAST_GAIN));
        Self(choices)
    }

    pub fn cheapest(&self) -> Choice {
        self.0[0]
    }

    /// In crossbars.
    fn price(&self, from: usize, to: usize) -> usize {
        self.0[to].crossbars() - self.0[from].crossbars()
    }

    /// Among those that `spare` crossbars pay for. `curve` is this one's index.
    fn best_upgrade(
        &self,
        curve: usize,
        from: usize,
        spare: usize,
        cores: usize,
        priority: Priority,
    ) -> Option<Upgrade> {
        let time = |at: usize| self.0[at].time_on(cores);
        let mut affordable =
            (from + 1..self.0.len()).take_while(|&to| self.price(from, to) <= spare);
        if priority == Priority::Slowest {
            return affordable.next().map(|to| Upgrade { urgency: time(from), curve, to });
        }
        let power = if priority == Priority::SquaredGain { 2 } else { 1 };
        let gain =
            |to| (time(from).powi(power) - time(to).powi(power)) / self.price(from, to) as f64;
        affordable.map(|to| Upgrade { urgency: gain(to), curve, to }).max()
    }
}

/// A move along one curve. The most urgent is the greatest, and on a tie the earliest curve's.
#[derive(PartialEq)]
struct Upgrade {
    urgency: f64,
    curve: usize,
    to: usize,
}

impl Eq for Upgrade {}

impl Ord for Upgrade {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_place = other.curve.cmp(&self.curve).then(self.to.cmp(&other.to));
        self.urgency.total_cmp(&other.urgency).then(by_place)
    }
}

impl PartialOrd for Upgrade {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spatial::policy::LayoutOption;
    use crate::spatial::{Layout, SliceSize, Unfolding};

    /// From crossbars and times.
    fn curve(points: &[(usize, f64)]) -> TradeoffCurve {
        let layout = Layout {
            unfolding: Unfolding::Rows,
            shift: 1,
            in_core_copies: 1,
            slice: SliceSize { outputs: 1, inputs: 1, rows: 1, columns: 1 },
            folds_bias: false,
        };
        let choice = |&(crossbars, time): &(usize, f64)| {
            let option = LayoutOption { layout, slices: 1, crossbars, widest: crossbars };
            Choice::Crossbars(ReplicatedLayout { option, copies: 1, time, load: 0.0 })
        };
        TradeoffCurve::new(points.iter().map(choice).collect(), 1)
    }

    fn bought(curves: &[&TradeoffCurve], budget: usize, priority: Priority) -> Vec<usize> {
        spend(curves, 1, budget, priority).iter().map(Choice::crossbars).collect()
    }

    #[test]
    fn a_curve_drops_what_costs_more_and_gains_next_to_nothing() {
        let kept = curve(&[(4, 50.0), (1, 100.0), (2, 99.5), (1, 120.0), (8, 60.0)]).0;
        let points = Vec::from_iter(kept.iter().map(|one| (one.crossbars(), one.time_on(1))));
        assert_eq!(points, [(1, 100.0), (4, 50.0)]);
    }

    #[test]
    fn the_priority_decides_who_gets_the_last_crossbar() {
        let slow = curve(&[(1, 100.0), (2, 90.0)]);
        let middling = curve(&[(1, 80.0), (2, 60.0)]);
        let quick = curve(&[(1, 30.0), (2, 5.0)]);
        let all = [&slow, &middling, &quick];
        assert_eq!(bought(&all, 4, Priority::Slowest), [2, 1, 1]);
        assert_eq!(bought(&all, 4, Priority::SquaredGain), [1, 2, 1]);
        assert_eq!(bought(&all, 4, Priority::Gain), [1, 1, 2]);
        assert_eq!(bought(&all, 0, Priority::Gain), [1, 1, 1]);
    }

    #[test]
    fn an_upgrade_skips_a_poor_choice_to_reach_a_good_one() {
        let bent = curve(&[(1, 100.0), (2, 98.0), (3, 20.0)]);
        let even = curve(&[(1, 100.0), (2, 80.0), (3, 60.0)]);
        assert_eq!(bought(&[&even, &bent], 4, Priority::Gain), [1, 3]);
        assert_eq!(bought(&[&even, &bent], 3, Priority::Gain), [2, 1]);
    }
}
