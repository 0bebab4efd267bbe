//! Lower bounds on the latency of a model in segments, wherever it is cut.

use crate::graph::{Graph, StatePair};
use crate::spatial::state::StateBudget;
use crate::spatial::{self, Bound, Network};
use pimc_target::Target;

/// Segments run in turn, so the bounds of one chip hold for several.
pub fn lower_bounds(
    graph: &Graph,
    state: &[StatePair],
    context: &[String],
    target: &Target,
    chips: usize,
) -> Vec<Bound> {
    // With all state in the scratchpads, the bounds hold whichever the segments keep.
    let all_kept =
        StateBudget { pairs: state, context, cores: usize::MAX, is_step: !state.is_empty() };
    let core = target.plain_core();
    let network =
        &spatial::network(graph, core.cells().weight_bits(), core.addressable_bytes(), all_kept)
            .narrowed();
    let mut bounds = spatial::lower_bounds(network, target);
    let running_ns = bounds.iter().map(|bound| bound.latency_ns).fold(0.0, f64::max);
    let way_in_ns = way_in_ns(network, target, chips);
    if way_in_ns > 0.0 {
        bounds.push(Bound {
            name: "weights' way in",
            latency_ns: way_in_ns,
            assumes: "the weights that the chips cannot keep cross the global-memory port once, \
                      and all cores write them side by side",
        });
        bounds.push(Bound {
            name: "programming and running",
            latency_ns: way_in_ns + running_ns,
            assumes: "a chip does not compute while it is programmed, so the weights' way in adds \
                      to the largest bound for one sample",
        });
    }
    bounds
}

/// The least time to program the weights that the chips cannot all keep. 0 if they can.
fn way_in_ns(network: &Network, target: &Target, chips: usize) -> f64 {
    let cores = target.core_count();
    let distinct = network.users.iter().filter_map(|users| network[*users.first()?].convolution());
    // A depthwise layer may need no crossbars.
    let needy = distinct.filter(|conv| !conv.layer.is_depthwise());
    // The weights that stay could be any, so all count as the narrowest do.
    let narrowest = needy.clone().filter_map(|conv| conv.linear.weights.bits()).min();
    let cells = target.plain_core().cells().holding(narrowest);
    let weights: usize = needy.map(|conv| conv.fan_in() * conv.layer.shape.c).sum();
    let crossbars = chips * target.crossbars();
    let written =
        weights.saturating_sub(crossbars.saturating_mul(cells.rows() * cells.weights_across()));
    let bytes = written as u64 * u64::from(cells.weight_bits()) / 8;
    target.least_programming_ns(bytes, written / cells.weights_across() / cores)
}
