//! The normalizations.

use super::arrays::{Lanes, broadcast_reals, map_lanes, reshaped};
use super::call::{KernelCall, axes, require_elements};
use super::kernel::{Kernel, kernel, kernel_many};
use super::reductions::Reduction;
use crate::model::{NodeExt, Stored};
use pimc_base::{Result, invalid};

pub const KERNELS: &[Kernel] = &[
    kernel_many("BatchNormalization", batch),
    kernel("InstanceNormalization", instance),
    kernel("GroupNormalization", group),
    kernel_many("LayerNormalization", layer),
    kernel_many("RMSNormalization", root_mean_square),
    kernel_many("SimplifiedLayerNormalization", root_mean_square),
    kernel("MeanVarianceNormalization", mean_variance),
    kernel("LpNormalization", lp),
    kernel("Normalizer", normalizer),
    kernel("LRN", local_response),
];

fn mean_square(values: &[f64]) -> f64 {
    Reduction::SumSquare.of(values) / values.len() as f64
}

fn centre(values: &mut [f64]) {
    let mean = Reduction::Mean.of(values);
    values.iter_mut().for_each(|value| *value -= mean);
}

fn divide(values: &mut [f64], divisor: f64) {
    values.iter_mut().for_each(|value| *value /= divisor);
}

fn standardised(call: &KernelCall, x: &Stored, axes: &[usize]) -> Vec<f64> {
    map_lanes(x, axes, |lane| {
        centre(lane);
        divide(lane, (mean_square(lane) + call.float_or("epsilon", 1e-5)).sqrt());
    })
}

/// A parameter whose first axis is the channels, with a value for each element of `x`.
fn by_channel(parameter: &Stored, x: &[usize]) -> Result<Vec<f64>> {
    let mut shape = parameter.shape.clone();
    shape.resize(shape.len().max(x.len().saturating_sub(1)), 1);
    broadcast_reals(&reshaped(parameter, shape)?, x)
}

fn affine(x: &Stored, values: Vec<f64>, scale: Vec<f64>, shift: Vec<f64>) -> Stored {
    x.like(values.into_iter().zip(scale).zip(shift).map(|((x, scale), shift)| x * scale + shift))
}

/// One value for each lane along `axes`.
fn statistic(x: &Stored, axes: &[usize], of: impl Fn(&mut [f64]) -> f64) -> Stored {
    let lanes = Lanes::along(&x.shape, axes);
    let values =
        lanes.iter().map(|lane| of(&mut Vec::from_iter(lane.iter().map(|&at| x.real(at)))));
    let size = |axis| if axes.contains(&axis) { 1 } else { x.shape[axis] };
    Stored::from_reals(x.kind, (0..x.shape.len()).map(size).collect(), values)
}

fn variance(lane: &mut [f64]) -> f64 {
    centre(lane);
    mean_square(lane)
}

/// In training mode, which standardises weights in some networks, the statistics are the input's
/// own.
fn batch_in_training(call: &KernelCall) -> Result<Vec<Stored>> {
    let x = call.input(0)?;
    let axes = Vec::from_iter((0..x.shape.len()).filter(|&axis| axis != 1));
    let [scale, shift] = [1, 2].map(|position| by_channel(call.input(position)?, &x.shape));
    let channels = x.shape.get(1).copied().unwrap_or(1);
    require_elements(call.optional(3), "mean", channels)?;
    require_elements(call.optional(4), "variance", channels)?;
    let momentum = call.float_or("momentum", 0.9);
    let running = |before: &Stored, now: Stored| {
        let pairs = before.reals().zip(now.reals());
        before.like(pairs.map(|(before, now)| before * momentum + now * (1.0 - momentum)))
    };
    Ok(vec![
        affine(x, standardised(call, x, &axes), scale?, shift?),
        running(call.input(3)?, statistic(x, &axes, |lane| Reduction::Mean.of(lane))),
        running(call.input(4)?, statistic(x, &axes, variance)),
    ])
}

fn batch(call: &KernelCall) -> Result<Vec<Stored>> {
    if call.flag("training_mode") || (call.opset < 14 && call.writes().count() > 1) {
        return batch_in_training(call);
    }
    let x = call.input(0)?;
    let epsilon = call.float_or("epsilon", 1e-5);
    let [scale, shift, mean, variance] =
        [1, 2, 3, 4].map(|at| by_channel(call.input(at)?, &x.shape));
    let terms = x.reals().zip(mean?).zip(variance?);
    let unit = terms.map(|((x, mean), variance)| (x - mean) / (variance + epsilon).sqrt());
    Ok(vec![affine(x, unit.collect(), scale?, shift?)])
}

