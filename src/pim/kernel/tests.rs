//! Runs routines on numbers, and holds them to the definitions of their operations.

use super::{Address, Geometry, Op, Routine, RoutineBuilder, SliceWork, Slot, split, vector};
use crate::graph::{self, ChannelReduction, Linear, Operand, PoolKind, Shape, StepOp, Window};
use crate::pim::fixture::{Fixture, binary, convolution, padded_window};
use crate::spatial::{Block, Layout, SliceSize, Span, Unfolding};
use pimc_target::{Chip, CoreId};

/// The element at a row, a column and a channel.
type Point = [isize; 3];

fn shape(h: usize, w: usize, c: usize) -> Shape {
    Shape { n: 1, h, w, c }
}

fn points(block: Block) -> impl Iterator<Item = Point> {
    let along = |span: Span| span.start..span.end();
    along(block.rows).flat_map(move |y| {
        along(block.columns).flat_map(move |x| along(block.channels).map(move |c| [y, x, c]))
    })
}

/// An element of an operand, or `None` in its padding.
fn input(operand: usize, shape: Shape, [y, x, c]: Point) -> Option<f64> {
    let is_inside = (0..shape.h as isize).contains(&y) && (0..shape.w as isize).contains(&x);
    is_inside.then(|| ((y * 31 + x * x * 7 + c * 5 + operand as isize * 3) % 17 - 8) as f64)
}

/// For each tap of an output's window: the tap's row and column, and those of its input.
fn taps(window: Window, [y, x, _]: Point) -> impl Iterator<Item = ([usize; 2], [isize; 2])> {
    (0..window.taps()).map(move |tap| {
        let [row, column] = [tap / window.x.taps, tap % window.x.taps];
        ([row, column], [window.y.input(y as usize, row), window.x.input(x as usize, column)])
    })
}

fn convolve(linear: &Linear, from: Shape, to: Shape, at: Point) -> f64 {
    let output = at[2] as usize;
    let inputs = from.c / linear.groups;
    let first = output / (to.c / linear.groups) * inputs;
    let mut sum = linear.bias.as_ref().map_or(0.0, |bias| bias[output]);
    for ([row, column], [y, x]) in taps(linear.window, at) {
        for nth in 0..inputs {
            let weight = f64::from(linear.weights.at(output, nth, row, column));
            sum += weight * input(0, from, [y, x, (first + nth) as isize]).unwrap_or(0.0);
        }
    }
    sum
}

/// Each element takes one byte, and what nothing has written is NaN.
fn run(fixture: &Fixture, routine: &Routine, blocks: &[Block], groups: &[Vec<f32>]) -> Vec<f64> {
    let layer = &fixture.network[routine.layer];
    let constants = routine.constants.iter().flat_map(|one| one.for_channels(layer, 0).unwrap());
    let result = vec![f64::NAN; layer.shape.elements()];
    let mut slots =
        vec![result, vec![f64::NAN; routine.scratch_bytes], constants.collect(), vec![]];
    for (nth, (&block, source)) in blocks.iter().zip(&layer.sources).enumerate() {
        slots.push(points(block).map(|at| input(nth, source.shape, at).unwrap_or(0.0)).collect());
    }
    for instance in routine.unrolled() {
        let at = |address: Address, nth: i64| {
            slots[address.slot.index()][(instance.offset(address) + nth) as usize]
        };
        let dot = |left, len: usize, right: &dyn Fn(usize) -> f64| {
            (0..len).map(|nth| at(left, nth as i64) * right(nth)).sum::<f64>()
        };
        let each =
            |len: usize, value: &dyn Fn(i64) -> f64| Vec::from_iter((0..len as i64).map(value));
        let values = match *instance.op {
            Op::Mvmul { from, group, matrix, relu: false, .. } => each(matrix.columns, &|column| {
                let weights = &groups[instance.offset(group) as usize][column as usize..];
                dot(from, matrix.rows, &|row| weights[row * matrix.columns].into())
            }),
            Op::Elementwise { op, left, right: Some(right), len, .. } => each(len, &|nth| {
                let [left, right] = [at(left, nth), at(right, nth)];
                match op {
                    StepOp::Add => left + right,
                    StepOp::Mul => left * right,
                    StepOp::Max if left.is_nan() || left > right => left,
                    StepOp::Max => right,
                    _ => panic!("{op:?}"),
                }
            }),
            Op::Pick { from, len, stride, .. } => {
                each(len, &|nth| at(from, nth * i64::from(stride)))
            }
            Op::Mean { from, len, .. } => vec![dot(from, len, &|_| 1.0) / len as f64],
            Op::Dot { left, right, len, .. } => vec![dot(left, len, &|nth| at(right, nth as i64))],
            Op::Copy { from, bytes, .. } => each(bytes, &|nth| at(from, nth)),
            Op::Fill { bytes, byte, .. } => vec![byte.into(); bytes],
            op => panic!("{op}"),
        };
        let to = instance.op.destination();
        slots[to.slot.index()][instance.offset(to) as usize..][..values.len()]
            .copy_from_slice(&values);
    }
    slots.swap_remove(Slot::Result.index())
}

