//! Operators that work along axes: reductions, running totals, Softmax and losses.

use super::arrays::{Lanes, map_lanes, resolve_index, with_size};
use super::call::{KernelCall, axes, axis, require_elements};
use super::elementwise::{ADD, Binary, MAX, MIN, MUL, larger};
use super::kernel::{Kernel, kernel, kernel_many};
use crate::model::{NodeExt, Stored};
use pimc_base::limits::checked_elements;
use pimc_base::tensor::DataType;
use pimc_base::{Result, invalid};

pub const KERNELS: &[Kernel] = &[
    kernel("ReduceL1", |call| reduce(call, Reduction::L1)),
    kernel("ReduceL2", |call| reduce(call, Reduction::L2)),
    kernel("ReduceLogSum", |call| reduce(call, Reduction::LogSum)),
    kernel("ReduceLogSumExp", |call| reduce(call, Reduction::LogSumExp)),
    kernel("ReduceMax", |call| reduce(call, Reduction::Max)),
    kernel("ReduceMean", |call| reduce(call, Reduction::Mean)),
    kernel("ReduceMin", |call| reduce(call, Reduction::Min)),
    kernel("ReduceProd", |call| reduce(call, Reduction::Prod)),
    kernel("ReduceSum", |call| reduce(call, Reduction::Sum)),
    kernel("ReduceSumSquare", |call| reduce(call, Reduction::SumSquare)),
    kernel("ArgMax", |call| arg_extreme(call, 1.0)),
    kernel("ArgMin", |call| arg_extreme(call, -1.0)),
    kernel("CumSum", |call| cumulative(call, 0, ADD)),
    kernel("CumProd", |call| cumulative(call, 1, MUL)),
    kernel("LogCumSumExp", cumulative_log_sum),
    kernel("Softmax", |call| by_row(call, softmax)),
    kernel("LogSoftmax", |call| by_row(call, log_softmax)),
    kernel("NegativeLogLikelihoodLoss", |call| loss(call, call.input(0)?)),
    kernel_many("SoftmaxCrossEntropyLoss", cross_entropy),
    kernel("Hardmax", |call| by_row(call, hardmax)),
];

fn reduce(call: &KernelCall, reduction: Reduction) -> Result<Stored> {
    let x = call.input(0)?;
    let reduced = match call.list(1, "axes").filter(|list| !list.is_empty()) {
        Some(list) => axes(&list, x.shape.len())?,
        None if call.flag("noop_with_empty_axes") => Vec::new(),
        None => (0..x.shape.len()).collect(),
    };
    let shape = reduced_shape(call, &reduced)?;

    let lanes = Lanes::along(&x.shape, &reduced);
    if let Some((start, Binary { whole, .. })) = exact_form(reduction, x.kind) {
        let total = |lane: &[usize]| {
            lane.iter().fold(start, |all, &at| whole(all, x.int(at)).unwrap_or(all))
        };
        return Ok(Stored::from_ints(x.kind, shape, lanes.iter().map(total)));
    }
    let total = |lane: &[usize]| reduction.of(&Vec::from_iter(lane.iter().map(|&at| x.real(at))));
    Ok(Stored::from_reals(x.kind, shape, lanes.iter().map(total)))
}

/// The start and the step of a reduction of integers that must not pass through floats.
fn exact_form(reduction: Reduction, kind: DataType) -> Option<(i64, Binary)> {
    let limits = kind.integer_range()?;
    match reduction {
        Reduction::Sum => Some((0, ADD)),
        Reduction::Prod => Some((1, MUL)),
        Reduction::Max => Some((*limits.start(), MAX)),
        Reduction::Min => Some((*limits.end(), MIN)),
        _ => None,
    }
}

/// A way to make one number of many. Each is named as its Reduce operator is.
#[derive(Clone, Copy)]
pub enum Reduction {
    L1,
    L2,
    LogSum,
    LogSumExp,
    Max,
    Mean,
    Min,
    Prod,
    Sum,
    SumSquare,
}

impl Reduction {
    pub fn of(self, values: &[f64]) -> f64 {
        let sum_of =
            |term: fn(f64) -> f64| values.iter().fold(0.0, |sum, &value| sum + term(value));
        match self {
            Self::Max => values.iter().copied().fold(f64::NEG_INFINITY, larger),
            Self::Min => values.iter().copied().fold(f64::INFINITY, MIN.real),
            Self::Sum => sum_of(|x| x),
            Self::Prod => values.iter().product(),
            // An empty bag of embeddings has the mean 0, in PyTorch and in ONNX Runtime.
            Self::Mean => sum_of(|x| x) / values.len().max(1) as f64,
            Self::L1 => sum_of(f64::abs),
            Self::L2 => sum_of(|x| x * x).sqrt(),
            Self::SumSquare => sum_of(|x| x * x),
            Self::LogSum => sum_of(|x| x).ln(),
            Self::LogSumExp => match Self::Max.of(values) {
                top if top.is_finite() => {
                    top + values.iter().map(|x| (x - top).exp()).sum::<f64>().ln()
                }
                top => top,
            },
        }
    }
}

fn reduced_shape(call: &KernelCall, reduced: &[usize]) -> Result<Vec<usize>> {
    let mut shape = Vec::new();
    for (axis, &size) in call.input(0)?.shape.iter().enumerate() {
        if !reduced.contains(&axis) {
            shape.push(size);
        } else if call.int("keepdims") != Some(0) {
            shape.push(1);
        }
    }
    checked_elements(&shape)?;
    Ok(shape)
}

