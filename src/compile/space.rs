//! The strategies that the search starts from, and the steps that it takes.

use crate::chip::Time;
use crate::options::{Lever, Objective, Options, Replication};
use crate::spatial::{Planner, Priority, Strategy};

/// How a stage of a scheduled mapping turned out.
pub struct Stage {
    pub cores: usize,
    /// The longest that one of its cores spends on a sample.
    pub time: Time,
}

/// The strategies that the options allow.
pub struct Space {
    objective: Objective,
    stages: std::ops::RangeInclusive<usize>,
    replicates: bool,
}

impl Space {
    pub fn new(Planner { network, chip, policy, .. }: &Planner, options: &Options) -> Self {
        let replicates = *policy == Replication::Balanced;
        let with_weights =
            network.layers.iter().filter(|layer| layer.convolution().is_some()).count();
        let most =
            if replicates { with_weights.min(chip.cores().unwrap_or(1) / 2).max(1) } else { 1 };
        let fewest = if options.uses(Lever::CoreSharing) { 1 } else { most };
        Self { objective: options.objective, stages: fewest..=most, replicates }
    }

    pub fn starts(&self) -> Vec<Strategy> {
        use Priority::{Leanest, Longest, Thriftiest};
        let starts: &[(usize, usize, Priority)] = match self.objective {
            _ if !self.replicates => &[(1, 16, Thriftiest), (1, 4, Thriftiest)],
            Objective::Latency => {
                &[(1, 1, Thriftiest), (1, 3, Leanest), (1, 8, Thriftiest), (1, 4, Longest)]
            }
            Objective::Throughput => &[
                (4, 1, Thriftiest),
                (3, 1, Thriftiest),
                (5, 1, Thriftiest),
                (1, 1, Thriftiest),
                (2, 1, Thriftiest),
                (8, 1, Thriftiest),
            ],
        };
        let start = |&(stages, waves, priority): &(usize, usize, Priority)| Strategy {
            stages: stages.clamp(*self.stages.start(), *self.stages.end()),
            waves,
            priority,
            ..Strategy::default()
        };
        let mut starts: Vec<Strategy> = starts.iter().map(start).collect();
        starts.dedup();
        starts
    }

    /// One change each, the likeliest to help first.
    pub fn neighbours(&self, from: &Strategy, stages: &[Stage]) -> Vec<Strategy> {
        let with_stages = |stages| Strategy { stages, shares: vec![], ..from.clone() };
        let with_waves = |waves| Strategy { waves, ..from.clone() };
        let with_early =
            |change: f64| Strategy { early_share: from.early_share + change, ..from.clone() };
        let with_priority = |priority| Strategy { priority, ..from.clone() };
        // Cores move to the stages that turned out slow.
        let rebalanced = |boldness: f64| {
            let share = |stage: &Stage| stage.cores as f64 * stage.time.ns().powf(boldness);
            Strategy { shares: stages.iter().map(share).collect(), ..from.clone() }
        };
        let (up, down) = (|n: usize| n + 1 + n / 3, |n: usize| n - 1 - n / 4);
        let mut near = Vec::new();
        if self.replicates && from.stages > 1 {
            near.extend([rebalanced(1.0), rebalanced(0.5)]);
        }
        near.push(with_waves(up(from.waves)));
        if self.replicates {
            near.extend([
                with_early(0.125),
                with_stages(up(from.stages)),
                with_stages(down(from.stages)),
            ]);
            near.extend(
                [Priority::Thriftiest, Priority::Leanest, Priority::Longest].map(with_priority),
            );
        }
        near.extend([with_waves(down(from.waves)), with_early(-0.125)]);
        near.retain(|to| {
            self.stages.contains(&to.stages)
                && (1..=128).contains(&to.waves)
                && (0.0..=0.5).contains(&to.early_share)
        });
        near
    }
}
