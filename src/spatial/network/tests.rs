//! Fusion, tilings and gathers, on graphs that are small enough to work out by hand.

use super::{Head, Network};
use crate::graph::{Digit, Graph, IndexRule, NodeId, Shape};
use crate::spatial::{Block, Dim, Gather, Point, Span, Tile, Tiling, network};

const ROOMY: usize = 1 << 16;

fn sum(graph: &mut Graph, operands: [NodeId; 2]) -> NodeId {
    graph.test_map(operands, |code, [a, b]| code.add(a, b))
}

/// With `output` as the graph's only one.
fn fused(mut graph: Graph, output: NodeId) -> Network {
    graph.test_output(output);
    network(&graph, 8, ROOMY, Default::default())
}

/// The kind of each layer, the steps of its tail, and the layers that it reads.
fn outline(network: &Network) -> Vec<(&str, usize, Vec<usize>)> {
    let layers = network.layers.iter().map(|layer| {
        (layer.kind(), layer.tail.steps.len(), layer.producers().map(|id| id.index()).collect())
    });
    layers.collect()
}

#[test]
fn a_sum_becomes_the_tail_of_its_deeper_operand() {
    let mut graph = Graph::default();
    let input = graph.test_input(1);
    let shallow = graph.test_layer(input, &[[1.0]]);
    let hidden = graph.test_layer(input, &[[2.0]]);
    let deep = graph.test_layer(hidden, &[[3.0]]);
    let output = sum(&mut graph, [shallow, deep]);
    let network = fused(graph, output);

    let weight = |layer: &super::Layer| Some(layer.convolution()?.linear.weights.at(0, 0, 0, 0));
    let host = network.layers.iter().find(|layer| !layer.tail.steps.is_empty()).unwrap();
    assert_eq!(weight(host), Some(3.0));
    let read = Vec::from_iter(host.producers().map(|id| weight(&network[id])));
    assert_eq!((read, host.head_sources), (vec![Some(2.0), Some(1.0)], 1));
    assert_eq!(network.layers.len(), 5);
}

#[test]
fn a_result_with_two_readers_hosts_neither() {
    let mut graph = Graph::default();
    let input = graph.test_input(1);
    let shared = graph.test_layer(input, &[[1.0]]);
    let first = sum(&mut graph, [shared, input]);
    let second = sum(&mut graph, [first, shared]);
    let expected = [
        ("load", 0, vec![]),
        ("matmul", 0, vec![0]),
        ("elementwise", 1, vec![1, 0]),
        ("elementwise", 1, vec![2, 1]),
        ("store", 0, vec![3]),
    ];
    assert_eq!(outline(&fused(graph, second)), expected);
}

#[test]
fn weights_of_equal_values_get_one_id() {
    let mut graph = Graph::default();
    let input = graph.test_input(1);
    let last = [2.0, 3.0, 2.0].iter().fold(input, |from, &w| graph.test_layer(from, &[[w]]));
    let network = fused(graph, last);
    let ids = network.layers.iter().filter_map(|layer| match layer.head {
        Head::Linear(_, id) => Some(id.index()),
        _ => None,
    });
    assert_eq!(Vec::from_iter(ids), [0, 1, 0]);
    assert_eq!(Vec::from_iter(network.users.iter().map(Vec::len)), [2, 1]);
}

/// In the order of dense storage.
fn points(block: Block) -> Vec<Point> {
    Dim::ALL.into_iter().fold(vec![Point::default()], |outer, dim| {
        let along =
            |point: Point| (block[dim].start..block[dim].end()).map(move |at| point.with(dim, at));
        outer.into_iter().flat_map(along).collect()
    })
}

#[test]
fn tiles_cover_a_tensor_once_and_a_block_finds_those_that_it_meets() {
    let shape = Shape { n: 2, h: 5, w: 7, c: 3 };
    let tiling = Tiling { shape, tile: Tile { rows: 2, columns: 3, channels: 2 } };
    assert_eq!((tiling.patches(), tiling.count()), (18, 36));
    let whole = Block::whole(shape);
    let all = (0..tiling.count()).flat_map(|tile| points(tiling.block(tile)));
    let mut offsets = Vec::from_iter(all.map(|point| whole.offset_of(point)));
    offsets.sort_unstable();
    assert_eq!(offsets, Vec::from_iter(0..shape.elements()));

    let block = Block { rows: Span::between(1, 4), columns: Span::between(3, 7), ..whole };
    let met = (0..tiling.count()).filter(|&tile| tiling.block(tile).intersect(block).is_some());
    assert_eq!(Vec::from_iter(tiling.overlapping(block)), Vec::from_iter(met));
}

/// Each element of the operand holds its own index, so the picks must give the transpose's indices.
#[test]
fn the_picks_of_a_transpose_find_each_element_and_fetch_little_else() {
    let operand = Shape { n: 1, h: 6, w: 5, c: 8 };
    let shape = Shape { n: 1, h: 8, w: 6, c: 5 };
    let digits = [(8, 1), (6, 40), (5, 8)].map(|(size, stride)| Digit::Strided { size, stride });
    let rule = IndexRule::Digits { offset: 0, digits: digits.into() };
    let gather = Gather::new(rule, shape, [operand].into_iter());
    for [rows, columns, channels] in [[1, 1, 1], [8, 6, 5], [1, 6, 5], [3, 4, 2], [8, 1, 1]] {
        let tiling = Tiling { shape, tile: Tile { rows, columns, channels } };
        for block in (0..tiling.count()).map(|tile| tiling.block(tile)) {
            let found = gather.picks(block);
            let fetched = found.reads.iter().flat_map(|read| points(read.block));
            let buffer = Vec::from_iter(fetched.map(|at| Block::whole(operand).offset_of(at)));
            let picked = found.picks.iter().flat_map(|pick| {
                let from = pick.from.unwrap();
                (0..pick.len as i32).map(move |nth| from.offset as i32 + nth * from.stride)
            });
            let picked = Vec::from_iter(picked.map(|at| buffer[at as usize] as isize));
            let source = |at: Point| at.columns * 40 + at.channels * 8 + at.rows;
            assert_eq!(picked, Vec::from_iter(points(block).into_iter().map(source)), "{block}");
            assert!(buffer.len() <= gather.most_fetched(block.elements()).1, "{block}");
        }
    }
}
