//! ONNX Runtime's GroupQueryAttention.
//!
//! Its cache holds each sample's tokens from the first place on, and `seqlens_k` says, as the model
//! runs, where the new ones go. The chip cannot write at such a place, so the host makes a matrix
//! of zeros and ones that puts them there. A cache that `--state` slides along holds its tokens in
//! the last places instead, and the new ones simply follow. Either way the host gives each place of
//! the cache its token's position, from which the mask follows.

use super::attention::{join_heads, split_heads, standard};
use super::masks::{self, Visibility};
use super::rotary::{Angles, Heads};
use super::{Expansion, NamedTensor};
use crate::frontend::operators::call::size;
use crate::frontend::operators::row::*;
use crate::frontend::operators::{ONLY_VALUES, RUNTIME, Rule};
use pimc_base::limits::checked_elements;
use pimc_base::tensor::DataType;
use pimc_base::{Result, invalid, usage};
use pimc_onnx::{NodeExt, SLIDING_CACHE, Stored};

pub const OPERATORS: &[Operator] = &[row(
    "GroupQueryAttention",
    Layer,
    &[
        Int("causal"),
        Int("do_rotary"),
        Float("k_norm_epsilon"),
        Text("k_quant_type"),
        Int("kv_cache_bit_width"),
        Int("kv_num_heads"),
        Int("local_window_size"),
        Int("num_heads"),
        Float("q_norm_epsilon"),
        Float("qk_norm_epsilon"),
        Int("qk_output"),
        Int("rotary_interleaved"),
        Float("scale"),
        Int("sliding_window_cache"),
        Int("smooth_softmax"),
        Float("softcap"),
        Text("v_quant_type"),
    ],
)
.in_domain(RUNTIME)
.needs(&[PLAIN_CACHE, NO_EXTRAS, ONLY_VALUES])
.expands(attention)];

const PLAIN_CACHE: Rule = Rule("a cache of floats, with no sliding_window_cache");
const NO_EXTRAS: Rule = Rule("no q_norm_weight, k_norm_weight or query_seqlens");

const PAST_KEYS: usize = 3;
const LAST_POSITIONS: usize = 5;
const TOTAL_LENGTH: usize = 6;
const COSINES: usize = 7;
const POSITION_IDS: usize = 9;
const BIAS: usize = 10;
const SINKS: usize = 11;
const QUERY_NORM: usize = 14;

/// Where one run's tokens lie in the cache.
struct CacheLayout {
    batch: usize,
    tokens: usize,
    /// The lengths of the past and the present cache.
    cached: usize,
    length: usize,
    /// `total_sequence_length`, if it is known at compile time.
    total: Option<usize>,
    /// Whether the new tokens follow the whole past.
    is_appended: bool,
    /// For each sample, the count of all its tokens, and of those before the new ones.
    counts: String,
    earlier: String,
    /// The positions of the new tokens: `[batch, 1, tokens, 1]`.
    positions: String,
}

fn attention(e: &mut Expansion) -> Result<()> {
    let is_float = |name| e.node.text(name).is_none_or(|kind| kind.eq_ignore_ascii_case("none"));
    let is_plain = is_float("k_quant_type") && is_float("v_quant_type");
    e.require(is_plain && !e.node.flag("sliding_window_cache"), PLAIN_CACHE)?;
    e.require((QUERY_NORM..e.node.input.len()).all(|at| e.optional(at).is_none()), NO_EXTRAS)?;
    let heads = e.positive("num_heads")?;
    let shared_heads = e.positive("kv_num_heads")?;
    let [mut queries, mut keys, values] = unpacked(e, heads, shared_heads)?;
    let [batch, tokens, hidden] = queries.sizes()?;
    let width = hidden / heads;
    keys.require_shape(&[batch, tokens, shared_heads * width])?;
    values.require_shape(&keys.shape)?;
    let cache = CacheLayout::new(e, keys.sizes()?)?;

    if e.node.flag("do_rotary") {
        let positions = cache.rotary_positions(e)?;
        let tables = [e.input(COSINES)?, e.input(COSINES + 1)?];
        let angles = Angles::at(e, &tables, &positions)?;
        let layout = Heads { width, is_interleaved: e.node.flag("rotary_interleaved") };
        queries.name = angles.rotate(e, &queries, layout)?;
        keys.name = angles.rotate(e, &keys, layout)?;
    }
    let queries = split_heads(e, &queries, heads)?;
    let mut present = |new: &NamedTensor, position: usize| {
        let new = split_heads(e, new, shared_heads)?;
        let whole = cache.present(e, &new, PAST_KEYS + position)?;
        cache.output_present(e, &whole, 1 + position)?;
        Ok::<_, pimc_base::Error>(whole)
    };
    let mut keys = present(&keys, 0)?;
    let mut values = present(&values, 1)?;

    let mut bias = cache.bias(e)?;
    if let Some(sinks) = sink_scores(e, heads, cache.length) {
        // A sink is one more key, whose score is given and whose value is zero.
        keys = e.padded(&keys, 4, 2, 1);
        values = e.padded(&values, 4, 2, 1);
        bias = e.padded(&bias, 4, 3, 1);
        bias = e.op("Add", &[&bias, &sinks]);
    }
    let node = standard(e, &[&queries, &keys, &values, &bias]);
    let result = e.add(node.with_float("softcap", e.node.float("softcap").unwrap_or(0.0) as f32));
    let result = join_heads(e, &result, [batch, heads, tokens, width]);
    e.set_output(0, &result);
    Ok(())
}

