//! Outlier channels and massive activations cost little, with no flag.

use super::{compile, sandbox, snr_db};
use serde_json::Value;

#[test]
fn outliers_and_massive_activations_leave_the_scores_accurate() {
    let sandbox = sandbox();
    let db = snr_db(&sandbox, "");
    // The massive channel has steps of 0.5 for all tokens, and is one of only 32.
    assert!(db > 23.0, "{db} dB");
    let refinements = &sandbox.json("m.pimc/manifest.json")["refinements"];
    let radii = refinements["x1"]["radii"].as_array().unwrap();
    let radius = |channel: usize| radii[channel].as_f64().unwrap();
    assert!(radius(7) > 3000.0 && radius(8) < 1000.0, "{radii:?}");
}

#[test]
fn a_text_calibrates_as_its_token_ids_do() {
    let sandbox = sandbox();
    let manifest = |file: &str| -> Value {
        compile(&sandbox, &format!("--calibrate {file}"));
        sandbox.json("m.pimc/manifest.json")
    };
    assert_eq!(manifest("calibration.txt"), manifest("calibration.npy"));
}

#[test]
fn a_text_needs_a_tokenizer_and_a_model_that_steps() {
    let sandbox = sandbox();
    sandbox.compile_model("--dim P=3 --calibrate calibration.txt").fails(2, "--state auto");
    let flags = "--state auto --dim P=3 --calibrate";
    sandbox.write("empty.txt", " \n");
    sandbox.compile_model(&format!("{flags} empty.txt")).fails(2, "it has no text");
    std::fs::remove_file(sandbox.path("tokenizer.json")).unwrap();
    sandbox.compile_model(&format!("{flags} test.txt")).fails(2, "no tokenizer.json");
}

#[test]
fn a_few_tokens_are_enough_to_calibrate() {
    let sandbox = sandbox();
    sandbox.write("few.txt", "w3 w17 w8");
    compile(&sandbox, "--calibrate few.txt");
    sandbox.line("verify m.onnx m.pimc --min-snr -200").ok();
}

#[test]
fn nominal_ranges_come_with_wide_inputs_for_the_layers() {
    let sandbox = sandbox();
    compile(&sandbox, "--chip reram-edge --verify --min-snr -200");
    assert_eq!(sandbox.json("m.pimc/manifest.json")["refinements"]["hidden"]["bits"], 16);
}
