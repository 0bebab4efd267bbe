//! The geometry of sliding windows, and the pools.

use super::call::sizes;
use super::{Call, Rule};
use crate::frontend::builder::{Builder, Frame, Reduction, Value};
use crate::graph::{Axis, Op, PoolKind, Window};
use pimc_base::limits::checked_elements;
use pimc_base::{Result, invalid, unsupported};
use pimc_onnx::{NodeExt, NodeProto};

pub const TOUCHING_WINDOWS: Rule = Rule("no window that lies wholly in the padding");

/// How a window moves along one axis.
#[derive(Debug, Clone, Copy)]
pub struct Slide {
    pub axis: Axis,
    pub input: usize,
    pub output: usize,
    pub end_pad: usize,
}

/// An attribute with `count` sizes.
pub fn list(node: &NodeProto, name: &str, count: usize, default: usize) -> Result<Vec<usize>> {
    let Some(given) = node.ints(name).filter(|given| !given.is_empty()) else {
        return Ok(vec![default; count]);
    };
    if given.len() != count {
        invalid!("its {name} {given:?} should have {count} values");
    }
    if default > 0 && given.contains(&0) {
        invalid!("its {name} are {given:?}, and each must be at least 1");
    }
    sizes(given, name)
}

/// The windows of a Conv or a pool over these spatial sizes.
pub fn slides(node: &NodeProto, image: &[usize], kernel: &[usize]) -> Result<Vec<Slide>> {
    let count = image.len();
    let strides = list(node, "strides", count, 1)?;
    let dilations = list(node, "dilations", count, 1)?;
    let pads = list(node, "pads", 2 * count, 0)?;
    let slide = |place: usize| {
        let input = image[place];
        let stride = strides[place];
        let mut axis = Axis { taps: kernel[place], stride, dilation: dilations[place], pad: 0 };
        let same = axis.span(input.div_ceil(stride)).saturating_sub(input);
        let (pad, end_pad) = match node.text("auto_pad").unwrap_or("NOTSET") {
            "NOTSET" | "" => (pads[place], pads[count + place]),
            "VALID" => (0, 0),
            "SAME_UPPER" => (same / 2, same - same / 2),
            "SAME_LOWER" => (same - same / 2, same / 2),
            other => invalid!("its auto_pad {other:?} is not one that ONNX defines"),
        };
        axis.pad = pad;
        let slack = if node.flag("ceil_mode") { stride - 1 } else { 0 };
        let Some(room) = (input + pad + end_pad + slack).checked_sub(axis.span(1)) else {
            invalid!(
                "its kernel spans {}, which is larger than its padded input of {}; \
                 use a larger input or more padding",
                axis.span(1),
                input + pad + end_pad
            );
        };
        let mut output = room / stride + 1;
        if slack > 0 && output > 1 && (output - 1) * stride >= input + pad {
            output -= 1;
        }
        checked_elements(&[input + pad + end_pad])?;
        Ok(Slide { axis, input, output, end_pad })
    };
    (0..count).map(slide).collect()
}

impl Slide {
    /// Along an axis of one element, which stands in for one that a tensor lacks.
    pub const FLAT: Self = Self { axis: Axis::POINT, input: 1, output: 1, end_pad: 0 };

    /// How many taps of each window count in its average. Padding may, but never the overhang
    /// that ceil_mode adds.
    fn counts(self, with_padding: bool) -> Vec<f64> {
        let Self { axis, input, output, end_pad } = self;
        let (axis, size) = if with_padding {
            (Axis { pad: 0, ..axis }, axis.pad + input + end_pad)
        } else {
            (axis, input)
        };
        (0..output).map(|output| axis.inside(output, size) as f64).collect()
    }
}

/// The sizes after those of the samples and the channels.
pub fn spatial_sizes(value: &Value) -> Result<&[usize]> {
    match value.shape() {
        _ if value.elements() == 0 => unsupported!("empty tensors are not supported"),
        [_, _, sizes @ ..] if !sizes.is_empty() => Ok(sizes),
        shape => invalid!("a tensor of shape {shape:?} has no spatial axes"),
    }
}

