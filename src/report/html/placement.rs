//! The data of the placement page.

use super::scope::{Links, Scope};
use crate::report::data::Unit;
use crate::report::stages::{Stage, stages};
use crate::report::timeline::{TimedFolder, analyse};
use crate::report::{Report, Timeline, links};
use pimc_base::{Monitor, Result};
use pimc_target::isa::{HEADER_BYTES, RECORD_BYTES};
use serde::Serialize;
use std::path::Path;

/// More lines than this hide the mesh.
const MOST_LINKS_DRAWN: usize = 300;

/// All that a bundle's page draws, as the JSON that its scripts read.
#[derive(Serialize)]
pub struct BundlePage {
    /// The whole run. Its report has lost its units to `units`.
    #[serde(flatten)]
    whole: Scope,
    segments: Vec<Scope>,
    units: Vec<Vec<PackedUnit>>,
    /// For each layer, as many links as can be drawn. Empty without debug information.
    layer_links: Vec<Links>,
    most_links_drawn: usize,
    timing: Timeline,
    stages: Vec<Stage>,
    header_bytes: usize,
    record_bytes: usize,
}

impl BundlePage {
    pub fn of_bundle(dir: &Path, monitor: &Monitor) -> Result<Self> {
        let report = Report::of_bundle(dir)?;
        let mut layer_links = Vec::new();
        let mut found_stages = Vec::new();
        let mut segments = Vec::new();
        let analysis =
            analyse(dir, monitor, |TimedFolder { dir, chip, programs, debug, analysis }| {
                let first_core = chip * programs.cores.len();
                for own in debug.iter().flat_map(|debug| links::by_layer(programs, debug)) {
                    let own = own.iter().map(|link| link.on_cores_from(first_core));
                    layer_links.push(Links::new(own.collect(), MOST_LINKS_DRAWN));
                }
                // A segment's stages are on its own page.
                if report.segments.is_empty() {
                    found_stages = stages(&report.layers, programs, monitor)?;
                } else {
                    segments.push(Scope::of_segment(Report::of_bundle(dir)?, analysis, first_core));
                }
                Ok(())
            })?;
        let mut whole = Scope::new(report, &analysis);
        let cores = whole.report.cores.iter_mut();
        Ok(Self {
            units: cores.map(|core| core.units.drain(..).map(pack).collect()).collect(),
            whole,
            segments,
            layer_links,
            most_links_drawn: MOST_LINKS_DRAWN,
            timing: Timeline::new(&analysis),
            stages: found_stages,
            header_bytes: HEADER_BYTES,
            record_bytes: RECORD_BYTES,
        })
    }
}

/// A large chip has hundreds of thousands, so they go without keys. data.js names their parts again.
#[derive(Serialize)]
struct PackedUnit(usize, usize, u64, Vec<(String, u64, u64)>);

fn pack(unit: Unit) -> PackedUnit {
    let buffers = unit.buffers.into_iter().map(|span| (span.buffer, span.address, span.bytes));
    PackedUnit(unit.layer, unit.crossbars, unit.instructions, buffers.collect())
}
