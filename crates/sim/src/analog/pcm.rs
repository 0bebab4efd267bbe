//! Phase-change cells, by the statistical model and the coefficients of AIHWKit's
//! `PCMLikeNoiseModel`. A conductance here is a share of the largest.

use super::cells::Level;
use super::random::{Random, gaussian};

const LARGEST_MICROSIEMENS: f64 = 25.0;
/// From the programming pulse to the first read, which is when drift is counted from.
const FIRST_READ_SECONDS: f64 = 20.0;
const READ_SECONDS: f64 = 250e-9;

/// Cells of one age.
#[derive(Clone, Copy)]
pub struct Pcm {
    /// The logarithm of the age, counted in times to the first read.
    log_age: f64,
    /// How far 1/f noise has built up.
    noise_growth: f64,
}

/// The statistics of cells that are programmed to one conductance.
#[derive(Clone, Copy)]
pub struct TargetConductance {
    conductance: f64,
    programming_deviation: f64,
    exponent_mean: f64,
    exponent_deviation: f64,
}

impl TargetConductance {
    pub fn new(conductance: f64) -> Self {
        let microsiemens = 0.26348 + 1.9650 * conductance - 1.1731 * conductance.powi(2);
        let log = conductance.max(f64::MIN_POSITIVE).ln();
        Self {
            conductance,
            programming_deviation: microsiemens / LARGEST_MICROSIEMENS,
            exponent_mean: (0.0244 - 0.0155 * log).clamp(0.049, 0.1),
            exponent_deviation: (-0.0059 - 0.0125 * log).clamp(0.008, 0.045),
        }
    }
}

impl Pcm {
    pub fn after(seconds_since_programming: f64) -> Self {
        let age = seconds_since_programming + FIRST_READ_SECONDS;
        Self {
            log_age: (age / FIRST_READ_SECONDS).ln(),
            noise_growth: ((age + READ_SECONDS) / (2.0 * READ_SECONDS)).ln().sqrt(),
        }
    }

    /// Takes the same draws at every age, so one seed follows one chip through time.
    pub fn conductance(self, target: TargetConductance, random: &mut Random) -> Level {
        let fresh = target.conductance + target.programming_deviation * gaussian(random);
        if fresh <= 0.0 {
            return Level::steady(0.0);
        }
        let exponent = (target.exponent_mean + target.exponent_deviation * gaussian(random)).abs();
        let drifted = fresh * (-exponent * self.log_age).exp();
        let noise = (0.0088 / fresh.powf(0.65)).min(0.2) * self.noise_growth;
        Level { fresh, now: (drifted * (1.0 + noise * gaussian(random))).max(0.0) }
    }
}
