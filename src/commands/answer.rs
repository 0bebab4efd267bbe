//! The results of commands, each as text and as JSON.

use super::{chips, estimate, inspect, ops, run};
use crate::report::efficiency::peak_text;
use crate::report::summary::summary;
use crate::study::{Check, Sweep};
use crate::{
    Arrays, Bundle, Census, Chip, CoreProgram, Diff, Estimate, Generated, Model, Peak, Report,
    Result, RunResult, Support, TimeReport, Verification,
};
use pimc_base::text::one_line;
use serde::{Serialize, Serializer};
use serde_json::json;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

/// A result of a command. It serializes as `--json` prints it.
#[expect(missing_docs, reason = "each holds the library's result of the same name")]
pub enum Answer {
    Loaded(Arc<Model>),
    Compiled {
        bundle: Bundle,
        report: Box<Report>,
    },
    Estimate(Estimate),
    Verification(Box<Verification>),
    Run(RunResult),
    Generation {
        tokens: Vec<i64>,
        state: Option<Arrays>,
    },
    Generated(Box<Generated>),
    Time {
        report: Box<TimeReport>,
        lists_all: bool,
    },
    Census(Census),
    Program(CoreProgram),
    /// An HTML page that has been written there.
    SavedPage(PathBuf),
    /// One that was not to be saved.
    Page(String),
    Diff {
        diff: Box<Diff>,
        lists_all: bool,
    },
    Sweep {
        sweep: Arc<Sweep>,
        as_csv: bool,
    },
    Check(Arc<Check>),
    Presets(Vec<chips::PresetRow>),
    Chip(Box<Chip>),
    Peak(Box<Peak>),
    Operators(Vec<Support>),
}

impl Answer {
    /// As the command line prints it.
    pub fn text(&self) -> Result<String> {
        Ok(match self {
            Self::Loaded(model) => format!("{model:?}"),
            Self::Compiled { bundle, report } => {
                let folder = bundle.dir().to_string_lossy();
                format!("{}\n{:<14} {}", summary(report), "written to", one_line(&folder))
            }
            Self::Estimate(estimate) => estimate::text(estimate),
            Self::Verification(verification) => verification.to_string(),
            Self::Run(result) => run::text(result),
            Self::Generation { tokens, .. } => {
                Vec::from_iter(tokens.iter().map(i64::to_string)).join(",")
            }
            Self::Generated(generated) => generated.to_string(),
            Self::Time { report, lists_all } => report.to_text(*lists_all),
            Self::Census(census) => inspect::tables(census),
            Self::Program(program) => program.to_string(),
            Self::SavedPage(path) => path.display().to_string(),
            Self::Page(html) => html.clone(),
            Self::Diff { diff, lists_all } => diff.text(*lists_all),
            Self::Sweep { sweep, as_csv: true } => sweep.csv()?,
            Self::Sweep { sweep, .. } => sweep.text(),
            Self::Check(check) => check.text(),
            Self::Presets(rows) => chips::table(rows),
            Self::Chip(chip) => chip.to_json(None),
            Self::Peak(peak) => peak_text(peak),
            Self::Operators(rows) => ops::table(rows),
        })
    }

    /// The error for a study in which something failed. Its results stand all the same.
    pub fn verdict(&self) -> Result<()> {
        match self {
            Self::Sweep { sweep, .. } => sweep.require_results(),
            Self::Check(check) => check.require_pass(),
            _ => Ok(()),
        }
    }
}

impl Serialize for Answer {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Compiled { report, .. } => report.serialize(to),
            Self::Estimate(estimate) => estimate.serialize(to),
            Self::Verification(verification) => verification.serialize(to),
            Self::Run(RunResult { outputs, accuracy, .. }) => {
                let shapes = outputs.iter().map(|(name, array)| (name, &array.shape));
                let shapes = BTreeMap::from_iter(shapes);
                let (metric, value) = accuracy.as_ref().map(|own| (own.metric, own.mean)).unzip();
                json!({ "shapes": shapes, "accuracy": accuracy, "metric": metric, "value": value })
                    .serialize(to)
            }
            Self::Generation { tokens, .. } => json!({ "tokens": tokens }).serialize(to),
            Self::Generated(generated) => generated.serialize(to),
            Self::Time { report, .. } => report.serialize(to),
            Self::Census(census) => census.serialize(to),
            Self::Program(program) => program.serialize(to),
            Self::Diff { diff, .. } => diff.serialize(to),
            Self::Sweep { sweep, .. } => Sweep::serialize(sweep, to),
            Self::Check(check) => Check::serialize(check, to),
            Self::Presets(rows) => rows.serialize(to),
            Self::Peak(peak) => peak.serialize(to),
            Self::Operators(rows) => rows.serialize(to),
            // No `--json` asks for these.
            Self::Loaded(_) | Self::SavedPage(_) | Self::Page(_) | Self::Chip(_) => {
                to.serialize_none()
            }
        }
    }
}
