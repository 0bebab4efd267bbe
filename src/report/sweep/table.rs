//! A sweep as text: a table for each model, and one for their mean.

use super::costs::{Costs, all_have_areas};
use super::{Design, MEAN, Mean, Point, Sweep};
use crate::report::outcome::Status;
use pimc_base::text;
use pimc_base::text::{accuracy, bytes, count, duration, energy, one_line, significant, table};

struct Row<'a> {
    design: &'a Design,
    area_mm2: Option<f64>,
    costs: Option<Costs>,
    tokens_per_s: Option<f64>,
    /// A star, or why there are no costs.
    remark: String,
}

/// The columns that not every table has.
#[derive(Clone, Copy)]
struct Shown {
    weight_bits: bool,
    chip: bool,
    /// The points do not all time their messages in one way.
    network: bool,
    chips: bool,
    batch: bool,
    area: bool,
    tokens: bool,
    accuracy: bool,
}

impl Sweep {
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
        let costs = || rows.iter().flat_map(|row| &row.costs);
        let some_have_areas = rows.iter().any(|row| row.area_mm2.is_some());
        let shown = Shown {
            weight_bits: rows.iter().any(|row| row.design.weight_bits.is_some()),
            chip: rows.iter().any(|row| row.design.chip.is_some()),
            network: rows.iter().any(|row| row.design.network != rows[0].design.network),
            chips: rows.iter().any(|row| row.design.chips.is_some()),
            batch: rows.iter().any(|row| row.design.batch.is_some()),
            area: some_have_areas && all_have_areas(costs()),
            tokens: rows.iter().any(|row| row.tokens_per_s.is_some()),
            accuracy: costs().any(|costs| costs.accuracy.is_some()),
        };
        let mut header = Vec::from_iter(shown.chip.then_some("chip"));
        header.extend([">cores", ">xbar", ">xbars/core", ">scratchpad"]);
        header.extend(shown.network.then_some("network"));
        header.extend(shown.chips.then_some(">chips"));
        header.extend(shown.batch.then_some(">batch"));
        let keys = self.set_keys();
        header.extend(keys.iter().map(String::as_str));
        header.extend(shown.weight_bits.then_some(">weight bits"));
        header.push(if shown.area { ">area, mm²" } else { ">crossbars" });
        header.extend(shown.tokens.then_some(">tokens/s"));
        header.extend([">latency", ">interval", ">energy", ">TOPS", ">TOPS/W"]);
        header.extend(shown.area.then_some(">TOPS/mm²"));
        header.extend(shown.accuracy.then_some(">accuracy"));
        header.push("");
        let size = match (shown.area, some_have_areas) {
            (true, _) => "area",
            (false, true) => "crossbar cells (not every chip gives areas)",
            (false, false) => "crossbar cells (the chip gives no areas)",
        };
        format!(
            "{}\n\n* the Pareto front of latency, energy{} and {size}",
            table(&header, rows.iter().map(|row| row.cells(shown))),
            if shown.accuracy { ", accuracy" } else { "" },
        )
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

    fn cells(&self, shown: Shown) -> Vec<String> {
        let Self { design, costs, .. } = self;
        let crossbars = costs.map(|costs| costs.chip_crossbars).or(design.crossbars());
        let size = if shown.area {
            self.area_mm2.map(|area| format!("{area:.2}"))
        } else {
            crossbars.map(|crossbars| count(crossbars.round() as u64))
        };
        let mut cells = Vec::from_iter(shown.chip.then(|| design.chip.clone()));
        cells.push(design.cores.map(|cores| cores.to_string()));
        let per_core = design.xbars_per_core.to_string();
        cells.extend([design.xbar_text(), per_core, bytes(design.local_memory)].map(Some));
        cells.extend(shown.network.then(|| design.network.clone()));
        cells.extend(shown.chips.then(|| design.chips.map(|chips| chips.to_string())));
        cells.extend(shown.batch.then(|| design.batch.map(|batch| batch.to_string())));
        cells.extend(design.set_values().map(Some));
        cells.extend(shown.weight_bits.then(|| design.weight_bits.map(|bits| bits.to_string())));
        cells.push(size);
        cells.extend(shown.tokens.then(|| self.tokens_per_s.map(text::rate)));
        cells.push(costs.map(|costs| duration(costs.latency_ns)));
        cells.push(costs.map(|costs| duration(costs.interval_ns)));
        cells.push(costs.map(|costs| energy(costs.energy_pj)));
        let rate = |of: fn(Costs) -> Option<f64>| costs.and_then(of).map(significant);
        cells.extend([rate(|costs| costs.tops), rate(|costs| costs.tops_per_w)]);
        cells.extend(shown.area.then(|| rate(|costs| costs.tops_per_mm2)));
        cells.extend(shown.accuracy.then(|| costs.and_then(|costs| costs.accuracy).map(accuracy)));
        cells.push(Some(self.remark.clone()));
        cells.into_iter().map(Option::unwrap_or_default).collect()
    }
}

fn star(is_on_front: bool) -> String {
    if is_on_front { "*".into() } else { String::new() }
}
