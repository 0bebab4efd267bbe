//! The one table of operators, from which come the lowering, the refusals and `pimc ops`.

use super::Role::{self, Arithmetic, Conversion, Finish, Function, Host, Layer, Stage, View};
use super::activations::{self, FLOAT_OPERANDS, compare};
use super::convolution::{self, CONSTANT_WEIGHTS};
use super::elementwise::{self, fold, step, unary};
use super::expansions::attention::{self as runtime_attention, NO_ROTARY, OWN_BUFFERS, PLAIN_MASK};
use super::expansions::{grouped_query, layers, rotary};
use super::indexed::{self, KNOWN_INDICES, PLAIN_REDUCTION};
use super::normalization::{self, CONSTANT_STATISTICS};
use super::recurrent::{CONSTANT_GATES, recurrent};
use super::reductions::{self, reduce};
use super::reindex::{self, CONSTANT_INDICES};
use super::reshape::{self, CONSTANT_AXES, CONSTANT_SHAPE, INFERENCE};
use super::window::{self, TOUCHING_WINDOWS};
use super::{
    Call, Expander, Lower, ML, ONLY_VALUES, Operator, RUNTIME, Rule, attention, einsum, functions,
    fused, patterns, resize, running,
};
use crate::frontend::builder::{Builder, Reduction, Value};
use crate::frontend::quantized;
use crate::graph::{StepOp, recipes};
use pimc_base::Result;

const fn row(name: &'static str, role: Role, attributes: &'static str) -> Operator {
    Operator { name, domain: "", role, attributes, rules: &[], lower: Lower::Never }
}

impl Operator {
    const fn of(self, domain: &'static str) -> Self {
        Self { domain, ..self }
    }

    const fn needs(self, rules: &'static [Rule]) -> Self {
        Self { rules, ..self }
    }

    const fn one(self, lower: fn(&mut Builder, &Call) -> Result<Value>) -> Self {
        Self { lower: Lower::One(lower), ..self }
    }

    const fn many(self, lower: fn(&mut Builder, &Call) -> Result<Vec<Value>>) -> Self {
        Self { lower: Lower::Many(lower), ..self }
    }

    const fn expands(self, expand: Expander) -> Self {
        Self { lower: Lower::Expand(expand), ..self }
    }
}

const CONV: &str = "auto_pad dilations group kernel_shape pads strides";
const REDUCE: &str = "axes keepdims noop_with_empty_axes";
const ARG: &str = "axis keepdims select_last_index";

/// The host's operators that have no attributes.
const PLAIN_HOST: &str = "Acos Acosh Asin Asinh Atan Atanh BitwiseAnd BitwiseNot BitwiseOr \
    BitwiseXor Ceil Cos Cosh Det Expm1 Floor Log1p NonZero Round SequenceAt SequenceConstruct \
    SequenceErase SequenceInsert SequenceLength Sin Sinh Tan";

pub fn rows() -> impl Iterator<Item = Operator> {
    let plain = PLAIN_HOST.split(' ').map(|name| row(name, Host, ""));
    plain.chain([LAYERS, STAGES, ELEMENTWISE, VIEWS, FUSED, HOST].concat())
}

#[rustfmt::skip]
const LAYERS: &[Operator] = &[
    row("Conv", Layer, CONV).needs(&[CONSTANT_WEIGHTS]).one(convolution::conv),
    row("ConvTranspose", Layer, "auto_pad dilations group kernel_shape output_padding output_shape pads strides")
        .needs(&[CONSTANT_WEIGHTS, convolution::COVERED_STRIDE]).one(convolution::conv_transpose),
    row("Gemm", Layer, "alpha beta transA transB").one(convolution::gemm),
    row("MatMul", Layer, "").one(|b, call| b.matmul(call.input(0)?, call.input(1)?)),
    row("Einsum", Layer, "equation").one(einsum::einsum),
    row("Attention", Layer, "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale softcap softmax_precision")
        .many(attention::attention),
    row("FusedConv", Layer, "activation activation_params auto_pad dilations group kernel_shape pads strides")
        .of(RUNTIME).needs(&[CONSTANT_WEIGHTS, fused::KNOWN_ACTIVATION]).one(fused::conv),
    row("FusedGemm", Layer, "activation activation_alpha activation_beta activation_gamma alpha beta transA transB")
        .of(RUNTIME).needs(&[fused::KNOWN_ACTIVATION]).one(fused::gemm),
    row("RNN", Layer, "activation_alpha activation_beta activations clip direction hidden_size layout")
        .needs(&[CONSTANT_GATES]).many(recurrent),
    row("GRU", Layer, "activation_alpha activation_beta activations clip direction hidden_size layout linear_before_reset")
        .needs(&[CONSTANT_GATES]).many(recurrent),
    row("LSTM", Layer, "activation_alpha activation_beta activations clip direction hidden_size input_forget layout")
        .needs(&[CONSTANT_GATES]).many(recurrent),

    // These have weights and no lowering, so they can only be folded.
    row("ConvInteger", Layer, CONV),
    row("MatMulInteger", Layer, ""),
];

