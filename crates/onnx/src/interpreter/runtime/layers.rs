//! Fused activations, normalizations and products.

use crate::interpreter::elementwise::{ADD, MUL, sigmoid};
use crate::interpreter::layout::{reshaped, taken, transposed};
use crate::interpreter::step::Step;
use crate::interpreter::{elementwise, normalization, products, windows};
use crate::model::{NodeExt, NodeProto, Stored};
use pimc_base::Result;

/// Runs a standard operator's kernel as one stage of a fused one.
pub fn stage<T>(
    step: &Step,
    node: &NodeProto,
    inputs: &[Option<&Stored>],
    kernel: fn(&Step) -> Result<T>,
) -> Result<T> {
    let inputs = Vec::from_iter(inputs.iter().map(|input| input.cloned()));
    kernel(&Step { node, opset: step.opset, inputs: &inputs })
}

pub fn plus(x: &Stored, term: Option<&Stored>) -> Result<Stored> {
    term.map_or(Ok(x.clone()), |term| ADD.apply(x, term))
}

/// The entries `range` of an axis.
pub fn part(x: &Stored, axis: usize, range: std::ops::Range<usize>) -> Result<Stored> {
    taken(x, axis, &Vec::from_iter(range))
}

pub fn gelu(step: &Step, x: Stored, approximate: &str) -> Result<Stored> {
    let node = NodeProto::default().with_text("approximate", approximate);
    stage(step, &node, &[Some(&x)], elementwise::gelu)
}

pub fn split_gelu(step: &Step) -> Result<Stored> {
    let sum = ADD.pair(step)?;
    let half = sum.shape[2] / 2;
    MUL.apply(&part(&sum, 2, 0..half)?, &gelu(step, part(&sum, 2, half..2 * half)?, "none")?)
}

pub fn scaled_product(step: &Step) -> Result<Stored> {
    let operand = |x: &Stored, batch_flag, flag| {
        let Some(last) = x.shape.len().checked_sub(1).filter(|&last| last > 0) else {
            return x.clone();
        };
        let rows = if step.flag(batch_flag) { 0 } else { last - 1 };
        let matrix = if step.flag(flag) { [last, rows] } else { [rows, last] };
        transposed(x, &Vec::from_iter((0..last).filter(|&axis| axis != rows).chain(matrix)))
    };
    let left = operand(step.input(0)?, "transBatchA", "transA");
    let right = operand(step.input(1)?, "transBatchB", "transB");
    let product = products::matmul(&left, &right)?;
    Ok(product.like(product.reals().map(|x| x * step.real("alpha", 1.0))))
}

fn channels_first(x: &Stored) -> Stored {
    transposed(x, &[0, 3, 1, 2])
}

fn channels_last(x: &Stored) -> Stored {
    transposed(x, &[0, 2, 3, 1])
}

pub fn channels_last_conv(step: &Step) -> Result<Stored> {
    let image = channels_first(step.input(0)?);
    let weights = channels_first(step.input(1)?);
    let inputs = [Some(&image), Some(&weights), step.filled(2)];
    Ok(channels_last(&stage(step, step.node, &inputs, windows::convolve)?))
}

/// The attributes of a normalization that was made for BERT.
pub fn with_small_epsilon(step: &Step) -> NodeProto {
    NodeProto::default().with_float("epsilon", step.real("epsilon", 1e-12) as f32)
}

pub fn skip_norm(step: &Step) -> Result<Vec<Stored>> {
    let is_simplified = step.op_type.contains("Simplified");
    let sum = plus(&ADD.pair(step)?, step.filled(if is_simplified { 3 } else { 4 }))?;
    let node = with_small_epsilon(step);
    let inputs = [Some(&sum), step.filled(2), step.filled(3)];
    let mut results = if is_simplified {
        let mut results = stage(step, &node, &inputs, normalization::root_mean_square)?;
        let no_mean = results[1].like(results[1].reals().map(|_| 0.0));
        results.insert(1, no_mean);
        results
    } else {
        stage(step, &node, &inputs, normalization::layer)?
    };
    results.push(sum);
    Ok(results)
}

pub fn group_norm(step: &Step) -> Result<Vec<Stored>> {
    let is_last = step.int("channels_last").unwrap_or(1) != 0;
    let as_image = |x: &Stored| match *x.shape {
        [channels] => reshaped(x, vec![1, channels, 1, 1]),
        [samples, channels] => reshaped(x, vec![samples, channels, 1, 1]),
        _ => Ok(if is_last { channels_first(x) } else { x.clone() }),
    };
    let mut sum = as_image(step.input(0)?)?;
    for term in [step.filled(3), step.filled(4)].into_iter().flatten() {
        sum = ADD.apply(&sum, &as_image(term)?)?;
    }
    let node = step.node.clone().with_int("num_groups", step.count("groups")? as i64);
    let inputs = [Some(&sum), step.filled(1), step.filled(2)];
    let mut result = stage(step, &node, &inputs, normalization::group)?;
    if step.flag("activation") {
        result = result.like(result.reals().map(|x| x * sigmoid(x)));
    }
    Ok([result, sum].map(|x| if is_last { channels_last(&x) } else { x }).into())
}
