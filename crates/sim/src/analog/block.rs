//! The rows of an array group that are driven at once, and the digital work that turns their
//! columns' sums back into products.

use super::cells::{Level, Programmer};
use super::columns::{Columns, Strips};
use super::drive::Drive;
use super::real::Real;
use super::scheme::Scheme;
use super::sliced::Sliced;
use crate::functional::matvec::Number;
use pimc_bundle::{Group, MappedBundle};

pub struct Block {
    /// The least significant slice of every weight, then the next slice, and so on.
    pub columns: Columns,
    /// For each column, what its sum counts for: its place, its flip and any drift compensation.
    gains: Vec<f64>,
    outputs: Vec<Output>,
}

/// The digital corrections of one column of weights.
struct Output {
    /// What the weights' offset and the flips left out, for each unit of input.
    per_input: f64,
    weight_sum: f64,
}

/// A group's rows, cut into as many as are active at once.
pub fn blocks(
    bundle: &MappedBundle,
    group: &Group,
    scheme: Scheme,
    mut cells: Programmer,
) -> Vec<Block> {
    let weights: &[i8] = bytemuck::cast_slice(bundle.weights(group));
    let blocks = weights.chunks(scheme.active_rows * group.cols);
    let sliced = blocks.map(|weights| Sliced::new(weights, group.cols, scheme));
    sliced.map(|sliced| Block::program(&sliced, &mut cells)).collect()
}

impl Block {
    fn program(sliced: &Sliced, cells: &mut Programmer) -> Self {
        let Sliced { scheme, width, .. } = *sliced;
        let count = scheme.slices() * width;
        let mut response = Response::default();
        let columns = if !cells.faults.affect_programming() && Columns::may_be_whole(scheme) {
            Columns::Whole(strips(sliced, |levels, row| by_slice(levels, width, row, |l| l as i8)))
        } else {
            let mut held = Vec::new();
            Columns::Real(strips(sliced, |levels, row| {
                cells.slices(levels, &mut held);
                by_slice(&held, width, row, |level| level.now as f32);
                if cells.faults.compensates_drift {
                    response.add(&held, scheme);
                }
            }))
        };
        let gain = |column| {
            let slice = column / width;
            let output = column % width;
            let sign = if sliced.is_flipped(output, slice) { -1.0 } else { 1.0 };
            sign * scheme.place(slice) * response.compensation()
        };
        Self { columns, gains: (0..count).map(gain).collect(), outputs: outputs(sliced) }
    }

    /// Adds this block's products to `totals`, given each column's sum over all reads.
    #[inline(always)]
    pub fn join<T: Real>(&self, sums: &[T], inputs: &[i64], drive: Drive, totals: &mut [f64]) {
        let width = self.outputs.len();
        for (sums, gains) in sums.chunks(width).zip(self.gains.chunks(width)) {
            for ((total, &sum), gain) in totals.iter_mut().zip(sums).zip(gains) {
                *total += sum.into() * gain;
            }
        }
        let applied = inputs.iter().map(|input| input + drive.raise()).sum::<i64>() as f64;
        for (total, output) in totals.iter_mut().zip(&self.outputs) {
            *total += output.per_input * applied - output.weight_sum * drive.raise() as f64;
        }
    }
}

/// `program` fills one row of cells from the levels that are asked of it.
fn strips<L: Copy + Default, S: Number + From<L>, const N: usize>(
    sliced: &Sliced,
    mut program: impl FnMut(&[i32], &mut [L]),
) -> Strips<L, S, N> {
    let mut row = vec![L::default(); sliced.scheme.slices() * sliced.width];
    let mut strips = Strips::blank(sliced.rows().len(), row.len());
    for (index, levels) in sliced.rows().enumerate() {
        program(levels, &mut row);
        strips.set_row(index, &row);
    }
    strips
}

/// From each weight's slices to each slice's weights.
fn by_slice<T: Copy, L>(by_weight: &[T], width: usize, row: &mut [L], convert: impl Fn(T) -> L) {
    let slices = row.len() / width;
    for (slice, row) in row.chunks_mut(width).enumerate() {
        let weights = row.iter_mut().zip(by_weight.chunks_exact(slices));
        weights.for_each(|(level, weight)| *level = convert(weight[slice]));
    }
}

/// The summed magnitudes of the outputs for all one-hot inputs.
#[derive(Default)]
struct Response {
    fresh: f64,
    now: f64,
}

impl Response {
    fn add(&mut self, row: &[Level], scheme: Scheme) {
        for (level, slice) in row.iter().zip((0..scheme.slices()).cycle()) {
            self.fresh += scheme.place(slice) * level.fresh.abs();
            self.now += scheme.place(slice) * level.now.abs();
        }
    }

    fn compensation(&self) -> f64 {
        if self.now > 0.0 { self.fresh / self.now } else { 1.0 }
    }
}

fn outputs(sliced: &Sliced) -> Vec<Output> {
    let Sliced { scheme, width, weights, .. } = *sliced;
    let mut weight_sums = vec![0; width];
    for row in weights.chunks(width) {
        weight_sums.iter_mut().zip(row).for_each(|(sum, &weight)| *sum += i32::from(weight));
    }
    let output = |(output, weight_sum): (usize, i32)| {
        let flipped = (0..scheme.slices()).filter(|&slice| sliced.is_flipped(output, slice));
        let places: f64 = flipped.map(|slice| scheme.place(slice)).sum();
        let per_input = places * f64::from(scheme.top_level()) - f64::from(scheme.offset());
        Output { per_input, weight_sum: weight_sum.into() }
    };
    weight_sums.into_iter().enumerate().map(output).collect()
}
