//! Resize and Upsample, one axis after another.
//!
//! Where each output lies among the inputs is known at compile time. So the nearest mode is only a
//! view, and a filter is a sum over its taps of a view times constant weights.

use super::call::{axes, size};
use super::row::*;
use super::{Call, Rule};
use crate::frontend::builder::{Builder, Value};
use pimc_base::limits::checked_elements;
use pimc_base::{Result, invalid, unsupported};
use pimc_onnx::NodeExt;

pub const OPERATORS: &[Operator] = &[
    row(
        "Resize",
        View,
        &[
            Int("antialias"),
            Ints("axes"),
            Text("coordinate_transformation_mode"),
            Float("cubic_coeff_a"),
            Int("exclude_outside"),
            Float("extrapolation_value"),
            Text("keep_aspect_ratio_policy"),
            Text("mode"),
            Text("nearest_mode"),
        ],
    )
    .shaped_by(ShapeInputs::AfterFirst)
    .needs(&[CONSTANT_SIZES])
    .lowers(resize),
    row("Upsample", View, &[Text("mode"), Floats("scales")])
        .shaped_by(ShapeInputs::AfterFirst)
        .needs(&[CONSTANT_SIZES])
        .lowers(resize),
];

const CONSTANT_SIZES: Rule = Rule("constant scales, sizes and region");

const CROP: &str = "tf_crop_and_resize";
/// Rounding in `f32` moves a coordinate that is exactly a half by up to this.
const TIE: f32 = 1e-6;

/// How one axis is resized. The arithmetic is in `f32`, since ties must round as they do in ONNX
/// Runtime.
#[derive(Clone, Copy)]
struct AxisScale {
    axis: usize,
    from: usize,
    to: usize,
    scale: f32,
    /// The shares of the input at which a crop starts and ends.
    start: f32,
    end: f32,
}

/// An input that an output reads.
#[derive(Clone, Copy)]
struct Tap {
    index: usize,
    weight: f64,
}

fn resize(builder: &mut Builder, call: &Call) -> Result<Value> {
    let mut value = call.input(0)?.clone();
    let is_before_opset_11 = call.is("Upsample") || call.opset < 11;
    let default = if is_before_opset_11 { "asymmetric" } else { "half_pixel" };
    let coordinates = call.text("coordinate_transformation_mode").unwrap_or(default);
    let mut scalings = scalings(call, value.shape(), is_before_opset_11)?;
    if coordinates == CROP {
        crop(call, &mut scalings)?;
    }
    let mut shape = value.shape().to_vec();
    scalings.iter().for_each(|scaling| shape[scaling.axis] = scaling.to);
    if checked_elements(&shape)? == 0 || value.elements() == 0 {
        unsupported!("empty tensors are not supported");
    }
    let mut inside = Value::scalar(1.0);
    for scaling in scalings.into_iter().filter(|s| s.scale != 1.0 || (s.start, s.end) != (0.0, 1.0))
    {
        let positions = (0..scaling.to).map(|output| scaling.source(coordinates, output as f32));
        let positions = positions.collect::<Result<Vec<_>>>()?;
        value = scaling.resample(builder, call, &value, &positions, is_before_opset_11)?;
        if coordinates == CROP {
            let flags =
                positions.iter().map(|x| f64::from((0.0..=scaling.from as f32 - 1.0).contains(x)));
            inside = builder
                .product(&inside, &Value::along(scaling.axis, shape.len(), flags.collect()))?;
        }
    }
    let fill = call.float("extrapolation_value").unwrap_or(0.0);
    if inside.to_scalar() == Some(1.0) {
        return Ok(value);
    }
    let outside =
        inside.to_floats().into_iter().flatten().map(|flag| if flag == 0.0 { fill } else { 0.0 });
    let kept = builder.product(&value, &inside)?;
    builder.sum(&kept, &Value::floats(inside.shape().into(), outside))
}

