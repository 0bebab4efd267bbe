//! The rows of an array group that are driven at once, and the digital work that turns their
//! columns' sums back into products.

use super::cells::{Level, Programmer};
use super::columns::Columns;
use super::drive::Drive;
use super::real::Real;
use super::scheme::Scheme;
use super::sliced::Sliced;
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
        let slices = scheme.slices();
        let count = scheme.slices() * width;
        let mut columns = Columns::blank(sliced.rows().len(), count);
        let mut held = Vec::new();
        let mut row = vec![0.0; count];
        let mut response = Response::default();
        for (index, levels) in sliced.rows().enumerate() {
            cells.slices(levels, &mut held);
            for (slice, row) in row.chunks_mut(width).enumerate() {
                let weights = row.iter_mut().zip(held.chunks_exact(slices));
                weights.for_each(|(level, weight)| *level = weight[slice].now as f32);
            }
            columns.set_row(index, &row);
            if cells.faults.compensates_drift {
                response.add(&held, scheme);
            }
        }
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
