//! A plain interpreter: what the IR means, with no regard to any chip. Calibration runs real graphs
//! with it, and `verify` holds a bundle to its integer graph.
//!
//! All values are `f64`, which holds every 32-bit integer exactly, and each result is cut down to
//! its node's type.

mod maps;
mod stored_weights;

pub use maps::step_ranges;

use super::{
    ChannelReduction, Element, Graph, Linear, NodeId, Op, PoolKind, Port, Shape, StepOp,
    StridedRun, View, Window,
};
use ndarray::linalg::{general_mat_mul, general_mat_vec_mul};
use ndarray::{Array2, ArrayViewMut2, s};
use pimc_base::tensor::{Array, Arrays};
use pimc_base::{Error, Result, usage};
use rayon::prelude::*;

/// Positions whose windows are multiplied together.
const WINDOWS_AT_ONCE: usize = 256;
/// Less work than this is not worth waking another thread for.
const ELEMENTS_PER_TASK: usize = 1 << 14;

/// Weights that stay converted from one sample to the next, at eight bytes each.
const MAX_CACHED_WEIGHTS: usize = 1 << 25;

/// Every node's elements, by [`NodeId::index`].
pub type Values = Vec<Vec<f64>>;

/// Evaluates one graph on any number of samples.
pub struct Evaluator<'a> {
    pub graph: &'a Graph,
    order: Vec<NodeId>,
    /// By node, a layer's weights as a matrix. For a small input, building that takes longer than
    /// using it.
    filters: Vec<Option<Array2<f64>>>,
}

impl<'a> Evaluator<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        let order = graph.order();
        let mut filters = vec![None; graph.id_bound()];
        let mut cached = 0;
        let is_large =
            order.iter().map(|&id| weight_count(graph, id)).sum::<usize>() > MAX_CACHED_WEIGHTS;
        for &id in &order {
            if let Op::Linear(layer) = &graph[id].op
                && cached < MAX_CACHED_WEIGHTS
                && !(is_large && stored_weights::suits(layer, graph[id].shape))
            {
                let own = filters_of(layer, graph[graph.operands(id)[0]].shape, graph[id].shape);
                cached += own.len();
                filters[id.index()] = Some(own);
            }
        }
        Self { graph, order, filters }
    }

    /// Evaluates one sample. An integer graph's ports round the real `inputs` first.
    pub fn run(&self, inputs: &Arrays) -> Result<Values> {
        let graph = self.graph;
        let mut values = vec![Vec::new(); graph.id_bound()];
        for port in &graph.inputs {
            let dense = &mut values[port.node.index()];
            dense.resize(graph[port.node].shape.elements(), 0.0);
            port.view
                .offsets()
                .zip(port.view.read(inputs)?)
                .for_each(|(at, value)| dense[at] = value);
        }
        for &id in self.order.iter().filter(|&&id| !matches!(graph[id].op, Op::Input)) {
            let mut result = node_values(graph, id, &values, self.filters[id.index()].as_ref())
                .map_err(|cause| Error::Check(format!("{}: {cause}", graph[id].name)))?;
            graph[id].element.store_all(&mut result);
            values[id.index()] = result;
        }
        Ok(values)
    }
}

impl Graph {
    /// The real numbers that the graph's outputs stand for, by name.
    pub fn output_arrays(&self, values: &Values) -> Arrays {
        let array = |Port { node, view }: &Port| {
            let real = |value: f64| match (self[*node].element, view.quantization) {
                (Element::Int(_), Some(quantization)) => quantization.dequantize(value as i32),
                _ => value as f32,
            };
            let reals = view.offsets().map(|at| real(values[node.index()][at]));
            (view.name.clone(), Array::floats(view.shape.clone(), reals.collect()))
        };
        self.outputs.iter().map(array).collect()
    }
}

impl View {
    /// This input's elements in row-major order, as its port holds them.
    fn read(&self, inputs: &Arrays) -> Result<Vec<f64>> {
        let Some(array) = inputs.get(&self.name).filter(|array| array.shape == self.shape) else {
            usage!("it does not give {:?} the shape {:?}", self.name, self.shape);
        };
        let held = |&value: &f32| match self.quantization {
            Some(quantization) => f64::from(quantization.quantize(value)),
            None => f64::from(value),
        };
        Ok(array.to_f32().iter().map(held).collect())
    }

