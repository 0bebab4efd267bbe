//! The function that computes each operator.

use super::elementwise::{
    self, ADD, Binary, DIV, MAX, MIN, MUL, POW, PRELU, SUB, compare, fused, map, map_exactly,
    softplus, test,
};
use super::layout::{joined, reshaped};
use super::step::Step;
use super::{
    attention, indexed, movement, normalization, products, recurrent, reductions, resize, sampling,
    selection, signals, windows,
};
use crate::conversion::convert;
use crate::model::{Half, NodeExt, Stored};
use pimc_base::tensor::DataType;
use pimc_base::{Result, unsupported};
use std::cmp::Ordering;

pub enum Kernel {
    One(fn(&Step) -> Result<Stored>),
    /// Gives the leading outputs.
    Many(fn(&Step) -> Result<Vec<Stored>>),
}

#[rustfmt::skip]
pub fn find(op: &str) -> Option<Kernel> {
    use Kernel::{Many, One};
    Some(match op {
        "Abs" => One(|s| map_exactly(s, f64::abs, i64::wrapping_abs)),
        "Neg" => One(|s| map_exactly(s, |x| -x, i64::wrapping_neg)),
        "Sign" => One(|s| map(s, |x| if x == 0.0 { x } else { x.signum() })),
        "BitwiseNot" => One(|s| map_exactly(s, |_| f64::NAN, |x| !x)),
        "Ceil" => One(|s| map(s, f64::ceil)),
        "Floor" => One(|s| map(s, f64::floor)),
        "Round" => One(|s| map(s, f64::round_ties_even)),
        "Reciprocal" => One(|s| map(s, f64::recip)),
        "Sqrt" => One(|s| map(s, f64::sqrt)),
        "Exp" => One(|s| map(s, f64::exp)),
        "Expm1" => One(|s| map(s, f64::exp_m1)),
        "Log" => One(|s| map(s, f64::ln)),
        "Log1p" => One(|s| map(s, f64::ln_1p)),
        "Erf" => One(|s| map(s, libm::erf)),
        "Sin" => One(|s| map(s, f64::sin)),
        "Cos" => One(|s| map(s, f64::cos)),
        "Tan" => One(|s| map(s, f64::tan)),
        "Asin" => One(|s| map(s, f64::asin)),
        "Acos" => One(|s| map(s, f64::acos)),
        "Atan" => One(|s| map(s, f64::atan)),
        "Sinh" => One(|s| map(s, f64::sinh)),
        "Cosh" => One(|s| map(s, f64::cosh)),
        "Asinh" => One(|s| map(s, f64::asinh)),
        "Acosh" => One(|s| map(s, f64::acosh)),
        "Atanh" => One(|s| map(s, f64::atanh)),
        "Softplus" => One(|s| map(s, softplus)),
        "Softsign" => One(|s| map(s, |x| x / (1.0 + x.abs()))),
        "Mish" => One(|s| map(s, |x| x * softplus(x).tanh())),
        "HardSwish" => One(|s| map(s, |x| x * (x / 6.0 + 0.5).clamp(0.0, 1.0))),
        "Gelu" => One(elementwise::gelu),
        "GeGLU" => One(|s| MUL.apply(&elementwise::gelu(s)?, s.input(1)?)),
        "SwiGLU" => One(|s| {
            let gate = map(s, |x| x * elementwise::sigmoid(s.real("alpha", 1.0) * x))?;
            MUL.apply(&gate, s.input(1)?)
        }),
        "Relu" | "Sigmoid" | "Tanh" | "LeakyRelu" | "Elu" | "Celu" | "Selu" | "HardSigmoid"
        | "Swish" | "ThresholdedRelu" | "Shrink" => One(elementwise::activate),
        "Clip" => One(elementwise::clip),
        "Scaler" => One(elementwise::scaler),
        "Binarizer" => One(|s| map(s, |x| f64::from(x > s.real("threshold", 0.0)))),

        "Add" => One(|s| ADD.pair(s)),
        "Sub" => One(|s| SUB.pair(s)),
        "Mul" => One(|s| MUL.pair(s)),
        "Div" => One(|s| DIV.pair(s)),
        "Pow" => One(|s| POW.pair(s)),
        "PRelu" => One(|s| PRELU.pair(s)),
        "Mod" => One(elementwise::remainder),
        "Sum" => One(|s| ADD.fold(s)),
        "Max" => One(|s| MAX.fold(s)),
        "Min" => One(|s| MIN.fold(s)),
        "Mean" => One(elementwise::mean),
        "And" | "BitwiseAnd" => One(|s| Binary::of_bits(|a, b| Some(a & b)).pair(s)),
        "Or" | "BitwiseOr" => One(|s| Binary::of_bits(|a, b| Some(a | b)).pair(s)),
        "Xor" | "BitwiseXor" => One(|s| Binary::of_bits(|a, b| Some(a ^ b)).pair(s)),
        "BitShift" => One(elementwise::bit_shift),
        "Not" => One(|s| test(s, |x| x == 0.0)),
        "IsNaN" => One(|s| test(s, f64::is_nan)),
        "IsInf" => One(elementwise::is_infinite),
        "Equal" => One(|s| compare(s, Ordering::is_eq)),
        "Greater" => One(|s| compare(s, Ordering::is_gt)),
        "GreaterOrEqual" => One(|s| compare(s, Ordering::is_ge)),
        "Less" => One(|s| compare(s, Ordering::is_lt)),
        "LessOrEqual" => One(|s| compare(s, Ordering::is_le)),
        "Where" => One(elementwise::select),

        "Identity" => One(|s| s.input(0).cloned()),
        "Dropout" => Many(dropout),
        "Cast" => One(|s| cast(s, DataType::from_code(s.int("to").unwrap_or(0))?)),
        "BitCast" => One(|s| {
            let x = s.input(0)?;
            let kind = DataType::from_code(s.int("to").unwrap_or(0))?;
            if kind.bytes() != x.kind.bytes() { unsupported!("it needs two types of one width") }
            Ok(Stored { kind, ..x.clone() })
        }),
        "CastLike" => One(|s| cast(s, s.input(1)?.kind)),
        "QuantizeLinear" | "DequantizeLinear" => One(|s| convert(s, s.input(0)?, s.input(1)?, s.optional(2))),
        "Shape" => One(movement::shape),
        "Size" => One(|s| Ok(Stored::from_int(s.input(0)?.elements() as i64))),
        "ConstantOfShape" => One(movement::constant_of_shape),
        "Range" => One(movement::range),
        "EyeLike" => One(movement::eye_like),
        "Reshape" => One(movement::reshape),
        "Flatten" => One(movement::flatten),
        "Squeeze" => One(movement::squeeze),
        "Unsqueeze" => One(movement::unsqueeze),
        "Expand" => One(movement::expand),
        "Transpose" => One(movement::transpose),
        "Concat" => One(|s| joined(&s.all_inputs()?, s.axis(1)?)),
        "Split" => Many(movement::split),
        "Slice" => One(movement::slice),
        "Tile" => One(movement::tile),
        "Pad" => One(movement::pad),
        "CenterCropPad" => One(movement::center_crop_pad),
        "DepthToSpace" | "SpaceToDepth" => One(movement::blocks),
        "Trilu" => One(movement::triangle),
        "Resize" | "Upsample" => One(resize::resize),
        "RoiAlign" => One(sampling::roi_align),
        "GridSample" => One(sampling::grid_sample),
        "AffineGrid" => One(sampling::affine_grid),

        "Gather" => One(indexed::gather),
        "GatherElements" => One(indexed::gather_elements),
        "GatherND" => One(indexed::gather_slices),
        "Scatter" | "ScatterElements" => One(indexed::scatter_elements),
        "ScatterND" => One(indexed::scatter_slices),
        "ArrayFeatureExtractor" => One(indexed::extract_features),
        "MaxUnpool" => One(windows::unpool),
        "Col2Im" => One(windows::fold_columns),
        "TensorScatter" => One(indexed::write_cache),
        "OneHot" => One(indexed::one_hot),
        "ReverseSequence" => One(indexed::reverse_sequences),
        "TopK" => Many(selection::top_k),
        "NonZero" => One(selection::non_zero),
        "Compress" => One(selection::compress),
        "Unique" => Many(selection::unique),
        "NonMaxSuppression" => One(selection::non_max_suppression),

        _ if op.starts_with("Reduce") => One(reductions::reduce),
        "ArgMax" => One(|s| reductions::arg_extreme(s, 1.0)),
        "ArgMin" => One(|s| reductions::arg_extreme(s, -1.0)),
        "CumSum" => One(|s| reductions::running(s, 0, ADD)),
        "CumProd" => One(|s| reductions::running(s, 1, MUL)),
        "LogCumSumExp" => One(reductions::running_log_sum),
        "Softmax" => One(|s| reductions::by_row(s, reductions::softmax)),
        "LogSoftmax" => One(|s| reductions::by_row(s, reductions::log_softmax)),
        "NegativeLogLikelihoodLoss" => One(|s| reductions::loss(s, s.input(0)?)),
        "SoftmaxCrossEntropyLoss" => Many(reductions::cross_entropy),
        "Hardmax" => One(|s| reductions::by_row(s, reductions::hardmax)),

        "BatchNormalization" => Many(normalization::batch),
        "InstanceNormalization" => One(normalization::instance),
        "GroupNormalization" => One(normalization::group),
        "LayerNormalization" => Many(normalization::layer),
        "RMSNormalization" | "SimplifiedLayerNormalization" => Many(normalization::root_mean_square),
        "MeanVarianceNormalization" => One(normalization::mean_variance),
        "LpNormalization" => One(normalization::lp),
        "Normalizer" => One(normalization::normalizer),
        "LRN" => One(normalization::local_response),

        "MatMul" => One(|s| products::matmul(s.input(0)?, s.input(1)?)),
        "Gemm" => One(products::gemm),
        "FusedGemm" => One(|s| fused(s, products::gemm(s)?)),
        "Einsum" => One(products::einsum),
        "Det" => One(products::determinant),
        "RotaryEmbedding" => One(attention::rotary),
        "Attention" => Many(attention::attention),
        "Conv" | "ConvTranspose" => One(windows::convolve),
        "FusedConv" => One(|s| {
            let result = windows::convolve(s)?;
            fused(s, s.optional(3).map_or(Ok(result.clone()), |residual| ADD.apply(&result, residual))?)
        }),
        "MaxPool" | "AveragePool" | "LpPool" | "GlobalMaxPool" | "GlobalAveragePool"
        | "GlobalLpPool" => Many(windows::pool),
        "GRU" | "LSTM" | "RNN" => Many(recurrent::recurrent),
        "MatMulInteger" => One(|s| products::matmul(&centred(s, 0, 1)?, &centred(s, 1, 0)?)),
        "ConvInteger" => One(|s| {
            let inputs = [Some(centred(s, 0, 0)?), Some(centred(s, 1, s.input(1)?.shape.len().max(1) - 1)?)];
            windows::convolve(&Step { inputs: &inputs, ..*s })
        }),

        "BlackmanWindow" | "HammingWindow" | "HannWindow" => One(signals::window),
        "DFT" => One(signals::fourier),
        "STFT" => One(signals::short_time_fourier),
        "MelWeightMatrix" => One(signals::mel_filters),
        _ => return None,
    })
}

