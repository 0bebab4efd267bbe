//! The result of `pimc sweep`: design points, their means over the models, and the Pareto fronts.

mod costs;
mod merge;
mod sheet;
mod table;

use super::Versioned;
use super::efficiency::Efficiency;
use super::outcome::{Figures, Status, Summary};
use crate::files::Fingerprint;
use costs::Costs;
use pimc_base::{Error, Result};
use pimc_target::Chip;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::Path;

/// What stands for the model in the rows of means.
const MEAN: &str = "geometric mean";

#[derive(Debug, Serialize, Deserialize)]
pub struct Sweep {
    /// 2 only with several models, whose points a reader of format 1 would take for one's.
    format_version: u32,
    /// The models' names as one text.
    model: String,
    #[serde(default)]
    pub models: Vec<String>,
    /// The points of all shards together: each model in turn, on the same chips.
    pub total_points: usize,
    #[serde(flatten)]
    origin: Origin,
    pub points: Vec<Point>,
    /// With several models, one for each chip on which all were tried.
    #[serde(skip_deserializing)]
    means: Vec<Mean>,
}

impl Versioned for Sweep {
    const VERSION: u32 = 2;
    const ORIGIN: &str = "the output of `pimc sweep --json`";
}

/// What tells the shards of one sweep from those of another.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Origin {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flags_checksum: Option<u32>,
    /// Every file that any shard reads. Earlier releases listed none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<Fingerprint>,
}

/// A chip of the sweep.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Design {
    /// The preset or file that supplies all other values. Null without `--chip`.
    pub chip: Option<String>,
    /// Only if `--weight-bits` was given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weight_bits: Option<u32>,
    /// Null where the count was left open, and no count fits or the models' counts differ.
    pub cores: Option<usize>,
    pub xbar: [usize; 2],
    pub xbars_per_core: usize,
    pub local_memory: u64,
    /// What times its messages: `links`, its `own table` or the `mesh rule`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub network: Option<String>,
    /// Only if `--chips` was given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chips: Option<usize>,
    /// Only if `--batch` was given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batch: Option<usize>,
    /// The keys and values of `--set`.
    pub set: Vec<(String, String)>,
    /// The dimensions that the sweep varies, each with its size here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dims: Vec<(String, usize)>,
}

/// A model on a chip.
#[derive(Debug, Serialize, Deserialize)]
pub struct Point {
    /// Its place in the whole sweep, from 0.
    pub index: usize,
    #[serde(default)]
    pub model: String,
    #[serde(flatten)]
    pub design: Design,
    /// The arguments that compile it, from the folder in which the sweep ran.
    #[serde(default)]
    pub command: Vec<String>,
    pub status: Status,
    pub message: Option<String>,
    pub figures: Option<Figures>,
    pub summary: Option<Summary>,
    /// Null where the chip gives no areas.
    pub area_mm2: Option<f64>,
    /// Top-1 accuracy from 0 to 1, where labels were given.
    pub accuracy: Option<f64>,
    /// It is on the front of its model's points.
    pub pareto: bool,
}

/// The geometric mean of all models on a chip.
#[derive(Debug, Serialize)]
struct Mean {
    /// The index of each model's point.
    points: Vec<usize>,
    #[serde(flatten)]
    design: Design,
    /// Null unless every model compiles, and then `message` says which does not.
    costs: Option<Costs>,
    message: Option<String>,
    pareto: bool,
}

impl Sweep {
    /// Orders the points, takes their means, and marks the fronts.
    pub fn new(
        models: Vec<String>,
        total_points: usize,
        origin: Origin,
        mut points: Vec<Point>,
    ) -> Self {
        points.sort_by_key(|point| point.index);
        for own in points.chunk_by_mut(|a, b| a.model == b.model) {
            let front =
                fronts(&Vec::from_iter(own.iter().map(|point| (&point.design, point.costs()))));
            own.iter_mut().zip(front).for_each(|(point, pareto)| point.pareto = pareto);
        }
        let (format_version, means) = match models.len() {
            1 => (1, Vec::new()),
            count => (2, means(&points, count, total_points / count)),
        };
        Self {
            format_version,
            model: models.join(", "),
            models,
            total_points,
            origin,
            points,
            means,
        }
    }

    /// Reads a stored sweep. The first ones named their one model only at the top.
    fn load(path: &Path, notices: &mut Vec<String>) -> Result<Self> {
        let mut sweep = Self::read_noting(path, notices)?;
        if sweep.models.is_empty() {
            sweep.models.push(sweep.model.clone());
            sweep.points.iter_mut().for_each(|point| point.model = sweep.model.clone());
        }
        let chips = sweep.total_points / sweep.models.len();
        let model_at = |index: usize| sweep.models.get(index.checked_div(chips)?);
        match sweep.points.iter().find(|point| model_at(point.index) != Some(&point.model)) {
            None => Ok(sweep),
            Some(Point { index, .. }) => Err(Error::io(
                path,
                format_args!("point {index} does not agree with `models` and `total_points`"),
            )),
        }
    }

