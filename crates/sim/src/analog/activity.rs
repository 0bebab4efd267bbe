//! The statistics that a matrix's energy follows: how hard its rows are driven, and what conductance
//! that drive meets.
//!
//! A cell's energy is its row's drive times its own level, and the levels never change. So the run
//! only adds up each row's digits, and the cells are looked at once, at the end.

use super::drive::Drive;
use super::scheme::Scheme;
use super::sliced::Sliced;
use pimc_bundle::MeasuredActivity;

/// What the `mvmul`s of one matrix have driven so far. Whole numbers make the order of no account.
#[derive(Default)]
pub struct RowDrives {
    /// For each row, the sum of its digits' magnitudes.
    digits: Vec<u64>,
    /// What that sum would be for a row that was always at full scale.
    full_scale: u64,
}

impl RowDrives {
    /// One `mvmul`.
    #[inline(always)]
    pub fn add(&mut self, inputs: &[i64], drive: Drive) {
        self.digits.resize(inputs.len(), 0);
        for read in drive.reads() {
            self.full_scale += drive.full_scale();
            for (sum, &input) in self.digits.iter_mut().zip(inputs) {
                *sum += read.digit(input).unsigned_abs();
            }
        }
    }

    /// For the row-major `weights` that were driven. `None` if they never were.
    pub fn activity(&self, weights: &[i8], scheme: Scheme) -> Option<MeasuredActivity> {
        let width = weights.len().checked_div(self.digits.len())?;
        let mut driven = 0.0;
        let mut met = 0.0;
        let blocks = weights.chunks(scheme.active_rows * width);
        for (block, digits) in blocks.zip(self.digits.chunks(scheme.active_rows)) {
            for (levels, &digits) in Sliced::new(block, width, scheme).rows().zip(digits) {
                let level_sum: u64 =
                    levels.iter().map(|level| u64::from(level.unsigned_abs())).sum();
                driven += digits as f64;
                met += digits as f64 * level_sum as f64;
            }
        }
        let cells_in_a_row = width * scheme.slices() * scheme.encoding.columns_per_slice() as usize;
        let highest = driven * cells_in_a_row as f64 * f64::from(scheme.top_level());
        Some(MeasuredActivity {
            drive: (driven / (self.full_scale as f64 * self.digits.len() as f64)) as f32,
            conductance: if highest > 0.0 { (met / highest) as f32 } else { 0.0 },
        })
    }
}
