//! Convolutions and pools over any number of spatial axes.
//!
//! [`Windows`] lists, for each output, the input that each tap of its window reads. A pool reduces
//! those. A convolution copies them into the columns of a matrix (im2col), which its filters
//! multiply. A transposed convolution differs only in which input a tap reads.

use super::activations::fused;
use super::arrays::{coordinates_of, offset_of, reshaped, resolve_index, transposed};
use super::call::{KernelCall, sizes};
use super::elementwise::ADD;
use super::kernel::{Kernel, kernel, kernel_many};
use super::products::{less_zero_point, matrix};
use super::reductions::Reduction;
use crate::model::{NodeExt, Stored};
use pimc_base::limits::checked_elements;
use pimc_base::tensor::DataType;
use pimc_base::{Result, invalid};

pub const KERNELS: &[Kernel] = &[
    kernel("MaxUnpool", unpool),
    kernel("Col2Im", fold_columns),
    kernel("Conv", convolve),
    kernel("ConvTranspose", convolve),
    kernel("FusedConv", fused_conv),
    kernel_many("MaxPool", pool),
    kernel_many("AveragePool", pool),
    kernel_many("LpPool", pool),
    kernel_many("GlobalMaxPool", pool),
    kernel_many("GlobalAveragePool", pool),
    kernel_many("GlobalLpPool", pool),
    kernel("ConvInteger", integer_conv),
];

/// Bounds the size of the matrix that a convolution unfolds its input into.
const WINDOWS_AT_ONCE: usize = 512;

/// How a window moves along one axis. `before` and `after` are the padding.
struct WindowAxis {
    input: i64,
    output: i64,
    taps: i64,
    stride: i64,
    dilation: i64,
    before: i64,
    after: i64,
}

impl WindowAxis {
    fn span(&self) -> i64 {
        (self.taps - 1) * self.dilation + 1
    }

    fn share_padding(&mut self, total: i64, mode: &str) {
        self.before = if mode == "SAME_UPPER" { total / 2 } else { total - total / 2 };
        self.after = total - self.before;
    }

    /// Sets the output size, and the padding that `auto_pad` asks for.
    fn fit_forward(&mut self, mode: &str, rounds_up: bool) {
        if mode.starts_with("SAME") {
            let outputs = (self.input + self.stride - 1) / self.stride;
            self.share_padding(
                ((outputs - 1) * self.stride + self.span() - self.input).max(0),
                mode,
            );
        }
        let room = self.before + self.input + self.after - self.span();
        self.output = room.div_euclid(self.stride) + 1;
        let starts_inside = self.output * self.stride < self.before + self.input;
        self.output += i64::from(rounds_up && room % self.stride != 0 && starts_inside);
    }

    /// The same for a transposed convolution. `extra` is its `output_padding`, and `stated` its
    /// `output_shape`.
    fn fit_transposed(&mut self, mode: &str, extra: i64, stated: Option<i64>) {
        let whole = (self.input - 1) * self.stride + self.span() + extra;
        self.output = whole - self.before - self.after;
        if stated.is_some() || mode.starts_with("SAME") {
            let wanted = stated.unwrap_or(self.input * self.stride);
            self.share_padding(whole.saturating_sub(wanted).max(0), mode);
            self.output = wanted;
        }
    }

    /// Where a tap lies. The padding is before 0 and past the input's end.
    fn input_coordinate(&self, output: usize, tap: i64) -> i64 {
        output as i64 * self.stride + tap * self.dilation - self.before
    }

    /// The input that a tap reads, unless it falls on padding.
    fn source(&self, output: usize, tap: i64, is_transposed: bool) -> Option<usize> {
        let reach = output as i64 + self.before - tap * self.dilation;
        if is_transposed && reach % self.stride != 0 {
            return None;
        }
        let at =
            if is_transposed { reach / self.stride } else { self.input_coordinate(output, tap) };
        (0..self.input).contains(&at).then_some(at as usize)
    }
}

struct Windows {
    axes: Vec<WindowAxis>,
    output: Vec<usize>,
    is_transposed: bool,
}

