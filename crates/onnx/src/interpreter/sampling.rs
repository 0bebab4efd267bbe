//! Operators that read an image at coordinates that another tensor gives.

use super::arrays::{all_coordinates, offset_of};
use super::call::{KernelCall, sizes};
use super::kernel::{Kernel, kernel};
use super::reductions::Reduction;
use crate::model::{NodeExt, Stored};
use pimc_base::{Result, invalid};

pub const KERNELS: &[Kernel] = &[
    kernel("RoiAlign", roi_align),
    kernel("GridSample", grid_sample),
    kernel("AffineGrid", affine_grid),
];

fn roi_align(call: &KernelCall) -> Result<Stored> {
    let x = call.input(0)?;
    let regions = call.input(1)?;
    let samples = call.input(2)?;
    let (&[images, channels, height, width], &[count, 4]) = (&*x.shape, &*regions.shape) else {
        invalid!("its input needs 4 axes, and its regions 4 numbers each");
    };
    if height == 0 || width == 0 {
        invalid!("its images are empty");
    }
    if samples.elements() != count || samples.ints().any(|image| image as usize >= images) {
        invalid!("its batch indices do not fit its regions and its input");
    }
    let bins =
        ["output_height", "output_width"].map(|name| call.int(name).unwrap_or(1).max(1) as usize);
    let mappings = ["half_pixel", "output_half_pixel"];
    let is_shifted = call.opset >= 16
        && call.choice("coordinate_transformation_mode", &mappings)? == "half_pixel";
    let takes_max = call.choice("mode", &["avg", "max"])? == "max";
    let bin = |at: Vec<usize>| {
        let [rows, columns] = [(0, height), (1, width)].map(|(axis, size)| {
            let [start, end] = [1 - axis, 3 - axis].map(|corner| {
                regions.real(4 * at[0] + corner) * call.float_or("spatial_scale", 1.0)
                    - 0.5 * f64::from(is_shifted)
            });
            let length =
                if is_shifted { end - start } else { (end - start).max(1.0) } / bins[axis] as f64;
            sample_points(call, start + at[2 + axis] as f64 * length, length, size)
        });
        let plane = (samples.int(at[0]) as usize * channels + at[1]) * height * width;
        let term =
            |(y, a): &(usize, f64), (z, b): &(usize, f64)| a * b * x.real(plane + y * width + z);
        let terms =
            Vec::from_iter(rows.iter().flat_map(|y| columns.iter().map(move |z| term(y, z))));
        if takes_max && !terms.is_empty() {
            Reduction::Max.of(&terms)
        } else {
            4.0 * Reduction::Mean.of(&terms)
        }
    };
    let shape = vec![count, channels, bins[0], bins[1]];
    Ok(Stored::from_reals(x.kind, shape.clone(), all_coordinates(&shape)?.map(bin)))
}

/// The two neighbours of each point at which a bin is sampled, and their weights.
fn sample_points(call: &KernelCall, start: f64, length: f64, size: usize) -> Vec<(usize, f64)> {
    const MOST: usize = 1 << 12;
    let stated = call.int("sampling_ratio").filter(|&count| count > 0);
    let count = stated.map_or(length.ceil() as usize, |count| count as usize).min(MOST);
    let neighbours = |point: usize| {
        let position = start + (point as f64 + 0.5) * length / count as f64;
        let weight = f64::from((-1.0..=size as f64).contains(&position));
        let position = position.clamp(0.0, size as f64 - 1.0);
        [
            (position as usize, weight * (1.0 - position.fract())),
            (position.ceil() as usize, weight * position.fract()),
        ]
    };
    (0..count).flat_map(neighbours).collect()
}

