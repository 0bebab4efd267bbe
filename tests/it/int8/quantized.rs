//! Models that come quantized, in QDQ and in QOperator form.

use super::net::Net;
use super::{output_error, verified};
use crate::support::arrays::npy;
use crate::support::values::{assert_close, outputs};
use crate::support::{Sandbox, onnx};
use rand::RngExt;
use tract_onnx::pb::tensor_proto::DataType::{self, Int8, Int32, Uint8};

const PADS: (&str, &[i64]) = ("pads", &[1; 4]);
const OUTPUT_SCALE: f32 = 0.013;

/// A scale and a zero point. `signed_zero` moves up by 128 for an unsigned type.
fn grid(net: &mut Net, kind: DataType, scale: f32, signed_zero: i8) -> [String; 2] {
    let zero = (signed_zero as u8).wrapping_add(if kind == Uint8 { 128 } else { 0 });
    [net.floats(&[], &[scale]), net.constant(kind, &[], vec![zero])]
}

fn pair(net: &mut Net, x: &str, [scale, zero]: &[String; 2]) -> String {
    let integers = net.op("QuantizeLinear", &[x, scale, zero]);
    net.op("DequantizeLinear", &[&integers, scale, zero])
}

/// Signed integers with a scale for each of the four outputs, and a zero point.
fn weights(net: &mut Net, dims: &[i64], zero_point: i8) -> [String; 3] {
    let draws =
        (0..dims.iter().product()).map(|_: i64| net.random.random_range(-127..=127i8) as u8);
    let bytes = draws.collect();
    let integers = net.constant(Int8, dims, bytes);
    [integers, net.uniform(&[4], 0.001..0.003), net.constant(Int8, &[4], vec![zero_point as u8; 4])]
}

fn qdq_conv(net: &mut Net, x: &str, inputs: i64, zero_point: i8) -> String {
    let [integers, scale, zero] = weights(net, &[4, inputs, 3, 3], zero_point);
    let real = net.op_with("DequantizeLinear", &[&integers, &scale, &zero], &[("axis", &[0])]);
    let bias = net.uniform(&[4], -0.3..0.3);
    net.op_with("Conv", &[x, &real, &bias], &[PADS])
}

/// The chip rounds where the model does, so only near-ties can differ.
#[track_caller]
fn assert_faithful(sandbox: &Sandbox) {
    let findings = verified(sandbox, "");
    assert!(output_error(&findings) < 0.004, "{findings:#}");
    assert_eq!(sandbox.line("net.onnx").stderr, "");
}

#[test]
fn qdq_models_select_int8_and_round_where_they_say() {
    for kind in [Int8, Uint8] {
        let mut net = Net::new(1);
        let [input, rectified, plain, output] =
            [(0.008, 5), (0.006, -128), (0.011, -9), (OUTPUT_SCALE, -20)]
                .map(|(scale, zero)| grid(&mut net, kind, scale, zero));
        let x = pair(&mut net, "x", &input);
        let first = qdq_conv(&mut net, &x, 3, 0);
        // Its zero point is the lowest integer, so this pair is a ReLU too.
        let first = pair(&mut net, &first, &rectified);
        let second = qdq_conv(&mut net, &first, 4, 0);
        let second = pair(&mut net, &second, &plain);
        let sum = net.op("Add", &[&first, &second]);
        let sum = pair(&mut net, &sum, &output);
        let joined = net.op_with("Concat", &[&sum, &first], &[("axis", &[1])]);
        let last = pair(&mut net, &joined, &output);
        let sandbox = net.save(&last);
        assert_faithful(&sandbox);
        sandbox.line("net.onnx --numerics ideal").fails(2, "the model is quantized");
    }
}

#[test]
fn quantized_operators_select_int8() {
    let mut net = Net::new(2);
    let [[xs, xz], [cs, cz], [ss, sz], [ps, pz], [ys, yz]] =
        [(0.008, 5), (0.011, -9), (0.019, 3), (0.0097, -90), (0.004, 0)]
            .map(|(scale, zero)| grid(&mut net, Uint8, scale, zero));
    let x = net.op("QuantizeLinear", &["x", &xs, &xz]);
    let [w, ws, wz] = weights(&mut net, &[4, 3, 3, 3], 0);
    let bias = net.constant(Int32, &[4], bytemuck::cast_slice(&[900, -9000, 0, 20_000i32]).into());
    let conv = net.op_with("QLinearConv", &[&x, &xs, &xz, &w, &ws, &wz, &cs, &cz, &bias], &[PADS]);
    let pool = net.op_with("MaxPool", &[&conv], &[("kernel_shape", &[3, 3]), PADS]);
    let sum = net.op("com.microsoft:QLinearAdd", &[&conv, &cs, &cz, &pool, &cs, &cz, &ss, &sz]);
    let mean = net.op("com.microsoft:QLinearGlobalAveragePool", &[&sum, &ss, &sz, &ps, &pz]);
    let row = net.op("Flatten", &[&mean]);
    let [w, ws, wz] = weights(&mut net, &[4, 4], 0);
    let inputs = [&*row, &ps, &pz, &w, &ws, &wz, &bias, &ys, &yz];
    let gemm = net.op_with("com.microsoft:QGemm", &inputs, &[("transB", &[1])]);
    let product = net.op("QLinearMatMul", &[&gemm, &ys, &yz, &w, &ws, &wz, &ps, &pz]);
    let last = net.op("DequantizeLinear", &[&product, &ps, &pz]);
    let findings = verified(&net.save(&last), "");
    assert!(output_error(&findings) < 0.02, "{findings:#}");
}