impl Windows {
    /// `shape` is that of the tensor that they read.
    fn new(call: &KernelCall, shape: &[usize], kernel: &[usize]) -> Result<Self> {
        let count = kernel.len();
        if shape.len() != count + 2 || checked_elements(kernel)? == 0 {
            invalid!("its kernel {kernel:?} does not fit an input of shape {shape:?}");
        }
        let list = |name, length, least: i64| match call.ints(name).unwrap_or_default() {
            [] => Ok(vec![least; length]),
            given if given.len() != length || given.iter().any(|&value| value < least) => {
                invalid!("its {name} are {given:?}, and must be {length} values from {least} up")
            }
            given => given.iter().map(|&n| Ok(checked_elements(&[n as usize])? as i64)).collect(),
        };
        let strides = list("strides", count, 1)?;
        let dilations = list("dilations", count, 1)?;
        let pads = list("pads", 2 * count, 0)?;
        let extra = list("output_padding", count, 0)?;
        let mode = call.choice("auto_pad", &["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])?;
        let is_transposed = call.is("ConvTranspose") || call.is("MaxUnpool");
        let window_axis = |axis: usize| {
            let [before, after] =
                [axis, count + axis].map(|at| if mode == "NOTSET" { pads[at] } else { 0 });
            let input = shape[2 + axis] as i64;
            let taps = kernel[axis] as i64;
            let stride = strides[axis];
            let dilation = dilations[axis];
            let mut along = WindowAxis { input, output: 0, taps, stride, dilation, before, after };
            let stated =
                call.ints("output_shape").and_then(|all| all.iter().rev().nth(count - 1 - axis));
            if is_transposed {
                along.fit_transposed(mode, extra[axis], stated.copied())
            } else {
                along.fit_forward(mode, call.flag("ceil_mode"))
            }
            along
        };
        let axes: Vec<_> = (0..count).map(window_axis).collect();
        let output = sizes(axes.iter().map(|along| along.output))?;
        checked_elements(&output)?;
        Ok(Self { axes, output, is_transposed })
    }

    fn count(&self) -> usize {
        self.output.iter().product()
    }

    /// For each tap of a window, the offset within one channel of the input that it reads.
    fn taps(&self, window: usize) -> Vec<Option<usize>> {
        let axes = self.axes.iter().zip(coordinates_of(&self.output, window));
        axes.fold(vec![Some(0)], |outer, (along, output)| {
            let offset = |outer: Option<usize>, tap| {
                Some(
                    outer? * along.input as usize
                        + along.source(output, tap, self.is_transposed)?,
                )
            };
            outer
                .into_iter()
                .flat_map(|outer| (0..along.taps).map(move |tap| offset(outer, tap)))
                .collect()
        })
    }

    /// How many taps of a window lie in the input or its stated padding.
    fn padded_taps(&self, window: usize) -> usize {
        let inside = |(along, output): (&WindowAxis, usize)| {
            (0..along.taps)
                .filter(|&tap| along.input_coordinate(output, tap) < along.input + along.after)
                .count()
        };
        self.axes.iter().zip(coordinates_of(&self.output, window)).map(inside).product()
    }
}

/// The weights as `[groups, outputs of a group, inputs of a group, taps]`.
fn grouped_weights(call: &KernelCall) -> Result<Stored> {
    let weights = call.input(1)?;
    let groups = call.int("group").unwrap_or(1).max(1) as usize;
    let [first, second, kernel @ ..] = &*weights.shape else {
        invalid!("its weights of shape {:?} have too few axes", weights.shape);
    };
    let grouped =
        reshaped(weights, vec![groups, first / groups, *second, kernel.iter().product()])?;
    Ok(if call.is("ConvTranspose") { transposed(&grouped, &[0, 2, 1, 3]) } else { grouped })
}

pub fn convolve(call: &KernelCall) -> Result<Stored> {
    let x = call.input(0)?;
    let weights = grouped_weights(call)?;
    let windows = Windows::new(call, &x.shape, &call.input(1)?.shape[2..])?;
    let [groups, outputs, inputs, taps] = [0, 1, 2, 3].map(|axis| weights.shape[axis]);
    if x.shape[1] != groups * inputs {
        invalid!("its weights do not fit an input of {} channels", x.shape[1]);
    }
    let shape = [&[x.shape[0], groups * outputs], &*windows.output].concat();
    let mut sums = vec![0.0; checked_elements(&shape)?];
    let [image, weights] = [x, &weights].map(|tensor| Vec::from_iter(tensor.reals()));
    let area = x.shape[2..].iter().product::<usize>();
    let depth = inputs * taps;
    let count = windows.count();
    for first in (0..count).step_by(WINDOWS_AT_ONCE) {
        let sources: Vec<_> =
            (first..count.min(first + WINDOWS_AT_ONCE)).map(|at| windows.taps(at)).collect();
        for part in 0..x.shape[0] * groups {
            let mut unfolded = Vec::with_capacity(depth * sources.len());
            for row in 0..depth {
                let channel = &image[(part * inputs + row / taps) * area..];
                unfolded.extend(
                    sources.iter().map(|all| all[row % taps].map_or(0.0, |at| channel[at])),
                );
            }
            let filters = matrix(&weights[part % groups * outputs * depth..], outputs, depth);
            for ((output, window), &sum) in
                filters.dot(&matrix(&unfolded, depth, sources.len())).indexed_iter()
            {
                sums[(part * outputs + output) * count + first + window] = sum;
            }
        }
    }
    let result = Stored::from_reals(x.kind, shape, sums);
    let Some(bias) = call.optional(2) else { return Ok(result) };
    let by_channel = [&[groups * outputs], &*vec![1; windows.output.len()]].concat();
    ADD.apply(&result, &reshaped(bias, by_channel)?)
}

/// The result, and for a MaxPool whose node has them, the indices.
fn pool(call: &KernelCall) -> Result<Vec<Stored>> {
    let x = call.input(0)?;
    let image = x.shape.get(2..).unwrap_or_default();
    let kernel =
        call.ints("kernel_shape").map_or(Ok(image.into()), |given| sizes(given.to_vec()))?;
    let windows = Windows::new(call, &x.shape, &kernel)?;
    let shape = [&x.shape[..2], &*windows.output].concat();
    let mut results = vec![0.0; checked_elements(&shape)?];
    let mut indices = vec![0; if call.output.len() > 1 { results.len() } else { 0 }];
    let area = image.iter().product::<usize>();
    let count = windows.count();
    let p = call.int("p").unwrap_or(2) as f64;
    for window in 0..count {
        let sources: Vec<_> = windows.taps(window).into_iter().flatten().collect();
        let divisor = if call.flag("count_include_pad") {
            windows.padded_taps(window)
        } else {
            sources.len()
        };
        for channel in 0..x.shape[0] * x.shape[1] {
            let values = Vec::from_iter(sources.iter().map(|at| x.real(channel * area + at)));
            let result = match call.op_type.trim_start_matches("Global") {
                "MaxPool" => Reduction::Max.of(&values),
                "LpPool" => values.iter().map(|x| x.abs().powf(p)).sum::<f64>().powf(p.recip()),
                _ => Reduction::Sum.of(&values) / divisor as f64,
            };
            results[channel * count + window] = result;
            if let Some(index) = indices.get_mut(channel * count + window) {
                let tap =
                    values.iter().position(|&value| value == result).map_or(0, |tap| sources[tap]);
                *index = (channel * area + in_storage_order(call, image, tap)) as i64;
            }
        }
    }
    let mut outputs = vec![Stored::from_reals(x.kind, shape.clone(), results)];
    if call.output.len() > 1 {
        outputs.push(Stored::from_ints(DataType::I64, shape, indices));
    }
    Ok(outputs)
}

fn in_storage_order(call: &KernelCall, image: &[usize], offset: usize) -> usize {
    let reversed = |list: &[usize]| Vec::from_iter(list.iter().rev().copied());
    if call.flag("storage_order") {
        offset_of(&reversed(image), &reversed(&coordinates_of(image, offset)))
    } else {
        offset
    }
}

fn unpool(call: &KernelCall) -> Result<Stored> {
    let x = call.input(0)?;
    let indices = call.input(1)?;
    let kernel = sizes(call.ints("kernel_shape").unwrap_or_default().to_vec())?;
    let image = Windows::new(call, &x.shape, &kernel)?.output;
    let stated = call.non_empty(2).map(|shape| sizes(shape.ints())).transpose()?;
    let shape = stated.unwrap_or([&x.shape[..2], &image].concat());
    let mut values = vec![0.0; checked_elements(&shape)?];
    for (index, value) in indices.ints().zip(x.reals()) {
        let at = resolve_index(index, values.len())?;
        values[at] = value;
    }
    Ok(Stored::from_reals(x.kind, shape, values))
}

/// Col2Im.
fn fold_columns(call: &KernelCall) -> Result<Stored> {
    let x = call.input(0)?;
    let image = sizes(call.input(1)?.ints())?;
    let kernel = sizes(call.input(2)?.ints())?;
    let area = checked_elements(&image)?;
    let windows = Windows::new(call, &[&[1, 1], &*image].concat(), &kernel)?;
    let taps = kernel.iter().product::<usize>();
    let count = windows.count();
    let shape = match *x.shape {
        [samples, rows, columns] if rows % taps == 0 && columns == count => {
            [&[samples, rows / taps], &*image].concat()
        }
        _ => invalid!("a tensor of shape {:?} does not hold {count} blocks of {taps}", x.shape),
    };
    let mut sums = vec![0.0; checked_elements(&shape)?];

    for window in 0..count {
        let targets = windows.taps(window);
        for row in 0..x.shape[0] * x.shape[1] {
            if let Some(at) = targets[row % taps] {
                sums[row / taps * area + at] += x.real(row * count + window);
            }
        }
    }
    Ok(Stored::from_reals(x.kind, shape, sums))
}

fn fused_conv(call: &KernelCall) -> Result<Stored> {
    let mut result = convolve(call)?;
    if let Some(residual) = call.optional(3) {
        result = ADD.apply(&result, residual)?;
    }
    fused(call, result)
}

fn integer_conv(call: &KernelCall) -> Result<Stored> {
    // A list of the weights' zero points runs along their first axis.
    let later_axes = call.input(1)?.shape.len().saturating_sub(1);
    let inputs = [Some(less_zero_point(call, 0, 0)?), Some(less_zero_point(call, 1, later_axes)?)];
    convolve(&KernelCall { inputs: &inputs, ..*call })
}
