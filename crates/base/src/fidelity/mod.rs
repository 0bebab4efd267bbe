//! How far rounded results are from exact ones. The quantizer tunes itself by these measures, and
//! verification judges by them.

mod channels;
mod snr;

pub use channels::{Channel, ChannelErrors};
pub use snr::Snr;

use crate::tensor::Array;

/// The signal-to-noise ratio below which a result counts as wrong: an error of a third of its spread.
pub const DEFAULT_MIN_SNR_DB: f64 = 10.0;

/// Of the constants that models add to scores to mask them (*fills*), the one nearest to zero.
pub const MASK_FILL: f64 = -1e4;
/// A fill plus a real score is at most this.
pub const MASKED_AT_MOST: f32 = MASK_FILL as f32 / 2.0;
/// Such values count as fills only if all others are this many times nearer to zero.
const FILL_GAP: f32 = 10.0;

/// The peak error is the largest but for one in this many, since a few flips say little of a tensor.
const ONE_IN: usize = 2000;
/// Errors are counted by their exponent and three more bits.
const UNCOUNTED_BITS: u32 = 20;

/// The errors of one tensor, over the samples so far.
#[derive(Clone, Default)]
pub struct Errors {
    pub whole: Snr,
    pub channels: ChannelErrors,
    /// How many errors there are of each size.
    histogram: Vec<usize>,
}

impl Errors {
    /// The two have one shape.
    pub fn add(&mut self, found: &Array, expected: &Array) {
        let found = found.to_f32();
        let values = expected.to_f32();
        let is_fill = is_fill(&values);
        let floor = values.iter().copied().filter(|&x| !is_fill(x)).fold(f32::INFINITY, f32::min);
        // A masked value is right anywhere below the real ones, and its size is no signal.
        let counted = |at: usize| match values[at] {
            fill if is_fill(fill) => (found[at] > floor).then_some((found[at], floor)),
            exact => exact.is_finite().then_some((found[at], exact)),
        };
        self.histogram.resize(1 << (31 - UNCOUNTED_BITS), 0);
        for (found, exact) in (0..values.len()).filter_map(counted) {
            self.whole.add(found, exact);
            self.histogram[((found - exact).abs().to_bits() >> UNCOUNTED_BITS) as usize] += 1;
        }
        self.channels.add(&expected.shape, counted);
    }

    /// The ratio of the value that lies furthest out to the peak error.
    pub fn peak_db(&self) -> Option<f64> {
        let mut larger = 0;
        let size = self.histogram.iter().rposition(|count| {
            larger += count;
            larger > self.whole.count() / ONE_IN
        })?;
        self.whole.peak_db(f32::from_bits((size as u32) << UNCOUNTED_BITS).into())
    }
}

/// Tells a mask's fills among these values from numbers that are only large.
pub fn is_fill(values: &[f32]) -> impl Fn(f32) -> bool + Copy + use<> {
    let nearest = values.iter().copied().filter(|&x| x <= MASKED_AT_MOST).fold(f32::MIN, f32::max);
    let others = values.iter().filter(|&&x| x > MASKED_AT_MOST).map(|x| x.abs()).reduce(f32::max);
    let are_apart = others.is_some_and(|largest| FILL_GAP * largest < -nearest);
    move |value| are_apart && value <= MASKED_AT_MOST
}
