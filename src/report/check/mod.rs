//! The result of `pimc check`, which is also the format of its baseline.

mod junit;

use super::Versioned;
use super::outcome::{Figures, Status, change};
use pimc_base::text::{accuracy, count, duration, energy, one_line, table};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Check {
    pub format_version: u32,
    pub models: Vec<Checked>,
}

impl Versioned for Check {
    const VERSION: u32 = 1;
    const ORIGIN: &str = "a baseline from `pimc check --save-baseline` or `--json`";
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Checked {
    /// As given on the command line, with `/` between folders. Baselines are matched by it.
    pub path: String,
    pub status: Status,
    /// It fails just as it does in the baseline, which does not fail the check.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub known_failure: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub figures: Option<Figures>,
    /// Top-1 accuracy from 0 to 1, where labels were given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<f64>,
    /// Wall time. A saved baseline leaves it out, so that it changes only when the results do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seconds: Option<f64>,
}

/// How much worse than its baseline a model may be.
#[derive(Clone, Copy)]
pub struct Allowance {
    /// Of each figure, in percent.
    pub rise: f64,
    /// Of the accuracy, in percentage points.
    pub drop: f64,
}

/// Shares of labels and typed percentages both round, and a shortfall of this many points is that.
const ROUNDING: f64 = 1e-9;

impl Check {
    pub fn new(models: Vec<Checked>) -> Self {
        Self { format_version: Self::VERSION, models }
    }

    pub fn find(&self, path: &str) -> Option<&Checked> {
        self.models.iter().find(|model| model.path == path)
    }

    pub fn failures(&self) -> usize {
        self.models.iter().filter(|model| model.fails()).count()
    }

    pub fn as_baseline(&self) -> Self {
        let timeless = |model: &Checked| Checked { seconds: None, ..model.clone() };
        Self::new(self.models.iter().map(timeless).collect())
    }

    /// Notices of what only one of the run and the baseline has, and so is not compared.
    pub fn unwatched(&self, baseline: &Self) -> Vec<String> {
        let of_model = |model: &Checked| match baseline.find(&model.path) {
            None => Some("is not in the baseline"),
            Some(old) => match (old.accuracy, model.accuracy, model.status) {
                (Some(_), None, Status::Ok) => Some("has an accuracy only in the baseline"),
                (None, Some(_), _) => Some("has no accuracy in the baseline"),
                _ => None,
            },
        };
        let own = self.models.iter().filter_map(|model| Some((model, of_model(model)?)));
        let gone = self.lacks(baseline).map(|old| (old, "is in the baseline, but not in this run"));
        own.chain(gone).map(|(model, what)| format!("{} {what}", one_line(&model.path))).collect()
    }

    /// Marks the models that are worse than the baseline allows, and those that fail as it does.
    pub fn compare(&mut self, baseline: &Self, allowance: Allowance) {
        for model in &mut self.models {
            let Some(old) = baseline.find(&model.path) else { continue };
            let worse = model.regressions(old, allowance);
            let is_models_fault = !matches!(model.status, Status::Ok | Status::SystemError);
            model.known_failure = is_models_fault && model.status == old.status;
            // A model that is known to be inaccurate may still not get worse.
            let is_watched = match model.status {
                Status::Inaccurate => model.known_failure,
                status => status == Status::Ok,
            };
            if is_watched && !worse.is_empty() {
                (model.status, model.known_failure) = (Status::Regressed, false);
                model.message = Some(worse.join("; "));
            }
        }
    }

    /// Adds a failure for each of the baseline's models that the run lacks.
    pub fn add_missing(&mut self, baseline: &Self) {
        let missing = |old: &Checked| Checked {
            path: old.path.clone(),
            status: Status::Missing,
            message: Some("it has gone; if that is meant, save the baseline again".into()),
            ..Checked::default()
        };
        let missing: Vec<_> = self.lacks(baseline).map(missing).collect();
        self.models.extend(missing);
    }

    fn lacks<'a>(&self, baseline: &'a Self) -> impl Iterator<Item = &'a Checked> {
        let was_there = baseline.models.iter().filter(|old| old.status != Status::Missing);
        was_there.filter(|old| self.find(&old.path).is_none())
    }

    /// The table, then why each model failed.
    pub fn text(&self) -> String {
        let has_accuracy = self.models.iter().any(|model| model.accuracy.is_some());
        let mut header = vec!["model", "status", ">cores", ">crossbars", ">instructions"];
        header.extend([">latency", ">energy"]);
        header.extend(has_accuracy.then_some(">accuracy"));
        header.push(">time");
        let mut text = table(&header, self.models.iter().map(|model| model.row(has_accuracy)));
        for model in &self.models {
            if let Some(message) = &model.message {
                text +=
                    &format!("\n\n{}:\n  {}", one_line(&model.path), message.replace('\n', "\n  "));
            }
        }
        text
    }
}

impl Checked {
    /// Fails a model whose accuracy is below `least` percent.
    pub fn held_to(self, least: Option<f64>) -> Self {
        match self.accuracy.zip(least) {
            Some((share, least)) if 100.0 * share < least - ROUNDING => Self {
                status: Status::Inaccurate,
                message: Some(format!("accuracy is {}, below {least}%", accuracy(share))),
                ..self
            },
            _ => self,
        }
    }

    fn regressions(&self, old: &Self, allowance: Allowance) -> Vec<String> {
        let figures = old.figures.zip(self.figures);
        let mut worse = figures.map_or(Vec::new(), |(old, new)| rises(&old, &new, allowance.rise));
        if let Some((old, new)) = old.accuracy.zip(self.accuracy)
            && 100.0 * (old - new) > allowance.drop + ROUNDING
        {
            worse.push(format!("accuracy fell from {} to {}", accuracy(old), accuracy(new)));
        }
        worse
    }

    fn fails(&self) -> bool {
        self.status != Status::Ok && !self.known_failure
    }

    fn row(&self, with_accuracy: bool) -> Vec<String> {
        let known = if self.known_failure { " (known)" } else { "" };
        let mut row = vec![self.path.clone(), format!("{}{known}", self.status.label())];
        row.extend(self.figures.map_or_else(Default::default, |f| {
            let latency = duration(f.latency_ns);
            let energy = energy(f.energy_pj);
            [count(f.cores), count(f.crossbars), count(f.instructions), latency, energy]
        }));
        row.extend(with_accuracy.then(|| self.accuracy.map(accuracy).unwrap_or_default()));
        row.extend(self.seconds.map(|seconds| format!("{seconds:.1} s")));
        row
    }
}

fn rises(old: &Figures, new: &Figures, percent: f64) -> Vec<String> {
    std::iter::zip(old.each(), new.each())
        .filter(|(old, new)| (new.value - old.value) * 100.0 > old.value * percent)
        .map(|(old, new)| {
            let change = change(old.value, new.value);
            format!("{} rose from {} to {} ({change})", old.name, old.text, new.text)
        })
        .collect()
}
