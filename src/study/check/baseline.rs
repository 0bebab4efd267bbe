//! Judging a check's results: against a baseline, and against a least accuracy.

use super::{Check, CheckModel, CheckOptions, ModelResult};
use crate::files::Versioned;
use crate::report::{Figure, Metrics, change};
use crate::runner::Metric;
use crate::study::Status;
use crate::study::models::portable_name;
use pimc_base::text::{accuracy, counted, energy, one_line};
use pimc_base::{Error, Monitor, Result};
use std::collections::BTreeSet;
use std::path::Path;

/// How much worse than its baseline a model may be. The default allows nothing.
#[derive(Debug, Clone, Copy, Default)]
pub struct Allowance {
    /// How far each of its [`Metrics`], and its steady energy, may rise, in percent.
    pub rise: f64,
    /// How far its accuracy may fall, in percentage points, or its perplexity rise, in percent.
    pub drop: f64,
}

/// An accuracy that falls short by at most this many percentage points does so only by rounding.
const ROUNDING: f64 = 1e-9;

/// Refuses a baseline that would watch none of the models.
pub(super) fn read(file: &Path, models: &[CheckModel], monitor: &Monitor) -> Result<Check> {
    let baseline = Check::read_noting_unknown_keys(file, monitor)?;
    let mut seen = BTreeSet::new();
    if let Some(model) = baseline.models.iter().find(|model| !seen.insert(&model.path)) {
        return Err(Error::io(file, format_args!("it lists {} twice; keep one", model.path)));
    }
    if models.iter().all(|model| baseline.find(&portable_name(&model.path)).is_none()) {
        return Err(Error::Usage(format!(
            "{}: none of these models is in the baseline; name them by the paths that it was \
             saved with, or save it again",
            file.display()
        )));
    }
    Ok(baseline)
}

impl Check {
    /// Notices of what only one of the run and the baseline has, and so is not compared.
    pub(super) fn unwatched(&self, baseline: &Self) -> Vec<String> {
        let of_model = |model: &ModelResult| match baseline.find(&model.path) {
            None => Some("is not in the baseline"),
            Some(old) if old.metric.zip(model.metric).is_some_and(|(old, new)| old != new) => {
                Some("has another metric in the baseline")
            }
            Some(old) => {
                match (old.accuracy.or(old.value), model.accuracy.or(model.value), model.status) {
                    (Some(_), None, Status::Ok) => Some("has an accuracy only in the baseline"),
                    (None, Some(_), _) => Some("has no accuracy in the baseline"),
                    (.., Status::Ok) if model.fidelity.is_empty() && !old.fidelity.is_empty() => {
                        Some("has a fidelity only in the baseline")
                    }
                    _ => None,
                }
            }
        };
        let own = self.models.iter().filter_map(|model| Some((model, of_model(model)?)));
        let gone = self.lacks(baseline).map(|old| (old, "is in the baseline, but not in this run"));
        own.chain(gone).map(|(model, what)| format!("{} {what}", one_line(&model.path))).collect()
    }

    /// A notice if some energies cannot be compared with the baseline's.
    pub(super) fn other_accounting(&self, baseline: &Self) -> Option<String> {
        let stored = self.models.iter().filter_map(|model| baseline.find(&model.path));
        let earlier = stored.filter(|old| old.figures.is_some() && old.steady_energy_pj.is_none());
        let count = earlier.count();
        (count > 0).then(|| {
            format!(
                "the energy of {} is not compared: the baseline is from a pimc that left out some \
                 leakage and took no account of activity; save it again",
                counted(count, "model")
            )
        })
    }

    /// Marks the models that are worse than the baseline allows, and those that fail as it does.
    pub(super) fn compare(&mut self, baseline: &Self, options: &CheckOptions) {
        self.measured = Some(self.models.clone());
        for model in &mut self.models {
            let Some(old) = baseline.find(&model.path) else { continue };
            let is_models_fault = !matches!(model.status, Status::Ok | Status::SystemError);
            model.known_failure = is_models_fault && model.status == old.status;
            // A model that is known to be inaccurate may still not get worse.
            let is_known_inaccurate = model.status == Status::Inaccurate && model.known_failure;
            let is_watched = model.status == Status::Ok || is_known_inaccurate;
            let regressions = model.regressions(old, options);
            if is_watched && !regressions.is_empty() {
                model.status = Status::Regressed;
                model.known_failure = false;
                model.message = Some(regressions.join("; "));
            }
        }
    }

    /// Adds a failure for each of the baseline's models that the run lacks.
    pub(super) fn add_missing(&mut self, baseline: &Self) {
        let missing = |old: &ModelResult| ModelResult {
            path: old.path.clone(),
            status: Status::Missing,
            message: Some("it has gone; if that is meant, save the baseline again".into()),
            ..ModelResult::default()
        };
        let missing: Vec<_> = self.lacks(baseline).map(missing).collect();
        self.models.extend(missing);
    }

