//! ONNX Runtime's Attention and MultiHeadAttention as the standard Attention, and the standard
//! one's key lengths as a mask.

use super::masks::{self, Visibility};
use super::{Expansion, NamedTensor};
use crate::frontend::operators::call::sizes;
use crate::frontend::operators::row::*;
use crate::frontend::operators::{ONLY_VALUES, RUNTIME, Rule};
use pimc_base::limits::checked_elements;
use pimc_base::tensor::DataType;
use pimc_base::{Result, invalid};
use pimc_onnx::{NodeExt, NodeProto, Stored};

pub const OPERATORS: &[Operator] = &[
    row(
        "Attention",
        Layer,
        &[
            Int("do_rotary"),
            Float("mask_filter_value"),
            Int("num_heads"),
            Int("past_present_share_buffer"),
            Ints("qkv_hidden_sizes"),
            Int("rotary_embedding_dim"),
            Float("scale"),
            Int("unidirectional"),
        ],
    )
    .in_domain(RUNTIME)
    .needs(&[OWN_BUFFERS, PLAIN_MASK, NO_ROTARY])
    .expands(projected),
    row(
        "MultiHeadAttention",
        Layer,
        &[Float("mask_filter_value"), Int("num_heads"), Float("scale"), Int("unidirectional")],
    )
    .in_domain(RUNTIME)
    .needs(&[OWN_BUFFERS, PLAIN_MASK, ONLY_VALUES])
    .expands(multi_head),
];

const OWN_BUFFERS: Rule = Rule("a past and a present that share no buffer");
pub const PLAIN_MASK: Rule = Rule("a mask of at most 3 axes");
const NO_ROTARY: Rule = Rule("no do_rotary");

/// The position of the standard operator's `nonpad_kv_seqlen`.
const KEY_LENGTHS: usize = 6;
/// A fill below this leaves little of a score that is added to it as a float.
const DOMINANT_FILL: f32 = -1e6;

/// An attention whose queries, keys and values are made, each as `[batch, heads, tokens, width]`.
struct Attention {
    operands: [NamedTensor; 3],
    /// Keys and values, and how many tokens they hold.
    past: Option<([String; 2], usize)>,
    mask: Option<NamedTensor>,
    bias: Option<NamedTensor>,
    is_causal: bool,
}

/// Attention, which has its input's projections within it, and one cache for keys and values.
fn projected(e: &mut Expansion) -> Result<()> {
    e.require(!e.node.flag("past_present_share_buffer"), OWN_BUFFERS)?;
    e.require(!e.node.flag("do_rotary"), NO_ROTARY)?;
    let x = e.input(0)?;
    let weights = e.input(1)?;
    let [batch, tokens, _] = x.sizes()?;
    let [_, columns] = weights.sizes()?;
    let widths = match e.node.ints("qkv_hidden_sizes") {
        Some(given) => sizes(given, "qkv_hidden_sizes")?,
        None => vec![columns / 3; 3],
    };
    if widths.len() != 3 || widths.iter().sum::<usize>() != columns {
        return Err(weights.wrong_shape(&format!("the columns of three parts, {widths:?}")));
    }
    let heads = e.positive("num_heads")?;
    let mut project = |position: usize, role: &str| {
        let start: usize = widths[..position].iter().sum();
        let own = e.slice(&weights, 1, start..start + widths[position]);
        let name = format!("{}.{role}", e.node.name);
        let product = e.add(NodeProto { name, ..e.node_of("MatMul", &[&x, &own]) });
        let product = NamedTensor { name: product, shape: vec![batch, tokens, widths[position]] };
        let biased = with_bias(e, product, 2, start);
        split_heads(e, &biased, heads)
    };
    let operands = [project(0, "query")?, project(1, "key")?, project(2, "value")?];
    let width = widths[1] / heads;

    let mut past = None;
    if let Some(both) = e.optional(4) {
        let [_, _, _, cached, _] = both.sizes()?;
        both.require_shape(&[2, batch, heads, cached, width])?;
        let halves = [0, 1].map(|half| {
            let index = e.int(half);
            e.gather(&both, 0, &index)
        });
        past = Some((halves, cached));
    }
    let total = tokens + past.as_ref().map_or(0, |(_, cached)| *cached);
    let is_causal = e.node.flag("unidirectional");
    let attention =
        Attention { operands, past, mask: e.optional(3), bias: e.optional(5), is_causal };
    let present = attention.write(e)?;
    if widths[1] == widths[2] {
        let [keys, values] = present.map(|half| e.reshape(&half, &[1, batch, heads, total, width]));
        let both = e.concat(&[&keys, &values], 0);
        e.set_output(1, &both);
    }
    Ok(())
}

