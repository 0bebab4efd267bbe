//! The bound from what must cross the mesh because a layer's weights fill more than one core.

use super::Meter;
use crate::graph::{Axis, Window};
use crate::spatial::Convolution;
use pimc_target::{Node, Operation};

/// A message so long that its first flit no longer counts.
const LONG: usize = 1 << 24;

impl Meter<'_> {
    /// A core's messages leave one at a time.
    pub(super) fn links(&self) -> f64 {
        let convolutions = self.network.layers.iter().filter_map(|layer| layer.convolution());
        let bytes: f64 = convolutions.map(|conv| self.bytes_sent(conv)).sum();
        if bytes == 0.0 { 0.0 } else { bytes * self.quickest_byte() / self.cores() }
    }

    /// A core needs every input channel that it has weights for, and gives a term of every such
    /// output. That is least when cores are full and the two cost the same. One core gets each
    /// input for nothing, and one keeps each term.
    fn bytes_sent(&self, conv: Convolution) -> f64 {
        let network = self.network;
        let cells = conv.cells(self.target.plain_core().cells());
        let Window { y, x } = conv.linear.window;
        let input = conv.input().shape;
        let output = conv.layer.shape;
        let per_core =
            (self.target.plain_core().crossbars() * cells.rows() * cells.weights_across()) as f64;
        let positions =
            output.n * always_inside(y, output.h, input.h) * always_inside(x, output.w, input.w);
        let taken = network.bytes_of(conv.input().element);
        let given = network.bytes_of(conv.layer.head_element);
        let weights = (conv.fan_in() * output.c) as f64;
        let pairs_per_weight =
            (taken * given) as f64 / (conv.linear.window.taps() as f64 * per_core);
        let touched = positions as f64 * 2.0 * weights * pairs_per_weight.sqrt();
        (touched - (input.elements() * taken + output.elements() * given) as f64).max(0.0)
    }

    fn quickest_byte(&self) -> f64 {
        let cores = self.cores() as usize;
        // Any core of a mesh has a neighbour as near as the first one's.
        let senders = 0..if self.target.chip().has_own_table() { cores } else { 1 };
        let pairs = senders
            .flat_map(|from| (0..cores).filter(move |&to| to != from).map(move |to| (from, to)));
        let flight = |(from, to)| {
            let route = self.target.shared_costs().route(Node::core(from), Node::core(to));
            self.costs.phases(Operation::Send { bytes: LONG, route }).flight
        };
        pairs.map(flight).min().map_or(0.0, |flight| flight.ns() / LONG as f64)
    }
}

/// The outputs whose whole window lies inside the input.
fn always_inside(axis: Axis, outputs: usize, inputs: usize) -> usize {
    (0..outputs).filter(|&output| axis.inside(output, inputs) == axis.taps).count()
}
