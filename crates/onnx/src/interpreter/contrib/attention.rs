//! Attention and MultiHeadAttention.

use super::layers::{part, plus};
use crate::interpreter::arrays::{
    all_coordinates, broadcast_reals, concatenated, map_lanes, reshaped, stacked, transposed,
};
use crate::interpreter::call::{KernelCall, require_rank, require_shape, sizes};
use crate::interpreter::kernel::{Kernel, kernel_many};
use crate::interpreter::products::matmul;
use crate::interpreter::reductions::softmax;
use crate::model::{NodeExt, Stored};
use pimc_base::{Result, invalid, unsupported};

pub const KERNELS: &[Kernel] =
    &[kernel_many("Attention", projected), kernel_many("MultiHeadAttention", multi_head)];

/// `[batch, tokens, heads × width]` as `[batch, heads, tokens, width]`.
pub fn by_head(x: &Stored, heads: usize) -> Result<Stored> {
    let [batch, tokens, hidden] = *x.shape else { invalid!("its operands must have 3 axes") };
    Ok(transposed(&reshaped(x, vec![batch, tokens, heads, hidden / heads])?, &[0, 2, 1, 3]))
}

pub fn score_scale(call: &KernelCall, width: usize) -> f64 {
    match call.float_or("scale", 0.0) {
        0.0 => (width as f64).powf(-0.5),
        scale => scale,
    }
}

/// Attention, which has its input's projections within it.
fn projected(call: &KernelCall) -> Result<Vec<Stored>> {
    if call.flag("past_present_share_buffer") || call.flag("do_rotary") {
        unsupported!("pimc computes it only without a shared buffer and do_rotary");
    }
    let all = plus(&matmul(call.input(0)?, call.input(1)?)?, call.non_empty(2))?;
    let [_, _, columns] = require_rank(&all, "projected input")?;
    let stated = sizes(call.ints("qkv_hidden_sizes").unwrap_or_default().to_vec())?;
    let width = stated.first().copied().unwrap_or(columns / 3);
    let heads = call.positive("num_heads")?;
    let [queries, keys, values] = [0..width, width..2 * width, 2 * width..columns]
        .map(|range| by_head(&part(&all, 2, range)?, heads));
    let with_past = |new: Stored, half: usize| match call.non_empty(4) {
        Some(past) => {
            require_rank::<5>(past, "past")?;
            let own = reshaped(&part(past, 0, half..half + 1)?, past.shape[1..].into())?;
            concatenated(&[&own, &new], 2)
        }
        None => Ok(new),
    };
    let present = [with_past(keys?, 0)?, with_past(values?, 1)?];
    let cached = call.non_empty(4).map_or(0, |past| past.shape[3]);
    let mut results = vec![attend(call, &queries?, &present, cached, call.non_empty(3))?];
    if present[0].shape == present[1].shape {
        results.push(stacked(&present, 0)?);
    }
    Ok(results)
}

fn multi_head(call: &KernelCall) -> Result<Vec<Stored>> {
    if call.non_empty(8).or(call.non_empty(9)).is_some() {
        unsupported!("pimc computes it only without a shared buffer");
    }
    let heads = call.positive("num_heads")?;
    let mut used = 0;
    let mut operand = |role: usize| {
        // A packed input holds its own role, and those after it.
        let position =
            (0..=role).rfind(|&position| call.non_empty(position).is_some()).unwrap_or(0);
        let mut x = call.input(position)?.clone();
        match *x.shape {
            [_, _, _, _] => return Ok(x),
            [batch, tokens, heads, _, width] => {
                let own = part(&x, 3, role - position..role - position + 1)?;
                x = reshaped(&own, vec![batch, tokens, heads * width])?;
            }
            _ => {}
        }
        let [_, _, channels] = require_rank(&x, "input")?;
        let bias =
            call.non_empty(3).map(|bias| part(bias, 0, used..used + channels)).transpose()?;
        used += channels;
        by_head(&plus(&x, bias.as_ref())?, heads)
    };
    let queries = operand(0)?;
    let mut with_past = |role: usize| {
        let new = operand(role)?;
        concatenated(&Vec::from_iter(call.non_empty(5 + role).into_iter().chain([&new])), 2)
    };
    let present = [with_past(1)?, with_past(2)?];
    let cached = call.non_empty(6).map_or(0, |past| past.shape[2]);
    let result = attend(call, &queries, &present, cached, call.non_empty(4))?;
    Ok([result].into_iter().chain(present).collect())
}

fn attend(
    call: &KernelCall,
    queries: &Stored,
    [keys, values]: &[Stored; 2],
    cached: usize,
    mask: Option<&Stored>,
) -> Result<Stored> {
    if mask.is_some_and(|mask| mask.shape.len() > 3) {
        unsupported!("pimc computes it only with a mask of at most 3 axes");
    }
    let products = matmul(queries, &transposed(keys, &[0, 1, 3, 2]))?;
    let shape = &products.shape;
    if let Some(mask) = mask {
        check_mask(mask, shape)?;
    }
    let scale = score_scale(call, queries.shape[3]);
    let no_bias = Stored::from_floats(vec![], [0.0]);
    let biases = broadcast_reals(call.non_empty(5).unwrap_or(&no_bias), shape)?;
    let is_causal = call.flag("unidirectional") && shape[2] > 1;
    let fill = |at: &[usize]| {
        if is_causal && at[3] > cached + at[2] {
            f32::MIN.into()
        } else if mask.is_some_and(|mask| is_padding(mask, at, shape)) {
            call.float_or("mask_filter_value", -1e4)
        } else {
            0.0
        }
    };
    let terms = products.reals().zip(biases).zip(all_coordinates(shape)?);
    // A fill swallows the low bits of what is added to it, which shows in a row of nothing else.
    let score = |product: f64, bias: f64, at: &[usize]| {
        product * scale + f64::from((bias + fill(at)) as f32)
    };
    let scores = products.like(terms.map(|((product, bias), at)| score(product, bias, &at)));
    let result = matmul(&scores.like(map_lanes(&scores, &[3], softmax)), values)?;
    reshaped(
        &transposed(&result, &[0, 2, 1, 3]),
        vec![shape[0], shape[2], shape[1] * values.shape[3]],
    )
}

/// Checks that [`is_padding`] can read the mask for scores of this shape.
fn check_mask(mask: &Stored, scores: &[usize]) -> Result<()> {
    let samples = scores[0];
    match *mask.shape {
        [_, _, _] => require_shape(Some(mask), "mask", &[samples, scores[2], scores[3]]),
        [_, keys] if keys != scores[3] => Ok(()),
        [_, keys] => require_shape(Some(mask), "mask", &[samples, keys]),
        _ if mask.elements() < samples => invalid!("its mask needs a length for each sample"),
        _ => Ok(()),
    }
}

/// Whether the mask hides a key. `at` is a sample, a head, a query and a key, among scores of this
/// shape. A mask of one axis has the end of each sample, and may go on with their starts.
fn is_padding(mask: &Stored, at: &[usize], scores: &[usize]) -> bool {
    let sample = at[0];
    let query = at[2];
    let key = at[3];
    match *mask.shape {
        [_, queries, keys] => mask.int((sample * queries + query) * keys + key) <= 0,
        [_, keys] => keys == scores[3] && mask.int(sample * keys + key) <= 0,
        _ => {
            let has_starts = mask.elements() == 2 * scores[0];
            let start = if has_starts { mask.int(scores[0] + sample) } else { 0 };
            !(start..mask.int(sample)).contains(&(key as i64))
        }
    }
}
