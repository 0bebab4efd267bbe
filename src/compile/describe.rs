//! The manifest and the debug information of a program.

use super::data::Data;
use super::timed::Timed;
use crate::codegen::{Outline, RangeCheckSite};
use crate::frontend::Model;
use crate::graph::{Element, View};
use crate::pim::{CallId, Job, Slot, Work};
use crate::spatial::{ByLayer, Dim, LayerId, Network, Port};
use pimc_base::{Error, Result};
use pimc_bundle as bundle;
use pimc_bundle::{DebugInfo, Manifest, Numerics, Piece, Probe, RangeCheck};
use pimc_target::Target;
use std::collections::BTreeMap;

pub const HOST_FILES: [&str; 2] = ["host_before.onnx", "host_after.onnx"];

pub fn manifest(
    model: &Model,
    network: &Network,
    timed: &Timed,
    data: &Data,
    target: &Target,
) -> Manifest {
    let global = &timed.program.plan.global;
    let port = |Port { view, global: id }: &Port| bundle::Port {
        name: view.name.clone(),
        shape: view.shape.clone(),
        address: global.tensors[*id],
        strides: view.strides.clone(),
        quantization: quantization(view, network.globals[*id].element),
    };
    let host = |is_there: bool, file: &str| is_there.then(|| file.to_owned());
    let columns_per_weight =
        target.plain_core().device().map(|_| target.plain_core().cells().columns_per_weight());
    Manifest {
        format_version: bundle::FORMAT_VERSION,
        columns_per_weight,
        numerics: if network.is_integer() { Numerics::Int8 } else { Numerics::Ideal },
        bits: network.bits,
        pinned_bits: model.pinned_bits.clone(),
        global_bytes: global.bytes,
        model_inputs: model.inputs.clone(),
        fixed_inputs: model.fixed_inputs().clone(),
        model_outputs: model.outputs.clone(),
        inputs: network.inputs.iter().map(port).collect(),
        outputs: network.outputs.iter().map(port).collect(),
        constants: data.constants.clone(),
        groups: data.groups.clone(),
        host: bundle::Host {
            before: host(model.host_before.is_some(), HOST_FILES[0]),
            after: host(model.host_after.is_some(), HOST_FILES[1]),
        },
        range_checks: range_checks(network, timed),
        calibration: model.calibrated.ranges.clone(),
        refinements: model.calibrated.refinements.clone(),
        calibration_snr_db: model.calibrated.snr_db.clone(),
        input_limits: model.calibrated.input_limits.clone(),
        readouts: Vec::new(),
        segments: Vec::new(),
        batch: None,
        state: Vec::new(),
        resident: Vec::new(),
        carried: Vec::new(),
        decoding: model.decoding(),
    }
}

pub fn debug_info(network: &Network, timed: &Timed) -> Result<DebugInfo> {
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
        let view = network[id].value.as_ref()?;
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
fn piece(Timed { program, outlines, .. }: &Timed, job: &Job, call: CallId) -> Result<Piece> {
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

fn range_checks(network: &Network, timed: &Timed) -> Vec<RangeCheck> {
    let mut sites = BTreeMap::<(LayerId, u32), Vec<(u32, u32)>>::new();
    for (core, outline) in timed.outlines.iter_enumerated() {
        for &RangeCheckSite { layer, step, instruction } in &outline.checks {
            sites.entry((layer, step)).or_default().push((core.raw(), instruction));
        }
    }
    let check = |((layer, step), sites): ((LayerId, u32), _)| {
        let range = network[layer].tail.steps[step as usize].requires?;
        let min = range.min.max(f32::MIN);
        let max = range.max.min(f32::MAX);
        Some(RangeCheck {
            layer: network[layer].name.clone(),
            recipe: range.recipe.into(),
            min,
            max,
            sites,
        })
    };
    sites.into_iter().filter_map(check).collect()
}

pub fn quantization(view: &View, element: Element) -> Option<bundle::Quantization> {
    let (Some(range), Element::Int(bits)) = (view.quantization, element) else { return None };
    Some(bundle::Quantization {
        bits: bits.into(),
        scale: range.scale,
        zero_point: range.zero_point,
    })
}