#[rustfmt::skip]
const STAGES: &[Operator] = &[
    row("AveragePool", Stage, "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides")
        .needs(&[TOUCHING_WINDOWS]).one(window::average_pool),
    row("MaxPool", Stage, "auto_pad ceil_mode dilations kernel_shape pads storage_order strides")
        .needs(&[TOUCHING_WINDOWS, ONLY_VALUES]).one(window::max_pool),
    row("GlobalAveragePool", Stage, "").one(|b, call| window::global_pool(b, call, Reduction::Mean)),
    row("GlobalMaxPool", Stage, "").one(|b, call| window::global_pool(b, call, Reduction::Max)),

    row("BatchNormalization", Stage, "epsilon momentum spatial training_mode")
        .needs(&[CONSTANT_STATISTICS, INFERENCE, ONLY_VALUES]).one(normalization::batch),
    row("GroupNormalization", Stage, "epsilon num_groups stash_type").one(normalization::group),
    row("InstanceNormalization", Stage, "epsilon").one(normalization::instance),
    row("LayerNormalization", Stage, "axis epsilon stash_type").many(normalization::layer),
    row("RMSNormalization", Stage, "axis epsilon stash_type").many(normalization::root_mean_square),
    // ONNX Runtime has put this one among the standard operators.
    row("SimplifiedLayerNormalization", Stage, "axis epsilon stash_type").many(normalization::root_mean_square),
    row("LpNormalization", Function, "axis p").one(normalization::unit_length),
    row("LRN", Function, "alpha beta bias size").needs(&[normalization::POSITIVE_RESPONSE]).one(normalization::local_response),
    row("Softmax", Function, "axis").one(attention::softmax),
    row("LogSoftmax", Finish, "axis").one(attention::log_softmax),

    row("CumProd", Finish, "exclusive reverse").needs(&[CONSTANT_AXES]).one(running::product),
    row("CumSum", Finish, "exclusive reverse").needs(&[CONSTANT_AXES]).one(running::sum),
    row("ReduceL1", Function, REDUCE).needs(&[CONSTANT_AXES]).one(|b, call| reduce(b, call, reductions::l1)),
    row("ReduceL2", Function, REDUCE).needs(&[CONSTANT_AXES]).one(|b, call| reduce(b, call, reductions::l2)),
    row("ReduceLogSum", Finish, REDUCE).needs(&[CONSTANT_AXES]).one(|b, call| reduce(b, call, reductions::log_sum)),
    row("ReduceLogSumExp", Finish, REDUCE).needs(&[CONSTANT_AXES]).one(|b, call| reduce(b, call, reductions::log_sum_exp)),
    row("ReduceMax", Arithmetic, REDUCE).needs(&[CONSTANT_AXES]).one(|b, call| reduce(b, call, reductions::max)),
    row("ReduceMean", Function, REDUCE).needs(&[CONSTANT_AXES]).one(|b, call| reduce(b, call, reductions::mean)),
    row("ReduceMin", Arithmetic, REDUCE).needs(&[CONSTANT_AXES]).one(|b, call| reduce(b, call, reductions::min)),
    row("ReduceProd", Finish, REDUCE).needs(&[CONSTANT_AXES]).one(|b, call| reduce(b, call, reductions::product)),
    row("ReduceSum", Arithmetic, REDUCE).needs(&[CONSTANT_AXES]).one(|b, call| reduce(b, call, reductions::sum)),
    row("ReduceSumSquare", Function, REDUCE).needs(&[CONSTANT_AXES]).one(|b, call| reduce(b, call, reductions::sum_square)),
];

