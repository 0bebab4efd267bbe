//! The Reduce operators.

use super::Call;
use super::call::axes;
use super::reshape::CONSTANT_AXES;
use super::row::*;
use crate::frontend::builder::{Builder, Reduction, Value};
use crate::graph::recipes;
use pimc_base::Result;
use pimc_onnx::NodeExt;

pub const OPERATORS: &[Operator] = &[
    reduction("ReduceL1", Function).lowers(|b, call| reduce(b, call, l1)),
    reduction("ReduceL2", Function).lowers(|b, call| reduce(b, call, l2)),
    reduction("ReduceLogSum", Finish).lowers(|b, call| reduce(b, call, log_sum)),
    reduction("ReduceLogSumExp", Finish).lowers(|b, call| reduce(b, call, log_sum_exp)),
    reduction("ReduceMax", Arithmetic).lowers(|b, call| reduce(b, call, max)),
    reduction("ReduceMean", Function).lowers(|b, call| reduce(b, call, mean)),
    reduction("ReduceMin", Arithmetic).lowers(|b, call| reduce(b, call, min)),
    reduction("ReduceProd", Finish).lowers(|b, call| reduce(b, call, product)),
    reduction("ReduceSum", Arithmetic).lowers(|b, call| reduce(b, call, sum)),
    reduction("ReduceSumSquare", Function).lowers(|b, call| reduce(b, call, sum_square)),
];

/// The part of a row that all reductions share.
const fn reduction(name: &'static str, role: Role) -> Operator {
    row(name, role, &[Ints("axes"), Flag("keepdims"), Flag("noop_with_empty_axes")])
        .shaped_by(ShapeInputs::AfterFirst)
        .needs(&[CONSTANT_AXES])
}

/// Reduces a tensor over some axes, which stay with size 1.
type Reducer = fn(&mut Builder, &Value, &[usize]) -> Result<Value>;

fn reduce(builder: &mut Builder, call: &Call, reducer: Reducer) -> Result<Value> {
    let x = call.input(0)?;
    let axes = match call.list(1, "axes", CONSTANT_AXES)?.filter(|list| !list.is_empty()) {
        None if call.flag("noop_with_empty_axes") => Vec::new(),
        list => axes(list.as_deref(), x.rank())?,
    };
    let reduced = reducer(builder, x, &axes)?;
    if call.int("keepdims") != Some(0) {
        return Ok(reduced);
    }
    let kept = (0..x.rank()).filter(|axis| !axes.contains(axis));
    reduced.reshape(kept.map(|axis| x.shape()[axis]).collect())
}

fn max(builder: &mut Builder, x: &Value, axes: &[usize]) -> Result<Value> {
    builder.reduce(x, axes, Reduction::Max)
}

fn mean(builder: &mut Builder, x: &Value, axes: &[usize]) -> Result<Value> {
    builder.reduce(x, axes, Reduction::Mean)
}

fn sum(builder: &mut Builder, x: &Value, axes: &[usize]) -> Result<Value> {
    builder.reduce(x, axes, Reduction::Sum)
}

fn min(builder: &mut Builder, x: &Value, axes: &[usize]) -> Result<Value> {
    let negated = builder.scaled(x, -1.0)?;
    let largest = max(builder, &negated, axes)?;
    builder.scaled(&largest, -1.0)
}

pub fn l1(builder: &mut Builder, x: &Value, axes: &[usize]) -> Result<Value> {
    let magnitudes = builder.unary(x, |code, x| code.abs(x))?;
    sum(builder, &magnitudes, axes)
}

pub fn sum_square(builder: &mut Builder, x: &Value, axes: &[usize]) -> Result<Value> {
    let squares = builder.product(x, x)?;
    sum(builder, &squares, axes)
}

fn l2(builder: &mut Builder, x: &Value, axes: &[usize]) -> Result<Value> {
    let total = sum_square(builder, x, axes)?;
    builder.unary(&total, |code, x| recipes::root(code, x, recipes::ROOT))
}

fn log_sum(builder: &mut Builder, x: &Value, axes: &[usize]) -> Result<Value> {
    let total = sum(builder, x, axes)?;
    builder.unary(&total, recipes::log)
}

/// A log-sum-exp in two parts, whose sum would round away the small one.
pub struct LogSum {
    pub largest: Value,
    pub rest: Value,
}

impl LogSum {
    pub fn of(builder: &mut Builder, x: &Value, axes: &[usize]) -> Result<Self> {
        if axes.iter().all(|&axis| x.shape()[axis] == 1) {
            return Ok(Self { largest: x.clone(), rest: Value::scalar(0.0) });
        }
        let x = builder.ready_to_reduce(x, axes)?;
        let largest = max(builder, &x, axes)?;
        let powers = builder.map([&x, &largest], |code, [x, largest]| {
            let below = code.sub(x, largest);
            let (power, scale) = recipes::scaled_decay(code, &below);
            code.mul(power, scale.recip())
        })?;
        Ok(Self { rest: log_sum(builder, &powers, axes)?, largest })
    }
}

fn log_sum_exp(builder: &mut Builder, x: &Value, axes: &[usize]) -> Result<Value> {
    let LogSum { largest, rest } = LogSum::of(builder, x, axes)?;
    builder.sum(&largest, &rest)
}

/// Multiplies the two halves of each axis until one element is left.
fn product(builder: &mut Builder, x: &Value, axes: &[usize]) -> Result<Value> {
    let mut x = x.clone();
    for &axis in axes {
        while let size @ 2.. = x.shape()[axis] {
            let half = size / 2;
            let [low, high, odd] =
                [0..half, half..2 * half, 2 * half..size].map(|part| builder.slice(&x, axis, part));
            let pairs = builder.product(&low?, &high?)?;
            x = builder.concat(&[pairs, odd?], axis)?;
        }
    }
    Ok(x)
}
