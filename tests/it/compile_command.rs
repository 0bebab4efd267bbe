//! `pimc MODEL.onnx`: its flags, its summary and its exit statuses.

use crate::support::{Sandbox, repo};
use serde_json::json;

#[test]
fn the_summary_agrees_with_the_report() {
    let sandbox = Sandbox::new();
    let summary = sandbox.pimc(&[&repo("models/tiny.onnx"), "--cores", "4"]).ok();
    let report = sandbox.json("tiny.pimc/report.json");
    let layers = report["layers"].as_array().unwrap();
    assert!(layers.len() >= 5);
    for (layer, line) in layers.iter().zip(summary.lines().skip(1)) {
        assert!(line.starts_with(layer["name"].as_str().unwrap()), "{line}");
        let line = line.replace(',', "");
        // The last two words are its energy.
        let shown: Vec<_> = line.split_whitespace().rev().skip(2).take(4).collect();
        let cores = json!(layer["cores"].as_array().unwrap().len());
        let figures = [&layer["instructions"], &cores, &layer["crossbars"], &layer["replicas"]];
        assert_eq!(shown, figures.map(ToString::to_string));
    }
    for fact in
        ["idealisation", "on the host    nothing", "lower bound", "zero energy", "100.0% on"]
    {
        assert!(summary.contains(fact), "no {fact:?} in:\n{summary}");
    }
}

#[test]
fn json_is_all_that_is_printed_even_when_verifying() {
    let sandbox = Sandbox::new();
    let printed =
        sandbox.pimc(&[&repo("models/tiny.onnx"), "-o", "out", "--json", "--verify"]).json();
    assert_eq!(printed, sandbox.json("out/report.json"));
}

#[test]
fn flags_override_the_chip() {
    let sandbox = Sandbox::new();
    let flags = "--chip reference --cores 6 --xbar 64x32 --xbars-per-core 9 --local-memory 64KiB \
                 --set rob_size=2 --json";
    let report = sandbox.on_tiny("", flags).json();
    let chip = &report["chip"];
    assert_eq!(chip["cores"], 6);
    assert_eq!(chip["crossbar"], json!([64, 32]));
    assert_eq!(chip["crossbars_per_core"], 9);
    assert_eq!(chip["local_bytes"], 65536);
    assert_eq!(sandbox.json("tiny.pimc/chip.json")["chip_config"]["core_config"]["rob_size"], 2);
}

#[test]
fn each_kind_of_failure_has_its_status_and_writes_nothing() {
    let sandbox = Sandbox::new();
    sandbox.on_tiny("", "--xbar 0").fails(2, "256x64");
    sandbox.on_tiny("", "--chip nonesuch").fails(2, "reference");
    sandbox.on_tiny("", "--seed 1").fails(2, "--verify");
    sandbox.on_tiny("", "--chip nonesuch.json").fails(3, "nonesuch.json");
    sandbox.on_tiny("", "--mapping nonesuch.json").fails(3, "nonesuch.json");
    sandbox.pimc(&["nonesuch.onnx"]).fails(3, "nonesuch.onnx");
    sandbox.on_tiny("", "--cores 1 --xbars-per-core 2").fails(5, "cores");
    assert_eq!(sandbox.listing(), [""; 0]);
}

#[test]
fn a_weightless_model_asks_for_random_weights() {
    let outcome = Sandbox::new().pimc(&[&repo("models/zoo/squeezenet1_1.onnx")]);
    assert_ne!(outcome.status, Some(0));
    assert!(outcome.stderr.contains("--random-weights"), "{}", outcome.stderr);
}
