//! Functions, attention and 16-bit tensors, in calibrated models.

use super::{output_error, verified};
use crate::support::Sandbox;
use crate::support::arrays::{npy, npz};
use crate::support::onnx::Net;

const SAMPLES: u64 = 6;
/// Two heads of eight, over twelve tokens. MASK turns the scores `s` into `m`.
const ATTENTION: &str =
    "a = MatMul x w16x16; b = Reshape a [1,12,2,8]; q = Transpose b perm=[0,2,1,3]
    c = MatMul x w16x16; d = Reshape c [1,12,2,8]; k = Transpose d perm=[0,2,3,1]
    e = MatMul x w16x16; f = Reshape e [1,12,2,8]; v = Transpose f perm=[0,2,1,3]
    s = MatMul q k; MASK; p = Softmax m; h = MatMul p v";

fn noise(count: u64) -> Vec<f32> {
    (0..count).map(|at| 2.0 * (at as f32).powi(2).sin()).collect()
}

/// A model of `x`, twelve tokens of sixteen channels, whose `h` goes through a last layer.
fn sandbox(nodes: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let text = format!("x = input 1x12x16; {nodes}; o = Reshape h [12,16]; y = MatMul o w16x16");
    sandbox.write("net.onnx", Net::parse(&text).encode());
    sandbox.write("x.npy", npy(&[SAMPLES, 1, 12, 16], &noise(SAMPLES * 192)));
    sandbox
}

fn calibrated_error(nodes: &str, flags: &str) -> f64 {
    output_error(&verified(&sandbox(nodes), &format!("--calibrate x.npy --effort low {flags}")))
}

/// The two layers around each function round to 8 bits, which costs about 1%.
#[test]
fn each_function_stays_close_to_its_float_form() {
    let functions = [
        "h = Softmax t",
        "h = Softmax t axis=1",
        "h = LayerNormalization t p16 w16",
        "opset 23; h = RMSNormalization t p16",
        "opset 21; h = GroupNormalization t p12 w12 num_groups=3",
        "h = InstanceNormalization t p12 w12",
        "m = ReduceMean t axes=[2]; d = Sub t m; s = Pow d 2.0; v = ReduceMean s axes=[2]
            e = Add v 1e-12; r = Sqrt e; h = Div d r",
        "opset 20; h = Gelu t",
        "opset 20; h = Gelu t approximate=tanh",
        "h = Erf t",
        "u = Mul t 0.4; h = Exp u",
        "r = Relu t; u = Add r 0.3; h = Sqrt u",
        "s = Mul t t; d = Add s 0.5; h = Div x d",
        "s = Abs t; d = Sub -0.7 s; h = Reciprocal d",
        "h = LpNormalization t",
        "h = Elu t",
        "h = Softsign t",
        "h = LRN t size=3 alpha=0.5",
    ];
    for function in functions {
        let error = calibrated_error(&format!("t = MatMul x w16x16; {function}"), "");
        assert!(error < 0.03, "{function}: {error}");
    }
}

#[test]
fn attention_runs_bit_for_bit_on_any_chip() {
    let masks = ["m = Mul s 0.35", "g = Mul s 0.35; m = Where b12x12 g -1e4"];
    for (mask, chip) in masks.iter().zip(["--xbar 16 --cores 9", "--chip reram-edge"]) {
        let error = calibrated_error(&ATTENTION.replace("MASK", mask), chip);
        assert!(error < 0.03, "{mask}: {error}");
    }
    for rest in ["is_causal=1", "b12x12"] {
        let node = format!(
            "opset 23; t = MatMul x w16x16; h = Attention t x t {rest} q_num_heads=2 kv_num_heads=2"
        );
        assert!(calibrated_error(&node, "") < 0.03, "{rest}");
    }
}

