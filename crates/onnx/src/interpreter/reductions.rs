//! Operators that work along axes: reductions, running totals, Softmax and losses.

use super::elementwise::{ADD, Binary, MAX, MIN, MUL, larger};
use super::layout::{Lanes, by_lane, resized, wrapped};
use super::step::{Step, axes, axis};
use crate::model::{NodeExt, Stored};
use pimc_base::limits::checked_elements;
use pimc_base::tensor::DataType;
use pimc_base::{Result, invalid};

pub fn reduce(step: &Step) -> Result<Stored> {
    let x = step.input(0)?;
    let reduced = match step.list(1, "axes").filter(|list| !list.is_empty()) {
        Some(list) => axes(&list, x.shape.len())?,
        None if step.flag("noop_with_empty_axes") => Vec::new(),
        None => (0..x.shape.len()).collect(),
    };
    let shape = reduced_shape(step, &reduced)?;
    let name = &step.op_type["Reduce".len()..];
    let lanes = Lanes::along(&x.shape, &reduced);
    if let Some((start, Binary { whole, .. })) = exact_form(name, x.kind) {
        let total = |lane: &[usize]| {
            lane.iter().fold(start, |all, &at| whole(all, x.int(at)).unwrap_or(all))
        };
        return Ok(Stored::from_ints(x.kind, shape, lanes.iter().map(total)));
    }
    let total = |lane: &[usize]| total(name, &Vec::from_iter(lane.iter().map(|&at| x.real(at))));
    Ok(Stored::from_reals(x.kind, shape, lanes.iter().map(total)))
}

/// The start and the step of a reduction of integers that must not pass through floats.
fn exact_form(name: &str, kind: DataType) -> Option<(i64, Binary)> {
    let limits = kind.integer_range()?;
    match name {
        "Sum" => Some((0, ADD)),
        "Prod" => Some((1, MUL)),
        "Max" => Some((*limits.start(), MAX)),
        "Min" => Some((*limits.end(), MIN)),
        _ => None,
    }
}

pub fn total(name: &str, values: &[f64]) -> f64 {
    let sum_of = |term: fn(f64) -> f64| values.iter().fold(0.0, |sum, &value| sum + term(value));
    match name {
        "Max" => values.iter().copied().fold(f64::NEG_INFINITY, larger),
        "Min" => values.iter().copied().fold(f64::INFINITY, MIN.real),
        "Prod" => values.iter().product(),
        // An empty bag of embeddings has the mean 0, in PyTorch and in ONNX Runtime.
        "Mean" => sum_of(|x| x) / values.len().max(1) as f64,
        "L1" => sum_of(f64::abs),
        "L2" => sum_of(|x| x * x).sqrt(),
        "SumSquare" => sum_of(|x| x * x),
        "LogSum" => sum_of(|x| x).ln(),
        "LogSumExp" => match total("Max", values) {
            top if top.is_finite() => {
                top + values.iter().map(|x| (x - top).exp()).sum::<f64>().ln()
            }
            top => top,
        },
        _ => sum_of(|x| x),
    }
}

fn reduced_shape(step: &Step, reduced: &[usize]) -> Result<Vec<usize>> {
    let size = |(axis, &size): (usize, &usize)| {
        if reduced.contains(&axis) {
            (step.int("keepdims") != Some(0)).then_some(1)
        } else {
            Some(size)
        }
    };
    let shape: Vec<_> = step.input(0)?.shape.iter().enumerate().filter_map(size).collect();
    checked_elements(&shape).map(|_| shape)
}

/// The index of the greatest of `sign * x`.
pub fn arg_extreme(step: &Step, sign: f64) -> Result<Stored> {
    let x = step.input(0)?;
    let axis = step.axis(0)?;
    if x.shape[axis] == 0 && resized(&x.shape, axis, 1).iter().product::<usize>() > 0 {
        invalid!("its axis is empty");
    }
    let takes_last = step.flag("select_last_index");
    let best = |lane: &[usize]| {
        let better = |best: usize, next: usize| {
            let old = sign * x.real(lane[best]);
            let new = sign * x.real(lane[next]);
            if new > old || (new == old && takes_last) { next } else { best }
        };
        (0..lane.len()).fold(0, better) as i64
    };
    let lanes = Lanes::along(&x.shape, &[axis]);
    Ok(Stored::from_ints(DataType::I64, reduced_shape(step, &[axis])?, lanes.iter().map(best)))
}

