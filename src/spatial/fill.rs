//! Spending the crossbars of some cores on some layers.

use super::catalogue::{Assignment, FamilyId};
use super::pack::{self, Demand};
use super::replicate::{self, Ladder, Priority, Rung};
use super::variants::Variant;
use super::{LayerId, Planner};
use crate::chip::CoreId;
use crate::options::Replication;
use std::collections::BTreeMap;
use std::ops::Range;

/// Shares of the spare crossbars to spend, tried in turn until the lanes pack well.
const FILLS: [f64; 10] = [1.0, 0.985, 0.96, 0.93, 0.88, 0.8, 0.7, 0.55, 0.35, 0.0];

/// The layers of one family that lie in the stage in hand, and so share crossbars.
pub(super) struct Tenants {
    pub family: FamilyId,
    pub users: Vec<LayerId>,
}

struct Packing {
    time: f64,
    assignments: Vec<Assignment>,
}

impl Planner<'_> {
    /// Spends as many of the crossbars of `cores` on `layers` as will pack.
    pub(super) fn fill(
        &self,
        layers: Range<LayerId>,
        cores: Range<usize>,
        priority: Priority,
    ) -> Option<Vec<Assignment>> {
        let tenants = self.tenants(layers);
        let ladders = self.ladders(&tenants, cores.len(), priority);
        let least: usize = ladders.iter().map(Ladder::least_crossbars).sum();
        let spare = (cores.len() * self.estimator.crossbars_per_core).saturating_sub(least);
        let mut best: Option<Packing> = None;
        for fill in if self.policy == Replication::None { &[0.0][..] } else { &FILLS } {
            let budget = least + (fill * spare as f64) as usize;
            let chosen = replicate::balanced(&ladders, cores.len(), budget, priority);
            let ideal: f64 = chosen.iter().map(|rung| rung.time_on(cores.len())).sum();
            if best.as_ref().is_some_and(|best| best.time <= ideal) {
                break;
            }
            if let Some(packing) = self.pack(&tenants, &chosen, cores.clone(), priority)
                && best.as_ref().is_none_or(|best| packing.time < best.time)
            {
                best = Some(packing);
            }
        }
        best.map(|best| best.assignments)
    }

    pub(super) fn tenants(&self, layers: Range<LayerId>) -> Vec<Tenants> {
        let mut users = BTreeMap::<FamilyId, Vec<LayerId>>::new();
        for id in (layers.start.index()..layers.end.index()).map(LayerId::new) {
            if let Some(family) = self.catalogue.family_of[id] {
                users.entry(family).or_default().push(id);
            }
        }
        users.into_iter().map(|(family, users)| Tenants { family, users }).collect()
    }

    pub(super) fn ladders(&self, all: &[Tenants], cores: usize, priority: Priority) -> Vec<Ladder> {
        all.iter().map(|tenants| self.ladder(tenants, cores, priority)).collect()
    }

    fn ladder(
        &self,
        Tenants { family, users }: &Tenants,
        cores: usize,
        priority: Priority,
    ) -> Ladder {
        let pin = self.catalogue.pin_of(*family);
        let room = pin.cores.as_ref().map_or(cores, Vec::len);
        let uses: f64 = users.iter().map(|&user| self.share_of_lead(user, *family)).sum();
        let may_run = |v: &&Variant| v.lanes() <= room || v.copies == pin.copies.unwrap_or(1);
        let rung = |variant: &Variant| {
            let occupied = variant.lanes().min(room) as f64 / room as f64;
            let weight = if priority == Priority::Leanest { 0.5 + 0.5 * occupied } else { 1.0 };
            Rung::Crossbars(Variant { time: variant.time * uses * weight, ..*variant })
        };
        let on_vectors = self.vector_time(users[0], room).map(|time| Rung::Vectors { time });
        let rungs = self.variants[*family].iter().filter(may_run).map(rung);
        Ladder::new(rungs.chain(on_vectors).collect(), room)
    }

    fn pack(
        &self,
        tenants: &[Tenants],
        chosen: &[Rung],
        cores: Range<usize>,
        priority: Priority,
    ) -> Option<Packing> {
        let demand = |(tenants, rung): (&Tenants, &Rung)| match rung {
            Rung::Crossbars(v) => self.catalogue.demand(tenants.family, &v.single, v.copies),
            Rung::Vectors { .. } => Demand { lanes: vec![], pinned: None },
        };
        let demands: Vec<Demand> = tenants.iter().zip(chosen).map(demand).collect();
        let per_core = self.estimator.crossbars_per_core;
        let evenly = |in_sequence| pack::evenly(&demands, cores.clone(), per_core, in_sequence);
        let placed = (priority == Priority::Leanest)
            .then(|| evenly(true))
            .flatten()
            .or_else(|| evenly(false))?;
        // Lanes of one layer that share a core take turns.
        let time = |(rung, cores): (&Rung, &Vec<CoreId>)| match rung {
            Rung::Crossbars(variant) => variant.time * pack::crowding(cores) as f64,
            Rung::Vectors { time } => *time,
        };
        let time = chosen.iter().zip(&placed).map(time).sum();
        let assignments =
            tenants.iter().zip(chosen).zip(placed).filter_map(|((tenants, rung), cores)| {
                let Variant { single, copies, .. } = rung.variant()?;
                Some(Assignment { users: tenants.users.clone(), single, copies, cores })
            });
        Some(Packing { time, assignments: assignments.collect() })
    }
}