#[test]
fn a_padding_mask_works_though_no_sample_has_padding() {
    let masks = [
        "n = Cast keep to=1; i = Sub 1.0 n; j = Mul i -3.4028235e38; m = Add g j",
        "n = Cast keep to=9; m = Where n g -inf",
    ];
    for mask in masks {
        let mask = format!("keep = ids 12; g = Mul s 0.35; {mask}");
        let sandbox = sandbox(&ATTENTION.replace("MASK", &mask));
        let write = |file: &str, kept: u64, x: &[f32]| {
            let keep = Vec::from_iter((0..SAMPLES * 12).map(|at| i64::from(at % 12 < kept)));
            let x = npy(&[SAMPLES, 1, 12, 16], x);
            let keep = npy(&[SAMPLES, 12], &keep);
            sandbox.write(file, npz(&[("x", x), ("keep", keep)]));
        };
        let mut x = noise(SAMPLES * 192);
        write("full.npz", 12, &x);
        write("x.npy", 10, &x);
        let error = output_error(&verified(&sandbox, "--calibrate full.npz"));
        assert!(error < 0.03, "{mask}: {error}");

        x[160..192].reverse();
        write("other.npz", 10, &x);
        let [before, after] = ["x.npy", "other.npz"].map(|file| {
            sandbox.line(&format!("run net.pimc --input {file} -o y.npz")).ok();
            sandbox.array("y.npz", "y").1
        });
        // Each head has 96 results, of which the last 16 are those of the padding.
        assert_eq!((&before[..80], &before[96..176]), (&after[..80], &after[96..176]));
        assert_ne!(before, after);
    }
}

#[test]
fn a_row_that_is_masked_throughout_gives_zeros() {
    let nodes = "t = MatMul x w16x16; k = Reshape f[-inf,0,0,0,0,0,0,0,0,0,0,0] [12,1]
        m = Add t k; p = Softmax m; n = IsNaN p; h = Where n 0.0 p";
    let sandbox = sandbox(nodes);
    assert!(output_error(&verified(&sandbox, "--calibrate x.npy")) < 0.03);
    sandbox.line("run net.pimc --input x.npy -o y.npz").ok();
    assert_eq!(sandbox.array("y.npz", "y").1[..16], [0.0; 16]);
}

#[test]
fn an_input_that_is_always_zero_gets_a_notice() {
    let sandbox = sandbox("bias = input 16; t = MatMul x w16x16; m = Add t bias; h = Softmax m");
    let x = npy(&[SAMPLES, 1, 12, 16], &noise(SAMPLES * 192));
    sandbox.write("x.npz", npz(&[("x", x), ("bias", npy(&[SAMPLES, 16], &[0f32; 96]))]));
    sandbox.line("net.onnx --calibrate x.npz").fails(0, "\"bias\" is zero in every sample");
}

#[test]
fn crossbars_read_sixteen_bits_only_of_a_tensor_with_outliers() {
    let findings = |outlier: f32| {
        let shift = format!("f[{outlier},{}]", ["0"; 63].join(","));
        let blind = format!("f[0,{}]", ["1"; 63].join(","));
        let sandbox = sandbox(&format!(
            "t = MatMul x w16x64; n = LayerNormalization t p64 {shift}
            k = Reshape {blind} [64,1]; w = Mul k w64x16; h = MatMul n w"
        ));
        let error = output_error(&verified(&sandbox, "--calibrate x.npy"));
        let report = sandbox.json("net.pimc/report.json");
        let reader = report["layers"].as_array().unwrap().iter().find(|layer| layer["name"] == "h");
        (error, reader.unwrap()["energy_pj"].as_f64().unwrap())
    };
    let (plain_error, plain_energy) = findings(0.0);
    let (wide_error, wide_energy) = findings(200.0);
    assert!(plain_error < 0.03 && wide_error < 0.03, "{plain_error} {wide_error}");
    assert!(wide_energy > 1.5 * plain_energy, "{wide_energy} {plain_energy}");
}
