//! Resize and Upsample.

use super::layout::{Lanes, positions, resized, taken};
use super::step::{Step, axes};
use crate::model::{NodeExt, Stored};
use pimc_base::limits::checked_elements;
use pimc_base::{Result, invalid};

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

fn is_old(step: &Step) -> bool {
    step.is("Upsample") || step.opset < 11
}

fn scalings(step: &Step) -> Result<Vec<Scaling>> {
    let shape = &step.input(0)?.shape;
    let axes =
        axes(step.ints("axes").unwrap_or(&Vec::from_iter(0..shape.len() as i64)), shape.len())?;
    let sizes = step.filled(3).map(|sizes| Vec::from_iter(sizes.floats()));
    let scales = step.filled(if is_old(step) { 1 } else { 2 }).map(|all| all.floats().collect());
    let given =
        sizes.clone().or(scales).or(step.floats("scales").map(Vec::from)).unwrap_or_default();
    if given.len() != axes.len() || !given.iter().all(|&value| value >= 0.0) {
        invalid!("it needs a positive scale or size for each of its {} axes", axes.len());
    }
    let ratios = || axes.iter().zip(&given).map(|(&axis, size)| size / shape[axis] as f32);
    let policy =
        step.choice("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])?;
    let region = step.filled(1).filter(|region| region.elements() == 2 * axes.len());
    let scaling = |(place, &axis): (usize, &usize)| {
        let old = shape[axis] as f32;
        let common =
            ratios().fold(f32::NAN, if policy == "not_larger" { f32::min } else { f32::max });
        let (scale, new) = match (&sizes, policy) {
            (None, _) => (given[place], old * given[place]),
            (_, "stretch") => (given[place] / old, given[place]),
            _ => (common, (old * common).round()),
        };
        let crop = region.map_or(0.0..1.0, |all| all.float(place)..all.float(axes.len() + place));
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
        let place = match mode {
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
        (mode != "tf_crop_and_resize" || (0.0..=old - 1.0).contains(&place)).then_some(place.into())
    }

    fn nearest(&self, step: &Step, place: f64) -> Result<usize> {
        let modes = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"];
        let old_mode = if self.scale < 1.0 { "ceil" } else { "floor" };
        let is_tie = (place - place.floor() - 0.5).abs() <= TIE;
        let index = match if is_old(step) { old_mode } else { step.choice("nearest_mode", &modes)? }
        {
            "floor" => place.floor(),
            "ceil" => place.ceil(),
            "round_prefer_floor" if is_tie => place.floor(),
            _ if is_tie => place.ceil(),
            _ => place.round(),
        };
        Ok((index as usize).min(self.old - 1))
    }

    /// The filter's value at `place`, over the inputs that `read` gives.
    fn blend(&self, step: &Step, place: f64, read: impl Fn(usize) -> f64) -> f64 {
        let is_cubic = step.text("mode") == Some("cubic");
        let a = step.real("cubic_coeff_a", -0.75);
        let width =
            if step.flag("antialias") { f64::from(self.scale).recip().max(1.0) } else { 1.0 };
        let mut sum = 0.0;
        let mut weights = 0.0;
        for index in (place - 2.0 * width).ceil() as i64..=(place + 2.0 * width).floor() as i64 {
            let weight = match (index as f64 - place).abs() / width {
                d if !is_cubic => (1.0 - d).max(0.0),
                d @ ..1.0 => (a + 2.0) * d.powi(3) - (a + 3.0) * d * d + 1.0,
                d => a * (d - 1.0) * (d - 2.0).powi(2),
            };
            let inside = index.clamp(0, self.old as i64 - 1);
            if weight != 0.0 && (inside == index || !step.flag("exclude_outside")) {
                (sum, weights) = (sum + weight * read(inside as usize), weights + weight);
            }
        }
        sum / weights
    }
}

pub fn resize(step: &Step) -> Result<Stored> {
    const MAPPINGS: [&str; 7] = [
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_half_pixel_for_nn",
        "tf_crop_and_resize",
    ];
    let mapping = if is_old(step) {
        "asymmetric"
    } else {
        step.choice("coordinate_transformation_mode", &MAPPINGS)?
    };
    let is_nearest = step.choice("mode", &["nearest", "linear", "bilinear", "cubic"])? == "nearest";
    let mut x = step.input(0)?.clone();
    let mut inside = Vec::from_iter(x.shape.iter().map(|&size| vec![true; size]));
    for scaling in
        scalings(step)?.iter().filter(|s| s.scale != 1.0 || mapping == "tf_crop_and_resize")
    {
        let shape = resized(&x.shape, scaling.axis, scaling.new);
        if checked_elements(&shape)? > 0 && scaling.old == 0 {
            invalid!("an empty axis cannot be enlarged");
        }
        let places = Vec::from_iter((0..scaling.new).map(|at| scaling.coordinate(mapping, at)));
        inside[scaling.axis] = places.iter().map(Option::is_some).collect();
        let places = places.into_iter().map(Option::unwrap_or_default);
        x = if is_nearest {
            taken(
                &x,
                scaling.axis,
                &places.map(|at| scaling.nearest(step, at)).collect::<Result<Vec<_>>>()?,
            )?
        } else {
            blended(step, &x, scaling, &places.collect::<Vec<_>>())
        };
    }
    if inside.iter().flatten().any(|&is_inside| !is_inside) {
        let is_inside = |at: Vec<usize>| at.into_iter().zip(&inside).all(|(at, all)| all[at]);
        let fill = step.real("extrapolation_value", 0.0);
        let kept =
            positions(&x.shape)?.zip(x.reals()).map(|(at, x)| if is_inside(at) { x } else { fill });
        x = x.like(kept.collect::<Vec<_>>());
    }
    Ok(x.cast(step.input(0)?.kind))
}

/// In `f64`, so that integers are rounded only once.
fn blended(step: &Step, x: &Stored, scaling: &Scaling, places: &[f64]) -> Stored {
    let shape = resized(&x.shape, scaling.axis, scaling.new);
    let mut values = vec![0.0; shape.iter().product()];
    let [old, new] = [&x.shape, &shape].map(|shape| Lanes::along(shape, &[scaling.axis]));
    for (old, new) in old.iter().zip(new.iter()) {
        for (&target, &place) in new.iter().zip(places) {
            values[target] = scaling.blend(step, place, |index| x.real(old[index]));
        }
    }
    Stored::from_reals(pimc_base::tensor::DataType::F64, shape, values)
}
