//! What some consecutive layers would take if they had the chip to themselves.

use super::replicate::{self, Priority, Rung};
use super::{Head, LayerId, Planner};
use std::ops::Range;

pub struct Forecast {
    /// Without loads and stores.
    pub run_ns: f64,
    /// With every copy.
    pub crossbars: usize,
    /// Of one copy, in which each shifted kernel counts.
    pub weights: usize,
}

impl Planner<'_> {
    pub fn forecast(&self, layers: Range<LayerId>, makes_copies: bool) -> Forecast {
        let (tenants, cores) = (self.tenants(layers.clone()), self.cores());
        let ladders = self.ladders(&tenants, cores, Priority::Thriftiest);
        let budget = usize::from(makes_copies) * cores * self.estimator.crossbars_per_core;
        let chosen =
            replicate::balanced(&Vec::from_iter(&ladders), cores, budget, Priority::Thriftiest);
        let is_vector_work = |&id: &LayerId| {
            self.catalogue.family_of[id].is_none()
                && !matches!(self.network[id].head, Head::Load(_) | Head::Store(_))
        };
        let ids = (layers.start.index()..layers.end.index()).map(LayerId::new);
        let on_vectors = ids.filter(is_vector_work).filter_map(|id| self.vector_time(id, cores));
        let weights = tenants.iter().zip(&chosen).filter_map(|(tenants, rung)| {
            let conv = self.catalogue.families[tenants.family].lead;
            Some(rung.variant()?.single.layout.shift * conv.fan_in() * conv.layer.shape.c)
        });
        Forecast {
            run_ns: chosen.iter().map(|rung| rung.time_on(cores)).chain(on_vectors).sum(),
            crossbars: chosen.iter().map(Rung::crossbars).sum(),
            weights: weights.sum(),
        }
    }
}
