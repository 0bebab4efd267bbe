//! The signal-to-noise ratio of some values.

/// Fewer values than this cannot tell an offset from a signal.
pub const FEWEST_VALUES: usize = 4;
/// Stands for no error at all, and its negative for an infinite one, since JSON has no infinity.
const BEST_DB: f64 = 200.0;

/// The signal is the exact values' variance, so an offset that they all share counts for nothing.
/// The noise is the whole error, any offset of its own included.
#[derive(Clone, Default)]
pub struct Snr {
    count: usize,
    mean: f64,
    /// The sum of the squared distances from the mean, by Welford's method.
    deviations: f64,
    error_squares: f64,
    ends: Option<[f32; 2]>,
}

impl Snr {
    pub fn add(&mut self, found: f32, exact: f32) {
        let value = f64::from(exact);
        let step = value - self.mean;
        self.count += 1;
        self.mean += step / self.count as f64;
        self.deviations += step * (value - self.mean);
        let error = if found.is_nan() { f64::INFINITY } else { (f64::from(found) - value).abs() };
        self.error_squares += error * error;
        let [min, max] = self.ends.unwrap_or([exact; 2]);
        self.ends = Some([min.min(exact), max.max(exact)]);
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// Nothing if the exact values are all zero.
    pub fn db(&self) -> Option<f64> {
        decibels(self.signal(), self.error_squares / self.count as f64)
    }

    /// The same for one error, against the value that lies furthest out.
    pub(super) fn peak_db(&self, error: f64) -> Option<f64> {
        let distances = self.ends?.map(|end| (f64::from(end) - self.offset()).abs());
        decibels(distances[0].max(distances[1]).powi(2), error.powi(2))
    }

    pub fn signal(&self) -> f64 {
        if self.has_spread() { self.deviations / self.count as f64 } else { self.mean_square() }
    }

    pub fn mean_square(&self) -> f64 {
        self.mean.powi(2) + self.deviations / self.count.max(1) as f64
    }

    /// The root mean square of the error, as a share of the exact values' own.
    pub fn relative_rms_error(&self) -> f64 {
        (self.error_squares / self.count as f64 / self.mean_square()).sqrt()
    }

    fn offset(&self) -> f64 {
        if self.has_spread() { self.mean } else { 0.0 }
    }

    fn has_spread(&self) -> bool {
        self.count >= FEWEST_VALUES && self.deviations > 0.0
    }
}

fn decibels(signal: f64, noise: f64) -> Option<f64> {
    let ratio = if noise.is_nan() { 0.0 } else { signal / noise };
    (signal > 0.0).then(|| (10.0 * libm::log10(ratio)).clamp(-BEST_DB, BEST_DB))
}