pub fn running(step: &Step, start: i64, join: Binary) -> Result<Stored> {
    let x = step.input(0)?;
    let along = axis(step.input(1)?.ints().next().unwrap_or(0), x.shape.len())?;
    let lanes = Lanes::along(&x.shape, &[along]);
    if x.kind.is_float() {
        return Ok(x.like(scanned(step, &lanes, x.reals().collect(), start as f64, join.real)));
    }
    let whole = |a, b| (join.whole)(a, b).unwrap_or(a);
    let totals = scanned(step, &lanes, x.ints().collect(), start, whole);
    Ok(Stored::from_ints(x.kind, x.shape.clone(), totals))
}

fn scanned<T: Copy>(
    step: &Step,
    lanes: &Lanes,
    mut values: Vec<T>,
    start: T,
    join: impl Fn(T, T) -> T,
) -> Vec<T> {
    let is_exclusive = step.flag("exclusive");
    for mut lane in lanes.iter().map(Vec::from) {
        if step.flag("reverse") {
            lane.reverse();
        }
        lane.into_iter().fold(start, |before, at| {
            let after = join(before, values[at]);
            values[at] = if is_exclusive { before } else { after };
            after
        });
    }
    values
}

pub fn running_log_sum(step: &Step) -> Result<Stored> {
    let x = step.input(0)?;
    Ok(x.like(by_lane(x, &[step.axis(0)?], |lane| {
        (1..lane.len()).for_each(|end| lane[end] = total("LogSumExp", &lane[end - 1..=end]));
    })))
}

/// Softmax, or one of the operators that take their axes as it does.
pub fn by_row(step: &Step, change: fn(&mut [f64])) -> Result<Stored> {
    let x = step.input(0)?;
    let axes = match step.opset {
        ..13 => (step.axis(1)?..x.shape.len()).collect(),
        _ => vec![step.axis(-1)?],
    };
    Ok(x.like(by_lane(x, &axes, change)))
}

pub fn log_softmax(row: &mut [f64]) {
    let top = total("Max", row);
    row.iter_mut().for_each(|x| *x -= top);
    let log_sum = row.iter().map(|x| x.exp()).sum::<f64>().ln();
    row.iter_mut().for_each(|x| *x -= log_sum);
}

pub fn softmax(row: &mut [f64]) {
    log_softmax(row);
    row.iter_mut().for_each(|x| *x = x.exp());
}

pub fn hardmax(row: &mut [f64]) {
    let top = total("Max", row);
    let first = row.iter().position(|&x| x == top);
    row.iter_mut().enumerate().for_each(|(at, x)| *x = f64::from(Some(at) == first));
}

pub fn cross_entropy(step: &Step) -> Result<Vec<Stored>> {
    let scores = step.input(0)?;
    let logarithms = scores.like(by_lane(scores, &[axis(1, scores.shape.len())?], log_softmax));
    Ok(vec![loss(step, &logarithms)?, logarithms])
}

/// The weighted negative of the logarithm that each target names.
pub fn loss(step: &Step, logarithms: &Stored) -> Result<Stored> {
    let targets = step.input(1)?;
    let classes = axis(1, logarithms.shape.len())?;
    if targets.shape != [&logarithms.shape[..classes], &logarithms.shape[classes + 1..]].concat() {
        invalid!(
            "targets of shape {:?} do not fit scores of {:?}",
            targets.shape,
            logarithms.shape
        );
    }
    let mut losses = vec![0.0; targets.elements()];
    let mut weights = 0.0;
    let lanes = Lanes::along(&logarithms.shape, &[classes]);
    for ((lane, target), loss) in lanes.iter().zip(targets.ints()).zip(&mut losses) {
        if step.int("ignore_index") != Some(target) {
            let class = wrapped(target, lane.len())?;
            let weight = step.optional(2).map_or(1.0, |all| all.real(class));
            (*loss, weights) = (-weight * logarithms.real(lane[class]), weights + weight);
        }
    }
    Ok(match step.choice("reduction", &["mean", "sum", "none"])? {
        "none" => Stored::from_reals(logarithms.kind, targets.shape.clone(), losses),
        "sum" => Stored::from_reals(logarithms.kind, vec![], [total("Sum", &losses)]),
        _ => Stored::from_reals(logarithms.kind, vec![], [total("Sum", &losses) / weights]),
    })
}
