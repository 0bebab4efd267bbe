//! ONNX Runtime's fused activations, normalizations and products.

use super::Expansion;
use crate::frontend::operators::convolution::{CONSTANT_WEIGHTS, CONV_ATTRIBUTES};
use crate::frontend::operators::row::*;
use crate::frontend::operators::{ONLY_VALUES, RUNTIME};
use pimc_base::tensor::DataType;
use pimc_base::{Result, invalid};
use pimc_onnx::{NodeExt, NodeProto, Stored};

pub const OPERATORS: &[Operator] = &[
    row(
        "FusedMatMul",
        Layer,
        &[Float("alpha"), Int("transA"), Int("transB"), Int("transBatchA"), Int("transBatchB")],
    )
    .in_domain(RUNTIME)
    .expands(matmul),
    row("TransposeMatMul", Layer, &[Float("alpha"), Int("transA"), Int("transB")])
        .in_domain(RUNTIME)
        .expands(matmul),
    row("GemmFastGelu", Layer, &[]).in_domain(RUNTIME).expands(gemm_fast_gelu),
    row("NhwcConv", Layer, CONV_ATTRIBUTES)
        .in_domain(RUNTIME)
        .needs(&[CONSTANT_WEIGHTS])
        .expands(channels_last_conv),
    row("EmbedLayerNormalization", Stage, &[Float("epsilon"), Int("mask_index_type")])
        .in_domain(RUNTIME)
        .expands(embed_layer_norm),
    row("SkipLayerNormalization", Stage, &[Float("epsilon")])
        .in_domain(RUNTIME)
        .expands(skip_layer_norm),
    row("SkipSimplifiedLayerNormalization", Stage, &[Float("epsilon")])
        .in_domain(RUNTIME)
        .needs(&[ONLY_VALUES])
        .expands(skip_rms_norm),
    row("GroupNorm", Stage, GROUP_NORM_ATTRIBUTES).in_domain(RUNTIME).expands(group_norm),
    row("SkipGroupNorm", Stage, GROUP_NORM_ATTRIBUTES).in_domain(RUNTIME).expands(group_norm),
    row("BiasAdd", Function, &[]).in_domain(RUNTIME).expands(bias_add),
    row("BiasGelu", Function, &[]).in_domain(RUNTIME).expands(bias_gelu),
    row("BiasSplitGelu", Function, &[]).in_domain(RUNTIME).expands(bias_split_gelu),
    row("FastGelu", Function, &[]).in_domain(RUNTIME).expands(fast_gelu),
    row("QuickGelu", Function, &[Float("alpha")]).in_domain(RUNTIME).expands(quick_gelu),
];

const GROUP_NORM_ATTRIBUTES: &[Attribute] =
    &[Int("activation"), Int("channels_last"), Float("epsilon"), Int("groups")];

/// The default of the normalizations that were made for BERT.
const BERT_EPSILON: f64 = 1e-12;
const CHANNELS_FIRST: [usize; 4] = [0, 3, 1, 2];
const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];

fn quick_gelu(e: &mut Expansion) -> Result<()> {
    let x = e.input(0)?;
    let slope = e.float(e.node.float("alpha").unwrap_or(1.702) as f32);
    let scaled = e.op("Mul", &[&x, &slope]);
    let gate = e.op("Sigmoid", &[&scaled]);
    let result = e.op("Mul", &[&x, &gate]);
    e.set_output(0, &result);
    Ok(())
}

fn bias_gelu(e: &mut Expansion) -> Result<()> {
    let sum = e.op("Add", &[&e.input(0)?, &e.input(1)?]);
    let result = exact_gelu(e, &sum);
    e.set_output(0, &result);
    Ok(())
}

fn fast_gelu(e: &mut Expansion) -> Result<()> {
    let sum = e.plus_optional(&e.input(0)?, 1);
    let result = tanh_gelu(e, &sum);
    e.set_output(0, &result);
    Ok(())
}

