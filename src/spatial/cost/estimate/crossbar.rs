//! The time of a task on crossbars.

use super::{Busy, Estimator};
use crate::graph::Element;
use crate::spatial::cost::factors;
use crate::spatial::layout::footprint;
use crate::spatial::layout::forms::BATCH_ELEMENTS;
use crate::spatial::{Convolution, Layout, Slice, Tile, Unfolded};
use pimc_target::{Operation, Widths};

/// The largest slice of a layout, with what it costs whatever its tile.
pub struct SliceEstimate<'a> {
    estimator: &'a Estimator<'a>,
    conv: Convolution<'a>,
    layout: Layout,
    slice: Slice,
    per_window: f64,
    port_per_window: f64,
    /// What the first window takes beyond that.
    fill: f64,
    tail_per_element: f64,
}

impl<'a> SliceEstimate<'a> {
    pub fn new(estimator: &'a Estimator<'a>, conv: Convolution<'a>, layout: Layout) -> Self {
        let slice = layout.first_slice(conv);
        let unfolded = layout.unfold(conv, &slice, estimator.cells);
        let layer = conv.layer;
        let groups = unfolded.group_count() as f64;
        let mvmul = estimator.mvmul(conv, &unfolded);
        let tail = estimator.tail_per_element(conv, &unfolded);

        let outputs = (unfolded.columns / unfolded.spread / unfolded.stacked) as f64;
        let additions = groups * unfolded.columns as f64 - outputs;
        let mut vector =
            Busy::default().plus(additions, estimator.per_element(2, layer.head_element));
        if slice.terms == 1 {
            vector = vector.plus(outputs, tail);
        }
        let mut all = vector.plus(groups, mvmul);
        if unfolded.is_gathered {
            let bytes = unfolded.segment * estimator.network.bytes_of(conv.input().element);
            all = all.plus(unfolded.segments as f64, estimator.busy(Operation::Copy { bytes }));
        }
        let limits = [
            all.port.max(vector.total),
            mvmul.total / layout.in_core_copies as f64,
            all.total / estimator.in_flight,
        ];
        let powers: f64 = limits.iter().map(|limit| limit.powi(factors::INTERFERENCE_NORM)).sum();
        let per_window = powers.powf(1.0 / f64::from(factors::INTERFERENCE_NORM)).min(all.total);
        let fill = mvmul.total - mvmul.port;
        Self {
            estimator,
            conv,
            layout,
            slice,
            per_window,
            port_per_window: all.port,
            fill,
            tail_per_element: tail.total,
        }
    }

    /// The slice's tile of this many rows and columns.
    pub fn tile(&self, rows: usize, columns: usize) -> Tile {
        Tile { rows, columns, channels: self.slice.outputs.len() }
    }

    pub fn bytes(&self, tile: Tile) -> usize {
        let Estimator { network, cells, .. } = *self.estimator;
        footprint::of_crossbar_task(network, self.conv, &self.layout, &self.slice, cells, tile)
    }

    /// Transfers included.
    pub fn time(&self, tile: Tile) -> f64 {
        let windows = self.windows(tile).next_multiple_of(self.layout.in_core_copies);
        windows as f64 * self.per_window + self.fill + self.exchanges(tile)
    }

    /// The part of that time in which the core can do nothing else.
    pub fn load(&self, tile: Tile) -> f64 {
        self.windows(tile) as f64 * self.port_per_window + self.exchanges(tile)
    }

    fn windows(&self, tile: Tile) -> usize {
        self.layout.windows(self.conv, &self.slice, tile)
    }

    fn exchanges(&self, tile: Tile) -> f64 {
        let estimator = self.estimator;
        let layer = self.conv.layer;
        let block = tile.at_origin();
        let mut time = estimator.fetch(self.conv.input(), self.slice.reads(self.conv, block));
        // The part of the tile that this core finishes.
        let share = 1.0 / (self.slice.terms as f64).min((tile.elements() as f64 / 32.0).max(1.0));
        for read in layer.tail_reads(block) {
            time += estimator.fetch(&layer.sources[read.source], read.block) * share;
        }
        if self.slice.terms > 1 {
            time += self.adding_up(tile.elements() as f64 * share);
        }
        if tile.channels < layer.shape.c {
            // Whoever reads the result needs a handshake for each position.
            time += tile.positions() as f64 * estimator.typical_route.ns(1) * 2.0 * share;
        }
        time
    }

    fn adding_up(&self, elements: f64) -> f64 {
        let estimator = self.estimator;
        let sum = self.conv.layer.head_element;
        let bytes = elements as usize * estimator.network.bytes_of(sum);
        let each_term = estimator.message(bytes) * factors::EXCHANGE_OVERHEAD
            + estimator.pass(2, elements as usize, sum).total;
        (self.slice.terms - 1) as f64 * each_term
            + elements * self.tail_per_element
            + estimator.message(0) * factors::BARRIER_MESSAGES
    }
}

impl Estimator<'_> {
    fn mvmul(&self, conv: Convolution, unfolded: &Unfolded) -> Busy {
        let widths = Widths {
            input: self.network.bits_of(conv.input().element),
            output: self.network.bits_of(conv.layer.head_element),
        };
        let crossbars = unfolded.width();
        let weight_bits = unfolded.cells.weight_bits();
        self.busy(Operation::Mvmul { crossbars, widths, weight_bits })
    }

    /// Less the steps that the crossbars do.
    fn tail_per_element(&self, conv: Convolution, unfolded: &Unfolded) -> Busy {
        let bias = usize::from(unfolded.has_bias_row);
        let relu = usize::from(
            unfolded.group_count() * unfolded.spread == 1 && conv.layer.relu_follows(bias),
        );
        conv.layer.tail.steps[bias + relu..].iter().fold(Busy::default(), |sum, step| {
            sum.plus(1.0, self.per_element(step.operands().count(), step.element))
        })
    }

    fn per_element(&self, operands: usize, element: Element) -> Busy {
        let len = BATCH_ELEMENTS / 4;
        Busy::default().plus(1.0 / len as f64, self.pass(operands, len, element))
    }
}
