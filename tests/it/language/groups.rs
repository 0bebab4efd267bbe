//! Narrow weights with a scale for each group of rows.

use super::{sandbox, snr_db};
use crate::support::Sandbox;
use crate::support::arrays::npy;
use crate::support::onnx::Net;
use serde_json::Value;

/// A matrix of 64 inputs and 8 outputs, with these weights by row and column, and its samples.
fn matrix(weight: impl Fn(usize, usize) -> f32) -> Sandbox {
    let mut net = Net::parse("x = input 1x64; w = w64x8; y = MatMul x w");
    net.initializer("w").raw_data =
        (0..512).flat_map(|at| weight(at / 8, at % 8).to_le_bytes()).collect();
    let sandbox = Sandbox::with_model(&net);
    let samples = Vec::from_iter((0..32 * 64).map(|at| (at as f32 * at as f32 * 0.37).sin()));
    sandbox.write("x.npy", npy(&[32, 1, 64], &samples));
    sandbox
}

/// The manifest of a verified bundle.
#[track_caller]
fn manifest(sandbox: &Sandbox, flags: &str) -> Value {
    sandbox.compile_model(&format!("--calibrate x.npy {flags}")).ok();
    sandbox.line("verify m.onnx m.pimc --min-snr 0").ok();
    sandbox.json("m.pimc/manifest.json")
}

fn fidelity_db(manifest: &Value) -> f64 {
    manifest["calibration_snr_db"]["y"].as_f64().unwrap()
}

#[test]
fn a_large_weight_harms_only_its_own_group() {
    let sandbox =
        matrix(|row, column| if row == 0 { 8.0 } else { ((row * 8 + column) as f32).sin() });
    let whole = manifest(&sandbox, "--weight-bits 4");
    assert_eq!(whole["weight_group"], Value::Null);
    // The last group is shorter.
    let grouped = manifest(&sandbox, "--weight-bits 4 --weight-group 12");
    assert_eq!(grouped["weight_group"], 12);
    assert!(fidelity_db(&grouped) > fidelity_db(&whole) + 5.0);
}

#[test]
fn weights_that_come_in_blocks_keep_them_and_stay_exact() {
    for (zero_point, bits) in [(8.0, 4), (3.0, 5)] {
        let sandbox = matrix(|row, column| {
            let scale = [0.11, 0.07, 0.013, 0.05][(row / 16 + column) % 4];
            (((row * 7 + column * 3) % 16) as f32 - zero_point) * scale
        });
        let manifest = manifest(&sandbox, "");
        assert_eq!([&manifest["bits"], &manifest["weight_group"]], [bits, 16]);
        assert!(fidelity_db(&manifest) > 38.0, "{}", fidelity_db(&manifest));
    }
}

#[test]
fn a_convolution_takes_groups_of_whole_channels() {
    let net = Net::parse("x = input 1x8x4x4; c = Conv x w6x8x3x3 w6 pads=[1,1,1,1]; y = Relu c");
    let sandbox = Sandbox::with_model(&net);
    let samples = Vec::from_iter((0..8 * 128).map(|at| (at as f32 * 1.7).sin() + 0.5));
    sandbox.write("x.npy", npy(&[8, 1, 8, 4, 4], &samples));
    let whole = manifest(&sandbox, "--weight-bits 4");
    let grouped = manifest(&sandbox, "--weight-bits 4 --weight-group 27");
    assert_eq!(
        sandbox.json("m.pimc/report.json")["layers"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|layer| layer["op"] == "conv")
            .count(),
        3
    );
    assert!(fidelity_db(&grouped) > fidelity_db(&whole) - 1.0);
}

#[test]
fn a_language_model_has_groups_by_default() {
    let sandbox = sandbox();
    let db = snr_db(&sandbox, "--weight-bits 4");
    assert_eq!(sandbox.json("m.pimc/manifest.json")["weight_group"], 128);
    assert!(db > 17.0, "{db} dB");
    snr_db(&sandbox, "--weight-bits 4 --weight-group 0");
    assert_eq!(sandbox.json("m.pimc/manifest.json")["weight_group"], Value::Null);
}

#[test]
fn a_group_needs_integers_and_some_rows() {
    let sandbox = matrix(|_, _| 1.0);
    sandbox.compile_model("--calibrate x.npy --weight-group 3").fails(2, "at least 8");
    sandbox.compile_model("--weight-group 32").fails(2, "--calibrate");
    sandbox.compile_model("--weight-group 32 --numerics ideal").fails(2, "is for int8");
}
