//! Pools.
//!
//! The graph's pool takes maxima or sums over a two-dimensional window. An average is a sum times a
//! constant share for each output.

use super::row::*;
use super::window::{WindowAxis, depth_as_samples, list, spatial_sizes, window_axes};
use super::{Call, ONLY_VALUES, Rule};
use crate::frontend::builder::{Builder, Frame, Reduction, Value};
use crate::graph::{Op, PoolKind, Window};
use pimc_base::limits::checked_elements;
use pimc_base::{Result, invalid};
use pimc_onnx::NodeExt;

pub const OPERATORS: &[Operator] = &[
    row(
        "AveragePool",
        Stage,
        &[
            Text("auto_pad"),
            Flag("ceil_mode"),
            Flag("count_include_pad"),
            Ints("dilations"),
            Ints("kernel_shape"),
            Ints("pads"),
            Ints("strides"),
        ],
    )
    .needs(&[TOUCHING_WINDOWS])
    .lowers(average_pool),
    row(
        "MaxPool",
        Stage,
        &[
            Text("auto_pad"),
            Flag("ceil_mode"),
            Ints("dilations"),
            Ints("kernel_shape"),
            Ints("pads"),
            Int("storage_order"),
            Ints("strides"),
        ],
    )
    .needs(&[TOUCHING_WINDOWS, ONLY_VALUES])
    .lowers(max_pool),
    row("GlobalAveragePool", Stage, &[]).lowers(|b, call| global_pool(b, call, Reduction::Mean)),
    row("GlobalMaxPool", Stage, &[]).lowers(|b, call| global_pool(b, call, Reduction::Max)),
];

const TOUCHING_WINDOWS: Rule = Rule("no window that lies wholly in the padding");

fn max_pool(builder: &mut Builder, call: &Call) -> Result<Value> {
    pool(builder, call, PoolKind::Max)
}

fn average_pool(builder: &mut Builder, call: &Call) -> Result<Value> {
    pool(builder, call, PoolKind::Sum)
}

fn pool(builder: &mut Builder, call: &Call, kind: PoolKind) -> Result<Value> {
    let x = call.input(0)?;
    let image = spatial_sizes(call.input(0)?)?;
    if call.ints("kernel_shape").is_none() {
        invalid!("it has no kernel_shape");
    }
    let window_axes = window_axes(call, image, &list(call, "kernel_shape", image.len(), 1)?)?;
    let shape =
        [&x.shape()[..2], &Vec::from_iter(window_axes.iter().map(|along| along.output))].concat();
    checked_elements(&shape)?;
    let touches = |s: &WindowAxis| (0..s.output).all(|output| s.axis.inside(output, s.input) > 0);
    call.require(window_axes.iter().all(touches), TOUCHING_WINDOWS)?;
    let pool = Pool { kind, counts_padding: call.flag("count_include_pad") };
    pool.over(builder, x, &window_axes)?.reshape(shape)
}

struct Pool {
    kind: PoolKind,
    counts_padding: bool,
}

impl Pool {
    /// A box is the product of its sides, so further axes are pooled one at a time.
    fn over(&self, builder: &mut Builder, x: &Value, window_axes: &[WindowAxis]) -> Result<Value> {
        let samples = x.shape()[0];
        let channels = x.shape()[1];
        let (depth, inner) = match *window_axes {
            [columns] => return self.plane(builder, x, WindowAxis::UNIT, columns),
            [rows, columns] => return self.plane(builder, x, rows, columns),
            _ => (window_axes[0], &window_axes[1..]),
        };
        let slices = depth_as_samples(builder, x)?;
        let slices = self.over(builder, &slices, inner)?;
        let area = slices.shape()[2..].iter().product();
        let stacked = slices.reshape(vec![samples, depth.input, channels, area])?;
        let stacked = builder.transpose(&stacked, &[0, 2, 1, 3])?;
        self.plane(
            builder,
            &stacked,
            depth,
            WindowAxis { input: area, output: area, ..WindowAxis::UNIT },
        )
    }

    fn plane(
        &self,
        builder: &mut Builder,
        x: &Value,
        rows: WindowAxis,
        columns: WindowAxis,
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
        let [rows, columns] = [rows, columns].map(|along| along.counts(self.counts_padding));
        let shares =
            rows.iter().flat_map(|row| columns.iter().map(move |column| 1.0 / (row * column)));
        builder.product(&pooled, &Value::floats(vec![rows.len(), columns.len()], shares))
    }
}

fn global_pool(builder: &mut Builder, call: &Call, kind: Reduction) -> Result<Value> {
    let x = call.input(0)?;
    builder.reduce(x, &(2..x.rank()).collect::<Vec<_>>(), kind)
}
