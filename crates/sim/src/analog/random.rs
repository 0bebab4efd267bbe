//! Seeded randomness that does not depend on the order in which work is done.

use super::real::Real;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rand_pcg::Pcg64Mcg;

pub type Random = Pcg64Mcg;

/// The draws in each of the two tables of [`Noise`].
const TABLE: usize = 1 << 13;
/// How many neighbouring columns take neighbouring draws.
const WINDOW: usize = 256;

/// Each kind of fault draws from a stream of its own, so changing one leaves the others as they were.
#[derive(Clone, Copy)]
pub enum Stream {
    Variation,
    Stuck,
    Noise,
    NoiseTables,
    Pcm,
    Survey,
}

/// Names one faulty chip.
#[derive(Clone, Copy, Default)]
pub struct Draw {
    pub seed: u64,
    pub trial: usize,
    /// Each segment is written afresh, and draws its own faults.
    pub segment: usize,
}

impl Draw {
    /// A generator that depends on nothing but the draw and these coordinates.
    pub(super) fn random(self, stream: Stream, coordinates: &[usize]) -> Random {
        let key = [self.seed, self.trial as u64 ^ (self.segment as u64) << u32::BITS];
        let parts = key.into_iter().chain(coordinates.iter().map(|&at| at as u64));
        parts.fold(Random::seed_from_u64(stream as u64), |mut random, part| {
            Random::seed_from_u64(random.random::<u64>() ^ part)
        })
    }
}

pub fn gaussians(random: &mut Random) -> impl Iterator<Item = f64> {
    random.sample_iter(StandardNormal)
}

pub fn gaussian(random: &mut Random) -> f64 {
    random.sample(StandardNormal)
}

/// Gaussian noise for whole rows of sums. A fresh draw for each conversion would cost more than
/// the sum itself, so each takes the total of two stored draws, read from random places.
pub struct Noise([Vec<f32>; 2]);

impl Noise {
    pub fn new(draw: Draw) -> Self {
        Self([0, 1].map(|index| table(&mut draw.random(Stream::NoiseTables, &[index]))))
    }

    #[inline(always)]
    pub fn add<T: Real>(&self, sums: &mut [T], deviation: T, random: &mut Random) {
        for sums in sums.chunks_mut(WINDOW) {
            let first = &self.0[0][random.random_range(..TABLE)..];
            let second = &self.0[1][random.random_range(..TABLE)..];
            for ((sum, &first), &second) in sums.iter_mut().zip(first).zip(second) {
                *sum = *sum + deviation * T::from(first + second);
            }
        }
    }
}

/// Draws whose mean is exactly 0 and whose variance is exactly a half. The first come again at
/// the end, so that a window may start anywhere.
fn table(random: &mut Random) -> Vec<f32> {
    let draws = Vec::from_iter((0..TABLE).map(|_| gaussian(random)));
    let mean = draws.iter().sum::<f64>() / TABLE as f64;
    let variance = draws.iter().map(|draw| (draw - mean).powi(2)).sum::<f64>() / TABLE as f64;
    let standardize = |draw: &f64| ((draw - mean) / (2.0 * variance).sqrt()) as f32;
    draws.iter().cycle().take(TABLE + WINDOW).map(standardize).collect()
}
