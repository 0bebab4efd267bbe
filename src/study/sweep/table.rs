//! A sweep as text: a table for each model, and one for their mean.

use super::pareto::all_have_areas;
use super::result::MEAN;
use super::{Costs, Design, Mean, Point, Sweep};
use crate::study::Status;
use pimc_base::text;
use pimc_base::text::{accuracy, bytes, count, duration, energy, one_line, significant, table};

/// A point or a mean.
struct Row<'a> {
    design: &'a Design,
    area_mm2: Option<f64>,
    costs: Option<Costs>,
    tokens_per_s: Option<f64>,
    /// A star, or why there are no costs.
    remark: String,
}

/// A table that is built a column at a time.
struct Columns<'a> {
    rows: &'a [Row<'a>],
    header: Vec<&'a str>,
    cells: Vec<Vec<String>>,
}

impl Sweep {
    /// A table for each model, and one for their mean. A star marks the points on the front.
    pub fn text(&self) -> String {
        if self.models.len() == 1 {
            return self.table(self.points.iter().map(Row::of_point).collect());
        }
        let section = |title: &str, rows| format!("{}\n{}", one_line(title), self.table(rows));
        let by_model = self.points.chunk_by(|a, b| a.model == b.model);
        let mut sections: Vec<_> = by_model
            .map(|own| section(&own[0].model, own.iter().map(Row::of_point).collect()))
            .collect();
        if !self.means.is_empty() {
            sections.push(section(MEAN, self.means.iter().map(Row::of_mean).collect()));
        }
        sections.join("\n\n")
    }

    fn table(&self, rows: Vec<Row>) -> String {
        let some_have_areas = rows.iter().any(|row| row.area_mm2.is_some());
        let by_area = some_have_areas && all_have_areas(rows.iter().flat_map(|row| &row.costs));
        let titles = self.custom_titles();
        let mut columns = Columns::new(&rows);
        columns.add_design(&titles);
        columns.add_costs(by_area);
        let has_accuracy = columns.add_if_any(">accuracy", |row| row.costs?.accuracy.map(accuracy));
        columns.add("", |row| Some(row.remark.clone()));

        let size = if by_area {
            "area"
        } else if some_have_areas {
            "crossbar cells (not every chip gives areas)"
        } else {
            "crossbar cells (the chip gives no areas)"
        };
        format!(
            "{}\n\n* the Pareto front of latency, energy{} and {size}",
            table(&columns.header, columns.cells),
            if has_accuracy { ", accuracy" } else { "" },
        )
    }
}

impl<'a> Columns<'a> {
    fn new(rows: &'a [Row<'a>]) -> Self {
        Self { rows, header: Vec::new(), cells: vec![Vec::new(); rows.len()] }
    }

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

    fn add_costs(&mut self, by_area: bool) {
        if by_area {
            self.add(">area, mm²", |row| Some(format!("{:.2}", row.area_mm2?)));
        } else {
            self.add(">crossbars", |row| Some(count(row.crossbars()?.round() as u64)));
        }
        self.add_if_any(">tokens/s", |row| row.tokens_per_s.map(text::rate));
        self.add(">latency", |row| Some(duration(row.costs?.latency_ns)));
        self.add(">interval", |row| Some(duration(row.costs?.interval_ns)));
        self.add(">energy", |row| Some(energy(row.costs?.energy_pj)));
        self.add(">TOPS", |row| row.costs?.tops.map(significant));
        self.add(">TOPS/W", |row| row.costs?.tops_per_w.map(significant));
        if by_area {
            self.add(">TOPS/mm²", |row| row.costs?.tops_per_mm2.map(significant));
        }
    }

    fn add(&mut self, title: &'a str, cell: impl Fn(&Row) -> Option<String>) {
        self.header.push(title);
        for (cells, row) in self.cells.iter_mut().zip(self.rows) {
            cells.push(cell(row).unwrap_or_default());
        }
    }

    /// Adds the column unless it would be empty, and says whether it did.
    fn add_if_any(&mut self, title: &'a str, cell: impl Fn(&Row) -> Option<String>) -> bool {
        let has_cells = self.rows.iter().any(|row| cell(row).is_some());
        if has_cells {
            self.add(title, cell);
        }
        has_cells
    }
}

impl<'a> Row<'a> {
    fn of_point(point: &'a Point) -> Self {
        let why = point.message.as_deref().and_then(|message| message.lines().next());
        let remark = match point.status {
            Status::Ok => star(point.pareto),
            status => format!("{}: {}", status.label(), why.unwrap_or_default()),
        };
        let tokens_per_s = point.summary.as_ref().and_then(|summary| summary.tokens_per_s);
        Self {
            design: &point.design,
            area_mm2: point.area_mm2,
            costs: point.costs(),
            tokens_per_s,
            remark,
        }
    }

    fn of_mean(mean: &'a Mean) -> Self {
        Self {
            design: &mean.design,
            area_mm2: mean.costs.and_then(|costs| costs.area_mm2),
            costs: mean.costs,
            tokens_per_s: None,
            remark: mean.message.clone().unwrap_or_else(|| star(mean.pareto)),
        }
    }

    fn crossbars(&self) -> Option<f64> {
        self.costs.map(|costs| costs.chip_crossbars).or(self.design.crossbars())
    }
}

fn star(is_on_front: bool) -> String {
    if is_on_front { "*".into() } else { String::new() }
}
