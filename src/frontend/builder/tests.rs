//! What a view costs once something computes with it, and that it then has the right elements.

use super::*;
use crate::graph::Evaluator;
use pimc_base::tensor::{Array, Arrays};

/// A builder with an image `[1, 4, 2, 3]` whose layout is fixed, and whose elements count from 0.
fn with_image() -> (Builder, Value) {
    let mut builder = Builder::default();
    let image = builder.input("x", &Frame::around(&[1, 4, 2, 3], 1)).unwrap();
    builder.keep_layout(&image);
    (builder, image)
}

/// The elements of `-value` without their sign, and the count of gathers that they took.
fn evaluated(mut builder: Builder, value: &Value) -> (Vec<f32>, usize) {
    let negated = builder.scaled(value, -1.0).unwrap();
    builder.output("y", &negated).unwrap();
    let graph = builder.graph;
    let image = Array::floats(vec![1, 4, 2, 3], (0..24u8).map(f32::from).collect());
    let values = Evaluator::new(&graph).run(&Arrays::from([("x".into(), image)])).unwrap();
    let elements = graph.output_arrays(&values)["y"].to_f32().iter().map(|x| -x).collect();
    let gathers = graph.order().into_iter().filter(|&id| matches!(graph[id].op, Op::Gather(_)));
    (elements, gathers.count())
}

#[test]
fn a_transpose_and_a_slice_of_channels_need_no_copy() {
    let (mut builder, image) = with_image();
    let channels = builder.slice(&image, 1, 1..3).unwrap();
    let view = builder.transpose(&channels, &[0, 3, 2, 1]).unwrap();
    let expected = [6u8, 12, 9, 15, 7, 13, 10, 16, 8, 14, 11, 17].map(f32::from);
    assert_eq!(evaluated(builder, &view), (expected.into(), 0));
}

#[test]
fn a_chain_of_spatial_views_is_one_copy() {
    let (mut builder, image) = with_image();
    let channel = builder.slice(&image, 1, 3..4).unwrap();
    let mirrored = builder.take(&channel, 3, 3, |x| Some(2 - x)).unwrap();
    let padded = builder.take(&mirrored, 2, 3, |y| y.checked_sub(1)).unwrap();
    let expected = [0u8, 0, 0, 20, 19, 18, 23, 22, 21].map(f32::from);
    assert_eq!(evaluated(builder, &padded), (expected.into(), 1));
}

#[test]
fn joining_the_halves_of_a_split_gives_the_node_back() {
    let (mut builder, image) = with_image();
    let halves = [0..1, 1..4].map(|channels| builder.slice(&image, 1, channels).unwrap());
    let joined = builder.concat(&halves, 1).unwrap();
    assert_eq!(joined.node(), image.node());
    assert_eq!(joined.indexing, image.indexing);
}