    /// Where each element lies among its node's, in row-major order.
    pub fn offsets(&self) -> impl Iterator<Item = usize> {
        let along = |starts: Vec<usize>, (&size, &stride): (&usize, &usize)| {
            let mut offsets = Vec::with_capacity(starts.len() * size);
            starts.iter().for_each(|start| offsets.extend((0..size).map(|i| start + i * stride)));
            offsets
        };
        self.shape.iter().zip(&self.strides).fold(vec![0], along).into_iter()
    }
}

impl Element {
    /// What is left of `value` once it is stored as this type.
    #[inline]
    fn stored(self, value: f64) -> f64 {
        match self {
            Element::Real => (value as f32).into(),
            Element::Int(bits) => ((value as i64) << (64 - bits) >> (64 - bits)) as f64,
        }
    }

    fn store_all(self, values: &mut [f64]) {
        values.iter_mut().for_each(|value| *value = self.stored(*value));
    }
}

/// A node's values.
#[derive(Clone, Copy)]
struct NodeValues<'a> {
    shape: Shape,
    values: &'a [f64],
}

impl<'a> NodeValues<'a> {
    /// The channels at a position. An axis of size 1 broadcasts.
    fn at(self, [n, y, x]: [usize; 3]) -> &'a [f64] {
        let Shape { n: images, h, w, c } = self.shape;
        &self.values[((n % images * h + y % h) * w + x % w) * c..][..c]
    }

    /// For each tap of a window, its channels if it is inside.
    fn taps(
        self,
        window: Window,
        [n, y, x]: [usize; 3],
    ) -> impl Iterator<Item = Option<&'a [f64]>> {
        let inside = |at: isize, size| usize::try_from(at).ok().filter(|&at| at < size);
        (0..window.taps()).map(move |tap| {
            let y = inside(window.y.input(y, tap / window.x.taps), self.shape.h)?;
            let x = inside(window.x.input(x, tap % window.x.taps), self.shape.w)?;
            Some(self.at([n, y, x]))
        })
    }
}

fn operand_tensors<'a>(graph: &Graph, id: NodeId, values: &'a [Vec<f64>]) -> Vec<NodeValues<'a>> {
    let tensor = |id: NodeId| NodeValues { shape: graph[id].shape, values: &values[id.index()] };
    graph.operands(id).into_iter().map(tensor).collect()
}

/// The image, row and column of a position.
fn position(shape: Shape, index: usize) -> [usize; 3] {
    [index / shape.w / shape.h, index / shape.w % shape.h, index % shape.w]
}

fn node_values(
    graph: &Graph,
    id: NodeId,
    values: &[Vec<f64>],
    filters: Option<&Array2<f64>>,
) -> Result<Vec<f64>> {
    let shape = graph[id].shape;
    let operands = operand_tensors(graph, id, values);
    let larger = |a: f64, b: f64| StepOp::Max.apply(a, b);
    match &graph[id].op {
        Op::Input => Ok(values[id.index()].clone()),
        Op::Constant(values) => Ok(values.to_vec()),
        Op::Gather(rule) => {
            let all = Vec::from_iter(operands.iter().map(|operand| operand.values)).concat();
            let mut picked = Vec::with_capacity(rule.len());
            for run in rule.runs(0..rule.len()) {
                picked.extend(
                    StridedRun::sources(run).map(|source| source.map_or(0.0, |at| all[at])),
                );
            }
            Ok(picked)
        }
        Op::Linear(layer) => Ok(match filters {
            Some(filters) => linear(layer, filters, operands[0], shape),
            None if stored_weights::suits(layer, shape) => {
                let inputs = operands[0].values.chunks(operands[0].shape.c);
                inputs.flat_map(|input| stored_weights::linear(layer, input, shape.c)).collect()
            }
            None => linear(layer, &filters_of(layer, operands[0].shape, shape), operands[0], shape),
        }),
        Op::Pool(kind, window) => by_position(shape, |at, channels| {
            channels.fill(if *kind == PoolKind::Max { f64::NEG_INFINITY } else { 0.0 });
            for tap in operands[0].taps(*window, at).flatten() {
                for (all, &one) in channels.iter_mut().zip(tap) {
                    *all = if *kind == PoolKind::Max { larger(*all, one) } else { *all + one };
                }
            }
            Ok(())
        }),
        Op::ReduceChannels(kind) => by_position(shape, |at, result| {
            let channels = operands[0].at(at).iter().copied();
            result[0] = match kind {
                ChannelReduction::Max => channels.fold(f64::NEG_INFINITY, larger),
                ChannelReduction::Mean => {
                    let mean = channels.sum::<f64>() / operands[0].shape.c as f64;
                    if graph[id].element == Element::Real { mean } else { mean.floor() }
                }
            };
            Ok(())
        }),
        Op::Map(expr) => maps::values(expr, &operands, shape),
        Op::Concat(ranges) => by_position(shape, |at, channels| {
            let parts = operands.iter().zip(ranges).flat_map(|(t, range)| &t.at(at)[range.clone()]);
            channels.iter_mut().zip(parts).for_each(|(channel, value)| *channel = *value);
            Ok(())
        }),
        Op::Product => by_position(shape, |at @ [n, y, _], channels| {
            for (row, result) in channels.iter_mut().enumerate() {
                let pairs = operands[0].at(at).iter().zip(operands[1].at([n, y, row]));
                *result = pairs.map(|(a, b)| a * b).sum();
            }
            Ok(())
        }),
    }
}

