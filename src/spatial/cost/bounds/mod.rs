//! Lower bounds on the latency of a network on a chip, whatever its mapping.

mod chains;
mod links;
mod work;

use crate::graph::{Axis, Element, Window};
use crate::spatial::{Convolution, Head, Layer, Network};
use pimc_target::{Costs, Operation, Phases, Route, Target, Widths};
use work::Resource;

#[derive(Debug, Clone, Copy)]
pub struct Bound {
    pub name: &'static str,
    pub latency_ns: f64,
    pub assumes: &'static str,
}

pub fn lower_bounds(network: &Network, target: &Target) -> Vec<Bound> {
    let meter = Meter { network, target, costs: target.plain_core().costs() };
    let global = |layer| meter.global_port(layer, network.result_bytes(layer));
    let bound = |name, latency_ns, assumes| Bound { name, latency_ns, assumes };
    vec![
        bound(
            "global-memory port",
            network.layers.iter().map(global).sum(),
            "each input, output and constant tensor crosses the one port once",
        ),
        bound(
            "scratchpad ports",
            meter.evenly_loaded(Resource::Ports),
            "all cores are evenly loaded with crossbar and vector work; each layer has its cheapest \
             unfolding, with a shift of up to 8; transfers, gathers, and a crossbar layer's bias \
             and ReLU are free",
        ),
        bound(
            "dependent layers",
            meter.longest_chain(),
            "one element passes down the longest chain of instructions, with sums in a tree and no waiting",
        ),
        bound(
            "crossbars",
            meter.evenly_loaded(Resource::Crossbars),
            "every crossbar of the chip multiplies all the time, in the unfolding that fills it best",
        ),
        bound(
            "vector units",
            meter.evenly_loaded(Resource::VectorUnits),
            "every vector unit works all the time, on long vectors, and never waits for the port",
        ),
        bound(
            "reorder buffers",
            meter.evenly_loaded(Resource::ReorderBuffers),
            "every core always has rob_size instructions at work, and transfers are free",
        ),
        bound(
            "links",
            meter.links(),
            "only layers too large for one core send anything, all cores send evenly, and every \
             message takes the quickest route",
        ),
        bound(
            "input load and what follows",
            meter.after_loading(),
            "the inputs cross the global-memory port in the best order, and the last element of \
             each then passes down its longest chain",
        ),
    ]
}

/// The least time that one core would take, if it had room for the network.
pub fn core_work(network: &Network, target: &Target) -> f64 {
    let meter = Meter { network, target, costs: target.plain_core().costs() };
    let resources = [Resource::Ports, Resource::VectorUnits, Resource::ReorderBuffers];
    resources.map(|resource| meter.evenly_loaded(resource)).into_iter().fold(0.0, f64::max)
        * meter.cores()
}

struct Meter<'a> {
    network: &'a Network,
    target: &'a Target,
    costs: &'a Costs,
}

impl Meter<'_> {
    fn cores(&self) -> f64 {
        self.target.core_count() as f64
    }

    fn global_port(&self, layer: &Layer, bytes: usize) -> f64 {
        let route = Route::default();
        match layer.head {
            Head::Load(global) if self.network.may_be_resident(global) => 0.0,
            Head::Load(_) => self.costs.phases(Operation::Load { bytes, route }).compute.ns(),
            Head::Store(_) => self.costs.phases(Operation::Store { bytes, route }).compute.ns(),
            _ => 0.0,
        }
    }

    fn mvmul(&self, conv: Convolution, crossbars: usize) -> Phases {
        self.costs.phases(conv.mvmul(self.network, self.target.plain_core().cells(), crossbars))
    }

    fn pass(&self, operands: usize, len: usize, element: Element) -> Phases {
        let widths = Widths::both(self.network.bits_of(element));
        self.costs.phases(Operation::Elementwise { operands, len, widths })
    }
}

/// The count of the tail's first steps that crossbars can do.
fn free_steps(layer: &Layer) -> usize {
    let bias = usize::from(layer.bias().is_some());
    layer.convolution().map_or(0, |_| bias + usize::from(layer.relu_follows(bias)))
}

/// The fewest taps of any of a layer's windows that are not on padding.
fn fewest_taps(layer: &Layer) -> usize {
    let Window { y, x } = layer.window();
    let input = layer.sources[0].shape;
    let along = |axis: Axis, outputs: usize, size: usize| {
        (0..outputs).map(|at| axis.inside(at, size)).fold(axis.taps, usize::min)
    };
    along(y, layer.shape.h, input.h) * along(x, layer.shape.w, input.w)
}
