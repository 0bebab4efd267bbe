//! The result of a sweep: its points, their means over the models, and the Pareto fronts.

use super::axes::Combination;
use super::migrate;
use super::pareto::{self, Costs};
use crate::files::{Fingerprint, Versioned};
use crate::options::Objective;
use crate::report::efficiency::Efficiency;
use crate::report::{Metrics, html};
use crate::runner::Metric;
use crate::study::{ChipSource, Status, Summary};
use pimc_base::text::counted;
use pimc_base::{Error, Monitor, Result};
use pimc_bundle::OutputFidelity;
use pimc_target::Chip;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::Path;

/// What stands for the model in the rows of means.
pub(super) const MEAN: &str = "geometric mean";

/// The points of a sweep, or of one shard. As JSON, it is the output of `pimc sweep --json`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sweep {
    format_version: u32,
    /// The models' names as one text, for a title.
    #[serde(rename = "model")]
    title: String,
    /// The models' file names or, if two are alike, their paths.
    pub models: Vec<String>,
    /// The points of all shards together: each model in turn, on the same designs.
    pub total_points: usize,
    #[serde(flatten)]
    pub(super) origin: Origin,
    /// By ascending index.
    pub points: Vec<Point>,
    /// With several models, one for each design on which all were tried.
    #[serde(skip_deserializing)]
    pub means: Vec<Mean>,
}

impl Versioned for Sweep {
    const VERSION: u32 = 2;
    const ORIGIN: &str = "the output of `pimc sweep --json`";

    fn migrate(json: &mut serde_json::Value) {
        migrate::from_format_1(json);
    }
}

/// What tells the shards of one sweep from those of another.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Origin {
    /// Of the settings of all models and designs, with each file's hash in place of its path.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flags_checksum: Option<u32>,
    /// Every file that any shard reads. A stored sweep need not list them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<Fingerprint>,
}

/// What the points of all models share: a chip, and any other values of the axes.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Design {
    /// The preset or file that supplies all other values. `None` for the default chip.
    pub chip: Option<String>,
    /// The bits of a weight, if they are an axis.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weight_bits: Option<u32>,
    /// `None` where the count was left open, and no count fits or the models' counts differ.
    pub cores: Option<usize>,
    /// A crossbar's rows and columns.
    pub xbar: [usize; 2],
    /// The count of crossbars in each core.
    pub xbars_per_core: usize,
    /// The bytes of each core's scratchpad.
    pub local_memory: u64,
    /// What times its messages: `links`, its `own table` or the `mesh rule`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub network: Option<String>,
    /// The count of chips, if it was given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chips: Option<usize>,
    /// The samples in a batch, if they are an axis.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batch: Option<usize>,
    /// The keys of the chip file that were set, each with its value.
    pub set: Vec<(String, String)>,
    /// The dimensions that the sweep varies, each with its size here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dims: Vec<(String, usize)>,
}

/// A model on a design.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Point {
    /// Its place in the whole sweep, from 0.
    pub index: usize,
    /// One of [`Sweep::models`].
    pub model: String,
    /// The design.
    #[serde(flatten)]
    pub design: Design,
    /// The command that compiles it alone, from the folder in which the sweep ran. Empty unless
    /// the sweep came from a command line.
    #[serde(default)]
    pub command: Vec<String>,
    /// What its compile minimised, which its front follows. A stored sweep may not say, and
    /// latency is then assumed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub objective: Option<Objective>,
    /// How it ended.
    pub status: Status,
    /// Why it failed, or is below the floor.
    pub message: Option<String>,
    /// Its costs, if it compiled.
    pub figures: Option<Metrics>,
    /// The rest of its summary, if it compiled.
    pub summary: Option<Summary>,
    /// `None` where the chip gives no areas.
    pub area_mm2: Option<f64>,
    /// Top-1 or top-5 accuracy from 0 to 1, where labels were given.
    pub accuracy: Option<f64>,
    /// What was measured on the samples, if anything was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metric: Option<Metric>,
    /// Its value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<f64>,
    /// It compiles, but its fidelity is below the floor. It is then on no front, and beats no other.
    #[serde(default)]
    pub below_floor: bool,
    /// It is on the front of its model's points.
    pub pareto: bool,
}

/// The geometric mean of all models on one design.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Mean {
    /// The index of each model's point.
    pub points: Vec<usize>,
    /// The design.
    #[serde(flatten)]
    pub design: Design,
    /// What its front follows: the objective of all models or, if theirs differ, latency.
    pub objective: Objective,
    /// `None` unless every model compiles.
    pub costs: Option<Costs>,
    /// Which model does not.
    pub message: Option<String>,
    /// Components that any of the models uses, and to which the chip gives no energy.
    pub zero_energy: Vec<String>,
    /// The fidelity of some model is below the floor, which keeps it off the front.
    pub below_floor: bool,
    /// It is on the front of the means.
    pub pareto: bool,
}

