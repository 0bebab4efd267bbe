//! Quick counts, on the low side, by which a program too large to build is refused at once.
//!
//! Building a program takes memory in proportion to its tasks, transfers and instructions, and each has a
//! limit. A count that errs low refuses only what is sure to pass a limit, and the later stages check the
//! exact numbers. There is one for a network, before it is mapped, and a closer one for a mapping.

use crate::spatial::layout::kernels::{BATCH_ELEMENTS, DepthwiseKernel, ProductKernel, tail_batch};
use crate::spatial::{Block, Head, Layer, LayerId, Mapping, Network, Read, Tile, Tiling};
use pimc_base::Result;
use pimc_base::limits::{INSTRUCTIONS, TASKS, TRANSFERS};
use pimc_target::{Core, Costs, Target};

/// An operation and the loads of its addresses, as a rule,
const USUAL_INSTRUCTIONS: u64 = 3;
/// and at the least.
const FEWEST_INSTRUCTIONS: u64 = 2;

/// Refuses a network that is too large whatever its mapping.
pub fn check_network(network: &Network, core: &Core) -> Result<()> {
    INSTRUCTIONS.check(operations_of(network, core).saturating_mul(USUAL_INSTRUCTIONS))
}

/// The fewest operations that any mapping has.
pub fn operations_of(network: &Network, core: &Core) -> u64 {
    let operations = network.layers.iter().map(|layer| fewest_operations(layer, core));
    operations.fold(0, u64::saturating_add)
}

fn fewest_operations(layer: &Layer, core: &Core) -> u64 {
    let positions = layer.shape.positions() as u64;
    let elements = layer.shape.elements() as u64;
    let passes = |count: usize| count as u64 * elements / BATCH_ELEMENTS as u64;
    let head = match (layer.convolution(), &layer.head) {
        (Some(conv), _) if layer.is_depthwise() => passes(conv.fan_in()),
        (Some(conv), _) => {
            let across =
                conv.cells(core.cells()).crossbars(layer.shape.c).div_ceil(core.crossbars());
            (core.cells().groups(conv.fan_in()) * across) as u64 * positions / 2
        }
        (_, Head::Pool(_, window)) => passes(window.y.taps + window.x.taps),
        (_, Head::Product) => elements.min(positions * layer.sources[0].shape.c as u64),
        _ => 0,
    };
    head + passes(layer.tail.steps.len())
}

/// The size of the programs of a mapping.
#[derive(Default)]
pub struct Size {
    tasks: f64,
    transfers: f64,
    pub operations: f64,
}

impl Size {
    /// Each layer is counted by one of its tiles.
    pub fn of(network: &Network, mapping: &Mapping, target: &Target) -> Self {
        let counter = Counter { network, mapping, costs: target.plain_core().costs() };
        let mut size = Self::default();
        for id in network.ids() {
            counter.add(id, &mut size);
        }
        size
    }

    pub fn check(&self) -> Result<()> {
        self.check_with_headroom(1)
    }

    /// Leaves room for this many times as much of everything.
    pub fn check_with_headroom(&self, factor: u64) -> Result<()> {
        TASKS.divided_by(factor).check(self.tasks as u64)?;
        TRANSFERS.divided_by(factor).check(self.transfers as u64)?;
        INSTRUCTIONS.divided_by(factor).check(self.operations as u64 * FEWEST_INSTRUCTIONS)
    }
}

struct Counter<'a> {
    network: &'a Network,
    mapping: &'a Mapping,
    costs: &'a Costs,
}

impl Counter<'_> {
    fn add(&self, id: LayerId, size: &mut Size) {
        let layer = &self.network[id];
        let tiling = self.mapping.tiling(self.network, id);
        let block = tiling.typical_block();
        // In whole tiles, so that those at the edges count for less.
        let mut tiles = layer.shape.elements() as f64 / block.elements() as f64;
        let (reads, operations) = match self.mapping.resident(id).zip(layer.convolution()) {
            Some((resident, conv)) => {
                let slices = resident.cores.len() / resident.copies;
                size.tasks += (tiling.patches() * slices) as f64;
                let layout = resident.layout;
                let slice = resident.layout.first_slice(conv);
                // A tile has a task for each of the slices that add up to it.
                let window = slice.size();
                tiles *= conv.fan_in() as f64
                    / (window.inputs * window.rows * window.columns).min(conv.fan_in()) as f64;
                let read = Read { source: 0, block: slice.reads(conv, block) };
                (vec![read], block.positions() / layout.shift)
            }
            None => {
                size.tasks += tiling.count() as f64;
                self.on_vectors(layer, block)
            }
        };
        size.operations += tiles * operations as f64;
        for read in reads {
            self.add_fetch(layer, read, tiles, size);
        }
    }

    /// The reads and the operations of one tile.
    fn on_vectors(&self, layer: &Layer, block: Block) -> (Vec<Read>, usize) {
        let tile = block.tile();
        let head = match &layer.head {
            Head::Gather(gather) => {
                let found = gather.picks(block);
                return (found.reads, found.picks.len());
            }
            Head::Linear(linear, _) => match DepthwiseKernel::of(linear.window, tile) {
                DepthwiseKernel::ByTap { together } => {
                    linear.window.taps() * tile.positions() / together
                }
                DepthwiseKernel::ByKernelRow => linear.window.y.taps * tile.positions(),
            },
            Head::Pool(_, window) => (window.y.taps + window.x.taps - 2) * tile.rows,
            Head::ReduceChannels { .. } => tile.elements(),
            Head::Product => self.product_operations(layer, tile),
            Head::Load(_)
            | Head::Store(_)
            | Head::ReadState(_)
            | Head::WriteState { .. }
            | Head::Elementwise => 0,
        };
        (layer.reads(block), head + layer.tail.steps.len() * (tile.positions() / tail_batch(tile)))
    }

    fn product_operations(&self, layer: &Layer, tile: Tile) -> usize {
        let depth = layer.sources[0].shape.c;
        let bits = self.network.bits_of(layer.sources[0].element);
        match ProductKernel::of(self.costs, tile, depth, bits).0 {
            ProductKernel::ByDots => tile.elements(),
            ProductKernel::ByColumns => 2 * depth * tile.positions(),
        }
    }

    /// Counts the transfers that put together one `read` of each of so many `tiles`. One piece of
    /// each may be read where it lies, and is not counted.
    fn add_fetch(&self, layer: &Layer, read: Read, tiles: f64, size: &mut Size) {
        let source = &layer.sources[read.source];
        let Some(block) = read.block.intersect(Block::whole(source.shape)) else { return };
        for part in source.parts_in(block.channels) {
            let Tiling { tile, shape } = self.mapping.tiling(self.network, part.layer);
            let share = part.share_of(block);
            let pieces = share.images.len
                * share.rows.len.div_ceil(tile.rows)
                * share.columns.len.div_ceil(tile.columns)
                * share.channels.len.div_ceil(tile.channels);
            let has_whole_positions = tile.channels == shape.c && share.channels.len == shape.c;
            let is_cut_across = share.channels.len < tile.channels && !has_whole_positions;
            size.transfers += tiles * (pieces - 1) as f64;
            let operations = if is_cut_across { share.positions() } else { pieces };
            size.operations += tiles * (operations - 1) as f64;
        }
    }
}
