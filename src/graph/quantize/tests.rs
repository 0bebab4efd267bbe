use super::*;
use crate::graph::Element;

const WEIGHTS: [[f32; 2]; 2] = [[0.71, -0.33], [0.013, 0.0291]];

/// `relu(layer(x) + 0.01)`, with the ranges of inputs from -1 to 1.
fn example() -> (Graph, Ranges) {
    let mut graph = Graph::default();
    let x = graph.test_input(2);
    let layer = graph.test_layer(x, &WEIGHTS);
    let y = graph.test_map([layer], |code, [sum]| {
        let biased = code.add(sum, 0.01);
        code.max(biased, 0.0)
    });
    graph.test_output(y);
    let ranges = [(x, [-1.0, 1.0]), (layer, [-1.04, 1.04]), (y, [0.0, 1.05])];
    (graph, ranges.into_iter().map(|(node, range)| (RangeKey::Tensor(node), range)).collect())
}

fn options<'a>(ranges: &'a Ranges, refinements: &'a Refinements) -> QuantizeOptions<'a> {
    static NO_PINS: BTreeMap<String, u8> = BTreeMap::new();
    let precision = Precision::EightBit;
    QuantizeOptions {
        weight_group: None,
        ranges,
        refinements,
        state: &[],
        precision,
        weight_bits: 8,
        layer_bits: &NO_PINS,
    }
}

/// Of one output channel, over a grid of inputs.
fn worst_error(integer: &Graph, channel: usize) -> f32 {
    let grid = || (-10..=10).map(|tenths| tenths as f32 / 10.0);
    let [u, v] = WEIGHTS[channel];
    let error =
        |a: f32, b: f32| integer.test_run(&[a, b])[channel] - (u * a + v * b + 0.01).max(0.0);
    grid().flat_map(|a| grid().map(move |b| error(a, b).abs())).fold(0.0, f32::max)
}

#[test]
fn a_layer_and_its_activation_round_once() {
    let (real, ranges) = example();
    let integer = quantize(&real, options(&ranges, &Refinements::new())).unwrap().graph;
    let widths = Vec::from_iter(integer.order().into_iter().map(|id| integer[id].element));
    assert_eq!(widths, [8, 32, 8].map(Element::Int));
    // Half a step each of the input, of the weights and of the output.
    assert!(worst_error(&integer, 0) < 0.012);
}

#[test]
fn a_range_for_each_channel_keeps_a_small_one() {
    let (real, ranges) = example();
    let channels = vec![[0.0, 1.05], [0.0, 0.053]];
    let refinement = Refinement { channels, ..Refinement::default() };
    let refinements = Refinements::from([(real.outputs[0].node, refinement)]);
    let error = |refinements| {
        worst_error(&quantize(&real, options(&ranges, refinements)).unwrap().graph, 1)
    };
    let none = Refinements::new();
    assert!(error(&refinements) < error(&none) / 3.0);
}

#[test]
fn a_sum_that_is_never_rounded_is_not_offered_for_refinement() {
    let (real, ranges) = example();
    let offered = calibrated_tensors(&real, options(&ranges, &Refinements::new()));
    assert_eq!(offered, [(real.inputs[0].node, 8), (real.outputs[0].node, 8)]);
}

#[test]
fn an_input_without_a_range_is_named() {
    let (real, _) = example();
    let outcome = quantize(&real, options(&Ranges::default(), &Refinements::new()));
    assert_eq!(outcome.err(), Some(QuantizeError::NoRange(real.inputs[0].node)));
}

#[test]
fn the_proof_finds_a_bias_that_overflows() {
    let (real, ranges) = example();
    let mut integer = quantize(&real, options(&ranges, &Refinements::new())).unwrap().graph;
    let layer = integer.order()[1];
    let Op::Linear(linear) = &mut integer[layer].op else { panic!("{integer}") };
    linear.bias = Some([f64::from(i32::MAX - 100), 0.0].into());
    assert_eq!(proof::first_overflow(&integer), Some(layer));
}
