//! The bounds of one matrix product on the reference chip, from the times in `docs/timing.md`.

use super::lower_bounds;
use crate::graph::Graph;
use crate::spatial::network;
use pimc_target::Chip;

/// Reading the input, computing, and writing 128 results.
const MVMUL: f64 = 320.0 + 1305.0 + 60.0;

#[test]
fn a_matrix_of_two_crossbars_has_the_bounds_that_its_instructions_give() {
    let mut graph = Graph::default();
    let input = graph.test_input(256);
    let output = graph.test_layer(input, &[[1.0; 256]; 128]);
    graph.test_output(output);
    let network = network(&graph, 8, 1 << 16, Default::default());
    let target = Chip::default().with_crossbars_per_core(4).unwrap().resolve(8, 2).unwrap();
    let bounds = lower_bounds(&network, &target);
    let bound = |name| bounds.iter().find(|bound| bound.name == name).unwrap().latency_ns;

    // Global memory reads 32 bytes in 40 ns, and writes them in 50.
    assert_eq!(bound("global-memory port"), 8.0 * 40.0 + 4.0 * 50.0);
    assert_eq!(bound("crossbars"), 2.0 * MVMUL / 8.0);
    // The two array groups' sums are added: 70 ns a word on the port, and 4 for 32 elements.
    assert_eq!(bound("scratchpad ports"), (2.0 * 380.0 + 2.0 * 70.0) / 2.0);
    assert_eq!(bound("vector units"), (2.0 * 70.0 + 4.0 * 4.0) / 2.0);
    assert_eq!(bound("dependent layers"), 40.0 + MVMUL + 74.0 + 50.0);
    assert_eq!(bound("input load and what follows"), 8.0 * 40.0 + MVMUL + 50.0);
    assert_eq!(bound("links"), 0.0);
}

/// Eight passes of 12 ns each. An `mvmul` alone takes longer, but the next need not wait for its end.
#[test]
fn a_pipelined_crossbar_is_held_only_for_its_initiation_interval() {
    let mut graph = Graph::default();
    let input = graph.test_input(256);
    let output = graph.test_layer(input, &[[1.0; 256]; 32]);
    graph.test_output(output);
    let network = network(&graph, 8, 1 << 16, Default::default());
    let chip = Chip::preset("reram-edge").unwrap().with_crossbars_per_core(1).unwrap();
    let bounds = lower_bounds(&network, &chip.resolve(8, 1).unwrap());
    assert_eq!(bounds.iter().find(|bound| bound.name == "crossbars").unwrap().latency_ns, 96.0);
}