fn gemm_fast_gelu(e: &mut Expansion) -> Result<()> {
    let product = e.op("MatMul", &[&e.input(0)?, &e.input(1)?]);
    let sum = e.plus_optional(&product, 2);
    let result = tanh_gelu(e, &sum);
    e.set_output(0, &result);
    Ok(())
}

fn bias_split_gelu(e: &mut Expansion) -> Result<()> {
    let x = e.input(0)?;
    let [_, _, width] = x.sizes()?;
    if !width.is_multiple_of(2) {
        return Err(x.wrong_shape("an even count of channels"));
    }
    let sum = e.op("Add", &[&x, &e.input(1)?]);
    let values = e.slice(&sum, 2, 0..width / 2);
    let gates = e.slice(&sum, 2, width / 2..width);
    let gates = exact_gelu(e, &gates);
    let result = e.op("Mul", &[&values, &gates]);
    e.set_output(0, &result);
    Ok(())
}

/// ONNX Runtime's own, which every opset may use.
fn exact_gelu(e: &mut Expansion, x: &str) -> String {
    e.add(NodeProto { domain: RUNTIME.into(), ..e.node_of("Gelu", &[x]) })
}

fn tanh_gelu(e: &mut Expansion, x: &str) -> String {
    e.add(e.node_of("Gelu", &[x]).with_text("approximate", "tanh"))
}

fn bias_add(e: &mut Expansion) -> Result<()> {
    let biased = e.op("Add", &[&e.input(0)?, &e.input(1)?]);
    let result = e.op("Add", &[&biased, &e.input(2)?]);
    e.set_output(0, &result);
    Ok(())
}

fn matmul(e: &mut Expansion) -> Result<()> {
    let left = factor(e, 0, "A")?;
    let right = factor(e, 1, "B")?;
    let mut result = e.op("MatMul", &[&left, &right]);
    if let Some(alpha) = e.node.float("alpha").filter(|&alpha| alpha != 1.0) {
        let alpha = e.float(alpha as f32);
        result = e.op("Mul", &[&result, &alpha]);
    }
    e.set_output(0, &result);
    Ok(())
}

/// An operand of FusedMatMul, whose attributes end in `letter`.
fn factor(e: &mut Expansion, position: usize, letter: &str) -> Result<String> {
    let x = e.input(position)?;
    let rank = x.shape.len();
    let mut order = Vec::from_iter(0..rank);
    if rank > 2 && e.node.flag(&format!("transBatch{letter}")) {
        order[..rank - 1].rotate_left(1);
    }
    if rank > 1 && e.node.flag(&format!("trans{letter}")) {
        order.swap(rank - 2, rank - 1);
    }
    Ok(if order.is_sorted() { x.name } else { e.transpose(&x, &order) })
}

fn channels_last_conv(e: &mut Expansion) -> Result<()> {
    let image = e.transpose(&e.input(0)?, &CHANNELS_FIRST);
    let weights = e.transpose(&e.input(1)?, &CHANNELS_FIRST);
    let mut conv = e.node_of("Conv", &[&image, &weights]);
    conv.input.extend(e.optional(2).map(|bias| bias.name));
    conv.attribute.clone_from(&e.node.attribute);
    let result = e.add(conv);
    let result = e.transpose(&result, &CHANNELS_LAST);
    e.set_output(0, &result);
    Ok(())
}

fn normalization(e: &Expansion, op: &str, inputs: &[&str]) -> NodeProto {
    let epsilon = e.node.float("epsilon").unwrap_or(BERT_EPSILON);
    e.node_of(op, inputs).with_float("epsilon", epsilon as f32)
}

/// The sum that a skip normalization works on. The bias comes first, so that it folds into the
/// layer before.
fn residual(e: &mut Expansion, bias: usize) -> Result<String> {
    let biased = e.plus_optional(&e.input(0)?, bias);
    let sum = e.op("Add", &[&biased, &e.input(1)?]);
    e.set_output(3, &sum);
    Ok(sum)
}

