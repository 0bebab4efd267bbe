//! Operators that choose elements by their values.

use super::arrays::{Lanes, coordinates_of, gather_offsets, reshaped, take_along, with_size};
use super::call::KernelCall;
use super::kernel::{Kernel, kernel, kernel_many};
use crate::model::{NodeExt, Stored};
use pimc_base::tensor::DataType;
use pimc_base::{Result, invalid};
use std::cmp::Ordering;

pub const KERNELS: &[Kernel] = &[
    kernel_many("TopK", top_k),
    kernel("NonZero", non_zero),
    kernel("Compress", compress),
    kernel_many("Unique", unique),
    kernel("NonMaxSuppression", non_max_suppression),
];

fn order(x: &Stored, first: usize, second: usize) -> Ordering {
    if x.kind.is_float() {
        (x.real(first) + 0.0).total_cmp(&(x.real(second) + 0.0))
    } else {
        x.int(first).cmp(&x.int(second))
    }
}

fn indices(shape: Vec<usize>, values: impl IntoIterator<Item = usize>) -> Stored {
    Stored::from_ints(DataType::I64, shape, values.into_iter().map(|value| value as i64))
}

fn top_k(call: &KernelCall) -> Result<Vec<Stored>> {
    let x = call.input(0)?;
    let axis = call.axis(-1)?;
    let given = call.integer(1).or(call.int("k")).unwrap_or(-1);
    let Some(k) = usize::try_from(given).ok().filter(|&k| k <= x.shape[axis]) else {
        invalid!("its k is {given}, and its axis has {} elements", x.shape[axis]);
    };
    let shape = with_size(&x.shape, axis, k);
    let mut sources = vec![0; shape.iter().product()];
    let mut ranks = sources.clone();
    let takes_least = call.int("largest") == Some(0);
    let [lanes, results] = [&x.shape, &shape].map(|shape| Lanes::along(shape, &[axis]));
    for (lane, result) in lanes.iter().zip(results.iter()) {
        let mut ranked = Vec::from_iter(0..lane.len());
        ranked.sort_by(|&a, &b| match order(x, lane[a], lane[b]) {
            rising if takes_least => rising,
            rising => rising.reverse(),
        });
        for (&target, index) in result.iter().zip(ranked) {
            sources[target] = lane[index];
            ranks[target] = index;
        }
    }
    Ok(vec![gather_offsets(x, shape.clone(), sources), indices(shape, ranks)])
}

fn non_zero(call: &KernelCall) -> Result<Stored> {
    let x = call.input(0)?;
    let shape = if x.shape.is_empty() { &[1] } else { &*x.shape };
    let offsets = (0..x.elements()).filter(|&at| x.real(at) != 0.0);
    let found: Vec<_> = offsets.map(|at| coordinates_of(shape, at)).collect();
    let rows = (0..shape.len()).flat_map(|axis| found.iter().map(move |at| at[axis]));
    Ok(indices(vec![shape.len(), found.len()], rows))
}

/// The first input and its `axis`, or all its elements in a row where there is none.
fn along_axis(call: &KernelCall) -> Result<(Stored, usize)> {
    let x = call.input(0)?;
    match call.int("axis") {
        Some(_) => Ok((x.clone(), call.axis(0)?)),
        None => Ok((reshaped(x, vec![x.elements()])?, 0)),
    }
}

fn compress(call: &KernelCall) -> Result<Stored> {
    let (x, axis) = along_axis(call)?;
    let mask = call.input(1)?;
    let kept = (0..mask.elements().min(x.shape[axis])).filter(|&at| mask.int(at) != 0);
    take_along(&x, axis, &kept.collect::<Vec<_>>())
}

