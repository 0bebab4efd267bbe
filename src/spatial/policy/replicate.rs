//! The priority queue that turns spare crossbars into copies.

use crate::spatial::cost::factors::LEAST_GAIN;
use crate::spatial::layout::replicated::ReplicatedLayout;
use std::cmp::Ordering;
use std::collections::BinaryHeap;

/// Which layer is served next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Priority {
    /// The one whose time is longest. Best when layers overlap.
    Longest,
    /// The one whose time, squared, falls most for each crossbar. Layers overlap in part, so a long one
    /// counts for more than its time.
    Thriftiest,
    /// The one that saves the most time for each crossbar. Best when layers follow each other.
    Quickest,
    /// The same, with a reward for leaving cores free.
    Leanest,
}

/// One way to run the layers that share some weights.
#[derive(Debug, Clone, Copy)]
pub enum Choice {
    Vectors { time: f64 },
    Crossbars(ReplicatedLayout),
}

/// Rungs with more crossbars for ever less time.
pub struct TradeoffCurve(Vec<Choice>);

impl Priority {
    pub const ALL: [Self; 4] = [Self::Thriftiest, Self::Quickest, Self::Leanest, Self::Longest];
}

impl Choice {
    pub fn crossbars(&self) -> usize {
        self.replicated().map_or(0, |replicated| replicated.crossbars())
    }

    pub fn time_on(&self, cores: usize) -> f64 {
        match self {
            Self::Vectors { time } => *time,
            Self::Crossbars(replicated) => replicated.time_on(cores),
        }
    }

    pub fn replicated(&self) -> Option<ReplicatedLayout> {
        match self {
            Self::Vectors { .. } => None,
            Self::Crossbars(replicated) => Some(*replicated),
        }
    }
}

impl TradeoffCurve {
    /// The rungs that can be worth having on `cores`. There is at least one.
    pub fn new(mut rungs: Vec<Choice>, cores: usize) -> Self {
        rungs.sort_by(|a, b| {
            a.crossbars().cmp(&b.crossbars()).then(a.time_on(cores).total_cmp(&b.time_on(cores)))
        });
        rungs.dedup_by(|next, kept| next.time_on(cores) > kept.time_on(cores) * (1.0 - LEAST_GAIN));
        Self(rungs)
    }

    pub fn lowest(&self) -> Choice {
        self.0[0]
    }
}

/// A step up one ladder. The most urgent is the greatest, and on a tie the earliest ladder's.
#[derive(PartialEq)]
struct Step {
    urgency: f64,
    ladder: usize,
    rung: usize,
}

impl Eq for Step {}

impl Ord for Step {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_place = other.ladder.cmp(&self.ladder).then(self.rung.cmp(&other.rung));
        self.urgency.total_cmp(&other.urgency).then(by_place)
    }
}

impl PartialOrd for Step {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// A rung of each ladder, with at most `budget` crossbars in all unless the lowest rungs need more.
pub fn balanced(
    ladders: &[&TradeoffCurve],
    cores: usize,
    budget: usize,
    priority: Priority,
) -> Vec<Choice> {
    let power = if priority == Priority::Thriftiest { 2 } else { 1 };
    let mut reached = vec![0; ladders.len()];
    let mut spare =
        budget.saturating_sub(ladders.iter().map(|ladder| ladder.lowest().crossbars()).sum());
    let next = |ladder: usize, from: usize, spare: usize| {
        let rungs = &ladders[ladder].0;
        let now = &ladders[ladder].0[from];
        let price = |rung: usize| rungs[rung].crossbars() - now.crossbars();
        let mut within_reach = (from + 1..rungs.len()).take_while(|&rung| price(rung) <= spare);
        let saving = |rung: usize| {
            (now.time_on(cores).powi(power) - rungs[rung].time_on(cores).powi(power))
                / price(rung) as f64
        };
        match priority {
            Priority::Longest => {
                within_reach.next().map(|rung| Step { urgency: now.time_on(cores), ladder, rung })
            }
            Priority::Thriftiest | Priority::Quickest | Priority::Leanest => {
                within_reach.map(|rung| Step { urgency: saving(rung), ladder, rung }).max()
            }
        }
    };
    let mut queue: BinaryHeap<Step> =
        (0..ladders.len()).filter_map(|ladder| next(ladder, 0, spare)).collect();
    while let Some(Step { ladder, rung, .. }) = queue.pop() {
        let rungs = &ladders[ladder].0;
        let price = rungs[rung].crossbars() - rungs[reached[ladder]].crossbars();
        if price <= spare {
            (spare, reached[ladder]) = (spare - price, rung);
        }
        queue.extend(next(ladder, reached[ladder], spare));
    }
    ladders.iter().zip(reached).map(|(ladder, rung)| ladder.0[rung]).collect()
}
