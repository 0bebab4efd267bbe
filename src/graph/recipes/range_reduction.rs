//! Narrows a range of many octaves, by multiplying small values with powers of two.
//!
//! This is a binary search for the exponent, without branches. Each stage multiplies the values
//! below a threshold by a power of two, and all others by 1, which halves the octaves that they
//! span. The factor is `clamp(threshold - value, 1, 2^k)`.

use crate::graph::{Code, Operand};

/// The range is first scaled so that its top is 2 to this power. Floats that large differ by more
/// than any factor, so the clamp gives exactly 1 or the whole factor.
pub const TOP_EXPONENT: i32 = 117;
/// The largest power of two that a clamp's register can hold.
const MAX_EXPONENT: f64 = 30.0;

/// The stages for one range.
pub struct RangeReduction {
    /// How many times a stage multiplies by its factor.
    power: i32,
    /// Of each stage's factor.
    exponents: Vec<i32>,
    /// How many octaves the result still spans.
    pub octaves: f64,
}

/// For each element, either 1 or 2 to the `exponent`.
pub struct Factor {
    pub value: Operand,
    pub exponent: i32,
}

impl RangeReduction {
    pub fn plan(power: i32, mut octaves: f64, wanted: f64) -> Self {
        let mut exponents = Vec::new();
        while octaves > wanted {
            let exponent = (octaves / 2.0 / f64::from(power)).ceil().min(MAX_EXPONENT);
            let gain = exponent * f64::from(power);
            octaves = (octaves - gain).max(gain);
            exponents.push(exponent as i32);
        }
        Self { power, exponents, octaves }
    }

    /// Raises `value` toward `top`, and shows `record` each factor that it takes.
    pub fn run(
        &self,
        code: &mut Code,
        mut value: Operand,
        top: f64,
        mut record: impl FnMut(&mut Code, Factor),
    ) -> Operand {
        for &exponent in &self.exponents {
            let shortfall = code.sub(top / 2f64.powi(exponent * self.power), &value);
            let raised = code.max(shortfall, 1.0);
            let factor = code.min(raised, 2f64.powi(exponent));
            value = (0..self.power).fold(value, |value, _| code.mul(value, &factor));
            record(code, Factor { value: factor, exponent });
        }
        value
    }
}