#[test]
fn integers_enter_and_leave_with_the_values_that_onnx_defines() {
    let mut net = Net::new(0).taking_bytes();
    let [[xs, xz], [ys, yz]] =
        [(0.5, -28), (3.0, -118)].map(|(scale, zero)| grid(&mut net, Uint8, scale, zero));
    let w = net.constant(Uint8, &[1, 3, 1, 1], vec![132, 126, 130]);
    let ws = net.floats(&[], &[2.0]);
    let wz = net.constant(Uint8, &[], vec![128]);
    let bias = net.constant(Int32, &[1], vec![7, 0, 0, 0]);
    let last = net.op("QLinearConv", &["x", &xs, &xz, &w, &ws, &wz, &ys, &yz, &bias]);
    let sandbox = net.save(&last);
    let pixels: Vec<_> = (0..108).map(|index: u32| (index * 37 % 256) as u8).collect();
    sandbox.write("x.npy", npy(&[1, 3, 6, 6], &pixels));
    assert_eq!(verified(&sandbox, "")["error"], 0.0);
    sandbox.line("run net.pimc --input x.npy -o y.npz").ok();

    let expected = (0..36).map(|at| {
        let products = [4.0, -2.0, 2.0]
            .iter()
            .zip(0..)
            .map(|(w, c)| w * (f32::from(pixels[36 * c + at]) - 100.0));
        (((products.sum::<f32>() + 7.0) / 3.0).round() + 10.0).clamp(0.0, 255.0)
    });
    assert_eq!(sandbox.array("y.npz", &last).1, expected.collect::<Vec<_>>());
}

#[test]
fn weights_that_do_not_fit_around_zero_are_rounded_with_a_notice() {
    let mut net = Net::new(3);
    let input = grid(&mut net, Int8, 0.008, 0);
    let output = grid(&mut net, Int8, 0.02, 0);
    let x = pair(&mut net, "x", &input);
    let conv = qdq_conv(&mut net, &x, 3, 60);
    let last = pair(&mut net, &conv, &output);
    let sandbox = net.save(&last);
    sandbox.line("net.onnx").fails(0, &format!("the weights of {conv} were rounded anew"));
    assert!(output_error(&verified(&sandbox, "")) < 0.02);
}

/// A convolution whose input and weights are quantized, and whose result is not.
fn open_ended(seed: u64) -> (Net, String) {
    let mut net = Net::new(seed);
    let input = grid(&mut net, Int8, 0.008, 0);
    let x = pair(&mut net, "x", &input);
    let result = qdq_conv(&mut net, &x, 3, 0);
    (net, result)
}

#[test]
fn a_partly_quantized_model_asks_for_the_missing_ranges() {
    let (mut net, middle) = open_ended(4);
    let last = qdq_conv(&mut net, &middle, 4, 0);
    let sandbox = net.save(&last);
    sandbox.line("net.onnx").fails(2, &format!("does not quantize {middle:?}"));
    assert!(output_error(&verified(&sandbox, "--calibrate x.npy")) < 0.03);
}

#[test]
fn an_output_that_the_model_leaves_real_gets_sixteen_bits() {
    let (net, last) = open_ended(5);
    assert!(output_error(&verified(&net.save(&last), "")) < 2e-4);
}

#[test]
fn a_cast_between_a_pair_changes_nothing() {
    let (mut net, conv) = open_ended(6);
    let [scale, zero] = grid(&mut net, Uint8, OUTPUT_SCALE, 0);
    let integers = net.op("QuantizeLinear", &[&conv, &scale, &zero]);
    let cast = net.op_with("Cast", &[&integers], &[("to", &[Uint8 as i64])]);
    let last = net.op("DequantizeLinear", &[&cast, &scale, &zero]);
    assert_faithful(&net.save(&last));
}

#[test]
fn dynamic_quantization_is_refused_with_advice() {
    let mut net = Net::new(0);
    let last = net.op("DynamicQuantizeLinear", &["x"]);
    net.save(&last).line("net.onnx").fails(4, "quantize it statically");
}

#[test]
fn bad_scales_are_refused_by_node() {
    let cases: [(&[i64], &[f32], _, _); 3] = [
        (&[], &[0.0], 3, "its scale is 0e0"),
        (&[], &[f32::NAN], 3, "its scale is NaN"),
        (&[3], &[0.1, 0.2, 0.3], 4, "one scale for the whole tensor"),
    ];
    for (dims, scales, status, message) in cases {
        let mut net = Net::new(0);
        let scale = net.floats(dims, scales);
        let last = net.op("QuantizeLinear", &["x", &scale]);
        let outcome = net.save(&last).line("net.onnx");
        assert!(outcome.stderr.contains(&last), "{}", outcome.stderr);
        outcome.fails(status, message);
    }
}

#[test]
fn tensors_that_have_no_name_can_be_verified() {
    let model = "x = input 1x4x7x2; d = DepthToSpace x blocksize=2 mode=CRD; f = Flatten d
        q = QuantizeLinear f 0.02; r = DequantizeLinear q 0.02; g = Gemm r w3x1 transA=1 transB=1
        s = QuantizeLinear g 0.02; t = DequantizeLinear s 0.02; c = Concat t t axis=1
        u = QuantizeLinear c 0.02; y = DequantizeLinear u 0.02";
    Sandbox::with_model(&onnx::Net::parse(model)).compile_model("--verify").ok();
}

#[test]
fn a_quantized_softmax_follows_its_own_opset() {
    for (opset, weight) in [(11, 0.25), (13, 0.5)] {
        let model = format!(
            "x = input 1x2x2; r = Relu x; q = QuantizeLinear r 0.125
            s = com.microsoft:QLinearSoftmax q 0.125 _ 0.125 axis=1 opset={opset}
            y = DequantizeLinear s 0.125"
        );
        assert_close(&outputs(&model, &[1, 2, 2], &[1.0; 4]), &[weight; 4]);
    }
}
