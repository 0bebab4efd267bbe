//! A bundle of format 1 must keep opening. Never compile this fixture again.
//!
//! It is a convolution, a pool and a classifier with seeded random weights and a Softmax on the
//! host, compiled with `--cores 3 --xbar 16 --xbars-per-core 4`.

use crate::support::arrays::npy;
use crate::support::{Sandbox, repo};

#[test]
fn format_1_runs_verifies_and_is_timed_and_inspected() {
    let sandbox = Sandbox::new();
    let bundle = repo("tests/fixtures/format-1/bundle");
    sandbox.pimc(&["verify", &repo("tests/fixtures/format-1/model.onnx"), &bundle]).ok();

    sandbox.write("x.npy", npy(&[1, 2, 6, 6], &[1f32; 72]));
    sandbox
        .pimc(&["run", &bundle, "--input", "x.npy", "-o", "y.npz", "--dump-tensor", "pool"])
        .ok();
    assert!((sandbox.array("y.npz", "y").1.iter().sum::<f32>() - 1.0).abs() < 1e-6);
    assert_eq!(sandbox.array("y.npz", "pool").0, [1, 4, 3, 3]);

    assert_eq!(sandbox.pimc(&["time", &bundle, "--json"]).json()["latency_ns"], 4890.0);
    assert!(sandbox.pimc(&["inspect", &bundle]).ok().ends_with("265 instructions on 3 cores\n"));
}

#[test]
fn a_mapping_file_of_format_1_still_pins_every_layer() {
    let sandbox = Sandbox::new();
    let mapping = repo("tests/fixtures/mapping-v1.json");
    let flags = ["--cores", "6", "--xbar", "32", "--verify", "--emit", "mapping", "-o", "b"];
    sandbox.pimc(&[&[&*repo("models/tiny.onnx"), "--mapping", &mapping][..], &flags].concat()).ok();
    let stored: serde_json::Value =
        serde_json::from_slice(&std::fs::read(mapping).unwrap()).unwrap();
    assert_eq!(sandbox.json("b/mapping.json")["layers"], stored["layers"]);
}
