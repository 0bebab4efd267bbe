//! Convolutions and pools over any number of spatial axes.

use super::elementwise::ADD;
use super::layout::{flat, position, reshaped, transposed, wrapped};
use super::products::matrix;
use super::reductions::total;
use super::step::{Step, sizes};
use crate::model::{NodeExt, Stored};
use pimc_base::limits::checked_elements;
use pimc_base::tensor::DataType;
use pimc_base::{Result, invalid};

/// Windows that are unfolded at once.
const BATCH: usize = 512;

/// How outputs and taps meet inputs along one axis.
struct Line {
    input: i64,
    output: i64,
    taps: i64,
    stride: i64,
    dilation: i64,
    before: i64,
    after: i64,
}

impl Line {
    fn span(&self) -> i64 {
        (self.taps - 1) * self.dilation + 1
    }

    fn share_padding(&mut self, total: i64, mode: &str) {
        self.before = if mode == "SAME_UPPER" { total / 2 } else { total - total / 2 };
        self.after = total - self.before;
    }

    fn slide(&mut self, mode: &str, rounds_up: bool) {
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

    fn spread(&mut self, mode: &str, extra: i64, stated: Option<i64>) {
        let whole = (self.input - 1) * self.stride + self.span() + extra;
        self.output = whole - self.before - self.after;
        if let Some(wanted) =
            stated.or(mode.starts_with("SAME").then_some(self.input * self.stride))
        {
            self.share_padding(whole.saturating_sub(wanted).max(0), mode);
            self.output = wanted;
        }
    }

    /// Where a tap lies, with the padding at negative places and past the input's end.
    fn place(&self, output: usize, tap: i64) -> i64 {
        output as i64 * self.stride + tap * self.dilation - self.before
    }

    fn source(&self, output: usize, tap: i64, is_transposed: bool) -> Option<usize> {
        let reach = output as i64 + self.before - tap * self.dilation;
        let at = if is_transposed {
            (reach % self.stride == 0).then_some(reach / self.stride)?
        } else {
            self.place(output, tap)
        };
        (0..self.input).contains(&at).then_some(at as usize)
    }
}

struct Windows {
    lines: Vec<Line>,
    output: Vec<usize>,
    is_transposed: bool,
}

impl Windows {
    /// `shape` is that of the tensor that they read.
    fn new(step: &Step, shape: &[usize], kernel: &[usize]) -> Result<Self> {
        let count = kernel.len();
        if shape.len() != count + 2 || checked_elements(kernel)? == 0 {
            invalid!("its kernel {kernel:?} does not fit an input of shape {shape:?}");
        }
        let list = |name, length, least: i64| match step.ints(name).unwrap_or_default() {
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
        let mode = step.choice("auto_pad", &["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])?;
        let is_transposed = step.is("ConvTranspose") || step.is("MaxUnpool");
        let line = |axis: usize| {
            let [before, after] =
                [axis, count + axis].map(|at| if mode == "NOTSET" { pads[at] } else { 0 });
            let input = shape[2 + axis] as i64;
            let taps = kernel[axis] as i64;
            let stride = strides[axis];
            let dilation = dilations[axis];
            let mut line = Line { input, output: 0, taps, stride, dilation, before, after };
            let stated =
                step.ints("output_shape").and_then(|all| all.iter().rev().nth(count - 1 - axis));
            if is_transposed {
                line.spread(mode, extra[axis], stated.copied())
            } else {
                line.slide(mode, step.flag("ceil_mode"))
            }
            line
        };
        let lines: Vec<_> = (0..count).map(line).collect();
        let output = sizes(lines.iter().map(|line| line.output))?;
        checked_elements(&output)?;
        Ok(Self { lines, output, is_transposed })
    }

    fn count(&self) -> usize {
        self.output.iter().product()
    }

    /// For each tap of a window, the offset within one channel of the input that it reads.
    fn taps(&self, window: usize) -> Vec<Option<usize>> {
        let axes = self.lines.iter().zip(position(&self.output, window));
        axes.fold(vec![Some(0)], |outer, (line, output)| {
            let offset = |outer: Option<usize>, tap| {
                Some(outer? * line.input as usize + line.source(output, tap, self.is_transposed)?)
            };
            outer
                .into_iter()
                .flat_map(|outer| (0..line.taps).map(move |tap| offset(outer, tap)))
                .collect()
        })
    }

    /// How many taps of a window lie in the input or its stated padding.
    fn padded_taps(&self, window: usize) -> usize {
        let along = |(line, output): (&Line, usize)| {
            (0..line.taps).filter(|&tap| line.place(output, tap) < line.input + line.after).count()
        };
        self.lines.iter().zip(position(&self.output, window)).map(along).product()
    }
}

/// The weights as `[groups, outputs of a group, inputs of a group, taps]`.
fn grouped_weights(step: &Step) -> Result<Stored> {
    let weights = step.input(1)?;
    let groups = step.int("group").unwrap_or(1).max(1) as usize;
    let [first, second, kernel @ ..] = &*weights.shape else {
        invalid!("its weights of shape {:?} have too few axes", weights.shape);
    };
    let grouped =
        reshaped(weights, vec![groups, first / groups, *second, kernel.iter().product()])?;
    Ok(if step.is("ConvTranspose") { transposed(&grouped, &[0, 2, 1, 3]) } else { grouped })
}

pub fn convolve(step: &Step) -> Result<Stored> {
    let x = step.input(0)?;
    let weights = grouped_weights(step)?;
    let windows = Windows::new(step, &x.shape, &step.input(1)?.shape[2..])?;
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
    for first in (0..count).step_by(BATCH) {
        let sources: Vec<_> =
            (first..count.min(first + BATCH)).map(|at| windows.taps(at)).collect();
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
    let Some(bias) = step.optional(2) else { return Ok(result) };
    let by_channel = [&[groups * outputs], &*vec![1; windows.output.len()]].concat();
    ADD.apply(&result, &reshaped(bias, by_channel)?)
}

/// The result, and for a MaxPool whose node has them, the indices.
pub fn pool(step: &Step) -> Result<Vec<Stored>> {
    let x = step.input(0)?;
    let image = x.shape.get(2..).unwrap_or_default();
    let kernel =
        step.ints("kernel_shape").map_or(Ok(image.into()), |given| sizes(given.to_vec()))?;
    let windows = Windows::new(step, &x.shape, &kernel)?;
    let shape = [&x.shape[..2], &*windows.output].concat();
    let mut results = vec![0.0; checked_elements(&shape)?];
    let mut indices = vec![0; if step.output.len() > 1 { results.len() } else { 0 }];
    let area = image.iter().product::<usize>();
    let count = windows.count();
    let p = step.int("p").unwrap_or(2) as f64;
    for window in 0..count {
        let sources: Vec<_> = windows.taps(window).into_iter().flatten().collect();
        let divisor = if step.flag("count_include_pad") {
            windows.padded_taps(window)
        } else {
            sources.len()
        };
        for channel in 0..x.shape[0] * x.shape[1] {
            let values = Vec::from_iter(sources.iter().map(|at| x.real(channel * area + at)));
            let result = match step.op_type.trim_start_matches("Global") {
                "MaxPool" => total("Max", &values),
                "LpPool" => values.iter().map(|x| x.abs().powf(p)).sum::<f64>().powf(p.recip()),
                _ => total("Sum", &values) / divisor as f64,
            };
            results[channel * count + window] = result;
            if let Some(index) = indices.get_mut(channel * count + window) {
                let tap =
                    values.iter().position(|&value| value == result).map_or(0, |tap| sources[tap]);
                *index = (channel * area + in_storage_order(step, image, tap)) as i64;
            }
        }
    }
    let indices =
        (step.output.len() > 1).then(|| Stored::from_ints(DataType::I64, shape.clone(), indices));
    Ok([Stored::from_reals(x.kind, shape, results)].into_iter().chain(indices).collect())
}

fn in_storage_order(step: &Step, image: &[usize], offset: usize) -> usize {
    let reversed = |list: &[usize]| Vec::from_iter(list.iter().rev().copied());
    if step.flag("storage_order") {
        flat(&reversed(image), &reversed(&position(image, offset)))
    } else {
        offset
    }
}

pub fn unpool(step: &Step) -> Result<Stored> {
    let x = step.input(0)?;
    let indices = step.input(1)?;
    let kernel = sizes(step.ints("kernel_shape").unwrap_or_default().to_vec())?;
    let image = Windows::new(step, &x.shape, &kernel)?.output;
    let stated = step.filled(2).map(|shape| sizes(shape.ints())).transpose()?;
    let shape = stated.unwrap_or([&x.shape[..2], &image].concat());
    let mut values = vec![0.0; checked_elements(&shape)?];
    for (index, value) in indices.ints().zip(x.reals()) {
        let at = wrapped(index, values.len())?;
        values[at] = value;
    }
    Ok(Stored::from_reals(x.kind, shape, values))
}

/// Col2Im.
pub fn fold_columns(step: &Step) -> Result<Stored> {
    let x = step.input(0)?;
    let image = sizes(step.input(1)?.ints())?;
    let kernel = sizes(step.input(2)?.ints())?;
    let windows = Windows::new(step, &[&[1, 1], &*image].concat(), &kernel)?;
    let taps = kernel.iter().product::<usize>();
    let count = windows.count();
    let shape = match *x.shape {
        [samples, rows, columns] if rows % taps == 0 && columns == count => {
            [&[samples, rows / taps], &*image].concat()
        }
        _ => invalid!("a tensor of shape {:?} does not hold {count} blocks of {taps}", x.shape),
    };
    let mut sums = vec![0.0; checked_elements(&shape)?];
    let area = checked_elements(&image)?;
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
