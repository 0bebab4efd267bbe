//! Where a bundle's time goes, in the form that the views show.

use crate::Result;
use crate::bundle::{DebugInfo, Programs};
use crate::sim::timing::{self, Analysis, Cause, TimingModel, chain};
use serde::Serialize;
use std::path::Path;

/// Marks that are closer than one part in this many would share a pixel.
const RESOLUTION: f64 = 2000.0;

#[derive(Serialize)]
pub struct Timeline {
    latency_ns: f64,
    /// For each core, its units and the share of the time for which each works.
    busy: Vec<[(&'static str, f64); 4]>,
    /// In the order of the report's layers. `None` for one with no instructions.
    pub layers: Vec<Option<LayerTime>>,
    /// The critical path's time by cause, largest first.
    causes: Vec<(&'static str, f64)>,
    verdict: String,
}

#[derive(Serialize)]
pub struct LayerTime {
    pub start_ns: f64,
    pub end_ns: f64,
    pub critical_ns: f64,
    /// The largest cause of that time.
    cause: Option<&'static str>,
    /// The stretches in which the critical path is in this layer.
    critical: Vec<[f64; 2]>,
}

impl Timeline {
    pub fn of_bundle(dir: &Path) -> Result<Self> {
        Self::visiting(dir, |_, _, _| Ok(()))
    }

    /// Also shows `visit` the programs of each segment, or the only ones, with their chip's number.
    pub fn visiting(
        dir: &Path,
        mut visit: impl FnMut(&Programs, Option<&DebugInfo>, usize) -> Result<()>,
    ) -> Result<Self> {
        let analysis = chain::analyse_bundle(dir, |own, chip| {
            let (programs, debug) = (Programs::read(own)?, DebugInfo::read(own)?);
            visit(&programs, debug.as_ref(), chip)?;
            let analysis = timing::analyse(&programs, debug.as_ref(), TimingModel::Strict)?;
            Ok((analysis.without_trace(), programs.chip))
        });
        analysis.map(Self::of)
    }

    fn of(analysis: Analysis) -> Self {
        let (latency_ns, path) = (analysis.figures.latency_ns, analysis.critical_path);
        let mut stretches = vec![Vec::<[f64; 2]>::new(); analysis.layers.len()];
        for segment in &path.segments {
            let Some(own) = segment.layer.and_then(|layer| stretches.get_mut(layer)) else {
                continue;
            };
            match own.last_mut() {
                Some([_, end]) if segment.start_ns - *end < latency_ns / RESOLUTION => {
                    *end = segment.end_ns
                }
                _ => own.push([segment.start_ns, segment.end_ns]),
            }
        }
        let layers = analysis.layers.iter().zip(stretches).map(|(layer, critical)| {
            let (start_ns, end_ns, critical_ns) = (layer.start_ns, layer.end_ns, layer.critical_ns);
            let cause = layer.cause.map(Cause::describe);
            (end_ns > 0.0).then_some(LayerTime { start_ns, end_ns, critical_ns, cause, critical })
        });
        let busy = analysis.cores.iter().map(|core| {
            [
                ("crossbars", core.crossbars),
                ("vector unit", core.vector),
                ("scratchpad port", core.scratchpad),
                ("transfers", core.transfer),
            ]
        });
        Self {
            latency_ns,
            busy: busy.collect(),
            layers: layers.collect(),
            causes: path.by_cause.iter().map(|share| (share.cause.describe(), share.ns)).collect(),
            verdict: path.verdict,
        }
    }
}
