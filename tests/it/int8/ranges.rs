//! Calibration where a tensor holds values of very different sizes.

use super::{output_error, verified};
use crate::support::Sandbox;
use crate::support::arrays::{npy, npz};
use crate::support::onnx::Net;

const STEM: &str = "x = input 1x3x6x6; c = Conv x w4x3x3x3 w4 pads=[1,1,1,1]";
const FILLS: [&str; 3] = ["-1e4", "-3.4028235e38", "-inf"];

fn sandbox(nodes: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("net.onnx", Net::parse(&format!("{STEM}; {nodes}")).encode());
    let samples = Vec::from_iter((0..8 * 108u16).map(|at| f32::from(at).powi(2).sin()));
    sandbox.write("x.npy", npy(&[8, 1, 3, 6, 6], &samples));
    sandbox
}

fn worst_channel(sandbox: &Sandbox) -> serde_json::Value {
    verified(sandbox, "--calibrate x.npy")["int8"]["worst_channel"].take()
}

#[test]
fn a_fill_takes_no_part_in_a_range() {
    let models = [
        "p = Pad c [0,0,0,0,0,0,1,1] FILL; m = MaxPool p kernel_shape=[3,3] strides=[2,2]",
        "a = Add c f[0,FILL,0,0,FILL,0]; m = MaxPool a kernel_shape=[1,2]",
        "k = Reshape f[0,FILL,0,0] [4,1,1]; a = Add c k; m = Relu a",
        "a = Add c f[0,FILL,0,0,FILL,0]; m = Sigmoid a",
        "k = Cast [1,0,1,1,0,1] to=9; a = Where k c FILL; m = MaxPool a kernel_shape=[1,2]",
    ];
    for (model, fill) in models.iter().flat_map(|model| FILLS.map(|fill| (model, fill))) {
        let nodes = format!("{}; y = Conv m w2x4x1x1", model.replace("FILL", fill));
        let error = output_error(&verified(&sandbox(&nodes), "--calibrate x.npy"));
        assert!(error < 0.03, "{nodes}: {error}");
    }
}

#[test]
fn masked_classes_get_no_weight_and_the_others_keep_theirs() {
    for fill in FILLS {
        let sandbox = sandbox(&format!("a = Add c f[0,0,0,0,0,{fill}]; y = Softmax a"));
        assert!(output_error(&verified(&sandbox, "--calibrate x.npy")) < 0.02);
        sandbox.line("run net.pimc --input x.npy -o y.npz").ok();
        assert!(sandbox.array("y.npz", "y").1.chunks(6).all(|row| row[5] == 0.0));
    }
}

#[test]
fn a_large_constant_that_is_no_mask_keeps_its_value() {
    for nodes in ["y = Sub c 2e4", "y = Add c 5e4", "m = Mul c 2e4; y = Conv m w2x4x1x1"] {
        assert!(output_error(&verified(&sandbox(nodes), "--calibrate x.npy")) < 0.03, "{nodes}");
    }
}

#[test]
fn the_parts_of_an_output_keep_their_own_scales() {
    let sandbox = sandbox("s = Sigmoid c; boxes = Mul s 640.0; y = Concat boxes s axis=1");
    assert!(worst_channel(&sandbox)["relative_rms_error"].as_f64().unwrap() < 0.02);
    assert_eq!(sandbox.line("net.onnx --calibrate x.npy").stderr, "");
}

#[test]
fn a_small_channel_keeps_its_values() {
    let sandbox = sandbox("s = Sigmoid c; k = Reshape f[640,640,1,640] [4,1,1]; y = Mul s k");
    assert_eq!(sandbox.line("net.onnx --calibrate x.npy").stderr, "");
    assert!(worst_channel(&sandbox)["relative_rms_error"].as_f64().unwrap() < 0.02);
}

#[test]
fn a_channel_that_stays_lost_gets_a_warning_and_is_the_worst() {
    let model = "r = Relu c; twice = Concat r r axis=1; w = w4x4x1x1; back = Neg w
        k = Reshape f[0.5,0.5,0.9999,0.5] [4,1,1,1]; nearly = Mul back k
        both = Concat w nearly axis=1; y = Conv twice both";
    let sandbox = sandbox(model);
    sandbox.line("net.onnx --calibrate x.npy").fails(0, "1 channel(s) of \"y\" are smaller than");
    let worst = worst_channel(&sandbox);
    assert_eq!((&worst["axis"], &worst["index"]), (&1.into(), &2.into()));
    let text = sandbox.line("verify net.onnx net.pimc --input x.npy").ok();
    assert!(text.contains("worst output channel: in y, index 2"), "{text}");
}

#[test]
fn a_mask_that_comes_with_the_input_saturates_too() {
    let model = "x = input 2x4x6; mask = input 6; c = Conv x w4x4x1; a = Add c mask
        m = MaxPool a kernel_shape=[2]; y = Conv m w2x4x1";
    for fill in [-1e4, f32::MIN, f32::NEG_INFINITY] {
        let sandbox = Sandbox::new();
        sandbox.write("net.onnx", Net::parse(model).encode());
        let x = Vec::from_iter((0..4 * 48u16).map(|at| f32::from(at).powi(2).sin()));
        let mask = [0.0, fill, 0.0, 0.0, fill, 0.0].repeat(4);
        sandbox
            .write("x.npy", npz(&[("x", npy(&[4, 2, 4, 6], &x)), ("mask", npy(&[4, 6], &mask))]));
        assert!(output_error(&verified(&sandbox, "--calibrate x.npy")) < 0.03, "{fill}");
    }
}