fn affine_grid(call: &KernelCall) -> Result<Stored> {
    let theta = call.input(0)?;
    let size = sizes(call.input(1)?.ints())?;
    let image = size.get(2..).unwrap_or_default();
    let rank = size.len().saturating_sub(2);
    if rank == 0 || theta.shape != [size[0], rank, rank + 1] {
        invalid!("its matrices of shape {:?} do not fit the size {size:?}", theta.shape);
    }
    let centred = |at: usize, size: usize| {
        if call.flag("align_corners") {
            2.0 * at as f64 / (size as f64 - 1.0).max(1.0) - 1.0
        } else {
            (2.0 * at as f64 + 1.0) / size as f64 - 1.0
        }
    };
    let coordinate = |at: Vec<usize>| -> f64 {
        let point = (0..rank).rev().map(|axis| centred(at[1 + axis], image[axis])).chain([1.0]);
        let row = offset_of(&theta.shape, &[at[0], at[rank + 1], 0]);
        point.enumerate().map(|(column, x)| x * theta.real(row + column)).sum()
    };
    let shape = [&size[..1], image, &[rank]].concat();
    Ok(Stored::from_reals(theta.kind, shape.clone(), all_coordinates(&shape)?.map(coordinate)))
}

/// How GridSample reads along one axis.
struct Sampler {
    mode: &'static str,
    padding: &'static str,
    aligns_corners: bool,
}

impl Sampler {
    /// `position`, moved inside an axis of this size if the padding says so.
    fn padded(&self, position: f64, size: f64) -> f64 {
        let (edge, span) = if self.aligns_corners { (0.0, size - 1.0) } else { (-0.5, size) };
        match self.padding {
            "zeros" => position,
            "reflection" if span > 0.0 => {
                let reflected =
                    edge + span - ((position - edge).rem_euclid(2.0 * span) - span).abs();
                reflected.clamp(0.0, size - 1.0)
            }
            _ => position.clamp(0.0, size - 1.0),
        }
    }

    /// The inputs that a coordinate from −1 to 1 reads, and their weights.
    fn taps(&self, coordinate: f64, size: usize) -> Vec<(usize, f64)> {
        let size = size as f64;
        let position = if self.aligns_corners {
            (coordinate + 1.0) / 2.0 * (size - 1.0)
        } else {
            ((coordinate + 1.0) * size - 1.0) / 2.0
        };
        let position =
            if self.mode.ends_with("cubic") { position } else { self.padded(position, size) };
        let weight = |index: f64| match (index - position).abs() {
            _ if self.mode == "nearest" => f64::from(index == position.round_ties_even()),
            d if self.mode.ends_with("linear") => (1.0 - d).max(0.0),
            d @ ..1.0 => (1.25 * d - 2.25) * d * d + 1.0,
            d => -0.75 * (d - 1.0) * (d - 2.0).powi(2),
        };
        let tap = |offset: i32| {
            let index = position.floor() + f64::from(offset);
            let inside = self.padded(index, size);
            ((0.0..size).contains(&inside) && weight(index) != 0.0)
                .then(|| (inside as usize, weight(index)))
        };
        (-1..=2).filter_map(tap).collect()
    }
}

fn grid_sample(call: &KernelCall) -> Result<Stored> {
    let x = call.input(0)?;
    let grid = call.input(1)?;
    let rank = x.shape.len().saturating_sub(2);
    let has_points = grid.shape.get(rank + 1..) == Some(&[rank]);
    if rank == 0 || x.shape.contains(&0) || !has_points || grid.shape[0] != x.shape[0] {
        invalid!("its grid of shape {:?} does not fit an input of {:?}", grid.shape, x.shape);
    }
    let sampler = Sampler {
        mode: call.choice("mode", &["linear", "bilinear", "nearest", "cubic", "bicubic"])?,
        padding: call.choice("padding_mode", &["zeros", "border", "reflection"])?,
        aligns_corners: call.flag("align_corners"),
    };
    let sample = |at: Vec<usize>| -> f64 {
        let point = offset_of(&grid.shape, &[&at[..1], &at[2..], &[0]].concat());
        let mut terms = vec![(at[0] * x.shape[1] + at[1], 1.0)];
        for (axis, &size) in x.shape[2..].iter().enumerate() {
            let taps = sampler.taps(grid.real(point + rank - 1 - axis), size);
            let refined = |&(outer, a): &(usize, f64)| {
                taps.iter().map(move |(inner, b)| (outer * size + inner, a * b))
            };
            terms = terms.iter().flat_map(refined).collect();
        }
        terms.into_iter().map(|(offset, weight)| weight * x.real(offset)).sum()
    };
    let shape = [&x.shape[..2], &grid.shape[1..=rank]].concat();
    Ok(Stored::from_reals(x.kind, shape.clone(), all_coordinates(&shape)?.map(sample)))
}
