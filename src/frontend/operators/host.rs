//! The operators that the chip lacks. Their kernels fold them or run them on the host.
//!
//! To give one a lowering, move its row to the family that it belongs to.

use super::row::*;
use super::{ML, RUNTIME};

pub const OPERATORS: &[Operator] = &[
    row("Acos", Host, &[]),
    row("Acosh", Host, &[]),
    row("AffineGrid", Host, &[Int("align_corners")]).shaped_by(ShapeInputs::AfterFirst),
    row("ArgMax", Host, ARG_ATTRIBUTES),
    row("ArgMin", Host, ARG_ATTRIBUTES),
    row("ArrayFeatureExtractor", Host, &[]).in_domain(ML),
    row("Asin", Host, &[]),
    row("Asinh", Host, &[]),
    row("Atan", Host, &[]),
    row("Atanh", Host, &[]),
    row("Binarizer", Host, &[Float("threshold")]).in_domain(ML),
    row("BitCast", Host, &[Int("to")]),
    row("BitShift", Host, &[Text("direction")]),
    row("BitwiseAnd", Host, &[]),
    row("BitwiseNot", Host, &[]),
    row("BitwiseOr", Host, &[]),
    row("BitwiseXor", Host, &[]),
    row("BlackmanWindow", Host, &[Int("output_datatype"), Int("periodic")])
        .shaped_by(ShapeInputs::All),
    row("Ceil", Host, &[]),
    row("CenterCropPad", Host, &[Ints("axes")]).shaped_by(ShapeInputs::AfterFirst),
    row("Col2Im", Host, &[Ints("dilations"), Ints("pads"), Ints("strides")])
        .shaped_by(ShapeInputs::AfterFirst),
    row("Compress", Host, &[Int("axis")]).shaped_by(ShapeInputs::AfterFirst),
    row("ConcatFromSequence", Host, &[Int("axis"), Int("new_axis")]).shaped_by(ShapeInputs::All),
    row("Cos", Host, &[]),
    row("Cosh", Host, &[]),
    row("Det", Host, &[]),
    row("DFT", Host, &[Int("axis"), Int("inverse"), Int("onesided")])
        .shaped_by(ShapeInputs::AfterFirst),
    row("Expm1", Host, &[]),
    row("EyeLike", Host, &[Int("dtype"), Int("k")]),
    row("Floor", Host, &[]),
    row(
        "GatherBlockQuantized",
        Host,
        &[Int("bits"), Int("block_size"), Int("gather_axis"), Int("quantize_axis")],
    )
    .in_domain(RUNTIME),
    row("GeGLU", Host, &[Text("approximate")]),
    row("GlobalLpPool", Host, &[Int("p")]),
    row("GridSample", Host, &[Int("align_corners"), Text("mode"), Text("padding_mode")]),
    row(
        "HammingWindow",
        Host,
        &[Float("alpha"), Float("beta"), Int("output_datatype"), Int("periodic")],
    )
    .shaped_by(ShapeInputs::All),
    row("HannWindow", Host, &[Int("output_datatype"), Int("periodic")]).shaped_by(ShapeInputs::All),
    row("Hardmax", Host, &[Int("axis")]),
    row("If", Host, &[Graph("else_branch"), Graph("then_branch")]).shaped_by(ShapeInputs::All),
    row("IsInf", Host, &[Int("detect_negative"), Int("detect_positive")]),
    row("Log1p", Host, &[]),
    row("LogCumSumExp", Host, &[Int("axis")]),
    row("Loop", Host, &[Graph("body")]).shaped_by(ShapeInputs::All),
    row(
        "LpPool",
        Host,
        &[
            Text("auto_pad"),
            Flag("ceil_mode"),
            Ints("dilations"),
            Ints("kernel_shape"),
            Int("p"),
            Ints("pads"),
            Ints("strides"),
        ],
    ),
    row("MaxUnpool", Host, &[Ints("kernel_shape"), Ints("pads"), Ints("strides")])
        .shaped_by(ShapeInputs::At(&[2])),
    row("MeanVarianceNormalization", Host, &[Ints("axes"), Float("epsilon")]),
    row("MelWeightMatrix", Host, &[Int("output_datatype")]).shaped_by(ShapeInputs::All),
    row("Mod", Host, &[Int("fmod")]),
    row("NegativeLogLikelihoodLoss", Host, &[Int("ignore_index"), Text("reduction")]),
    row("NonMaxSuppression", Host, &[Int("center_point_box")]).shaped_by(ShapeInputs::All),
    row("NonZero", Host, &[]).shaped_by(ShapeInputs::All),
    row("Normalizer", Host, &[Text("norm")]).in_domain(ML),
    row("OneHot", Host, &[Int("axis")]).shaped_by(ShapeInputs::At(&[1])),
    row("Range", Host, &[Int("stash_type")]).shaped_by(ShapeInputs::All),
    row(
        "RoiAlign",
        Host,
        &[
            Text("coordinate_transformation_mode"),
            Text("mode"),
            Int("output_height"),
            Int("output_width"),
            Int("sampling_ratio"),
            Float("spatial_scale"),
        ],
    ),
    row("Round", Host, &[]),
    row(
        "Scan",
        Host,
        &[
            Graph("body"),
            Ints("directions"),
            Int("num_scan_inputs"),
            Ints("scan_input_axes"),
            Ints("scan_input_directions"),
            Ints("scan_output_axes"),
            Ints("scan_output_directions"),
        ],
    )
    .shaped_by(ShapeInputs::All),
    row("SequenceAt", Host, &[]).shaped_by(ShapeInputs::All),
    row("SequenceConstruct", Host, &[]).shaped_by(ShapeInputs::All),
    row("SequenceEmpty", Host, &[Int("dtype")]).shaped_by(ShapeInputs::All),
    row("SequenceErase", Host, &[]).shaped_by(ShapeInputs::All),
    row("SequenceInsert", Host, &[]).shaped_by(ShapeInputs::All),
    row("SequenceLength", Host, &[]).shaped_by(ShapeInputs::All),
    row("Shrink", Host, &[Float("bias"), Float("lambd")]),
    row("Sin", Host, &[]),
    row("Sinh", Host, &[]),
    row("SoftmaxCrossEntropyLoss", Host, &[Int("ignore_index"), Text("reduction")]),
    row("SplitToSequence", Host, &[Int("axis"), Flag("keepdims")]).shaped_by(ShapeInputs::All),
    row("STFT", Host, &[Int("onesided")]).shaped_by(ShapeInputs::AfterFirst),
    row("SwiGLU", Host, &[Float("alpha")]),
    row("Tan", Host, &[]),
    row("TopK", Host, &[Int("axis"), Int("k"), Int("largest"), Int("sorted")])
        .shaped_by(ShapeInputs::AfterFirst),
    row("Unique", Host, &[Int("axis"), Int("sorted")]).shaped_by(ShapeInputs::All),
];

const ARG_ATTRIBUTES: &[Attribute] = &[Int("axis"), Flag("keepdims"), Int("select_last_index")];