/// Builds the vector unit's routine for the whole of `y`, and compares what it makes.
#[track_caller]
fn assert_makes(fixture: &Fixture, expected: impl Fn(Point) -> f64) -> Routine {
    let context = fixture.context();
    let mut builder = RoutineBuilder::new(&context, fixture.layer("y"), CoreId::new(0));
    let tile = Block::whole(builder.layer.shape);
    let reads = builder.layer.reads(tile);
    let geometry = Geometry::of(builder.layer, tile, &reads);
    vector(&mut builder, &geometry).unwrap();
    let routine = builder.finish();
    let blocks = Vec::from_iter(reads.iter().map(|read| read.block));
    assert_eq!(run(fixture, &routine, &blocks, &[]), Vec::from_iter(points(tile).map(expected)));
    routine
}

fn kernel_names(routine: &Routine) -> Vec<&str> {
    let mut names = Vec::from_iter(routine.kernels.iter().map(|kernel| kernel.name));
    names.sort_unstable();
    names.dedup();
    names
}

#[test]
fn every_unfolding_makes_the_convolution() {
    let [from, to] = [shape(5, 8, 3), shape(5, 8, 4)];
    let op = convolution(padded_window(3, 1), [3, 4], 1, true);
    let fixture =
        Fixture::single(op.clone(), &[from], to, &Chip::default().with_crossbar(16, 16).unwrap());
    let graph::Op::Linear(linear) = op else { unreachable!() };
    let tile = Block::whole(to);
    let expected = Vec::from_iter(points(tile).map(|at| convolve(&linear, from, to, at)));

    let context = fixture.context();
    let conv = fixture.network[fixture.layer("y")].convolution().unwrap();
    for unfolding in [Unfolding::Im2col, Unfolding::Rows, Unfolding::Columns, Unfolding::Taps] {
        for (shift, in_core_copies, folds_bias) in [(1, 1, false), (2, 1, true), (1, 3, true)] {
            let slice = SliceSize { outputs: 4, inputs: 3, rows: 3, columns: 3 };
            let layout = &Layout { unfolding, shift, in_core_copies, slice, folds_bias };
            let slice = &layout.first_slice(conv);
            let mut builder = RoutineBuilder::new(&context, fixture.layer("y"), CoreId::new(0));
            let unfolded = layout.unfold(conv, slice, builder.core.cells());
            let strides = layout.strides_read(conv, slice, tile);
            let gathers = unfolded.is_gathered;
            let work = SliceWork { conv, layout, slice, tile: tile.tile(), strides, gathers };
            work.build(&mut builder).unwrap();

            let rows = (0..in_core_copies).flat_map(|_| unfolded.groups());
            let groups = Vec::from_iter(rows.map(|rows| unfolded.matrix(conv, slice, rows)));
            let input = layout.reads(conv, slice, tile);
            assert_eq!(run(&fixture, &builder.finish(), &[input], &groups), expected, "{layout:?}");
        }
    }
}

#[test]
fn a_depthwise_convolution_is_right_inside_and_at_the_edges() {
    // By tap, with and without a stride; by kernel row; and with two outputs for each input.
    for (taps, stride, multiplier) in [(3, 1, 1), (3, 2, 1), (7, 1, 1), (3, 1, 2)] {
        let from = shape(8, 8, 3);
        let to = shape(8 / stride, 8 / stride, 3 * multiplier);
        let op = convolution(padded_window(taps, stride), [from.c, to.c], from.c, true);
        let fixture = Fixture::single(op.clone(), &[from], to, &Chip::default());
        let graph::Op::Linear(linear) = op else { unreachable!() };
        let routine = assert_makes(&fixture, |at| convolve(&linear, from, to, at));
        assert!(kernel_names(&routine).contains(&"padded"));
    }
}

