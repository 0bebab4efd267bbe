//! The bound from what must cross the mesh because a layer's weights fill more than one core.
//!
//! This is the classic bound on the communication of a matrix product. A core that holds weights for `i`
//! input channels and `o` outputs must be sent `i` inputs and send `o` partial sums for each position.
//! Its crossbars limit `i * o`, so the bytes are fewest when it is full and the two cost the same.

use super::Workload;
use crate::graph::{Axis, Window};
use crate::spatial::Convolution;
use pimc_target::Node;

/// A message so long that its first flit no longer counts.
const LONG: u64 = 1 << 24;

impl Workload<'_> {
    /// All cores send at once, but each sends one message at a time.
    pub(super) fn links(&self) -> f64 {
        let convolutions = self.network.layers.iter().filter_map(|layer| layer.convolution());
        let bytes: f64 = convolutions.map(|conv| self.bytes_sent(conv)).sum();
        if bytes == 0.0 { 0.0 } else { bytes * self.quickest_byte() / self.cores() }
    }

    /// At the least. Each input is already on one core, and each output stays on one.
    fn bytes_sent(&self, conv: Convolution) -> f64 {
        let network = self.network;
        let Window { y, x } = conv.linear.window;
        let input = conv.input().shape;
        let output = conv.layer.shape;
        let per_core = self.per_core(|core| {
            let cells = conv.cells(core.cells());
            core.crossbars() * cells.rows() * cells.weights_across()
        });
        let positions =
            output.n * always_inside(y, output.h, input.h) * always_inside(x, output.w, input.w);
        let input_bytes = network.bytes_of(conv.input().element);
        let sum_bytes = network.bytes_of(conv.layer.head_element);
        let weights = (conv.fan_in() * output.c) as f64;
        let pairs_per_weight =
            (input_bytes * sum_bytes) as f64 / (conv.linear.window.taps() as f64 * per_core);
        let moved = positions as f64 * 2.0 * weights * pairs_per_weight.sqrt();
        (moved - (input.elements() * input_bytes + output.elements() * sum_bytes) as f64).max(0.0)
    }

    /// The time of a byte on the quickest route, in ns.
    fn quickest_byte(&self) -> f64 {
        let cores = self.target.core_count();
        let shared = self.target.shared_costs();
        // Any core of a mesh has a neighbour as near as the first one's.
        let senders = 0..if self.target.chip().has_own_table() { cores } else { 1 };
        let pairs = senders
            .flat_map(|from| (0..cores).filter(move |&to| to != from).map(move |to| (from, to)));
        let flight = |(from, to)| {
            let route = shared.route(Node::core(from), Node::core(to));
            shared.carry(route, LONG).time()
        };
        pairs.map(flight).min().map_or(0.0, |flight| flight.ns() / LONG as f64)
    }
}

/// The outputs whose whole window lies inside the input.
fn always_inside(axis: Axis, outputs: usize, inputs: usize) -> usize {
    (0..outputs).filter(|&output| axis.inside(output, inputs) == axis.taps).count()
}