fn multi_head(e: &mut Expansion) -> Result<()> {
    e.require(e.optional(8).is_none() && e.optional(9).is_none(), OWN_BUFFERS)?;
    let heads = e.positive("num_heads")?;
    let mut start = 0;
    let [queries, keys, values] = unpacked(e)?.map(|part| {
        // Keys and values that come by head are a cache, to which the bias was added before.
        if part.shape.len() == 4 {
            return Ok(part);
        }
        let [_, _, hidden] = part.sizes()?;
        let biased = with_bias(e, part, 3, start);
        start += hidden;
        split_heads(e, &biased, heads)
    });
    let operands = [queries?, keys?, values?];
    let past = match e.optional(6) {
        Some(keys) => Some(([keys.name.clone(), e.input(7)?.name], keys.sizes::<4>()?[2])),
        None => None,
    };
    let is_causal = e.node.flag("unidirectional");
    let attention =
        Attention { operands, past, mask: e.optional(4), bias: e.optional(5), is_causal };
    let [keys, values] = attention.write(e)?;
    e.set_output(1, &keys);
    e.set_output(2, &values);
    Ok(())
}

/// MultiHeadAttention's queries, keys and values, of which the last two or all may be one input.
fn unpacked(e: &mut Expansion) -> Result<[NamedTensor; 3]> {
    let mut parts = Vec::new();
    for input in [0, 1, 2].map(|position| e.optional(position)).into_iter().flatten() {
        let [batch, tokens, heads, count @ 2..=3, width] = *input.shape else {
            parts.push(input);
            continue;
        };
        for part in 0..count {
            let shape = vec![batch, tokens, heads * width];
            let own = e.slice(&input, 3, part..part + 1);
            parts.push(NamedTensor { name: e.reshape(&own, &shape), shape });
        }
    }
    parts.try_into().or_else(|_| invalid!("it needs one each of queries, keys and values"))
}

/// `x` plus its share, from `start` on, of the bias at `position`.
fn with_bias(e: &mut Expansion, x: NamedTensor, position: usize, start: usize) -> NamedTensor {
    let Some(bias) = e.optional(position) else { return x };
    let own = e.slice(&bias, 0, start..start + x.shape[2]);
    NamedTensor { name: e.op("Add", &[&x, &own]), ..x }
}

/// `[batch, tokens, heads × width]` as `[batch, heads, tokens, width]`.
pub(super) fn split_heads(e: &mut Expansion, x: &NamedTensor, heads: usize) -> Result<NamedTensor> {
    let [batch, tokens, hidden] = x.sizes()?;
    if !hidden.is_multiple_of(heads) {
        invalid!("{hidden} channels do not make {heads} equal heads");
    }
    let split = e.reshape(x, &[batch, tokens, heads, hidden / heads]);
    let name = e.transpose(&split, &[0, 2, 1, 3]);
    Ok(NamedTensor { name, shape: vec![batch, heads, tokens, hidden / heads] })
}

/// Undoes [`split_heads`].
pub(super) fn join_heads(
    e: &mut Expansion,
    x: &str,
    [batch, heads, tokens, width]: [usize; 4],
) -> String {
    let by_token = e.transpose(x, &[0, 2, 1, 3]);
    e.reshape(&by_token, &[batch, tokens, heads * width])
}

/// A standard Attention with the fused node's scale, where 0 stands for the default.
pub(super) fn standard(e: &Expansion, inputs: &[&str]) -> NodeProto {
    let node = e.node_of("Attention", inputs);
    match e.node.float("scale").filter(|&scale| scale != 0.0) {
        Some(scale) => node.with_float("scale", scale as f32),
        None => node,
    }
}

