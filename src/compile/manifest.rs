//! `manifest.json`: all that it takes to execute the programs, besides the programs themselves.

use super::data::DataLayout;
use super::timed::TimedProgram;
use crate::codegen::RangeCheckSite;
use crate::frontend::Model;
use crate::graph::{Element, View};
use crate::spatial::{LayerId, Network, Port};
use pimc_bundle as bundle;
use pimc_bundle::{Manifest, Numerics, RangeCheck};
use pimc_target::Target;
use std::collections::BTreeMap;

pub const HOST_BEFORE_FILE: &str = "host_before.onnx";
pub const HOST_AFTER_FILE: &str = "host_after.onnx";

/// That of one chip's programs. `converters` and `state` add their parts to it.
pub fn of_program(
    model: &Model,
    network: &Network,
    timed: &TimedProgram,
    data: &DataLayout,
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
    Manifest {
        global_bytes: global.bytes,
        inputs: network.inputs.iter().map(port).collect(),
        outputs: network.outputs.iter().map(port).collect(),
        constants: data.constants.clone(),
        groups: data.groups.clone(),
        range_checks: range_checks(network, timed),
        ..of_model(model, network, target)
    }
}

/// What a manifest says of the model and of its numbers, with nothing of any program.
pub fn of_model(model: &Model, network: &Network, target: &Target) -> Manifest {
    let core = target.plain_core();
    Manifest {
        format_version: bundle::FORMAT_VERSION,
        columns_per_weight: core.device().map(|_| core.cells().columns_per_weight()),
        numerics: if network.is_integer() { Numerics::Int8 } else { Numerics::Ideal },
        bits: network.bits,
        pinned_bits: model.pinned_bits.clone(),
        weight_group: model.calibrated.weight_group.filter(|&rows| rows > 0),
        model_inputs: model.inputs.clone(),
        fixed_inputs: model.fixed_inputs().clone(),
        model_outputs: model.outputs.clone(),
        host: bundle::Host {
            before: model.host_before.as_ref().map(|_| HOST_BEFORE_FILE.into()),
            after: model.host_after.as_ref().map(|_| HOST_AFTER_FILE.into()),
        },
        calibration: model.calibrated.ranges.clone(),
        nominal: model.calibrated.is_nominal && network.is_integer(),
        refinements: model.calibrated.refinements.clone(),
        calibration_snr_db: model.calibrated.snr_db.clone(),
        fidelity: None,
        input_limits: model.calibrated.input_limits.clone(),
        decoding: model.decoding(),
        global_bytes: 0,
        inputs: Vec::new(),
        outputs: Vec::new(),
        constants: Vec::new(),
        groups: Vec::new(),
        range_checks: Vec::new(),
        readouts: Vec::new(),
        segments: Vec::new(),
        batch: None,
        state: Vec::new(),
        context: Vec::new(),
        resident: Vec::new(),
        carried: Vec::new(),
    }
}

/// A recipe for a function is accurate only on some range of arguments. These are the instructions
/// at which the simulator checks that.
fn range_checks(network: &Network, timed: &TimedProgram) -> Vec<RangeCheck> {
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

/// `None` for a tensor of real numbers.
pub fn quantization(view: &View, element: Element) -> Option<bundle::Quantization> {
    let (Some(range), Element::Int(bits)) = (view.quantization, element) else { return None };
    Some(bundle::Quantization {
        bits: bits.into(),
        scale: range.scale,
        zero_point: range.zero_point,
    })
}
