//! Spending the crossbars of some cores on some layers.

use super::replicate::{self, Choice, Priority, TradeoffCurve};
use crate::options::Replication;
use crate::spatial::cost::factors;
use crate::spatial::layout::candidates::{Assignment, WeightGroupId};
use crate::spatial::layout::replicated::ReplicatedLayout;
use crate::spatial::place::loads::Loads;
use crate::spatial::place::pack;
use crate::spatial::place::pack::Demand;
use crate::spatial::{LayerId, Planner, distinct};
use pimc_target::CoreId;
use std::collections::BTreeMap;
use std::ops::Range;

/// The layers of one weight group that lie in the stage in hand, and so share crossbars.
pub struct StageGroup {
    pub group: WeightGroupId,
    pub users: Vec<LayerId>,
}

#[derive(Clone, Copy, PartialEq)]
enum Widths {
    Any,
    /// Lanes that divide a core evenly leave no holes, so they pack where others fail.
    Tidy,
}

struct Packing {
    time: f64,
    assignments: Vec<Assignment>,
}

impl Planner<'_> {
    /// Spends as many of the crossbars of `cores` on `layers` as will pack.
    pub fn fill(
        &self,
        layers: Range<LayerId>,
        cores: Range<usize>,
        priority: Priority,
    ) -> Option<Vec<Assignment>> {
        let tenants = self.tenants(layers);
        [Widths::Any, Widths::Tidy].into_iter().find_map(|widths| {
            let ladder = |tenants| self.ladder(tenants, cores.len(), priority, widths);
            self.climb(
                &tenants,
                &tenants.iter().map(ladder).collect::<Vec<_>>(),
                cores.clone(),
                priority,
            )
        })
    }

    fn climb(
        &self,
        tenants: &[StageGroup],
        ladders: &[TradeoffCurve],
        cores: Range<usize>,
        priority: Priority,
    ) -> Option<Vec<Assignment>> {
        let mut best: Option<Packing> = None;
        for fill in if self.policy == Replication::None { &[0.0][..] } else { &factors::FILLS } {
            let chosen = self.spend(tenants, ladders, cores.len(), *fill, priority);
            let ideal: f64 = chosen.iter().map(|rung| rung.time_on(cores.len())).sum();
            if best.as_ref().is_some_and(|best| best.time <= ideal) {
                break;
            }
            if let Some(packing) = self.pack(tenants, &chosen, cores.clone(), priority)
                && best.as_ref().is_none_or(|best| packing.time < best.time)
            {
                best = Some(packing);
            }
        }
        best.map(|best| best.assignments)
    }

    /// A rung of each ladder, for a `share` of the spare crossbars. Layers that are pinned to the
    /// same cores share out what those have, and the others what is left.
    fn spend(
        &self,
        tenants: &[StageGroup],
        ladders: &[TradeoffCurve],
        cores: usize,
        share: f64,
        priority: Priority,
    ) -> Vec<Choice> {
        let per_core = self.estimator.crossbars_per_core;
        let mut pools = BTreeMap::<Option<Vec<CoreId>>, Vec<usize>>::new();
        for (index, one) in tenants.iter().enumerate() {
            let pinned = self.candidates.pin_of(one.group).cores.as_deref().map(distinct);
            pools.entry(pinned).or_default().push(index);
        }
        let mut chosen: Vec<Choice> = ladders.iter().map(TradeoffCurve::lowest).collect();
        for (pinned, members) in pools.into_iter().rev() {
            let left =
                (cores * per_core).saturating_sub(chosen.iter().map(Choice::crossbars).sum());
            let room = pinned.map_or(cores, |pinned| pinned.len());
            let least: usize = members.iter().map(|&index| chosen[index].crossbars()).sum();
            let spare = (room * per_core).saturating_sub(least).min(left);
            let own: Vec<&TradeoffCurve> = members.iter().map(|&index| &ladders[index]).collect();
            let rungs =
                replicate::balanced(&own, room, least + (share * spare as f64) as usize, priority);
            members.into_iter().zip(rungs).for_each(|(index, rung)| chosen[index] = rung);
        }
        chosen
    }

    pub fn tenants(&self, layers: Range<LayerId>) -> Vec<StageGroup> {
        let mut users = BTreeMap::<WeightGroupId, Vec<LayerId>>::new();
        for id in (layers.start.index()..layers.end.index()).map(LayerId::new) {
            if let Some(group) = self.candidates.weight_group_of[id] {
                users.entry(group).or_default().push(id);
            }
        }
        users.into_iter().map(|(group, users)| StageGroup { group, users }).collect()
    }

    pub fn ladders(
        &self,
        all: &[StageGroup],
        cores: usize,
        priority: Priority,
    ) -> Vec<TradeoffCurve> {
        all.iter().map(|tenants| self.ladder(tenants, cores, priority, Widths::Any)).collect()
    }

    fn ladder(
        &self,
        StageGroup { group, users }: &StageGroup,
        cores: usize,
        priority: Priority,
        widths: Widths,
    ) -> TradeoffCurve {
        let pin = self.candidates.pin_of(*group);
        let room = pin.cores.as_ref().map_or(cores, Vec::len);
        let uses: f64 = users.iter().map(|&user| self.share_of_largest(user, *group)).sum();
        let weight_of_load = if cores < self.cores() {
            factors::WEIGHT_OF_LOAD_IN_A_STAGE
        } else {
            factors::WEIGHT_OF_LOAD
        };
        let may_run =
            |v: &&ReplicatedLayout| v.lanes() <= room || v.copies == pin.copies.unwrap_or(1);
        let rung = |replicated: &ReplicatedLayout| {
            let occupied = replicated.lanes().min(room) as f64 / room as f64;
            let weight = if priority == Priority::Leanest {
                (1.0 - factors::REWARD_FOR_FREE_CORES) + factors::REWARD_FOR_FREE_CORES * occupied
            } else {
                1.0
            };

            let lanes_on_cores = replicated.lanes().next_multiple_of(room) as f64;
            let shared = if priority == Priority::Longest {
                0.0
            } else {
                weight_of_load * replicated.load / lanes_on_cores
            };
            Choice::Crossbars(ReplicatedLayout {
                time: (replicated.time * weight + shared) * uses,
                load: replicated.load * uses,
                ..*replicated
            })
        };
        let on_vectors = self.vector_time(users[0], room).map(|time| Choice::Vectors { time });
        let all = self.replicated_layouts[*group].iter().filter(may_run);
        let least = all.clone().map(ReplicatedLayout::crossbars).min();
        let is_tidy = |v: &&ReplicatedLayout| {
            self.estimator.crossbars_per_core.is_multiple_of(v.option.widest)
        };
        let must_be_tidy = widths == Widths::Tidy
            && all.clone().filter(is_tidy).map(ReplicatedLayout::crossbars).min() == least;
        let rungs = all.filter(|replicated| !must_be_tidy || is_tidy(replicated)).map(rung);
        TradeoffCurve::new(rungs.chain(on_vectors).collect(), room)
    }

    fn pack(
        &self,
        tenants: &[StageGroup],
        chosen: &[Choice],
        cores: Range<usize>,
        priority: Priority,
    ) -> Option<Packing> {
        let placed = self.seat(tenants, chosen, cores, priority)?;
        // Lanes of one layer that share a core take turns.
        let time = |(rung, cores): (&Choice, &Vec<CoreId>)| match rung {
            Choice::Crossbars(replicated) => replicated.time * pack::crowding(cores) as f64,
            Choice::Vectors { time } => *time,
        };
        let time = chosen.iter().zip(&placed).map(time).sum();
        let assignments =
            tenants.iter().zip(chosen).zip(placed).filter_map(|((tenants, rung), cores)| {
                let ReplicatedLayout { option, copies, .. } = rung.replicated()?;
                Some(Assignment { users: tenants.users.clone(), option, copies, cores })
            });
        Some(Packing { time, assignments: assignments.collect() })
    }

    /// The core of each lane of each rung.
    fn seat(
        &self,
        tenants: &[StageGroup],
        chosen: &[Choice],
        cores: Range<usize>,
        priority: Priority,
    ) -> Option<Vec<Vec<CoreId>>> {
        let demand = |(tenants, rung): (&StageGroup, &Choice)| match rung {
            Choice::Crossbars(v) => self.candidates.demand(tenants.group, &v.option, v.copies),
            Choice::Vectors { .. } => Demand { lanes: vec![], pinned: None },
        };
        let demands: Vec<Demand> = tenants.iter().zip(chosen).map(demand).collect();
        let per_core = self.estimator.crossbars_per_core;
        let evenly = |in_sequence| pack::evenly(&demands, cores.clone(), per_core, in_sequence);
        let even = (priority == Priority::Leanest)
            .then(|| evenly(true))
            .flatten()
            .or_else(|| evenly(false))?;
        let loads = Loads::new(&demands, chosen, cores.clone());
        let worth_scattering = factors::LOAD_WORTH_SCATTERING * loads.heaviest(&even);
        let may_help = self.policy == Replication::Balanced && loads.mean() < worth_scattering;
        let spread = may_help.then(|| loads.spread(per_core)).flatten();
        Some(spread.filter(|spread| loads.heaviest(spread) < worth_scattering).unwrap_or(even))
    }
}