fn cast(step: &Step, kind: DataType) -> Result<Stored> {
    let x = step.input(0)?;
    // The result of a Cast to half precision is held as `float`, which has all its values.
    let rounded =
        |round: fn(f32) -> f32| Stored::from_floats(x.shape.clone(), x.floats().map(round));
    Ok(match (kind, Half::of_cast(step)) {
        (_, Some(Half::Float16)) => rounded(|x| half::f16::from_f32(x).into()),
        (_, Some(Half::BFloat16)) => rounded(|x| half::bf16::from_f32(x).into()),
        (DataType::Small(small), _) => {
            Stored::rounded(small, x.shape.clone(), x.reals(), crate::model::rounding(step))
        }
        _ => x.cast(kind),
    })
}

fn dropout(step: &Step) -> Result<Vec<Stored>> {
    if step.scalar(2).is_some_and(|training| training != 0.0) {
        unsupported!("it needs inference mode, not training mode");
    }
    Ok(vec![step.input(0)?.clone(), test(step, |_| true)?])
}

/// An integer operand less its zero point, a list of which runs along the axis `from_end`.
fn centred(step: &Step, place: usize, from_end: usize) -> Result<Stored> {
    let x = step.input(place)?.cast(DataType::I32);
    match step.filled(place + 2) {
        Some(list) if list.shape.len() == 1 => {
            SUB.apply(&x, &reshaped(list, [&*list.shape, &vec![1; from_end]].concat())?)
        }
        Some(zero_points) => SUB.apply(&x, zero_points),
        None => Ok(x),
    }
}
