//! Conv and ConvTranspose.
//!
//! The graph has only a two-dimensional convolution, and every other form is brought to it. One
//! spatial axis gets a second of size 1. Past two, the first axis is folded away: its outputs
//! become samples, and its taps become input channels.
//!
//! A transposed convolution is not run on an input padded with zeros, which would waste most of its
//! products. Outputs that lie a stride apart use the same taps, and make up one *phase*. One
//! ordinary convolution gives all phases at once as channels, and a view interleaves them.

use super::row::*;
use super::window::{WindowAxis, depth_as_samples, list, spatial_sizes, window_axes};
use super::{Call, Rule};
use crate::frontend::builder::{Builder, Convolution, Value};
use crate::graph::{Axis, Window};
use pimc_base::{Result, invalid};
use pimc_onnx::NodeExt;

pub const OPERATORS: &[Operator] = &[
    row("Conv", Layer, CONV_ATTRIBUTES).needs(&[CONSTANT_WEIGHTS]).lowers(conv),
    row(
        "ConvTranspose",
        Layer,
        &[
            Text("auto_pad"),
            Ints("dilations"),
            Int("group"),
            Ints("kernel_shape"),
            Ints("output_padding"),
            Ints("output_shape"),
            Ints("pads"),
            Ints("strides"),
        ],
    )
    .needs(&[CONSTANT_WEIGHTS, COVERED_STRIDE])
    .lowers(conv_transpose),
    // With weights and no lowering, it can only be folded.
    row("ConvInteger", Layer, CONV_ATTRIBUTES),
];

pub const CONV_ATTRIBUTES: &[Attribute] = &[
    Text("auto_pad"),
    Ints("dilations"),
    Int("group"),
    Ints("kernel_shape"),
    Ints("pads"),
    Ints("strides"),
];

pub const CONSTANT_WEIGHTS: Rule = Rule("constant weights");
/// ONNX's own reference and ONNX Runtime disagree on the others.
const COVERED_STRIDE: Rule = Rule("a kernel at least as wide as its stride, under auto_pad SAME");

/// A convolution's tensors, with any number of spatial axes.
struct Operands {
    input: Value,
    weights: Value,
    /// One value for each output channel, or one for all.
    bias: Value,
    groups: usize,
}

impl Operands {
    fn of(call: &Call) -> Result<Self> {
        let input = call.input(0)?.clone();
        let weights = call.input(1)?.clone();
        let count = spatial_sizes(&input)?.len();
        call.require(weights.is_constant(), CONSTANT_WEIGHTS)?;
        let stated =
            call.ints("kernel_shape").map(|_| list(call, "kernel_shape", count, 1)).transpose()?;
        if weights.rank() != input.rank()
            || stated.is_some_and(|sizes| sizes != weights.shape()[2..])
        {
            invalid!(
                "its weights of shape {:?} do not fit its input or kernel_shape",
                weights.shape()
            );
        }
        spatial_sizes(&weights)?;
        let groups = call.positive("group", Some(1))?;
        let first = weights.shape()[0];
        let second = weights.shape()[1];
        let (inputs, outputs) = if call.is("ConvTranspose") {
            (first, second * groups)
        } else {
            (second * groups, first)
        };
        if inputs != input.shape()[1] || !first.is_multiple_of(groups) {
            return wrong_channels(call, groups);
        }
        let bias = match call.optional(2) {
            None => Value::scalar(0.0),
            Some(bias) if bias.elements() == outputs => bias.reshape(vec![outputs])?,
            Some(bias) => {
                invalid!("its bias has {} values for {outputs} channels", bias.elements())
            }
        };
        Ok(Self { input, weights, bias, groups })
    }

    /// The bias, reshaped to `shape` if there is one.
    fn bias_as(&self, shape: Vec<usize>) -> Result<Value> {
        if self.bias.rank() == 0 { Ok(self.bias.clone()) } else { self.bias.reshape(shape) }
    }

    /// With a second spatial axis, of size 1, before the only one.
    fn with_unit_axis(self) -> Result<Self> {
        let raise = |x: &Value| x.reshape([&x.shape()[..2], &[1], &x.shape()[2..]].concat());
        Ok(Self { input: raise(&self.input)?, weights: raise(&self.weights)?, ..self })
    }

