//! Whether an array holds values of the type that a model declares for it.

use crate::tensor::{Array, ArrayData, DataType};
use crate::{Result, usage};

/// Any type of array will do, but a cast must not change a value beyond a float's rounding.
pub fn require_type(name: &str, array: &Array, kind: DataType) -> Result<()> {
    let misfit = match (&array.data, kind.integer_range()) {
        (ArrayData::I64(values), Some(range)) => {
            values.iter().find(|value| !range.contains(value)).map(i64::to_string)
        }
        (ArrayData::F32(values), Some(range)) => {
            let is_misfit =
                |value: &&f32| value.fract() != 0.0 || !range.contains(&(**value as i64));
            values.iter().find(is_misfit).map(f32::to_string)
        }
        _ if kind == DataType::F16 => {
            // A mask's fill means the same as an infinity.
            let overflows = |value: &&f32| value.is_finite() && **value > half::f16::MAX.into();
            array.to_f32().iter().find(overflows).map(f32::to_string)
        }
        _ => None,
    };
    let Some(value) = misfit else { return Ok(()) };
    let wanted = match kind.integer_range() {
        Some(range) => format!("whole numbers from {} to {}", range.start(), range.end()),
        None => format!("16-bit floats, up to {}", half::f16::MAX),
    };
    usage!("input {name} holds {value}, but the model takes {wanted}; scale or convert the samples")
}