fn by_position(
    shape: Shape,
    fill: impl Fn([usize; 3], &mut [f64]) -> Result<()> + Sync,
) -> Result<Vec<f64>> {
    let mut values = vec![0.0; shape.elements()];
    values
        .par_chunks_mut(shape.c)
        .with_min_len(ELEMENTS_PER_TASK.div_ceil(shape.c))
        .enumerate()
        .try_for_each(|(at, channels)| fill(position(shape, at), channels))?;
    Ok(values)
}

fn weight_count(graph: &Graph, id: NodeId) -> usize {
    let Op::Linear(layer) = &graph[id].op else { return 0 };
    graph[graph.operands(id)[0]].shape.c / layer.groups * layer.window.taps() * graph[id].shape.c
}

/// The layer's weights, with a row for each output channel.
fn filters_of(layer: &Linear, input: Shape, shape: Shape) -> Array2<f64> {
    let inputs = input.c / layer.groups;
    let fan_in = layer.window.taps() * inputs;
    let mut filters = Array2::zeros((shape.c, fan_in));
    let fill = |(output, filter): (usize, &mut [f64])| {
        let weights = layer.weights.filter(layer.window, inputs, output);
        filter.iter_mut().zip(weights).for_each(|(wide, weight)| *wide = weight.into());
    };
    let rows = filters.as_slice_mut().expect("it is dense").par_chunks_mut(fan_in);
    rows.with_min_len(ELEMENTS_PER_TASK.div_ceil(fan_in)).enumerate().for_each(fill);
    filters
}

/// Gathers the windows of a batch of positions into a matrix (im2col), and multiplies by that.
fn linear(layer: &Linear, filters: &Array2<f64>, input: NodeValues, shape: Shape) -> Vec<f64> {
    let inputs = input.shape.c / layer.groups;
    let outputs = shape.c / layer.groups;
    let fan_in = filters.ncols();
    let outside = vec![f64::from(layer.padding); input.shape.c];
    let zeros = vec![0.0; shape.c];
    let mut values = layer.bias.as_deref().unwrap_or(&zeros).repeat(shape.positions());
    values.par_chunks_mut(WINDOWS_AT_ONCE * shape.c).enumerate().for_each(|(batch, sums)| {
        let count = sums.len() / shape.c;
        let taps = |nth| input.taps(layer.window, position(shape, batch * WINDOWS_AT_ONCE + nth));
        let taps: Vec<_> = (0..count).flat_map(taps).map(|tap| tap.unwrap_or(&outside)).collect();
        let mut sums = ArrayViewMut2::from_shape((count, shape.c), sums).expect("the length fits");
        for group in 0..layer.groups {
            let parts: Vec<_> = taps.iter().map(|tap| &tap[group * inputs..][..inputs]).collect();
            let windows =
                Array2::from_shape_vec((count, fan_in), parts.concat()).expect("the length fits");
            let own = group * outputs..(group + 1) * outputs;
            let filters = filters.slice(s![own.clone(), ..]);
            let mut sums = sums.slice_mut(s![.., own]);
            // A product of matrices first packs them, which one window does not repay.
            if count == 1 {
                general_mat_vec_mul(1.0, &filters, &windows.row(0), 1.0, &mut sums.row_mut(0));
            } else {
                general_mat_mul(1.0, &windows, &filters.t(), 1.0, &mut sums);
            }
        }
    });
    values
}
