//! The kinds of file that pimc writes, each known by its contents and not by its name.

use pimc_base::{encoding, json};
use serde_json::Value;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

/// The first line of a file of `sweep --resume`.
pub(crate) const JOURNAL_HEADER: &str =
    r#"{"format_version":1,"holds":"finished points of pimc sweep --resume"}"#;

/// Enough to rule out most files, so that a large model is never read whole.
const HEAD_BYTES: u64 = 4096;

/// What an output holds. It may replace only a file of the same kind, or an empty one.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Kind {
    /// An `.npy` or `.npz` file.
    Arrays,
    /// The baseline of a check.
    Baseline,
    /// The finished points from which a sweep resumes.
    Journal,
    /// A check as JUnit XML.
    Junit,
    /// An ONNX model.
    Model,
    /// A bundle's HTML report.
    ReportPage,
    /// A sweep as CSV.
    SweepCsv,
    /// A sweep as an HTML page.
    SweepPage,
    /// A timeline for Perfetto.
    Trace,
}

impl Kind {
    pub(super) fn noun(self) -> &'static str {
        match self {
            Self::Arrays => "a NumPy file",
            Self::Baseline => "a baseline",
            Self::Journal => "a file that this pimc's --resume wrote",
            Self::Junit => "a JUnit report",
            Self::Model => "an ONNX model",
            Self::ReportPage => "a page of `pimc report`",
            Self::SweepCsv => "the CSV of a sweep",
            Self::SweepPage => "the page of a sweep",
            Self::Trace => "a trace",
        }
    }

    /// Whether replacing this regular file loses only an earlier output of the kind, or nothing.
    pub(super) fn may_replace(self, path: &Path) -> io::Result<bool> {
        let mut bytes = Vec::new();
        File::open(path)?.take(HEAD_BYTES).read_to_end(&mut bytes)?;
        if bytes.is_empty() {
            return Ok(true);
        }
        let text = encoding::decode_lossy(&bytes).0;
        let head = text.trim_start();
        Ok(match self {
            Self::Arrays => bytes.starts_with(b"\x93NUMPY") || is_npz(File::open(path)?),
            Self::Baseline => head.starts_with('{') && is_baseline(&fs::read(path)?),
            Self::Journal => {
                // Lines are added to it, so it must be in the encoding that they have.
                bytes.starts_with(JOURNAL_HEADER.as_bytes())
                    && text.lines().next() == Some(JOURNAL_HEADER)
            }
            Self::Junit => head.starts_with('<') && head.contains("<testsuite"),
            Self::Model => pimc_onnx::is_model(path),
            Self::ReportPage | Self::SweepPage => {
                head.starts_with('<') && head.contains("<title>pimc") && page(path)? == self
            }
            Self::SweepCsv => head.starts_with("model,index,cores,"),
            Self::Trace => head.starts_with('{') && head.contains("\"traceEvents\""),
        })
    }
}

/// A PyTorch checkpoint is a zip archive too.
fn is_npz(file: File) -> bool {
    let holds_arrays = |mut archive: zip::ZipArchive<File>| {
        (0..archive.len()).all(|index| {
            archive.by_index_raw(index).is_ok_and(|entry| entry.name_raw().ends_with(b".npy"))
        })
    };
    zip::ZipArchive::new(file).is_ok_and(holds_arrays)
}

fn is_baseline(bytes: &[u8]) -> bool {
    let is_result = |model: &Value| model["path"].is_string() && model["status"].is_string();
    let file: Value = json::parse(bytes).unwrap_or_default();
    file["models"].as_array().is_some_and(|models| models.iter().all(is_result))
}

/// The two pages differ in the JSON that they hold.
fn page(path: &Path) -> io::Result<Kind> {
    let is_of_sweep = fs::read_to_string(path)?.contains("\"total_points\":");
    Ok(if is_of_sweep { Kind::SweepPage } else { Kind::ReportPage })
}
