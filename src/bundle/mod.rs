//! [`Bundle`]: what a user of the library does with a compiled model.
//!
//! | File | Job |
//! |---|---|
//! | `run` | Executes it on samples, and measures accuracy |
//! | `generate` | Generates tokens with a language model |
//! | `time` | Simulates its latency, interval and energy |
//! | `inspect` | Counts and lists its instructions |
//!
//! `Bundle::verify` needs the model too, and so is in `verify`.

mod generate;
mod inspect;
mod run;
mod time;

pub use generate::{GenerateError, GenerateOptions, Generation};
pub use inspect::CoreProgram;
pub(crate) use run::Trials;
pub use run::{AccuracyOptions, CrossbarModel, RunOptions, RunResult};
pub use time::TimeOptions;

use crate::files::{self, Kind, Output};
use crate::report::diff::{Diff, Side};
use crate::report::html::{self, BundlePage};
use crate::report::{Report, Timeline};
use pimc_base::temporary::Temporary;
use pimc_base::{Error, Monitor, Result};
use std::path::{Path, PathBuf};
use std::sync::Arc;

const HTML_FILE: &str = "report.html";

/// A compiled model on disk: a folder of programs, weights and descriptions.
///
/// Each method reads the files that it needs, and fails with [`Error::Invalid`] if one is missing
/// or damaged. Its notices go to the [`Monitor`] that it is given.
#[derive(Debug, Clone)]
pub struct Bundle {
    dir: PathBuf,
    /// The folder around a temporary bundle, which goes with the last clone.
    _scratch: Option<Arc<Temporary>>,
}

impl Bundle {
    /// The bundle in this folder. Nothing is read yet.
    ///
    /// [`Self::time`], [`Self::census`] and [`Self::program`] also take another compiler's folder
    /// of programs for pimsim-nn.
    pub fn at(dir: impl Into<PathBuf>) -> Self {
        Self { dir: dir.into(), _scratch: None }
    }

    /// A place for a bundle that is removed again with the last clone of this.
    pub(crate) fn temporary() -> Result<Self> {
        let scratch =
            Temporary::scratch_folder().map_err(|cause| Error::io(&std::env::temp_dir(), cause))?;
        Ok(Self { dir: scratch.path().join("bundle"), _scratch: Some(scratch.into()) })
    }

    /// Its folder.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Copies it into the folder `dir`, as a compile would write it there.
    pub fn copy_to(&self, dir: impl AsRef<Path>, monitor: &Monitor) -> Result<Self> {
        let dir = dir.as_ref();
        files::guard_bundle(&[], dir, &[])?;
        let writer = pimc_bundle::Writer::create(dir)?;
        writer.copy_from(&self.dir, monitor)?;
        writer.commit(|| monitor.check())?;
        Ok(Self::at(dir))
    }

    /// What the compiler placed where, and what it costs: `report.json`.
    pub fn report(&self) -> Result<Report> {
        Report::of_bundle(&self.dir)
    }

    /// Times the bundle, and draws its placement and timeline as a self-contained HTML page.
    pub fn html(&self, monitor: &Monitor) -> Result<String> {
        monitor.check()?;
        let placement = BundlePage::of_bundle(&self.dir, monitor)?;
        html::report_page(&placement).map_err(|cause| Error::Internal(cause.to_string()))
    }

    /// Writes [`Self::html`] into the bundle as `report.html`, and gives its path. The page goes
    /// when the bundle is replaced.
    pub fn add_html(&self, monitor: &Monitor) -> Result<PathBuf> {
        let path = self.dir.join(HTML_FILE);
        let page = Output::new("pimc report", &path, Kind::ReportPage);
        files::guard(&[], [&page])?;
        page.save(self.html(monitor)?)?;
        pimc_bundle::record_view(&self.dir, HTML_FILE)
            .map_err(|cause| Error::io(&self.dir, cause))?;
        Ok(path)
    }

    /// Times this bundle and `other`, and compares them layer by layer.
    pub fn diff(&self, other: &Self, monitor: &Monitor) -> Result<Diff> {
        let side = |bundle: &Self| -> Result<Side> {
            monitor.check()?;
            Ok(Side {
                report: bundle.report()?,
                timeline: Timeline::of_bundle(&bundle.dir, monitor)?,
            })
        };
        let (own, other) = rayon::join(|| side(self), || side(other));
        Ok(Diff::between(&own?, &other?))
    }
}