/// The queries, keys and values, which may lie side by side in the first input.
fn unpacked(e: &mut Expansion, heads: usize, shared_heads: usize) -> Result<[NamedTensor; 3]> {
    let first = e.input(0)?;
    if let Some(keys) = e.optional(1) {
        return Ok([first, keys, e.input(2)?]);
    }
    let [batch, tokens, hidden] = first.sizes()?;
    let all_heads = heads + 2 * shared_heads;
    if !hidden.is_multiple_of(all_heads) {
        return Err(first.wrong_shape(&format!("the channels of {all_heads} equal heads")));
    }
    let mut start = 0;
    Ok([heads, shared_heads, shared_heads].map(|count| {
        let channels = count * hidden / all_heads;
        let name = e.slice(&first, 2, start..start + channels);
        start += channels;
        NamedTensor { name, shape: vec![batch, tokens, channels] }
    }))
}

/// What the sinks add to the scores of `length` keys and one more, if there are any.
fn sink_scores(e: &mut Expansion, heads: usize, length: usize) -> Option<String> {
    let Some(sinks) = e.optional(SINKS) else {
        return (e.node.int("smooth_softmax") == Some(1)).then(|| e.float(0.0));
    };
    let by_head = e.reshape(&sinks, &[heads, 1, 1]);
    let is_last = (0..=length).map(|key| f32::from(key == length));
    let is_last = e.constant(Stored::from_floats(vec![length + 1], is_last));
    Some(e.op("Mul", &[&by_head, &is_last]))
}

impl CacheLayout {
    fn new(e: &mut Expansion, [batch, tokens, channels]: [usize; 3]) -> Result<Self> {
        let cached = e.optional(PAST_KEYS).map_or(Ok([0; 4]), |past| past.sizes())?[2];
        let total = e.known_ints(&e.input(TOTAL_LENGTH)?).and_then(|all| all.first().copied());
        let total = total.map(|total| size(total, "total_sequence_length")).transpose()?;
        if let Some(total) = total.filter(|&total| total < tokens) {
            invalid!("its total_sequence_length is {total}, and it has {tokens} new tokens");
        }
        let length = total.map_or(cached + tokens, |total| total.max(cached));
        checked_elements(&[batch, length, tokens.max(channels)])?;
        let grows = length == cached + tokens;
        let slides = e.node.flag(SLIDING_CACHE) && length > cached;
        if slides && total.is_none() {
            usage!(
                "with --state, its total_sequence_length must be known at compile time; give it \
                 with --input-value"
            );
        } else if slides && !grows {
            usage!(
                "with --state, its total_sequence_length must be the cache's length and the new \
                 tokens together, {}, and it is {length}; set the mask's length with --dim",
                cached + tokens
            );
        }
        let last = e.input(LAST_POSITIONS)?;
        let is_full = |all: Vec<i64>| all.iter().all(|&last| last == length as i64 - 1);
        let is_appended =
            slides || (grows && (cached == 0 || e.known_ints(&last).is_some_and(is_full)));

        let last = masks::by_sample(e, &last, batch);
        let one = e.int(1);
        let counts = e.op("Add", &[&last, &one]);
        // A prompt that is padded has fewer tokens than places, and none before them.
        let zero = e.int(0);
        let new = e.int(tokens);
        let excess = e.op("Sub", &[&counts, &new]);
        let is_prompt = e.op("Less", &[&excess, &zero]);
        let earlier = e.op("Where", &[&is_prompt, &zero, &excess]);
        // This look-up changes nothing, but fails where the cache has no room for such a count.
        let possible = e.iota(&[cached.min(length - tokens) + 1]);
        let earlier = e.gather(&possible, 0, &earlier);
        let steps = e.iota(&[tokens, 1]);
        let positions = e.op("Add", &[&earlier, &steps]);
        Ok(Self { batch, tokens, cached, length, total, is_appended, counts, earlier, positions })
    }