pub fn max_pool(builder: &mut Builder, call: &Call) -> Result<Value> {
    pool(builder, call, PoolKind::Max)
}

pub fn average_pool(builder: &mut Builder, call: &Call) -> Result<Value> {
    pool(builder, call, PoolKind::Sum)
}

fn pool(builder: &mut Builder, call: &Call, kind: PoolKind) -> Result<Value> {
    let x = call.input(0)?;
    let image = spatial_sizes(call.input(0)?)?;
    if call.ints("kernel_shape").is_none() {
        invalid!("it has no kernel_shape");
    }
    let slides = slides(call, image, &list(call, "kernel_shape", image.len(), 1)?)?;
    let shape =
        [&x.shape()[..2], &Vec::from_iter(slides.iter().map(|slide| slide.output))].concat();
    checked_elements(&shape)?;
    let touches = |s: &Slide| (0..s.output).all(|output| s.axis.inside(output, s.input) > 0);
    call.require(slides.iter().all(touches), TOUCHING_WINDOWS)?;
    let pool = Pool { kind, counts_padding: call.flag("count_include_pad") };
    pool.over(builder, x, &slides)?.reshape(shape)
}

struct Pool {
    kind: PoolKind,
    counts_padding: bool,
}

impl Pool {
    /// A box is the product of its sides, so further axes are pooled one at a time.
    fn over(&self, builder: &mut Builder, x: &Value, slides: &[Slide]) -> Result<Value> {
        let samples = x.shape()[0];
        let channels = x.shape()[1];
        let (depth, inner) = match *slides {
            [columns] => return self.plane(builder, x, Slide::FLAT, columns),
            [rows, columns] => return self.plane(builder, x, rows, columns),
            _ => (slides[0], &slides[1..]),
        };
        let sheets = depth_as_samples(builder, x)?;
        let sheets = self.over(builder, &sheets, inner)?;
        let area = sheets.shape()[2..].iter().product();
        let stacked = sheets.reshape(vec![samples, depth.input, channels, area])?;
        let stacked = builder.transpose(&stacked, &[0, 2, 1, 3])?;
        self.plane(builder, &stacked, depth, Slide { input: area, output: area, ..Slide::FLAT })
    }

    fn plane(
        &self,
        builder: &mut Builder,
        x: &Value,
        rows: Slide,
        columns: Slide,
    ) -> Result<Value> {
        let image = x.reshape([&x.shape()[..2], &[rows.input, columns.input]].concat())?;
        let window = Window { y: rows.axis, x: columns.axis };
        let frame = Frame::around(image.shape(), 1);
        let result = frame.resized(2, rows.output).resized(3, columns.output);
        let input = builder.place(&image, &frame)?;
        let pooled =
            result.view(builder.add(Op::Pool(self.kind, window), result.shape(), &[input])?);
        if self.kind == PoolKind::Max {
            return Ok(pooled);
        }
        let [rows, columns] = [rows, columns].map(|slide| slide.counts(self.counts_padding));
        let shares =
            rows.iter().flat_map(|row| columns.iter().map(move |column| 1.0 / (row * column)));
        builder.product(&pooled, &Value::floats(vec![rows.len(), columns.len()], shares))
    }
}

/// `[n, c, d, ..]` as `[n·d, c, ..]`.
pub fn depth_as_samples(builder: &mut Builder, x: &Value) -> Result<Value> {
    let shape = x.shape();
    builder.swap_axes(x, 1, 2)?.reshape([&[shape[0] * shape[2], shape[1]], &shape[3..]].concat())
}

pub fn global_pool(builder: &mut Builder, call: &Call, kind: Reduction) -> Result<Value> {
    let x = call.input(0)?;
    builder.reduce(x, &(2..x.rank()).collect::<Vec<_>>(), kind)
}
