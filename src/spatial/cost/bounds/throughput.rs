//! Bounds from the least work that a network gives one kind of resource, shared out evenly.
//!
//! A layer can take many *forms*: each unfolding and shift on crossbars, or a kernel on the vector unit.
//! Transfers count as free. Take for each layer the form that uses one resource least. The sum over all
//! layers, divided by how many of the resource the chip has, is a time that no mapping beats.
//!
//! Each resource has its own best form, but a mapping must choose one. The busiest resource is at least
//! as busy as any weighted mean of them all, so the same sum for such a mean is a bound too (a Lagrangian
//! relaxation). It is concave in the weights, and a climb finds good ones.

use super::{Workload, fewest_taps, steps_on_crossbars};
use crate::graph::{Axis, Element, Window};
use crate::spatial::{Convolution, Head, Layer, LayerId, Unfolding, factors};
use pimc_target::{Core, Operation, Phases, Widths};

/// The largest shift that these bounds allow for. A mapping file may pin a larger one.
const MOST_SHIFT: usize = 8;
const _: () = assert!(
    factors::SHIFTS[factors::SHIFTS.len() - 1] <= MOST_SHIFT,
    "the bounds allow for every shift that the mapper tries"
);
/// A vector so long that rounding up to whole words no longer counts.
pub(super) const LONG: usize = 1 << 20;

/// The climb moves weight between resources in steps of one over each of these, which floats hold exactly.
const FINEST_WEIGHTS: [f64; 3] = [4.0, 16.0, 64.0];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Resource {
    Ports,
    Crossbars,
    VectorUnits,
    ReorderBuffers,
}

/// One read of the input, times a matrix of this size, in some unfolding.
struct Multiplication {
    rows: usize,
    columns: usize,
    /// The results of the layer that it accounts for.
    outputs: usize,
    /// The share of such reads that are made, since those of padding are left out.
    share_made: f64,
}

impl Resource {
    const ALL: [Self; 4] = [Self::Ports, Self::Crossbars, Self::VectorUnits, Self::ReorderBuffers];
}

/// A number for each of [`Resource::ALL`].
type ByResource = [f64; Resource::ALL.len()];

/// For each layer and each of its forms, the time that it takes of each resource of the whole chip.
pub(super) struct Loads(Vec<Vec<ByResource>>);

/// Prices work in the time of one resource.
struct ResourceTime<'a> {
    workload: &'a Workload<'a>,
    resource: Resource,
}

impl Workload<'_> {
    pub(super) fn loads(&self) -> Loads {
        let count = |resource| match resource {
            Resource::Ports | Resource::VectorUnits => self.cores(),
            Resource::Crossbars => self.per_core(Core::crossbars) * self.cores(),
            Resource::ReorderBuffers => self.per_core(Core::rob_size) * self.cores(),
        };
        let counts = Resource::ALL.map(count);
        let of_layer = |layer: &Layer| {
            let times = Resource::ALL
                .map(|resource| ResourceTime { workload: self, resource }.forms(layer));
            let of_form = |form: usize| std::array::from_fn(|nth| times[nth][form] / counts[nth]);
            (0..times[0].len()).map(of_form).collect()
        };
        Loads(self.network.layers.iter().map(of_layer).collect())
    }
}

impl Loads {
    pub fn bound(&self, resource: Resource) -> f64 {
        self.weighted(Resource::ALL.map(|own| f64::from(own == resource)))
    }

    /// The least time of one layer, on the resource that its best form needs most.
    pub fn least_of(&self, id: LayerId) -> f64 {
        let busiest = |times: &ByResource| times.iter().copied().fold(0.0, f64::max);
        self.0[id.index()].iter().map(busiest).fold(f64::MAX, f64::min)
    }

    /// With one form of each layer for all resources.
    pub fn joint_bound(&self) -> f64 {
        let count = Resource::ALL.len();
        let mut weights = Resource::ALL.map(|_| 1.0 / count as f64);
        let mut best = self.weighted(weights);
        for step in FINEST_WEIGHTS.map(f64::recip) {
            loop {
                let before = best;
                for (from, to) in (0..count * count).map(|pair| (pair / count, pair % count)) {
                    let mut moved = weights;
                    moved[from] -= step;
                    moved[to] += step;
                    let bound = if moved[from] >= 0.0 { self.weighted(moved) } else { 0.0 };
                    if bound > best {
                        best = bound;
                        weights = moved;
                    }
                }
                if best == before {
                    break;
                }
            }
        }
        best
    }

    /// The weights add up to 1.
    fn weighted(&self, weights: ByResource) -> f64 {
        let mean = |times: &ByResource| times.iter().zip(weights).map(|(t, w)| t * w).sum::<f64>();
        self.0.iter().map(|forms| forms.iter().map(mean).fold(f64::MAX, f64::min)).sum()
    }
}

