//! What calibration found about a real graph's nodes.

use super::masks::is_masked;
use super::quantization::largest;
use crate::graph::{NodeId, Step};
use std::collections::BTreeMap;

/// The least and the greatest of some values. Each range of values that were seen includes zero.
#[derive(Debug, Clone, Default)]
pub struct Ranges(BTreeMap<RangeKey, [f32; 2]>);

/// What a range is of.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum RangeKey {
    /// A node's values.
    Tensor(NodeId),
    /// The results of one step of a map, if the step [`needs_range`].
    Step { node: NodeId, step: usize },
    /// A node's values again. It is there only if 8 bits over that range would lose the usual ones.
    Outliers(NodeId),
    /// The bounds to which a node's [fills](super::masks) are clamped.
    Fills(NodeId),
}

/// The tensors for which one range in 8 bits is not enough.
pub type Refinements = BTreeMap<NodeId, Refinement>;

/// What such a tensor gets.
#[derive(Debug, Clone, Default)]
pub struct Refinement {
    /// With 16, it has those also where crossbars read it. With 32, it is also moved in those, and
    /// its functions take arguments of that width.
    pub bits: Option<u8>,
    /// Whether its 16 bits end just past its range, and not at twice that or more.
    pub tight: bool,
    /// The range of each channel, if each is to have a scale of its own.
    pub channels: Vec<[f32; 2]>,
    /// In place of those ranges, how far from its centre each channel's integers are to reach.
    pub radii: Vec<f32>,
    /// Those centres. Empty if all are zero.
    pub centres: Vec<f32>,
    /// Each channel's standard deviation, for the layers that round narrow weights. It may be empty.
    pub deviations: Vec<f32>,
}

/// Where bits are cheap, a scale holds this many times what calibration saw.
const HEADROOM: f64 = 2.0;
/// A range of more than this many usual magnitudes leaves a usual value under four 8-bit steps.
const WIDEST_SPREAD: f64 = 64.0;

impl Ranges {
    pub fn get(&self, key: RangeKey) -> Option<[f32; 2]> {
        self.0.get(&key).copied()
    }

    pub fn of_tensor(&self, node: NodeId) -> Option<[f32; 2]> {
        self.get(RangeKey::Tensor(node))
    }

    pub fn insert(&mut self, key: RangeKey, range: [f32; 2]) {
        self.0.insert(key, range);
    }

    /// Makes the range cover `values`. A new one starts as `[0, 0]`.
    pub fn widen(&mut self, key: RangeKey, values: impl Iterator<Item = f64>) {
        let [min, max] = self.0.entry(key).or_default();
        for value in values {
            *min = min.min(value as f32);
            *max = max.max(value as f32);
        }
    }

    /// The magnitude past which a value of 16 bits or more may saturate. `None` if only zeros, or
    /// nothing, were seen.
    pub fn clip(&self, key: RangeKey) -> Option<f64> {
        let seen = largest(&self.get(key)?.map(f64::from));
        (seen > 0.0).then_some(HEADROOM * seen)
    }

    /// Adds [`RangeKey::Outliers`] for the node, if its range is far wider than its usual values.
    pub fn note_outliers(&mut self, node: NodeId, usual_magnitude: f64) {
        if let Some([min, max]) = self.of_tensor(node)
            && f64::from(max - min) > WIDEST_SPREAD * usual_magnitude
        {
            self.insert(RangeKey::Outliers(node), [min, max]);
        }
    }

    pub fn has_outliers(&self, node: NodeId) -> bool {
        self.0.contains_key(&RangeKey::Outliers(node))
    }

    pub fn iter(&self) -> impl Iterator<Item = (RangeKey, [f32; 2])> {
        self.0.iter().map(|(&key, &range)| (key, range))
    }
}

impl FromIterator<(RangeKey, [f32; 2])> for Ranges {
    fn from_iter<I: IntoIterator<Item = (RangeKey, [f32; 2])>>(ranges: I) -> Self {
        Self(ranges.into_iter().collect())
    }
}

/// Whether a step's results must be measured, since their worst case is far from the usual ones.
pub fn needs_range(step: &Step) -> bool {
    step.is_function() || step.is_product()
}

/// The squared mean of the square roots, which a few outliers hardly move. Zeros are exact in any
/// scale, and so do not count.
pub fn usual_magnitude(values: &[f64]) -> f64 {
    let counted = || values.iter().filter(|&&value| value != 0.0 && !is_masked(value));
    let roots: f64 = counted().map(|value| value.abs().sqrt()).sum();
    (roots / counted().count().max(1) as f64).powi(2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zeros_and_fills_are_no_part_of_the_usual_magnitude() {
        assert_eq!(usual_magnitude(&[1.0, -9.0, 0.0, -1e9]), 4.0);
    }
}
