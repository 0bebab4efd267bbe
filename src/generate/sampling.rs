//! The host's choice of a token from the scores.

use pimc_base::{Result, usage};
use rand::RngExt;
use rand_pcg::Pcg64Mcg;

/// How a token is chosen. The default takes the likeliest.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct Sampling {
    /// Divides the scores before a token is drawn. With 0 the likeliest is taken. Without one it is
    /// 1 if either limit is given, and otherwise 0.
    pub temperature: Option<f64>,
    /// Draws only among so many of the likeliest.
    pub top_k: Option<usize>,
    /// Draws only among the fewest whose probabilities come to this.
    pub top_p: Option<f64>,
}

impl Sampling {
    pub(super) fn check(&self) -> Result<()> {
        if self.temperature.is_some_and(|own| !(0.0..f64::INFINITY).contains(&own)) {
            usage!("--temperature must be a number that is zero or more");
        }
        if self.top_k == Some(0) {
            usage!("--top-k must be 1 or more");
        }
        if self.top_p.is_some_and(|own| !(own > 0.0 && own <= 1.0)) {
            usage!("--top-p must be above 0, and at most 1");
        }
        Ok(())
    }

    /// The temperature, unless the likeliest token is taken.
    pub(super) fn draws(&self) -> Option<f64> {
        let has_limits = self.top_k.is_some() || self.top_p.is_some();
        self.temperature.or(has_limits.then_some(1.0)).filter(|&own| own > 0.0)
    }

    /// Among tokens with their scores, none of which is a NaN. The first of equals is the likeliest.
    pub(super) fn choose(&self, mut scored: Vec<(i64, f32)>, random: &mut Pcg64Mcg) -> Option<i64> {
        let likelier = |a: &(i64, f32), b: &(i64, f32)| b.1.total_cmp(&a.1);
        let Some(temperature) = self.draws() else {
            return scored.into_iter().min_by(likelier).map(|(token, _)| token);
        };
        scored.sort_by(likelier);
        scored.truncate(self.top_k.unwrap_or(usize::MAX));
        let best = scored.first()?.1;
        let sums = scored.iter().scan(0.0, |sum, (_, score)| {
            *sum += libm::exp(f64::from(score - best) / temperature);
            Some(*sum)
        });
        let sums = Vec::from_iter(sums);
        let wanted = self.top_p.unwrap_or(1.0) * sums.last()?;
        let last = sums.partition_point(|&sum| sum < wanted).min(sums.len() - 1);
        let drawn = random.random::<f64>() * sums[last];
        Some(scored[sums[..last].partition_point(|&sum| sum <= drawn)].0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::SeedableRng;

    /// How often each of four tokens is drawn, whose probabilities are 0.1, 0.4, 0.3 and 0.2.
    fn shares(sampling: Sampling) -> [f64; 4] {
        let scored = Vec::from_iter((0..).zip([0.1f32, 0.4, 0.3, 0.2].map(f32::ln)));
        let mut random = Pcg64Mcg::seed_from_u64(1);
        let mut shares = [0.0; 4];
        for _ in 0..10_000 {
            shares[sampling.choose(scored.clone(), &mut random).unwrap() as usize] += 1e-4;
        }
        shares
    }

    #[test]
    fn tokens_are_drawn_as_often_as_the_settings_say() {
        let greedy = Sampling::default();
        for (sampling, wanted) in [
            (greedy, [0.0, 1.0, 0.0, 0.0]),
            (Sampling { temperature: Some(1.0), ..greedy }, [0.1, 0.4, 0.3, 0.2]),
            (Sampling { temperature: Some(0.5), ..greedy }, [0.033, 0.533, 0.3, 0.133]),
            (Sampling { top_k: Some(2), ..greedy }, [0.0, 0.571, 0.429, 0.0]),
            (Sampling { top_p: Some(0.75), ..greedy }, [0.0, 0.444, 0.333, 0.222]),
        ] {
            let found = shares(sampling);
            let is_near = |at: usize| (found[at] - wanted[at]).abs() < 0.015;
            assert!((0..4).all(is_near), "{sampling:?} gives {found:?}");
        }
    }
}
