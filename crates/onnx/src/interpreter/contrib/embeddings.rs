//! Look-ups by token and by position.

use super::layers::{run_stage, with_small_epsilon};
use crate::interpreter::arrays::{
    coordinates_of, offset_of, reshaped, resolve_index, take_along, with_size,
};
use crate::interpreter::call::{KernelCall, axis, require_rank, require_shape};
use crate::interpreter::elementwise::ADD;
use crate::interpreter::kernel::{Kernel, kernel, kernel_many};
use crate::interpreter::{attention, normalization};
use crate::model::{NodeExt, Stored};
use pimc_base::limits::checked_elements;
use pimc_base::tensor::DataType;
use pimc_base::{Result, invalid};

pub const KERNELS: &[Kernel] = &[
    kernel_many("EmbedLayerNormalization", embed_layer_norm),
    kernel("GatherBlockQuantized", block_quantized),
    kernel("RotaryEmbedding", rotary),
];

fn rows(table: &Stored, ids: &Stored) -> Result<Stored> {
    let [entries, _] = require_rank(table, "embedding table")?;
    let indices = ids.ints().map(|id| resolve_index(id, entries)).collect::<Result<Vec<_>>>()?;
    reshaped(&take_along(table, 0, &indices)?, [&ids.shape, &table.shape[1..]].concat())
}

/// EmbedLayerNormalization.
fn embed_layer_norm(call: &KernelCall) -> Result<Vec<Stored>> {
    let ids = call.input(0)?;
    let [batch, tokens] = *ids.shape else { invalid!("its input_ids must have 2 axes") };
    require_shape(call.non_empty(7), "mask", &ids.shape)?;
    let in_order = Stored::from_list(&Vec::from_iter(0..tokens as i64));
    let places = rows(call.input(3)?, call.non_empty(8).unwrap_or(&in_order))?;
    let mut sum = ADD.apply(&rows(call.input(2)?, ids)?, &places)?;
    if let Some(segments) = call.non_empty(1) {
        sum = ADD.apply(&sum, &rows(call.input(4)?, segments)?)?;
    }
    let inputs = [Some(&sum), call.non_empty(5), call.non_empty(6)];
    let result =
        run_stage(call, &with_small_epsilon(call), &inputs, normalization::layer)?.remove(0);
    let length = |sample: usize| {
        let is_real = |token: &usize| {
            call.non_empty(7).is_some_and(|mask| mask.int(sample * tokens + token) == 1)
        };
        (0..tokens).filter(is_real).count() as i64
    };
    Ok(vec![result, Stored::from_ints(DataType::I32, vec![batch], (0..batch).map(length)), sum])
}

/// RotaryEmbedding, which is the standard one with its inputs in another order.
fn rotary(call: &KernelCall) -> Result<Stored> {
    let x = call.input(0)?;
    let given = call.input(1)?;
    let cosines = call.input(2)?;
    let ([_, tokens, _] | [_, _, tokens, _]) = *x.shape else {
        invalid!("its input has the shape {:?}, and must have 3 or 4 axes", x.shape);
    };
    let [_, pairs] = require_rank(cosines, "cos_cache")?;
    if pairs == 0 {
        invalid!("its cos_cache is empty");
    }
    let Some(first) = call.integer(1) else { invalid!("its position_ids are empty") };
    // Anything but a matrix is the position of the first token.
    let positions = match given.shape.len() {
        2 => given.clone(),
        _ => Stored::from_list(&Vec::from_iter(
            (0..tokens as i64).map(|at| first.saturating_add(at)),
        )),
    };
    let mut node = call.node.clone();
    if let [_, _, hidden] = *x.shape
        && !call.flag("num_heads")
    {
        node = node.with_int("num_heads", (hidden / (2 * pairs)) as i64);
    }
    let inputs = [Some(x), Some(cosines), call.non_empty(3), Some(&positions)];
    run_stage(call, &node, &inputs, attention::rotary)
}

/// Numbers of which a byte may hold several, along the last axis and from its lowest bits up.
struct Packed<'a> {
    stored: &'a Stored,
    per_byte: usize,
}

impl Packed<'_> {
    fn at(&self, at: &[usize]) -> f64 {
        let last = at.len() - 1;
        let index = offset_of(&self.stored.shape, &with_size(at, last, at[last] / self.per_byte));
        if self.per_byte == 1 {
            return self.stored.real(index);
        }
        let bits = 8 / self.per_byte;
        (self.stored.int(index) >> (at[last] % self.per_byte * bits) & ((1 << bits) - 1)) as f64
    }
}

/// GatherBlockQuantized. Only the rows that it takes are made real.
fn block_quantized(call: &KernelCall) -> Result<Stored> {
    let table = call.input(0)?;
    let ids = call.input(1)?;
    let scales = call.input(2)?;
    let rank = table.shape.len();
    let gathered = axis(call.int("gather_axis").unwrap_or(0), rank)?;
    let blocked = axis(call.int("quantize_axis").unwrap_or(1), rank)?;
    let (per_byte, middle) = match call.int("bits").unwrap_or(4) {
        _ if table.kind != DataType::U8 => (1, 0.0),
        bits @ (2 | 4 | 8) => (8 / bits as usize, f64::from(1 << (bits - 1))),
        bits => invalid!("its bits are {bits}, and must be 2, 4 or 8"),
    };
    let whole = with_size(&table.shape, rank - 1, table.shape[rank - 1] * per_byte);
    let block = match call.int("block_size").unwrap_or(128) {
        0 => whole[blocked].max(1),
        size @ 1.. => size as usize,
        size => invalid!("its block_size is {size}, and must not be negative"),
    };
    let blocks = with_size(&whole, blocked, whole[blocked].div_ceil(block));
    let fits = |axis: usize| {
        scales.shape[axis] == blocks[axis] || (scales.shape[axis] == 1 && axis != blocked)
    };
    if scales.shape.len() != rank || !(0..rank).all(fits) {
        invalid!("its scales have the shape {:?}, and its blocks need {blocks:?}", scales.shape);
    }
    let zeros = call.non_empty(3).map(|stored| Packed { stored, per_byte });
    let packed_blocks = with_size(&blocks, rank - 1, blocks[rank - 1].div_ceil(per_byte));
    if let Some(Packed { stored, .. }) = zeros.as_ref().filter(|z| z.stored.shape != packed_blocks)
    {
        invalid!(
            "its zero points have the shape {:?}, and must have {packed_blocks:?}",
            stored.shape
        );
    }

    let table = Packed { stored: table, per_byte };
    let gathered_shape = with_size(&whole, gathered, ids.elements());
    let real = |index: usize| {
        let mut at = coordinates_of(&gathered_shape, index);
        // An index past the table gives zeros.
        let Ok(row) = resolve_index(ids.int(at[gathered]), whole[gathered]) else { return 0.0 };
        at[gathered] = row;
        let steps = table.at(&at);
        at[blocked] /= block;
        let zero = zeros.as_ref().map_or(middle, |zeros| zeros.at(&at));
        at.iter_mut().zip(&scales.shape).for_each(|(at, size)| *at %= size);
        (steps - zero) * scales.real(offset_of(&scales.shape, &at))
    };
    let shape = [&whole[..gathered], &ids.shape, &whole[gathered + 1..]].concat();
    Ok(Stored::from_reals(DataType::F32, shape, (0..checked_elements(&gathered_shape)?).map(real)))
}
