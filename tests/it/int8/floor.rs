//! A bundle that is exact in its integers and useless as the model, and samples that do not suit one.

use super::net;
use crate::support::Sandbox;
use crate::support::arrays::{npy, npz};
use crate::support::onnx::Net;
use tract_onnx::pb::tensor_proto::DataType;

const LAYERS: &str = "x = input 1x8; a = MatMul x w8x16; r = Relu a; z = MatMul r w16x6";

/// Samples from 0 to `top` in x.npy, ones that are 60 times fainter, and ones that are 255 times louder.
fn sandbox(last: &str) -> Sandbox {
    let sandbox = Sandbox::with_model(&Net::parse(&format!("{LAYERS}; {last}")));
    for (name, top) in [("x.npy", 1.0), ("faint.npy", 1.0 / 60.0), ("loud.npy", 255.0)] {
        let values = (0..32 * 8u16).map(|at| top * f32::from(at).powi(2).sin().abs());
        sandbox.write(name, npy(&[32, 1, 8], &Vec::from_iter(values)));
    }
    sandbox
}

#[test]
fn faint_calibration_fails_whatever_follows_the_last_layer() {
    for last in ["y = Identity z", "y = Add z 1000.0", "y = Softmax z", "y = ArgMax z axis=1"] {
        let sandbox = sandbox(last);
        sandbox.compile_model("--calibrate x.npy --verify --input x.npy").ok();
        let flags = "--calibrate faint.npy --verify --input x.npy";
        sandbox.compile_model(flags).fails(1, "below the floor of 10 dB");
        let checked = sandbox.line(&format!("check m.onnx --effort low {flags}"));
        assert_eq!(checked.status, Some(1), "{last}");
        sandbox.line("verify m.onnx m.pimc --input x.npy --min-snr -60").ok();
    }
}

#[test]
fn the_floor_is_the_ratio_of_the_variance_to_the_squared_error() {
    let sandbox = sandbox("y = Add z 5.0");
    let outputs = |flags: &str| {
        sandbox.compile_model(flags).ok();
        sandbox.line("run m.pimc --input x.npy -o y.npz").ok();
        Vec::from_iter(sandbox.array("y.npz", "y").1.into_iter().map(f64::from))
    };
    let exact = outputs("");
    let rounded = outputs("--calibrate x.npy");
    let mean = exact.iter().sum::<f64>() / exact.len() as f64;
    let signal: f64 = exact.iter().map(|value| (value - mean).powi(2)).sum();
    let noise: f64 = exact.iter().zip(rounded).map(|(a, b)| (a - b).powi(2)).sum();
    let db = 10.0 * (signal / noise).log10();

    let verify = |flags: String| sandbox.line(&format!("verify m.onnx m.pimc {flags}"));
    for samples in ["--input x.npy", ""] {
        let findings = verify(format!("{samples} --json --min-snr {}", db - 0.1)).json();
        assert!((findings["int8"]["snr_db"]["y"].as_f64().unwrap() - db).abs() < 0.01);
        verify(format!("{samples} --min-snr {}", db + 0.1)).fails(1, "in y, below the floor");
    }
    sandbox.compile_model("--min-snr 3").fails(2, "needs --verify");
}

#[test]
fn run_refuses_samples_that_the_input_would_lose() {
    let sandbox = sandbox("y = Identity z");
    sandbox.compile_model("--calibrate x.npy").ok();
    assert_eq!(sandbox.line("run m.pimc --input x.npy").stderr, "");
    sandbox.line("run m.pimc --input loud.npy -o y.npz").fails(1, "x runs from");
    assert!(!sandbox.path("y.npz").exists());
    sandbox.line("run m.pimc --input loud.npy --min-snr -20").fails(0, "x runs from");

    sandbox.compile_model("--calibrate loud.npy").ok();
    sandbox.line("run m.pimc --input x.npy").fails(1, "scale the samples");
}

#[test]
fn an_input_of_bytes_takes_only_bytes() {
    let mut net = net::Net::new(0).taking_bytes();
    let real = net.op_with("Cast", &["x"], &[("to", &[DataType::Float as i64])]);
    let last = net.conv(&real, [3, 4], 1, 1);
    let sandbox = net.save(&last);
    let shape = net::INPUT.map(|size| size as u64);
    sandbox.write("whole.npy", npy(&shape, &[255f32; 108]));
    sandbox.write("halves.npy", npy(&shape, &[0.5f32; 108]));
    sandbox.write("large.npy", npy(&shape, &[300i64; 108]));
    sandbox.line("net.onnx").ok();
    sandbox.line("run net.pimc --input whole.npy").ok();
    let commands =
        ["run net.pimc --input", "verify net.onnx net.pimc --input", "net.onnx --calibrate"];
    for command in commands {
        let wanted = "but the model takes whole numbers from 0 to 255";
        sandbox.line(&format!("{command} halves.npy")).fails(2, &format!("holds 0.5, {wanted}"));
        sandbox.line(&format!("{command} large.npy")).fails(2, &format!("holds 300, {wanted}"));
    }
}

#[test]
fn a_quantized_model_may_choose_between_layers() {
    let mut net = Net::parse(
        "x = input 4x8; keep = ids 4x1; mask = Cast keep to=9
        xq = QuantizeLinear x 0.02 zero; xd = DequantizeLinear xq 0.02 zero; a = MatMul xd w8x8
        aq = QuantizeLinear a 0.03 zero; ad = DequantizeLinear aq 0.03 zero; k = Where mask ad 0.0
        kq = QuantizeLinear k 0.03 zero; kd = DequantizeLinear kq 0.03 zero; y = MatMul kd w8x4
        zero = i0",
    );
    let zero = net.initializer("zero");
    zero.data_type = DataType::Int8 as i32;
    zero.raw_data = vec![0];
    let sandbox = Sandbox::with_model(&net);
    let x = Vec::from_iter((0..32u16).map(|at| f32::from(at).powi(2).sin()));
    sandbox
        .write("x.npz", npz(&[("x", npy(&[4, 8], &x)), ("keep", npy(&[4, 1], &[1i64, 0, 1, 0]))]));
    sandbox.compile_model("--verify --input x.npz --min-snr 30").ok();
    sandbox.line("run m.pimc --input x.npz -o y.npz").ok();
    let y = sandbox.array("y.npz", "y").1;
    let is_zero = Vec::from_iter(y.chunks(4).map(|row| row == [0.0; 4]));
    assert_eq!(is_zero, [false, true, false, true]);
}