impl Sweep {
    /// The files that the sweep read, each with its hash.
    pub fn files(&self) -> &[Fingerprint] {
        &self.origin.files
    }

    /// The points that are on their model's Pareto front.
    pub fn front(&self) -> impl Iterator<Item = &Point> {
        self.points.iter().filter(|point| point.pareto)
    }

    /// An error if any point failed for another reason than that it does not fit. Its kind is
    /// that of the first such failure.
    pub fn require_results(&self) -> Result<()> {
        let failed = Vec::from_iter(self.points.iter().filter(|point| !is_result(point.status)));
        let Some(first) = failed.first() else { return Ok(()) };
        let count = counted(failed.len(), "point");
        let cause = first.message.as_deref().unwrap_or_default();
        Err(first.status.error(format!("{count} failed; the first: {cause}")))
    }

    /// A self-contained page with a plot and a table.
    pub fn html(&self) -> String {
        html::sweep_page(self).expect("a sweep has only string keys")
    }

    /// Orders the points, takes their means, and marks the fronts.
    pub(super) fn new(
        models: Vec<String>,
        total_points: usize,
        origin: Origin,
        mut points: Vec<Point>,
    ) -> Self {
        points.sort_by_key(|point| point.index);
        for own in points.chunk_by_mut(|a, b| a.model == b.model) {
            let entries = Vec::from_iter(own.iter().map(Point::entry));
            let front = fronts(&entries, common_objective(&*own));
            own.iter_mut().zip(front).for_each(|(point, pareto)| point.pareto = pareto);
        }
        let mut means = Vec::new();
        if models.len() > 1 {
            means = means_by_design(&points, models.len(), total_points / models.len());
        }
        let title = models.join(", ");
        Self { format_version: Self::VERSION, title, models, total_points, origin, points, means }
    }

    /// Reads a stored sweep, which then lacks its means.
    pub(super) fn load(path: &Path, monitor: &Monitor) -> Result<Self> {
        let mut sweep = Self::read_noting_unknown_keys(path, monitor)?;
        sweep.points.iter_mut().for_each(migrate::recover_objective);
        let Some(designs) = sweep.total_points.checked_div(sweep.models.len()) else {
            return Err(Error::io(path, "`models` is empty"));
        };
        let model_at = |index: usize| sweep.models.get(index.checked_div(designs)?);
        match sweep.points.iter().find(|point| model_at(point.index) != Some(&point.model)) {
            None => Ok(sweep),
            Some(Point { index, .. }) => Err(Error::io(
                path,
                format_args!("point {index} does not agree with `models` and `total_points`"),
            )),
        }
    }

    /// The titles of the columns that only this sweep has: its chip keys, and then its dimensions.
    pub(super) fn custom_titles(&self) -> Vec<String> {
        let Some(Point { design, .. }) = self.points.first() else { return Vec::new() };
        let keys = design.set.iter().map(|(key, _)| key.clone());
        // A dimension such as `batch` must not be taken for the standard column of that name.
        let dims = design.dims.iter().map(|(name, _)| {
            if super::csv::has_column(name) { format!("dim {name}") } else { name.clone() }
        });
        keys.chain(dims).collect()
    }
}

/// Whether it says something lasting about the design. That a model does not fit does.
pub(super) fn is_result(status: Status) -> bool {
    matches!(status, Status::Ok | Status::DoesNotFit)
}

/// A design, with its costs if it may be on a front.
type Entry<'a> = (&'a Design, Option<Costs>);

/// That of all the points, and otherwise latency.
pub(super) fn common_objective(points: &[Point]) -> Objective {
    let first = points.first().and_then(|point| point.objective);
    let common = first.filter(|_| points.iter().all(|point| point.objective == first));
    common.unwrap_or(Objective::Latency)
}

/// Whether each is on the front of those with the same dimensions, since a larger model is no rival.
fn fronts(entries: &[Entry], objective: Objective) -> Vec<bool> {
    let mut rivals = BTreeMap::<_, Vec<usize>>::new();
    for (index, (design, _)) in entries.iter().enumerate() {
        rivals.entry(&design.dims).or_default().push(index);
    }
    let mut is_on_front = vec![false; entries.len()];
    for indices in rivals.values() {
        let costs = Vec::from_iter(indices.iter().map(|&index| entries[index].1));
        let front = pareto::front(&costs, objective);
        indices.iter().zip(front).for_each(|(&index, is_on)| is_on_front[index] = is_on);
    }
    is_on_front
}

