//! The strategies that the search starts from, and the steps that it takes.

use crate::options::{Lever, Objective, Replication};
use crate::spatial::factors;
use crate::spatial::{self, Candidates, Priority, Strategy};
use pimc_target::{Target, Time};

/// How a stage of a scheduled mapping turned out.
pub struct Stage {
    pub cores: usize,
    /// The longest that one of its cores spends on a sample.
    pub time: Time,
}

/// The strategies that the options allow.
pub struct Space {
    objective: Objective,
    /// The counts of cores worth trying, in ascending order.
    counts: Vec<usize>,
    likely_cores: usize,
    /// About how many the network has work for.
    useful_cores: usize,
    stages: std::ops::RangeInclusive<usize>,
    replicates: bool,
    /// A core that does one thing at a time cannot overlap layers, and so gains little by waves.
    has_serial_cores: bool,
}

impl Space {
    pub fn new(candidates: &Candidates, target: &Target, policy: Replication) -> Self {
        let Candidates { network, options, .. } = *candidates;
        let fewest = candidates.fewest_cores();
        let all = target.core_count();
        let replicates = policy == Replication::Balanced;
        let counts = match policy {
            Replication::None => vec![fewest],
            _ if replicates && !candidates.has_pins() && options.uses(Lever::IdleCores) => {
                core_counts(fewest, all)
            }
            _ => vec![all],
        };
        let useful = match options.objective {
            Objective::Latency => {
                spatial::core_work(network, target)
                    / network.layers.len() as f64
                    / factors::WORK_WORTH_A_CORE
            }
            Objective::Throughput => f64::MAX,
        };
        // Copies need room.
        let wanted = (useful as usize).max(fewest * factors::ROOM_FOR_COPIES_PERCENT / 100);
        let likely_cores =
            counts[counts.partition_point(|&count| count < wanted).min(counts.len() - 1)];

        let with_weights =
            network.layers.iter().filter(|layer| layer.convolution().is_some()).count();
        let most = if replicates { with_weights.min(all / 2).max(1) } else { 1 };
        let stages = match candidates.pinned_stages() {
            Some(pinned) => pinned..=pinned,
            None if options.uses(Lever::CoreSharing) => 1..=most,
            None => most..=most,
        };
        Self {
            counts,
            likely_cores,
            useful_cores: useful as usize,
            objective: options.objective,
            stages,
            replicates,
            has_serial_cores: target.plain_core().rob_size() == 1,
        }
    }

    pub fn likely_cores(&self) -> usize {
        self.likely_cores
    }

    /// For when nothing else has fitted.
    pub fn fallback(&self, candidates: &Candidates) -> Strategy {
        let cores = self.counts[self.counts.len() - 1];
        Strategy {
            cores,
            stages: candidates.pinned_stages().unwrap_or(1),
            ..self.starts().remove(0)
        }
    }

    pub fn starts(&self) -> Vec<Strategy> {
        use Priority::{Leanest, Longest, Quickest, Thriftiest};
        let starts: &[(usize, usize, Priority)] = match self.objective {
            _ if !self.replicates => &[(1, 16, Thriftiest), (1, 4, Thriftiest)],
            Objective::Latency if self.has_serial_cores => {
                &[(1, 1, Quickest), (1, 1, Leanest), (1, 3, Leanest), (1, 16, Thriftiest)]
            }
            Objective::Latency => &[
                (1, 16, Quickest),
                (1, 8, Leanest),
                (1, 24, Longest),
                (1, 16, Thriftiest),
                (1, 1, Quickest),
            ],
            // A long stage has many layers on its cores, so each should leave some to the others.
            Objective::Throughput => &[
                (4, 1, Thriftiest),
                (1, 16, Thriftiest),
                (3, 8, Leanest),
                (5, 1, Thriftiest),
                (2, 8, Leanest),
                (3, 1, Leanest),
                (8, 1, Thriftiest),
                (1, 1, Thriftiest),
            ],
        };
        let start = |&(stages, waves, priority): &(usize, usize, Priority)| Strategy {
            stages: stages.clamp(*self.stages.start(), *self.stages.end()),
            waves,
            priority,
            ..Strategy::plain(self.likely_cores)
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
        let up = |n: usize| n + 1 + n / 3;
        let down = |n: usize| n - 1 - n / 4;
        let mut near = self.resized(from);
        if self.replicates && from.stages > 1 {
            near.extend([rebalanced(1.0), rebalanced(0.5)]);
        }
        near.push(with_waves(from.waves + 1 + from.waves / 2));
        if self.replicates {
            near.extend([
                with_early(0.125),
                with_stages(up(from.stages)),
                with_stages(down(from.stages)),
            ]);
            near.extend(Priority::ALL.map(with_priority));
        }
        near.extend([with_waves(from.waves * 2 / 3), with_early(-0.125)]);
        near.retain(|to| {
            self.stages.contains(&to.stages)
                && (1..=128).contains(&to.waves)
                && (0.0..=0.5).contains(&to.early_share)
        });
        near
    }

    /// Whether the strategy's cores hold many copies of the model and have ample work, and the chip
    /// has no others.
    pub fn is_roomy_and_busy(&self, strategy: &Strategy) -> bool {
        self.replicates
            && strategy.cores >= factors::ROOMY_COPIES * self.counts[0]
            && self.resized(strategy).is_empty()
    }

    /// `from` on the next counts of cores up, and the next down.
    fn resized(&self, from: &Strategy) -> Vec<Strategy> {
        let more = self.counts.iter().filter(|&&count| count > from.cores).take(factors::STEPS_UP);
        let may_be_too_many = factors::CORE_ESTIMATE_ERROR * from.cores > self.useful_cores;
        let fewer = self.counts.iter().rfind(|&&count| count < from.cores);
        more.chain(fewer.filter(|_| may_be_too_many))
            .map(|&cores| Strategy { cores, ..from.clone() })
            .collect()
    }
}

/// Powers of two and the counts halfway between them. Chips of every size try the same ones, so that
/// a larger chip finds what a smaller one has found.
fn core_counts(fewest: usize, all: usize) -> Vec<usize> {
    let next = |&count: &usize| Some(count + (1 << count.ilog2().saturating_sub(1)));
    let steps = std::iter::successors(Some(1), next).take_while(|&count| count < all);
    steps.filter(|&count| count >= fewest).chain([all]).collect()
}
