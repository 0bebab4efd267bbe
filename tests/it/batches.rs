//! In `pimc check` and `pimc sweep`, one compilation's failure costs no other its result.
#![cfg(unix)]

use crate::support::{Outcome, Sandbox, repo};
use serde_json::Value;
use std::process::Command;

fn with_digits() -> Sandbox {
    let sandbox = Sandbox::new();
    for name in ["tiny.onnx", "digits.onnx", "digits-images.npy", "digits-labels.npy"] {
        sandbox.write(name, std::fs::read(repo(&format!("models/{name}"))).unwrap());
    }
    sandbox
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

fn statuses(rows: &Value) -> Vec<&str> {
    rows.as_array().unwrap().iter().map(|row| row["status"].as_str().unwrap()).collect()
}

#[test]
fn a_check_outlives_a_killed_compilation() {
    let sandbox = with_digits();
    sandbox.write("large.onnx", std::fs::read(repo("models/zoo/squeezenet1_1.onnx")).unwrap());
    let check = "check tiny.onnx large.onnx digits.onnx --random-weights --effort low --verify";
    let script = format!("{SMALL_FILES} $0 {check} -j 1 --json --junit junit.xml");
    let check: Value = serde_json::from_str(&shell(&sandbox, &script).fails(1, "1 of 3")).unwrap();
    assert_eq!(statuses(&check["models"]), ["ok", "internal_error", "ok"]);
    assert!(check["models"][1]["message"].as_str().unwrap().contains("SIGXFSZ"));
    assert!(sandbox.read("junit.xml").contains(r#"tests="3" failures="1""#));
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
