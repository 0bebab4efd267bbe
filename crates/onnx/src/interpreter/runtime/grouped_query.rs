//! GroupQueryAttention, one query at a time.

use super::attention::{by_head, score_scale};
use super::layers::{part, stage};
use crate::interpreter::attention::rotary;
use crate::interpreter::layout::{flat, positions, resized};
use crate::interpreter::reductions::softmax;
use crate::interpreter::step::Step;
use crate::model::{NodeExt, NodeProto, SLIDING_CACHE, Stored};
use pimc_base::limits::checked_elements;
use pimc_base::tensor::DataType;
use pimc_base::{Result, invalid, unsupported};

/// One sample's tokens.
struct Sequence {
    /// How many there are, and how many came before this run.
    count: usize,
    earlier: usize,
    /// The place in the cache of the first.
    start: usize,
}

pub fn attention(step: &Step) -> Result<Vec<Stored>> {
    if step.flag("sliding_window_cache")
        || (12..step.inputs.len()).any(|at| step.filled(at).is_some())
    {
        unsupported!("pimc computes it only with a plain cache, and no inputs after head_sink");
    }
    let [mut queries, mut keys, values] = operands(step)?;
    let tokens = queries.shape[2];
    let cached = step.filled(3).map_or(0, |past| past.shape[2]);
    let total = step.input(6)?.int(0).max(tokens as i64) as usize;
    let mut length = total.max(cached);
    let slides = step.flag(SLIDING_CACHE) && length > cached;
    if slides {
        length = cached + tokens;
    }
    let sequence = |last: i64| {
        let count = last.saturating_add(1).max(0) as usize;
        let earlier = count.saturating_sub(tokens);
        if earlier > cached || earlier + tokens > length {
            invalid!("its seqlens_k is {last}, and its cache has no room for so many tokens");
        }
        Ok(Sequence { count, earlier, start: if slides { cached - earlier } else { 0 } })
    };
    let sequences = step.input(5)?.ints().map(sequence).collect::<Result<Vec<_>>>()?;

    if step.flag("do_rotary") {
        let position = |at: usize| match step.filled(9) {
            Some(given) if total == tokens => given.int(0) + (at % tokens) as i64,
            Some(given) => given.int(at),
            None => (sequences[at / tokens].earlier + at % tokens) as i64,
        };
        let places =
            Stored::from_list(&Vec::from_iter((0..sequences.len() * tokens).map(position)));
        let node = NodeProto::default()
            .with_int("interleaved", step.flag("rotary_interleaved").into())
            .with_int("rotary_embedding_dim", 2 * step.input(7)?.shape[1] as i64);
        for x in [&mut queries, &mut keys] {
            *x = stage(
                step,
                &node,
                &[Some(x), step.filled(7), step.filled(8), Some(&places)],
                rotary,
            )?;
        }
    }
    let keys = present(step.filled(3), &keys, &sequences, length)?;
    let values = present(step.filled(4), &values, &sequences, length)?;
    Ok(vec![attend(step, &queries, [&keys, &values], &sequences)?, keys, values])
}

/// The queries, and the new keys and values, by head.
fn operands(step: &Step) -> Result<[Stored; 3]> {
    let heads = step.count("num_heads")?;
    let shared = step.count("kv_num_heads")?;
    if let Some(keys) = step.filled(1) {
        let queries = by_head(step.input(0)?, heads)?;
        return Ok([queries, by_head(keys, shared)?, by_head(step.input(2)?, shared)?]);
    }
    let all = by_head(step.input(0)?, heads + 2 * shared)?;
    let values = heads + shared;
    Ok([
        part(&all, 1, 0..heads)?,
        part(&all, 1, heads..values)?,
        part(&all, 1, values..values + shared)?,
    ])
}

/// The last axis of `x`, at this place of the others.
fn row(x: &Stored, at: [usize; 3]) -> impl Iterator<Item = f64> {
    let start = flat(&x.shape[..3], &at) * x.shape[3];
    (start..start + x.shape[3]).map(|index| x.real(index))
}

fn present(
    past: Option<&Stored>,
    new: &Stored,
    sequences: &[Sequence],
    length: usize,
) -> Result<Stored> {
    let shape = resized(&new.shape, 2, length);
    let mut all = Vec::with_capacity(checked_elements(&shape)?);
    for at in positions(&shape[..3])? {
        let sample = at[0];
        let head = at[1];
        let place = at[2];
        let first_new = sequences[sample].start + sequences[sample].earlier;
        match past {
            Some(past) if place < first_new => all.extend(row(past, [sample, head, place])),
            _ if place - first_new < new.shape[2] => {
                all.extend(row(new, [sample, head, place - first_new]))
            }
            _ => all.extend(std::iter::repeat_n(0.0, shape[3])),
        }
    }
    Ok(Stored::from_reals(DataType::F32, shape, all))
}

fn attend(
    step: &Step,
    queries: &Stored,
    [keys, values]: [&Stored; 2],
    sequences: &[Sequence],
) -> Result<Stored> {
    let [batch, heads, tokens, width] = *queries.shape else { invalid!("its queries need heads") };
    let scale = score_scale(step, width);
    let cap = step.real("softcap", 0.0);
    let mut result = Vec::with_capacity(queries.elements());
    for at in positions(&[batch, tokens, heads])? {
        let sample = at[0];
        let token = at[1];
        let head = at[2];
        let shared = head * keys.shape[1] / heads;
        let seen = visible(step, &sequences[sample], token);
        let score = |place: usize| {
            let terms = row(queries, [sample, head, token]).zip(row(keys, [sample, shared, place]));
            let raw = scale * terms.map(|(query, key)| query * key).sum::<f64>();
            let bias = step.filled(10).map_or(0.0, |bias| {
                let at = [sample % bias.shape[0], head % bias.shape[1], token, place];
                bias.real(flat(&bias.shape, &at))
            });
            bias + if cap > 0.0 { cap * (raw / cap).tanh() } else { raw }
        };
        let smooth = (step.int("smooth_softmax") == Some(1)).then_some(0.0);
        let sink = step.filled(11).map(|sinks| sinks.real(head)).or(smooth);
        let mut weights = Vec::from_iter(seen.clone().map(score).chain(sink));
        softmax(&mut weights);
        let mut sums = vec![0.0; width];
        for (place, weight) in seen.zip(weights) {
            let terms = sums.iter_mut().zip(row(values, [sample, shared, place]));
            terms.for_each(|(sum, value)| *sum += weight * value);
        }
        result.extend(sums);
    }
    Ok(Stored::from_reals(DataType::F32, vec![batch, tokens, heads * width], result))
}

/// The places in the cache that a new token attends to.
fn visible(step: &Step, sequence: &Sequence, token: usize) -> std::ops::Range<usize> {
    let so_far = sequence.count.min(sequence.earlier + token + 1);
    let end = if step.int("causal") == Some(0) { sequence.count } else { so_far };
    let first = match step.int("local_window_size") {
        Some(window @ 1..) => so_far.saturating_sub(window as usize),
        _ => 0,
    };
    sequence.start + first..sequence.start + end
}
