//! The levels that a block of weights asks of its cells.

use super::scheme::Scheme;
use pimc_target::Encoding;

pub struct Sliced<'a> {
    pub scheme: Scheme,
    /// Row-major.
    pub weights: &'a [i8],
    pub width: usize,
    /// For each weight, its slices from the least significant, after any flip.
    levels: Vec<i32>,
    /// For each level of a row, whether its column is stored inverted.
    flips: Vec<bool>,
}

impl<'a> Sliced<'a> {
    pub fn new(weights: &'a [i8], width: usize, scheme: Scheme) -> Self {
        let slices = scheme.slices();
        let mut levels = vec![0; weights.len() * slices];
        for slice in 0..slices {
            let by_byte: [i32; 256] = std::array::from_fn(|byte| scheme.level(byte as i8, slice));
            for (levels, &weight) in levels.chunks_exact_mut(slices).zip(weights) {
                levels[slice] = by_byte[usize::from(weight as u8)];
            }
        }
        let mut sliced =
            Self { scheme, weights, width, levels, flips: vec![false; width * slices] };
        if scheme.encoding == Encoding::OffsetFlipped {
            sliced.flip_heavy_columns();
        }
        sliced
    }

    pub fn rows(&self) -> impl ExactSizeIterator<Item = &[i32]> {
        self.levels.chunks(self.flips.len())
    }

    pub fn is_flipped(&self, output: usize, slice: usize) -> bool {
        self.flips[output * self.scheme.slices() + slice]
    }

    fn flip_heavy_columns(&mut self) {
        let top = self.scheme.top_level();
        let mut sums = vec![0; self.flips.len()];
        for row in self.rows() {
            sums.iter_mut().zip(row).for_each(|(sum, level)| *sum += level);
        }
        let full = self.rows().len() as i32 * top;
        self.flips = sums.iter().map(|sum| 2 * sum > full).collect();
        for row in self.levels.chunks_mut(sums.len()) {
            for (level, &is_flipped) in row.iter_mut().zip(&self.flips) {
                *level = if is_flipped { top - *level } else { *level };
            }
        }
    }
}
