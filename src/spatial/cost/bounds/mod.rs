//! Lower bounds on the latency of a network on a chip, whatever its mapping.
//!
//! They tell a user how far a mapping is from the best that the chip allows, and which resource to enlarge.
//! Each looks at one limit and takes all else to be free, so the largest is the strongest. They use the
//! simulator's prices and no fitted factor.
//!
//! - [`throughput`]: the least work that one kind of resource must do, shared evenly among all of its kind.
//! - [`dependencies`]: instructions that must follow one another, however many cores there are.
//! - [`spans`]: for a step, both together.
//! - [`links`]: the data that must cross the mesh.

mod dependencies;
mod links;
mod spans;
#[cfg(test)]
mod tests;
mod throughput;

use crate::graph::{Axis, Element, Step, Window};
use crate::spatial::{Convolution, Head, Layer, Network};
use pimc_target::{Cells, Core, Costs, Operation, Phases, Target, Time, Widths};
use throughput::Resource;

/// A latency that no mapping beats.
#[derive(Debug, Clone, Copy)]
pub struct Bound {
    /// What limits it, as the report says.
    pub name: &'static str,
    pub latency_ns: f64,
    /// What it takes to be free, in words.
    pub assumes: &'static str,
}

/// In the order in which the report lists them.
pub fn lower_bounds(network: &Network, target: &Target) -> Vec<Bound> {
    let workload = Workload { network, target };
    let loads = workload.loads();
    let global = |layer| workload.global_port(layer, network.result_bytes(layer));
    let bound = |name, latency_ns, assumes| Bound { name, latency_ns, assumes };
    let mut bounds = vec![
        bound(
            "global-memory port",
            network.layers.iter().map(global).sum(),
            "each input, output and constant tensor crosses the one port once",
        ),
        bound(
            "scratchpad ports",
            loads.bound(Resource::Ports),
            "all cores are evenly loaded with crossbar and vector work; each layer has its cheapest \
             unfolding, with a shift of up to 8; transfers and gathers are free, as are a \
             crossbar layer's bias and ReLU under ideal numerics",
        ),
        bound(
            "dependent layers",
            workload.longest_chain(),
            "one element passes down the longest chain of instructions, with sums in a tree and no waiting",
        ),
        bound(
            "crossbars",
            loads.bound(Resource::Crossbars),
            "every crossbar of the chip multiplies all the time, in the unfolding that fills it best",
        ),
        bound(
            "vector units",
            loads.bound(Resource::VectorUnits),
            "every vector unit works all the time, on long vectors, and never waits for the port",
        ),
        bound(
            "reorder buffers",
            loads.bound(Resource::ReorderBuffers),
            "every core always has rob_size instructions at work, and transfers are free",
        ),
        bound(
            "all of a core's units",
            loads.joint_bound(),
            "ports, crossbars, vector units and reorder buffers are evenly loaded, and each layer has \
             the same unfolding for all four; transfers are free",
        ),
        bound(
            "links",
            workload.links(),
            "only layers too large for one core send anything, all cores send evenly, and every \
             message takes the quickest route",
        ),
        bound(
            "input load and what follows",
            workload.after_loading(),
            "the inputs cross the global-memory port in the best order, and the last element of \
             each then passes down its longest chain",
        ),
    ];
    if network.is_step {
        bounds.push(bound(
            "layers in turn",
            workload.layers_in_turn(&loads),
            "each layer has the whole chip from when its first operand exists, a sum over a token's \
             channels waits for the last of them, and transfers are free",
        ));
    }
    bounds
}

/// The least time that one core would take, if it had room for the network.
pub fn core_work(network: &Network, target: &Target) -> f64 {
    let workload = Workload { network, target };
    let loads = workload.loads();
    let resources = [Resource::Ports, Resource::VectorUnits, Resource::ReorderBuffers];
    resources.map(|resource| loads.bound(resource)).into_iter().fold(0.0, f64::max)
        * workload.cores()
}

/// A network, and the chip that is to run it.
struct Workload<'a> {
    network: &'a Network,
    target: &'a Target,
}

impl Workload<'_> {
    fn cores(&self) -> f64 {
        self.target.core_count() as f64
    }

    /// The mean over all cores.
    fn per_core(&self, count: impl Fn(&Core) -> usize) -> f64 {
        self.target.cores().map(|(_, core)| count(core)).sum::<usize>() as f64 / self.cores()
    }

    /// An operation is priced before it has a core, and so on the plain one.
    fn costs(&self) -> &Costs {
        self.target.plain_core().costs()
    }

    fn cells(&self) -> Cells {
        self.target.plain_core().cells()
    }

    /// The time of so many of a layer's bytes on the global-memory port, if it loads or stores.
    fn global_port(&self, layer: &Layer, bytes: usize) -> f64 {
        let shared = self.target.shared_costs();
        match layer.head {
            Head::Load(global) if self.network.may_be_resident(global) => 0.0,
            Head::Load(_) => shared.read_global(bytes as u64).time().ns(),
            Head::Store(_) => shared.write_global(bytes as u64).time().ns(),
            _ => 0.0,
        }
    }

    /// For a matrix of this many rows and columns.
    fn mvmul(&self, conv: Convolution, matrix: [usize; 2]) -> Phases {
        self.costs().phases(conv.mvmul(self.network, self.cells(), matrix))
    }

    /// A mapping may cut a layer's matrix as finely as it likes, and a low one is read soonest.
    fn quickest_mvmul_ns(&self, conv: Convolution) -> f64 {
        self.mvmul(conv, [1, 1]).total().ns()
    }

    /// How long one `mvmul` of this many rows keeps the next from a group of one crossbar.
    fn crossbar_held(&self, conv: Convolution, rows: usize) -> Time {
        let price = self.costs().price(conv.mvmul(self.network, self.cells(), [rows, 1]));
        price.interval.unwrap_or(price.phases.total())
    }

    fn step(&self, layer: &Layer, step: &Step, len: usize) -> Phases {
        self.costs().phases(self.network.step_operation(layer, step, len))
    }

    fn elementwise(&self, operands: usize, len: usize, element: Element) -> Phases {
        let widths = Widths::both(self.network.bits_of(element));
        self.costs().phases(Operation::Elementwise { operands, len, widths })
    }
}

/// How many of the tail's first steps crossbars can do for nothing: a bias, and a ReLU.
fn steps_on_crossbars(layer: &Layer) -> usize {
    if layer.convolution().is_none() {
        return 0;
    }
    // An integer bias is too wide for a row of weights.
    let bias = usize::from(layer.bias().is_some() && layer.head_element == Element::Real);
    bias + usize::from(layer.relu_follows(bias))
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
