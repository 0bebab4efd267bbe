//! The mean and the spread of each channel of a tensor, over its usual tokens.
//!
//! A few tokens, and above all the first, have values thousands of times those of the others. They
//! must fit the tensor's range, but would swamp any average. So tokens are summed in classes by their
//! power, and the classes far above the median are left out at the end.

use std::collections::BTreeMap;

/// A token is usual if its power is at most this many octaves above the median.
const USUAL_OCTAVES: i32 = 5;

/// What the tokens so far show of one tensor, by the octave of their power.
#[derive(Clone, Default)]
pub struct Moments(BTreeMap<i32, Sums>);

#[derive(Clone)]
struct Sums {
    tokens: usize,
    values: Vec<f64>,
    squares: Vec<f64>,
}

/// One channel, over the usual tokens.
#[derive(Clone, Copy)]
pub struct Usual {
    pub mean: f64,
    pub variance: f64,
}

impl Moments {
    /// `token` has a value for each channel.
    pub fn add(&mut self, token: &[f64]) {
        let power: f64 = token.iter().map(|value| value * value).sum();
        let sums = self.0.entry(libm::ilogb(power)).or_insert_with(|| Sums {
            tokens: 0,
            values: vec![0.0; token.len()],
            squares: vec![0.0; token.len()],
        });
        sums.tokens += 1;
        for ((sum, square), value) in sums.values.iter_mut().zip(&mut sums.squares).zip(token) {
            *sum += value;
            *square += value * value;
        }
    }

    /// Empty if there has been no token.
    pub fn usual(&self) -> Vec<Usual> {
        let all: usize = self.0.values().map(|sums| sums.tokens).sum();
        let mut seen = 0;
        let is_median = |(_, sums): &(&i32, &Sums)| {
            seen += sums.tokens;
            2 * seen >= all
        };
        let Some((median, middle)) = self.0.iter().find(is_median) else { return Vec::new() };
        let classes =
            || self.0.range(..=median.saturating_add(USUAL_OCTAVES)).map(|(_, sums)| sums);
        let tokens = classes().map(|sums| sums.tokens).sum::<usize>() as f64;
        let of_channel = |channel: usize| {
            let mean = classes().map(|sums| sums.values[channel]).sum::<f64>() / tokens;
            let square = classes().map(|sums| sums.squares[channel]).sum::<f64>() / tokens;
            Usual { mean, variance: (square - mean * mean).max(0.0) }
        };
        (0..middle.values.len()).map(of_channel).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_massive_token_is_no_part_of_the_moments() {
        let mut moments = Moments::default();
        [[9000.0, 0.0], [1.0, 2.0], [3.0, 2.0]].iter().for_each(|token| moments.add(token));
        let usual = Vec::from_iter(moments.usual().iter().map(|own| [own.mean, own.variance]));
        assert_eq!(usual, [[2.0, 1.0], [2.0, 0.0]]);
    }
}
