//! Window functions, Fourier transforms and mel filters.

use super::arrays::{Lanes, reshaped, take_along, with_size};
use super::call::{KernelCall, axis};
use super::kernel::{Kernel, kernel};
use crate::model::{NodeExt, Stored};
use pimc_base::limits::checked_elements;
use pimc_base::tensor::DataType;
use pimc_base::{Result, invalid};
use std::f64::consts::TAU;

pub const KERNELS: &[Kernel] = &[
    kernel("BlackmanWindow", window),
    kernel("HammingWindow", window),
    kernel("HannWindow", window),
    kernel("DFT", fourier),
    kernel("STFT", short_time_fourier),
    kernel("MelWeightMatrix", mel_filters),
];

fn length(call: &KernelCall, position: usize) -> Result<Option<usize>> {
    match call.scalar(position) {
        Some(length) if length < 1.0 || length.is_nan() => {
            invalid!("input {position} must be at least 1")
        }
        given => given.map(|length| checked_elements(&[length as usize])).transpose(),
    }
}

fn required_length(call: &KernelCall, position: usize) -> Result<usize> {
    length(call, position)?.map_or_else(|| invalid!("input {position} is missing"), Ok)
}

fn result_kind(call: &KernelCall) -> Result<DataType> {
    DataType::from_code(call.int("output_datatype").unwrap_or(1))
}

fn window(call: &KernelCall) -> Result<Stored> {
    let size = required_length(call, 0)?;
    let period = (size - usize::from(call.int("periodic") == Some(0))) as f64;
    let terms = match &*call.op_type {
        "HannWindow" => [0.5, 0.5, 0.0],
        "HammingWindow" if call.opset < 29 => [25.0 / 46.0, 21.0 / 46.0, 0.0],
        "HammingWindow" => [call.float_or("alpha", 0.54), call.float_or("beta", 0.46), 0.0],
        _ => [0.42, 0.5, 0.08],
    };
    let angles = (0..size).map(|at| TAU * at as f64 / period);
    let values =
        angles.map(|angle| terms[0] - terms[1] * angle.cos() + terms[2] * (2.0 * angle).cos());
    Ok(Stored::from_reals(result_kind(call)?, vec![size], values))
}

/// A transform of `length` points along `axis`. The last axis has the real and imaginary parts.
struct Transform {
    axis: usize,
    length: usize,
    is_inverse: bool,
    is_onesided: bool,
}

impl Transform {
    fn apply(&self, x: &Stored) -> Result<Stored> {
        let last = x.shape.len() - 1;
        if self.axis == last || !matches!(x.shape[last], 1 | 2) {
            invalid!("a tensor of shape {:?} does not end in the parts of a number", x.shape);
        }
        // A one-sided inverse takes half of a real signal's spectrum.
        let is_real = self.is_inverse && self.is_onesided;
        let bins = if self.is_onesided && !is_real { self.length / 2 + 1 } else { self.length };
        let shape =
            with_size(&with_size(&x.shape, self.axis, bins), last, if is_real { 1 } else { 2 });
        let mut values = vec![0.0; checked_elements(&shape)?];
        let [old, new] = [&x.shape, &shape].map(|shape| Lanes::along(shape, &[self.axis, last]));
        let full_angle = if self.is_inverse { TAU } else { -TAU };
        let angles = (0..self.length).map(|point| full_angle * point as f64 / self.length as f64);
        let twiddles = Vec::from_iter(angles.map(f64::sin_cos));
        for (old, new) in old.iter().zip(new.iter()) {
            let part = |point: &[usize], position: usize| {
                point.get(position).map_or(0.0, |&at| x.real(at))
            };
            let points = old.chunks(x.shape[last]).map(|point| [part(point, 0), part(point, 1)]);
            let count = if is_real { self.length / 2 + 1 } else { self.length };
            let points = Vec::from_iter(points.take(count));
            for (bin, targets) in new.chunks(shape[last]).enumerate() {
                targets
                    .iter()
                    .zip(self.bin(&points, bin, &twiddles))
                    .for_each(|(&at, sum)| values[at] = sum);
            }
        }
        Ok(Stored::from_reals(x.kind, shape, values))
    }

