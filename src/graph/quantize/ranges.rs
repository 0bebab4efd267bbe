//! What calibration found, in the form that a manifest keeps.

use super::affine::largest;
use super::masks::is_masked;
use crate::graph::Step;
use pimc_bundle::Refinement;
use std::collections::BTreeMap;

/// The least and the greatest value that calibration saw, by node name. Other keys add a suffix
/// to such a name.
pub type Ranges = BTreeMap<String, [f32; 2]>;

/// The tensors that get more than one 8-bit range, by node name.
pub type Refinements = BTreeMap<String, Refinement>;

/// Where bits are cheap, a scale holds this many times what calibration saw.
const HEADROOM: f64 = 2.0;
/// A range of more than this many usual magnitudes leaves a usual value under four 8-bit steps.
const WIDEST_SPREAD: f64 = 64.0;

/// The magnitude at which a value may saturate.
pub fn reach(ranges: &Ranges, key: &str) -> Option<f64> {
    let seen = largest(&ranges.get(key)?.map(f64::from));
    (seen > 0.0).then_some(HEADROOM * seen)
}

/// Whether a step's worst case says too little about its usual results.
pub fn needs_range(step: &Step) -> bool {
    step.is_function() || step.is_product()
}

pub fn step_key(node: &str, step: usize) -> String {
    format!("{node}#step{step}")
}

/// A mean of square roots, which a few outliers hardly move. Zeros are exact in any scale, and so
/// do not count.
pub fn usual_magnitude(values: &[f64]) -> f64 {
    let counted = || values.iter().filter(|&&value| value != 0.0 && !is_masked(value));
    let roots: f64 = counted().map(|value| value.abs().sqrt()).sum();
    (roots / counted().count().max(1) as f64).powi(2)
}

/// Marks a node whose usual values 8 bits would lose.
pub fn note_outliers(ranges: &mut Ranges, node: &str, usual_magnitude: f64) {
    if let Some(&[min, max]) = ranges.get(node)
        && f64::from(max - min) > WIDEST_SPREAD * usual_magnitude
    {
        ranges.insert(outlier_key(node), [min, max]);
    }
}

pub fn has_outliers(ranges: &Ranges, node: &str) -> bool {
    ranges.contains_key(&outlier_key(node))
}

fn outlier_key(node: &str) -> String {
    format!("{node}#wide")
}
