//! Dense constant tensors, as little-endian bytes that are usually a slice of the mapped file.

use super::proto::{PackedTensor, TensorProto};
use bytes::Bytes;
use half::{bf16, f16};
use pimc_base::tensor::{Array, ArrayData, BFLOAT16, DataType, Rounding, SmallFloat};
use pimc_base::{Error, Result, invalid};

/// A tensor whose values are known. Cloning it shares its bytes.
#[derive(Debug, Clone)]
pub struct Stored {
    /// The type of the elements.
    pub kind: DataType,
    /// The size of each axis.
    pub shape: Vec<usize>,
    /// The elements in row-major order, little-endian. One of under 8 bits has a whole byte.
    pub bytes: Bytes,
}

impl Stored {
    /// A tensor of `F32`.
    pub fn from_floats(shape: Vec<usize>, values: impl IntoIterator<Item = f32>) -> Self {
        let elements: Vec<_> = values.into_iter().map(f32::to_le_bytes).collect();
        Self { kind: DataType::F32, shape, bytes: elements.into_flattened().into() }
    }

    /// `values` are cut to the width of `kind`.
    pub fn from_ints(
        kind: DataType,
        shape: Vec<usize>,
        values: impl IntoIterator<Item = i64>,
    ) -> Self {
        let cut = |value: i64| value.to_le_bytes().into_iter().take(kind.bytes());
        Self { kind, shape, bytes: values.into_iter().flat_map(cut).collect() }
    }

    /// A list of `I64`.
    pub fn from_list(values: &[i64]) -> Self {
        Self::from_ints(DataType::I64, vec![values.len()], values.iter().copied())
    }

    /// A scalar of `I64`.
    pub fn from_int(value: i64) -> Self {
        Self::from_ints(DataType::I64, vec![], [value])
    }

    /// A boolean scalar.
    pub fn from_flag(value: bool) -> Self {
        Self::from_ints(DataType::Bool, vec![], [value.into()])
    }

    /// `F16` stands for `F32`, and integers are rounded toward zero.
    pub fn from_reals(
        kind: DataType,
        shape: Vec<usize>,
        values: impl IntoIterator<Item = f64>,
    ) -> Self {
        let values = values.into_iter();
        match kind {
            DataType::F16 | DataType::F32 => Self::from_floats(shape, values.map(|x| x as f32)),
            DataType::F64 => {
                Self { kind, shape, bytes: values.flat_map(f64::to_le_bytes).collect() }
            }
            DataType::Small(small) => Self::rounded(small, shape, values, Rounding::default()),
            DataType::Bool => Self::from_ints(kind, shape, values.map(|x| (x != 0.0).into())),
            _ => Self::from_ints(kind, shape, values.map(|x| x as i64)),
        }
    }

    /// A tensor of floats of at most 8 bits.
    pub fn rounded(
        small: SmallFloat,
        shape: Vec<usize>,
        values: impl Iterator<Item = f64>,
        rounding: Rounding,
    ) -> Self {
        let bytes = values.map(|value| small.encode(value, rounding)).collect();
        Self { kind: DataType::Small(small), shape, bytes }
    }

    /// A tensor whose elements are all `value`.
    pub fn filled(kind: DataType, shape: Vec<usize>, value: f64) -> Self {
        let count = shape.iter().product();
        Self::from_reals(kind, shape, std::iter::repeat_n(value, count))
    }

    /// The array, cast to `kind`.
    pub fn from_array(array: &Array, kind: DataType) -> Self {
        let shape = array.shape.clone();
        let given = match &array.data {
            ArrayData::F32(values) => Self::from_floats(shape, values.iter().copied()),
            ArrayData::I64(values) => Self::from_ints(DataType::I64, shape, values.iter().copied()),
        };
        given.cast(kind)
    }

    /// As `f32`s, or as `i64`s if its type is an integer.
    pub fn to_array(&self) -> Array {
        if self.kind.is_real() {
            Array::floats(self.shape.clone(), self.floats().collect())
        } else {
            Array::integers(self.shape.clone(), self.ints().collect())
        }
    }

    /// Checks `bytes` against the declared type and shape.
    pub(super) fn from_bytes(code: i32, dims: &[i64], bytes: Bytes) -> Result<Self> {
        let kind = DataType::from_code(code.into())?;
        let (shape, wanted) = declared_size(code, dims)?;
        if bytes.len() != wanted {
            invalid!(
                "it has {} bytes of data, but its shape {dims:?} needs {wanted}; \
                 export the model again",
                bytes.len()
            );
        }
        if code == BFLOAT16 {
            let widened = bytes.as_chunks().0.iter().map(|&pair| bf16::from_le_bytes(pair).into());
            return Ok(Self::from_floats(shape, widened));
        }
        if kind.is_packed() {
            let codes = (0..shape.iter().product()).map(|index| unpack(&bytes, kind.bits(), index));
            return Ok(Self { kind, bytes: codes.collect(), shape });
        }
        Ok(Self { kind, shape, bytes })
    }

