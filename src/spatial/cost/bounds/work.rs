//! Bounds from the least work that a network gives one kind of resource, shared out evenly.

use super::{Meter, fewest_taps, free_steps};
use crate::graph::{Axis, Element, Window};
use crate::spatial::{Convolution, Head, Layer, Unfolding};
use pimc_target::Phases;

/// The largest shift that these bounds allow for.
const MOST_SHIFT: usize = 8;
/// A vector so long that rounding up to whole words no longer counts.
const LONG: usize = 1 << 20;

#[derive(Debug, Clone, Copy)]
pub(super) enum Resource {
    Ports,
    Crossbars,
    VectorUnits,
    ReorderBuffers,
}

/// What one read of the input does, in some unfolding.
struct Product {
    rows: usize,
    columns: usize,
    /// The finished outputs that it comes to.
    outputs: usize,
    /// The share of such reads that are made, where padding is left out.
    made: f64,
}

/// Prices work in the time of one resource.
struct Gauge<'a> {
    meter: &'a Meter<'a>,
    resource: Resource,
}

impl Meter<'_> {
    pub(super) fn evenly_loaded(&self, resource: Resource) -> f64 {
        let per_core = match resource {
            Resource::Ports | Resource::VectorUnits => 1,
            Resource::Crossbars => self.target.plain_core().crossbars(),
            Resource::ReorderBuffers => self.target.plain_core().rob_size(),
        };
        let gauge = Gauge { meter: self, resource };
        let work: f64 = self.network.layers.iter().map(|layer| gauge.layer(layer)).sum();
        work / per_core as f64 / self.cores()
    }
}

impl Gauge<'_> {
    fn layer(&self, layer: &Layer) -> f64 {
        let paid = layer.tail.steps[free_steps(layer)..].iter();
        let tail = paid.map(|step| self.streamed(step.operands().count(), step.element));
        layer.shape.elements() as f64 * (self.head(layer) + tail.sum::<f64>())
    }

    /// For each element of the result, as all that follow are.
    fn head(&self, layer: &Layer) -> f64 {
        let sum = layer.head_element;
        match (layer.convolution(), &layer.head) {
            (Some(conv), _) if layer.is_depthwise() => {
                self.by_taps(conv).min(self.on_crossbars(conv))
            }
            (Some(conv), _) => self.on_crossbars(conv),
            (_, Head::Pool(_, window)) if fewest_taps(layer) > 1 => {
                // Each input under a window is read at least once.
                let covered =
                    window.y.taps.min(window.y.stride) * window.x.taps.min(window.x.stride);
                let inputs =
                    layer.sources[0].shape.elements() as f64 / layer.shape.elements() as f64;
                (inputs.min(covered as f64) - 1.0).max(1.0) * self.streamed(2, sum)
            }
            (_, Head::ReduceChannels { span, .. }) if *span > 1 => self.reduction(1, *span, sum),
            (_, Head::Product) => {
                let depth = layer.sources[0].shape.c;
                let sum = layer.sources[0].element;
                let by_columns = (2 * depth - 1) as f64 * self.streamed(2, sum);
                self.reduction(2, depth, sum).min(by_columns)
            }
            _ => 0.0,
        }
    }

    /// Taps on padding are left out.
    fn by_taps(&self, conv: Convolution) -> f64 {
        let Window { y, x } = conv.linear.window;
        let input = conv.input().shape;
        let shape = conv.layer.shape;
        let mean = |slide: Axis, outputs: usize, size: usize| {
            (0..outputs).map(|at| slide.inside(at, size) as f64).sum::<f64>() / outputs as f64
        };
        let taps = mean(y, shape.h, input.h) * mean(x, shape.w, input.w);
        (2.0 * taps - 1.0).max(0.0) * self.streamed(2, conv.input().element)
    }

    fn on_crossbars(&self, conv: Convolution) -> f64 {
        let cells = conv.cells(self.meter.target.plain_core().cells());
        let addition = self.streamed(2, conv.layer.head_element);
        let cost = |Product { rows, columns, outputs, made }| {
            let groups = cells.groups(rows);
            let work = groups as f64 * self.mvmul(conv, cells.crossbars(columns))
                + (groups * columns - outputs) as f64 * addition;
            made * work / outputs as f64
        };
        products(conv, cells.weights_across()).map(cost).fold(f64::MAX, f64::min)
    }

    fn mvmul(&self, conv: Convolution, crossbars: usize) -> f64 {
        let phases = self.meter.mvmul(conv, crossbars);
        match self.resource {
            Resource::Ports => phases.port().ns(),
            // A wide product may be cut into groups of one crossbar, which are held for less long.
            Resource::Crossbars => self.meter.mvmul(conv, 1).total().ns() * crossbars as f64,
            Resource::VectorUnits => 0.0,
            Resource::ReorderBuffers => phases.total().ns(),
        }
    }

    fn vector(&self, phases: Phases) -> f64 {
        match self.resource {
            Resource::Ports => phases.port().ns(),
            Resource::Crossbars => 0.0,
            Resource::VectorUnits | Resource::ReorderBuffers => phases.total().ns(),
        }
    }

    fn streamed(&self, operands: usize, element: Element) -> f64 {
        self.vector(self.meter.pass(operands, LONG, element)) / LONG as f64
    }

    /// Reading `len` elements of each operand and writing one.
    fn reduction(&self, operands: usize, len: usize, element: Element) -> f64 {
        let read = self.meter.pass(operands, len, element).read;
        self.vector(Phases { read, ..self.meter.pass(0, 1, element) })
    }
}

/// Every unfolding, with each shift and each count of a grouped layer's groups side by side.
fn products(conv: Convolution, across: usize) -> impl Iterator<Item = Product> {
    let Window { y, x } = conv.linear.window;
    let width = conv.layer.shape.w;
    let shifts = if x.dilation == 1 || x.taps == 1 { MOST_SHIFT.min(width) } else { 1 };
    let strides_inside = (conv.input().shape.w / x.stride) as f64 / width as f64;
    let both = move |shift: usize, packed: usize| {
        let inputs = y.taps * conv.group_inputs() * packed;
        let each = conv.group_outputs() * packed;
        let outputs = shift * each;
        let overlap = Unfolding::Columns.overlap(x, shift);
        let span = if shift == 1 { x.taps } else { x.span(shift) };
        let windows = Product { rows: span * inputs, columns: outputs, outputs, made: 1.0 };
        let side_by_side = move |stacked: usize| Product {
            rows: shift * x.stride * inputs / stacked,
            columns: stacked * (shift + overlap) * each,
            outputs,
            made: strides_inside.min(1.0),
        };
        let stacks = [1, Unfolding::Taps.stacked(conv.linear.window, shift)];
        std::iter::once(windows)
            .chain(stacks.into_iter().filter(move |_| overlap > 0).map(side_by_side))
    };
    let packings = 1..=conv.linear.groups.min(across);
    packings.flat_map(move |packed| (1..=shifts).flat_map(move |shift| both(shift, packed)))
}
