//! What design points are compared by, and which of them nothing beats.

use crate::options::Objective;
use crate::runner::Metric;
use serde::Serialize;

/// What points are compared by. The front is that of time, energy, size and accuracy, where the
/// objective says which time and which energy.
#[derive(Debug, Clone, Copy, Default, Serialize)]
#[non_exhaustive]
pub struct Costs {
    /// The time of one sample.
    pub latency_ns: f64,
    /// The steady time between samples that overlap.
    pub interval_ns: f64,
    /// The energy of one sample alone.
    pub energy_pj: f64,
    /// The energy of each sample when they overlap. A stored sweep may lack it and the power.
    pub steady_energy_pj: Option<f64>,
    /// That energy over the interval.
    pub power_w: Option<f64>,
    /// The area of all chips, if they give areas.
    pub area_mm2: Option<f64>,
    /// The crossbars of all chips, used or not.
    pub chip_crossbars: f64,
    /// The cells of one crossbar. A stored sweep has them as `xbar`.
    #[serde(skip)]
    pub crossbar_cells: f64,
    /// Top-1 or top-5 accuracy from 0 to 1, where labels were given.
    pub accuracy: Option<f64>,
    /// What was measured on the samples, if anything was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metric: Option<Metric>,
    /// Its value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<f64>,
    /// The fidelity of the weakest output, where there were samples. Of a mean, the least.
    pub chip_snr_db: Option<f64>,
    /// Tera-operations a second. It and the next two follow from the rest.
    pub tops: Option<f64>,
    /// Tera-operations a second for each watt.
    pub tops_per_w: Option<f64>,
    /// Tera-operations a second for each square millimetre.
    pub tops_per_mm2: Option<f64>,
}

impl Costs {
    /// An area or an accuracy is left out unless all have one.
    pub(super) fn geometric_mean(all: &[Self]) -> Self {
        let of = |value: fn(&Self) -> f64| geometric_mean(all.iter().map(value).collect());
        let of_optional = |value: fn(&Self) -> Option<f64>| {
            all.iter().map(value).collect::<Option<_>>().map(geometric_mean)
        };
        let is_shared = |metric: &Metric| all.iter().all(|costs| costs.metric == Some(*metric));
        let metric = all.first().and_then(|first| first.metric).filter(is_shared);
        Self {
            latency_ns: of(|costs| costs.latency_ns),
            interval_ns: of(|costs| costs.interval_ns),
            energy_pj: of(|costs| costs.energy_pj),
            steady_energy_pj: of_optional(|costs| costs.steady_energy_pj),
            power_w: of_optional(|costs| costs.power_w),
            area_mm2: of_optional(|costs| costs.area_mm2),
            chip_crossbars: of(|costs| costs.chip_crossbars),
            crossbar_cells: of(|costs| costs.crossbar_cells),
            accuracy: of_optional(|costs| costs.accuracy),
            metric,
            value: match metric {
                // Decibels are logarithms already.
                Some(Metric::Snr) => {
                    all.iter().map(|costs| Some(costs.value? / all.len() as f64)).sum()
                }
                _ => metric.and(of_optional(|costs| costs.value)),
            },
            chip_snr_db: all.iter().filter_map(|costs| costs.chip_snr_db).reduce(f64::min),
            tops: of_optional(|costs| costs.tops),
            tops_per_w: of_optional(|costs| costs.tops_per_w),
            tops_per_mm2: of_optional(|costs| costs.tops_per_mm2),
        }
    }

    /// Its metric and that metric's value, unless that is an accuracy.
    pub(super) fn other_score(&self) -> Option<(Metric, f64)> {
        self.metric.zip(self.value).filter(|_| self.accuracy.is_none())
    }

    /// The time and the energy of a sample on a chip that is run as the objective has it.
    fn time_and_energy(&self, objective: Objective) -> [f64; 2] {
        match objective {
            Objective::Latency | Objective::Energy => [self.latency_ns, self.energy_pj],
            Objective::Throughput => {
                [self.interval_ns, self.steady_energy_pj.unwrap_or(self.energy_pj)]
            }
        }
    }

    /// What a table calls the two.
    pub(super) fn name_of_time_and_energy(&self, objective: Objective) -> &'static str {
        match objective {
            Objective::Latency | Objective::Energy => "latency, energy",
            Objective::Throughput if self.steady_energy_pj.is_some() => "interval, steady energy",
            Objective::Throughput => "interval, energy",
        }
    }
}

fn geometric_mean(values: Vec<f64>) -> f64 {
    match values[..] {
        // A chip's size is the same for every model, and should come out unrounded.
        [first, ..] if values.iter().all(|&value| value == first) => first,
        _ => (values.iter().map(|value| value.ln()).sum::<f64>() / values.len() as f64).exp(),
    }
}

/// If not, a chip's size is its count of cells, since an area and a count cannot be compared.
pub(super) fn all_have_areas<'a>(mut all: impl Iterator<Item = &'a Costs>) -> bool {
    all.all(|costs| costs.area_mm2.is_some())
}

/// For each, whether no other is at least as good in every way and better in one.
pub(super) fn front(all: &[Option<Costs>], objective: Objective) -> Vec<bool> {
    let by_area = all_have_areas(all.iter().flatten());
    let less_is_better = |costs: &Costs| {
        let cells = costs.chip_crossbars * costs.crossbar_cells;
        let size = costs.area_mm2.filter(|_| by_area).unwrap_or(cells);
        let [time, energy] = costs.time_and_energy(objective);
        let loss = costs.other_score().map(|(metric, value)| metric.loss(value));
        [time, energy, size, loss.unwrap_or(-costs.accuracy.unwrap_or(0.0))]
    };
    let rivals: Vec<_> = all.iter().flatten().map(less_is_better).collect();
    let beats = |a: &[f64; 4], b: &[f64; 4]| a != b && a.iter().zip(b).all(|(a, b)| a <= b);
    let is_unbeaten = |own: [f64; 4]| !rivals.iter().any(|rival| beats(rival, &own));
    all.iter().map(|own| own.as_ref().map(less_is_better).is_some_and(is_unbeaten)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn costs(latency_ns: f64, energy_pj: f64) -> Costs {
        Costs { latency_ns, energy_pj, ..Costs::default() }
    }

    #[test]
    fn trade_offs_and_ties_stay_on_the_front() {
        let all = [costs(1.0, 9.0), costs(5.0, 5.0), costs(5.0, 5.0), costs(5.0, 6.0)].map(Some);
        assert_eq!(
            front(&[&all[..], &[None]].concat(), Objective::Latency),
            [true, true, true, false, false]
        );
    }

    #[test]
    fn more_accuracy_is_better() {
        let with = |accuracy| Some(Costs { accuracy: Some(accuracy), ..costs(1.0, 1.0) });
        assert_eq!(front(&[with(0.8), with(0.9)], Objective::Latency), [false, true]);
    }
}
