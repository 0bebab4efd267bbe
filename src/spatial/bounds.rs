//! Lower bounds on the latency of a network on a chip, whatever its mapping.

use super::{ByLayer, Convolution, Head, Layer, Network, Unfolding};
use crate::chip::{Cells, Chip, Costs, Operation, Phases, Route, Widths};
use crate::graph::{Axis, ChannelReduction, Element, Step, Window};

/// The most shifted kernel copies that the scratchpad bound allows for.
const MOST_SHIFT: usize = 8;

#[derive(Debug, Clone, Copy)]
pub struct Bound {
    pub name: &'static str,
    pub latency_ns: f64,
    pub assumes: &'static str,
}

pub fn lower_bounds(network: &Network, chip: &Chip) -> Vec<Bound> {
    let meter = Meter { network, costs: chip.costs(), cells: chip.cells() };
    let global: f64 = network
        .layers
        .iter()
        .map(|layer| meter.global_port(layer, network.result_bytes(layer)))
        .sum();
    let ports: f64 = network.layers.iter().map(|layer| meter.scratchpad_port(layer)).sum();
    let mut finish = ByLayer::<f64>::new();
    for layer in &network.layers {
        let start = layer.producers().map(|producer| finish[producer]).fold(0.0, f64::max);
        finish.push(start + meter.one_element(layer));
    }
    let bound = |name, latency_ns, assumes| Bound { name, latency_ns, assumes };
    vec![
        bound(
            "global-memory port",
            global,
            "each input, output and constant tensor crosses the one port once",
        ),
        bound(
            "scratchpad ports",
            ports / chip.cores().unwrap_or(1) as f64,
            "all cores are evenly loaded with crossbar and vector work; each layer has its cheapest \
             unfolding, with up to 8 shifted kernels; transfers, gathers, and a crossbar layer's bias \
             and ReLU are free",
        ),
        bound(
            "dependent layers",
            finish.into_iter().fold(0.0, f64::max),
            "one element passes down the longest chain of instructions, with sums in a tree and no waiting",
        ),
    ]
}

struct Meter<'a> {
    network: &'a Network,
    costs: Costs,
    cells: Cells,
}

