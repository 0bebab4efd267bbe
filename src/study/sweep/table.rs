//! A sweep as text: a table for each model, and one for their mean.

use super::pareto::all_have_areas;
use super::result::{MEAN, common_objective};
use super::{Costs, Design, Mean, Point, Sweep};
use crate::fidelity::clip_rate;
use crate::options::Objective;
use crate::runner::Metric;
use crate::study::Status;
use crate::study::columns::Columns;
use pimc_base::text;
use pimc_base::text::{accuracy, bytes, count, duration, energy, one_line, significant};

const UNTESTED: &str = "fidelity is unknown, so a star may be on a chip whose results are noise; \
    pass --calibrate SAMPLES";

/// A point or a mean.
struct Row<'a> {
    design: &'a Design,
    area_mm2: Option<f64>,
    costs: Option<Costs>,
    tokens_per_s: Option<f64>,
    converters_clipped: Option<f64>,
    /// It is an integer program, and nothing says how good its results are.
    is_untested: bool,
    zero_energy: &'a [String],
    /// A star, or why it can have none.
    remark: String,
}

impl Sweep {
    /// A table for each model, and one for their mean. A star marks the points on the front.
    pub fn text(&self) -> String {
        if self.models.len() == 1 {
            return self.table_of_points(&self.points);
        }
        let section = |title: &str, table: String| format!("{}\n{table}", one_line(title));
        let by_model = self.points.chunk_by(|a, b| a.model == b.model);
        let mut sections: Vec<_> =
            by_model.map(|own| section(&own[0].model, self.table_of_points(own))).collect();
        if let Some(first) = self.means.first() {
            let rows = self.means.iter().map(Row::of_mean).collect();
            sections.push(section(MEAN, self.table(rows, first.objective)));
        }
        sections.join("\n\n")
    }

    fn table_of_points(&self, points: &[Point]) -> String {
        self.table(points.iter().map(Row::of_point).collect(), common_objective(points))
    }

    fn table(&self, rows: Vec<Row>, objective: Objective) -> String {
        let titles = self.custom_titles();
        let mut columns = Columns::new(&rows);
        columns.add_design(&titles);
        columns.add_costs();
        columns.note_front(objective);
        if rows.iter().any(|row| row.is_untested) {
            columns.note(UNTESTED);
        }
        columns.note_zero_energy(|row| row.costs.map(|_| row.zero_energy));
        columns.add("", |row| Some(row.remark.clone()));
        columns.text()
    }
}

