//! What the placement page shows of a whole run, and again of each segment.

use crate::report::Report;
use crate::report::busy::Period;
use crate::report::data::Traffic;
use crate::report::summary::facts;
use pimc_sim::timing::{Analysis, CoreBusy};
use serde::Serialize;
use std::cmp::Reverse;

#[derive(Serialize)]
pub struct Scope {
    facts: Vec<(&'static str, String)>,
    /// Its traffic has moved to `links`.
    pub report: Report,
    links: Links,
    latency_ns: f64,
    period: Period,
    /// For each core, its units and the share of the period for which each works.
    busy: Vec<[(&'static str, f64); 4]>,
    /// The critical path's time by cause, largest first.
    causes: Vec<(&'static str, f64)>,
    verdict: String,
}

impl Scope {
    pub fn new(mut report: Report, analysis: &Analysis) -> Self {
        let period = Period::new(analysis, report.objective);
        let busy = |core: &CoreBusy| {
            [
                ("crossbars", core.crossbars),
                ("vector unit", core.vector),
                ("scratchpad port", core.scratchpad),
                ("transfers", core.transfer),
            ]
            .map(|(unit, share)| (unit, period.share(share)))
        };
        let path = &analysis.critical_path;
        Self {
            facts: facts(&report),
            links: Links::new(std::mem::take(&mut report.traffic), usize::MAX),
            report,
            latency_ns: analysis.figures.latency_ns,
            period,
            busy: analysis.cores.iter().map(busy).collect(),
            causes: path.by_cause.iter().map(|share| (share.cause.describe(), share.ns)).collect(),
            verdict: path.verdict.clone(),
        }
    }

    /// From a segment's own report, on a chip whose cores count from `first_core`. Its layers,
    /// tensors and units are left out, since the whole run's report has them.
    pub fn of_segment(mut report: Report, analysis: &Analysis, first_core: usize) -> Self {
        for link in &mut report.traffic {
            *link = link.on_cores_from(first_core);
        }
        let mut scope = Self::new(report, analysis);
        scope.report.layers.clear();
        scope.report.tensors.clear();
        for core in &mut scope.report.cores {
            core.id += first_core;
            core.units.clear();
        }
        scope
    }
}

/// The traffic between pairs of cores: its totals, and the pairs that carry most.
#[derive(Serialize)]
pub struct Links {
    count: usize,
    bytes: u64,
    /// By descending bytes.
    heaviest: Vec<PackedLink>,
}

/// A large chip has hundreds of thousands, so they go without keys. data.js names their parts again.
#[derive(Serialize)]
struct PackedLink(usize, usize, u64);

impl Links {
    pub fn new(mut links: Vec<Traffic>, kept: usize) -> Self {
        links.sort_by_key(|link| Reverse(link.bytes));
        let packed = links.iter().map(|link| PackedLink(link.from, link.to, link.bytes));
        Self {
            count: links.len(),
            bytes: links.iter().fold(0, |sum, link| link.bytes.saturating_add(sum)),
            heaviest: packed.take(kept).collect(),
        }
    }
}