    /// A tensor whose data is inside the message.
    pub fn from_proto(tensor: TensorProto) -> Result<Self> {
        let data_type = &tensor.data_type;
        let dims = &tensor.dims;
        let width = element_bytes(*data_type)?;
        let mut bytes = tensor.raw_data;
        if bytes.is_empty() {
            bytes.extend(tensor.float_data.iter().flat_map(|value| value.to_le_bytes()));
            bytes.extend(tensor.double_data.iter().flat_map(|value| value.to_le_bytes()));
            let integers = (tensor.int32_data.iter().map(|&value| value.into()))
                .chain(tensor.int64_data)
                .chain(tensor.uint64_data.iter().map(|&value| value as i64));
            bytes.extend(integers.flat_map(|value| value.to_le_bytes().into_iter().take(width)));
            // A list has a whole byte of narrower types in each entry, but only one 6-bit float.
            if DataType::from_code((*data_type).into())?.bits() == 6 {
                bytes = pack(&bytes, 6);
            }
        }
        Self::from_bytes(*data_type, dims, bytes.into())
    }

    /// The message of an initializer with this name.
    pub(super) fn to_proto(&self, name: &str) -> PackedTensor {
        PackedTensor {
            dims: self.shape.iter().map(|&size| size as i64).collect(),
            data_type: self.kind.code(),
            float_data: Vec::new(),
            name: name.into(),
            raw_data: if self.kind.is_packed() {
                pack(&self.bytes, self.kind.bits()).into()
            } else {
                self.bytes.clone()
            },
        }
    }

    /// How many elements it has.
    pub fn elements(&self) -> usize {
        self.bytes.len() / self.kind.bytes()
    }

    /// The element at this row-major offset, as an `f32`.
    #[inline]
    pub fn float(&self, index: usize) -> f32 {
        match self.kind {
            DataType::F16 => f16::from_le_bytes(self.element(index)).into(),
            DataType::F32 => f32::from_le_bytes(self.element(index)),
            DataType::F64 => f64::from_le_bytes(self.element(index)) as f32,
            DataType::Small(small) => small.decode(self.bytes[index]),
            _ => self.int(index) as f32,
        }
    }

    /// The same as an integer, rounded toward zero.
    pub fn int(&self, index: usize) -> i64 {
        match self.kind {
            DataType::F16 | DataType::F32 | DataType::F64 | DataType::Small(_) => {
                self.real(index) as i64
            }
            DataType::Bool => (self.bytes[index] != 0).into(),
            DataType::U2 => (self.bytes[index] & 3).into(),
            DataType::I2 => ((self.bytes[index] << 6) as i8 >> 6).into(),
            DataType::U4 => (self.bytes[index] & 15).into(),
            DataType::I4 => ((self.bytes[index] << 4) as i8 >> 4).into(),
            DataType::U8 => self.bytes[index].into(),
            DataType::I8 => (self.bytes[index] as i8).into(),
            DataType::I16 => i16::from_le_bytes(self.element(index)).into(),
            DataType::U16 => u16::from_le_bytes(self.element(index)).into(),
            DataType::I32 => i32::from_le_bytes(self.element(index)).into(),
            DataType::U32 => u32::from_le_bytes(self.element(index)).into(),
            DataType::I64 | DataType::U64 => i64::from_le_bytes(self.element(index)),
        }
    }

    fn element<const N: usize>(&self, index: usize) -> [u8; N] {
        self.bytes.as_chunks().0[index]
    }

    /// Every element as an `f32`.
    pub fn floats(&self) -> impl Iterator<Item = f32> {
        (0..self.elements()).map(|index| self.float(index))
    }

    /// Every element as an integer.
    pub fn ints(&self) -> impl Iterator<Item = i64> {
        (0..self.elements()).map(|index| self.int(index))
    }

    /// The element at this row-major offset, as an `f64`.
    #[inline]
    pub fn real(&self, index: usize) -> f64 {
        match self.kind {
            DataType::F64 => f64::from_le_bytes(self.element(index)),
            DataType::F16 | DataType::F32 | DataType::Small(_) => self.float(index).into(),
            DataType::U64 => self.int(index) as u64 as f64,
            _ => self.int(index) as f64,
        }
    }