fn unique(call: &KernelCall) -> Result<Vec<Stored>> {
    let (x, axis) = along_axis(call)?;
    let others = Vec::from_iter((0..x.shape.len()).filter(|&other| other != axis));
    let lanes = Lanes::along(&x.shape, &others);
    let slices: Vec<_> = lanes.iter().collect();
    let compare = |&a: &usize, &b: &usize| {
        let mut orders = slices[a].iter().zip(slices[b]).map(|(&a, &b)| order(&x, a, b));
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    };
    let mut sorted = Vec::from_iter(0..slices.len());
    sorted.sort_by(compare);
    let mut groups: Vec<_> = sorted.chunk_by(|a, b| compare(a, b).is_eq()).collect();
    if call.int("sorted") == Some(0) {
        groups.sort_by_key(|group| group[0]);
    }
    let mut inverse = vec![0; slices.len()];
    for (number, group) in groups.iter().enumerate() {
        group.iter().for_each(|&member| inverse[member] = number);
    }
    let firsts = Vec::from_iter(groups.iter().map(|group| group[0]));
    let counts = groups.iter().map(|group| group.len()).collect();
    let lists = [firsts.clone(), inverse, counts].map(|list| indices(vec![list.len()], list));
    Ok([take_along(&x, axis, &firsts)?].into_iter().chain(lists).collect())
}

/// In `f32`, since an overlap can lie exactly on its threshold.
#[derive(Clone, Copy)]
struct Rectangle {
    least: [f32; 2],
    most: [f32; 2],
}

impl Rectangle {
    fn new([a, b, c, d]: [f32; 4], is_centred: bool) -> Self {
        if is_centred {
            Self { least: [a - c / 2.0, b - d / 2.0], most: [a + c / 2.0, b + d / 2.0] }
        } else {
            Self { least: [a.min(c), b.min(d)], most: [a.max(c), b.max(d)] }
        }
    }

    fn area(self) -> f32 {
        (self.most[0] - self.least[0]).max(0.0) * (self.most[1] - self.least[1]).max(0.0)
    }

    fn overlap(self, other: Self) -> f32 {
        let least = [0, 1].map(|axis| self.least[axis].max(other.least[axis]));
        let most = [0, 1].map(|axis| self.most[axis].min(other.most[axis]));
        let shared = Self { least, most }.area();
        if shared > 0.0 { shared / (self.area() + other.area() - shared) } else { 0.0 }
    }
}

fn non_max_suppression(call: &KernelCall) -> Result<Stored> {
    let boxes = call.input(0)?;
    let scores = call.input(1)?;
    let (samples, classes, count) = match *scores.shape {
        [samples, classes, count] if boxes.shape == [samples, count, 4] => {
            (samples, classes, count)
        }
        _ => invalid!("boxes of shape {:?} do not fit scores of {:?}", boxes.shape, scores.shape),
    };
    let most = call.scalar(2).unwrap_or(0.0) as usize;
    let overlap = call.scalar(3).unwrap_or(0.0) as f32;
    let mut rows = Vec::new();
    for (sample, class) in (0..samples * classes).map(|row| (row / classes, row % classes)) {
        let score = |at: usize| scores.real((sample * classes + class) * count + at);
        let rectangle = |at: usize| {
            let numbers =
                [0, 1, 2, 3].map(|position| boxes.float((sample * count + at) * 4 + position));
            Rectangle::new(numbers, call.flag("center_point_box"))
        };
        let passes = |&at: &usize| call.scalar(4).is_none_or(|least| score(at) > least);
        let mut candidates: Vec<_> = (0..count).filter(passes).collect();
        candidates.sort_by(|&a, &b| score(b).total_cmp(&score(a)));
        let mut kept: Vec<Rectangle> = Vec::new();
        for at in candidates {
            let own = rectangle(at);
            if kept.len() < most && kept.iter().all(|other| other.overlap(own) <= overlap) {
                kept.push(own);
                rows.push([sample, class, at]);
            }
        }
    }
    Ok(indices(vec![rows.len(), 3], rows.into_iter().flatten()))
}