impl<'a> Columns<'a, Row<'a>> {
    fn add_design(&mut self, custom_titles: &'a [String]) {
        self.add_if_any("chip", |row| row.design.chip.clone());
        self.add(">cores", |row| Some(row.design.cores?.to_string()));
        self.add(">xbar", |row| Some(row.design.xbar_text()));
        self.add(">xbars/core", |row| Some(row.design.xbars_per_core.to_string()));
        self.add(">scratchpad", |row| Some(bytes(row.design.local_memory)));
        if self.rows.iter().any(|row| row.design.network != self.rows[0].design.network) {
            self.add("network", |row| row.design.network.clone());
        }
        self.add_if_any(">chips", |row| Some(row.design.chips?.to_string()));
        self.add_if_any(">batch", |row| Some(row.design.batch?.to_string()));
        for (index, title) in custom_titles.iter().enumerate() {
            self.add(title, |row| row.design.custom_cells().nth(index));
        }
        self.add_if_any(">weight bits", |row| Some(row.design.weight_bits?.to_string()));
    }

    fn add_costs(&mut self) {
        let by_area = self.compares_areas();
        if by_area {
            self.add(">area, mm²", |row| Some(format!("{:.2}", row.area_mm2?)));
        } else {
            self.add(">crossbars", |row| Some(count(row.crossbars()?.round() as u64)));
        }
        self.add_if_any(">tokens/s", |row| row.tokens_per_s.map(text::rate));
        self.add(">latency", |row| Some(duration(row.costs?.latency_ns)));
        self.add(">interval", |row| Some(duration(row.costs?.interval_ns)));
        self.add(">energy", |row| Some(energy(row.costs?.energy_pj)));
        self.add_if_any(">steady energy", |row| row.costs?.steady_energy_pj.map(energy));
        self.add_if_any(">power", |row| row.costs?.power_w.map(text::power));
        self.add(">TOPS", |row| row.costs?.tops.map(significant));
        self.add(">TOPS/W", |row| row.costs?.tops_per_w.map(significant));
        if by_area {
            self.add(">TOPS/mm²", |row| row.costs?.tops_per_mm2.map(significant));
        }
        self.add_if_any(">SNR, dB", |row| Some(format!("{:.1}", row.costs?.chip_snr_db?)));
        self.add_if_any(">ADCs clip", |row| row.converters_clipped.map(clip_rate));
        self.add_if_any(">accuracy", |row| row.costs?.accuracy.map(accuracy));
        for (metric, title) in Metric::COLUMNS {
            let own = |&(own, _): &(Metric, f64)| own == metric;
            self.add_if_any(title, |row| {
                Some(metric.show(row.costs?.other_score().filter(own)?.1))
            });
        }
    }

    /// Says what the stars mean.
    fn note_front(&mut self, objective: Objective) {
        let costs = self.rows.iter().find_map(|row| row.costs).unwrap_or_default();
        let time_and_energy = costs.name_of_time_and_energy(objective);
        let accuracy = match costs.other_score() {
            Some((metric, _)) => &format!(", {metric}"),
            None => costs.accuracy.map_or("", |_| ", accuracy"),
        };
        let size = if self.compares_areas() {
            "area"
        } else if self.has_any_area() {
            "crossbar cells (not every chip gives areas)"
        } else {
            "crossbar cells (the chip gives no areas)"
        };
        self.note(&format!("* the Pareto front of {time_and_energy}{accuracy} and {size}"));
    }

    fn has_any_area(&self) -> bool {
        self.rows.iter().any(|row| row.area_mm2.is_some())
    }

    fn compares_areas(&self) -> bool {
        self.has_any_area() && all_have_areas(self.rows.iter().flat_map(|row| &row.costs))
    }
}

impl<'a> Row<'a> {
    fn of_point(point: &'a Point) -> Self {
        let why = point.message.as_deref().and_then(|message| message.lines().next());
        let remark = match point.status {
            Status::Ok => verdict(point.pareto, point.below_floor),
            status => format!("{}: {}", status.label(), why.unwrap_or_default()),
        };
        let summary = point.summary.as_ref();
        let lacks_fidelity =
            summary.is_some_and(|own| own.ranges.is_some() && own.fidelity.is_empty());
        Self {
            design: &point.design,
            area_mm2: point.area_mm2,
            costs: point.costs(),
            tokens_per_s: summary.and_then(|summary| summary.tokens_per_s),
            converters_clipped: summary.and_then(|summary| summary.converters_clipped),
            is_untested: lacks_fidelity && point.accuracy.or(point.value).is_none(),
            zero_energy: point.zero_energy(),
            remark,
        }
    }

    fn of_mean(mean: &'a Mean) -> Self {
        Self {
            design: &mean.design,
            area_mm2: mean.costs.and_then(|costs| costs.area_mm2),
            costs: mean.costs,
            tokens_per_s: None,
            converters_clipped: None,
            is_untested: false,
            zero_energy: &mean.zero_energy,
            remark: mean.message.clone().unwrap_or_else(|| verdict(mean.pareto, mean.below_floor)),
        }
    }

    fn crossbars(&self) -> Option<f64> {
        self.costs.map(|costs| costs.chip_crossbars).or(self.design.crossbars())
    }
}

fn verdict(is_on_front: bool, is_below_floor: bool) -> String {
    if is_on_front {
        "*".into()
    } else if is_below_floor {
        "below the floor".into()
    } else {
        String::new()
    }
}
