//! The sums that columns of cells give, where a run with faults spends most of its time.
//!
//! A read multiplies one digit of each input by the cells' levels. Most inputs of a layer share one
//! value, its zero point, so a read starts from that value's digit times the columns' totals, and
//! adds only the rows whose inputs differ from it.

use super::drive::Drive;
use super::real::Real;
use crate::functional::matvec::Sparse;

/// The columns that lie together in memory. All reads of an `mvmul` pass over one strip while it
/// is in the first-level cache.
const STRIP: usize = 64;
const LEVELS_PER_CACHE_LINE: usize = 64 / size_of::<f32>();
/// The cache into which the next strip is fetched, so that it does not evict the present one.
const SECOND_LEVEL: i32 = 1;

/// The levels of a block of cells.
pub struct Columns {
    rows: usize,
    count: usize,
    /// Strip after strip, each with an extra last row of its columns' totals.
    levels: Vec<StripRow>,
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct StripRow([f32; STRIP]);

/// Buffers that are reused from one `mvmul` to the next.
#[derive(Default)]
pub struct Sums<T> {
    /// For each read, for each column.
    values: Vec<T>,
    /// The inputs that differ from the baseline, less the baseline.
    active: Sparse<i64>,
    reads: Vec<Digits<T>>,
}

/// One read's digits, as differences from the digit of the baseline input.
#[derive(Default)]
struct Digits<T> {
    base: T,
    differences: Sparse<T>,
}

impl Columns {
    pub fn blank(rows: usize, count: usize) -> Self {
        let levels = vec![StripRow([0.0; STRIP]); (rows + 1) * count.div_ceil(STRIP)];
        Self { rows, count, levels }
    }

    /// Call it once for each row.
    pub fn set_row(&mut self, row: usize, levels: &[f32]) {
        for (strip, levels) in self.levels.chunks_mut(self.rows + 1).zip(levels.chunks(STRIP)) {
            strip[row].0[..levels.len()].copy_from_slice(levels);
            strip[self.rows].0.iter_mut().zip(levels).for_each(|(total, level)| *total += level);
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// For each read, every column's sum of digit × level.
    #[inline(always)]
    pub fn read<'a, T: Real>(
        &self,
        inputs: &[i64],
        drive: Drive,
        sums: &'a mut Sums<T>,
    ) -> &'a mut [T] {
        let Sums { values, active, reads } = sums;
        let length = drive.reads().len() * self.count;
        values.resize(length.max(values.len()), T::default());
        let baseline = baseline_input(inputs, drive);
        active.set(inputs, |input| input - baseline);
        self.prefetch(0, active.terms());
        cut_into_digits(active, baseline, drive, reads);
        self.multiply(reads, active, &mut values[..length]);
        &mut values[..length]
    }

    #[inline(always)]
    fn multiply<T: Real>(&self, reads: &[Digits<T>], active: &Sparse<i64>, sums: &mut [T]) {
        let rows_per_read = active.terms().len().div_ceil(reads.len()).max(1);
        for (index, strip) in self.levels.chunks(self.rows + 1).enumerate() {
            // A little of the next strip is fetched during each read.
            let mut ahead = active.terms().chunks(rows_per_read);
            for (digits, sums) in reads.iter().zip(sums.chunks_mut(self.count)) {
                self.prefetch(index + 1, ahead.next().unwrap_or_default());
                let found = digits.times(strip);
                let rest = &mut sums[index * STRIP..];
                match rest.first_chunk_mut() {
                    Some(whole) => *whole = found,
                    None => rest.iter_mut().zip(found).for_each(|(to, sum)| *to = sum),
                }
            }
        }
    }

    #[inline(always)]
    fn prefetch(&self, strip: usize, rows: &[(usize, i64)]) {
        let first = strip * (self.rows + 1);
        for row in rows.iter().filter_map(|(row, _)| self.levels.get(first + row)) {
            for line in row.0.as_chunks::<LEVELS_PER_CACHE_LINE>().0 {
                branches::prefetch_read_data::<f32, SECOND_LEVEL>(line.as_ptr());
            }
        }
    }
}

impl<T: Real> Digits<T> {
    #[inline(always)]
    fn times(&self, strip: &[StripRow]) -> [T; STRIP] {
        let mut sums = [T::default(); STRIP];
        strip[strip.len() - 1].add_to(&mut sums, self.base);
        for &(row, digit) in self.differences.terms() {
            strip[row].add_to(&mut sums, digit);
        }
        sums
    }
}

impl StripRow {
    #[inline(always)]
    fn add_to<T: Real>(&self, sums: &mut [T; STRIP], digit: T) {
        for (sum, &level) in sums.iter_mut().zip(&self.0) {
            *sum = *sum + digit * level.into();
        }
    }
}

/// Whichever is commoner of the two inputs that a zero point is likely to be.
#[inline(always)]
fn baseline_input(inputs: &[i64], drive: Drive) -> i64 {
    let count = |value: i64| inputs.iter().filter(|&&input| input == value).count();
    if count(0) > count(drive.lowest_input()) { 0 } else { drive.lowest_input() }
}

#[inline(always)]
fn cut_into_digits<T: Real>(
    active: &Sparse<i64>,
    baseline: i64,
    drive: Drive,
    reads: &mut Vec<Digits<T>>,
) {
    reads.resize_with(drive.reads().len(), Digits::default);
    for (digits, read) in reads.iter_mut().zip(drive.reads()) {
        let base = read.digit(baseline);
        let difference = |&(row, above): &(usize, i64)| (row, read.digit(baseline + above) - base);
        digits.base = T::nearest(base as f64);
        digits
            .differences
            .set_rows(active.terms().iter().map(difference), |by| T::nearest(by as f64));
    }
}
