//! The operators that have weights.

use super::window::{Slide, depth_as_samples, list, slides, spatial_sizes};
use super::{Call, Rule};
use crate::frontend::builder::{Builder, Convolution, Value};
use crate::graph::{Axis, Window};
use pimc_base::{Result, invalid};
use pimc_onnx::NodeExt;

pub const CONSTANT_WEIGHTS: Rule = Rule("constant weights");
/// ONNX's own reference and ONNX Runtime disagree on the others.
pub const COVERED_STRIDE: Rule =
    Rule("a kernel at least as wide as its stride, under auto_pad SAME");

pub fn gemm(builder: &mut Builder, call: &Call) -> Result<Value> {
    let mut matrix = |place, flag| match call.input(place)? {
        value if value.rank() != 2 && call.opset < 29 => {
            invalid!("a tensor of shape {:?} is no matrix", value.shape())
        }
        value if call.flag(flag) && value.rank() > 1 => builder.swap_last_axes(value),
        value => Ok(value.clone()),
    };
    let left = matrix(0, "transA")?;
    let right = matrix(1, "transB")?;
    let product = builder.matmul(&left, &right)?;
    let product = builder.scaled(&product, call.float("alpha").unwrap_or(1.0))?;
    let Some(bias) = call.optional(2) else { return Ok(product) };
    let bias = builder.scaled(bias, call.float("beta").unwrap_or(1.0))?;
    let bias = builder.broadcast(&bias, product.shape())?;
    builder.sum(&product, &bias)
}

/// A convolution's tensors, with any number of spatial axes.
struct Layer {
    input: Value,
    weights: Value,
    /// One value for each output channel, or one for all.
    bias: Value,
    groups: usize,
}

impl Layer {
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
    fn raised(self) -> Result<Self> {
        let raised = |x: &Value| x.reshape([&x.shape()[..2], &[1], &x.shape()[2..]].concat());
        Ok(Self { input: raised(&self.input)?, weights: raised(&self.weights)?, ..self })
    }

    /// The layer without its first spatial axis, whose outputs become samples and whose taps
    /// become input channels. `source` gives the input that an output's tap reads.
    fn flattened(
        self,
        builder: &mut Builder,
        outputs: usize,
        input_axis: usize,
        source: impl Fn(usize, usize) -> Option<usize>,
    ) -> Result<Self> {
        let shape = self.input.shape();
        let taps = self.weights.shape()[2];
        let sheets =
            builder.take(&self.input, 2, outputs * taps, |at| source(at / taps, at % taps))?;
        let groups = self.groups;
        let each = shape[1] / self.groups;
        let sheets =
            sheets.reshape([&[shape[0], groups, each, outputs, taps], &shape[3..]].concat())?;
        let order = Vec::from_iter([0, 1, 4, 2, 3].into_iter().chain(5..sheets.rank()));
        let sheets = builder.transpose(&sheets, &order)?;
        let sheets =
            sheets.reshape([&[shape[0], shape[1] * taps, outputs], &shape[3..]].concat())?;

        // Each group's input channels, with the taps outermost as they are in the sheets.
        let stored = self.weights.shape();
        let split = [&[groups, stored[0] / groups], &stored[1..]].concat();
        let mut order = Vec::from_iter((0..split.len()).filter(|&axis| axis != 3));
        order.insert(input_axis + 1, 3);
        let mut shape = [&stored[..2], &stored[3..]].concat();
        shape[input_axis] *= taps;
        let weights = builder.transpose(&self.weights.reshape(split)?, &order)?.reshape(shape)?;
        Ok(Self { input: depth_as_samples(builder, &sheets)?, weights, ..self })
    }
}

/// Undoes [`depth_as_samples`].
fn with_depth(builder: &mut Builder, sheets: &Value, depth: usize) -> Result<Value> {
    let shape = [&[sheets.shape()[0] / depth, depth], &sheets.shape()[1..]].concat();
    builder.swap_axes(&sheets.reshape(shape)?, 1, 2)
}

/// Undoes [`Layer::raised`].
fn lowered(image: &Value) -> Result<Value> {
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
    let layer = Layer::of(call)?;
    let slides = slides(call, &layer.input.shape()[2..], &layer.weights.shape()[2..])?;
    slid(builder, layer, &slides)
}

fn slid(builder: &mut Builder, layer: Layer, slides: &[Slide]) -> Result<Value> {
    match *slides {
        [x] => lowered(&slid(builder, layer.raised()?, &[Slide::FLAT, x])?),
        [y, x] => {
            let bias = layer.bias_as(vec![layer.weights.shape()[0], 1, 1])?;
            let Layer { input, weights, groups, .. } = layer;
            let window = Window { y: y.axis, x: x.axis };
            let output = [y.output, x.output];
            let result =
                builder.convolve(&input, Convolution { weights, groups, window, output })?;
            builder.sum(&result, &bias)
        }
        _ => {
            let Slide { axis, input, output, .. } = slides[0];
            let source = |at, tap| usize::try_from(axis.input(at, tap)).ok().filter(|&i| i < input);
            let layer = layer.flattened(builder, output, 1, source)?;
            let sheets = slid(builder, layer, &slides[1..])?;
            with_depth(builder, &sheets, output)
        }
    }
}