    /// The layer without its first spatial axis, whose outputs become samples and whose taps
    /// become input channels. `source` gives the input that an output's tap reads.
    fn without_first_axis(
        self,
        builder: &mut Builder,
        outputs: usize,
        input_axis: usize,
        source: impl Fn(usize, usize) -> Option<usize>,
    ) -> Result<Self> {
        let shape = self.input.shape();
        let taps = self.weights.shape()[2];
        let slices =
            builder.take(&self.input, 2, outputs * taps, |at| source(at / taps, at % taps))?;
        let groups = self.groups;
        let each = shape[1] / self.groups;
        let slices =
            slices.reshape([&[shape[0], groups, each, outputs, taps], &shape[3..]].concat())?;
        let order = Vec::from_iter([0, 1, 4, 2, 3].into_iter().chain(5..slices.rank()));
        let slices = builder.transpose(&slices, &order)?;
        let slices =
            slices.reshape([&[shape[0], shape[1] * taps, outputs], &shape[3..]].concat())?;

        // Each group's input channels, with the taps outermost as they are in the slices.
        let stored = self.weights.shape();
        let split = [&[groups, stored[0] / groups], &stored[1..]].concat();
        let mut order = Vec::from_iter((0..split.len()).filter(|&axis| axis != 3));
        order.insert(input_axis + 1, 3);
        let mut shape = [&stored[..2], &stored[3..]].concat();
        shape[input_axis] *= taps;
        let weights = builder.transpose(&self.weights.reshape(split)?, &order)?.reshape(shape)?;
        Ok(Self { input: depth_as_samples(builder, &slices)?, weights, ..self })
    }
}

/// Undoes [`depth_as_samples`].
fn with_depth(builder: &mut Builder, slices: &Value, depth: usize) -> Result<Value> {
    let shape = [&[slices.shape()[0] / depth, depth], &slices.shape()[1..]].concat();
    builder.swap_axes(&slices.reshape(shape)?, 1, 2)
}

/// Undoes [`Layer::with_unit_axis`].
fn without_unit_axis(image: &Value) -> Result<Value> {
    image.reshape([&image.shape()[..2], &image.shape()[3..]].concat())
}

fn wrong_channels<T>(call: &Call, groups: usize) -> Result<T> {
    invalid!(
        "its weights of shape {:?} do not fit an input of {} channels in {groups} group(s); \
         export the model again",
        call.input(1)?.shape(),
        call.input(0)?.shape()[1]
    )
}

pub fn conv(builder: &mut Builder, call: &Call) -> Result<Value> {
    let layer = Operands::of(call)?;
    let window_axes = window_axes(call, &layer.input.shape()[2..], &layer.weights.shape()[2..])?;
    convolve(builder, layer, &window_axes)
}

fn convolve(builder: &mut Builder, layer: Operands, window_axes: &[WindowAxis]) -> Result<Value> {
    match *window_axes {
        [x] => {
            without_unit_axis(&convolve(builder, layer.with_unit_axis()?, &[WindowAxis::UNIT, x])?)
        }
        [y, x] => {
            let bias = layer.bias_as(vec![layer.weights.shape()[0], 1, 1])?;
            let Operands { input, weights, groups, .. } = layer;
            let window = Window { y: y.axis, x: x.axis };
            let output = [y.output, x.output];
            let result =
                builder.convolve(&input, Convolution { weights, groups, window, output })?;
            builder.sum(&result, &bias)
        }
        _ => {
            let WindowAxis { axis, input, output, .. } = window_axes[0];
            let source = |at, tap| usize::try_from(axis.input(at, tap)).ok().filter(|&i| i < input);
            let layer = layer.without_first_axis(builder, output, 1, source)?;
            let slices = convolve(builder, layer, &window_axes[1..])?;
            with_depth(builder, &slices, output)
        }
    }
}

/// One axis of a transposed convolution: input `i` and tap `t` reach `i·stride + t·dilation −
/// crop`.
#[derive(Debug, Clone, Copy)]
struct TransposedAxis {
    taps: usize,
    stride: usize,
    dilation: usize,
    crop: usize,
    output: usize,
}

fn transposed_axes(call: &Call, image: &[usize], kernel: &[usize]) -> Result<Vec<TransposedAxis>> {
    let count = image.len();
    let strides = list(call, "strides", count, 1)?;
    let dilations = list(call, "dilations", count, 1)?;
    let pads = list(call, "pads", 2 * count, 0)?;
    let extra = list(call, "output_padding", count, 0)?;
    let stated = call.ints("output_shape").filter(|stated| stated.len() >= count);
    let mode = call.text("auto_pad").unwrap_or("NOTSET");
    let along = |position: usize| {
        let taps = kernel[position];
        let stride = strides[position];
        let dilation = dilations[position];
        let reach = Axis { taps, stride, dilation, pad: 0 }.span(image[position]) + extra[position];
        let wanted = match (stated, mode) {
            (Some(stated), _) => Some(stated[stated.len() - count + position]),
            (_, "SAME_UPPER" | "SAME_LOWER") => {
                call.require(reach >= image[position] * stride, COVERED_STRIDE)?;
                Some((image[position] * stride) as i64)
            }
            _ => None,
        };
        let (crop, output) = match wanted {
            None if mode == "VALID" => (0, reach as i64),
            None => (
                pads[position] as i64,
                reach as i64 - (pads[position] + pads[count + position]) as i64,
            ),
            Some(wanted) => {
                let total = (reach as i64).saturating_sub(wanted).max(0);
                (if mode == "SAME_UPPER" { total / 2 } else { total - total / 2 }, wanted)
            }
        };
        if output < 1 {
            invalid!("its pads or output_shape leave no output");
        }
        Ok(TransposedAxis {
            taps,
            stride,
            dilation,
            crop: crop as usize,
            output: super::call::size(output, "output")?,
        })
    };
    (0..count).map(along).collect()
}

