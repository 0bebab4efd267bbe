//! Closed-form estimates of a task's time, in ns, for choosing between mappings.
//!
//! Every price comes from the chip. What is fitted is in [`factors`].

mod crossbar;
mod demand;
#[cfg(test)]
mod tests;
mod vector;

pub use crossbar::SliceEstimate;

use super::factors;
use crate::graph::Element;
use crate::spatial::{Block, ByLayer, LayerId, Network, Source};
use demand::Demand;
use pimc_target::{Cells, Core, CoreId, Costs, Node, Operation, Route, Target, Widths};

pub struct Estimator<'a> {
    pub network: &'a Network,
    pub costs: Costs,
    pub cells: Cells,
    pub crossbars_per_core: usize,
    /// The bytes of a scratchpad.
    pub capacity: usize,
    /// Instructions at work at once.
    in_flight: f64,
    typical_route: Route,
    demand: ByLayer<Demand>,
}

/// Time on the scratchpad port, and time from start to end.
#[derive(Debug, Clone, Copy, Default)]
struct Busy {
    port: f64,
    total: f64,
}

impl Busy {
    fn plus(self, count: f64, each: Self) -> Self {
        Self { port: self.port + count * each.port, total: self.total + count * each.total }
    }
}

impl<'a> Estimator<'a> {
    /// For tasks on such a core, whose messages all take `typical_route`.
    pub fn new(network: &'a Network, core: &Core, typical_route: Route) -> Self {
        let costs = core.costs().clone();
        Self {
            network,
            cells: core.cells(),
            crossbars_per_core: core.crossbars(),
            capacity: core.addressable_bytes(),
            in_flight: (core.rob_size() as f64 * factors::REORDER_BUFFER_UTILIZATION).max(1.0),
            typical_route,
            demand: demand::of(network),
            costs,
        }
    }

    /// Whether a core does one thing at a time.
    pub fn is_serial(&self) -> bool {
        self.in_flight <= 1.0
    }

    /// A layer that nothing waits for should rather spare the cores than be quick.
    pub fn weight_of_occupancy(&self, id: LayerId) -> f64 {
        if self.demand[id].slack >= factors::AMPLE_SLACK {
            factors::WEIGHT_OF_OCCUPANCY_WITH_SLACK
        } else {
            factors::WEIGHT_OF_OCCUPANCY
        }
    }

    /// The time to bring `block` of `source` from other cores.
    pub fn fetch(&self, source: &Source, block: Block) -> f64 {
        let bytes = block.elements() * self.network.bytes_of(source.element);
        let is_whole = block.channels.len == source.shape.c && source.parts.len() == 1;
        let parts = (source.parts.len() * block.channels.len).div_ceil(source.shape.c);
        let rows = block.images.len * block.rows.len;
        let runs =
            if is_whole { rows * block.columns.len.min(2) } else { block.positions() * parts };
        runs as f64 * self.message(bytes / runs.max(1)) * factors::EXCHANGE_OVERHEAD
    }

    /// In a stream of messages, whose requests overlap the writes before them.
    fn message(&self, bytes: usize) -> f64 {
        let message = self.costs.message(bytes.max(1), self.typical_route, self.typical_route);
        (message.send.total() + message.recv.write + self.costs.turnaround()).ns()
    }

    fn busy(&self, operation: Operation) -> Busy {
        let phases = self.costs.phases(operation);
        Busy { port: phases.port().ns(), total: (phases.total() + self.costs.turnaround()).ns() }
    }

    /// One element-wise instruction.
    fn pass(&self, operands: usize, len: usize, element: Element) -> Busy {
        let widths = Widths::both(self.network.bits_of(element));
        self.busy(Operation::Elementwise { operands, len, widths })
    }
}

/// The mean route from a corner to the cores near it.
pub fn typical_route(target: &Target, seats: &[CoreId]) -> Route {
    let costs = target.plain_core().costs();
    let is_near = |&core: &usize| {
        let [column, row] = target.position(CoreId::new(core));
        column < factors::NEAR_COLUMNS && row < factors::NEAR_ROWS
    };
    let near = seats.iter().skip(1).map(|core| core.index()).filter(is_near);
    Route::mean(&Vec::from_iter(near.map(|core| costs.route(Node::core(0), Node::core(core)))))
}
