//! A sweep as flat rows, and those as CSV: a row for each point, and then one for each mean.

use super::result::MEAN;
use super::{Design, Mean, Point, Sweep};
use crate::report::efficiency::Efficiency;
use pimc_base::text::one_line;
use pimc_base::{Error, Result};
use serde_json::{Value, json};

// Scripts may count columns, so new ones go at the end. Those of `--set` come between these two.
const SETTINGS: &str = "model index cores xbar xbars_per_core local_memory";
const RESULTS: &str = "status cores_used crossbars_used instructions latency_ns interval_ns \
    energy_pj bound_ratio chip_crossbars area_mm2 accuracy pareto message chip mesh_columns \
    mesh_rows physical_crossbars noc_bytes global_read_bytes global_write_bytes spill_bytes \
    crossbar_multiply_adds vector_multiply_adds host_multiply_adds host_before host_after \
    numerics bits bound bound_ns zero_energy command network tops tops_per_w tops_per_mm2 \
    cell_utilisation chip_cell_utilisation leakage_pj omitted_leakage_pj arrays_pj dacs_pj adcs_pj \
    crossbar_periphery_pj vector_unit_pj scratchpad_pj mesh_pj control_pj global_memory_pj \
    arrays_mm2 dacs_mm2 adcs_mm2 scratchpad_mm2 mesh_mm2 rest_of_the_cores_mm2 global_memory_mm2 \
    rest_of_the_chip_mm2 chips batch segments programming_ns samples_until_worn programming_pj \
    chip_links_pj weight_bits tokens_per_s state_bytes objective steady_energy_pj power_w \
    ranges integer_snr_db chip_snr_db converters_clipped outputs_clipped below_floor metric value";

pub(super) fn has_column(name: &str) -> bool {
    SETTINGS.split(' ').chain(RESULTS.split(' ')).any(|column| column == name)
}

impl Sweep {
    /// A row for each point, and then one for each mean. It fails only for a stored sweep whose
    /// points set different numbers of keys.
    pub fn csv(&self) -> Result<String> {
        let bytes = self.write_csv().map_err(|cause| Error::Invalid(cause.to_string()))?;
        Ok(String::from_utf8(bytes).expect("only text was written"))
    }

    /// The titles of the columns of [`Self::csv`].
    pub fn columns(&self) -> Vec<String> {
        let titles = |list: &'static str| list.split(' ').map(String::from);
        titles(SETTINGS).chain(self.custom_titles()).chain(titles(RESULTS)).collect()
    }

    /// The rows of [`Self::csv`], whose cells are numbers, booleans, texts or null.
    pub fn rows(&self) -> Vec<Vec<Value>> {
        let typed = |text: String| match serde_json::from_str(&text) {
            Ok(value @ (Value::Number(_) | Value::Bool(_))) => value,
            _ => text.into(),
        };
        self.rows_with(typed)
    }

    /// `custom` makes the cell of a chip key or a dimension from its value as it was given.
    fn rows_with(&self, custom: impl Fn(String) -> Value) -> Vec<Vec<Value>> {
        let points = self.points.iter().map(|point| (&point.design, point_sources(point)));
        let means = self.means.iter().map(|mean| (&mean.design, mean_sources(mean)));
        points.chain(means).map(|(design, sources)| row(design, &sources, &custom)).collect()
    }

    fn write_csv(&self) -> csv::Result<Vec<u8>> {
        let mut csv = csv::Writer::from_writer(Vec::new());
        csv.write_record(self.columns().iter().map(|title| without_formula(title)))?;
        for row in self.rows_with(Value::String) {
            csv.write_record(row.iter().map(|cell| without_formula(&text(cell))))?;
        }
        csv.into_inner().map_err(|error| error.into_error().into())
    }
}

fn point_sources(point: &Point) -> Vec<Value> {
    let own = json!({
        "cores_used": point.figures.map(|figures| figures.cores),
        "crossbars_used": point.figures.map(|figures| figures.crossbars),
        "chip_crossbars": point.design.crossbars(),
        // Only a word with a NUL in it cannot be quoted, and no shell could run that.
        "command": shlex::try_join(point.command.iter().map(String::as_str)).ok(),
    });
    let efficiency = point.efficiency();
    let mut sources =
        vec![own, json!(point), json!(point.figures), json!(point.summary), json!(efficiency)];
    sources.extend(efficiency.map(by_component));
    sources.push(json!(point.weakest_output()));
    sources
}

/// With a key such as `adcs_pj` for each component's energy and area.
fn by_component(efficiency: &Efficiency) -> Value {
    let units =
        [("pj", &efficiency.energy_pj_by_component), ("mm2", &efficiency.area_mm2_by_component)];
    let column = |name: &str, unit| format!("{}_{unit}", name.to_lowercase().replace(' ', "_"));
    let cells = units.into_iter().flat_map(|(unit, parts)| {
        parts.iter().map(move |(name, &part)| (column(name, unit), part))
    });
    cells.collect()
}

fn mean_sources(mean: &Mean) -> Vec<Value> {
    let own = json!({ "model": MEAN, "status": mean.costs.map_or("incomplete", |_| "ok") });
    vec![own, json!(mean), json!(mean.costs)]
}

/// Each column comes from the first of `sources` that has a key of its name.
fn row(design: &Design, sources: &[Value], custom: impl Fn(String) -> Value) -> Vec<Value> {
    let cell = |column| match sources.iter().find_map(|source| source.get(column)) {
        _ if column == "xbar" => design.xbar_text().into(),
        Some(list @ Value::Array(_)) => text(list).into(),
        found => found.cloned().unwrap_or_default(),
    };
    let settings = SETTINGS.split(' ').map(cell);
    let results = RESULTS.split(' ').map(cell);
    settings.chain(design.custom_cells().map(custom)).chain(results).collect()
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
fn without_formula(cell: &str) -> String {
    let cell = one_line(cell);
    let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula && cell.parse::<f64>().is_err() { format!("'{cell}") } else { cell.into_owned() }
}
