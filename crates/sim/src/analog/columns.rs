//! The sums that columns of cells give, where a run with faults spends most of its time.
//!
//! A read multiplies one digit of each input by the cells' levels. Most inputs of a layer share one
//! value, its zero point, so a read starts from that value's digit times the columns' totals, and
//! adds only the rows whose inputs differ from it.
//!
//! Cells without faults hold small whole numbers. Those take a quarter of the memory, and their sums
//! twice the lanes, with the very same results.

use super::drive::Drive;
use super::real::Real;
use super::scheme::Scheme;
use crate::functional::matvec::{Number, Sparse};

const CACHE_LINE_BYTES: usize = 64;
/// The cache into which the next strip is fetched, so that it does not evict the present one.
const SECOND_LEVEL: i32 = 1;

/// The levels of a block of cells.
pub enum Columns {
    Whole(Strips<i8, i16, 128>),
    Real(Strips<f32, f32, 64>),
}

/// Levels of type `L`, whose totals have type `S`. `N` columns lie together in memory, and all reads of
/// an `mvmul` pass over one such strip while it is in the first-level cache.
pub struct Strips<L, S, const N: usize> {
    rows: usize,
    count: usize,
    /// Strip after strip.
    levels: Vec<StripRow<L, N>>,
    /// For each strip.
    totals: Vec<[S; N]>,
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct StripRow<L, const N: usize>([L; N]);

/// Buffers that are reused from one `mvmul` to the next.
#[derive(Default)]
pub struct Sums<T> {
    /// For each read, for each column.
    values: Vec<T>,
    /// The inputs that differ from the baseline, less the baseline.
    active: Sparse<i64>,
    whole_reads: Vec<Digits<i16>>,
    real_reads: Vec<Digits<T>>,
}

/// One read's digits, as differences from the digit of the baseline input.
#[derive(Default)]
struct Digits<T> {
    base: T,
    differences: Sparse<T>,
}

impl Columns {
    /// Whether the sums of faultless cells fit [`Self::Whole`].
    pub fn may_be_whole(scheme: Scheme) -> bool {
        let largest_digit = (1u64 << scheme.dac_bits) - 1;
        let largest_sum = scheme.active_rows as u64 * scheme.top_level() as u64 * largest_digit;
        scheme.top_level() <= i8::MAX.into() && largest_sum <= i16::MAX as u64
    }

    pub fn count(&self) -> usize {
        match self {
            Self::Whole(strips) => strips.count,
            Self::Real(strips) => strips.count,
        }
    }

    /// For each read, every column's sum of digit × level.
    #[inline(always)]
    pub fn read<'a, T: Real>(
        &self,
        inputs: &[i64],
        drive: Drive,
        sums: &'a mut Sums<T>,
    ) -> &'a mut [T] {
        let Sums { values, active, whole_reads, real_reads } = sums;
        let length = drive.reads().len() * self.count();
        values.resize(length.max(values.len()), T::default());
        let values = &mut values[..length];
        let baseline = baseline_input(inputs, drive);
        active.set(inputs, |input| input - baseline);
        match self {
            Self::Whole(strips) => {
                strips.prefetch(0, active.terms());
                cut_into_digits(active, baseline, drive, whole_reads, |digit| digit as i16);
                strips.multiply(whole_reads, active, values, |sum| f32::from(sum).into());
            }
            Self::Real(strips) => {
                strips.prefetch(0, active.terms());
                let real = |digit| T::nearest(digit as f64);
                cut_into_digits(active, baseline, drive, real_reads, real);
                strips.multiply(real_reads, active, values, |sum| sum);
            }
        }
        values
    }
}

impl<L: Copy + Default, S: Number + From<L>, const N: usize> Strips<L, S, N> {
    pub fn blank(rows: usize, count: usize) -> Self {
        let strips = count.div_ceil(N);
        let levels = vec![StripRow([L::default(); N]); rows * strips];
        Self { rows, count, levels, totals: vec![[S::default(); N]; strips] }
    }

    /// Call it once for each row.
    pub fn set_row(&mut self, row: usize, levels: &[L]) {
        let strips = self.levels.chunks_mut(self.rows).zip(&mut self.totals);
        for ((strip, totals), levels) in strips.zip(levels.chunks(N)) {
            strip[row].0[..levels.len()].copy_from_slice(levels);
            totals
                .iter_mut()
                .zip(levels)
                .for_each(|(total, &level)| *total = *total + level.into());
        }
    }

    /// The sums are made in the type of the digits.
    #[inline(always)]
    fn multiply<D: Number + From<L> + From<S>, T>(
        &self,
        reads: &[Digits<D>],
        active: &Sparse<i64>,
        sums: &mut [T],
        convert: impl Fn(D) -> T,
    ) {
        let rows_per_read = active.terms().len().div_ceil(reads.len()).max(1);
        for (index, (strip, totals)) in self.levels.chunks(self.rows).zip(&self.totals).enumerate()
        {
            // A little of the next strip is fetched during each read.
            let mut ahead = active.terms().chunks(rows_per_read);
            for (digits, sums) in reads.iter().zip(sums.chunks_mut(self.count)) {
                self.prefetch(index + 1, ahead.next().unwrap_or_default());
                let mut found = [D::default(); N];
                add_row(&mut found, totals, digits.base);
                for &(row, digit) in digits.differences.terms() {
                    add_row(&mut found, &strip[row].0, digit);
                }
                let rest = &mut sums[index * N..];
                match rest.first_chunk_mut::<N>() {
                    Some(whole) => (0..N).for_each(|lane| whole[lane] = convert(found[lane])),
                    None => rest.iter_mut().zip(found).for_each(|(to, sum)| *to = convert(sum)),
                }
            }
        }
    }

    #[inline(always)]
    fn prefetch(&self, strip: usize, rows: &[(usize, i64)]) {
        let Some(strip) = self.levels.chunks(self.rows).nth(strip) else { return };
        for &(row, _) in rows {
            for line in strip[row].0.chunks(CACHE_LINE_BYTES / size_of::<L>()) {
                branches::prefetch_read_data::<L, SECOND_LEVEL>(line.as_ptr());
            }
        }
    }
}

#[inline(always)]
fn add_row<L: Copy, D: Number + From<L>, const N: usize>(
    sums: &mut [D; N],
    row: &[L; N],
    digit: D,
) {
    for (sum, &level) in sums.iter_mut().zip(row) {
        *sum = *sum + digit * level.into();
    }
}

/// Whichever is commoner of the two inputs that a zero point is likely to be.
#[inline(always)]
fn baseline_input(inputs: &[i64], drive: Drive) -> i64 {
    let count = |value: i64| inputs.iter().filter(|&&input| input == value).count();
    if count(0) > count(drive.lowest_input()) { 0 } else { drive.lowest_input() }
}

#[inline(always)]
fn cut_into_digits<T: Number>(
    active: &Sparse<i64>,
    baseline: i64,
    drive: Drive,
    reads: &mut Vec<Digits<T>>,
    convert: impl Fn(i64) -> T,
) {
    reads.resize_with(drive.reads().len(), Digits::default);
    for (digits, read) in reads.iter_mut().zip(drive.reads()) {
        let base = read.digit(baseline);
        let difference = |&(row, above): &(usize, i64)| (row, read.digit(baseline + above) - base);
        digits.base = convert(base);
        digits.differences.set_rows(active.terms().iter().map(difference), &convert);
    }
}