/// One axis of a transposed convolution: input `i` and tap `t` reach `i·stride + t·dilation − crop`.
#[derive(Debug, Clone, Copy)]
struct Spread {
    taps: usize,
    stride: usize,
    dilation: usize,
    crop: usize,
    output: usize,
}

fn spreads(call: &Call, image: &[usize], kernel: &[usize]) -> Result<Vec<Spread>> {
    let count = image.len();
    let strides = list(call, "strides", count, 1)?;
    let dilations = list(call, "dilations", count, 1)?;
    let pads = list(call, "pads", 2 * count, 0)?;
    let extra = list(call, "output_padding", count, 0)?;
    let stated = call.ints("output_shape").filter(|stated| stated.len() >= count);
    let mode = call.text("auto_pad").unwrap_or("NOTSET");
    let spread = |place: usize| {
        let taps = kernel[place];
        let stride = strides[place];
        let dilation = dilations[place];
        let reach = Axis { taps, stride, dilation, pad: 0 }.span(image[place]) + extra[place];
        let wanted = match (stated, mode) {
            (Some(stated), _) => Some(stated[stated.len() - count + place]),
            (_, "SAME_UPPER" | "SAME_LOWER") => {
                call.require(reach >= image[place] * stride, COVERED_STRIDE)?;
                Some((image[place] * stride) as i64)
            }
            _ => None,
        };
        let (crop, output) = match wanted {
            None if mode == "VALID" => (0, reach as i64),
            None => (pads[place] as i64, reach as i64 - (pads[place] + pads[count + place]) as i64),
            Some(wanted) => {
                let total = (reach as i64).saturating_sub(wanted).max(0);
                (if mode == "SAME_UPPER" { total / 2 } else { total - total / 2 }, wanted)
            }
        };
        if output < 1 {
            invalid!("its pads or output_shape leave no output");
        }
        Ok(Spread {
            taps,
            stride,
            dilation,
            crop: crop as usize,
            output: super::call::size(output, "output")?,
        })
    };
    (0..count).map(spread).collect()
}

pub fn conv_transpose(builder: &mut Builder, call: &Call) -> Result<Value> {
    let layer = Layer::of(call)?;
    let spreads = spreads(call, &layer.input.shape()[2..], &layer.weights.shape()[2..])?;
    spread_out(builder, layer, &spreads)
}

fn spread_out(builder: &mut Builder, layer: Layer, spreads: &[Spread]) -> Result<Value> {
    const FLAT: Spread = Spread { taps: 1, stride: 1, dilation: 1, crop: 0, output: 1 };
    match *spreads {
        [x] => lowered(&by_phases(builder, &layer.raised()?, FLAT, x)?),
        [y, x] => by_phases(builder, &layer, y, x),
        _ => {
            let Spread { stride, dilation, crop, output, .. } = spreads[0];
            let depth = layer.input.shape()[2];
            let source = |at: usize, tap: usize| {
                let reach = (at + crop).checked_sub(tap * dilation)?;
                Some(reach / stride).filter(|&input| input * stride == reach && input < depth)
            };
            let layer = layer.flattened(builder, output, 0, source)?;
            let sheets = spread_out(builder, layer, &spreads[1..])?;
            with_depth(builder, &sheets, output)
        }
    }
}

/// A convolution that makes all the outputs of one stride at once, as channels, and then a view.
fn by_phases(builder: &mut Builder, layer: &Layer, y: Spread, x: Spread) -> Result<Value> {
    let image = &layer.input;
    let weights = &layer.weights;
    let groups = layer.groups;
    let &[inputs, outputs, rows, columns] = weights.shape() else { unreachable!("it is an image") };
    let [py, px] = [y, x].map(Phases::of);

    let mut weights = weights.reshape(vec![groups, inputs / groups, outputs, rows, columns])?;
    for (axis, spread, phases) in [(3, y, py), (4, x, px)] {
        let taps = phases.axis.taps;
        weights = builder.take(&weights, axis, spread.stride * taps, |place| {
            let reach = place / taps + (taps - 1 - place % taps) * spread.stride;
            Some(reach / spread.dilation)
                .filter(|&t| t * spread.dilation == reach && t < spread.taps)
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
    for (axis, spread, phases) in [(2, y, py), (3, x, px)] {
        result = builder.slice(&result, axis, phases.skip..phases.skip + spread.output)?;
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
    fn of(spread: Spread) -> Self {
        let behind = (spread.taps - 1) * spread.dilation / spread.stride;
        let first = (spread.crop / spread.stride).min(behind);
        let skip = spread.crop - first * spread.stride;
        let axis = Axis { taps: behind + 1, pad: behind - first, ..Axis::POINT };
        Self { axis, count: (skip + spread.output).div_ceil(spread.stride), skip }
    }
}
