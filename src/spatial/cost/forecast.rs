//! What some consecutive layers would take if they had some cores to themselves.

use crate::spatial::policy::fill::StageGroup;
use crate::spatial::policy::replicate;
use crate::spatial::policy::replicate::{Choice, Priority};
use crate::spatial::{Head, LayerId, Planner};
use std::ops::Range;

pub struct Forecast {
    /// Without loads and stores.
    pub run_ns: f64,
    /// With every copy.
    pub crossbars: usize,
    /// Of one copy, in which each shifted kernel counts.
    pub weight_bits: u64,
}

impl Planner<'_> {
    /// On the whole chip.
    pub fn forecast(&self, layers: Range<LayerId>, makes_copies: bool) -> Forecast {
        let tenants = self.tenants(layers.clone());
        let cores = self.cores();
        let budget = usize::from(makes_copies) * cores * self.estimator.crossbars_per_core;
        let chosen = self.likely_rungs(&tenants, cores, budget, Priority::Thriftiest);
        let computes =
            |&id: &LayerId| !matches!(self.network[id].head, Head::Load(_) | Head::Store(_));
        let weight_bits = tenants.iter().zip(&chosen).filter_map(|(tenants, rung)| {
            let conv = self.candidates.weight_groups[tenants.group].largest;
            let weights =
                rung.replicated()?.option.layout.shift * conv.fan_in() * conv.layer.shape.c;
            Some(weights as u64 * u64::from(conv.cells(self.estimator.cells).weight_bits()))
        });
        Forecast {
            run_ns: self.one_after_another(&chosen, ids(&layers).filter(computes), cores),
            crossbars: chosen.iter().map(Choice::crossbars).sum(),
            weight_bits: weight_bits.sum(),
        }
    }

    /// On this many cores, with loads and stores.
    pub fn stage_time(&self, layers: &Range<LayerId>, cores: usize, priority: Priority) -> f64 {
        let budget = cores * self.estimator.crossbars_per_core;
        let chosen = self.likely_rungs(&self.tenants(layers.clone()), cores, budget, priority);
        self.one_after_another(&chosen, ids(layers), cores)
    }

    /// As if all lanes would pack.
    fn likely_rungs(
        &self,
        tenants: &[StageGroup],
        cores: usize,
        budget: usize,
        priority: Priority,
    ) -> Vec<Choice> {
        let ladders = self.ladders(tenants, cores, Priority::Thriftiest);
        replicate::balanced(&Vec::from_iter(&ladders), cores, budget, priority)
    }

    /// The time of these rungs, and of those of `layers` that have no crossbars.
    fn one_after_another(
        &self,
        chosen: &[Choice],
        layers: impl Iterator<Item = LayerId>,
        cores: usize,
    ) -> f64 {
        let vector_only = layers.filter(|&id| self.candidates.weight_group_of[id].is_none());
        let on_vectors = vector_only.filter_map(|id| self.vector_time(id, cores));
        chosen.iter().map(|rung| rung.time_on(cores)).chain(on_vectors).sum()
    }
}

fn ids(layers: &Range<LayerId>) -> impl Iterator<Item = LayerId> + use<> {
    (layers.start.index()..layers.end.index()).map(LayerId::new)
}
