//! What calibration found, in the form that a manifest keeps: by the names of nodes.
//!
//! A model is always quantized from this form, so that a bundle's integers can be made again from
//! its manifest alone.

use crate::graph::quantize::{InputLimits, RangeKey, Ranges, Refinement, Refinements};
use crate::graph::{Graph, NodeId, Op};
use std::collections::BTreeMap;

/// All that calibration decided and measured.
#[derive(Debug, Clone, Default)]
pub struct Calibrated {
    pub ranges: StoredRanges,
    /// Whether they come from noise. If there are none yet, they are to.
    pub is_nominal: bool,
    pub refinements: BTreeMap<String, pimc_bundle::Refinement>,
    /// For each output of the chip, on the calibration samples.
    pub snr_db: BTreeMap<String, f64>,
    pub input_limits: InputLimits,
    /// The rows whose narrow weights share a scale, or 0 for all. `None` until that is decided.
    pub weight_group: Option<u32>,
}

/// By the text of each [`RangeKey`], which for a node's own range is its name.
pub type StoredRanges = BTreeMap<String, [f32; 2]>;

impl Calibrated {
    pub(super) fn of_ranges(real: &Graph, ranges: &Ranges) -> Self {
        let ranges = ranges.iter().map(|(key, range)| (text(real, key), range)).collect();
        Self { ranges, ..Self::default() }
    }

    /// A name may hold any character, so keys are not parsed. Each possible one is looked up.
    pub(super) fn ranges_for(&self, real: &Graph) -> Ranges {
        let keys = real.order().into_iter().flat_map(|node| keys_of(real, node));
        keys.filter_map(|key| Some((key, *self.ranges.get(&text(real, key))?))).collect()
    }

    /// For the same model in other shapes. That may re-index a tensor where this did not, and each
    /// such gather gets the ranges of what it reads.
    pub(super) fn extended_to(&self, real: &Graph) -> Self {
        let mut extended = self.clone();
        for node in real.order() {
            let (Op::Gather(_), &[operand]) = (&real[node].op, &*real.operands(node)) else {
                continue;
            };
            if extended.ranges.contains_key(&real[node].name) {
                continue;
            }
            for key in [RangeKey::Tensor, RangeKey::Outliers] {
                let range = extended.ranges.get(&text(real, key(operand))).copied();
                extended.ranges.extend(range.map(|range| (text(real, key(node)), range)));
            }
        }
        extended
    }

    /// Whether `earlier` has ranges, and this has each of them.
    pub(super) fn has_ranges_of(&self, earlier: &Self) -> bool {
        !earlier.ranges.is_empty()
            && earlier.ranges.iter().all(|(key, range)| self.ranges.get(key) == Some(range))
    }

    pub(super) fn set_refinements(&mut self, real: &Graph, refinements: &Refinements) {
        let stored = |(&node, refinement): (&NodeId, &Refinement)| {
            let Refinement { bits, tight, channels, radii, centres, deviations } =
                refinement.clone();
            let own = pimc_bundle::Refinement { bits, tight, channels, radii, centres, deviations };
            (real[node].name.clone(), own)
        };
        self.refinements = refinements.iter().map(stored).collect();
    }

    pub(super) fn refinements_for(&self, real: &Graph) -> Refinements {
        let of_node = |node: NodeId| {
            let pimc_bundle::Refinement { bits, tight, channels, radii, centres, deviations } =
                self.refinements.get(&real[node].name)?.clone();
            Some((node, Refinement { bits, tight, channels, radii, centres, deviations }))
        };
        real.order().into_iter().filter_map(of_node).collect()
    }
}

/// Stored bundles have these texts, so they cannot change.
fn text(real: &Graph, key: RangeKey) -> String {
    match key {
        RangeKey::Tensor(node) => real[node].name.clone(),
        RangeKey::Step { node, step } => format!("{}#step{step}", real[node].name),
        RangeKey::Outliers(node) => format!("{}#wide", real[node].name),
        RangeKey::Fills(node) => format!("{}.fill", real[node].name),
    }
}

fn keys_of(real: &Graph, node: NodeId) -> impl Iterator<Item = RangeKey> {
    let steps = if let Op::Map(expr) = &real[node].op { expr.steps.len() } else { 0 };
    let of_steps = (0..steps).map(move |step| RangeKey::Step { node, step });
    [RangeKey::Tensor(node), RangeKey::Outliers(node), RangeKey::Fills(node)]
        .into_iter()
        .chain(of_steps)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_key_has_its_stored_text_and_comes_back() {
        let mut graph = Graph::default();
        let x = graph.test_input(1);
        let node = graph.test_map([x], |code, [x]| code.mul(&x, &x));
        graph[node].name = "a#step7".into();
        let keys = [
            RangeKey::Tensor(node),
            RangeKey::Step { node, step: 0 },
            RangeKey::Outliers(node),
            RangeKey::Fills(node),
        ];
        let ranges =
            Vec::from_iter(keys.into_iter().zip([1.0, 2.0, 3.0, 4.0].map(|max| [0.0, max])));
        let stored = Calibrated::of_ranges(&graph, &ranges.iter().copied().collect());
        let texts = Vec::from_iter(stored.ranges.keys());
        assert_eq!(texts, ["a#step7", "a#step7#step0", "a#step7#wide", "a#step7.fill"]);
        assert_eq!(Vec::from_iter(stored.ranges_for(&graph).iter()), ranges);
    }
}
