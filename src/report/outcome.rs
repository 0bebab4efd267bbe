//! How one of many compilations ended, and the figures by which they are compared.

use super::Report;
use super::efficiency::Efficiency;
use super::summary::largest_bound;
use pimc_base::Error;
use pimc_base::text::{count, duration, energy};
use pimc_bundle::Numerics;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Ok,
    /// It compiles, but a figure is worse than the baseline allows.
    Regressed,
    /// It compiles, but the bundle does not compute what the model does.
    Wrong,
    /// It compiles, but its accuracy is below the least that was asked.
    Inaccurate,
    /// It is in the baseline, and was not in the run.
    Missing,
    NeedsOptions,
    Invalid,
    Unsupported,
    DoesNotFit,
    InternalError,
    /// Nothing was learnt of the model: a temporary file failed, or an input changed meanwhile.
    SystemError,
}

impl Status {
    pub fn of(error: &Error) -> Self {
        match error {
            Error::Check(_) => Self::Wrong,
            Error::Usage(_) => Self::NeedsOptions,
            Error::Invalid(_) => Self::Invalid,
            Error::Unsupported(_) => Self::Unsupported,
            Error::DoesNotFit(_) => Self::DoesNotFit,
            _ => Self::InternalError,
        }
    }

    /// An error whose exit status is the one that this status had alone.
    pub fn error(self, text: String) -> Error {
        match self {
            Self::NeedsOptions => Error::Usage(text),
            Self::Invalid | Self::SystemError => Error::Invalid(text),
            Self::Unsupported => Error::Unsupported(text),
            Self::DoesNotFit => Error::past_limit(text),
            _ => Error::Check(text),
        }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Regressed => "regressed",
            Self::Wrong => "wrong",
            Self::Inaccurate => "inaccurate",
            Self::Missing => "missing",
            Self::NeedsOptions => "needs options",
            Self::Invalid => "invalid",
            Self::Unsupported => "unsupported",
            Self::DoesNotFit => "does not fit",
            Self::InternalError => "internal error",
            Self::SystemError => "system error",
        }
    }
}

/// The headline figures of a compilation. For each of them, less is better.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Figures {
    pub cores: u64,
    pub crossbars: u64,
    pub instructions: u64,
    pub latency_ns: f64,
    pub interval_ns: f64,
    pub energy_pj: f64,
    pub bound_ratio: f64,
}

/// One of the [`Figures`].
pub struct Figure {
    pub name: &'static str,
    pub value: f64,
    pub text: String,
}

impl Figures {
    pub fn of(Report { totals, timing, .. }: &Report) -> Self {
        Self {
            cores: totals.cores as u64,
            crossbars: totals.crossbars as u64,
            instructions: totals.instructions,
            latency_ns: timing.latency_ns,
            interval_ns: timing.interval_ns,
            energy_pj: timing.energy_pj,
            bound_ratio: timing.bound_ratio,
        }
    }

    pub fn each(&self) -> [Figure; 7] {
        let whole = |name, value| Figure { name, value: value as f64, text: count(value) };
        let real = |name, value, show: fn(f64) -> String| Figure { name, value, text: show(value) };
        [
            whole("cores", self.cores),
            whole("crossbars", self.crossbars),
            whole("instructions", self.instructions),
            real("latency", self.latency_ns, duration),
            real("interval", self.interval_ns, duration),
            real("energy", self.energy_pj, energy),
            real("bound distance", self.bound_ratio, |ratio| format!("{ratio:.2}x")),
        ]
    }
}

/// What the summary of a compilation shows besides its [`Figures`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub mesh_columns: usize,
    pub mesh_rows: usize,
    pub physical_crossbars: usize,
    pub noc_bytes: u64,
    pub global_read_bytes: u64,
    pub global_write_bytes: u64,
    pub spill_bytes: u64,
    pub crossbar_multiply_adds: u64,
    pub vector_multiply_adds: u64,
    pub host_multiply_adds: u64,
    pub host_before: Vec<String>,
    pub host_after: Vec<String>,
    pub numerics: Numerics,
    pub bits: u32,
    /// The name of the largest lower bound.
    pub bound: Option<String>,
    pub bound_ns: Option<f64>,
    pub zero_energy: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub efficiency: Option<Efficiency>,
    /// These two are only for a model with state.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tokens_per_s: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state_bytes: Option<u64>,
    /// This and the rest are only for a model in segments.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub segments: Option<usize>,
    /// For each sample.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub programming_ns: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub samples_until_worn: Option<f64>,
}

impl Summary {
    pub fn of(report: &Report) -> Self {
        let Report { totals, timing, multiply_adds, host, .. } = report;
        let [mesh_columns, mesh_rows] = report.chip.mesh;
        let bound = largest_bound(timing);
        let pipeline = report.pipeline.as_ref();
        let programming_ns: f64 = report.segments.iter().map(|one| one.turn.program_ns).sum();
        Self {
            mesh_columns,
            mesh_rows,
            physical_crossbars: totals.physical_crossbars,
            noc_bytes: totals.noc_bytes,
            global_read_bytes: totals.global_read_bytes,
            global_write_bytes: totals.global_write_bytes,
            spill_bytes: totals.spill_bytes,
            crossbar_multiply_adds: multiply_adds.crossbar,
            vector_multiply_adds: multiply_adds.vector,
            host_multiply_adds: multiply_adds.host,
            host_before: host.before.clone(),
            host_after: host.after.clone(),
            numerics: report.numerics,
            bits: report.bits,
            bound: bound.map(|bound| bound.name.clone()),
            bound_ns: bound.map(|bound| bound.latency_ns),
            zero_energy: timing.zero_energy.clone(),
            efficiency: report.efficiency.clone(),
            tokens_per_s: report.state.as_ref().map(|state| state.tokens.tokens_per_s),
            state_bytes: report.state.as_ref().map(|state| state.bytes),
            segments: pipeline.map(|_| report.segments.len()),
            programming_ns: pipeline.map(|pipeline| programming_ns / pipeline.batch as f64),
            samples_until_worn: pipeline.and_then(|pipeline| pipeline.samples_until_worn),
        }
    }
}

/// `+12.5%`, or `new` for growth from zero.
pub fn change(before: f64, after: f64) -> String {
    if before == after {
        "same".into()
    } else if before == 0.0 {
        "new".into()
    } else {
        format!("{:+.1}%", 100.0 * (after - before) / before)
    }
}
