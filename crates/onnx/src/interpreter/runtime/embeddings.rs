//! Look-ups by token and by position.

use super::layers::{stage, with_small_epsilon};
use crate::interpreter::elementwise::ADD;
use crate::interpreter::layout::{flat, position, reshaped, resized, taken, wrapped};
use crate::interpreter::step::{Step, axis};
use crate::interpreter::{attention, normalization};
use crate::model::{NodeExt, Stored};
use pimc_base::limits::checked_elements;
use pimc_base::tensor::DataType;
use pimc_base::{Result, invalid};

fn rows(table: &Stored, ids: &Stored) -> Result<Stored> {
    let indices = ids.ints().map(|id| wrapped(id, table.shape[0])).collect::<Result<Vec<_>>>()?;
    reshaped(&taken(table, 0, &indices)?, [&ids.shape, &table.shape[1..]].concat())
}

/// EmbedLayerNormalization.
pub fn normalised(step: &Step) -> Result<Vec<Stored>> {
    let ids = step.input(0)?;
    let [batch, tokens] = *ids.shape else { invalid!("its input_ids must have 2 axes") };
    let in_order = Stored::from_list(&Vec::from_iter(0..tokens as i64));
    let places = rows(step.input(3)?, step.filled(8).unwrap_or(&in_order))?;
    let mut sum = ADD.apply(&rows(step.input(2)?, ids)?, &places)?;
    if let Some(segments) = step.filled(1) {
        sum = ADD.apply(&sum, &rows(step.input(4)?, segments)?)?;
    }
    let inputs = [Some(&sum), step.filled(5), step.filled(6)];
    let result = stage(step, &with_small_epsilon(step), &inputs, normalization::layer)?.remove(0);
    let length = |sample: usize| {
        let is_real = |token: &usize| {
            step.filled(7).is_some_and(|mask| mask.int(sample * tokens + token) == 1)
        };
        (0..tokens).filter(is_real).count() as i64
    };
    Ok(vec![result, Stored::from_ints(DataType::I32, vec![batch], (0..batch).map(length)), sum])
}

/// RotaryEmbedding, which is the standard one with its inputs in another order.
pub fn rotary(step: &Step) -> Result<Stored> {
    let x = step.input(0)?;
    let given = step.input(1)?;
    let cosines = step.input(2)?;
    let tokens = x.shape[x.shape.len() - 2] as i64;
    let positions = match given.shape.len() {
        2 => given.clone(),
        _ => Stored::from_list(&Vec::from_iter((0..tokens).map(|token| given.int(0) + token))),
    };
    let mut node = step.node.clone();
    if let ([_, _, hidden], false) = (&*x.shape, step.flag("num_heads")) {
        node = node.with_int("num_heads", (hidden / (2 * cosines.shape[1])) as i64);
    }
    let inputs = [Some(x), Some(cosines), step.filled(3), Some(&positions)];
    stage(step, &node, &inputs, attention::rotary)
}

/// Numbers of which a byte may hold several, along the last axis and from its lowest bits up.
struct Packed<'a> {
    stored: &'a Stored,
    per_byte: usize,
}

impl Packed<'_> {
    fn at(&self, at: &[usize]) -> f64 {
        let last = at.len() - 1;
        let index = flat(&self.stored.shape, &resized(at, last, at[last] / self.per_byte));
        if self.per_byte == 1 {
            return self.stored.real(index);
        }
        let bits = 8 / self.per_byte;
        (self.stored.int(index) >> (at[last] % self.per_byte * bits) & ((1 << bits) - 1)) as f64
    }
}

/// GatherBlockQuantized. Only the rows that it takes are made real.
pub fn block_quantized(step: &Step) -> Result<Stored> {
    let table = step.input(0)?;
    let ids = step.input(1)?;
    let scales = step.input(2)?;
    let rank = table.shape.len();
    let gathered = axis(step.int("gather_axis").unwrap_or(0), rank)?;
    let blocked = axis(step.int("quantize_axis").unwrap_or(1), rank)?;
    let (per_byte, middle) = match step.int("bits").unwrap_or(4) {
        _ if table.kind != DataType::U8 => (1, 0.0),
        bits @ (2 | 4 | 8) => (8 / bits as usize, f64::from(1 << (bits - 1))),
        bits => invalid!("its bits are {bits}, and must be 2, 4 or 8"),
    };
    let whole = resized(&table.shape, rank - 1, table.shape[rank - 1] * per_byte);
    let block = match step.int("block_size").unwrap_or(128) {
        0 => whole[blocked].max(1),
        size @ 1.. => size as usize,
        size => invalid!("its block_size is {size}, and must not be negative"),
    };
    let blocks = resized(&whole, blocked, whole[blocked].div_ceil(block));
    let fits = |axis: usize| {
        scales.shape[axis] == blocks[axis] || (scales.shape[axis] == 1 && axis != blocked)
    };
    if scales.shape.len() != rank || !(0..rank).all(fits) {
        invalid!("its scales have the shape {:?}, and its blocks need {blocks:?}", scales.shape);
    }
    let zeros = step.filled(3).map(|stored| Packed { stored, per_byte });
    let packed_blocks = resized(&blocks, rank - 1, blocks[rank - 1].div_ceil(per_byte));
    if let Some(Packed { stored, .. }) = zeros.as_ref().filter(|z| z.stored.shape != packed_blocks)
    {
        invalid!(
            "its zero points have the shape {:?}, and must have {packed_blocks:?}",
            stored.shape
        );
    }

    let table = Packed { stored: table, per_byte };
    let picked = resized(&whole, gathered, ids.elements());
    let real = |index: usize| {
        let mut at = position(&picked, index);
        // An index past the table gives zeros.
        let Ok(row) = wrapped(ids.int(at[gathered]), whole[gathered]) else { return 0.0 };
        at[gathered] = row;
        let steps = table.at(&at);
        at[blocked] /= block;
        let zero = zeros.as_ref().map_or(middle, |zeros| zeros.at(&at));
        at.iter_mut().zip(&scales.shape).for_each(|(at, size)| *at %= size);
        (steps - zero) * scales.real(flat(&scales.shape, &at))
    };
    let shape = [&whole[..gathered], &ids.shape, &whole[gathered + 1..]].concat();
    Ok(Stored::from_reals(DataType::F32, shape, (0..checked_elements(&picked)?).map(real)))
}