fn crop(call: &Call, scalings: &mut [AxisScale]) -> Result<()> {
    let region = call.floats_at(1, CONSTANT_SIZES)?.unwrap_or_default();
    if region.len() != 2 * scalings.len() {
        invalid!("its roi needs a start and an end for each of its {} axes", scalings.len());
    }
    let (starts, ends) = region.split_at(scalings.len());
    for (scaling, (&start, &end)) in scalings.iter_mut().zip(starts.iter().zip(ends)) {
        scaling.start = start as f32;
        scaling.end = end as f32;
    }
    Ok(())
}

fn scalings(call: &Call, shape: &[usize], is_before_opset_11: bool) -> Result<Vec<AxisScale>> {
    let axes = axes(call.ints("axes"), shape.len())?;
    let stated = call.attribute("scales").map(|s| s.floats.iter().map(|&s| s.into()).collect());
    let scales = call.floats_at(if is_before_opset_11 { 1 } else { 2 }, CONSTANT_SIZES)?.or(stated);
    let sizes = call.ints_at(3, CONSTANT_SIZES)?.filter(|sizes| !sizes.is_empty());
    let scaling = |axis: usize, to: i64, scale: f32| {
        if scale.is_nan() || scale <= 0.0 {
            invalid!("its scales and sizes must be positive");
        }
        Ok(AxisScale {
            axis,
            from: shape[axis],
            to: size(to, "result")?,
            scale,
            start: 0.0,
            end: 1.0,
        })
    };
    match (sizes, scales) {
        (Some(sizes), _) if sizes.len() == axes.len() => {
            let ratio = |(&axis, &to): (&usize, &i64)| to as f32 / shape[axis] as f32;
            let ratios = axes.iter().zip(&sizes).map(ratio);
            let common = match call.text("keep_aspect_ratio_policy").unwrap_or("stretch") {
                "not_larger" => ratios.reduce(f32::min),
                "not_smaller" => ratios.reduce(f32::max),
                "stretch" => None,
                other => {
                    invalid!("its keep_aspect_ratio_policy {other:?} is not one that ONNX defines")
                }
            };
            let one = |pair @ (&axis, &to): (&usize, &i64)| match common {
                Some(scale) => scaling(axis, (scale * shape[axis] as f32).round() as i64, scale),
                None => scaling(axis, to, ratio(pair)),
            };
            axes.iter().zip(&sizes).map(one).collect()
        }
        (None, Some(scales)) if scales.len() == axes.len() => (axes.iter().zip(scales))
            .map(|(&axis, s)| scaling(axis, (s as f32 * shape[axis] as f32) as i64, s as f32))
            .collect(),
        _ => invalid!("it needs a scale or a size for each of its {} axes", axes.len()),
    }
}

impl AxisScale {
    /// `value` with this axis read at `positions`.
    fn resample(
        self,
        builder: &mut Builder,
        call: &Call,
        value: &Value,
        positions: &[f32],
        is_before_opset_11: bool,
    ) -> Result<Value> {
        let mut rounded = |round: fn(f32) -> f32| {
            let index =
                |output: usize| Some((round(positions[output]) as usize).min(self.from - 1));
            builder.take(value, self.axis, self.to, index)
        };
        let is_smoothed = call.flag("antialias") && self.scale < 1.0;
        match call.text("mode").unwrap_or("nearest") {
            "nearest" => rounded(rounding(call, is_before_opset_11, self.scale)?),
            "linear" | "bilinear" if !is_smoothed => {
                let lower = rounded(f32::floor)?;
                let upper = rounded(f32::ceil)?;
                let shares =
                    positions.iter().map(|position| position.max(0.0).fract().into()).collect();
                let shares = Value::along(self.axis, value.rank(), shares);
                builder.map([&lower, &upper, &shares], |code, [lower, upper, share]| {
                    let rise = code.sub(upper, lower);
                    let part = code.mul(rise, share);
                    code.add(lower, part)
                })
            }
            "linear" | "bilinear" | "cubic" => {
                let narrowing = if is_smoothed { self.scale.into() } else { 1.0 };
                let taps =
                    positions.iter().map(|&position| self.taps(call, position.into(), narrowing));
                self.filtered(builder, value, &Vec::from_iter(taps))
            }
            other => invalid!("its mode {other:?} is not one that ONNX defines"),
        }
    }

