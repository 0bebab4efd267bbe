//! The product of a vector and a row-major matrix, where a simulation spends most of its time.

use crate::simd;
use std::ops::{Add, Mul};

pub trait Number: Copy + Default + PartialEq + Add<Output = Self> + Mul<Output = Self> {}

impl<T: Copy + Default + PartialEq + Add<Output = T> + Mul<Output = T>> Number for T {}

/// An input vector without its zeros, which are half of what follows a ReLU.
#[derive(Default)]
pub struct Sparse<T> {
    /// Each is a row and its value. Only the first `count` are in use.
    terms: Vec<(usize, T)>,
    count: usize,
}

impl<T: Number> Sparse<T> {
    pub fn set<S: Copy>(&mut self, values: &[S], convert: impl Fn(S) -> T) {
        self.set_rows(values.iter().map(|&value| convert(value)).enumerate(), |value| value);
    }

    /// Takes rows with their values.
    #[inline(always)]
    pub fn set_rows<S: Number>(
        &mut self,
        rows: impl ExactSizeIterator<Item = (usize, S)>,
        convert: impl Fn(S) -> T,
    ) {
        self.terms.resize(rows.len().max(self.terms.len()), Default::default());
        // Without a branch, since zeros come at random.
        let terms = &mut self.terms[..];
        let mut kept = 0;
        for (row, value) in rows {
            terms[kept] = (row, convert(value));
            kept += usize::from(value != S::default());
        }
        self.count = kept;
    }

    pub fn terms(&self) -> &[(usize, T)] {
        &self.terms[..self.count]
    }

    /// `matrix` has a column for each of `sums`. Each sum adds its terms in row order.
    pub fn times<W: Copy + Into<T>>(&self, matrix: &[W], sums: &mut [T]) {
        let terms = self.terms();
        simd::widest(
            #[inline(always)]
            || {
                let done = blocks::<64, T, W>(terms, matrix, sums, 0);
                let done = blocks::<16, T, W>(terms, matrix, sums, done);
                let done = blocks::<4, T, W>(terms, matrix, sums, done);
                blocks::<1, T, W>(terms, matrix, sums, done);
            },
        );
    }
}

/// Fills as many blocks of `N` sums as fit from `first` on, each held in registers, and says
/// where they end.
#[inline(always)]
fn blocks<const N: usize, T: Number, W: Copy + Into<T>>(
    terms: &[(usize, T)],
    matrix: &[W],
    sums: &mut [T],
    mut first: usize,
) -> usize {
    let columns = sums.len();
    while first + N <= columns {
        let mut block = [T::default(); N];
        for &(row, value) in terms {
            let weights = &matrix[row * columns + first..][..N];
            for lane in 0..N {
                block[lane] = block[lane] + value * weights[lane].into();
            }
        }
        sums[first..first + N].copy_from_slice(&block);
        first += N;
    }
    first
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_width_of_block_gives_the_plain_product() {
        let inputs = [3, 0, -7, 0, 0, 11, 1];
        for columns in [1, 3, 4, 17, 64, 64 + 16 + 4 + 1] {
            let weight = |row: usize, column: usize| (row * 31 + column * 17) as i8;
            let matrix = (0..inputs.len() * columns).map(|at| weight(at / columns, at % columns));
            let mut sparse = Sparse::<i32>::default();
            sparse.set(&inputs, |input| input);
            let mut sums = vec![99; columns];
            sparse.times(&Vec::from_iter(matrix), &mut sums);
            for (column, &sum) in sums.iter().enumerate() {
                let terms =
                    (0..inputs.len()).map(|row| inputs[row] * i32::from(weight(row, column)));
                assert_eq!(sum, terms.sum::<i32>());
            }
        }
    }
}