fn conv_transpose(builder: &mut Builder, call: &Call) -> Result<Value> {
    let layer = Operands::of(call)?;
    let transposed_axes =
        transposed_axes(call, &layer.input.shape()[2..], &layer.weights.shape()[2..])?;
    convolve_transposed(builder, layer, &transposed_axes)
}

fn convolve_transposed(
    builder: &mut Builder,
    layer: Operands,
    transposed_axes: &[TransposedAxis],
) -> Result<Value> {
    const UNIT: TransposedAxis =
        TransposedAxis { taps: 1, stride: 1, dilation: 1, crop: 0, output: 1 };
    match *transposed_axes {
        [x] => without_unit_axis(&by_phases(builder, &layer.with_unit_axis()?, UNIT, x)?),
        [y, x] => by_phases(builder, &layer, y, x),
        _ => {
            let TransposedAxis { stride, dilation, crop, output, .. } = transposed_axes[0];
            let depth = layer.input.shape()[2];
            let source = |at: usize, tap: usize| {
                let reach = (at + crop).checked_sub(tap * dilation)?;
                Some(reach / stride).filter(|&input| input * stride == reach && input < depth)
            };
            let layer = layer.without_first_axis(builder, output, 0, source)?;
            let slices = convolve_transposed(builder, layer, &transposed_axes[1..])?;
            with_depth(builder, &slices, output)
        }
    }
}

/// A convolution that makes all the outputs of one stride at once, as channels, and then a view.
fn by_phases(
    builder: &mut Builder,
    layer: &Operands,
    y: TransposedAxis,
    x: TransposedAxis,
) -> Result<Value> {
    let image = &layer.input;
    let weights = &layer.weights;
    let groups = layer.groups;
    let &[inputs, outputs, rows, columns] = weights.shape() else { unreachable!("it is an image") };
    let [py, px] = [y, x].map(Phases::of);

    let mut weights = weights.reshape(vec![groups, inputs / groups, outputs, rows, columns])?;
    for (axis, along, phases) in [(3, y, py), (4, x, px)] {
        let taps = phases.axis.taps;
        weights = builder.take(&weights, axis, along.stride * taps, |position| {
            let reach = position / taps + (taps - 1 - position % taps) * along.stride;
            Some(reach / along.dilation).filter(|&t| t * along.dilation == reach && t < along.taps)
        })?;
    }
    let ty = py.axis.taps;
    let tx = px.axis.taps;
    let dense = weights.stored().map_or(weights, Value::from);
    let split =
        dense.reshape(vec![groups, inputs / groups, outputs, y.stride, ty, x.stride, tx])?;
    let channels = groups * y.stride * x.stride * outputs;
    let weights = builder.transpose(&split, &[0, 3, 5, 2, 1, 4, 6])?;
    let weights = weights.reshape(vec![channels, inputs / groups, ty, tx])?;

    let window = Window { y: py.axis, x: px.axis };
    let output = [py.count, px.count];
    let result = builder.convolve(image, Convolution { weights, groups, window, output })?;
    let n = image.shape()[0];
    let result =
        result.reshape(vec![n, groups, y.stride, x.stride, outputs, py.count, px.count])?;
    let result = builder.sum(&result, &layer.bias_as(vec![groups, 1, 1, outputs, 1, 1])?)?;
    let result = builder.transpose(&result, &[0, 1, 4, 5, 2, 6, 3])?;
    let mut result =
        result.reshape(vec![n, groups * outputs, py.count * y.stride, px.count * x.stride])?;
    for (axis, along, phases) in [(2, y, py), (3, x, px)] {
        result = builder.slice(&result, axis, phases.skip..phases.skip + along.output)?;
    }
    Ok(result)
}

/// The window that makes `count` strides of outputs, of which the first `skip` are cropped.
#[derive(Clone, Copy)]
struct Phases {
    axis: Axis,
    count: usize,
    skip: usize,
}

impl Phases {
    fn of(along: TransposedAxis) -> Self {
        let behind = (along.taps - 1) * along.dilation / along.stride;
        let first = (along.crop / along.stride).min(behind);
        let skip = along.crop - first * along.stride;
        let axis = Axis { taps: behind + 1, pad: behind - first, ..Axis::POINT };
        Self { axis, count: (skip + along.output).div_ceil(along.stride), skip }
    }
}