    /// The inputs that the output at `position` reads. Antialiasing multiplies distances by
    /// `narrowing`, which widens the filter.
    fn taps(self, call: &Call, position: f64, narrowing: f64) -> Vec<Tap> {
        let cubic = (call.text("mode") == Some("cubic"))
            .then(|| call.float("cubic_coeff_a").unwrap_or(-0.75));
        let reach = (if cubic.is_some() { 2.0 } else { 1.0 } / narrowing).ceil() as i64;
        let last = self.from as i64 - 1;
        let tap = |index: i64| {
            let distance = (index as f64 - position).abs() * narrowing;
            let weight = match cubic {
                _ if call.flag("exclude_outside") && !(0..=last).contains(&index) => 0.0,
                None => (1.0 - distance).max(0.0),
                Some(a) if distance <= 1.0 => {
                    ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0
                }
                Some(a) if distance < 2.0 => {
                    a * (((distance - 5.0) * distance + 8.0) * distance - 4.0)
                }
                Some(_) => 0.0,
            };
            Tap { index: index.clamp(0, last) as usize, weight }
        };
        let below = position.floor().clamp(-1.0, last as f64 + 1.0) as i64;
        let mut taps = Vec::from_iter((below + 1 - reach..=below + reach).map(tap));
        let total: f64 = taps.iter().map(|tap| tap.weight).sum();
        taps.iter_mut().filter(|_| total != 0.0).for_each(|tap| tap.weight /= total);
        taps
    }

    /// The weighted sum of the taps, of which every output has the same number.
    fn filtered(self, builder: &mut Builder, value: &Value, taps: &[Vec<Tap>]) -> Result<Value> {
        (0..taps[0].len()).try_fold(Value::scalar(0.0), |sum, tap| {
            let inputs =
                builder.take(value, self.axis, self.to, |output| Some(taps[output][tap].index))?;
            let weights = taps.iter().map(|own| own[tap].weight).collect();
            let term = builder.product(&inputs, &Value::along(self.axis, value.rank(), weights))?;
            builder.sum(&sum, &term)
        })
    }

    /// Where an output lies among the inputs.
    fn source(self, coordinates: &str, output: f32) -> Result<f32> {
        let from = self.from as f32;
        let to = self.to as f32;
        let centred = (output + 0.5) / self.scale - 0.5;
        Ok(match coordinates {
            "pytorch_half_pixel" | "align_corners" if self.to == 1 => 0.0,
            "half_pixel" | "pytorch_half_pixel" => centred,
            "half_pixel_symmetric" => centred + from / 2.0 * (1.0 - to / (self.scale * from)),
            "align_corners" => output * (from - 1.0) / (to - 1.0),
            CROP if self.to == 1 => 0.5 * (self.start + self.end) * (from - 1.0),
            CROP => {
                self.start * (from - 1.0)
                    + output * (self.end - self.start) * (from - 1.0) / (to - 1.0)
            }
            "asymmetric" => output / self.scale,
            "tf_half_pixel_for_nn" => (output + 0.5) / self.scale,
            other => invalid!(
                "its coordinate_transformation_mode {other:?} is not one that ONNX defines"
            ),
        })
    }
}

fn rounding(call: &Call, is_before_opset_11: bool, scale: f32) -> Result<fn(f32) -> f32> {
    let old = if scale < 1.0 { "ceil" } else { "floor" };
    Ok(
        match call.text("nearest_mode").unwrap_or(if is_before_opset_11 {
            old
        } else {
            "round_prefer_floor"
        }) {
            "round_prefer_floor" => {
                |position| position.floor() + f32::from(position - position.floor() - 0.5 > TIE)
            }
            "round_prefer_ceil" => {
                |position| position.floor() + f32::from(position - position.floor() - 0.5 >= -TIE)
            }
            "floor" => f32::floor,
            "ceil" => f32::ceil,
            other => invalid!("its nearest_mode {other:?} is not one that ONNX defines"),
        },
    )
}