impl Attention {
    /// Gives the node's first output, and returns all the keys and values.
    fn write(self, e: &mut Expansion) -> Result<[String; 2]> {
        let [queries, keys, values] = &self.operands;
        let [batch, heads, tokens, _] = queries.sizes()?;
        let ([past_keys, past_values], cached) = self.past.unwrap_or_default();
        let total = cached + keys.sizes::<4>()?[2];
        let is_causal = self.is_causal && tokens > 1;

        let mut bias = None;
        // ONNX Runtime takes a mask of one column for none.
        let mask = self.mask.filter(|mask| !matches!(*mask.shape, [_, 1]) || total == 1);
        if let Some(mask) = &mask {
            let fill = e.node.float("mask_filter_value").unwrap_or(-1e4) as f32;
            let mut own = masks::padding(e, mask, [batch, tokens, total])?.bias(e, fill);
            // In a row of nothing but padding, the later keys tie with the fill or lose to it.
            if is_causal {
                let shape = vec![tokens, total];
                let is_open = |cell| i64::from(cell % total <= cached + cell / total);
                let cells = (0..checked_elements(&shape)?).map(is_open);
                let is_earlier = e.constant(Stored::from_ints(DataType::Bool, shape, cells));
                let lowest = e.float(f32::MIN);
                own = e.op("Where", &[&is_earlier, &own, &lowest]);
            }
            // Integers would give such a row no weights at all. Less its largest fill, it keeps
            // them.
            if e.scope.is_calibrated() && fill > DOMINANT_FILL {
                let largest = e.with_list(e.node_of("ReduceMax", &[&own]), 18, "axes", vec![-1]);
                let largest = e.add(largest);
                own = e.op("Sub", &[&own, &largest]);
            }
            bias = Some(own);
        }
        if let Some(given) = self.bias {
            bias = Some(bias.map_or(given.name.clone(), |own| e.op("Add", &[&own, &given])));
        }
        let bias = bias.unwrap_or_default();
        let node = standard(e, &[queries, keys, values, &bias, &past_keys, &past_values]);
        let node = node.with_int("is_causal", (is_causal && mask.is_none()).into());
        let [result, all_keys, all_values] = e.add_many(node);
        let result = join_heads(e, &result, [batch, heads, tokens, values.sizes::<4>()?[3]]);
        e.set_output(0, &result);
        Ok([all_keys, all_values])
    }
}

pub fn has_key_lengths(node: &NodeProto) -> bool {
    node.is("Attention") && node.input.get(KEY_LENGTHS).is_some_and(|name| !name.is_empty())
}

/// The standard Attention. Its queries are the last of each sample's real keys, so causality and
/// the window depend on the lengths too, and all go into the mask.
pub fn with_key_lengths(e: &mut Expansion) -> Result<()> {
    let tokens_at = |position| match e.input(position)? {
        x if x.shape.len() == 3 => Ok(x.shape[1]),
        x => x.sizes::<4>().map(|sizes| sizes[2]),
    };
    let queries = tokens_at(0)?;
    let cached = e.given(4).map(|past| past.sizes::<4>()).transpose()?.map(|sizes| sizes[2]);
    let keys = tokens_at(1)? + cached.unwrap_or(0);
    let lengths = e.input(KEY_LENGTHS)?;
    let lengths = masks::by_sample(e, &lengths, lengths.shape.iter().product());

    let first = match cached {
        Some(cached) => e.int(cached),
        None => {
            let count = e.int(queries);
            e.op("Sub", &[&lengths, &count])
        }
    };
    let steps = e.iota(&[queries, 1]);
    let query_places = e.op("Add", &[&first, &steps]);
    let key_places = e.iota(&[keys]);
    let reach = |name| e.node.int(name).and_then(|size| usize::try_from(size).ok());
    let reach = |name| reach(name).map(|size| size.min(queries + keys));
    let behind = reach("left_window_size");
    let ahead = if e.node.flag("is_causal") { Some(0) } else { reach("right_window_size") };
    let mut visible = Visibility::default();
    visible.require_less(e, &key_places, &lengths);
    if let Some(ahead) = ahead {
        visible.require_at_most(e, &key_places, &query_places, ahead);
    }
    if let Some(behind) = behind {
        visible.require_at_most(e, &query_places, &key_places, behind);
    }
    let bias = with_own_mask(e, visible, keys);

    let mut node = NodeProto { output: Vec::new(), ..e.node.clone() };
    node.input.truncate(KEY_LENGTHS);
    node.input[3] = bias;
    node.attribute.retain(|own| own.name != "is_causal" && !own.name.ends_with("window_size"));
    for (position, result) in e.add_many::<4>(node).iter().enumerate() {
        e.set_output(position, result);
    }
    Ok(())
}

/// What to add to the scores. The keys past the end of a short mask are hidden.
fn with_own_mask(e: &mut Expansion, mut visible: Visibility, keys: usize) -> String {
    let Some(mask) = e.optional(3) else { return visible.bias(e, f32::NEG_INFINITY) };
    let mut own = mask.name.clone();
    if e.scope.kind(&mask) == Some(DataType::Bool) {
        let mut marked = Visibility::default();
        marked.require(e, own);
        own = marked.bias(e, f32::NEG_INFINITY);
    }
    if let Some(&given) = mask.shape.last().filter(|&&given| given != 1 && given < keys) {
        let rank = mask.shape.len();
        own = e.padded(&own, rank, rank - 1, keys - given);
        let places = e.iota(&[keys]);
        let end = e.int(given);
        visible.require_less(e, &places, &end);
    }
    let bias = visible.bias(e, f32::NEG_INFINITY);
    e.op("Add", &[&own, &bias])
}