    /// Every element as an `f64`.
    pub fn reals(&self) -> impl Iterator<Item = f64> {
        (0..self.elements()).map(|index| self.real(index))
    }

    /// Other values, with this type and shape.
    pub fn like(&self, values: impl IntoIterator<Item = f64>) -> Self {
        Self::from_reals(self.kind, self.shape.clone(), values)
    }

    /// As a Cast, except that `F16` stands for `F32`.
    pub fn cast(&self, kind: DataType) -> Self {
        match kind.computed() {
            kind if kind == self.kind => self.clone(),
            kind if kind.is_real() || self.kind.is_real() || kind == DataType::Bool => {
                Self::from_reals(kind, self.shape.clone(), self.reals())
            }
            kind => Self::from_ints(kind, self.shape.clone(), self.ints()),
        }
    }

    /// In the type that pimc computes it in, which is `F32` for `F16`.
    pub fn computed(&self) -> Self {
        self.cast(self.kind)
    }

    /// Cast to `F32`.
    pub fn as_f32(&self) -> Self {
        match self.kind {
            DataType::F32 => self.clone(),
            _ => Self::from_floats(self.shape.clone(), self.floats()),
        }
    }

    /// Whether no element is infinite or NaN as an `f32`.
    pub fn is_finite(&self) -> bool {
        if self.kind != DataType::F32 {
            return self.floats().all(f32::is_finite);
        }
        // Without an early exit the loop is vectorised.
        let elements = self.bytes.as_chunks().0.iter();
        elements.fold(true, |finite, &bytes| finite & f32::from_le_bytes(bytes).is_finite())
    }
}

/// One of the codes of `bits` bits that lie end to end, from the lowest bit of the first byte on.
fn unpack(bytes: &[u8], bits: usize, index: usize) -> u8 {
    let start = index * bits;
    let pair = [bytes[start / 8], bytes.get(start / 8 + 1).copied().unwrap_or(0)];
    (u16::from_le_bytes(pair) >> (start % 8)) as u8 & (u8::MAX >> (8 - bits))
}

fn pack(codes: &[u8], bits: usize) -> Vec<u8> {
    let mut bytes = vec![0; (codes.len() * bits).div_ceil(8)];
    for (index, code) in codes.iter().enumerate() {
        let start = index * bits;
        let moved = u16::from(code & (u8::MAX >> (8 - bits))) << (start % 8);
        let own = bytes[start / 8..].iter_mut().zip(moved.to_le_bytes());
        own.for_each(|(byte, part)| *byte |= part);
    }
    bytes
}

fn element_bytes(code: i32) -> Result<usize> {
    Ok(if code == BFLOAT16 { 2 } else { DataType::from_code(code.into())?.bytes() })
}

/// The shape, and the bytes that it takes in a file.
pub fn declared_size(code: i32, dims: &[i64]) -> Result<(Vec<usize>, usize)> {
    let impossible = || Error::Invalid(format!("its shape {dims:?} is impossible"));
    let shape = dims.iter().map(|&size| usize::try_from(size).map_err(|_| impossible()));
    let shape = shape.collect::<Result<Vec<_>>>()?;
    // An empty tensor's other sizes must not overflow either.
    let bound = shape.iter().try_fold(element_bytes(code)?, |n, &size| n.checked_mul(size.max(1)));
    let bytes = bound.ok_or_else(impossible)?;
    let bytes = if shape.contains(&0) { 0 } else { bytes };
    let bits = DataType::from_code(code.into())?.bits().min(8);
    Ok((shape, (bytes as u128 * bits as u128).div_ceil(8) as usize))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn narrow_integers_are_packed_from_the_low_bits_up() {
        let file = Bytes::from_static(&[0xf1, 0x08]);
        let tensor = Stored::from_bytes(DataType::I4.code(), &[3], file.clone()).unwrap();
        assert_eq!(Vec::from_iter(tensor.ints()), [1, -1, -8]);
        assert_eq!(tensor.to_proto("w").raw_data, file);
    }

    #[test]
    fn codes_of_six_bits_cross_bytes() {
        let bytes = pack(&[0b11_1111, 0, 0b10_0001], 6);
        assert_eq!(bytes, [0b0011_1111, 0b0001_0000, 0b0000_0010]);
        assert_eq!([0, 1, 2].map(|index| unpack(&bytes, 6, index)), [0b11_1111, 0, 0b10_0001]);
    }
}