    /// `[batch, tokens]`. Of a first prompt's `position_ids`, only the first counts.
    fn rotary_positions(&self, e: &mut Expansion) -> Result<NamedTensor> {
        let shape = vec![self.batch, self.tokens];
        let Some(given) = e.optional(POSITION_IDS) else {
            return Ok(NamedTensor { name: e.reshape(&self.positions, &shape), shape });
        };
        given.require_shape(&shape)?;
        let first = e.slice(&given, 0, 0..1);
        let first = e.slice(&first, 1, 0..1);
        let steps = e.iota(&[self.tokens]);
        let counted = e.op("Add", &[&first, &steps]);
        let total = e.cast(&e.input(TOTAL_LENGTH)?, DataType::I64);
        let new = e.int(self.tokens);
        let has_past = e.op("Less", &[&new, &total]);
        Ok(NamedTensor { name: e.op("Where", &[&has_past, &given, &counted]), shape })
    }

    /// The cache at `position`, with the `new` entries in it and zeros after them.
    fn present(&self, e: &mut Expansion, new: &NamedTensor, position: usize) -> Result<String> {
        let [batch, heads, tokens, width] = new.sizes()?;
        if self.cached == 0 || self.total == Some(tokens) {
            return Ok(e.padded(new, 4, 2, self.length - tokens));
        }
        let past = e.input(position)?;
        past.require_shape(&[batch, heads, self.cached, width])?;
        if self.is_appended {
            return Ok(e.concat(&[&past, new], 2));
        }
        let rows = e.iota(&[self.length, 1]);
        let is_kept = e.op("Less", &[&rows, &self.earlier]);
        let is_kept = e.cast(&is_kept, DataType::F32);
        let past = e.padded(&past, 4, 2, self.length - self.cached);
        let kept = e.op("Mul", &[&past, &is_kept]);

        let columns = e.reshape(&self.positions, &[batch, 1, 1, tokens]);
        let is_target = e.op("Equal", &[&rows, &columns]);
        let is_target = e.cast(&is_target, DataType::F32);
        let placed = e.op(if tokens == 1 { "Mul" } else { "MatMul" }, &[&is_target, new]);
        Ok(e.op("Add", &[&kept, &placed]))
    }

    /// Where the total is not known, the host cuts the longest possible cache to its length.
    fn output_present(&self, e: &mut Expansion, whole: &str, position: usize) -> Result<()> {
        if self.total.is_some() {
            e.set_output(position, whole);
            return Ok(());
        }
        let total = e.cast(&e.input(TOTAL_LENGTH)?, DataType::I64);
        let shortest = e.ints(&[1], [self.cached.max(self.tokens)]);
        let fits = e.op("Less", &[&total, &shortest]);
        let end = e.op("Where", &[&fits, &shortest, &total]);
        let start = e.ints(&[1], [0]);
        let axis = e.ints(&[1], [2]);
        let cut = e.op("Slice", &[whole, &start, &end, &axis]);
        e.set_output(position, &cut);
        Ok(())
    }

    /// What to add to the scores: `[batch, 1 or heads, 1 or tokens, length]`.
    fn bias(&self, e: &mut Expansion) -> Result<String> {
        let mut visible = Visibility::default();
        let mut keys = e.iota(&[self.length]);
        if self.is_appended && self.cached > 0 {
            let cached = e.int(self.cached);
            let empty = e.op("Sub", &[&cached, &self.earlier]);
            visible.require_at_most(e, &empty, &keys, 0);
            keys = e.op("Sub", &[&keys, &empty]);
        }
        visible.require_less(e, &keys, &self.counts);
        if e.node.int("causal") != Some(0) {
            visible.require_at_most(e, &keys, &self.positions, 0);
        }
        if let Some(window @ 1..) = e.node.int("local_window_size") {
            // The window ends with the query's own token, or for padding with the last real one.
            let one = e.int(1);
            let last = e.op("Sub", &[&self.counts, &one]);
            let is_real = e.op("Less", &[&self.positions, &self.counts]);
            let end = e.op("Where", &[&is_real, &self.positions, &last]);
            visible.require_at_most(e, &end, &keys, self.length.min(window as usize - 1));
        }
        let bias = visible.bias(e, f32::NEG_INFINITY);
        let Some(given) = e.optional(BIAS) else { return Ok(bias) };
        let [_, _, _, keys] = given.sizes()?;
        let given = e.padded(&given, 4, 3, self.length.saturating_sub(keys));
        Ok(e.op("Add", &[&bias, &given]))
    }
}