    /// The keys of `--set`, and then the dimensions. One such as `batch` is marked as a dimension.
    fn set_keys(&self) -> Vec<String> {
        let Some(Point { design, .. }) = self.points.first() else { return Vec::new() };
        let title = |name: &String| {
            if sheet::has_column(name) { format!("dim {name}") } else { name.clone() }
        };
        design
            .set
            .iter()
            .map(|(key, _)| key.clone())
            .chain(design.dims.iter().map(|(name, _)| title(name)))
            .collect()
    }
}

/// Whether each is on the front of those with the same dimensions, since a larger model is no rival.
fn fronts(entries: &[(&Design, Option<Costs>)]) -> Vec<bool> {
    let mut rivals = BTreeMap::<_, Vec<usize>>::new();
    entries
        .iter()
        .enumerate()
        .for_each(|(place, (design, _))| rivals.entry(&design.dims).or_default().push(place));
    let mut is_on_front = vec![false; entries.len()];
    for places in rivals.values() {
        let front = costs::front(&Vec::from_iter(places.iter().map(|&place| entries[place].1)));
        places.iter().zip(front).for_each(|(&place, is_on)| is_on_front[place] = is_on);
    }
    is_on_front
}

fn means(points: &[Point], models: usize, chips: usize) -> Vec<Mean> {
    let mut by_chip = BTreeMap::<_, Vec<_>>::new();
    for point in points {
        by_chip.entry(point.index % chips).or_default().push(point);
    }
    let whole = by_chip.values().filter(|points| points.len() == models);
    let mut means: Vec<_> = whole.map(|points| Mean::of(points)).collect();
    let front = fronts(&Vec::from_iter(means.iter().map(|mean| (&mean.design, mean.costs))));
    means.iter_mut().zip(front).for_each(|(mean, pareto)| mean.pareto = pareto);
    means
}

impl Mean {
    fn of(points: &[&Point]) -> Self {
        let first = &points[0].design;
        let cores = first.cores.filter(|_| points.iter().all(|p| p.design.cores == first.cores));
        let all: Option<Vec<_>> = points.iter().map(|point| point.costs()).collect();
        let failed = points.iter().find(|point| point.costs().is_none());
        Self {
            points: points.iter().map(|point| point.index).collect(),
            design: Design { cores, ..first.clone() },
            costs: all.map(|all| Costs::geometric_mean(&all)),
            message: failed.map(|point| format!("{}: {}", point.model, point.status.label())),
            pareto: false,
        }
    }
}

impl Point {
    fn efficiency(&self) -> Option<&Efficiency> {
        self.summary.as_ref()?.efficiency.as_ref()
    }

    fn costs(&self) -> Option<Costs> {
        let figures = self.figures.filter(|_| self.status == Status::Ok)?;
        let efficiency = self.efficiency();
        Some(Costs {
            tops: efficiency.map(|efficiency| efficiency.tops),
            tops_per_w: efficiency.and_then(|efficiency| efficiency.tops_per_w),
            tops_per_mm2: efficiency.and_then(|efficiency| efficiency.tops_per_mm2),
            latency_ns: figures.latency_ns,
            interval_ns: figures.interval_ns,
            energy_pj: figures.energy_pj,
            area_mm2: self.area_mm2,
            chip_crossbars: self.design.crossbars()?,
            crossbar_cells: self.design.xbar.iter().map(|&side| side as f64).product(),
            accuracy: self.accuracy,
        })
    }
}

impl Design {
    pub fn of(chip: &Chip, base: Option<String>, set: Vec<(String, String)>) -> Self {
        Self {
            chip: base,
            weight_bits: None,
            cores: chip.cores(),
            xbar: [chip.crossbar_rows(), chip.crossbar_cols()],
            xbars_per_core: chip.crossbars_per_core(),
            local_memory: chip.local_bytes(),
            network: Some(chip.network_name().into()),
            chips: None,
            batch: None,
            set,
            dims: Vec::new(),
        }
    }

    /// Those of all its chips, used or not.
    fn crossbars(&self) -> Option<f64> {
        Some(self.cores? as f64 * self.xbars_per_core as f64 * self.chips.unwrap_or(1) as f64)
    }

    fn xbar_text(&self) -> String {
        let [rows, cols] = self.xbar;
        format!("{rows}x{cols}")
    }

    fn set_values(&self) -> impl Iterator<Item = String> {
        self.set
            .iter()
            .map(|(_, value)| value.clone())
            .chain(self.dims.iter().map(|(_, size)| size.to_string()))
    }
}