fn means_by_design(points: &[Point], models: usize, designs: usize) -> Vec<Mean> {
    let mut by_design = BTreeMap::<_, Vec<_>>::new();
    for point in points {
        by_design.entry(point.index % designs).or_default().push(point);
    }
    let whole = by_design.values().filter(|points| points.len() == models);
    let objective = common_objective(points);
    let mut means: Vec<_> = whole.map(|points| Mean::of(points, objective)).collect();
    let entries = Vec::from_iter(means.iter().map(Mean::entry));
    let front = fronts(&entries, objective);
    means.iter_mut().zip(front).for_each(|(mean, pareto)| mean.pareto = pareto);
    means
}

impl Mean {
    fn entry(&self) -> Entry<'_> {
        (&self.design, self.costs.filter(|_| !self.below_floor))
    }

    fn of(points: &[&Point], objective: Objective) -> Self {
        let first = &points[0].design;
        let cores = first.cores.filter(|_| points.iter().all(|p| p.design.cores == first.cores));
        let all: Option<Vec<_>> = points.iter().map(|point| point.costs()).collect();
        let failed = points.iter().find(|point| point.costs().is_none());
        let mut zero_energy = Vec::new();
        for component in points.iter().flat_map(|point| point.zero_energy()) {
            if !zero_energy.contains(component) {
                zero_energy.push(component.clone());
            }
        }
        Self {
            points: points.iter().map(|point| point.index).collect(),
            design: Design { cores, ..first.clone() },
            objective,
            zero_energy,
            costs: all.map(|all| Costs::geometric_mean(&all)),
            message: failed.map(|point| format!("{}: {}", point.model, point.status.label())),
            below_floor: points.iter().any(|point| point.below_floor),
            pareto: false,
        }
    }
}

impl Point {
    fn entry(&self) -> Entry<'_> {
        (&self.design, self.costs().filter(|_| !self.below_floor))
    }

    pub(super) fn weakest_output(&self) -> Option<&OutputFidelity> {
        OutputFidelity::weakest(&self.summary.as_ref()?.fidelity)
    }

    pub(super) fn efficiency(&self) -> Option<&Efficiency> {
        self.summary.as_ref()?.efficiency.as_ref()
    }

    pub(super) fn zero_energy(&self) -> &[String] {
        self.summary.as_ref().map_or(&[], |summary| &summary.zero_energy)
    }

    /// What it is compared by. `None` unless its status is [`Status::Ok`].
    pub fn costs(&self) -> Option<Costs> {
        let figures = self.figures.filter(|_| self.status == Status::Ok)?;
        let efficiency = self.efficiency();
        Some(Costs {
            tops: efficiency.map(|efficiency| efficiency.tops),
            tops_per_w: efficiency.and_then(|efficiency| efficiency.tops_per_w),
            tops_per_mm2: efficiency.and_then(|efficiency| efficiency.tops_per_mm2),
            latency_ns: figures.latency_ns,
            interval_ns: figures.interval_ns,
            energy_pj: figures.energy_pj,
            steady_energy_pj: efficiency.and_then(|efficiency| efficiency.steady_energy_pj),
            power_w: efficiency.and_then(|efficiency| efficiency.power_w),
            area_mm2: self.area_mm2,
            chip_crossbars: self.design.crossbars()?,
            crossbar_cells: self.design.xbar.iter().map(|&side| side as f64).product(),
            accuracy: self.accuracy,
            metric: self.metric,
            value: self.value,
            chip_snr_db: self.weakest_output().map(|weakest| weakest.chip_snr_db),
        })
    }
}

impl Design {
    pub(super) fn new(chip: &Chip, combination: &Combination) -> Self {
        Self {
            chip: combination.chip.base.as_ref().map(ChipSource::name),
            weight_bits: combination.weight_bits,
            cores: chip.cores(),
            xbar: [chip.crossbar_rows(), chip.crossbar_cols()],
            xbars_per_core: chip.crossbars_per_core(),
            local_memory: chip.local_bytes(),
            network: Some(chip.network_name().into()),
            chips: combination.chips,
            batch: combination.batch,
            set: combination.chip.set.clone(),
            dims: combination.dims.clone(),
        }
    }

    /// Those of all its chips, used or not.
    pub(super) fn crossbars(&self) -> Option<f64> {
        Some(self.cores? as f64 * self.xbars_per_core as f64 * self.chips.unwrap_or(1) as f64)
    }

    pub(super) fn xbar_text(&self) -> String {
        let [rows, cols] = self.xbar;
        format!("{rows}x{cols}")
    }

    /// The cells under [`Sweep::custom_titles`].
    pub(super) fn custom_cells(&self) -> impl Iterator<Item = String> {
        let values = self.set.iter().map(|(_, value)| value.clone());
        values.chain(self.dims.iter().map(|(_, size)| size.to_string()))
    }
}
