//! `--resume` and `--merge` know inputs by their contents, and a batch reads each just once.

use super::{CROSSED, STRAIGHT, set_network_latency, shell, workspace};
use crate::support::arrays::npy;
use crate::support::onnx::Net;
use crate::support::{Outcome, Sandbox, repo, statuses};
use serde_json::{Value, json};
use std::io::Read;
use std::process::Stdio;

const SCORED: &str = "m.onnx --effort low --input x.npy --labels labels.npy --json";

type Edit = fn(&Sandbox);

/// One way to change each kind of file that a point reads.
const EDITS: [(&str, Edit); 7] = [
    ("w.bin", |sandbox| sandbox.write("w.bin", bytemuck::cast_slice(&CROSSED))),
    ("x.npy", |sandbox| sandbox.write("x.npy", npy(&[2, 2], &CROSSED))),
    ("labels.npy", |sandbox| sandbox.write("labels.npy", npy(&[2], &[1i64, 1]))),
    ("chip/network.json", |sandbox| set_network_latency(sandbox, 500)),
    ("chip/chip.json", |sandbox| {
        sandbox.write("chip/chip.json", sandbox.line("chips puma --set core_cnt=2").ok());
    }),
    ("pins.json", |sandbox| sandbox.write("pins.json", r#"{"layers": {"y": {"cores": [1]}}}"#)),
    ("device.json", |sandbox| sandbox.write("device.json", r#"{"stuck_low": 1}"#)),
];

/// A sandbox, and flags that name every file of [`EDITS`].
fn with_every_kind_of_input() -> (Sandbox, String) {
    let sandbox = workspace();
    sandbox.write("pins.json", r#"{"layers": {}}"#);
    sandbox.write("device.json", "{}");
    sandbox.write("calibration.npy", npy(&[2, 2], &STRAIGHT));
    let files = "--chip chip/chip.json --mapping pins.json --device device.json";
    (sandbox, format!("{SCORED} {files} --calibrate calibration.npy"))
}

#[test]
fn a_point_is_not_resumed_after_any_of_its_files_changes() {
    let (sandbox, flags) = with_every_kind_of_input();
    let resumed = format!("sweep {flags} --resume kept");
    sandbox.line(&resumed).ok();
    for (name, edit) in EDITS {
        edit(&sandbox);
        let outcome = sandbox.line(&resumed);
        assert!(outcome.stderr.contains("has 0 of the 1 point"), "{name}: {outcome:?}");
        assert_eq!(outcome.json(), sandbox.line(&format!("sweep {flags}")).json(), "{name}");
    }
    sandbox.write("w.bin", bytemuck::cast_slice(&CROSSED));
    sandbox.line(&resumed).fails(0, "has 1 of the 1 point");
}

#[test]
fn weights_of_a_subgraph_count_too() {
    let mut net = Net::parse("x = input 1x2; c = Equal i1 i1; y = If c");
    for branch in ["then_branch", "else_branch"] {
        let mut inner = Net::parse("w = w2x2; z = MatMul x w");
        inner.move_out("w", "w.bin");
        net.nest("y", branch, "z = Identity x");
        net.graph.node[1].attribute.last_mut().unwrap().g = Some(inner.graph);
    }
    let sandbox = workspace();
    sandbox.write("m.onnx", net.encode());
    for (weights, accuracy) in [(STRAIGHT, 1.0), (CROSSED, 0.0)] {
        sandbox.write("w.bin", bytemuck::cast_slice(&weights));
        let sweep = sandbox.line(&format!("sweep {SCORED} --resume kept")).json();
        assert_eq!(sweep["points"][0]["accuracy"], accuracy);
    }
}

#[test]
fn shards_of_other_contents_are_not_merged() {
    for (name, edit) in EDITS {
        let (sandbox, flags) = with_every_kind_of_input();
        let shard =
            |part| sandbox.line(&format!("sweep {flags} --xbar 64,32 --shard {part}/2")).ok();
        sandbox.write("1.json", shard(1));
        edit(&sandbox);
        sandbox.write("2.json", shard(2));
        let message = format!("2.json was made with other contents of {name} than 1.json");
        assert_eq!(sandbox.line("sweep --merge 1.json 2.json").fails(3, &message), "");
    }
}

#[test]
fn shards_merge_wherever_their_files_lay() {
    let sandbox = workspace();
    shell(&sandbox, "mkdir node; cp -r m.onnx w.bin chip node").ok();
    for (shard, folder) in [(1, "."), (2, "node")] {
        let files = format!("{folder}/m.onnx --chip {folder}/chip/chip.json");
        let part = sandbox.line(&format!("sweep {files} --xbar 64,32 --shard {shard}/2 --json"));
        sandbox.write(&format!("{shard}.json"), part.ok());
    }
    let outcome = sandbox.line("sweep --json --merge 1.json 2.json");
    assert_eq!(outcome.stderr, "");
    let whole = outcome.json();
    assert_eq!(statuses(&whole["points"]), ["ok", "ok"]);
    // As sha256sum gives it.
    let sha256 = "a666c95f0822c64e01580063e9bb27c629d4d0534e3163a9611738599f97df2a";
    assert_eq!(whole["files"][1], json!({ "path": "./w.bin", "sha256": sha256 }));
}

#[test]
fn shards_of_an_earlier_release_merge_with_a_notice() {
    let sandbox = Sandbox::new();
    sandbox.write("whole.json", std::fs::read(repo("tests/fixtures/sweep-v2.json")).unwrap());
    let points = sandbox.json("whole.json")["points"].as_array().unwrap().clone();
    for (name, own) in [("1.json", &points[..1]), ("2.json", &points[1..])] {
        let mut shard = sandbox.json("whole.json");
        shard["points"] = json!(own);
        sandbox.write(name, shard.to_string());
    }
    let merged =
        sandbox.line("sweep --json --merge 1.json 2.json").fails(0, "from an earlier pimc");
    assert_eq!(merged, sandbox.line("sweep --json --merge whole.json").ok());
}

/// Runs pimc, and makes the edit after it has read its inputs and before it compiles anything. The
/// notice of a chip's unknown key is so long that it fills a pipe, which holds the command up.
fn edited_meanwhile(sandbox: &Sandbox, line: &str, edit: impl FnOnce()) -> Outcome {
    let mut chip = sandbox.json("chip/chip.json");
    chip["k".repeat(1 << 18)] = json!(0);
    sandbox.write("chip/chip.json", chip.to_string());
    let mut command = sandbox.command(&Vec::from_iter(line.split_whitespace()));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stderr.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    edit();
    let output = child.wait_with_output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    Outcome { status: output.status.code(), stdout, stderr: stderr.replace("kk", "") }
}

#[test]
fn an_edit_during_a_sweep_changes_none_of_its_points() {
    let (sandbox, flags) = with_every_kind_of_input();
    let sweep = format!("sweep {flags} --xbar 64,32");
    let expected = sandbox.line(&sweep).json();
    let edit = || EDITS.iter().for_each(|(_, edit)| edit(&sandbox));
    let resumed = format!("{sweep} --resume kept");
    assert_eq!(edited_meanwhile(&sandbox, &resumed, edit).json()["points"], expected["points"]);
    sandbox.line(&resumed).fails(0, "has 0 of the 2 points");
}

#[test]
fn an_edit_during_a_check_changes_none_of_its_results() {
    let (sandbox, flags) = with_every_kind_of_input();
    let check = format!("check {flags}");
    let results = |check: Value| ["figures", "accuracy"].map(|key| check["models"][0][key].clone());
    let expected = results(sandbox.line(&check).json());
    let edit = || EDITS[1..].iter().for_each(|(_, edit)| edit(&sandbox));
    assert_eq!(results(edited_meanwhile(&sandbox, &check, edit).json()), expected);
}

#[test]
fn an_edit_to_a_file_that_is_not_copied_fails_the_points_after_it() {
    let sandbox = workspace();
    let mut chip = sandbox.json("chip/chip.json");
    chip["chip_config"]["network_config"]["net_config_file_path"] = json!("../chip/network.json");
    sandbox.write("chip/chip.json", chip.to_string());
    let sweep = format!("sweep {SCORED} --chip chip/chip.json --resume kept");
    let outcome = edited_meanwhile(&sandbox, &sweep, || set_network_latency(&sandbox, 500));
    let printed = outcome.fails(3, "network.json: the file has changed since this command began");
    let sweep: Value = serde_json::from_str(&printed).unwrap();
    assert_eq!(statuses(&sweep["points"]), ["system_error"]);
    assert_eq!(sandbox.read("kept").lines().count(), 1);
}

#[test]
fn messages_name_the_users_files_and_no_copy_is_left() {
    let sandbox = workspace();
    std::fs::remove_file(sandbox.path("chip/network.json")).unwrap();
    sandbox.write("labels.npy", "0,1");
    let before = sandbox.listing();
    for command in ["sweep", "check"] {
        let outcome = shell(&sandbox, &format!("$0 {command} {SCORED} --chip chip/chip.json"));
        let notice = "note: chip/chip.json names chip/network.json, which is missing";
        assert_eq!(outcome.stderr.matches("which is missing").count(), 1, "{outcome:?}");
        assert!(outcome.stderr.contains(notice), "{outcome:?}");
        assert!(outcome.stdout.contains("\"labels.npy: not a NumPy file"), "{outcome:?}");
        assert_eq!(sandbox.listing(), before);
    }
}
