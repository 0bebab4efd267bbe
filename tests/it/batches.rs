//! In `pimc check` and `pimc sweep`, one compilation's failure costs no other its result.
#![cfg(unix)]

use crate::support::{Outcome, Sandbox, repo, statuses};
use serde_json::Value;
use std::process::Command;

fn with_digits() -> Sandbox {
    let names = ["tiny.onnx", "digits.onnx", "digits-images.npy", "digits-labels.npy"];
    Sandbox::new().with_models(&names)
}

/// Runs a shell script in which `$0` is pimc.
fn shell(sandbox: &Sandbox, script: &str) -> Outcome {
    let mut shell = Command::new("sh");
    shell.args(["-c", script, env!("CARGO_BIN_EXE_pimc")]);
    Outcome::of(shell.current_dir(sandbox.path("")).env("TMPDIR", sandbox.path("")))
}

/// The system kills a process that writes a file past a megabyte or two, as a bundle's network
/// table for 400 cores is.
const SMALL_FILES: &str = "ulimit -c 0; ulimit -f 2000;";

#[test]
fn a_check_outlives_a_killed_compilation() {
    let sandbox = with_digits();
    sandbox.write("large.onnx", std::fs::read(repo("models/zoo/squeezenet1_1.onnx")).unwrap());
    let check = "check tiny.onnx large.onnx digits.onnx --random-weights --effort low --verify";
    let script = format!("{SMALL_FILES} $0 {check} -j 1 --json --junit junit.xml");
    let check: Value = serde_json::from_str(&shell(&sandbox, &script).fails(1, "1 of 3")).unwrap();
    assert_eq!(statuses(&check["models"]), ["ok", "internal_error", "ok"]);
    assert!(check["models"][1]["message"].as_str().unwrap().contains("SIGXFSZ"));
    assert!(sandbox.read("junit.xml").contains(r#"tests="3" failures="0" skipped="0" errors="1""#));
}

#[test]
fn a_sweep_outlives_a_killed_compilation() {
    let sweep = "sweep digits.onnx --cores 2,400,3 --replication none --effort low -j 1 --json";
    let test_set = "--input digits-images.npy --labels digits-labels.npy";
    let outcome = shell(&with_digits(), &format!("{SMALL_FILES} $0 {sweep} {test_set}"));
    let sweep: Value = serde_json::from_str(&outcome.fails(1, "1 point failed")).unwrap();
    assert_eq!(statuses(&sweep["points"]), ["ok", "internal_error", "ok"]);
}

#[test]
fn a_sweep_of_a_model_that_cannot_be_read_fails_as_its_compile_does() {
    let printed = Sandbox::new().line("sweep nonesuch.onnx --cores 2,4").fails(3, "nonesuch.onnx");
    assert_eq!(printed, "");
}

#[test]
fn a_chip_from_a_pipe_reaches_every_worker() {
    let sandbox = with_digits();
    for (command, rows) in
        [("check tiny.onnx digits.onnx", "models"), ("sweep tiny.onnx --xbar 64,128", "points")]
    {
        let flags = "--chip /dev/stdin --cores 4 --effort low --json";
        let result = shell(&sandbox, &format!("$0 chips reference | $0 {command} {flags}")).json();
        assert_eq!(statuses(&result[rows]), ["ok", "ok"]);
    }
}

#[test]
fn a_pipe_is_named_as_it_was_typed_and_its_points_are_resumed() {
    let sandbox = with_digits();
    let sweep = "$0 sweep tiny.onnx --chip /dev/stdin --cores 4 --effort low --json --resume kept";
    let piped = |preset| shell(&sandbox, &format!("$0 chips {preset} | {sweep}"));
    let point = &piped("isaac").json()["points"][0];
    assert_eq!(point["chip"], "/dev/stdin");
    assert!(point["command"].as_array().unwrap().contains(&"/dev/stdin".into()), "{point}");
    assert!(piped("isaac").stderr.contains("has 1 of the 1 point"));
    assert!(piped("puma").stderr.contains("has 0 of the 1 point"));
    for command in ["check", "sweep"] {
        let script = format!("echo '{{' | $0 {command} tiny.onnx --chip /dev/stdin");
        shell(&sandbox, &script).fails(3, "/dev/stdin: ");
    }
}

#[test]
fn an_output_that_cannot_be_written_costs_no_other() {
    let sandbox = with_digits();
    for command in [
        "check tiny.onnx --junit tiny.onnx/lost --save-baseline kept",
        "sweep tiny.onnx --csv tiny.onnx/lost --html kept",
    ] {
        let table = sandbox.line(command).fails(3, "tiny.onnx/lost");
        assert!(table.contains("latency"), "{table}");
        assert!(sandbox.read("kept").contains("latency_ns"));
        std::fs::remove_file(sandbox.path("kept")).unwrap();
    }
}
