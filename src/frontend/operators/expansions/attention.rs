//! ONNX Runtime's Attention and MultiHeadAttention as the standard Attention, and the standard
//! one's key lengths as a mask.

use super::masks::{self, Visibility};
use super::{Expansion, Operand};
use crate::frontend::operators::Rule;
use crate::frontend::operators::call::sizes;
use pimc_base::limits::checked_elements;
use pimc_base::tensor::DataType;
use pimc_base::{Result, invalid};
use pimc_onnx::{NodeExt, NodeProto, Stored};

pub const OWN_BUFFERS: Rule = Rule("a past and a present that share no buffer");
pub const PLAIN_MASK: Rule = Rule("a mask of at most 3 axes");
pub const NO_ROTARY: Rule = Rule("no do_rotary");

/// The place of the standard operator's `nonpad_kv_seqlen`.
const KEY_LENGTHS: usize = 6;
/// A fill below this leaves little of a score that is added to it as a float.
const SWALLOWING_FILL: f32 = -1e6;

/// An attention whose queries, keys and values are made, each as `[batch, heads, tokens, width]`.
struct Attention {
    operands: [Operand; 3],
    /// Keys and values, and how many tokens they hold.
    past: Option<([String; 2], usize)>,
    mask: Option<Operand>,
    bias: Option<Operand>,
    is_causal: bool,
}

/// Attention, which has its input's projections within it, and one cache for keys and values.
pub fn projected(e: &mut Expansion) -> Result<()> {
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
        return Err(weights.misshapen(&format!("the columns of three parts, {widths:?}")));
    }
    let heads = e.positive("num_heads")?;
    let mut project = |place: usize, role: &str| {
        let start: usize = widths[..place].iter().sum();
        let own = e.slice(&weights, 1, start..start + widths[place]);
        let name = format!("{}.{role}", e.node.name);
        let product = e.add(NodeProto { name, ..e.part("MatMul", &[&x, &own]) });
        let product = Operand { name: product, shape: vec![batch, tokens, widths[place]] };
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
        e.give(1, &both);
    }
    Ok(())
}

pub fn multi_head(e: &mut Expansion) -> Result<()> {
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
    e.give(1, &keys);
    e.give(2, &values);
    Ok(())
}

/// MultiHeadAttention's queries, keys and values, of which the last two or all may be one input.
fn unpacked(e: &mut Expansion) -> Result<[Operand; 3]> {
    let mut parts = Vec::new();
    for input in [0, 1, 2].map(|place| e.optional(place)).into_iter().flatten() {
        let [batch, tokens, heads, count @ 2..=3, width] = *input.shape else {
            parts.push(input);
            continue;
        };
        for part in 0..count {
            let shape = vec![batch, tokens, heads * width];
            let own = e.slice(&input, 3, part..part + 1);
            parts.push(Operand { name: e.reshape(&own, &shape), shape });
        }
    }
    parts.try_into().or_else(|_| invalid!("it needs one each of queries, keys and values"))
}

/// `x` plus its share, from `start` on, of the bias at `place`.
fn with_bias(e: &mut Expansion, x: Operand, place: usize, start: usize) -> Operand {
    let Some(bias) = e.optional(place) else { return x };
    let own = e.slice(&bias, 0, start..start + x.shape[2]);
    Operand { name: e.op("Add", &[&x, &own]), ..x }
}

/// `[batch, tokens, heads × width]` as `[batch, heads, tokens, width]`.
pub(super) fn split_heads(e: &mut Expansion, x: &Operand, heads: usize) -> Result<Operand> {
    let [batch, tokens, hidden] = x.sizes()?;
    if !hidden.is_multiple_of(heads) {
        invalid!("{hidden} channels do not make {heads} equal heads");
    }
    let split = e.reshape(x, &[batch, tokens, heads, hidden / heads]);
    let name = e.transpose(&split, &[0, 2, 1, 3]);
    Ok(Operand { name, shape: vec![batch, heads, tokens, hidden / heads] })
}

/// The other way.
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
    let node = e.part("Attention", inputs);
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
            // Integers would give such a row no weights at all. Less its largest fill, it keeps them.
            if e.scope.is_calibrated() && fill > SWALLOWING_FILL {
                let largest = e.with_list(e.part("ReduceMax", &[&own]), 18, "axes", vec![-1]);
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
        e.give(0, &result);
        Ok([all_keys, all_values])
    }
}

pub fn has_key_lengths(node: &NodeProto) -> bool {
    node.is("Attention") && node.input.get(KEY_LENGTHS).is_some_and(|name| !name.is_empty())
}

/// The standard Attention. Its queries are the last of each sample's real keys, so causality and
/// the window depend on the lengths too, and all go into the mask.
pub fn with_key_lengths(e: &mut Expansion) -> Result<()> {
    let tokens_at = |place| match e.input(place)? {
        x if x.shape.len() == 3 => Ok(x.shape[1]),
        x => x.sizes::<4>().map(|sizes| sizes[2]),
    };
    let queries = tokens_at(0)?;
    let cached = e.input(4).ok().map(|past| past.sizes::<4>()).transpose()?.map(|sizes| sizes[2]);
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
    let steps = e.counting(&[queries, 1]);
    let query_places = e.op("Add", &[&first, &steps]);
    let key_places = e.counting(&[keys]);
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
    for (place, result) in e.add_many::<4>(node).iter().enumerate() {
        e.give(place, result);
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
        let places = e.counting(&[keys]);
        let end = e.int(given);
        visible.require_less(e, &places, &end);
    }
    let bias = visible.bias(e, f32::NEG_INFINITY);
    e.op("Add", &[&own, &bias])
}
