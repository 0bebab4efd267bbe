//! The normalizations.

use super::layout::{Lanes, by_lane, reals_as, reshaped};
use super::reductions::total;
use super::step::{Step, axes};
use crate::model::{NodeExt, Stored};
use pimc_base::{Result, invalid};

fn mean_square(values: &[f64]) -> f64 {
    total("SumSquare", values) / values.len() as f64
}

fn centre(values: &mut [f64]) {
    let mean = total("Mean", values);
    values.iter_mut().for_each(|value| *value -= mean);
}

fn divide(values: &mut [f64], divisor: f64) {
    values.iter_mut().for_each(|value| *value /= divisor);
}

fn standardised(step: &Step, x: &Stored, axes: &[usize]) -> Vec<f64> {
    by_lane(x, axes, |lane| {
        centre(lane);
        divide(lane, (mean_square(lane) + step.real("epsilon", 1e-5)).sqrt());
    })
}

/// A parameter whose first axis is the channels, with a value for each element of `x`.
fn by_channel(parameter: &Stored, x: &[usize]) -> Result<Vec<f64>> {
    let mut shape = parameter.shape.clone();
    shape.resize(shape.len().max(x.len().saturating_sub(1)), 1);
    reals_as(&reshaped(parameter, shape)?, x)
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

/// In training mode, which standardises weights in some networks, the statistics are the input's own.
fn batch_in_training(step: &Step) -> Result<Vec<Stored>> {
    let x = step.input(0)?;
    let axes = Vec::from_iter((0..x.shape.len()).filter(|&axis| axis != 1));
    let [scale, shift] = [1, 2].map(|place| by_channel(step.input(place)?, &x.shape));
    let momentum = step.real("momentum", 0.9);
    let running = |before: &Stored, now: Stored| {
        let pairs = before.reals().zip(now.reals());
        before.like(pairs.map(|(before, now)| before * momentum + now * (1.0 - momentum)))
    };
    Ok(vec![
        affine(x, standardised(step, x, &axes), scale?, shift?),
        running(step.input(3)?, statistic(x, &axes, |lane| total("Mean", lane))),
        running(step.input(4)?, statistic(x, &axes, variance)),
    ])
}

pub fn batch(step: &Step) -> Result<Vec<Stored>> {
    if step.flag("training_mode") || (step.opset < 14 && step.writes().count() > 1) {
        return batch_in_training(step);
    }
    let x = step.input(0)?;
    let epsilon = step.real("epsilon", 1e-5);
    let [scale, shift, mean, variance] =
        [1, 2, 3, 4].map(|at| by_channel(step.input(at)?, &x.shape));
    let terms = x.reals().zip(mean?).zip(variance?);
    let unit = terms.map(|((x, mean), variance)| (x - mean) / (variance + epsilon).sqrt());
    Ok(vec![affine(x, unit.collect(), scale?, shift?)])
}

pub fn instance(step: &Step) -> Result<Stored> {
    let x = step.input(0)?;
    let unit = standardised(step, x, &Vec::from_iter(2..x.shape.len()));
    let [scale, shift] = [1, 2].map(|place| by_channel(step.input(place)?, &x.shape));
    Ok(affine(x, unit, scale?, shift?))
}

pub fn group(step: &Step) -> Result<Stored> {
    let x = step.input(0)?;
    let groups = step.count("num_groups")?;
    let samples = x.shape.first().copied().unwrap_or(1);
    let grouped = reshaped(x, vec![samples, groups, x.elements() / samples.max(1) / groups])?;
    // Before opset 21 there is a parameter for each group, and not for each channel.
    let [scale, shift] = [1, 2].map(|place| match step.input(place)? {
        parameter if parameter.elements() == groups => by_channel(parameter, &grouped.shape),
        parameter => by_channel(parameter, &x.shape),
    });
    Ok(affine(x, standardised(step, &grouped, &[2]), scale?, shift?))
}

pub fn layer(step: &Step) -> Result<Vec<Stored>> {
    let x = step.input(0)?;
    let first = step.axis(-1)?;
    let axes = Vec::from_iter(first..x.shape.len());
    let zero = Stored::from_floats(vec![], [0.0]);
    let [scale, shift] =
        [step.input(1)?, step.optional(2).unwrap_or(&zero)].map(|p| reals_as(p, &x.shape));
    let inverse_deviation =
        |lane: &mut [f64]| (variance(lane) + step.real("epsilon", 1e-5)).powf(-0.5);
    let result = affine(x, standardised(step, x, &axes), scale?, shift?);
    let mean = statistic(x, &axes, |lane| total("Mean", lane));
    Ok(vec![result, mean, statistic(x, &axes, inverse_deviation)])
}

pub fn root_mean_square(step: &Step) -> Result<Vec<Stored>> {
    let x = step.input(0)?;
    let axes = Vec::from_iter(step.axis(-1)?..x.shape.len());
    let root = |lane: &[f64]| (mean_square(lane) + step.real("epsilon", 1e-5)).sqrt();
    let unit = by_lane(x, &axes, |lane| divide(lane, root(lane)));
    let result = affine(x, unit, reals_as(step.input(1)?, &x.shape)?, vec![0.0; x.elements()]);
    Ok(vec![result, statistic(x, &axes, |lane| root(lane).recip())])
}

pub fn mean_variance(step: &Step) -> Result<Stored> {
    let x = step.input(0)?;
    let axes = match step.ints("axes").unwrap_or(&[0, 2, 3]) {
        [] => (0..x.shape.len()).collect(),
        given => axes(given, x.shape.len())?,
    };
    Ok(x.like(by_lane(x, &axes, |lane| {
        centre(lane);
        divide(lane, mean_square(lane).sqrt() + step.real("epsilon", 1e-9));
    })))
}

/// Each lane over the reduction `norm` of it, unless that is zero.
fn by_norm(x: &Stored, axis: usize, norm: &str) -> Stored {
    x.like(by_lane(x, &[axis], |lane| match total(norm, lane) {
        0.0 => {}
        norm => divide(lane, norm),
    }))
}

pub fn lp(step: &Step) -> Result<Stored> {
    let norm = match step.int("p").unwrap_or(2) {
        1 => "L1",
        2 => "L2",
        other => invalid!("its p is {other}, and must be 1 or 2"),
    };
    Ok(by_norm(step.input(0)?, step.axis(-1)?, norm))
}

pub fn normalizer(step: &Step) -> Result<Stored> {
    let norm = step.choice("norm", &["MAX", "L1", "L2"])?;
    Ok(by_norm(&step.input(0)?.as_f32(), step.axis(-1)?, if norm == "MAX" { "Max" } else { norm }))
}

pub fn local_response(step: &Step) -> Result<Stored> {
    let x = step.input(0)?;
    let size = step.count("size")?;
    let alpha = step.real("alpha", 1e-4);
    let beta = step.real("beta", 0.75);
    let bias = step.real("bias", 1.0);
    Ok(x.like(by_lane(x, &[step.axis(1)?], |lane| {
        let given = lane.to_vec();
        for (channel, value) in lane.iter_mut().enumerate() {
            let near =
                channel.saturating_sub((size - 1) / 2)..given.len().min(channel + size / 2 + 1);
            *value /= (bias + alpha / size as f64 * total("SumSquare", &given[near])).powf(beta);
        }
    })))
}