fn skip_layer_norm(e: &mut Expansion) -> Result<()> {
    let sum = residual(e, 4)?;
    let mut norm = normalization(e, "LayerNormalization", &[&sum, &e.input(2)?]);
    norm.input.extend(e.optional(3).map(|shift| shift.name));
    for (position, result) in e.add_many::<3>(norm).iter().enumerate() {
        e.set_output(position, result);
    }
    Ok(())
}

fn skip_rms_norm(e: &mut Expansion) -> Result<()> {
    let sum = residual(e, 3)?;
    let result = e.add(normalization(e, "SimplifiedLayerNormalization", &[&sum, &e.input(2)?]));
    e.set_output(0, &result);
    Ok(())
}

fn embed_layer_norm(e: &mut Expansion) -> Result<()> {
    let ids = e.input(0)?;
    let [batch, tokens] = ids.sizes()?;
    let positions = match e.optional(8) {
        Some(given) => given.name,
        None => e.iota(&[tokens]),
    };
    let words = e.gather(&e.input(2)?, 0, &ids);
    let places = e.gather(&e.input(3)?, 0, &positions);
    let mut sum = e.op("Add", &[&words, &places]);
    if let Some(segment_ids) = e.optional(1) {
        let segments = e.gather(&e.input(4)?, 0, &segment_ids);
        sum = e.op("Add", &[&sum, &segments]);
    }
    let result = e.add(normalization(e, "LayerNormalization", &[&sum, &e.input(5)?, &e.input(6)?]));
    let lengths = match e.optional(7) {
        Some(mask) => count_of_ones(e, &mask),
        None => e.constant(Stored::filled(DataType::I32, vec![batch], 0.0)),
    };
    e.set_output(0, &result);
    e.set_output(1, &lengths);
    e.set_output(2, &sum);
    Ok(())
}

/// In each row of a mask.
fn count_of_ones(e: &mut Expansion, mask: &str) -> String {
    let one = e.constant(Stored::filled(DataType::I32, vec![], 1.0));
    let mask = e.cast(mask, DataType::I32);
    let is_one = e.op("Equal", &[&mask, &one]);
    let ones = e.cast(&is_one, DataType::I32);
    let sum = e.with_list(e.node_of("ReduceSum", &[&ones]), 13, "axes", vec![1]);
    e.add(sum.with_int("keepdims", 0))
}

/// GroupNorm, and SkipGroupNorm, which has two more inputs to add first.
fn group_norm(e: &mut Expansion) -> Result<()> {
    let x = e.input(0)?;
    let is_last = e.node.int("channels_last") != Some(0);
    let sizes = x.sizes::<4>()?;
    let channels = sizes[if is_last { 3 } else { 1 }];
    let mut sum = x.name;
    for term in [4, 3].map(|position| e.optional(position)).into_iter().flatten() {
        let samples = term.shape.iter().product::<usize>() / channels.max(1);
        let spread = match term.shape.len() {
            4 => term.name,
            _ if is_last => e.reshape(&term, &[samples, 1, 1, channels]),
            _ => e.reshape(&term, &[samples, channels, 1, 1]),
        };
        sum = e.op("Add", &[&sum, &spread]);
    }
    e.set_output(1, &sum);

    let image = if is_last { e.transpose(&sum, &CHANNELS_FIRST) } else { sum };
    let norm = e.node_of("GroupNormalization", &[&image, &e.input(1)?, &e.input(2)?]);
    let norm = norm.with_float("epsilon", e.node.float("epsilon").unwrap_or(1e-5) as f32);
    let mut result = e.add(norm.with_int("num_groups", e.positive("groups")? as i64));
    match e.node.int("activation").unwrap_or(0) {
        0 => {}
        1 => {
            let gate = e.op("Sigmoid", &[&result]);
            result = e.op("Mul", &[&result, &gate]);
        }
        other => invalid!("its activation is {other}, and must be 0 or 1"),
    }
    if is_last {
        result = e.transpose(&result, &CHANNELS_LAST);
    }
    e.set_output(0, &result);
    Ok(())
}