#[rustfmt::skip]
const ELEMENTWISE: &[Operator] = &[
    row("Add", Arithmetic, "").one(super::masking::add),
    row("Sub", Arithmetic, "").one(|b, call| b.difference(call.input(0)?, call.input(1)?)),
    row("Mul", Arithmetic, "").one(functions::mul),
    row("Div", Arithmetic, "").one(functions::div),
    row("Sum", Arithmetic, "").one(|b, call| fold(b, call, |code, x, y| code.add(x, y))),
    row("Max", Arithmetic, "").one(|b, call| fold(b, call, |code, x, y| code.max(x, y))),
    row("Min", Arithmetic, "").one(|b, call| fold(b, call, |code, x, y| code.min(x, y))),
    row("Mean", Function, "").one(elementwise::mean),
    row("Neg", Arithmetic, "").one(|b, call| unary(b, call, |code, x| code.neg(x))),
    row("Abs", Arithmetic, "").one(|b, call| unary(b, call, |code, x| code.abs(x))),
    row("Clip", Arithmetic, "max min").one(elementwise::clip),
    row("Scaler", Function, "offset scale").of(ML).one(fused::scaler),

    row("Where", Arithmetic, "").needs(&[FLOAT_OPERANDS]).one(elementwise::select),
    row("IsNaN", Arithmetic, "").needs(&[patterns::SOFTMAX_GUARD]).one(patterns::is_nan),
    row("Equal", Finish, "").needs(&[FLOAT_OPERANDS]).one(compare),
    row("Greater", Finish, "").needs(&[FLOAT_OPERANDS]).one(compare),
    row("GreaterOrEqual", Finish, "").needs(&[FLOAT_OPERANDS]).one(compare),
    row("Less", Finish, "").needs(&[FLOAT_OPERANDS]).one(compare),
    row("LessOrEqual", Finish, "").needs(&[FLOAT_OPERANDS]).one(compare),
    row("Sign", Finish, "").one(|b, call| unary(b, call, activations::sign)),
    row("And", Finish, "").one(|b, call| b.product(call.input(0)?, call.input(1)?)),
    row("Or", Finish, "").one(|b, call| fold(b, call, |code, x, y| code.max(x, y))),
    row("Xor", Finish, "").one(|b, call| fold(b, call, activations::exclusive_or)),
    row("Not", Finish, "").one(|b, call| unary(b, call, |code, x| code.sub(1.0, x))),

    row("Relu", Stage, "").one(|b, call| step(b, call, StepOp::Relu)),
    row("Sigmoid", Function, "").one(|b, call| step(b, call, StepOp::Sigmoid)),
    row("Tanh", Function, "").one(|b, call| step(b, call, StepOp::Tanh)),
    row("LeakyRelu", Function, "alpha").one(elementwise::leaky_relu),
    row("PRelu", Function, "").one(elementwise::prelu),
    row("HardSigmoid", Function, "alpha beta").one(elementwise::hard_sigmoid),
    row("HardSwish", Function, "").one(elementwise::hard_swish),
    row("Swish", Function, "alpha").one(elementwise::swish),
    row("Elu", Function, "alpha").one(activations::elu),
    row("Selu", Function, "alpha gamma").one(activations::selu),
    row("Celu", Function, "alpha").needs(&[activations::POSITIVE_ALPHA]).one(activations::celu),
    row("Softplus", Finish, "").one(|b, call| unary(b, call, recipes::softplus)),
    row("Softsign", Function, "").one(activations::softsign),
    row("Mish", Function, "").one(activations::mish),
    row("ThresholdedRelu", Function, "alpha").one(activations::thresholded_relu),
    row("Gelu", Function, "approximate").one(functions::gelu),
    row("Gelu", Function, "").of(RUNTIME).one(functions::gelu),
    row("Erf", Function, "").one(|b, call| unary(b, call, recipes::erf)),
    row("Exp", Function, "").one(|b, call| unary(b, call, recipes::exp)),
    row("Log", Finish, "").one(|b, call| unary(b, call, recipes::log)),
    row("Sqrt", Function, "").one(functions::sqrt),
    row("Reciprocal", Function, "").one(|b, call| functions::inverse(b, call, 0)),
    row("Pow", Function, "").needs(&[functions::CONSTANT_SIDE]).one(functions::pow),

    row("QuantizeLinear", Conversion, "axis block_size output_dtype precision saturate").needs(quantized::RULES).one(quantized::quantize),
    row("DequantizeLinear", Conversion, "axis block_size output_dtype").needs(quantized::RULES).one(quantized::dequantize),
];

