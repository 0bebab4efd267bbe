//! The data of the placement page.

use crate::Result;
use crate::isa::{HEADER_BYTES, RECORD_BYTES};
use crate::report::data::{Traffic, Unit};
use crate::report::stages::{Stage, stages};
use crate::report::summary::facts;
use crate::report::{Report, Timeline, links};
use serde::Serialize;
use std::cmp::Reverse;
use std::path::Path;

/// More lines than this hide the mesh.
const MOST_LINKS_DRAWN: usize = 300;

#[derive(Serialize)]
pub struct Placement {
    facts: Vec<(&'static str, String)>,
    /// Less its units and traffic.
    report: Report,
    units: Vec<Vec<PackedUnit>>,
    links: Links,
    /// Only those that can be drawn. Empty without debug information.
    layer_links: Vec<Links>,
    most_links_drawn: usize,
    timing: Timeline,
    stages: Vec<Stage>,
    header_bytes: usize,
    record_bytes: usize,
}

impl Placement {
    pub fn of_bundle(dir: &Path) -> Result<Self> {
        let mut report = Report::of_bundle(dir)?;
        let (mut layer_links, mut found_stages) = (Vec::new(), Vec::new());
        let timing = Timeline::visiting(dir, |programs, debug, chip| {
            for own in debug.iter().flat_map(|debug| links::by_layer(programs, debug)) {
                let own = own.iter().map(|link| link.on_cores_from(chip * programs.cores.len()));
                layer_links.push(Links::new(own.collect(), MOST_LINKS_DRAWN));
            }
            // A segment's stages are on its own page.
            if report.segments.is_empty() {
                found_stages = stages(&report.layers, programs)?;
            }
            Ok(())
        })?;
        let units = report.cores.iter_mut().map(|core| core.units.drain(..).map(pack).collect());
        Ok(Self {
            units: units.collect(),
            facts: facts(&report),
            links: Links::new(std::mem::take(&mut report.traffic), usize::MAX),
            layer_links,
            most_links_drawn: MOST_LINKS_DRAWN,
            timing,
            stages: found_stages,
            header_bytes: HEADER_BYTES,
            record_bytes: RECORD_BYTES,
            report,
        })
    }
}

// A large chip has hundreds of thousands of units and links, so they go as arrays, without keys.
// data.js names their parts again.

#[derive(Serialize)]
struct PackedUnit(usize, usize, u64, Vec<(String, u64, u64)>);

#[derive(Serialize)]
struct PackedLink(usize, usize, u64);

fn pack(unit: Unit) -> PackedUnit {
    let buffers = unit.buffers.into_iter().map(|span| (span.buffer, span.address, span.bytes));
    PackedUnit(unit.layer, unit.crossbars, unit.instructions, buffers.collect())
}

#[derive(Serialize)]
struct Links {
    count: usize,
    bytes: u64,
    /// In order of weight.
    heaviest: Vec<PackedLink>,
}

impl Links {
    fn new(mut links: Vec<Traffic>, kept: usize) -> Self {
        links.sort_by_key(|link| Reverse(link.bytes));
        let packed = links.iter().map(|link| PackedLink(link.from, link.to, link.bytes));
        Self {
            count: links.len(),
            bytes: links.iter().fold(0, |sum, link| link.bytes.saturating_add(sum)),
            heaviest: packed.take(kept).collect(),
        }
    }
}
