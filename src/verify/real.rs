//! Verification under `ideal` numerics: the bundle must agree with the model within a tolerance.

use super::compare::difference;
use super::{Verification, overlapping};
use crate::frontend::Model;
use crate::runner::Runner;
use crate::sim::Run;
use crate::tensor::{Array, Arrays};
use crate::{Error, Result};

pub fn verify(
    model: &Model,
    runner: &Runner,
    samples: &[Arrays],
    tolerance: f64,
) -> Result<Verification> {
    let outcomes = runner.run(&overlapping(samples), Run::default())?;
    let mut error = 0.0;
    for (index, (inputs, outcome)) in samples.iter().zip(&outcomes).enumerate() {
        for (name, expected) in &model.reference(inputs, &[])? {
            let worst =
                difference(counterpart(name, expected, &outcome.outputs)?, expected, |_| true);
            if worst.error > tolerance {
                let culprit = first_wrong_layer(model, runner, inputs, tolerance)
                    .unwrap_or_else(|cause| format!("the first wrong layer is unknown: {cause}"));
                return Err(Error::Check(format!(
                    "the bundle differs from the model by more than the tolerance {tolerance:e}\n  \
                     output {name} of sample {index} has {worst}\n  {culprit}"
                )));
            }
            error = worst.error.max(error);
        }
    }
    Ok(Verification { samples: samples.len(), error, tolerance: Some(tolerance), int8: None })
}

/// The bundle's output that is to be compared with one of the model's.
pub fn counterpart<'a>(name: &str, expected: &Array, outputs: &'a Arrays) -> Result<&'a Array> {
    let shape = &expected.shape;
    let cause = match outputs.get(name) {
        _ if expected.to_f32().iter().any(|value| value.is_nan()) => format!(
            "the model's own output {name} holds a NaN, so nothing can be compared; give samples \
             that suit the model with --input"
        ),
        Some(found) if found.shape == *shape => return Ok(found),
        _ => format!("the bundle is not this model's: it has no output {name} of shape {shape:?}"),
    };
    Err(Error::Check(cause))
}

/// Runs the sample again, this time looking at every tensor on the chip.
fn first_wrong_layer(
    model: &Model,
    runner: &Runner,
    inputs: &Arrays,
    tolerance: f64,
) -> Result<String> {
    let debug = runner.debug_info()?;
    if debug.tensors.is_empty() {
        return Err(Error::Check("the bundle has no debug information".into()));
    }
    let names: Vec<_> = debug.tensors.iter().map(|probe| probe.name.clone()).collect();
    let reference = model.reference(inputs, &names)?;
    let run = Run { probes: &debug.tensors, ..Run::default() };
    let seen = runner.run(std::slice::from_ref(inputs), run)?.remove(0).tensors;
    let culprit = debug.tensors.iter().find_map(|probe| {
        let (name, layer) = (&probe.name, &debug.layers[probe.layer as usize]);
        let (found, expected) = (seen.get(name)?, reference.get(name)?);
        let worst = difference(&found.real(), expected, |at| found.is_computed(at));
        (worst.error > tolerance)
            .then(|| format!("the first wrong layer is {layer}, whose tensor {name} has {worst}"))
    });
    Ok(culprit.unwrap_or_else(|| {
        "every layer is right on the chip, so the fault is in how the outputs are stored or finished"
            .into()
    }))
}