#[rustfmt::skip]
const VIEWS: &[Operator] = &[
    row("Identity", View, "").one(|_, call| call.input(0).cloned()),
    row("Dropout", View, "ratio seed").needs(&[INFERENCE, ONLY_VALUES]).one(reshape::dropout),
    row("Cast", View, "round_mode saturate to").needs(&[reshape::FLOAT_RESULT]).one(reshape::cast),
    row("CastLike", View, "round_mode saturate").needs(&[reshape::FLOAT_RESULT]).one(reshape::cast_like),
    row("Shape", View, "end start").one(reshape::shape),
    row("Size", View, "").one(reshape::size),
    row("ConstantOfShape", View, "value").needs(&[CONSTANT_SHAPE]).one(reshape::constant_of_shape),
    row("Reshape", View, "allowzero").needs(&[CONSTANT_SHAPE]).one(reshape::reshape),
    row("Flatten", View, "axis").one(reshape::flatten),
    row("Squeeze", View, "axes").needs(&[CONSTANT_AXES]).one(reshape::squeeze),
    row("Unsqueeze", View, "axes").needs(&[CONSTANT_AXES]).one(reshape::unsqueeze),
    row("Expand", View, "").needs(&[CONSTANT_SHAPE]).one(reshape::expand),
    row("Transpose", View, "perm").one(reindex::transpose),
    row("Concat", View, "axis").one(reindex::concat),
    row("Split", View, "axis num_outputs split").needs(&[CONSTANT_INDICES]).many(reindex::split),
    row("Slice", View, "axes ends starts").needs(&[CONSTANT_INDICES]).one(reindex::slice),
    row("Gather", View, "axis").needs(&[KNOWN_INDICES]).one(reindex::gather),
    row("GatherElements", Finish, "axis").needs(&[KNOWN_INDICES]).one(indexed::gather),
    row("GatherND", Finish, "batch_dims").needs(&[KNOWN_INDICES]).one(indexed::gather),
    row("Scatter", Finish, "axis").needs(&[KNOWN_INDICES]).one(indexed::scatter),
    row("ScatterElements", Finish, "axis reduction").needs(&[KNOWN_INDICES, PLAIN_REDUCTION]).one(indexed::scatter),
    row("ScatterND", Finish, "reduction").needs(&[KNOWN_INDICES, PLAIN_REDUCTION]).one(indexed::scatter),
    row("TensorScatter", Finish, "axis mode").needs(&[KNOWN_INDICES]).one(indexed::write_cache),
    row("Trilu", Finish, "upper").needs(&[CONSTANT_INDICES]).one(indexed::triangle),
    row("ReverseSequence", View, "batch_axis time_axis").needs(&[KNOWN_INDICES]).one(reindex::reverse_sequences),
    row("Tile", View, "").needs(&[CONSTANT_SHAPE]).one(reindex::tile),
    row("Pad", View, "mode pads value").needs(&[reindex::CONSTANT_PADS]).one(reindex::pad),
    row("DepthToSpace", View, "blocksize mode").one(reindex::depth_to_space),
    row("SpaceToDepth", View, "blocksize mode").one(reindex::space_to_depth),
    row("Resize", View, "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value keep_aspect_ratio_policy mode nearest_mode")
        .needs(resize::RULES).one(resize::resize),
    row("Upsample", View, "mode scales").needs(resize::RULES).one(resize::resize),
];

const GROUP_NORM: &str = "activation channels_last epsilon groups";

