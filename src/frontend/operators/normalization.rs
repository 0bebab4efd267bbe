//! The normalizations.

use super::reshape::INFERENCE;
use super::row::*;
use super::{Call, ONLY_VALUES, Rule, reductions};
use crate::frontend::builder::{Builder, Reduction, Value};
use crate::graph::{Requirement, recipes};
use pimc_base::{Result, invalid};
use pimc_onnx::NodeExt;

pub const OPERATORS: &[Operator] = &[
    row(
        "BatchNormalization",
        Stage,
        &[Float("epsilon"), Float("momentum"), Int("spatial"), Int("training_mode")],
    )
    .needs(&[CONSTANT_STATISTICS, INFERENCE, ONLY_VALUES])
    .lowers(batch),
    row("GroupNormalization", Stage, &[Float("epsilon"), Int("num_groups"), Int("stash_type")])
        .lowers(group),
    row("InstanceNormalization", Stage, &[Float("epsilon")]).lowers(instance),
    row("LayerNormalization", Stage, &[Int("axis"), Float("epsilon"), Int("stash_type")])
        .lowers_many(layer),
    row("RMSNormalization", Stage, &[Int("axis"), Float("epsilon"), Int("stash_type")])
        .lowers_many(root_mean_square),
    // ONNX Runtime has put this one among the standard operators.
    row("SimplifiedLayerNormalization", Stage, &[Int("axis"), Float("epsilon"), Int("stash_type")])
        .lowers_many(root_mean_square),
    row("LpNormalization", Function, &[Int("axis"), Int("p")]).lowers(unit_length),
    row("LRN", Function, &[Float("alpha"), Float("beta"), Float("bias"), Int("size")])
        .needs(&[POSITIVE_RESPONSE])
        .lowers(local_response),
];

const CONSTANT_STATISTICS: Rule = Rule("a constant mean, variance and scale");
const POSITIVE_RESPONSE: Rule =
    Rule("a positive bias and alpha, a beta from 0 to 16, and a size of at most 255");

fn epsilon(call: &Call) -> Result<f64> {
    match call.float("epsilon").unwrap_or(1e-5) {
        epsilon @ 0.0..1e12 => Ok(epsilon),
        epsilon => invalid!("its epsilon is {epsilon}, and must be small and not negative"),
    }
}

/// A parameter whose first axis is the channels, shaped to broadcast over `x`.
fn by_channel(x: &Value, parameter: &Value) -> Result<Value> {
    let channels = x.shape().get(1).copied().unwrap_or(1);
    let mut shape = parameter.shape().to_vec();
    if shape.first() != Some(&channels) || shape.len() >= x.rank().max(2) {
        invalid!("a parameter has the shape {shape:?}, but its input has {channels} channels");
    }
    shape.resize(x.rank().max(2) - 1, 1);
    parameter.reshape(shape)
}

fn scale_and_shift(
    builder: &mut Builder,
    x: &Value,
    scale: &Value,
    shift: &Value,
) -> Result<Value> {
    builder.map([x, scale, shift], |code, [x, scale, shift]| {
        let scaled = code.mul(x, scale);
        code.add(scaled, shift)
    })
}

fn batch(builder: &mut Builder, call: &Call) -> Result<Value> {
    // Before opset 14, it is the outputs for statistics that ask for training.
    let has_statistics = call.opset < 14 && call.writes().count() > 1;
    call.require(!call.flag("training_mode") && !has_statistics, INFERENCE)?;
    let x = call.input(0)?;
    let epsilon = epsilon(call)?;
    let [scale, shift, mean, variance] = [1, 2, 3, 4].map(|i| by_channel(x, call.input(i)?));
    let scale = scale?;
    let shift = shift?;
    let mean = mean?;
    let variance = variance?;
    call.require(scale.is_constant() && mean.is_constant(), CONSTANT_STATISTICS)?;
    let variances = variance.to_floats().ok_or_else(|| call.breaks(CONSTANT_STATISTICS))?;
    if variances.iter().any(|variance| variance + epsilon <= 0.0) {
        invalid!("a variance is not positive; export the model from a sound checkpoint");
    }
    let inverses = variances.iter().map(|variance| (variance + epsilon).powf(-0.5));
    let scale = builder.product(&scale, &Value::floats(variance.shape().into(), inverses))?;
    let offset = builder.product(&mean, &scale)?;
    let shift = builder.difference(&shift, &offset)?;
    scale_and_shift(builder, x, &scale, &shift)
}

/// `x` over its root mean square, and that factor.
fn unit_power(builder: &mut Builder, call: &Call, x: &Value, axes: &[usize]) -> Result<[Value; 2]> {
    let epsilon = epsilon(call)?;
    let squares = builder.product(x, x)?;
    let variance = builder.reduce(&squares, axes, Reduction::Mean)?;
    let factor = builder.unary(&variance, |code, variance| {
        let lifted = code.add(variance, epsilon);
        recipes::inverse_root(code, &lifted, recipes::variance_range(epsilon))
    })?;
    let mut unit = builder.product(x, &factor)?;
    if builder.keeps_functions {
        // This changes no value, but gives a scale where there are no samples.
        let bound = axes.iter().map(|&axis| x.shape()[axis] as f64).product::<f64>().sqrt().ceil();
        unit = builder.unary(&unit, |code, unit| {
            let raised = code.max(unit, -bound);
            code.min(raised, bound)
        })?;
    }
    Ok([unit, factor])
}

