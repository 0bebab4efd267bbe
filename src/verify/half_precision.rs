//! The chip's roundings to half precision.
//!
//! The last bit of a sum decides which way a value near a tie goes, so a right bundle may be a whole
//! step away from the model, and all that follows then differs too. So the model goes on from the
//! chip's rounded values, and each of those is held to the model's value before the rounding.

use super::compare::{Difference, difference};
use crate::frontend::{HalfCast, Model};
use crate::runner::{Runner, SampleResult};
use half::{bf16, f16};
use pimc_base::tensor::{Array, Arrays};
use pimc_base::{Error, Result};
use pimc_bundle::Probe;
use pimc_onnx::Half;
use pimc_sim::Observed;

/// The Casts whose results can be seen on the chip, with a probe for each.
#[derive(Default)]
pub struct HalfRoundings<'a> {
    casts: Vec<HalfCast<'a>>,
    pub probes: Vec<Probe>,
}

impl<'a> HalfRoundings<'a> {
    pub fn find(model: &'a Model, runner: &Runner) -> Result<Option<Self>> {
        let mut casts = model.casts_on_chip();
        if casts.is_empty() {
            return Ok(None);
        }
        let mut probes = runner.debug_info()?.tensors;
        probes.retain(|probe| casts.iter().any(|cast| cast.result == probe.name));
        casts.retain(|cast| probes.iter().any(|probe| cast.result == probe.name));
        Ok((!casts.is_empty()).then_some(Self { casts, probes }))
    }

    /// The names of the tensors before their rounding.
    pub fn operands(&self) -> Vec<String> {
        self.casts.iter().map(|cast| cast.operand.into()).collect()
    }

    /// The chip's results as numbers of their types, whose range the chip does not keep to.
    pub fn values(&self, result: &SampleResult) -> Arrays {
        let array = |(cast, seen): (&HalfCast, &Observed)| {
            let values = seen.values.iter().map(|&value| nearest(cast.half, value as f32));
            (cast.result.into(), Array::floats(seen.shape.clone(), values.collect()))
        };
        self.seen(result).map(array).collect()
    }

    /// For each result, the error that rounding does not explain. `reference` has the operands.
    pub fn differences(
        &self,
        result: &SampleResult,
        reference: &Arrays,
    ) -> Result<Vec<(&'a str, Difference)>> {
        let compare = |(cast, seen): (&HalfCast<'a>, &Observed)| {
            let operand = reference.get(cast.operand).filter(|own| own.shape == seen.shape);
            let operand = operand.ok_or_else(|| {
                let name = cast.result;
                Error::Check(format!("the bundle is not this model's: {name} has another shape"))
            })?;
            require_digits(cast, seen)?;
            let wanted = operand.to_f32();
            let pairs = seen.values.iter().zip(&*wanted);
            let found = pairs.map(|(&found, &wanted)| unrounded(cast.half, found as f32, wanted));
            let found = Array::floats(seen.shape.clone(), found.collect());
            Ok((cast.result, difference(&found, operand, |at| seen.is_computed(at))))
        };
        self.seen(result).map(compare).collect()
    }

    fn seen<'b>(
        &'b self,
        result: &'b SampleResult,
    ) -> impl Iterator<Item = (&'b HalfCast<'a>, &'b Observed)> {
        self.casts.iter().filter_map(|cast| Some((cast, result.tensors.get(cast.result)?)))
    }
}

/// The chip rounds to the type's digits wherever a magnitude is neither tiny nor huge.
fn require_digits(cast: &HalfCast, seen: &Observed) -> Result<()> {
    let range = least_normal(cast.half)..=Half::LARGEST_ROUNDED;
    let is_too_fine = |value: &f32| {
        let rounded = nearest(cast.half, *value);
        range.contains(&value.abs()) && rounded.is_finite() && rounded != *value
    };
    let Some(value) = seen.values.iter().map(|&value| value as f32).find(is_too_fine) else {
        return Ok(());
    };
    Err(Error::Check(format!(
        "the bundle differs from the model: its tensor {} holds {value:?}, which has more than the \
         {} significant bits that the model rounds it to",
        cast.result,
        cast.half.digits()
    )))
}

/// `wanted`, moved by as much as `found` is more than half a step away from it.
fn unrounded(half: Half, found: f32, wanted: f32) -> f32 {
    const EXPONENT_BITS: u32 = f32::INFINITY.to_bits();
    let rounded = nearest(half, found);
    if rounded == nearest(half, wanted) {
        return wanted;
    }
    let power_of_two = f32::from_bits(wanted.to_bits() & EXPONENT_BITS).max(least_normal(half));
    let half_step = power_of_two / (1 << half.digits()) as f32;
    rounded - (rounded - wanted).clamp(-half_step, half_step)
}

fn nearest(half: Half, value: f32) -> f32 {
    match half {
        Half::Float16 => f16::from_f32(value).into(),
        Half::BFloat16 => bf16::from_f32(value).into(),
    }
}

fn least_normal(half: Half) -> f32 {
    match half {
        Half::Float16 => f16::MIN_POSITIVE.into(),
        Half::BFloat16 => bf16::MIN_POSITIVE.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Between neighbouring 16-bit floats from 1 to 2.
    const STEP: f32 = 1.0 / 1024.0;

    #[test]
    fn a_tie_may_go_either_way() {
        let tie = 1.0 + STEP / 2.0;
        assert_eq!(unrounded(Half::Float16, 1.0, tie), tie);
        assert_eq!(unrounded(Half::Float16, 1.0 + STEP, tie), tie);
    }

    #[test]
    fn only_half_a_step_of_an_error_is_forgiven() {
        assert_eq!(unrounded(Half::Float16, 1.0 + 3.0 * STEP, 1.0), 1.0 + 2.5 * STEP);
    }
}
