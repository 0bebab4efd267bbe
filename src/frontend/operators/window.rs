//! The geometry of sliding windows, which convolutions and pools share.

use super::call::sizes;

use crate::frontend::builder::{Builder, Value};
use crate::graph::Axis;
use pimc_base::limits::checked_elements;
use pimc_base::{Result, invalid, unsupported};
use pimc_onnx::{NodeExt, NodeProto};

/// How a window moves along one axis.
#[derive(Debug, Clone, Copy)]
pub struct WindowAxis {
    pub axis: Axis,
    pub input: usize,
    pub output: usize,
    pub end_pad: usize,
}

/// An attribute with `count` sizes, each `default` if the node lacks it.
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

/// How the window of a Conv or a pool moves along each of these spatial sizes.
pub fn window_axes(node: &NodeProto, image: &[usize], kernel: &[usize]) -> Result<Vec<WindowAxis>> {
    let count = image.len();
    let strides = list(node, "strides", count, 1)?;
    let dilations = list(node, "dilations", count, 1)?;
    let pads = list(node, "pads", 2 * count, 0)?;
    let along = |position: usize| {
        let input = image[position];
        let stride = strides[position];
        let mut axis =
            Axis { taps: kernel[position], stride, dilation: dilations[position], pad: 0 };
        let same = axis.span(input.div_ceil(stride)).saturating_sub(input);
        let (pad, end_pad) = match node.text("auto_pad").unwrap_or("NOTSET") {
            "NOTSET" | "" => (pads[position], pads[count + position]),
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
        Ok(WindowAxis { axis, input, output, end_pad })
    };
    (0..count).map(along).collect()
}

impl WindowAxis {
    /// Along an axis of one element, which stands in for one that a tensor lacks.
    pub const UNIT: Self = Self { axis: Axis::POINT, input: 1, output: 1, end_pad: 0 };

    /// How many taps of each window count in its average. Padding may, but never the overhang
    /// that ceil_mode adds.
    pub fn counts(self, with_padding: bool) -> Vec<f64> {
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

/// `[n, c, d, ..]` as `[n·d, c, ..]`.
pub fn depth_as_samples(builder: &mut Builder, x: &Value) -> Result<Value> {
    let shape = x.shape();
    builder.swap_axes(x, 1, 2)?.reshape([&[shape[0] * shape[2], shape[1]], &shape[3..]].concat())
}