/// The input with mean 0 and variance 1, its mean, and its inverse deviation.
fn standardised(
    builder: &mut Builder,
    call: &Call,
    x: &Value,
    axes: &[usize],
) -> Result<[Value; 3]> {
    let x = builder.ready_to_reduce(x, axes)?;
    let mean = builder.reduce(&x, axes, Reduction::Mean)?;
    let centred = builder.difference(&x, &mean)?;
    let [unit, factor] = unit_power(builder, call, &centred, axes)?;
    Ok([unit, mean, factor])
}

fn trailing_axes(call: &Call) -> Result<Vec<usize>> {
    let rank = call.input(0)?.rank();
    Ok((call.axis(-1, rank)?..rank).collect())
}

fn layer(builder: &mut Builder, call: &Call) -> Result<Vec<Value>> {
    let [unit, mean, factor] = standardised(builder, call, call.input(0)?, &trailing_axes(call)?)?;
    let shift = call.optional(2).cloned().unwrap_or(Value::scalar(0.0));
    Ok(vec![scale_and_shift(builder, &unit, call.input(1)?, &shift)?, mean, factor])
}

fn root_mean_square(builder: &mut Builder, call: &Call) -> Result<Vec<Value>> {
    let axes = trailing_axes(call)?;
    let x = builder.ready_to_reduce(call.input(0)?, &axes)?;
    let [unit, factor] = unit_power(builder, call, &x, &axes)?;
    Ok(vec![builder.product(&unit, call.input(1)?)?, factor])
}

fn instance(builder: &mut Builder, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let [unit, ..] = standardised(builder, call, x, &(2..x.rank()).collect::<Vec<_>>())?;
    let scale = by_channel(x, call.input(1)?)?;
    let shift = by_channel(x, call.input(2)?)?;
    scale_and_shift(builder, &unit, &scale, &shift)
}

fn group(builder: &mut Builder, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let groups = call.positive("num_groups", None)?;
    let grouped = match x.shape() {
        [samples, channels, rest @ ..] if channels.is_multiple_of(groups) => {
            x.reshape([&[*samples, groups, channels / groups], rest].concat())?
        }
        shape => invalid!("a tensor of shape {shape:?} has no {groups} equal groups of channels"),
    };
    let [unit, ..] = standardised(builder, call, &grouped, &Vec::from_iter(2..grouped.rank()))?;
    // Before opset 21 there is a parameter for each group, and not for each channel.
    let is_by_group = call.input(1)?.elements() == groups;
    let unit = if is_by_group { unit } else { unit.reshape(x.shape().into())? };
    let scale = by_channel(&unit, call.input(1)?)?;
    let shift = by_channel(&unit, call.input(2)?)?;
    scale_and_shift(builder, &unit, &scale, &shift)?.reshape(x.shape().into())
}

/// LpNormalization. A vector of zeros stays as it is.
fn unit_length(builder: &mut Builder, call: &Call) -> Result<Value> {
    let axes = [call.axis(-1, call.input(0)?.rank())?];
    let x = builder.ready_to_reduce(call.input(0)?, &axes)?;
    let range = Requirement { recipe: "norm", ..recipes::ROOT };
    let factor = match call.int("p").unwrap_or(2) {
        1 => {
            let norm = reductions::l1(builder, &x, &axes)?;
            builder
                .unary(&norm, |code, x| recipes::quotient(code, 1.0, x, recipes::LEAST, range))?
        }
        2 => {
            let square = reductions::sum_square(builder, &x, &axes)?;
            builder.unary(&square, |code, x| recipes::inverse_root(code, x, range))?
        }
        other => invalid!("its p is {other}, and must be 1 or 2"),
    };
    builder.product(&x, &factor)
}

fn local_response(builder: &mut Builder, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let size = call.positive("size", None)?;
    let Some(&channels) = x.shape().get(1) else { invalid!("its input has no channel axis") };
    let [alpha, beta, bias] = [("alpha", 1e-4), ("beta", 0.75), ("bias", 1.0)]
        .map(|(name, default)| call.float(name).unwrap_or(default));
    let is_positive = [alpha, bias].iter().all(|value| (1e-20..1e20).contains(value));
    let is_small = (0.0..=16.0).contains(&beta) && size <= 255;
    call.require(is_positive && is_small, POSITIVE_RESPONSE)?;

    let squares = builder.product(x, x)?;
    let source = |position: usize| position.checked_sub((size - 1) / 2).filter(|&c| c < channels);
    let padded = builder.take(&squares, 1, channels + size - 1, source)?;
    let padded = builder.settled(&padded, 1)?;
    let mut sum = builder.slice(&padded, 1, 0..channels)?;
    for shift in 1..size {
        let neighbours = builder.slice(&padded, 1, shift..shift + channels)?;
        sum = builder.sum(&sum, &neighbours)?;
    }
    let range = Requirement { recipe: "local response", min: bias as f32, max: recipes::MOST };
    builder.map([x, &sum], |code, [x, sum]| {
        let scaled = code.mul(sum, alpha / size as f64);
        let base = code.add(scaled, bias);
        let factor = recipes::inverse_power(code, &base, beta, range);
        code.mul(x, factor)
    })
}
