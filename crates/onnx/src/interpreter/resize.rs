//! Resize and Upsample.

use super::arrays::{Lanes, all_coordinates, take_along, with_size};
use super::call::{KernelCall, axes};
use super::kernel::{Kernel, kernel};
use crate::model::{NodeExt, Stored};
use pimc_base::limits::checked_elements;
use pimc_base::{Result, invalid};

pub const KERNELS: &[Kernel] = &[kernel("Resize", resize), kernel("Upsample", resize)];

/// ONNX Runtime takes a coordinate this near a half to be a tie.
const TIE: f64 = 1e-6;

/// One axis. Coordinates are in `f32`, as the scales are.
struct Scaling {
    axis: usize,
    old: usize,
    new: usize,
    scale: f32,
    /// The part of the input that `tf_crop_and_resize` covers.
    crop: std::ops::Range<f32>,
}

fn is_before_opset_11(call: &KernelCall) -> bool {
    call.is("Upsample") || call.opset < 11
}

fn scalings(call: &KernelCall) -> Result<Vec<Scaling>> {
    let shape = &call.input(0)?.shape;
    let axes =
        axes(call.ints("axes").unwrap_or(&Vec::from_iter(0..shape.len() as i64)), shape.len())?;
    let sizes = call.non_empty(3).map(|sizes| Vec::from_iter(sizes.floats()));
    let scales = call
        .non_empty(if is_before_opset_11(call) { 1 } else { 2 })
        .map(|all| all.floats().collect());
    let given =
        sizes.clone().or(scales).or(call.floats("scales").map(Vec::from)).unwrap_or_default();
    if given.len() != axes.len() || !given.iter().all(|&value| value >= 0.0) {
        invalid!("it needs a positive scale or size for each of its {} axes", axes.len());
    }
    let ratios = || axes.iter().zip(&given).map(|(&axis, size)| size / shape[axis] as f32);
    let policy =
        call.choice("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])?;
    let region = call.non_empty(1).filter(|region| region.elements() == 2 * axes.len());
    let scaling = |(position, &axis): (usize, &usize)| {
        let old = shape[axis] as f32;
        let common =
            ratios().fold(f32::NAN, if policy == "not_larger" { f32::min } else { f32::max });
        let (scale, new) = match (&sizes, policy) {
            (None, _) => (given[position], old * given[position]),
            (_, "stretch") => (given[position] / old, given[position]),
            _ => (common, (old * common).round()),
        };
        let crop =
            region.map_or(0.0..1.0, |all| all.float(position)..all.float(axes.len() + position));
        Scaling { axis, old: shape[axis], new: new as usize, scale, crop }
    };
    Ok(axes.iter().enumerate().map(scaling).collect())
}

impl Scaling {
    /// Where an output lies among the inputs, unless a crop puts it outside them.
    fn coordinate(&self, mode: &str, output: usize) -> Option<f64> {
        let at = output as f32;
        let old = self.old as f32;
        let new = self.new as f32;
        let start = self.crop.start;
        let end = self.crop.end;
        let position = match mode {
            "tf_crop_and_resize" if self.new == 1 => 0.5 * (start + end) * (old - 1.0),
            "tf_crop_and_resize" => {
                start * (old - 1.0) + at * (end - start) * (old - 1.0) / (new - 1.0)
            }
            "align_corners" | "pytorch_half_pixel" if self.new == 1 => 0.0,
            "align_corners" => at * (old - 1.0) / (new - 1.0),
            "asymmetric" => at / self.scale,
            "tf_half_pixel_for_nn" => (at + 0.5) / self.scale,
            "half_pixel_symmetric" => {
                old / 2.0 * (1.0 - new / (self.scale * old)) + (at + 0.5) / self.scale - 0.5
            }
            _ => (at + 0.5) / self.scale - 0.5,
        };
        if mode == "tf_crop_and_resize" && !(0.0..=old - 1.0).contains(&position) {
            return None;
        }
        Some(position.into())
    }

    fn nearest(&self, call: &KernelCall, position: f64) -> Result<usize> {
        let modes = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"];
        let old_mode = if self.scale < 1.0 { "ceil" } else { "floor" };
        let is_tie = (position - position.floor() - 0.5).abs() <= TIE;
        let mode =
            if is_before_opset_11(call) { old_mode } else { call.choice("nearest_mode", &modes)? };
        let index = match mode {
            "floor" => position.floor(),
            "ceil" => position.ceil(),
            "round_prefer_floor" if is_tie => position.floor(),
            _ if is_tie => position.ceil(),
            _ => position.round(),
        };
        Ok((index as usize).min(self.old - 1))
    }

    /// The filter's value at `position`, over the inputs that `read` gives.
    fn blend(&self, call: &KernelCall, position: f64, read: impl Fn(usize) -> f64) -> f64 {
        let is_cubic = call.text("mode") == Some("cubic");
        let a = call.float_or("cubic_coeff_a", -0.75);
        let width =
            if call.flag("antialias") { f64::from(self.scale).recip().max(1.0) } else { 1.0 };
        let mut sum = 0.0;
        let mut weights = 0.0;
        for index in
            (position - 2.0 * width).ceil() as i64..=(position + 2.0 * width).floor() as i64
        {
            let weight = match (index as f64 - position).abs() / width {
                d if !is_cubic => (1.0 - d).max(0.0),
                d @ ..1.0 => (a + 2.0) * d.powi(3) - (a + 3.0) * d * d + 1.0,
                d => a * (d - 1.0) * (d - 2.0).powi(2),
            };
            let inside = index.clamp(0, self.old as i64 - 1);
            if weight != 0.0 && (inside == index || !call.flag("exclude_outside")) {
                sum += weight * read(inside as usize);
                weights += weight;
            }
        }
        sum / weights
    }
}

fn resize(call: &KernelCall) -> Result<Stored> {
    const MAPPINGS: [&str; 7] = [
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_half_pixel_for_nn",
        "tf_crop_and_resize",
    ];
    let mapping = if is_before_opset_11(call) {
        "asymmetric"
    } else {
        call.choice("coordinate_transformation_mode", &MAPPINGS)?
    };
    let is_nearest = call.choice("mode", &["nearest", "linear", "bilinear", "cubic"])? == "nearest";
    let mut x = call.input(0)?.clone();
    let mut inside = Vec::from_iter(x.shape.iter().map(|&size| vec![true; size]));
    for scaling in
        scalings(call)?.iter().filter(|s| s.scale != 1.0 || mapping == "tf_crop_and_resize")
    {
        let shape = with_size(&x.shape, scaling.axis, scaling.new);
        checked_elements(&shape)?;
        if scaling.new > 0 && scaling.old == 0 {
            invalid!("an empty axis cannot be enlarged");
        }
        let positions = Vec::from_iter((0..scaling.new).map(|at| scaling.coordinate(mapping, at)));
        inside[scaling.axis] = positions.iter().map(Option::is_some).collect();
        let positions = positions.into_iter().map(Option::unwrap_or_default);
        x = if is_nearest {
            take_along(
                &x,
                scaling.axis,
                &positions.map(|at| scaling.nearest(call, at)).collect::<Result<Vec<_>>>()?,
            )?
        } else {
            blended(call, &x, scaling, &positions.collect::<Vec<_>>())
        };
    }
    if inside.iter().flatten().any(|&is_inside| !is_inside) {
        let is_inside = |at: Vec<usize>| at.into_iter().zip(&inside).all(|(at, all)| all[at]);
        let fill = call.float_or("extrapolation_value", 0.0);
        let kept = all_coordinates(&x.shape)?
            .zip(x.reals())
            .map(|(at, x)| if is_inside(at) { x } else { fill });
        x = x.like(kept.collect::<Vec<_>>());
    }
    Ok(x.cast(call.input(0)?.kind))
}

/// In `f64`, so that integers are rounded only once.
fn blended(call: &KernelCall, x: &Stored, scaling: &Scaling, positions: &[f64]) -> Stored {
    let shape = with_size(&x.shape, scaling.axis, scaling.new);
    let mut values = vec![0.0; shape.iter().product()];
    let [old, new] = [&x.shape, &shape].map(|shape| Lanes::along(shape, &[scaling.axis]));
    for (old, new) in old.iter().zip(new.iter()) {
        for (&target, &position) in new.iter().zip(positions) {
            values[target] = scaling.blend(call, position, |index| x.real(old[index]));
        }
    }
    Stored::from_reals(pimc_base::tensor::DataType::F64, shape, values)
}
