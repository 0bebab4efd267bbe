//! A sweep as CSV: a row for each point, and then one for each mean.

use super::{Design, MEAN, Mean, Point, Sweep};
use crate::report::text::one_line;
use serde_json::{Value, json};

// Scripts may count columns, so new ones go at the end. Those of `--set` come between these two.
const SETTINGS: &str = "model index cores xbar xbars_per_core local_memory";
const RESULTS: &str = "status cores_used crossbars_used instructions latency_ns interval_ns \
    energy_pj bound_ratio chip_crossbars area_mm2 accuracy pareto message chip mesh_columns \
    mesh_rows physical_crossbars noc_bytes global_read_bytes global_write_bytes spill_bytes \
    crossbar_multiply_adds vector_multiply_adds host_multiply_adds host_before host_after \
    numerics bits bound bound_ns zero_energy command";

impl Sweep {
    pub fn csv(&self) -> csv::Result<Vec<u8>> {
        let mut csv = csv::Writer::from_writer(Vec::new());
        let header = SETTINGS.split(' ').chain(self.set_keys()).chain(RESULTS.split(' '));
        csv.write_record(header.map(inert))?;
        for row in self.points.iter().map(point_row).chain(self.means.iter().map(mean_row)) {
            csv.write_record(row.iter().map(|cell| inert(cell)))?;
        }
        csv.into_inner().map_err(|error| error.into_error().into())
    }
}

fn point_row(point: &Point) -> Vec<String> {
    let own = json!({
        "cores_used": point.figures.map(|figures| figures.cores),
        "crossbars_used": point.figures.map(|figures| figures.crossbars),
        "chip_crossbars": point.design.crossbars(),
        "command": shlex::try_join(point.command.iter().map(String::as_str)).ok(),
    });
    row(&point.design, &[own, json!(point), json!(point.figures), json!(point.summary)])
}

fn mean_row(mean: &Mean) -> Vec<String> {
    let own = json!({ "model": MEAN, "status": mean.costs.map_or("incomplete", |_| "ok") });
    row(&mean.design, &[own, json!(mean), json!(mean.costs)])
}

/// Each column comes from the first of `sources` that has a key of its name.
fn row(design: &Design, sources: &[Value]) -> Vec<String> {
    let cell = |column| match column {
        "xbar" => design.xbar_text(),
        _ => sources.iter().find_map(|source| source.get(column)).map(text).unwrap_or_default(),
    };
    let (settings, results) = (SETTINGS.split(' ').map(cell), RESULTS.split(' ').map(cell));
    settings.chain(design.set_values()).chain(results).collect()
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join("; "),
        // As Rust writes it: with no exponent, and no `.0` after a whole number.
        _ => value.as_f64().map_or_else(|| value.to_string(), |number| number.to_string()),
    }
}

/// A cell that a spreadsheet shows as it is, and does not run as a formula.
fn inert(cell: &str) -> String {
    let cell = one_line(cell);
    let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula && cell.parse::<f64>().is_err() { format!("'{cell}") } else { cell.into_owned() }
}
