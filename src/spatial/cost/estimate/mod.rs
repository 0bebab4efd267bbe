//! Closed-form estimates of one task, for choosing between layouts and tiles.
//!
//! A *task* makes one tile of a layer on one core. The mapper compares thousands of tasks for each
//! layer, far too many to schedule, so it counts the operations that a task's kernel would have and
//! prices them by the chip's [`Costs`]. Waiting cannot be counted. It is allowed for by the fitted
//! [`factors`], and by taking all messages to go one typical distance. Times are in ns.
//!
//! [`crossbar`] has the tasks on crossbars, and [`vector`] all others.

mod crossbar;
mod metric;
mod readers;
mod task;
mod vector;

pub use crossbar::SliceEstimate;
pub use task::TaskTime;

use super::factors;
use crate::graph::Element;
use crate::spatial::{
    Block, ByLayer, Candidates, Convolution, Layer, LayerId, Mapping, Network, Source,
};
use metric::{Metric, SerialTime};
use pimc_target::{Cells, Core, CoreId, Costs, Operation, Price, Route, Target, Widths};
use readers::Readers;
use std::sync::OnceLock;

/// The prices of copies are kept up to this many bytes, which nearly all messages are below.
const REMEMBERED_COPIES: usize = 2048;

/// Estimates the tasks of one network on one kind of core.
pub struct Estimator<'a> {
    pub network: &'a Network,
    pub core: &'a Core,
    pub cells: Cells,
    pub crossbars_per_core: usize,
    /// The bytes of a scratchpad.
    pub capacity: usize,
    /// Instructions at work at once.
    in_flight: f64,
    /// What any instruction takes of the reorder buffer, while it waits to retire behind an `mvmul`.
    pub retiring_ns: f64,
    typical_route: Route,
    readers: ByLayer<Readers>,
    /// By their bytes.
    copies: Vec<OnceLock<[f32; 3]>>,
}

impl<'a> Estimator<'a> {
    /// For tasks on such a core, whose messages all take `typical_route`.
    pub fn new(network: &'a Network, core: &'a Core, typical_route: Route) -> Self {
        Self {
            network,
            core,
            cells: core.cells(),
            crossbars_per_core: core.crossbars(),
            capacity: core.addressable_bytes(),
            in_flight: (core.rob_size() as f64 * factors::REORDER_BUFFER_UTILIZATION).max(1.0),
            retiring_ns: retiring_ns(network, core),
            typical_route,
            readers: readers::of(network),
            copies: vec![OnceLock::new(); REMEMBERED_COPIES],
        }
    }

    /// For the cores of this mapping.
    pub fn for_mapping(candidates: &Candidates<'a>, target: &Target, mapping: &Mapping) -> Self {
        let route = typical_route(target, &mapping.stages.concat());
        Self::new(candidates.network, candidates.core, route)
    }

    /// Whether a core does one thing at a time.
    pub fn is_serial(&self) -> bool {
        self.in_flight <= 1.0
    }

    /// How much slower a layer counts as for occupying all cores. One that nothing waits for should
    /// rather spare the cores than be quick.
    pub fn weight_of_occupancy(&self, id: LayerId) -> f64 {
        if self.readers[id].slack >= factors::AMPLE_SLACK {
            factors::WEIGHT_OF_OCCUPANCY_WITH_SLACK
        } else {
            factors::WEIGHT_OF_OCCUPANCY
        }
    }

    /// The time to bring `block` of `source` from other cores.
    pub fn fetch(&self, source: &Source, block: Block) -> f64 {
        // A message carries adjacent bytes. With all channels of one layer, a row comes from about two
        // of its tiles. Otherwise each position comes apart, from each layer that has a share in it.
        let messages = if block.channels.len == source.shape.c && source.parts.len() == 1 {
            block.images.len * block.rows.len * block.columns.len.min(2)
        } else {
            block.positions() * (source.parts.len() * block.channels.len).div_ceil(source.shape.c)
        };
        let bytes = block.elements() * self.network.bytes_of(source.element);
        messages as f64 * self.message(bytes / messages.max(1)) * factors::EXCHANGE_OVERHEAD
    }

    /// One of a stream of messages, whose permission overlaps the write of the one before.
    pub fn message(&self, bytes: usize) -> f64 {
        let bytes = bytes.max(1);
        let route = self.typical_route;
        let write = self.costs().phases(Operation::Recv { bytes, route }).write;
        (self.costs().alone(Operation::Send { bytes, route }) + write).ns()
    }

    /// Of a copy: the ns of its read and of its write, and its pJ.
    pub fn copy(&self, bytes: usize) -> [f32; 3] {
        let price = || {
            let Price { phases, energy, .. } = self.costs().price(Operation::Copy { bytes });
            [phases.read.ns(), phases.write.ns(), energy.total()].map(|figure| figure as f32)
        };
        self.copies.get(bytes).map_or_else(price, |known| *known.get_or_init(price))
    }

    fn elementwise<M: Metric>(&self, operands: usize, len: usize, element: Element) -> M {
        let widths = Widths::both(self.network.bits_of(element));
        self.price(Operation::Elementwise { operands, len, widths })
    }

    fn price<M: Metric>(&self, operation: Operation) -> M {
        M::of(self.costs(), operation)
    }

    fn costs(&self) -> &Costs {
        self.core.costs()
    }
}

/// A core that does one thing at a time has no instruction behind an `mvmul`.
fn retiring_ns(network: &Network, core: &Core) -> f64 {
    let cells = core.cells();
    let mvmul = |conv: Convolution| {
        let whole = conv.mvmul(network, cells, [cells.rows(), conv.cells(cells).weights_across()]);
        core.costs().phases(whole).total().ns()
    };
    let first = network.layers.iter().find_map(Layer::convolution);
    let entries = core.rob_size() as f64;
    let overlap = (entries / factors::AMPLE_REORDER_BUFFER).min(1.0).sqrt();
    first.filter(|_| entries > 1.0).map_or(0.0, mvmul) / entries * overlap
}

/// The mean route from the first core of the mesh to those of `cores` that are near it.
pub fn typical_route(target: &Target, cores: &[CoreId]) -> Route {
    let is_near = |&&core: &&CoreId| {
        let [column, row] = target.position(core);
        column < factors::NEAR_COLUMNS && row < factors::NEAR_ROWS
    };
    let route = |&core| target.shared_costs().route(CoreId::new(0), core);
    Route::mean(&Vec::from_iter(cores.iter().skip(1).filter(is_near).map(route)))
}