fn instance(call: &KernelCall) -> Result<Stored> {
    let x = call.input(0)?;
    let unit = standardised(call, x, &Vec::from_iter(2..x.shape.len()));
    let [scale, shift] = [1, 2].map(|position| by_channel(call.input(position)?, &x.shape));
    Ok(affine(x, unit, scale?, shift?))
}

pub fn group(call: &KernelCall) -> Result<Stored> {
    let x = call.input(0)?;
    let groups = call.positive("num_groups")?;
    let samples = x.shape.first().copied().unwrap_or(1);
    let grouped = reshaped(x, vec![samples, groups, x.elements() / samples.max(1) / groups])?;
    // Before opset 21 there is a parameter for each group, and not for each channel.
    let [scale, shift] = [1, 2].map(|position| match call.input(position)? {
        parameter if parameter.elements() == groups => by_channel(parameter, &grouped.shape),
        parameter => by_channel(parameter, &x.shape),
    });
    Ok(affine(x, standardised(call, &grouped, &[2]), scale?, shift?))
}

pub fn layer(call: &KernelCall) -> Result<Vec<Stored>> {
    let x = call.input(0)?;
    let first = call.axis(-1)?;
    let axes = Vec::from_iter(first..x.shape.len());
    let zero = Stored::from_floats(vec![], [0.0]);
    let [scale, shift] =
        [call.input(1)?, call.optional(2).unwrap_or(&zero)].map(|p| broadcast_reals(p, &x.shape));
    let inverse_deviation =
        |lane: &mut [f64]| (variance(lane) + call.float_or("epsilon", 1e-5)).powf(-0.5);
    let result = affine(x, standardised(call, x, &axes), scale?, shift?);
    let mean = statistic(x, &axes, |lane| Reduction::Mean.of(lane));
    Ok(vec![result, mean, statistic(x, &axes, inverse_deviation)])
}

pub fn root_mean_square(call: &KernelCall) -> Result<Vec<Stored>> {
    let x = call.input(0)?;
    let axes = Vec::from_iter(call.axis(-1)?..x.shape.len());
    let root = |lane: &[f64]| (mean_square(lane) + call.float_or("epsilon", 1e-5)).sqrt();
    let unit = map_lanes(x, &axes, |lane| divide(lane, root(lane)));
    let result =
        affine(x, unit, broadcast_reals(call.input(1)?, &x.shape)?, vec![0.0; x.elements()]);
    Ok(vec![result, statistic(x, &axes, |lane| root(lane).recip())])
}

fn mean_variance(call: &KernelCall) -> Result<Stored> {
    let x = call.input(0)?;
    let axes = match call.ints("axes").unwrap_or(&[0, 2, 3]) {
        [] => (0..x.shape.len()).collect(),
        given => axes(given, x.shape.len())?,
    };
    Ok(x.like(map_lanes(x, &axes, |lane| {
        centre(lane);
        divide(lane, mean_square(lane).sqrt() + call.float_or("epsilon", 1e-9));
    })))
}

/// Each lane over the reduction `norm` of it, unless that is zero.
fn by_norm(x: &Stored, axis: usize, norm: Reduction) -> Stored {
    x.like(map_lanes(x, &[axis], |lane| match norm.of(lane) {
        0.0 => {}
        norm => divide(lane, norm),
    }))
}

fn lp(call: &KernelCall) -> Result<Stored> {
    let norm = match call.int("p").unwrap_or(2) {
        1 => Reduction::L1,
        2 => Reduction::L2,
        other => invalid!("its p is {other}, and must be 1 or 2"),
    };
    Ok(by_norm(call.input(0)?, call.axis(-1)?, norm))
}

fn normalizer(call: &KernelCall) -> Result<Stored> {
    let norm = match call.choice("norm", &["MAX", "L1", "L2"])? {
        "MAX" => Reduction::Max,
        "L1" => Reduction::L1,
        _ => Reduction::L2,
    };
    Ok(by_norm(&call.input(0)?.as_f32(), call.axis(-1)?, norm))
}

fn local_response(call: &KernelCall) -> Result<Stored> {
    let x = call.input(0)?;
    let size = call.positive("size")?;
    let alpha = call.float_or("alpha", 1e-4);
    let beta = call.float_or("beta", 0.75);
    let bias = call.float_or("bias", 1.0);
    Ok(x.like(map_lanes(x, &[call.axis(1)?], |lane| {
        let given = lane.to_vec();
        for (channel, value) in lane.iter_mut().enumerate() {
            let near =
                channel.saturating_sub((size - 1) / 2)..given.len().min(channel + size / 2 + 1);
            *value /=
                (bias + alpha / size as f64 * Reduction::SumSquare.of(&given[near])).powf(beta);
        }
    })))
}
