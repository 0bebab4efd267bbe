//! The time of a task that uses no crossbar.

use super::Estimator;
use crate::graph::{ChannelReduction, Window};
use crate::spatial::cost::factors;
use crate::spatial::layout::forms::{DepthwiseForm, ProductForm, tail_batch};
use crate::spatial::{Block, Head, Layer, LayerId, Pick, Read, Tile};
use pimc_target::{Operation, Route};

impl Estimator<'_> {
    /// Transfers included, but for those of the source that is `local`.
    pub fn vector_time(&self, id: LayerId, block: Block, local: Option<usize>) -> f64 {
        let layer = &self.network[id];
        let (reads, head) = match &layer.head {
            Head::Gather(gather) => {
                let found = gather.picks(block);
                (found.reads, found.picks.iter().map(|pick| self.pick_time(layer, pick)).sum())
            }
            _ => {
                let reads = layer.reads(block);
                let head = self.head_time(layer, block.tile(), &reads);
                (reads, head)
            }
        };
        let remote = reads.iter().filter(|read| Some(read.source) != local);
        let fetch: f64 =
            remote.map(|read| self.fetch(&layer.sources[read.source], read.block)).sum();
        fetch + head + self.tail_time(layer, block.tile()) + self.delivery(id, block.tile())
    }

    /// Whoever reads a tile of only some channels needs a message for each position.
    pub fn delivery(&self, id: LayerId, tile: Tile) -> f64 {
        let layer = &self.network[id];
        let is_cut = tile.channels < layer.shape.c && !matches!(layer.head, Head::Store(_));
        let each = self.message(tile.channels * self.network.bytes_of(layer.element));
        let messages = self.demand[id].deliveries * tile.positions() as f64;
        if is_cut { messages * each * factors::EXCHANGE_OVERHEAD } else { 0.0 }
    }

    /// On the global-memory port, which no count of cores shares out.
    pub fn load_time(&self, layer: &Layer) -> f64 {
        let bytes = self.network.result_bytes(layer);
        let route = Route::default();
        self.costs.phases(Operation::Load { bytes, route }).compute.ns()
    }

    fn head_time(&self, layer: &Layer, tile: Tile, reads: &[Read]) -> f64 {
        match (&layer.head, reads.first()) {
            (Head::Store(_), _) => self.store_time(layer, tile),
            (Head::Linear(linear, _), Some(input)) => {
                let spreads = if tile.channels > input.block.channels.len {
                    input.block.elements()
                } else {
                    0
                };
                self.depthwise_time(layer, linear.window, tile) + self.passes(layer, spreads, 1)
            }
            (Head::Pool(_, window), Some(input)) => {
                let down = input.block.columns.len * tile.channels;
                let together = if window.x.stride == 1 { tile.columns } else { 1 };
                self.passes(layer, (window.y.taps - 1) * tile.rows, down)
                    + self.along_rows(layer, tile, together) * (window.x.taps - 1) as f64
            }
            (&Head::ReduceChannels { reduction, span }, _) => {
                let halvings = if reduction == ChannelReduction::Max { span.ilog2() } else { 0 };
                self.passes(layer, tile.elements(), span)
                    + self.passes(layer, tile.elements() * halvings as usize, 1)
            }
            (Head::Product, _) => {
                let bits = self.network.bits_of(layer.sources[0].element);
                ProductForm::of(&self.costs, tile, layer.sources[0].shape.c, bits).1.ns()
            }
            _ => 0.0,
        }
    }

    fn depthwise_time(&self, layer: &Layer, window: Window, tile: Tile) -> f64 {
        match DepthwiseForm::of(window, tile) {
            DepthwiseForm::ByTap { together } => {
                self.along_rows(layer, tile, together) * window.taps() as f64
                    + self.along_rows(layer, tile, tile.columns) * (window.taps() - 1) as f64
            }
            DepthwiseForm::ByKernelRow => {
                let row = window.x.taps * tile.channels;
                let halvings = window.x.taps.next_power_of_two().ilog2() as usize;
                let folded = (row - tile.channels).div_ceil(halvings);
                self.passes(layer, tile.positions() * (2 * window.y.taps - 1), row)
                    + self.passes(layer, tile.positions() * halvings, folded)
            }
        }
    }

    /// Every tile waits for all the others, since they share the port.
    fn store_time(&self, layer: &Layer, tile: Tile) -> f64 {
        let runs = if tile.channels == layer.shape.c { tile.rows } else { tile.positions() };
        let bytes = tile.elements() * self.network.bytes_of(layer.element);
        let store = Operation::Store { bytes: bytes / runs, route: self.typical_route };
        let tiles = layer.shape.elements() as f64 / tile.elements() as f64;
        tiles * runs as f64 * self.costs.phases(store).compute.ns() + self.message(bytes)
    }

    fn pick_time(&self, layer: &Layer, pick: &Pick) -> f64 {
        let stride = pick.from.map_or(0, |from| from.stride.unsigned_abs() as usize);
        let bits = self.network.bits_of(layer.element);
        self.busy(Operation::Pick { len: pick.len as usize, stride, bits }).port
    }

    fn tail_time(&self, layer: &Layer, tile: Tile) -> f64 {
        let batch = tail_batch(tile) * tile.channels;
        let steps = layer.tail.steps.iter();
        let each: f64 =
            steps.map(|s| self.pass(s.operands().count(), batch, s.element).total).sum();
        each * tile.elements() as f64 / batch as f64
    }

    /// One instruction for every `together` positions of each row.
    fn along_rows(&self, layer: &Layer, tile: Tile, together: usize) -> f64 {
        self.passes(layer, tile.rows * tile.columns.div_ceil(together), together * tile.channels)
    }

    fn passes(&self, layer: &Layer, count: usize, len: usize) -> f64 {
        count as f64 * self.pass(2, len, layer.head_element).total
    }
}