/// The index of the greatest of `sign * x`.
fn arg_extreme(call: &KernelCall, sign: f64) -> Result<Stored> {
    let x = call.input(0)?;
    let axis = call.axis(0)?;
    if x.shape[axis] == 0 && with_size(&x.shape, axis, 1).iter().product::<usize>() > 0 {
        invalid!("its axis is empty");
    }
    let takes_last = call.flag("select_last_index");
    let best = |lane: &[usize]| {
        let better = |best: usize, next: usize| {
            let old = sign * x.real(lane[best]);
            let new = sign * x.real(lane[next]);
            if new > old || (new == old && takes_last) { next } else { best }
        };
        (0..lane.len()).fold(0, better) as i64
    };
    let lanes = Lanes::along(&x.shape, &[axis]);
    Ok(Stored::from_ints(DataType::I64, reduced_shape(call, &[axis])?, lanes.iter().map(best)))
}

fn cumulative(call: &KernelCall, start: i64, join: Binary) -> Result<Stored> {
    let x = call.input(0)?;
    let along = axis(call.input(1)?.ints().next().unwrap_or(0), x.shape.len())?;
    let lanes = Lanes::along(&x.shape, &[along]);
    if x.kind.is_float() {
        return Ok(x.like(scanned(call, &lanes, x.reals().collect(), start as f64, join.real)));
    }
    let whole = |a, b| (join.whole)(a, b).unwrap_or(a);
    let totals = scanned(call, &lanes, x.ints().collect(), start, whole);
    Ok(Stored::from_ints(x.kind, x.shape.clone(), totals))
}

fn scanned<T: Copy>(
    call: &KernelCall,
    lanes: &Lanes,
    mut values: Vec<T>,
    start: T,
    join: impl Fn(T, T) -> T,
) -> Vec<T> {
    let is_exclusive = call.flag("exclusive");
    for mut lane in lanes.iter().map(Vec::from) {
        if call.flag("reverse") {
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

fn cumulative_log_sum(call: &KernelCall) -> Result<Stored> {
    let x = call.input(0)?;
    Ok(x.like(map_lanes(x, &[call.axis(0)?], |lane| {
        (1..lane.len()).for_each(|end| lane[end] = Reduction::LogSumExp.of(&lane[end - 1..=end]));
    })))
}

/// Softmax, or one of the operators that take their axes as it does.
fn by_row(call: &KernelCall, change: fn(&mut [f64])) -> Result<Stored> {
    let x = call.input(0)?;
    let axes = match call.opset {
        ..13 => (call.axis(1)?..x.shape.len()).collect(),
        _ => vec![call.axis(-1)?],
    };
    Ok(x.like(map_lanes(x, &axes, change)))
}

fn log_softmax(row: &mut [f64]) {
    let top = Reduction::Max.of(row);
    row.iter_mut().for_each(|x| *x -= top);
    let log_sum = row.iter().map(|x| x.exp()).sum::<f64>().ln();
    row.iter_mut().for_each(|x| *x -= log_sum);
}

pub fn softmax(row: &mut [f64]) {
    log_softmax(row);
    row.iter_mut().for_each(|x| *x = x.exp());
}

fn hardmax(row: &mut [f64]) {
    let top = Reduction::Max.of(row);
    let first = row.iter().position(|&x| x == top);
    row.iter_mut().enumerate().for_each(|(at, x)| *x = f64::from(Some(at) == first));
}

fn cross_entropy(call: &KernelCall) -> Result<Vec<Stored>> {
    let scores = call.input(0)?;
    let logarithms = scores.like(map_lanes(scores, &[axis(1, scores.shape.len())?], log_softmax));
    Ok(vec![loss(call, &logarithms)?, logarithms])
}

/// The weighted negative of the logarithm that each target names.
fn loss(call: &KernelCall, logarithms: &Stored) -> Result<Stored> {
    let targets = call.input(1)?;
    let classes = axis(1, logarithms.shape.len())?;
    if targets.shape != [&logarithms.shape[..classes], &logarithms.shape[classes + 1..]].concat() {
        invalid!(
            "targets of shape {:?} do not fit scores of {:?}",
            targets.shape,
            logarithms.shape
        );
    }
    require_elements(call.optional(2), "weight", logarithms.shape[classes])?;
    let mut losses = vec![0.0; targets.elements()];
    let mut weights = 0.0;
    let lanes = Lanes::along(&logarithms.shape, &[classes]);
    for ((lane, target), loss) in lanes.iter().zip(targets.ints()).zip(&mut losses) {
        if call.int("ignore_index") != Some(target) {
            let class = resolve_index(target, lane.len())?;
            let weight = call.optional(2).map_or(1.0, |all| all.real(class));
            *loss = -weight * logarithms.real(lane[class]);
            weights += weight;
        }
    }
    Ok(match call.choice("reduction", &["mean", "sum", "none"])? {
        "none" => Stored::from_reals(logarithms.kind, targets.shape.clone(), losses),
        "sum" => Stored::from_reals(logarithms.kind, vec![], [Reduction::Sum.of(&losses)]),
        _ => Stored::from_reals(logarithms.kind, vec![], [Reduction::Sum.of(&losses) / weights]),
    })
}