#[test]
fn a_pool_leaves_the_padding_out() {
    for (kind, stride) in [(PoolKind::Max, 1), (PoolKind::Max, 2), (PoolKind::Sum, 2)] {
        let from = shape(6, 6, 2);
        let window = padded_window(3, stride);
        let to = shape(6 / stride, 6 / stride, 2);
        let fixture = Fixture::single(graph::Op::Pool(kind, window), &[from], to, &Chip::default());
        assert_makes(&fixture, |at| {
            let inside = taps(window, at).filter_map(|(_, [y, x])| input(0, from, [y, x, at[2]]));
            if kind == PoolKind::Max { inside.reduce(f64::max).unwrap() } else { inside.sum() }
        });
    }
}

#[test]
fn a_maximum_over_channels_takes_in_every_one() {
    for channels in 2..8 {
        let from = shape(3, 6, channels);
        let op = graph::Op::ReduceChannels(ChannelReduction::Max);
        assert_makes(
            &Fixture::single(op, &[from], shape(3, 6, 1), &Chip::default()),
            |[y, x, _]| {
                (0..channels as isize)
                    .filter_map(|c| input(0, from, [y, x, c]))
                    .reduce(f64::max)
                    .unwrap()
            },
        );
    }
}

#[test]
fn both_forms_of_a_product_give_the_dot_products_of_rows() {
    for (depth, outputs, kernel) in [(64, 3, "dots"), (64, 25, "dots"), (2, 40, "transpose")] {
        let [left, right] = [shape(2, 5, depth), shape(2, outputs, depth)];
        let to = shape(2, 5, outputs);
        let fixture = Fixture::single(graph::Op::Product, &[left, right], to, &Chip::default());
        let routine = assert_makes(&fixture, |[y, x, output]| {
            let term = |k| Some(input(0, left, [y, x, k])? * input(1, right, [y, output, k])?);
            (0..depth as isize).filter_map(term).sum()
        });
        assert!(kernel_names(&routine).contains(&kernel), "{depth} by {outputs}");
    }
}

#[test]
fn a_tail_broadcasts_an_operand_along_any_axes() {
    let whole = shape(3, 4, 5);
    for part in [whole, shape(1, 1, 1), shape(1, 1, 5), shape(3, 1, 5), shape(1, 4, 1)] {
        let op = binary(StepOp::Mul, Operand::Input(1));
        assert_makes(&Fixture::single(op, &[whole, part], whole, &Chip::default()), |at| {
            let sizes = [part.h, part.w, part.c];
            let broadcast = std::array::from_fn(|axis| at[axis] % sizes[axis] as isize);
            input(0, whole, at).unwrap() * input(1, part, broadcast).unwrap()
        });
    }
}

#[test]
fn operations_that_are_too_long_for_the_papers_encoding_are_split() {
    let chip = Chip::default().with_value("instruction_format", "paper").unwrap();
    let long = shape(1, 1, 4096);
    let at = |operand, c| input(operand, long, [0, 0, c]).unwrap();
    let single = |op, operands: &[Shape], to| Fixture::single(op, operands, to, &chip);
    let scaling = single(binary(StepOp::Mul, Operand::Scalar(3.0)), &[long], long);
    let mean = single(graph::Op::ReduceChannels(ChannelReduction::Mean), &[long], shape(1, 1, 1));
    let dot = single(graph::Op::Product, &[long, long], shape(1, 1, 1));
    let routines = [
        assert_makes(&scaling, |[_, _, c]| 3.0 * at(0, c)),
        assert_makes(&mean, |_| (0..4096).map(|c| at(0, c)).sum::<f64>() / 4096.0),
        assert_makes(&dot, |_| (0..4096).map(|c| at(0, c) * at(1, c)).sum()),
    ];
    for instance in routines.iter().flat_map(Routine::unrolled) {
        assert!(split::length(instance.op) < 2048, "{}", instance.op);
    }
}
