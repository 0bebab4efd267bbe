//! `debug.json`: which layer each instruction belongs to, and where and when each layer's result can
//! be seen in the scratchpads. With it, `verify` finds the first wrong layer, and `run` collects tensors.

use super::manifest::quantization;
use super::timed::TimedProgram;
use crate::codegen::Outline;
use crate::pim::{CallId, Job, Slot, Work};
use crate::spatial::{ByLayer, Dim, LayerId, Network};
use pimc_base::{Error, Result};
use pimc_bundle::{DebugInfo, Piece, Probe};

pub fn debug_info(network: &Network, timed: &TimedProgram) -> Result<DebugInfo> {
    let plan = &timed.program.plan;
    let mut pieces: ByLayer<Vec<Piece>> = index_vec::index_vec![Vec::new(); network.layers.len()];
    for job in plan.jobs.iter().filter(|job| job.is_final && job.result.is_some()) {
        let Some(call) = job.call else { continue };
        let layer = plan.calls[call].layer;
        if job.block.columns.start < network[layer].shape.w as isize {
            pieces[layer].push(piece(timed, job, call)?);
        }
    }
    let probe = |(id, pieces): (LayerId, Vec<Piece>)| {
        let layer = &network[id];
        let view = layer.value.as_ref()?;
        Some(Probe {
            name: view.name.clone(),
            layer: id.raw(),
            shape: view.shape.clone(),
            strides: view.strides.clone(),
            dims: layer.shape.dims(),
            quantization: quantization(view, layer.element),
            pieces,
        })
    };
    let spans = |outline: &Outline| {
        outline.spans.iter().map(|span| (span.start, span.layer.raw())).collect()
    };
    Ok(DebugInfo {
        layers: network.layers.iter().map(|layer| layer.name.clone()).collect(),
        spans: timed.outlines.iter().map(spans).collect(),
        tensors: pieces.into_iter_enumerated().filter_map(probe).collect(),
    })
}

/// Where and when a job's result can be seen.
fn piece(
    TimedProgram { program, outlines, .. }: &TimedProgram,
    job: &Job,
    call: CallId,
) -> Result<Piece> {
    let result = match program.plan.calls[call].work {
        Work::Task(task) => program.plan.tasks[task].location(Slot::Result),
        Work::Transfer(transfer) => transfer.movement.to(),
    };
    let found = result.zip(outlines[job.core].ends.get(&call));
    let (result, &after) = found.ok_or_else(|| Error::Internal(format!("{call} has no result")))?;
    Ok(Piece {
        core: job.core.raw(),
        after,
        address: program.address(result)?,
        origin: Dim::ALL.map(|dim| job.block[dim].start as u32),
        extent: [Dim::Row, Dim::Column, Dim::Channel].map(|dim| job.block[dim].len as u32),
    })
}
