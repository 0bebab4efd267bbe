//! Element types, numbered as ONNX numbers them.

use super::SmallFloat;
use crate::{Result, invalid, unsupported};
use std::ops::RangeInclusive;

/// The element type that a model declares for a tensor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DataType {
    F16,
    F32,
    F64,
    /// Only for storage: nothing computes in it, so it does not count as a float.
    Small(SmallFloat),
    Bool,
    I2,
    I4,
    I8,
    I16,
    I32,
    I64,
    U2,
    U4,
    U8,
    U16,
    U32,
    U64,
}

/// ONNX's code of `bfloat16`, which has no [`DataType`] of its own.
pub const BFLOAT16: i32 = 16;
const CODES: [(DataType, i32); 24] = [
    (DataType::F32, 1),
    (DataType::U8, 2),
    (DataType::I8, 3),
    (DataType::U16, 4),
    (DataType::I16, 5),
    (DataType::I32, 6),
    (DataType::I64, 7),
    (DataType::Bool, 9),
    (DataType::F16, 10),
    (DataType::F64, 11),
    (DataType::U32, 12),
    (DataType::U64, 13),
    (DataType::Small(SmallFloat::E4M3), 17),
    (DataType::Small(SmallFloat::E4M3UnsignedZero), 18),
    (DataType::Small(SmallFloat::E5M2), 19),
    (DataType::Small(SmallFloat::E5M2UnsignedZero), 20),
    (DataType::U4, 21),
    (DataType::I4, 22),
    (DataType::Small(SmallFloat::E2M1), 23),
    (DataType::Small(SmallFloat::E8M0), 24),
    (DataType::U2, 25),
    (DataType::I2, 26),
    (DataType::Small(SmallFloat::E2M3), 27),
    (DataType::Small(SmallFloat::E3M2), 28),
];

const UNSUPPORTED: [(&str, i32); 3] = [("STRING", 8), ("COMPLEX64", 14), ("COMPLEX128", 15)];

impl DataType {
    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32 | Self::F64)
    }

    /// `bfloat16` is read as `F32`.
    pub fn from_code(code: i64) -> Result<Self> {
        let code = i32::try_from(code).unwrap_or(0);
        match CODES.iter().find(|(_, known)| *known == code) {
            Some((kind, _)) => Ok(*kind),
            None if code == BFLOAT16 => Ok(Self::F32),
            None if code <= 0 => invalid!("its element type is missing"),
            None => {
                let named = UNSUPPORTED.iter().find(|(_, known)| *known == code);
                let name = named.map_or(code.to_string(), |(name, _)| name.to_string());
                unsupported!("the element type {name} is not supported")
            }
        }
    }

    pub fn code(self) -> i32 {
        CODES.iter().find(|(kind, _)| *kind == self).map_or(0, |(_, code)| *code)
    }

    /// Whether one takes less than a byte in a file. In memory, each has a byte of its own.
    pub fn is_packed(self) -> bool {
        self.bits() < 8
    }

    /// In a file.
    pub fn bits(self) -> usize {
        match self {
            Self::I2 | Self::U2 => 2,
            Self::I4 | Self::U4 => 4,
            Self::Small(small) => small.bits(),
            _ => 8 * self.bytes(),
        }
    }

    /// Whether it holds more than whole numbers.
    pub fn is_real(self) -> bool {
        self.integer_range().is_none()
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::Small(_) | Self::I2 | Self::U2 | Self::I4 | Self::U4 => 1,
            Self::Bool | Self::I8 | Self::U8 => 1,
            Self::F16 | Self::I16 | Self::U16 => 2,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F64 | Self::I64 | Self::U64 => 8,
        }
    }

    /// The type in which constants are folded and the host computes.
    pub fn computed(self) -> Self {
        if self == Self::F16 { Self::F32 } else { self }
    }

    pub fn integer_range(self) -> Option<RangeInclusive<i64>> {
        let spare_bits = 64 - self.bits();
        match self {
            Self::F16 | Self::F32 | Self::F64 | Self::Small(_) => None,
            Self::Bool => Some(0..=1),
            Self::I2 | Self::I4 | Self::I8 | Self::I16 | Self::I32 | Self::I64 | Self::U64 => {
                Some(i64::MIN >> spare_bits..=i64::MAX >> spare_bits)
            }
            Self::U2 | Self::U4 | Self::U8 | Self::U16 | Self::U32 => {
                Some(0..=(u64::MAX >> spare_bits) as i64)
            }
        }
    }
}
