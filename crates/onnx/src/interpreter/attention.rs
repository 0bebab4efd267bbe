//! Attention, and the rotary embedding.

use super::layout::{by_lane, joined, positions, reals_as, reshaped, resized, taken, transposed};
use super::products::matmul;
use super::reductions::softmax;
use super::step::Step;
use crate::model::{NodeExt, Stored};
use pimc_base::tensor::DataType;
use pimc_base::{Result, invalid};

pub fn attention(step: &Step) -> Result<Vec<Stored>> {
    let queries = by_head(step, 0, "q_num_heads")?;
    let [keys, values] = [1, 2].map(|place| {
        let new = by_head(step, place, "kv_num_heads")?;
        joined(&Vec::from_iter(step.optional(place + 3).into_iter().chain([&new])), 2)
    });
    let keys = keys?;
    let values = values?;
    let heads = queries.shape[1];
    let shared =
        |x: &Stored| taken(x, 1, &Vec::from_iter((0..heads).map(|head| head * x.shape[1] / heads)));

    let products = matmul(&queries, &transposed(&shared(&keys)?, &[0, 1, 3, 2]))?;
    let scale = step.real("scale", (queries.shape[3] as f64).powf(-0.5));
    let raw = products.like(products.reals().map(|product| product * scale));
    let capped = match step.real("softcap", 0.0) {
        cap if cap > 0.0 => raw.like(raw.reals().map(|score| cap * (score / cap).tanh())),
        _ => raw.clone(),
    };
    let terms = capped.reals().zip(mask(step, &raw.shape)?).zip(positions(&raw.shape)?);
    let masked = raw.like(terms.map(|((score, bias), at)| {
        if is_visible(step, &at, raw.shape[2]) { score + bias } else { f64::NEG_INFINITY }
    }));
    let weights = raw.like(by_lane(&masked, &[3], |row| {
        if row.iter().all(|&x| x == f64::NEG_INFINITY) { row.fill(0.0) } else { softmax(row) }
    }));
    let mut result = matmul(&weights, &shared(&values)?)?;
    if let [batch, tokens, _] = *step.input(0)?.shape {
        result = reshaped(
            &transposed(&result, &[0, 2, 1, 3]),
            vec![batch, tokens, heads * result.shape[3]],
        )?;
    }
    let mode = step.int("qk_matmul_output_mode").unwrap_or(0).clamp(0, 3) as usize;
    Ok(vec![result, keys, values, [&raw, &capped, &masked, &weights][mode].clone()])
}

fn by_head(step: &Step, place: usize, count: &str) -> Result<Stored> {
    let x = step.input(place)?;
    match *x.shape {
        [_, _, _, _] => Ok(x.clone()),
        [batch, tokens, hidden] => {
            let heads = step.count(count)?;
            Ok(transposed(&reshaped(x, vec![batch, tokens, heads, hidden / heads])?, &[0, 2, 1, 3]))
        }
        _ => invalid!("input {place} must have 3 or 4 axes"),
    }
}

/// What the mask adds to each score.
fn mask(step: &Step, scores: &[usize]) -> Result<Vec<f64>> {
    let mut mask = step.optional(3).cloned().unwrap_or(Stored::from_floats(vec![], [0.0]));
    if mask.kind == DataType::Bool {
        mask = Stored::from_floats(mask.shape.clone(), mask.floats().map(f32::ln));
    }
    if let Some(&given) = mask.shape.last().filter(|&&given| given != 1 && given < scores[3]) {
        let last = mask.shape.len() - 1;
        let shape = resized(&mask.shape, last, scores[3] - given);
        let closed = vec![f32::NEG_INFINITY; shape.iter().product()];
        mask = joined(&[&mask, &Stored::from_floats(shape, closed)], last)?;
    }
    reals_as(&mask, scores)
}

/// `at` is a sample, a head, a query and a key.
fn is_visible(step: &Step, at: &[usize], queries: usize) -> bool {
    let length = step.filled(6).map(|lengths| lengths.int(at[0] % lengths.elements()));
    let earlier = match (step.optional(4), length) {
        (Some(past), _) => past.shape[2] as i64,
        (None, Some(length)) => length - queries as i64,
        (None, None) => 0,
    };
    let key = at[3] as i64;
    let ahead = at[3] as i64 - (at[2] as i64 + earlier);
    let within = |name, distance| step.int(name).is_none_or(|size| size < 0 || distance <= size);
    length.is_none_or(|length| key < length)
        && (ahead <= 0 || !step.flag("is_causal"))
        && within("left_window_size", -ahead)
        && within("right_window_size", ahead)
}

pub fn rotary(step: &Step) -> Result<Stored> {
    let x = step.input(0)?;
    let cosines = step.input(1)?;
    let sines = step.input(2)?;
    let heads = by_head(step, 0, "num_heads")?;
    let stated = step.int("rotary_embedding_dim").filter(|&width| width > 0);
    let half = stated.map_or(heads.shape[3], |width| width as usize) / 2;
    let mut values = Vec::from_iter(heads.reals());
    for (row, at) in positions(&heads.shape[..3])?.enumerate() {
        let token = at[0] * heads.shape[2] + at[2];
        let entry = step.optional(3).map_or(token, |ids| ids.int(token % ids.elements()) as usize);
        let row = &mut values[row * heads.shape[3]..][..heads.shape[3]];
        for pair in 0..half {
            let [first, second] = if step.flag("interleaved") {
                [2 * pair, 2 * pair + 1]
            } else {
                [pair, half + pair]
            };
            let [cos, sin] = [cosines, sines].map(|table| table.real(entry * half + pair));
            let a = row[first];
            let b = row[second];
            (row[first], row[second]) = (cos * a - sin * b, sin * a + cos * b);
        }
    }
    match x.shape.len() {
        3 => reshaped(&transposed(&heads.like(values), &[0, 2, 1, 3]), x.shape.clone()),
        _ => Ok(heads.like(values)),
    }
}
