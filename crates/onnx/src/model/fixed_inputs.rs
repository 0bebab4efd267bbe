//! Inputs that `--input-value` makes constants.

use super::proto::ValueInfoProto;
use super::{Onnx, Stored};
use pimc_base::tensor::{DataType, FixedInput, Input};
use pimc_base::{Result, usage};
use std::collections::BTreeMap;

/// From here on, a whole number may have been rounded on its way into an `f64`.
const FIRST_INEXACT: i64 = 1 << f64::MANTISSA_DIGITS;

/// The value of each input that `given` names.
pub fn values<'a>(
    given: &'a [(String, f64)],
    infos: &[ValueInfoProto],
) -> Result<BTreeMap<&'a str, f64>> {
    let mut values = BTreeMap::new();
    for (name, value) in given {
        if infos.iter().all(|info| info.name != *name) {
            let names = Vec::from_iter(infos.iter().map(|info| &info.name));
            usage!("--input-value names {name:?}, but the model's inputs are {names:?}");
        }
        if let Some(other) = values.insert(&**name, *value).filter(|other| other != value) {
            usage!("--input-value gives {name:?} both as {other} and as {value}");
        }
    }
    Ok(values)
}

impl Onnx {
    /// Moves these inputs to the constants.
    pub fn fix_inputs(&mut self, values: &BTreeMap<&str, f64>) -> Result<()> {
        for input in self.inputs.extract_if(.., |input| values.contains_key(&*input.name)) {
            let value = values[&*input.name];
            require_held(&input, value)?;
            let Input { name, kind, shape, .. } = input;
            self.constants.insert(name.clone(), Stored::filled(kind, shape.clone(), value));
            self.fixed_inputs.insert(name, FixedInput { value, shape });
        }
        Ok(())
    }
}

fn require_held(Input { name, kind, .. }: &Input, value: f64) -> Result<()> {
    let Some(range) = kind.integer_range() else {
        let most = match kind {
            DataType::F64 => f64::MAX,
            DataType::F16 => half::f16::MAX.into(),
            _ => f32::MAX.into(),
        };
        if !(-most..=most).contains(&value) {
            usage!("--input-value gives {name:?} as {value:e}, but its floats end at ±{most:e}");
        }
        return Ok(());
    };
    let least = if *kind == DataType::U64 { 0 } else { (1 - FIRST_INEXACT).max(*range.start()) };
    let most = (FIRST_INEXACT - 1).min(*range.end());
    if value.fract() != 0.0 || !(least as f64..=most as f64).contains(&value) {
        let held = match kind {
            DataType::Bool => "is a boolean, so give 0 or 1".into(),
            _ => format!("takes whole numbers from {least} to {most}"),
        };
        usage!("--input-value gives {name:?} as {value}, but that input {held}");
    }
    Ok(())
}
