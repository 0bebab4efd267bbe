//! ONNX Runtime's own operators, as its CPU kernels compute them.

mod attention;
mod embeddings;
mod grouped_query;
mod layers;

use super::elementwise::{ADD, map, sigmoid};
use super::kernels::Kernel;
use super::products::matmul;

#[rustfmt::skip]
pub fn find(op: &str) -> Option<Kernel> {
    use Kernel::{Many, One};
    Some(match op {
        "QuickGelu" => One(|s| map(s, |x| x * sigmoid(s.real("alpha", 1.702) * x))),
        "BiasGelu" => One(|s| layers::gelu(s, ADD.pair(s)?, "none")),
        "FastGelu" => One(|s| layers::gelu(s, layers::plus(s.input(0)?, s.filled(1))?, "tanh")),
        "GemmFastGelu" => One(|s| {
            let product = matmul(s.input(0)?, s.input(1)?)?;
            layers::gelu(s, layers::plus(&product, s.filled(2))?, "tanh")
        }),
        "BiasSplitGelu" => One(layers::split_gelu),
        "BiasAdd" => One(|s| ADD.fold(s)),
        "FusedMatMul" | "TransposeMatMul" => One(layers::scaled_product),
        "NhwcConv" => One(layers::channels_last_conv),
        "SkipLayerNormalization" | "SkipSimplifiedLayerNormalization" => Many(layers::skip_norm),
        "GroupNorm" | "SkipGroupNorm" => Many(layers::group_norm),
        "EmbedLayerNormalization" => Many(embeddings::normalised),
        "GatherBlockQuantized" => One(embeddings::block_quantized),
        "RotaryEmbedding" => One(embeddings::rotary),
        "Attention" => Many(attention::projected),
        "MultiHeadAttention" => Many(attention::multi_head),
        "GroupQueryAttention" => Many(grouped_query::attention),
        _ => return None,
    })
}