impl ResourceTime<'_> {
    /// For the whole layer, in the same order for every resource.
    fn forms(&self, layer: &Layer) -> Vec<f64> {
        let paid = layer.tail.steps[steps_on_crossbars(layer)..].iter();
        let tail =
            paid.map(|step| self.vector(self.workload.step(layer, step, LONG)) / LONG as f64);
        let tail: f64 = tail.sum();
        let heads = match layer.convolution() {
            Some(conv) => {
                let on_vectors = layer.is_depthwise().then(|| self.by_taps(conv));
                self.on_crossbars(conv).chain(on_vectors).collect()
            }
            None => vec![self.head(layer)],
        };
        heads.into_iter().map(|head| layer.shape.elements() as f64 * (head + tail)).collect()
    }

    /// This and all that follow are for one element of the result.
    fn head(&self, layer: &Layer) -> f64 {
        let sum = layer.head_element;
        match &layer.head {
            Head::Pool(_, window) if fewest_taps(layer) > 1 => {
                // Each input under a window is read at least once.
                let covered =
                    window.y.taps.min(window.y.stride) * window.x.taps.min(window.x.stride);
                let inputs =
                    layer.sources[0].shape.elements() as f64 / layer.shape.elements() as f64;
                (inputs.min(covered as f64) - 1.0).max(1.0) * self.per_element(2, sum)
            }
            Head::ReduceChannels { span, .. } if *span > 1 => self.reduction(1, *span, sum),
            Head::Product => {
                let depth = layer.sources[0].shape.c;
                let element = layer.sources[0].element;
                let by_columns = (2 * depth - 1) as f64 * self.per_element(2, element);
                self.reduction(2, depth, element).min(by_columns)
            }
            _ => 0.0,
        }
    }

    /// A depthwise convolution on the vector unit: a product for each tap, and their sum. Taps on
    /// padding are left out.
    fn by_taps(&self, conv: Convolution) -> f64 {
        let Window { y, x } = conv.linear.window;
        let input = conv.input().shape;
        let shape = conv.layer.shape;
        let mean = |slide: Axis, outputs: usize, size: usize| {
            (0..outputs).map(|at| slide.inside(at, size) as f64).sum::<f64>() / outputs as f64
        };
        let taps = mean(y, shape.h, input.h) * mean(x, shape.w, input.w);
        let [input, output] = [conv.input().element, conv.layer.head_element]
            .map(|element| self.workload.network.bits_of(element));
        let products =
            Operation::Elementwise { operands: 2, len: LONG, widths: Widths { input, output } };
        taps * self.vector(self.workload.costs().phases(products)) / LONG as f64
            + (taps - 1.0).max(0.0) * self.per_element(2, conv.layer.head_element)
    }

    fn on_crossbars(&self, conv: Convolution) -> impl Iterator<Item = f64> {
        let cells = conv.cells(self.workload.cells());
        let addition = self.per_element(2, conv.layer.head_element);
        let block_rows = self.workload.target.plain_core().active_rows();
        let cost = move |Multiplication { rows, columns, outputs, share_made }| {
            let groups = cells.groups(rows);
            // However the rows are dealt out to groups, they fill at least this many blocks.
            let blocks = rows.div_ceil(block_rows);
            let mvmul = |blocks: usize| self.mvmul(conv, [blocks * block_rows, columns]);
            let taller = blocks % groups;
            let work = (groups - taller) as f64 * mvmul(blocks / groups)
                + taller as f64 * mvmul(blocks.div_ceil(groups))
                + (groups * columns - outputs) as f64 * addition;
            share_made * work / outputs as f64
        };
        multiplications(conv, cells.weights_across()).map(cost)
    }

    fn mvmul(&self, conv: Convolution, matrix @ [rows, columns]: [usize; 2]) -> f64 {
        let phases = self.workload.mvmul(conv, matrix);
        let crossbars = conv.cells(self.workload.cells()).crossbars(columns);
        match self.resource {
            Resource::Ports => phases.port().ns(),
            // A wide product may be cut into groups of one crossbar, which are held for less long.
            Resource::Crossbars => self.workload.crossbar_held(conv, rows).ns() * crossbars as f64,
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

    fn per_element(&self, operands: usize, element: Element) -> f64 {
        self.vector(self.workload.elementwise(operands, LONG, element)) / LONG as f64
    }

    /// Reading `len` elements of each operand and writing one.
    fn reduction(&self, operands: usize, len: usize, element: Element) -> f64 {
        let read = self.workload.elementwise(operands, len, element).read;
        self.vector(Phases { read, ..self.workload.elementwise(0, 1, element) })
    }
}

/// Every unfolding, with each shift and each count of groups that may lie side by side in crossbars
/// of `across` weights.
fn multiplications(conv: Convolution, across: usize) -> impl Iterator<Item = Multiplication> {
    let Window { y, x } = conv.linear.window;
    let width = conv.layer.shape.w;
    let shifts = if x.dilation == 1 || x.taps == 1 { MOST_SHIFT.min(width) } else { 1 };
    let strides_inside = (conv.input().shape.w / x.stride) as f64 / width as f64;
    let with_shift = move |shift: usize, packed: usize| {
        let inputs = y.taps * conv.group_inputs() * packed;
        let each = conv.group_outputs() * packed;
        let outputs = shift * each;
        let overlap = Unfolding::Columns.overlap(x, shift);
        let span = if shift == 1 { x.taps } else { x.span(shift) };
        let windows =
            Multiplication { rows: span * inputs, columns: outputs, outputs, share_made: 1.0 };
        let side_by_side = move |stacked: usize| Multiplication {
            rows: shift * x.stride * inputs / stacked,
            columns: stacked * (shift + overlap) * each,
            outputs,
            share_made: strides_inside.min(1.0),
        };
        let stacks = [1, Unfolding::Taps.stacked(conv.linear.window, shift)];
        std::iter::once(windows)
            .chain(stacks.into_iter().filter(move |_| overlap > 0).map(side_by_side))
    };
    let packings = 1..=conv.linear.groups.min(across);
    packings.flat_map(move |packed| (1..=shifts).flat_map(move |shift| with_shift(shift, packed)))
}
