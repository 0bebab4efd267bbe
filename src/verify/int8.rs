//! Verification under `int8`: the bundle must equal a plain evaluation of the quantized graph bit
//! for bit, and that must be near enough to the original model, with exact products and through the
//! chip's converters.

use super::converters::{ChipFidelity, MeasuredOn};
use super::quantization_error::ErrorTally;
use super::{Verification, VerifyOptions, overlapping};
use crate::fidelity::AnalogChip;
use crate::frontend::{KeptSamples, Model, StateStream};
use crate::graph::{Element, Evaluator, NodeId, Port, View};
use crate::runner::{Runner, SampleResult};
use pimc_base::fidelity::DEFAULT_MIN_SNR_DB;
use pimc_base::tensor::Arrays;
use pimc_base::{Error, Result};
use pimc_bundle::{DebugInfo, Manifest, Quantization};
use pimc_sim::{Observed, Run};
use rustc_hash::FxHashMap;

/// Samples that run together. Every tensor of each is held until it has been compared.
const SAMPLES_AT_ONCE: usize = 4;

pub fn verify(
    model: &Model,
    runner: &mut Runner,
    samples: &[Arrays],
    options: &VerifyOptions,
) -> Result<Verification> {
    let is_physical = runner.is_physical()?;
    let measured_on = measured_on(runner.manifest(), options);
    if is_physical && runner.manifest().nominal {
        // Such a bundle's converters have no ranges, so they get the best for these samples.
        runner.fit_converters(&entering_chip(model, samples)?)?;
    }
    let runner = &*runner;
    let chip = AnalogChip::of(runner)?.filter(|_| measured_on != MeasuredOn::Calibration);
    let mut on_chip = Vec::new();
    let debug = runner.debug_info()?;
    let mut tally = ErrorTally::new(model, &debug);
    let evaluator = Evaluator::new(&model.graph);
    let mut exact = StateStream::new(model);
    for (group, start) in samples.chunks(SAMPLES_AT_ONCE).zip((0..).step_by(SAMPLES_AT_ONCE)) {
        // With state, a group starts from the one that the exact evaluation has reached.
        let mut fed = group.to_vec();
        fed[0] = exact.inputs(&group[0]);
        let run = Run { probes: &debug.tensors, ..Run::default() };
        let results = runner.run(&overlapping(model, &fed), run)?;
        for ((sample, result), index) in group.iter().zip(&results).zip(start..) {
            let difference =
                step_difference(model, &evaluator, &mut exact, sample, result, &debug)?;
            if let Some(difference) = difference {
                return Err(Error::Check(format!(
                    "the bundle differs from the integer evaluation of the model on sample {index}\n  \
                     {difference}"
                )));
            }
            // Only now, so that a program which is plainly wrong is found out first.
            if let Some(chip) = chip.as_ref().filter(|_| index == 0) {
                on_chip = chip.run(samples)?;
            }
            tally.add(sample, result, on_chip.get(index))?;
            options.monitor.progress("comparisons", index + 1, samples.len())?;
        }
    }
    let error = tally.error;
    let tolerance = options.tolerance;
    if let Some(tolerance) = tolerance.filter(|&tolerance| error > tolerance) {
        return Err(Error::Check(format!(
            "the bundle equals the integer evaluation bit for bit, but its relative error against \
             the model, {error:.1e}, is past the tolerance {tolerance:e}"
        )));
    }
    let floor = options.min_snr_db.unwrap_or(DEFAULT_MIN_SNR_DB);
    let found = tally.fidelity.finish(chip.as_ref().and_then(AnalogChip::clipped));
    let integer = tally.finish(&found, options.input.is_none(), floor);
    integer.require_floor()?;
    let judged = match measured_on {
        MeasuredOn::Calibration => runner.manifest().fidelity.clone(),
        MeasuredOn::Noise if !is_physical => None,
        MeasuredOn::Input | MeasuredOn::Noise => Some(found),
    };
    let chip = judged.map(|found| ChipFidelity::new(found, measured_on, options.min_snr_db));
    if let Some(chip) = chip.as_ref().filter(|_| is_physical) {
        chip.require_floor()?;
    }
    let has_samples = chip.is_some() && measured_on != MeasuredOn::Noise;
    Ok(Verification {
        samples: samples.len(),
        error,
        tolerance,
        int8: Some(integer),
        chip,
        chip_accuracy_unknown: is_physical && !has_samples,
    })
}

