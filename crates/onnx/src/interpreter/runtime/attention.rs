//! Attention and MultiHeadAttention.

use super::layers::{part, plus};
use crate::interpreter::layout::{
    by_lane, joined, positions, reals_as, reshaped, stacked, transposed,
};
use crate::interpreter::products::matmul;
use crate::interpreter::reductions::softmax;
use crate::interpreter::step::Step;
use crate::model::{NodeExt, Stored};
use pimc_base::{Result, invalid, unsupported};

/// `[batch, tokens, heads × width]` as `[batch, heads, tokens, width]`.
pub fn by_head(x: &Stored, heads: usize) -> Result<Stored> {
    let [batch, tokens, hidden] = *x.shape else { invalid!("its operands must have 3 axes") };
    Ok(transposed(&reshaped(x, vec![batch, tokens, heads, hidden / heads])?, &[0, 2, 1, 3]))
}

pub fn score_scale(step: &Step, width: usize) -> f64 {
    match step.real("scale", 0.0) {
        0.0 => (width as f64).powf(-0.5),
        scale => scale,
    }
}

pub fn projected(step: &Step) -> Result<Vec<Stored>> {
    if step.flag("past_present_share_buffer") || step.flag("do_rotary") {
        unsupported!("pimc computes it only without a shared buffer and do_rotary");
    }
    let all = plus(&matmul(step.input(0)?, step.input(1)?)?, step.filled(2))?;
    let columns = all.shape[2];
    let width = step.ints("qkv_hidden_sizes").map_or(columns / 3, |sizes| sizes[0] as usize);
    let heads = step.count("num_heads")?;
    let [queries, keys, values] = [0..width, width..2 * width, 2 * width..columns]
        .map(|range| by_head(&part(&all, 2, range)?, heads));
    let with_past = |new: Stored, half: usize| match step.filled(4) {
        Some(past) => {
            let own = reshaped(&part(past, 0, half..half + 1)?, past.shape[1..].into())?;
            joined(&[&own, &new], 2)
        }
        None => Ok(new),
    };
    let present = [with_past(keys?, 0)?, with_past(values?, 1)?];
    let cached = step.filled(4).map_or(0, |past| past.shape[3]);
    let mut results = vec![attend(step, &queries?, &present, cached, step.filled(3))?];
    if present[0].shape == present[1].shape {
        results.push(stacked(&present, 0)?);
    }
    Ok(results)
}

pub fn multi_head(step: &Step) -> Result<Vec<Stored>> {
    if step.filled(8).or(step.filled(9)).is_some() {
        unsupported!("pimc computes it only without a shared buffer");
    }
    let heads = step.count("num_heads")?;
    let mut used = 0;
    let mut operand = |role: usize| {
        // A packed input holds its own role, and those after it.
        let place = (0..=role).rfind(|&place| step.filled(place).is_some()).unwrap_or(0);
        let mut x = step.input(place)?.clone();
        match *x.shape {
            [_, _, _, _] => return Ok(x),
            [batch, tokens, heads, _, width] => {
                let own = part(&x, 3, role - place..role - place + 1)?;
                x = reshaped(&own, vec![batch, tokens, heads * width])?;
            }
            _ => {}
        }
        let bias = step.filled(3).map(|bias| part(bias, 0, used..used + x.shape[2])).transpose()?;
        used += x.shape[2];
        by_head(&plus(&x, bias.as_ref())?, heads)
    };
    let queries = operand(0)?;
    let mut with_past = |role: usize| {
        let new = operand(role)?;
        joined(&Vec::from_iter(step.filled(5 + role).into_iter().chain([&new])), 2)
    };
    let present = [with_past(1)?, with_past(2)?];
    let cached = step.filled(6).map_or(0, |past| past.shape[2]);
    let result = attend(step, &queries, &present, cached, step.filled(4))?;
    Ok([result].into_iter().chain(present).collect())
}

fn attend(
    step: &Step,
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
    let scale = score_scale(step, queries.shape[3]);
    let no_bias = Stored::from_floats(vec![], [0.0]);
    let biases = reals_as(step.filled(5).unwrap_or(&no_bias), shape)?;
    let is_causal = step.flag("unidirectional") && shape[2] > 1;
    let fill = |at: &[usize]| {
        if is_causal && at[3] > cached + at[2] {
            f32::MIN.into()
        } else if mask.is_some_and(|mask| is_padding(mask, at, shape)) {
            step.real("mask_filter_value", -1e4)
        } else {
            0.0
        }
    };
    let terms = products.reals().zip(biases).zip(positions(shape)?);
    // A fill swallows the low bits of what is added to it, which shows in a row of nothing else.
    let score = |product: f64, bias: f64, at: &[usize]| {
        product * scale + f64::from((bias + fill(at)) as f32)
    };
    let scores = products.like(terms.map(|((product, bias), at)| score(product, bias, &at)));
    let result = matmul(&scores.like(by_lane(&scores, &[3], softmax)), values)?;
    reshaped(
        &transposed(&result, &[0, 2, 1, 3]),
        vec![shape[0], shape[2], shape[1] * values.shape[3]],
    )
}

/// `at` is a sample, a head, a query and a key, among scores of this shape.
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
