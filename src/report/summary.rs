//! The summary that a compilation prints for people.

use super::data::{Bound, Timing};
use super::efficiency::{Efficiency, zero_energy_text};
use super::experts::Experts;
use super::fidelity::{self, Ranges};
use super::state::State;
use super::{Report, segments};
use crate::graph::WeightWidths;
use pimc_base::text::{bytes, count, counted, duration, energy, one_line, table};
use pimc_bundle::Numerics;

/// A row for each layer, then the totals.
pub fn summary(report: &Report) -> String {
    let rows = report.layers.iter().map(|layer| {
        let figures = [layer.replicas, layer.crossbars, layer.cores.len()].map(|n| n as u64);
        let figures = figures.into_iter().chain([layer.instructions]).map(count);
        let energy = layer.energy_pj.map(energy).unwrap_or_default();
        [layer.name.clone(), layer.op.clone()].into_iter().chain(figures).chain([energy]).collect()
    });
    let header = ["layer", "op", ">copies", ">crossbars", ">cores", ">instructions", ">energy"];
    let lead = report.state.as_ref().map(|state| format!("{}\n\n", state.tokens.text()));
    let mut text = lead.unwrap_or_default() + &table(&header, rows) + "\n";
    if let Some(chain) = report.chain() {
        text += &format!("\n{}\n", segments::turns(&chain));
    }
    for (label, fact) in facts(report) {
        text += &format!("\n{label:<14} {}", one_line(&fact));
    }
    text
}

/// The totals as labelled sentences, shared by the terminal and the HTML page.
pub(crate) fn facts(report: &Report) -> Vec<(&'static str, String)> {
    let mut facts = Vec::from_iter(report.state.iter().flat_map(State::facts));
    facts.extend([
        ("chip", chip(report)),
        ("used", used(report)),
        ("traffic", traffic(report)),
        ("multiply-adds", multiply_adds(report)),
    ]);
    facts.extend(report.experts.iter().map(Experts::fact));
    facts.extend([("on the host", host(report)), ("numerics", numerics(report))]);
    facts.extend(fidelity::facts(report));
    facts.extend([
        ("latency", latency(report)),
        ("interval", interval(report)),
        ("energy", energy_use(report)),
    ]);
    if let Some(chain) = report.chain() {
        facts.extend(segments::facts(&chain));
        facts.push(("verdict", chain.verdict()));
    }
    facts.extend(report.efficiency.iter().flat_map(Efficiency::facts));
    facts
}

/// What to say of `ideal` numerics on a physical chip.
pub(crate) fn ideal_on_physical(bits: u32) -> String {
    let understated = match bits {
        32 => String::new(),
        _ => format!("{bits}-bit sums understate time and energy, and "),
    };
    format!(
        "under ideal numerics, {understated}the chip's converters and faults change no value; for \
         the true figures, leave out --numerics ideal"
    )
}

fn chip(report @ Report { chip, .. }: &Report) -> String {
    let [columns, rows] = chip.mesh;
    let [height, width] = chip.crossbar;
    let limit = if narrower_weights(report).next().is_some() { "up to " } else { "" };
    let cells = match chip.columns_per_weight {
        Some(each) => format!(" ({limit}{} a weight)", counted(each, "cell")),
        None => String::new(),
    };
    format!(
        "{} on a {columns}x{rows} mesh, each with {} of {height}x{width}{cells} and {} of scratchpad",
        counted(chip.cores, "core"),
        counted(chip.crossbars_per_core, "crossbar"),
        bytes(chip.local_bytes),
    )
}

fn used(Report { totals, .. }: &Report) -> String {
    let mut crossbars = counted(totals.crossbars, "crossbar");
    if totals.physical_crossbars > totals.crossbars {
        crossbars += &format!(" ({} physical)", count(totals.physical_crossbars as u64));
    }
    let cores = counted(totals.cores, "core");
    format!("{cores}, {crossbars}, {} instructions", count(totals.instructions))
}

fn traffic(Report { totals, .. }: &Report) -> String {
    let mut text = format!(
        "{} between cores; global memory {} read, {} written",
        bytes(totals.noc_bytes),
        bytes(totals.global_read_bytes),
        bytes(totals.global_write_bytes),
    );
    if totals.spill_bytes > 0 {
        text += &format!(" ({} spilled for lack of scratchpad)", bytes(totals.spill_bytes));
    }
    text
}

fn multiply_adds(Report { multiply_adds: work, .. }: &Report) -> String {
    let total = work.total();
    if total == 0 {
        return "none".into();
    }
    let share = |part: u64| match 100.0 * part as f64 / total as f64 {
        share if share > 0.0 && share < 0.05 => "under 0.1%".to_owned(),
        share => format!("{share:.1}%"),
    };
    format!(
        "{}: {} on crossbars, {} on vector units, {} on the host",
        count(total),
        share(work.crossbar),
        share(work.vector),
        share(work.host),
    )
}

fn host(Report { host, .. }: &Report) -> String {
    let parts: Vec<_> = [(&host.before, "before"), (&host.after, "after")]
        .iter()
        .filter(|(operators, _)| !operators.is_empty())
        .map(|(operators, when)| format!("{} {when} the chip", operators.join(", ")))
        .collect();
    if parts.is_empty() { "nothing".into() } else { parts.join("; ") }
}

fn numerics(report: &Report) -> String {
    match (report.numerics, report.bits) {
        (Numerics::Ideal, 32) => {
            "ideal at 32 bits: an idealisation with exact f32 crossbars".into()
        }
        (Numerics::Ideal, bits) if report.chip.columns_per_weight.is_some() => format!(
            "ideal: an idealisation whose {bits}-bit sums understate time and energy, and which ignores the converters"
        ),
        (Numerics::Ideal, bits) => format!(
            "ideal: an idealisation in which elements cost {bits} bits but carry exact f32 values"
        ),
        (Numerics::Int8, widest) => {
            let narrowest = narrower_weights(report).min().unwrap_or(widest);
            let widths = WeightWidths { narrowest, widest };
            let weights =
                if narrowest < 8 { format!(", with {widths} weights") } else { "".into() };
            let ranges = match report.ranges {
                Some(Ranges::Nominal) => "; its ranges are nominal, for want of samples",
                _ => "",
            };
            format!("int8: bit-true integer arithmetic{weights}{ranges}")
        }
    }
}

fn narrower_weights(report: &Report) -> impl Iterator<Item = u32> {
    report.layers.iter().filter_map(|layer| layer.weight_bits)
}

fn latency(Report { timing, .. }: &Report) -> String {
    let latency = duration(timing.latency_ns);
    match largest_bound(timing) {
        Some(bound) => format!(
            "{latency}, {:.2} times the lower bound of {} ({})",
            timing.bound_ratio,
            duration(bound.latency_ns),
            bound.name,
        ),
        None => latency,
    }
}

fn interval(Report { timing, state, .. }: &Report) -> String {
    if state.is_some() {
        return "the latency, since a step cannot start before the last token is out".into();
    }
    format!("{} between samples", duration(timing.interval_ns))
}

pub(crate) fn largest_bound(timing: &Timing) -> Option<&Bound> {
    timing.bounds.iter().max_by(|a, b| a.latency_ns.total_cmp(&b.latency_ns))
}

fn energy_use(Report { timing, .. }: &Report) -> String {
    let mut text = format!("{} for one sample alone", energy(timing.energy_pj));
    if !timing.zero_energy.is_empty() {
        text += &format!("; {}", zero_energy_text(&timing.zero_energy));
    }
    text
}
