//! GroupQueryAttention, one query at a time.

use super::attention::{by_head, score_scale};
use super::layers::{part, run_stage};
use crate::interpreter::arrays::{all_coordinates, offset_of, with_size};
use crate::interpreter::attention::rotary;
use crate::interpreter::call::{KernelCall, require_elements, require_rank, require_shape};
use crate::interpreter::kernel::{Kernel, kernel_many};
use crate::interpreter::reductions::softmax;
use crate::model::{NodeExt, NodeProto, SLIDING_CACHE, Stored};
use pimc_base::limits::checked_elements;
use pimc_base::tensor::DataType;
use pimc_base::{Result, invalid, unsupported};

pub const KERNELS: &[Kernel] = &[kernel_many("GroupQueryAttention", attention)];

/// One sample's tokens.
struct Sequence {
    /// How many there are, with the new ones.
    count: usize,
    /// How many came before this run.
    earlier: usize,
    /// The slot of the cache that holds the first.
    start: usize,
}

fn attention(call: &KernelCall) -> Result<Vec<Stored>> {
    if call.flag("sliding_window_cache")
        || (12..call.inputs.len()).any(|at| call.non_empty(at).is_some())
    {
        unsupported!("pimc computes it only with a plain cache, and no inputs after head_sink");
    }
    let [mut queries, mut keys, values] = operands(call)?;
    let [batch, heads, tokens, width] = require_rank(&queries, "query")?;
    let shared_heads = keys.shape[1];
    require_shape(Some(&keys), "key, by head,", &[batch, shared_heads, tokens, width])?;
    require_shape(Some(&values), "value, by head,", &keys.shape)?;
    let mut cached = 0;
    if let Some(past) = call.non_empty(3) {
        [_, _, cached, _] = require_rank(past, "past_key")?;
        require_shape(Some(past), "past_key", &[batch, shared_heads, cached, width])?;
        require_shape(Some(call.input(4)?), "past_value", &past.shape)?;
    }
    require_elements(call.optional(5), "seqlens_k", batch)?;
    require_elements(call.non_empty(11), "head_sink", heads)?;
    let Some(total) = call.integer(6) else { invalid!("it has no total_sequence_length") };
    let total = total.max(tokens as i64) as usize;
    let mut length = total.max(cached);
    let slides = call.flag(SLIDING_CACHE) && length > cached;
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
    let sequences = call.input(5)?.ints().map(sequence).collect::<Result<Vec<_>>>()?;

    if call.flag("do_rotary") {
        if total != tokens {
            require_elements(call.non_empty(9), "position_ids", batch * tokens)?;
        }
        let [_, pairs] = require_rank(call.input(7)?, "cos_cache")?;
        let position_of = |at: usize| match call.non_empty(9) {
            Some(given) if total == tokens => given.int(0).saturating_add((at % tokens) as i64),
            Some(given) => given.int(at),
            None => (sequences[at / tokens].earlier + at % tokens) as i64,
        };
        let position_ids =
            Stored::from_list(&Vec::from_iter((0..sequences.len() * tokens).map(position_of)));
        let node = NodeProto::default()
            .with_int("interleaved", call.flag("rotary_interleaved").into())
            .with_int("rotary_embedding_dim", 2 * pairs as i64);
        for x in [&mut queries, &mut keys] {
            *x = run_stage(
                call,
                &node,
                &[Some(x), call.non_empty(7), call.non_empty(8), Some(&position_ids)],
                rotary,
            )?;
        }
    }
    let keys = present(call.non_empty(3), &keys, &sequences, length)?;
    let values = present(call.non_empty(4), &values, &sequences, length)?;
    Ok(vec![attend(call, &queries, [&keys, &values], &sequences)?, keys, values])
}

/// The queries, and the new keys and values, by head.
fn operands(call: &KernelCall) -> Result<[Stored; 3]> {
    let heads = call.positive("num_heads")?;
    let shared = call.positive("kv_num_heads")?;
    if let Some(keys) = call.non_empty(1) {
        let queries = by_head(call.input(0)?, heads)?;
        return Ok([queries, by_head(keys, shared)?, by_head(call.input(2)?, shared)?]);
    }
    let all = by_head(call.input(0)?, heads + 2 * shared)?;
    let values = heads + shared;
    Ok([
        part(&all, 1, 0..heads)?,
        part(&all, 1, heads..values)?,
        part(&all, 1, values..values + shared)?,
    ])
}

