//! Attention, and the rotary embedding.

use super::arrays::{
    all_coordinates, broadcast_reals, concatenated, map_lanes, reshaped, take_along, transposed,
    with_size,
};
use super::call::{KernelCall, require_elements};
use super::kernel::{Kernel, kernel, kernel_many};
use super::products::matmul;
use super::reductions::softmax;
use crate::model::{NodeExt, Stored};
use pimc_base::tensor::DataType;
use pimc_base::{Result, invalid};

pub const KERNELS: &[Kernel] =
    &[kernel("RotaryEmbedding", rotary), kernel_many("Attention", attention)];

fn attention(call: &KernelCall) -> Result<Vec<Stored>> {
    let queries = by_head(call, 0, "q_num_heads")?;
    let with_past = |new: usize, past: usize| {
        let new = by_head(call, new, "kv_num_heads")?;
        concatenated(&Vec::from_iter(call.optional(past).into_iter().chain([&new])), 2)
    };
    let keys = with_past(1, 4)?;
    let values = with_past(2, 5)?;
    let heads = queries.shape[1];
    if keys.shape[1] == 0 || values.shape[1] == 0 {
        invalid!("its keys and its values need at least one head");
    }
    // Each key and value head serves an equal share of the query heads.
    let shared = |x: &Stored| {
        take_along(x, 1, &Vec::from_iter((0..heads).map(|head| head * x.shape[1] / heads)))
    };

    let products = matmul(&queries, &transposed(&shared(&keys)?, &[0, 1, 3, 2]))?;
    let scale = call.float_or("scale", (queries.shape[3] as f64).powf(-0.5));
    let raw = products.like(products.reals().map(|product| product * scale));
    let capped = match call.float_or("softcap", 0.0) {
        cap if cap > 0.0 => raw.like(raw.reals().map(|score| cap * (score / cap).tanh())),
        _ => raw.clone(),
    };
    let terms = capped.reals().zip(mask(call, &raw.shape)?).zip(all_coordinates(&raw.shape)?);
    let masked = raw.like(terms.map(|((score, bias), at)| {
        if is_visible(call, &at, raw.shape[2]) { score + bias } else { f64::NEG_INFINITY }
    }));
    let weights = raw.like(map_lanes(&masked, &[3], |row| {
        if row.iter().all(|&x| x == f64::NEG_INFINITY) { row.fill(0.0) } else { softmax(row) }
    }));
    let mut result = matmul(&weights, &shared(&values)?)?;
    if let [batch, tokens, _] = *call.input(0)?.shape {
        result = reshaped(
            &transposed(&result, &[0, 2, 1, 3]),
            vec![batch, tokens, heads * result.shape[3]],
        )?;
    }
    let mode = call.int("qk_matmul_output_mode").unwrap_or(0).clamp(0, 3) as usize;
    Ok(vec![result, keys, values, [&raw, &capped, &masked, &weights][mode].clone()])
}

fn by_head(call: &KernelCall, position: usize, count: &str) -> Result<Stored> {
    let x = call.input(position)?;
    match *x.shape {
        [_, _, _, _] => Ok(x.clone()),
        [batch, tokens, hidden] => {
            let heads = call.positive(count)?;
            Ok(transposed(&reshaped(x, vec![batch, tokens, heads, hidden / heads])?, &[0, 2, 1, 3]))
        }
        _ => invalid!("input {position} must have 3 or 4 axes"),
    }
}

/// What the mask adds to each score.
fn mask(call: &KernelCall, scores: &[usize]) -> Result<Vec<f64>> {
    let mut mask = call.optional(3).cloned().unwrap_or(Stored::from_floats(vec![], [0.0]));
    if mask.kind == DataType::Bool {
        mask = Stored::from_floats(mask.shape.clone(), mask.floats().map(f32::ln));
    }
    if let Some(&given) = mask.shape.last().filter(|&&given| given != 1 && given < scores[3]) {
        let last = mask.shape.len() - 1;
        let shape = with_size(&mask.shape, last, scores[3] - given);
        let closed = vec![f32::NEG_INFINITY; shape.iter().product()];
        mask = concatenated(&[&mask, &Stored::from_floats(shape, closed)], last)?;
    }
    broadcast_reals(&mask, scores)
}

/// `at` is a sample, a head, a query and a key.
fn is_visible(call: &KernelCall, at: &[usize], queries: usize) -> bool {
    let length = call.non_empty(6).map(|lengths| lengths.int(at[0] % lengths.elements()));
    // Far past any real length, and no sum below overflows.
    let length = length.map(|length| length.clamp(0, i32::MAX.into()));
    let earlier = match (call.optional(4), length) {
        (Some(past), _) => past.shape[2] as i64,
        (None, Some(length)) => length - queries as i64,
        (None, None) => 0,
    };
    let key = at[3] as i64;
    let ahead = at[3] as i64 - (at[2] as i64 + earlier);
    let within = |name, distance| call.int(name).is_none_or(|size| size < 0 || distance <= size);
    length.is_none_or(|length| key < length)
        && (ahead <= 0 || !call.flag("is_causal"))
        && within("left_window_size", -ahead)
        && within("right_window_size", ahead)
}

pub fn rotary(call: &KernelCall) -> Result<Stored> {
    let x = call.input(0)?;
    let cosines = call.input(1)?;
    let sines = call.input(2)?;
    let heads = by_head(call, 0, "num_heads")?;
    let stated = call.int("rotary_embedding_dim").filter(|&width| width > 0);
    let half = stated.map_or(heads.shape[3], |width| width as usize) / 2;
    if 2 * half > heads.shape[3] {
        invalid!("it turns {} channels, but its heads have {}", 2 * half, heads.shape[3]);
    }
    require_elements(Some(sines), "sin_cache", cosines.elements())?;
    let entries = cosines.elements().checked_div(half).unwrap_or(usize::MAX);
    let mut values = Vec::from_iter(heads.reals());
    for (row, at) in all_coordinates(&heads.shape[..3])?.enumerate() {
        let token = at[0] * heads.shape[2] + at[2];
        let id = call.non_empty(3).map_or(token as i64, |ids| ids.int(token % ids.elements()));
        let entry = id as usize;
        if entry >= entries {
            invalid!("position {id} is outside its tables of {entries} positions");
        }
        let row = &mut values[row * heads.shape[3]..][..heads.shape[3]];
        for pair in 0..half {
            let [first, second] = if call.flag("interleaved") {
                [2 * pair, 2 * pair + 1]
            } else {
                [pair, half + pair]
            };
            let [cos, sin] = [cosines, sines].map(|table| table.real(entry * half + pair));
            let a = row[first];
            let b = row[second];
            row[first] = cos * a - sin * b;
            row[second] = sin * a + cos * b;
        }
    }
    match x.shape.len() {
        3 => reshaped(&transposed(&heads.like(values), &[0, 2, 1, 3]), x.shape.clone()),
        _ => Ok(heads.like(values)),
    }
}
