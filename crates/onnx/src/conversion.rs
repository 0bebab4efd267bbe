//! `QuantizeLinear` and `DequantizeLinear` on known values.

use crate::model::{NodeExt, NodeProto, Stored};
use pimc_base::tensor::DataType;
use pimc_base::{Result, invalid};

/// The operator that makes integers of reals.
pub const QUANTIZE: &str = "QuantizeLinear";
/// The operator that makes reals of integers.
pub const DEQUANTIZE: &str = "DequantizeLinear";

/// Whether the node is one of the two.
pub fn is_conversion(node: &NodeProto) -> bool {
    node.is(QUANTIZE) || node.is(DEQUANTIZE)
}

/// The type of the node's result, given that of its zero point if it has one.
pub fn result_kind(node: &NodeProto, zero_point: Option<DataType>) -> Result<DataType> {
    match (zero_point, node.int("output_dtype")) {
        _ if node.is(DEQUANTIZE) => Ok(DataType::F32),
        (Some(kind), _) => Ok(kind),
        (None, None | Some(0)) => Ok(DataType::U8),
        (None, Some(code)) => DataType::from_code(code),
    }
}

/// The least and the greatest integer of a quantized type.
pub fn limits(kind: DataType) -> Result<[i64; 2]> {
    match kind.integer_range().filter(|_| kind != DataType::Bool && kind.bytes() <= 4) {
        Some(range) => Ok([*range.start(), *range.end()]),
        None => invalid!("{kind:?} is not a type to quantize to"),
    }
}

/// Computes the node. Its scales may be one for all elements, one for each index of an axis, or one
/// for each block along an axis.
pub fn convert(
    node: &NodeProto,
    data: &Stored,
    scale: &Stored,
    zero: Option<&Stored>,
) -> Result<Stored> {
    if zero.is_some_and(|zero| zero.elements() != scale.elements() && zero.elements() != 1) {
        invalid!("its scales and its zero points differ in number");
    }
    if !scale.is_finite() || (node.is(QUANTIZE) && scale.floats().any(|scale| scale == 0.0)) {
        invalid!("its scale is zero, infinite or NaN");
    }
    let granularity = Granularity::of(node, &data.shape, scale)?;
    let parameters = |index: usize| {
        let channel = granularity.scale_of(index);
        (scale.float(channel), zero.map_or(0, |zero| zero.int(channel % zero.elements())))
    };
    let shape = data.shape.clone();
    let indices = 0..data.elements();
    let zero_at =
        |index| zero.map_or(0.0, |zero| zero.float(granularity.scale_of(index) % zero.elements()));
    if node.is(DEQUANTIZE) && matches!(data.kind, DataType::Small(_)) {
        let real = |index| (data.float(index) - zero_at(index)) * parameters(index).0;
        return Ok(Stored::from_floats(shape, indices.map(real)));
    }
    if node.is(DEQUANTIZE) {
        let real = |index| {
            let (scale, zero) = parameters(index);
            data.int(index).saturating_sub(zero) as f32 * scale
        };
        return Ok(Stored::from_floats(shape, indices.map(real)));
    }
    let kind = result_kind(node, zero.map(|zero| zero.kind))?;
    if let DataType::Small(small) = kind {
        let steps = |index| f64::from(data.float(index) / parameters(index).0 + zero_at(index));
        return Ok(Stored::rounded(small, shape, indices.map(steps), crate::model::rounding(node)));
    }
    let [min, max] = limits(kind)?;
    let integer = |index| {
        let (scale, zero) = parameters(index);
        ((data.float(index) / scale).round_ties_even() as i64).saturating_add(zero).clamp(min, max)
    };
    Ok(Stored::from_ints(kind, shape, indices.map(integer)))
}

/// Which elements share a scale.
enum Granularity {
    /// One for each index of an axis, after which come `inner` elements.
    Axis { size: usize, inner: usize },
    /// One for each `block` indices of such an axis, and for each index of every other.
    Blocks { size: usize, inner: usize, block: usize },
}

impl Granularity {
    fn of(node: &NodeProto, shape: &[usize], scale: &Stored) -> Result<Self> {
        let scales = scale.elements();
        let axis = node.int("axis").unwrap_or(1);
        if scales == 1 {
            return Ok(Self::Axis { size: 1, inner: 1 });
        }
        let position =
            usize::try_from(if axis < 0 { axis + shape.len() as i64 } else { axis }).ok();
        let Some(position) = position.filter(|&position| position < shape.len()) else {
            invalid!("axis {axis} does not exist in the shape {shape:?}");
        };
        let size = shape[position];
        let inner = shape[position + 1..].iter().product();
        match usize::try_from(node.int("block_size").unwrap_or(0)) {
            Ok(0) if size == scales => Ok(Self::Axis { size, inner }),
            Ok(0) => {
                invalid!("its {scales} scales do not match axis {axis} of the shape {shape:?}")
            }
            Ok(block) => {
                let wanted =
                    [&shape[..position], &[size.div_ceil(block)], &shape[position + 1..]].concat();
                if scale.shape != wanted {
                    invalid!(
                        "its scales have the shape {:?}, and blocks of {block} need {wanted:?}",
                        scale.shape
                    );
                }
                Ok(Self::Blocks { size, inner, block })
            }
            Err(_) => invalid!("its block_size is negative"),
        }
    }

    fn scale_of(&self, index: usize) -> usize {
        match *self {
            Self::Axis { size, inner } => index / inner % size,
            Self::Blocks { size, inner, block } => {
                let outer = index / inner / size;
                let along = index / inner % size;
                (outer * size.div_ceil(block) + along / block) * inner + index % inner
            }
        }
    }
}