    fn lacks<'a>(&self, baseline: &'a Self) -> impl Iterator<Item = &'a ModelResult> {
        let was_there = baseline.models.iter().filter(|old| old.status != Status::Missing);
        was_there.filter(|old| self.find(&old.path).is_none())
    }
}

impl ModelResult {
    /// Fails it if its accuracy was measured, and is below `least` percent.
    pub(super) fn require_accuracy(&mut self, least: f64) {
        if let Some(share) = self.accuracy
            && 100.0 * share < least - ROUNDING
        {
            self.status = Status::Inaccurate;
            self.message = Some(format!("accuracy is {}, below {least}%", accuracy(share)));
        }
    }

    /// `None` if it was scored by another metric, or by none.
    pub(super) fn value_of(&self, metric: Metric) -> Option<f64> {
        self.value.filter(|_| self.metric == Some(metric))
    }

    fn regressions(&self, old: &Self, options: &CheckOptions) -> Vec<String> {
        let allowance = options.allowance;
        let mut regressions = rises(&old.watched(), &self.watched(), allowance.rise);
        let both = |metric| old.value_of(metric).zip(self.value_of(metric));
        if let Some((old, new)) = both(Metric::Perplexity)
            && 100.0 * (new / old - 1.0) > allowance.drop + ROUNDING
        {
            regressions.push(format!("perplexity rose from {old:.3} to {new:.3}"));
        }
        if let Some((old, new)) = both(Metric::Snr)
            && old - new > options.max_snr_drop_db
        {
            regressions.push(format!("the test's SNR fell from {old:.1} dB to {new:.1} dB"));
        }
        // An older baseline names no metric, and has top-1 accuracy.
        if old.metric.unwrap_or_default() == self.metric.unwrap_or_default()
            && let Some((old, new)) = old.accuracy.zip(self.accuracy)
            && 100.0 * (old - new) > allowance.drop + ROUNDING
        {
            regressions.push(format!("accuracy fell from {} to {}", accuracy(old), accuracy(new)));
        }
        for new in &self.fidelity {
            let Some(old) = old.fidelity.iter().find(|old| old.name == new.name) else { continue };
            if old.chip_snr_db - new.chip_snr_db > options.max_snr_drop_db {
                regressions.push(format!(
                    "the fidelity of {} fell from {:.1} dB to {:.1} dB",
                    one_line(&new.name),
                    old.chip_snr_db,
                    new.chip_snr_db
                ));
            }
        }
        regressions
    }

    /// The figures that must not rise. Power is none of them, since a quicker program draws more.
    fn watched(&self) -> Vec<Figure> {
        let mut figures = Vec::from_iter(self.figures.iter().flat_map(Metrics::each));
        match self.steady_energy_pj {
            Some(value) => {
                figures.push(Figure { name: "steady energy", value, text: energy(value) })
            }
            // A rise from an energy that was counted in another way would be no regression.
            None => figures.retain(|figure| figure.name != Metrics::ENERGY),
        }
        figures
    }
}

/// Of the figures that both have.
fn rises(old: &[Figure], new: &[Figure], percent: f64) -> Vec<String> {
    old.iter()
        .filter_map(|old| Some((old, new.iter().find(|new| new.name == old.name)?)))
        .filter(|(old, new)| (new.value - old.value) * 100.0 > old.value * percent)
        .map(|(old, new)| {
            let change = change(old.value, new.value);
            format!("{} rose from {} to {} ({change})", old.name, old.text, new.text)
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check_of(status: Status, accuracy: f64) -> Check {
        let accuracy = Some(accuracy);
        Check::new(vec![ModelResult { path: "m".into(), status, accuracy, ..Default::default() }])
    }

    #[test]
    fn a_known_failure_passes_unless_it_gets_worse() {
        let baseline = check_of(Status::Inaccurate, 0.57);
        let allowance = Allowance { rise: 0.0, drop: 1.0 };
        let options = CheckOptions { allowance, ..CheckOptions::default() };
        for (accuracy, status, failures) in
            [(0.56, Status::Inaccurate, 0), (0.55, Status::Regressed, 1)]
        {
            let mut check = check_of(Status::Inaccurate, accuracy);
            check.compare(&baseline, &options);
            assert_eq!(check.models[0].status, status);
            assert_eq!(check.failures(), failures);
        }
    }

    #[test]
    fn a_fault_of_the_machine_is_never_a_known_failure() {
        let mut check = check_of(Status::SystemError, 1.0);
        check.compare(&check.clone(), &CheckOptions::default());
        assert_eq!(check.failures(), 1);
    }
}
