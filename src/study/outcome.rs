//! What comes back from a job.

use crate::report::efficiency::Efficiency;
use crate::report::fidelity::Ranges;
use crate::report::summary::largest_bound;
use crate::report::{Metrics, Report};
use crate::runner::Metric;
use pimc_base::{Error, Result};
use pimc_bundle::{Numerics, OutputFidelity};
use serde::{Deserialize, Serialize};

/// All that a [`Job`](super::Job) learnt, up to the step that failed.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outcome {
    /// How it ended.
    pub status: Status,
    /// Why it failed.
    pub message: Option<String>,
    /// It failed in reading the model, as it would on any chip.
    pub unloadable: bool,
    /// Its costs, if it compiled.
    pub figures: Option<Metrics>,
    /// The rest of its summary, if it compiled.
    pub summary: Option<Summary>,
    /// The chip's cores, which are known only now if the count was left open.
    pub chip_cores: Option<usize>,
    /// The area of all its chips, if they give areas.
    pub area_mm2: Option<f64>,
    /// Top-1 or top-5 accuracy from 0 to 1, if that was asked for.
    pub accuracy: Option<f64>,
    /// What was measured on the samples, if anything was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metric: Option<Metric>,
    /// Its value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<f64>,
    /// If an output's fidelity is below the floor, the sentence that says so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub below_floor: Option<String>,
    /// What the user should know.
    pub notices: Vec<String>,
    /// Wall time.
    pub seconds: f64,
}

impl Outcome {
    /// That of a job which learnt nothing, such as one whose worker died.
    pub fn failed(status: Status, message: String) -> Self {
        Self { status, message: Some(message), ..Self::default() }
    }

    pub(super) fn record(&mut self, report: &Report, min_snr_db: Option<f64>) {
        self.below_floor = report.require_fidelity(min_snr_db).err().map(|poor| poor.to_string());
        self.figures = Some(Metrics::of(report));
        self.summary = Some(Summary::of(report));
        self.chip_cores = Some(report.chip.cores);
        self.area_mm2 = report.efficiency.as_ref().and_then(|efficiency| efficiency.area_mm2);
    }
}

/// How a point of a sweep or a model of a check ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// It compiles, and passes all that was asked.
    #[default]
    Ok,
    /// It compiles, but a figure is worse than the baseline allows.
    Regressed,
    /// It compiles, but the bundle does not compute what the model does.
    Wrong,
    /// It compiles, but its accuracy or its fidelity is below the least that was asked.
    Inaccurate,
    /// It is in the baseline, and was not in the run.
    Missing,
    /// The settings are incomplete, or contradict the model.
    NeedsOptions,
    /// A file cannot be read, or is not what it should be.
    Invalid,
    /// The model uses something that pimc does not support.
    Unsupported,
    /// The model does not fit the chip, or is past a stated limit.
    DoesNotFit,
    /// pimc broke one of its own invariants, or its worker died.
    InternalError,
    /// Nothing was learnt of the model: a temporary file failed, or an input changed meanwhile.
    SystemError,
}

impl Status {
    /// A cancellation is no job's status, and stays an error.
    pub(super) fn of(error: &Error) -> Result<Self> {
        Ok(match error {
            Error::Cancelled => return Err(Error::Cancelled),
            Error::Check(_) => Self::Wrong,
            Error::Usage(_) => Self::NeedsOptions,
            Error::Invalid(_) => Self::Invalid,
            Error::Unsupported(_) => Self::Unsupported,
            Error::DoesNotFit(_) => Self::DoesNotFit,
            _ => Self::InternalError,
        })
    }

    /// The error with which a single compile would have ended, as far as its exit status goes.
    pub(super) fn error(self, text: String) -> Error {
        match self {
            Self::NeedsOptions => Error::Usage(text),
            Self::Invalid | Self::SystemError => Error::Invalid(text),
            Self::Unsupported => Error::Unsupported(text),
            Self::DoesNotFit => Error::past_limit(text),
            _ => Error::Check(text),
        }
    }

    /// As a table shows it.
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

/// What the summary of a compilation shows besides its [`Metrics`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    /// The width of the mesh, in cores.
    pub mesh_columns: usize,
    /// Its height.
    pub mesh_rows: usize,
    /// More than [`Metrics::crossbars`] where a logical chip's cells are narrower than a weight.
    pub physical_crossbars: usize,
    /// Bytes sent between cores.
    pub noc_bytes: u64,
    /// Bytes loaded from global memory.
    pub global_read_bytes: u64,
    /// Bytes stored to global memory.
    pub global_write_bytes: u64,
    /// Bytes stored there for lack of scratchpad.
    pub spill_bytes: u64,
    /// The model's multiply-adds that crossbars do.
    pub crossbar_multiply_adds: u64,
    /// Those that vector units do.
    pub vector_multiply_adds: u64,
    /// Those that the host does.
    pub host_multiply_adds: u64,
    /// The operators that run on the host before the chip.
    pub host_before: Vec<String>,
    /// Those that run there after it.
    pub host_after: Vec<String>,
    /// How elements are represented.
    pub numerics: Numerics,
    /// The element width under `ideal`, and that of the widest weights under `int8`.
    pub bits: u32,
    /// The name of the largest lower bound.
    pub bound: Option<String>,
    /// Its latency.
    pub bound_ns: Option<f64>,
    /// Components in use to which the chip gives no energy.
    pub zero_energy: Vec<String>,
    /// Operations for each second, watt and square millimetre.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub efficiency: Option<Efficiency>,
    /// Under `int8`, where the tensors' ranges came from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ranges: Option<Ranges>,
    /// With calibration samples, what each output keeps of the model's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fidelity: Vec<OutputFidelity>,
    /// The share of conversions that clip on those samples, on a physical chip.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub converters_clipped: Option<f64>,
    /// The share of the outputs' values that do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outputs_clipped: Option<f64>,
    /// For a model with state, the steps in a second.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tokens_per_s: Option<f64>,
    /// For a model with state, its size.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state_bytes: Option<u64>,
    /// For a model in segments, their count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub segments: Option<usize>,
    /// For a model in segments, the time of programming crossbars for each sample.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub programming_ns: Option<f64>,
    /// For a model in segments, how many samples the cells endure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub samples_until_worn: Option<f64>,
}

impl Summary {
    fn of(report: &Report) -> Self {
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
            ranges: report.ranges,
            fidelity: report.fidelity.clone(),
            converters_clipped: report.fidelity_run.as_ref().and_then(|run| run.converters_clipped),
            outputs_clipped: report.fidelity_run.as_ref().map(|run| run.outputs_clipped),
            tokens_per_s: report.state.as_ref().map(|state| state.tokens.tokens_per_s),
            state_bytes: report.state.as_ref().map(|state| state.bytes),
            segments: pipeline.map(|_| report.segments.len()),
            programming_ns: pipeline.map(|pipeline| programming_ns / pipeline.batch as f64),
            samples_until_worn: pipeline.and_then(|pipeline| pipeline.samples_until_worn),
        }
    }
}
