//! The weights of ONNX Runtime's MatMulNBits and MatMulBnb4: a few bits each, with a scale for
//! each block.

use pimc_base::limits::checked_elements;
use pimc_base::tensor::DataType;
use pimc_base::{Result, invalid, unsupported};
use pimc_onnx::{NodeExt, NodeProto, Stored};
use std::collections::BTreeMap;

const NBITS_ATTRIBUTES: &str = "K N accuracy_level bits block_size";
const BNB4_ATTRIBUTES: &str = "K N block_size quant_type training_mode transB";

/// The magnitudes of bitsandbytes' FP4 codes, in twelfths of a block's largest.
const FP4: [f32; 8] = [0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0];
/// The values of its NF4 codes, which are quantiles of a normal distribution.
#[rustfmt::skip]
const NF4: [f32; 16] = [
    -1.0, -0.696_192_8, -0.525_073_05, -0.394_917_5, -0.284_441_38, -0.184_773_43, -0.091_050_036, 0.0,
    0.079_580_3, 0.160_930_2, 0.246_112_3, 0.337_915_24, 0.440_709_83, 0.562_617, 0.722_956_84, 1.0,
];

/// Rows of integers of a few bits. The first in each byte has its lowest bits.
struct PackedRows<'a> {
    bytes: &'a [u8],
    row_bytes: usize,
    bits: usize,
}

struct Sizes {
    inputs: usize,
    outputs: usize,
    bits: usize,
    block: usize,
    /// How many blocks each output has.
    blocks: usize,
}

/// The node's weights as floats, with a row for each input.
pub fn matrix(node: &NodeProto, constants: &BTreeMap<String, Stored>) -> Result<Stored> {
    let Sizes { inputs, outputs, bits, block, blocks } = Sizes::of(node)?;
    let input = |place: usize| match node.input.get(place).filter(|name| !name.is_empty()) {
        Some(name) if !constants.contains_key(name) => unsupported!("it needs constant weights"),
        name => Ok(name.map(|name| &constants[name])),
    };
    let (Some(packed), Some(scales)) = (input(1)?, input(2)?) else {
        invalid!("its weights or its scales are missing");
    };
    if is_bnb4(node) {
        return bnb4_matrix(node, packed, scales);
    }
    let weights = PackedRows::of(packed, "weights", outputs, blocks * block, bits)?;
    require_elements(scales, "scales", outputs * blocks)?;
    let zeros = zero_points(input(3)?, outputs, blocks, bits)?;
    let block_of = block_indices(input(4)?, inputs, block, blocks)?;
    let weight = |index: usize| {
        let input = index / outputs;
        let output = index % outputs;
        let own = output * blocks + block_of[input];
        (weights.at(output, input) - zeros[own]) * scales.float(own)
    };
    Ok(Stored::from_floats(vec![inputs, outputs], (0..inputs * outputs).map(weight)))
}

fn is_bnb4(node: &NodeProto) -> bool {
    node.op_type == "MatMulBnb4"
}

/// MatMulBnb4's blocks run on from one row to the next, and a byte's first code has its high bits.
fn bnb4_matrix(node: &NodeProto, packed: &Stored, scales: &Stored) -> Result<Stored> {
    let Sizes { inputs, outputs, block, .. } = Sizes::of(node)?;
    if node.int("transB") == Some(0) {
        unsupported!("it needs a transB of 1");
    }
    let count = inputs * outputs;
    let codes = PackedRows::of(packed, "weights", 1, count, 4)?;
    require_elements(scales, "scales", count.div_ceil(block))?;
    let values: [f32; 16] = match node.int("quant_type") {
        Some(0) => std::array::from_fn(|code| FP4[code % 8] / if code < 8 { 12.0 } else { -12.0 }),
        Some(1) => NF4,
        _ => invalid!("its quant_type must be 0 or 1"),
    };
    let weight = |index: usize| {
        let at = index % outputs * inputs + index / outputs;
        values[codes.at(0, at ^ 1) as usize] * scales.float(at / block)
    };
    Ok(Stored::from_floats(vec![inputs, outputs], (0..count).map(weight)))
}

impl Sizes {
    fn of(node: &NodeProto) -> Result<Self> {
        let known = if is_bnb4(node) { BNB4_ATTRIBUTES } else { NBITS_ATTRIBUTES };
        let is_known = |name: &str| known.split(' ').any(|known| known == name);
        if let Some(unknown) = node.attribute.iter().find(|own| !is_known(&own.name)) {
            unsupported!("pimc does not know its attribute {:?}", unknown.name);
        }
        let size = |name, default| match node.int(name).or(default).map(u32::try_from) {
            Some(Ok(size @ 1..)) => Ok(size as usize),
            _ => invalid!("its {name} is missing, or is no usable size"),
        };
        let inputs = size("K", None)?;
        let outputs = size("N", None)?;
        let bits = size("bits", Some(4))?;
        let block = size("block_size", None)?;
        if ![2, 4, 8].contains(&bits) {
            unsupported!("its weights have {bits} bits, and must have 2, 4 or 8");
        }
        checked_elements(&[inputs, outputs])?;
        Ok(Self { inputs, outputs, bits, block, blocks: inputs.div_ceil(block) })
    }
}

impl<'a> PackedRows<'a> {
    fn of(
        stored: &'a Stored,
        what: &str,
        rows: usize,
        columns: usize,
        bits: usize,
    ) -> Result<Self> {
        if stored.kind != DataType::U8 {
            invalid!("its {what} are {:?}, and must be packed into bytes", stored.kind);
        }
        let row_bytes = (columns * bits).div_ceil(8);
        require_elements(stored, what, rows.saturating_mul(row_bytes))?;
        Ok(Self { bytes: &stored.bytes, row_bytes, bits })
    }

    fn at(&self, row: usize, column: usize) -> f32 {
        let byte = self.bytes[row * self.row_bytes + column * self.bits / 8];
        f32::from((byte >> (column * self.bits % 8)) & (u8::MAX >> (8 - self.bits)))
    }
}

/// One for each block of each output. They default to the middle of the range.
fn zero_points(
    given: Option<&Stored>,
    outputs: usize,
    blocks: usize,
    bits: usize,
) -> Result<Vec<f32>> {
    match given {
        None => Ok(vec![f32::from(1u8 << (bits - 1)); outputs * blocks]),
        Some(zeros) if zeros.kind.is_float() => {
            require_elements(zeros, "zero points", outputs * blocks)?;
            Ok(zeros.floats().collect())
        }
        Some(zeros) => {
            let rows = PackedRows::of(zeros, "zero points", outputs, blocks, bits)?;
            Ok((0..outputs * blocks).map(|own| rows.at(own / blocks, own % blocks)).collect())
        }
    }
}

/// The block whose scale each input takes.
fn block_indices(
    given: Option<&Stored>,
    inputs: usize,
    block: usize,
    blocks: usize,
) -> Result<Vec<usize>> {
    let Some(given) = given else { return Ok((0..inputs).map(|input| input / block).collect()) };
    let known = |index| usize::try_from(index).ok().filter(|&index| index < blocks);
    match given.ints().take(inputs).map(known).collect::<Option<Vec<_>>>() {
        Some(indices) if indices.len() == inputs => Ok(indices),
        _ => invalid!("its g_idx must name one of its {blocks} blocks for each of {inputs} inputs"),
    }
}

fn require_elements(stored: &Stored, what: &str, wanted: usize) -> Result<()> {
    if stored.elements() != wanted {
        invalid!("its {what} have {} elements, and its sizes need {wanted}", stored.elements());
    }
    Ok(())
}
