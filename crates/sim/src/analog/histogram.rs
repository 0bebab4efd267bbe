//! The sums that one converter meets, and the step that serves them best.

/// Magnitudes below this have a bin each. From there on, each octave has half as many bins.
const EXACT: usize = 256;
const BINS_PER_OCTAVE: usize = EXACT / 2;
/// The ratio of one candidate step to the next.
const STEP_RATIO: f64 = 1.04;

/// How much weight each magnitude has. Integers, so that the order of adding does not matter.
#[derive(Clone, Default)]
pub struct Histogram(Vec<u128>);

struct Bin {
    magnitude: f64,
    weight: f64,
}

impl Histogram {
    /// `sums` are whole numbers.
    pub fn add(&mut self, sums: &[f64], weight: u64) {
        for &sum in sums {
            // Converting to a signed integer is one instruction.
            let magnitude = (sum as i64).unsigned_abs();
            let bin = if magnitude < EXACT as u64 { magnitude as usize } else { bin_of(magnitude) };
            if bin >= self.0.len() {
                self.0.resize(bin + 1, 0);
            }
            self.0[bin] += u128::from(weight);
        }
    }

    /// The step with the least squared error, which weighs rounding against clipping. It is at
    /// least 1, where no sum within the range is rounded.
    pub fn best_step(&self, highest_code: f64) -> f32 {
        let bin = |(bin, &weight)| Bin { magnitude: middle_of(bin), weight: weight as f64 };
        let bins = Vec::from_iter(self.0.iter().enumerate().map(bin).filter(|b| b.weight > 0.0));
        let spanning = bins.last().map_or(0.0, |bin| bin.magnitude) / highest_code;
        let error = |step: f64| -> f64 {
            bins.iter()
                .map(|bin| bin.weight * squared_error(bin.magnitude, step, highest_code))
                .sum()
        };
        let steps = std::iter::successors(Some(1.0), |&step| {
            (step < spanning).then_some(step * STEP_RATIO)
        });
        let best = steps.map(|step| (error(step), step)).min_by(|a, b| a.0.total_cmp(&b.0));
        best.map_or(1.0, |(_, step)| step as f32)
    }
}

fn bin_of(magnitude: u64) -> usize {
    let dropped_bits = (magnitude | 1).ilog2().saturating_sub(BINS_PER_OCTAVE.ilog2());
    dropped_bits as usize * BINS_PER_OCTAVE + (magnitude >> dropped_bits) as usize
}

fn middle_of(bin: usize) -> f64 {
    let dropped_bits = (bin / BINS_PER_OCTAVE).saturating_sub(1);
    let kept = bin - dropped_bits * BINS_PER_OCTAVE;
    let width = (1u64 << dropped_bits) as f64;
    kept as f64 * width + (width - 1.0) / 2.0
}

fn squared_error(magnitude: f64, step: f64, highest_code: f64) -> f64 {
    let code = (magnitude / step).round();
    if magnitude < EXACT as f64 || code > highest_code || code == 0.0 {
        (magnitude - code.min(highest_code) * step).powi(2)
    } else {
        // The bin's sums may lie anywhere between two codes.
        (step * step - 1.0) / 12.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bin_stands_for_its_magnitudes_within_half_a_percent() {
        for magnitude in (0..5000).chain([1 << 20, 123_456_789]) {
            let error = (middle_of(bin_of(magnitude)) - magnitude as f64).abs();
            let allowed = if magnitude < EXACT as u64 { 0.0 } else { magnitude as f64 / 200.0 };
            assert!(error <= allowed, "{magnitude}");
        }
    }

    #[test]
    fn a_rare_outlier_is_clipped_and_a_common_one_is_not() {
        let step = |weight_of_outlier| {
            let mut histogram = Histogram::default();
            histogram.add(&[1.0, 2.0, 3.0, 5.0, 7.0], 1_000_000);
            histogram.add(&[70.0], weight_of_outlier);
            histogram.best_step(7.0)
        };
        assert_eq!(step(1), 1.0);
        assert!((9.5..10.5).contains(&step(1_000_000_000)));
    }
}
