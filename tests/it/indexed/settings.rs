//! `--input-value`.

use crate::support::arrays::{npy, npz};
use crate::support::onnx::Net;
use crate::support::values::assert_close;
use crate::support::{Sandbox, statuses};

/// It doubles its input at the rate 16000, and triples it at any other.
fn by_rate() -> Sandbox {
    let mut net = Net::parse(
        "x = input 1x1; sr = ids 1; wide = Equal sr [16000]; y = If wide
        two = Reshape f[2] [1,1]; three = Reshape f[3] [1,1]; output y",
    );
    net.nest("y", "then_branch", "a = MatMul x two");
    net.nest("y", "else_branch", "b = MatMul x three");
    let sandbox = Sandbox::with_model(&net);
    sandbox.write("x.npy", npy(&[1, 1], &[0.5f32]));
    sandbox
}

#[test]
fn a_fixed_input_picks_its_branch_and_verify_learns_it() {
    let sandbox = by_rate();
    sandbox.compile_model("").fails(4, "--input-value sr=VALUE");
    for (rate, want) in [("16000", 1.0), ("8e3", 1.5)] {
        sandbox.compile_model(&format!("--input-value sr={rate} --verify")).ok();
        sandbox.line("verify m.onnx m.pimc").ok();
        sandbox.line("run m.pimc --input x.npy -o y.npz").ok();
        assert_close(&sandbox.array("y.npz", "y").1, &[want]);
    }
    sandbox.line("verify m.onnx m.pimc --input-value sr=16000").fails(1, "differs");
}

#[test]
fn check_and_sweep_take_a_fixed_input() {
    let sandbox = by_rate();
    let flags = "m.onnx --effort low --input-value sr=16000 --json";
    assert_eq!(statuses(&sandbox.line(&format!("check {flags}")).json()["models"]), ["ok"]);
    let sweep = sandbox.line(&format!("sweep {flags} --cores 1,2")).json();
    assert_eq!(statuses(&sweep["points"]), ["ok", "ok"]);
}

#[test]
fn a_sample_cannot_give_a_fixed_input_another_value() {
    let sandbox = by_rate();
    sandbox.compile_model("--input-value sr=16000").ok();
    let run = |rate: i64| {
        sandbox.write("x.npz", npz(&[("x", npy(&[1, 1], &[0.5f32])), ("sr", npy(&[1], &[rate]))]));
        sandbox.line("run m.pimc --input x.npz -o y.npz")
    };
    run(16000).ok();
    run(8000).fails(2, "gives sr as 8000");
}

#[test]
fn a_bad_fixed_input_is_named() {
    let sandbox = by_rate();
    let faults = [
        ("rate=1", "names \"rate\", but the model's inputs are [\"x\", \"sr\"]"),
        ("sr=0.5", "takes whole numbers"),
        ("sr=9007199254740993", "takes whole numbers"),
        ("x=1e39", "its floats end at"),
        ("sr=nan", "expected a name and a number"),
        ("sr", "expected NAME=VALUE"),
        ("sr=1 --input-value sr=2", "two values"),
    ];
    for (flag, message) in faults {
        sandbox.compile_model(&format!("--input-value {flag}")).fails(2, message);
    }
    sandbox.compile_model("--input-value sr=1 --input-value sr=1").ok();

    let mut options = pimc::LoadOptions::default();
    options.input_values = vec![("sr".into(), 1.0), ("sr".into(), 2.0)];
    let error = pimc::Model::load(sandbox.path("m.onnx"), &options).unwrap_err();
    assert!(error.to_string().contains("both as 1 and as 2"), "{error}");
}
