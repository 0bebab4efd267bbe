//! Fused activations, normalizations and products.

use crate::interpreter::activations::{self, sigmoid};
use crate::interpreter::arrays::{reshaped, take_along, transposed};
use crate::interpreter::call::{KernelCall, require_rank};
use crate::interpreter::elementwise::{ADD, MUL, map};
use crate::interpreter::kernel::{Kernel, kernel, kernel_many};
use crate::interpreter::{normalization, products, windows};
use crate::model::{NodeExt, NodeProto, Stored};
use pimc_base::{Result, invalid};

pub const KERNELS: &[Kernel] = &[
    kernel("QuickGelu", |call| map(call, |x| x * sigmoid(call.float_or("alpha", 1.702) * x))),
    kernel("BiasGelu", |call| gelu(call, ADD.pair(call)?, "none")),
    kernel("FastGelu", |call| gelu(call, plus(call.input(0)?, call.non_empty(1))?, "tanh")),
    kernel("GemmFastGelu", gemm_fast_gelu),
    kernel("BiasSplitGelu", split_gelu),
    kernel("BiasAdd", |call| ADD.fold(call)),
    kernel("FusedMatMul", scaled_product),
    kernel("TransposeMatMul", scaled_product),
    kernel("NhwcConv", channels_last_conv),
    kernel_many("SkipLayerNormalization", skip_norm),
    kernel_many("SkipSimplifiedLayerNormalization", skip_norm),
    kernel_many("GroupNorm", group_norm),
    kernel_many("SkipGroupNorm", group_norm),
];

/// Runs a standard operator's kernel as one stage of a fused one.
pub fn run_stage<T>(
    call: &KernelCall,
    node: &NodeProto,
    inputs: &[Option<&Stored>],
    kernel: fn(&KernelCall) -> Result<T>,
) -> Result<T> {
    let inputs = Vec::from_iter(inputs.iter().map(|input| input.cloned()));
    kernel(&KernelCall { node, opset: call.opset, inputs: &inputs })
}

pub fn plus(x: &Stored, term: Option<&Stored>) -> Result<Stored> {
    term.map_or(Ok(x.clone()), |term| ADD.apply(x, term))
}

/// The entries `range` of an axis.
pub fn part(x: &Stored, axis: usize, range: std::ops::Range<usize>) -> Result<Stored> {
    if x.shape.get(axis).is_none_or(|&size| range.end > size) {
        invalid!("a tensor of shape {:?} has no entries {range:?} on axis {axis}", x.shape);
    }
    take_along(x, axis, &Vec::from_iter(range))
}

fn gelu(call: &KernelCall, x: Stored, approximate: &str) -> Result<Stored> {
    let node = NodeProto::default().with_text("approximate", approximate);
    run_stage(call, &node, &[Some(&x)], activations::gelu)
}

fn split_gelu(call: &KernelCall) -> Result<Stored> {
    let sum = ADD.pair(call)?;
    let [_, _, channels] = require_rank(&sum, "input")?;
    let half = channels / 2;
    MUL.apply(&part(&sum, 2, 0..half)?, &gelu(call, part(&sum, 2, half..2 * half)?, "none")?)
}

fn scaled_product(call: &KernelCall) -> Result<Stored> {
    let operand = |x: &Stored, batch_flag, flag| {
        let Some(last) = x.shape.len().checked_sub(1).filter(|&last| last > 0) else {
            return x.clone();
        };
        let rows = if call.flag(batch_flag) { 0 } else { last - 1 };
        let matrix = if call.flag(flag) { [last, rows] } else { [rows, last] };
        transposed(x, &Vec::from_iter((0..last).filter(|&axis| axis != rows).chain(matrix)))
    };
    let left = operand(call.input(0)?, "transBatchA", "transA");
    let right = operand(call.input(1)?, "transBatchB", "transB");
    let product = products::matmul(&left, &right)?;
    Ok(product.like(product.reals().map(|x| x * call.float_or("alpha", 1.0))))
}

fn channels_first(x: &Stored) -> Result<Stored> {
    require_rank::<4>(x, "input")?;
    Ok(transposed(x, &[0, 3, 1, 2]))
}

fn channels_last(x: &Stored) -> Stored {
    transposed(x, &[0, 2, 3, 1])
}

fn channels_last_conv(call: &KernelCall) -> Result<Stored> {
    let image = channels_first(call.input(0)?)?;
    let weights = channels_first(call.input(1)?)?;
    let inputs = [Some(&image), Some(&weights), call.non_empty(2)];
    Ok(channels_last(&run_stage(call, call.node, &inputs, windows::convolve)?))
}

/// A node with only this one's epsilon, whose default is BERT's.
pub fn with_small_epsilon(call: &KernelCall) -> NodeProto {
    NodeProto::default().with_float("epsilon", call.float_or("epsilon", 1e-12) as f32)
}

fn skip_norm(call: &KernelCall) -> Result<Vec<Stored>> {
    let is_simplified = call.op_type.contains("Simplified");
    let sum = plus(&ADD.pair(call)?, call.non_empty(if is_simplified { 3 } else { 4 }))?;
    let node = with_small_epsilon(call);
    let inputs = [Some(&sum), call.non_empty(2), call.non_empty(3)];
    let mut results = if is_simplified {
        let mut results = run_stage(call, &node, &inputs, normalization::root_mean_square)?;
        let no_mean = results[1].like(results[1].reals().map(|_| 0.0));
        results.insert(1, no_mean);
        results
    } else {
        run_stage(call, &node, &inputs, normalization::layer)?
    };
    results.push(sum);
    Ok(results)
}

fn group_norm(call: &KernelCall) -> Result<Vec<Stored>> {
    let is_last = call.int("channels_last").unwrap_or(1) != 0;
    let as_image = |x: &Stored| match *x.shape {
        [channels] => reshaped(x, vec![1, channels, 1, 1]),
        [samples, channels] => reshaped(x, vec![samples, channels, 1, 1]),
        _ if is_last => channels_first(x),
        _ => Ok(x.clone()),
    };
    let mut sum = as_image(call.input(0)?)?;
    for term in [call.non_empty(3), call.non_empty(4)].into_iter().flatten() {
        sum = ADD.apply(&sum, &as_image(term)?)?;
    }
    let node = call.node.clone().with_int("num_groups", call.positive("groups")? as i64);
    let inputs = [Some(&sum), call.non_empty(1), call.non_empty(2)];
    let mut result = run_stage(call, &node, &inputs, normalization::group)?;
    if call.flag("activation") {
        result = result.like(result.reals().map(|x| x * sigmoid(x)));
    }
    Ok([result, sum].map(|x| if is_last { channels_last(&x) } else { x }).into())
}

fn gemm_fast_gelu(call: &KernelCall) -> Result<Stored> {
    let product = products::matmul(call.input(0)?, call.input(1)?)?;
    gelu(call, plus(&product, call.non_empty(2))?, "tanh")
}