fn measured_on(manifest: &Manifest, options: &VerifyOptions) -> MeasuredOn {
    if options.input.is_some() {
        MeasuredOn::Input
    } else if manifest.nominal || manifest.calibration.is_empty() {
        MeasuredOn::Noise
    } else {
        MeasuredOn::Calibration
    }
}

/// All that the chip takes in some of the samples. With state, that is the model's own.
fn entering_chip(model: &Model, samples: &[Arrays]) -> Result<Vec<Arrays>> {
    let mut steps = StateStream::new(model);
    let enter = |sample| {
        let inputs = steps.inputs(sample);
        if !model.state.is_empty() {
            steps.advance(model.reference(&inputs, &[])?);
        }
        model.run_host_before(&inputs)
    };
    samples.iter().take(KeptSamples::MOST_FITTED).map(enter).collect()
}

/// Evaluates the next step, and says how the bundle differs in it or in the state that it leaves.
fn step_difference(
    model: &Model,
    evaluator: &Evaluator,
    steps: &mut StateStream,
    sample: &Arrays,
    result: &SampleResult,
    debug: &DebugInfo,
) -> Result<Option<String>> {
    let inputs = steps.inputs(sample);
    let values = model.evaluate(evaluator, &inputs)?;
    if !model.state.is_empty() {
        steps.advance(model.outputs_of(&inputs, &values)?);
    }
    let wrong = result.state.iter().find(|&(name, array)| steps.state.get(name) != Some(array));
    let in_state = wrong.map(|(name, _)| format!("it leaves other values in the state {name}"));
    Ok(first_difference(model, &values, result, debug).or(in_state))
}

/// The earliest tensor on the chip, or else the first output, that has a wrong integer.
fn first_difference(
    model: &Model,
    values: &[Vec<f64>],
    result: &SampleResult,
    debug: &DebugInfo,
) -> Option<String> {
    let graph = &model.graph;
    let differs = |id: NodeId, view: &View, found: &Observed| {
        let Element::Int(bits) = graph[id].element else { return Some("no integer form".into()) };
        let format = view.quantization.map(|own| Quantization {
            bits: bits.into(),
            scale: own.scale,
            zero_point: own.zero_point,
        });
        if (&found.shape, found.quantization) != (&view.shape, format) {
            return Some("another shape, scale or zero point".into());
        }
        let expected = view.offsets().map(|at| values[id.index()][at]);
        let mut pairs = found.values.iter().zip(expected).enumerate();
        let (at, (found, expected)) =
            pairs.find(|&(at, (&value, expected))| value != expected && found.is_computed(at))?;
        Some(format!("{found} as element {at}, where it should have {expected}"))
    };
    let held = |id: NodeId| graph[id].value.as_ref().map(|view| (&view.name, (id, view)));
    // A name that several nodes have, such as none at all, does not say which one was probed.
    let mut holders = FxHashMap::default();
    for (name, holder) in graph.order().into_iter().filter_map(held) {
        holders.entry(name).and_modify(|only| *only = None).or_insert(Some(holder));
    }
    let wrong_layer = debug.tensors.iter().find_map(|probe| {
        let name = &probe.name;
        let layer = &debug.layers[probe.layer as usize];
        let (id, view) = holders.get(name)?.as_ref()?;
        let fault = differs(*id, view, result.tensors.get(name)?)?;
        Some(format!("the first wrong layer is {layer}, whose tensor {name} has {fault}"))
    });
    let wrong_output = |port: &Port| {
        let name = &port.view.name;
        let Some(found) = result.ports.get(name) else {
            return Some(format!("it has no output {name}"));
        };
        Some(format!("output {name} has {}", differs(port.node, &port.view, found)?))
    };
    let mut outputs = graph.outputs.iter().filter(|port| !model.is_state_output(&port.view.name));
    wrong_layer.or_else(|| outputs.find_map(wrong_output))
}