impl Meter<'_> {
    fn global_port(&self, layer: &Layer, bytes: usize) -> f64 {
        let route = Route::default();
        match layer.head {
            Head::Load(_) => self.costs.phases(Operation::Load { bytes, route }).compute.ns(),
            Head::Store(_) => self.costs.phases(Operation::Store { bytes, route }).compute.ns(),
            _ => 0.0,
        }
    }

    fn scratchpad_port(&self, layer: &Layer) -> f64 {
        let (elements, sum) = (layer.shape.elements() as f64, layer.head_element);
        let head = match (layer.convolution(), &layer.head) {
            (Some(conv), _) if layer.is_depthwise() => {
                // Taps on padding are left out.
                let (Window { y, x }, input) = (conv.linear.window, conv.input().shape);
                let mean = |slide: Axis, outputs: usize, size: usize| {
                    (0..outputs).map(|at| slide.inside(at, size) as f64).sum::<f64>()
                        / outputs as f64
                };
                let taps = mean(y, layer.shape.h, input.h) * mean(x, layer.shape.w, input.w);
                let passes = (2.0 * taps - 1.0).max(0.0);
                elements
                    * (passes * self.streamed(2, conv.input().element)).min(self.on_crossbars(conv))
            }
            (Some(conv), _) => elements * self.on_crossbars(conv),
            (_, Head::Pool(_, window)) => {
                // Each input under a window is read at least once.
                let covered =
                    window.y.taps.min(window.y.stride) * window.x.taps.min(window.x.stride);
                let inputs =
                    (elements * covered as f64).min(layer.sources[0].shape.elements() as f64);
                let passes =
                    if window.taps() > 1 { (inputs - elements).max(elements) } else { 0.0 };
                passes * self.streamed(2, sum)
            }
            (_, Head::ReduceChannels { span, .. }) => elements * self.reduction(1, *span, sum),
            (_, Head::Product) => {
                let (depth, sum) = (layer.sources[0].shape.c, layer.sources[0].element);
                let by_columns = (3 * depth - 1) as f64 * self.streamed(1, sum);
                elements * self.reduction(2, depth, sum).min(by_columns)
            }
            _ => 0.0,
        };
        let tail =
            paid_steps(layer).map(|step| self.streamed(step.operands().count(), step.element));
        head + elements * tail.sum::<f64>()
    }

    /// Port time for each output element, at the best count of shifts and of groups side by side.
    fn on_crossbars(&self, conv: Convolution) -> f64 {
        let (window, groups) = (conv.linear.window, conv.linear.groups);
        let shifts = if window.x.dilation == 1 { MOST_SHIFT.min(conv.layer.shape.w) } else { 1 };
        let addition = self.streamed(2, conv.layer.head_element);
        let cost = |shift: usize, packed: usize| {
            let width = if shift == 1 { window.x.taps } else { window.x.span(shift) };
            let terms =
                self.cells.groups(window.y.taps * width * conv.group_inputs() * packed) as f64;
            let columns = shift * conv.group_outputs() * packed;
            let mvmul = self.mvmul(conv, self.cells.crossbars(columns)).port().ns();
            terms * mvmul / columns as f64 + (terms - 1.0) * addition
        };
        let packings = 1..=groups.min(self.cells.weights_across());
        let shifted =
            packings.clone().flat_map(|packed| (1..=shifts).map(move |shift| cost(shift, packed)));
        let spread = packings.filter(|_| Unfolding::Columns.suits(window.x));
        shifted.chain(spread.map(|packed| self.side_by_side(conv, packed))).fold(f64::MAX, f64::min)
    }

    /// The same for kernel columns that lie side by side, which multiply no padding.
    fn side_by_side(&self, conv: Convolution, packed: usize) -> f64 {
        let (Window { y, x }, outputs) = (conv.linear.window, conv.group_outputs() * packed);
        let terms = self.cells.groups(y.taps * conv.group_inputs() * packed);
        let mvmul = self.mvmul(conv, self.cells.crossbars(x.taps * outputs)).port().ns();
        let additions = (terms * x.taps - 1) as f64 * self.streamed(2, conv.layer.head_element);
        let inputs_per_output = (conv.input().shape.w as f64 / conv.layer.shape.w as f64).min(1.0);
        inputs_per_output * (terms as f64 * mvmul / outputs as f64 + additions)
    }

    fn one_element(&self, layer: &Layer) -> f64 {
        let step = |operands: usize| self.pass(operands, 1, layer.head_element).total().ns();
        let tree = |terms: usize| f64::from(terms.next_power_of_two().ilog2()) * step(2);
        let head = match (layer.convolution(), &layer.head) {
            (Some(conv), _) => {
                let mvmul = self.mvmul(conv, 1).total().ns();
                let on_crossbars = mvmul + tree(self.cells.groups(conv.fan_in()));
                if layer.is_depthwise() { on_crossbars.min(step(2)) } else { on_crossbars }
            }
            (_, Head::Load(_) | Head::Store(_)) => self.global_port(layer, 1),
            (_, Head::Pool(_, window)) => tree(window.taps()),
            (_, &Head::ReduceChannels { reduction: ChannelReduction::Max, span }) => tree(span),
            (_, Head::ReduceChannels { .. } | Head::Product) => step(1),
            _ => 0.0,
        };
        // One vector unit runs a tile's steps in turn.
        head + paid_steps(layer).map(|paid| step(paid.operands().count())).sum::<f64>()
    }

    fn mvmul(&self, conv: Convolution, crossbars: usize) -> Phases {
        let widths = Widths {
            input: self.network.bits_of(conv.input().element),
            output: self.network.bits_of(conv.layer.head_element),
        };
        self.costs.phases(Operation::Mvmul { crossbars, widths, weight_bits: self.network.bits })
    }

    /// Port time for each element of a long vector instruction.
    fn streamed(&self, operands: usize, element: Element) -> f64 {
        let len = self.costs.local_word_bytes() as usize;
        self.pass(operands, len, element).port().ns() / len as f64
    }

    /// The port time of reading `len` elements of each operand and writing one.
    fn reduction(&self, operands: usize, len: usize, element: Element) -> f64 {
        (self.pass(operands, len, element).read + self.pass(0, 1, element).write).ns()
    }

    fn pass(&self, operands: usize, len: usize, element: Element) -> Phases {
        let widths = Widths::both(self.network.bits_of(element));
        self.costs.phases(Operation::Elementwise { operands, len, widths })
    }
}

/// The steps of the tail that crossbars cannot do.
fn paid_steps(layer: &Layer) -> impl Iterator<Item = &Step> {
    let bias = usize::from(layer.bias().is_some());
    let free = layer.convolution().map_or(0, |_| bias + usize::from(layer.relu_follows(bias)));
    layer.tail.steps.iter().skip(free)
}