/// The last axis of `x`, at these coordinates on the others.
fn row(x: &Stored, at: [usize; 3]) -> impl Iterator<Item = f64> {
    let start = offset_of(&x.shape[..3], &at) * x.shape[3];
    (start..start + x.shape[3]).map(|index| x.real(index))
}

/// The cache after this run: the past entries, the new ones, and zeros up to `length`.
fn present(
    past: Option<&Stored>,
    new: &Stored,
    sequences: &[Sequence],
    length: usize,
) -> Result<Stored> {
    let shape = with_size(&new.shape, 2, length);
    let mut all = Vec::with_capacity(checked_elements(&shape)?);
    for at in all_coordinates(&shape[..3])? {
        let sample = at[0];
        let head = at[1];
        let slot = at[2];
        let first_new = sequences[sample].start + sequences[sample].earlier;
        match past {
            Some(past) if slot < first_new => all.extend(row(past, [sample, head, slot])),
            _ if slot - first_new < new.shape[2] => {
                all.extend(row(new, [sample, head, slot - first_new]))
            }
            _ => all.extend(std::iter::repeat_n(0.0, shape[3])),
        }
    }
    Ok(Stored::from_reals(DataType::F32, shape, all))
}

fn attend(
    call: &KernelCall,
    queries: &Stored,
    [keys, values]: [&Stored; 2],
    sequences: &[Sequence],
) -> Result<Stored> {
    let [batch, heads, tokens, width] = require_rank(queries, "query")?;
    if let Some(bias) = call.non_empty(10) {
        let [_, _, rows, columns] = require_rank(bias, "attention_bias")?;
        let used = sequences.iter().map(|own| own.start + own.count).max().unwrap_or(0);
        if rows < tokens || columns < used {
            invalid!(
                "its attention_bias has the shape {:?}, for {tokens} tokens and {used} keys",
                bias.shape
            );
        }
    }
    let scale = score_scale(call, width);
    let cap = call.float_or("softcap", 0.0);
    let mut result = Vec::with_capacity(queries.elements());
    for at in all_coordinates(&[batch, tokens, heads])? {
        let sample = at[0];
        let token = at[1];
        let head = at[2];
        let shared = head * keys.shape[1] / heads;
        let seen = visible(call, &sequences[sample], token);
        let score = |slot: usize| {
            let terms = row(queries, [sample, head, token]).zip(row(keys, [sample, shared, slot]));
            let raw = scale * terms.map(|(query, key)| query * key).sum::<f64>();
            let bias = call.non_empty(10).map_or(0.0, |bias| {
                let at = [sample % bias.shape[0], head % bias.shape[1], token, slot];
                bias.real(offset_of(&bias.shape, &at))
            });
            bias + if cap > 0.0 { cap * (raw / cap).tanh() } else { raw }
        };
        // A sink is one more score in the Softmax, whose weight goes to no value.
        let smooth = if call.int("smooth_softmax") == Some(1) { Some(0.0) } else { None };
        let sink = call.non_empty(11).map(|sinks| sinks.real(head)).or(smooth);
        let mut weights = Vec::from_iter(seen.clone().map(score).chain(sink));
        softmax(&mut weights);
        let mut sums = vec![0.0; width];
        for (slot, weight) in seen.zip(weights) {
            let terms = sums.iter_mut().zip(row(values, [sample, shared, slot]));
            terms.for_each(|(sum, value)| *sum += weight * value);
        }
        result.extend(sums);
    }
    Ok(Stored::from_reals(DataType::F32, vec![batch, tokens, heads * width], result))
}

/// The slots of the cache that a new token attends to.
fn visible(call: &KernelCall, sequence: &Sequence, token: usize) -> std::ops::Range<usize> {
    let so_far = sequence.count.min(sequence.earlier + token + 1);
    let end = if call.int("causal") == Some(0) { sequence.count } else { so_far };
    let first = match call.int("local_window_size") {
        Some(window @ 1..) => so_far.saturating_sub(window as usize),
        _ => 0,
    };
    sequence.start + first..sequence.start + end
}