    /// One frequency, by the defining sum. `twiddles` holds the sine and the cosine of each step
    /// around the circle.
    fn bin(&self, points: &[[f64; 2]], bin: usize, twiddles: &[(f64, f64)]) -> [f64; 2] {
        let gain = if self.is_inverse { (self.length as f64).recip() } else { 1.0 };
        points.iter().enumerate().fold([0.0; 2], |sum, (at, [real, imaginary])| {
            let has_mirror = self.is_inverse && self.is_onesided && at > 0 && 2 * at != self.length;
            let gain = if has_mirror { 2.0 * gain } else { gain };
            let (sin, cos) = twiddles[at * bin % self.length];
            [
                sum[0] + gain * (real * cos - imaginary * sin),
                sum[1] + gain * (real * sin + imaginary * cos),
            ]
        })
    }
}

fn fourier(call: &KernelCall) -> Result<Stored> {
    let x = call.input(0)?;
    let default = if call.opset < 20 { 1 } else { -2 };
    let given = call.integer(2).or(call.int("axis"));
    let axis = axis(given.unwrap_or(default), x.shape.len())?;
    let is_inverse = call.flag("inverse");
    let is_onesided = call.flag("onesided");
    let own =
        if is_inverse && is_onesided { 2 * x.shape[axis].saturating_sub(1) } else { x.shape[axis] };
    Transform { axis, length: length(call, 1)?.unwrap_or(own), is_inverse, is_onesided }.apply(x)
}

fn short_time_fourier(call: &KernelCall) -> Result<Stored> {
    let x = call.input(0)?;
    let hop = required_length(call, 1)?;
    let window = call.non_empty(2);
    let (samples, total) = match *x.shape {
        [samples, total] | [samples, total, _] => (samples, total),
        _ => invalid!("a tensor of shape {:?} is no batch of signals", x.shape),
    };
    let length = length(call, 3)?.or(window.map(Stored::elements)).unwrap_or(total);
    if length > total || window.is_some_and(|window| window.elements() != length) {
        invalid!("its frames of {length} do not fit its window, or a signal of {total}");
    }
    let count = (total - length) / hop + 1;
    let parts = x.shape.get(2).copied().unwrap_or(1);
    let sources =
        (0..checked_elements(&[count, length])?).map(|at| at / length * hop + at % length);
    let frames = reshaped(
        &take_along(x, 1, &Vec::from_iter(sources))?,
        vec![samples, count, length, parts],
    )?;
    let weight = |at: usize| window.map_or(1.0, |window| window.real(at / parts % length));
    let frames = frames.like(frames.reals().enumerate().map(|(at, x)| x * weight(at)));
    let is_onesided = call.int("onesided") != Some(0);
    Transform { axis: 2, length, is_inverse: false, is_onesided }.apply(&frames)
}

fn mel_filters(call: &KernelCall) -> Result<Stored> {
    let filters = required_length(call, 0)?;
    let points = required_length(call, 1)?;
    let rate = required_length(call, 2)? as f64;
    let [low, high] = [3, 4].map(|position| (call.scalar(position).unwrap_or(0.0) / 700.0).ln_1p());
    let edge = |number: usize| {
        let hertz = 700.0 * (low + number as f64 * (high - low) / (filters + 2) as f64).exp_m1();
        ((points + 1) as f64 * hertz / rate).floor()
    };
    let weight = |cell: usize| {
        let bin = (cell / filters) as f64;
        let filter = cell % filters;
        match [0, 1, 2].map(|offset| edge(filter + offset)) {
            [_, centre, _] if bin == centre => 1.0,
            [start, centre, _] if bin < centre => ((bin - start) / (centre - start)).max(0.0),
            [_, centre, end] => ((end - bin) / (end - centre)).max(0.0),
        }
    };
    let shape = vec![points / 2 + 1, filters];
    Ok(Stored::from_reals(
        result_kind(call)?,
        shape.clone(),
        (0..checked_elements(&shape)?).map(weight),
    ))
}
