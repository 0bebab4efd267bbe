//! The result of a check, which is also the format of its baseline.

use crate::files::Versioned;
use crate::report::Metrics;
use crate::runner::Metric;
use crate::study::Status;
use pimc_base::text::counted;
use pimc_base::{Error, Result};
use pimc_bundle::OutputFidelity;
use serde::{Deserialize, Serialize};

/// How each model fared. As JSON, it is the output of `pimc check --json`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Check {
    format_version: u32,
    /// In the order in which they were given, and then any that are missing.
    pub models: Vec<ModelResult>,
    /// The models as they were before any comparison with a baseline.
    #[serde(skip)]
    pub(super) measured: Option<Vec<ModelResult>>,
}

impl Versioned for Check {
    const VERSION: u32 = 1;
    const ORIGIN: &str = "a baseline from `pimc check --save-baseline` or `--json`";
}

/// How one model of a [`Check`] fared.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ModelResult {
    /// As it was given, with `/` between folders. Baselines are matched by it.
    pub path: String,
    /// How it ended.
    pub status: Status,
    /// It fails just as it does in the baseline, which does not fail the check.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub known_failure: bool,
    /// Why it failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// Its costs, if it compiled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub figures: Option<Metrics>,
    /// The energy of each sample when they overlap, if it compiled. A stored check that has
    /// figures and lacks this counted energy in another way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub steady_energy_pj: Option<f64>,
    /// That energy over the interval.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub power_w: Option<f64>,
    /// Tera-operations a second for each of those watts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tops_per_w: Option<f64>,
    /// Components in use to which the chip gives no energy.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub zero_energy: Vec<String>,
    /// With calibration samples, what each output keeps of the model's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fidelity: Vec<OutputFidelity>,
    /// The share of conversions that clip on those samples, on a physical chip.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub converters_clipped: Option<f64>,
    /// The share of the outputs' values that do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outputs_clipped: Option<f64>,
    /// Top-1 or top-5 accuracy from 0 to 1, where labels were given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<f64>,
    /// What was measured on the samples, if anything was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metric: Option<Metric>,
    /// Its value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<f64>,
    /// Wall time. A saved baseline leaves it out, so that it changes only when the results do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seconds: Option<f64>,
}

impl Check {
    pub(super) fn new(models: Vec<ModelResult>) -> Self {
        Self { format_version: Self::VERSION, models, measured: None }
    }

    /// The model with this [`ModelResult::path`].
    pub fn find(&self, path: &str) -> Option<&ModelResult> {
        self.models.iter().find(|model| model.path == path)
    }

    /// How many models fail the check.
    pub fn failures(&self) -> usize {
        self.models.iter().filter(|model| model.fails()).count()
    }

    /// An [`Error::Check`] if any model fails.
    pub fn require_pass(&self) -> Result<()> {
        let all = counted(self.models.len(), "model");
        match self.failures() {
            0 => Ok(()),
            failed => Err(Error::Check(format!("{failed} of {all} failed"))),
        }
    }

    /// Whether something was learnt of every model. If not, the check makes a poor baseline.
    pub fn is_complete(&self) -> bool {
        self.models.iter().all(|model| model.status != Status::SystemError)
    }

    /// The text of a baseline file that holds these results: as they were measured, whatever an
    /// earlier baseline said of them.
    pub fn baseline_json(&self) -> String {
        let measured = self.measured.as_ref().unwrap_or(&self.models);
        let timeless = |model: &ModelResult| ModelResult { seconds: None, ..model.clone() };
        let baseline = Self::new(measured.iter().map(timeless).collect());
        serde_json::to_string_pretty(&baseline).expect("a check has only string keys") + "\n"
    }
}

impl ModelResult {
    /// Whether it fails the check.
    pub fn fails(&self) -> bool {
        self.status != Status::Ok && !self.known_failure
    }
}