#[rustfmt::skip]
const FUSED: &[Operator] = &[
    row("Attention", Layer, "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes rotary_embedding_dim scale unidirectional")
        .of(RUNTIME).needs(&[OWN_BUFFERS, PLAIN_MASK, NO_ROTARY]).expands(runtime_attention::projected),
    row("MultiHeadAttention", Layer, "mask_filter_value num_heads scale unidirectional")
        .of(RUNTIME).needs(&[OWN_BUFFERS, PLAIN_MASK, ONLY_VALUES]).expands(runtime_attention::multi_head),
    row("GroupQueryAttention", Layer, "causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads local_window_size num_heads q_norm_epsilon qk_norm_epsilon qk_output rotary_interleaved scale sliding_window_cache smooth_softmax softcap v_quant_type")
        .of(RUNTIME).needs(&[grouped_query::PLAIN_CACHE, grouped_query::NO_EXTRAS, ONLY_VALUES]).expands(grouped_query::attention),
    row("RotaryEmbedding", Function, "interleaved num_heads rotary_embedding_dim").expands(rotary::standard),
    row("RotaryEmbedding", Function, "interleaved is_packed_batching num_heads rotary_embedding_dim scale")
        .of(RUNTIME).needs(&[rotary::WHOLE_ROWS]).expands(rotary::runtime),

    row("FusedMatMul", Layer, "alpha transA transB transBatchA transBatchB").of(RUNTIME).expands(layers::matmul),
    row("TransposeMatMul", Layer, "alpha transA transB").of(RUNTIME).expands(layers::matmul),
    row("GemmFastGelu", Layer, "").of(RUNTIME).expands(layers::gemm_fast_gelu),
    row("NhwcConv", Layer, CONV).of(RUNTIME).needs(&[CONSTANT_WEIGHTS]).expands(layers::channels_last_conv),

    row("EmbedLayerNormalization", Stage, "epsilon mask_index_type").of(RUNTIME).expands(layers::embed_layer_norm),
    row("SkipLayerNormalization", Stage, "epsilon").of(RUNTIME).expands(layers::skip_layer_norm),
    row("SkipSimplifiedLayerNormalization", Stage, "epsilon").of(RUNTIME).needs(&[ONLY_VALUES]).expands(layers::skip_rms_norm),
    row("GroupNorm", Stage, GROUP_NORM).of(RUNTIME).expands(layers::group_norm),
    row("SkipGroupNorm", Stage, GROUP_NORM).of(RUNTIME).expands(layers::group_norm),

    row("BiasAdd", Function, "").of(RUNTIME).expands(layers::bias_add),
    row("BiasGelu", Function, "").of(RUNTIME).expands(layers::bias_gelu),
    row("BiasSplitGelu", Function, "").of(RUNTIME).expands(layers::bias_split_gelu),
    row("FastGelu", Function, "").of(RUNTIME).expands(layers::fast_gelu),
    row("QuickGelu", Function, "alpha").of(RUNTIME).expands(layers::quick_gelu),
];

#[rustfmt::skip]
const HOST: &[Operator] = &[
    row("AffineGrid", Host, "align_corners"),
    row("ArgMax", Host, ARG),
    row("ArgMin", Host, ARG),
    row("ArrayFeatureExtractor", Host, "").of(ML),
    row("Binarizer", Host, "threshold").of(ML),
    row("BitCast", Host, "to"),
    row("BitShift", Host, "direction"),
    row("BlackmanWindow", Host, "output_datatype periodic"),
    row("CenterCropPad", Host, "axes"),
    row("Col2Im", Host, "dilations pads strides"),
    row("Compress", Host, "axis"),
    row("ConcatFromSequence", Host, "axis new_axis"),
    row("DFT", Host, "axis inverse onesided"),
    row("EyeLike", Host, "dtype k"),
    row("GatherBlockQuantized", Host, "bits block_size gather_axis quantize_axis").of(RUNTIME),
    row("GeGLU", Host, "approximate"),
    row("GlobalLpPool", Host, "p"),
    row("GridSample", Host, "align_corners mode padding_mode"),
    row("HammingWindow", Host, "alpha beta output_datatype periodic"),
    row("HannWindow", Host, "output_datatype periodic"),
    row("Hardmax", Host, "axis"),
    row("If", Host, "else_branch then_branch"),
    row("IsInf", Host, "detect_negative detect_positive"),
    row("LogCumSumExp", Host, "axis"),
    row("Loop", Host, "body"),
    row("LpPool", Host, "auto_pad ceil_mode dilations kernel_shape p pads strides"),
    row("MaxUnpool", Host, "kernel_shape pads strides"),
    row("MeanVarianceNormalization", Host, "axes epsilon"),
    row("MelWeightMatrix", Host, "output_datatype"),
    row("Mod", Host, "fmod"),
    row("NegativeLogLikelihoodLoss", Host, "ignore_index reduction"),
    row("NonMaxSuppression", Host, "center_point_box"),
    row("Normalizer", Host, "norm").of(ML),
    row("OneHot", Host, "axis"),
    row("Range", Host, "stash_type"),
    row("RoiAlign", Host, "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale"),
    row("Scan", Host, "body directions num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions"),
    row("SequenceEmpty", Host, "dtype"),
    row("Shrink", Host, "bias lambd"),
    row("SoftmaxCrossEntropyLoss", Host, "ignore_index reduction"),
    row("SplitToSequence", Host, "axis keepdims"),
    row("STFT", Host, "onesided"),
    row("SwiGLU", Host, "alpha"),
    row("TopK", Host, "axis k largest sorted"),
    row("Unique", Host, "axis sorted"),
];
