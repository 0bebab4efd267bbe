//! Layouts of one small convolution, against matrices that are written out.

use super::options::LayoutOption;
use super::replicated::{ReplicatedLayout, undominated};
use super::tiles::{Partition, even_sizes};
use super::*;
use crate::graph::{Expr, Linear, Shape, WeightFormat, Weights};
use crate::spatial::{Head, Layer, Source, WeightId};
use pimc_target::Chip;

/// With no padding. Its weights count from 1, by output, input, kernel row and kernel column.
fn convolution(outputs: usize, inputs: usize, [rows, columns]: [usize; 2]) -> Layer {
    let count = outputs * inputs * rows * columns;
    let weights = Weights {
        bytes: (1..=count).flat_map(|weight| (weight as f32).to_le_bytes()).collect(),
        format: WeightFormat::F32,
        strides: [inputs * rows * columns, rows * columns, columns, 1],
        input_order: None,
        scale: None,
    };
    let [y, x] = [rows, columns].map(|taps| Axis { taps, ..Axis::POINT });
    let linear = Linear { window: Window { y, x }, groups: 1, weights, bias: None, padding: 0 };
    let input = Shape { n: 1, h: 7 + rows, w: 7 + columns, c: inputs };
    Layer {
        name: "conv".into(),
        origins: vec![],
        head: Head::Linear(linear, WeightId::new(0)),
        head_element: Element::Real,
        tail: Expr::default(),
        sources: vec![Source { shape: input, element: Element::Real, parts: vec![] }],
        head_sources: 1,
        shape: Shape { n: 1, h: 8, w: 8, c: outputs },
        element: Element::Real,
        value: None,
    }
}

fn layout(
    unfolding: Unfolding,
    shift: usize,
    [outputs, inputs, rows, columns]: [usize; 4],
) -> Layout {
    let slice = SliceSize { outputs, inputs, rows, columns };
    Layout { unfolding, shift, in_core_copies: 1, slice, folds_bias: false }
}

/// The rows of each array group, for a kernel of one channel on crossbars of this height.
fn matrices(
    kernel: [usize; 2],
    unfolding: Unfolding,
    shift: usize,
    height: usize,
) -> Vec<Vec<Vec<u8>>> {
    let layer = convolution(1, 1, kernel);
    let conv = layer.convolution().unwrap();
    let cells = Chip::default().with_crossbar(height, 8).unwrap().plain_core(8).unwrap().cells();
    let layout = layout(unfolding, shift, [1, 1, kernel[0], kernel[1]]);
    let slice = layout.first_slice(conv);
    let unfolded = layout.unfold(conv, &slice, cells);
    let of_group = |rows| {
        let matrix = unfolded.matrix(conv, &slice, rows);
        let row = |row: &[f32]| row.iter().map(|&weight| weight as u8).collect();
        matrix.chunks(unfolded.columns).map(row).collect()
    };
    unfolded.groups().map(of_group).collect()
}

#[test]
fn each_unfolding_has_the_matrix_of_its_description() {
    use Unfolding::{Columns, Im2col, Rows, Taps};
    assert_eq!(matrices([1, 3], Im2col, 1, 8), [[[1], [2], [3]]]);
    assert_eq!(matrices([1, 3], Im2col, 2, 8), [[[1, 0], [2, 1], [3, 2], [0, 3]]]);
    assert_eq!(matrices([1, 3], Columns, 1, 8), [[[3, 2, 1]]]);
    assert_eq!(matrices([2, 3], Taps, 1, 8), [[[3, 2, 1, 6, 5, 4]]]);
    // Gathering fills the rows of a crossbar, and reading in place starts a group for each kernel row.
    assert_eq!(matrices([2, 3], Im2col, 1, 4), [vec![[1], [2], [3], [4]], vec![[5], [6]]]);
    assert_eq!(matrices([2, 3], Rows, 1, 4), [[[1], [2], [3]], [[4], [5], [6]]]);
}

#[test]
fn slices_hold_each_weight_once() {
    let layer = convolution(5, 3, [3, 3]);
    let conv = layer.convolution().unwrap();
    let cells = Chip::default().plain_core(8).unwrap().cells();
    let layout = layout(Unfolding::Rows, 1, [2, 2, 2, 3]);
    let slices = layout.slices(conv);
    assert_eq!((slices.len(), &slices[0]), (3 * 4, &layout.first_slice(conv)));
    let mut held = Vec::new();
    for slice in &slices {
        let unfolded = layout.unfold(conv, slice, cells);
        held.extend(unfolded.groups().flat_map(|rows| unfolded.matrix(conv, slice, rows)));
    }
    held.sort_by(f32::total_cmp);
    assert_eq!(held, Vec::from_iter((1..=5 * 3 * 9u8).map(f32::from)));
}

#[test]
fn a_sum_is_shared_by_rows_then_columns_then_whole_runs_of_channels() {
    let parts = |rows, columns, channels, terms| {
        let parts = reduction_parts(Tile { rows, columns, channels }.at_origin(), terms);
        Vec::from_iter(parts.iter().map(|part| part.tile().to_string()))
    };
    assert_eq!(parts(4, 4, 64, 2), ["2x4x64"; 2]);
    assert_eq!(parts(2, 4, 64, 5), ["1x2x64"; 4]);
    assert_eq!(parts(1, 1, 80, 8), ["1x1x32", "1x1x32", "1x1x16"]);
}

#[test]
fn tiles_give_each_worker_one_in_each_wave_and_shrink_to_fit() {
    assert_eq!(Vec::from_iter(even_sizes(10)), [10, 5, 4, 3, 2, 1]);
    let partition = Partition {
        shape: Shape { n: 1, h: 16, w: 16, c: 1 },
        window: Window::POINT,
        channels: 1,
        grain: 1,
        overlap: 0,
        rows_beyond: 0,
        workers: 4,
        waves: 2,
    };
    let even = partition.even_tile();
    assert_eq!(even, Tile { rows: 2, columns: 16, channels: 1 });
    let fitting = |capacity| partition.fitting_tile(even, capacity, |tile| 4 * tile.elements());
    assert_eq!(fitting(3 * 4 * 32), Some(even));
    assert_eq!(fitting(3 * 4 * 16).map(Tile::elements), Some(16));
    assert_eq!(fitting(4), Some(Tile::ELEMENT));
    assert_eq!(fitting(3), None);
}

#[test]
fn a_slower_layout_survives_only_with_fewer_lanes_or_crossbars() {
    let point = |(time, slices, crossbars)| {
        let layout = layout(Unfolding::Rows, 1, [1; 4]);
        let option = LayoutOption { layout, slices, crossbars, widest: 1 };
        ReplicatedLayout { option, copies: 1, time, load: 0.0 }
    };
    let all = [(5.0, 2, 4), (1.0, 4, 8), (2.0, 4, 8), (3.0, 2, 9), (4.0, 3, 9)];
    let front = undominated(all.map(point).into(), 4);
    assert_eq!(Vec::from_iter(front.iter().map(|one| one.time)), [1.0, 3.0, 5.0]);
}
