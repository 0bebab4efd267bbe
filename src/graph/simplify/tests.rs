use super::*;

/// `relu(2 - 3 * layer(x)) * x`, with a node for each step, and a dead node. Also gives the layer.
fn example() -> (Graph, NodeId) {
    let mut graph = Graph::default();
    let x = graph.test_input(2);
    let layer = graph.test_layer(x, &[[1.0, 2.0], [-1.0, 0.5]]);
    let scaled = graph.test_map([layer], |code, [x]| code.mul(x, 3.0));
    let shifted = graph.test_map([scaled], |code, [x]| code.sub(2.0, x));
    let rectified = graph.test_map([shifted], |code, [x]| code.max(x, 0.0));
    let gated = graph.test_map([rectified, x], |code, [a, b]| code.mul(a, b));
    graph.test_map([x], |code, [x]| code.neg(x));
    graph.test_output(gated);
    (graph, layer)
}

fn primitives(graph: &Graph) -> Vec<&'static str> {
    graph.order().into_iter().map(|id| graph[id].op.name()).collect()
}

#[test]
fn scales_fold_into_the_layer_and_the_other_maps_merge() {
    let graph = simplify(example().0, &FxHashSet::default()).unwrap();
    assert_eq!(primitives(&graph), ["input", "linear", "map"]);
    assert_eq!(graph.test_run(&[4.0, 2.0]), [0.0, 22.0]);
}

#[test]
fn an_observed_tensor_keeps_its_values() {
    let (mut graph, layer) = example();
    graph[layer].value = Some(View { name: "seen".into(), ..graph.inputs[0].view.clone() });
    let graph = simplify(graph, &FxHashSet::from_iter(["seen"])).unwrap();
    let Op::Linear(layer) = &graph[graph.order()[1]].op else { panic!("{graph}") };
    assert!(layer.weights.scale.is_none() && layer.bias.is_none());
    assert_eq!(graph.test_run(&[4.0, 2.0]), [0.0, 22.0]);
}
