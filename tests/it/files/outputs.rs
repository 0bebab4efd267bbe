//! No output replaces an input, another output, or a file of another kind.

use super::{all_files, shell, workspace};
use crate::support::Sandbox;
use crate::support::arrays::npz;
use serde_json::{Value, json};
use std::os::unix::fs::{PermissionsExt, symlink};

/// Each is refused before any work, and changes nothing.
#[track_caller]
fn assert_refused(sandbox: &Sandbox, lines: &[&str], status: i32, message: &str) {
    let before = all_files(sandbox);
    for line in lines {
        let outcome = sandbox.line(line);
        assert!(outcome.stderr.contains(message), "{line}: {outcome:?}");
        assert_eq!((outcome.status, &*outcome.stdout), (Some(status), ""), "{line}");
        assert!(all_files(sandbox) == before, "{line}");
    }
}

#[test]
fn an_input_is_not_replaced_under_any_name() {
    let sandbox = workspace();
    sandbox.compile_model("-o b").ok();
    symlink("m.onnx", sandbox.path("link")).unwrap();
    symlink(".", sandbox.path("here")).unwrap();
    std::fs::hard_link(sandbox.path("x.npy"), sandbox.path("twin.npy")).unwrap();
    sandbox.write("m.flags", "m.onnx --input x.npy --labels labels.npy");
    sandbox.write("s.json", sandbox.line("sweep m.onnx --json").ok());
    sandbox.line("check m.onnx --save-baseline base.json").ok();
    let lines = [
        "sweep m.onnx --csv m.onnx",
        "sweep m.onnx --html link",
        "sweep link --csv here/m.onnx",
        "sweep m.onnx --csv absent/../m.onnx",
        "sweep m.onnx --csv w.bin",
        "sweep m.onnx --chip isaac,chip/chip.json --html chip/network.json",
        "sweep m.onnx --flags-file m.flags --csv m.flags",
        "sweep --merge s.json --csv s.json",
        "check . --junit m.onnx",
        "check m.onnx --save-baseline w.bin",
        "check m.onnx --flags-file m.flags --junit labels.npy",
        "check m.onnx --baseline base.json --junit base.json",
        "time b --chip chip/chip.json --trace chip/network.json",
        "run b --input x.npy -o twin.npy",
        "fill m.onnx -o ./m.onnx",
        "fill m.onnx -o w.bin",
        "m.onnx --chip b/chip.json --cores 3 -o here/b",
    ];
    assert_refused(&sandbox, &lines, 2, "which is read");
}

#[test]
fn a_file_of_another_kind_is_not_replaced() {
    let sandbox = workspace();
    sandbox.compile_model("-o b").ok();
    sandbox.write("other.onnx", std::fs::read(sandbox.path("m.onnx")).unwrap());
    sandbox.write("s.json", sandbox.line("sweep m.onnx --json --html s.html --resume kept").ok());
    sandbox.write("mine.csv", "model,accuracy\na,1\n");
    sandbox.write("b/report.html", "<!doctype html><title>My notes</title>");
    sandbox.write("checkpoint", {
        let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
        archive.start_file("data.pkl", zip::write::SimpleFileOptions::default()).unwrap();
        archive.finish().unwrap().into_inner()
    });
    symlink("other.onnx", sandbox.path("link.npz")).unwrap();
    let lines = [
        "sweep --csv other.onnx m.onnx",
        "sweep --html other.onnx m.onnx",
        "sweep m.onnx --csv mine.csv",
        "sweep m.onnx --csv kept",
        "check --junit other.onnx m.onnx",
        "check --save-baseline other.onnx m.onnx",
        "check m.onnx --save-baseline s.json",
        "time b --trace chip/chip.json",
        "report b",
        "report b -o s.html",
        "run b --input x.npy -o link.npz",
        "run b --input x.npy -o checkpoint",
        "fill m.onnx -o x.npy",
    ];
    assert_refused(&sandbox, &lines, 3, "will not overwrite it");
    assert_refused(&sandbox, &["check --junit chip m.onnx"], 3, "is a folder");
}

#[test]
fn two_outputs_do_not_share_a_file() {
    let sandbox = workspace();
    symlink("k", sandbox.path("link")).unwrap();
    let lines = [
        "sweep m.onnx --resume k --csv k",
        "sweep m.onnx --resume k --html link",
        "sweep m.onnx --csv new/k --html ./new/k",
        "sweep m.onnx --csv k --html k/page.html",
        "check m.onnx --junit k --save-baseline k",
    ];
    assert_refused(&sandbox, &lines, 2, "would both write");
    shell(&sandbox, "$0 sweep m.onnx --json --csv k > k").fails(2, "standard output and --csv");
}

#[test]
fn no_output_becomes_part_of_a_bundle() {
    let sandbox = workspace();
    sandbox.compile_model("-o b").ok();
    let lines = [
        "time b --trace b/manifest.json",
        "report b -o b/report.json",
        "check m.onnx --save-baseline b/core_9.pim",
        "fill m.onnx -o b/host_after.onnx",
        "m.onnx -o b/segment_0",
    ];
    assert_refused(&sandbox, &lines, 2, "part of a bundle");
    sandbox.line("time b --trace b/trace.json").ok();
}

#[test]
fn each_output_replaces_its_own_kind_and_an_empty_file() {
    let sandbox = workspace();
    sandbox.compile_model("-o b").ok();
    for line in [
        "sweep m.onnx --csv",
        "sweep m.onnx --html",
        "check m.onnx --junit",
        "check m.onnx --save-baseline",
        "time b --trace",
        "report b -o",
        "run b --input x.npy -o",
        "fill m.onnx -o",
    ] {
        sandbox.write("out", "");
        std::fs::set_permissions(sandbox.path("out"), PermissionsExt::from_mode(0o600)).unwrap();
        symlink("out", sandbox.path("link")).unwrap();
        for name in ["out", "link", "/dev/null"] {
            sandbox.line(&format!("{line} {name}")).ok();
        }
        let written = sandbox.path("out").metadata().unwrap();
        assert!(written.len() > 0 && written.permissions().mode() & 0o777 == 0o600, "{line}");
        assert!(sandbox.path("link").is_symlink(), "{line}");
        std::fs::remove_file(sandbox.path("link")).unwrap();
    }
    sandbox.write("y.npz", npz(&[]));
    sandbox.line("run b --input x.npy -o y.npz").ok();
}

#[test]
fn an_output_to_a_log_adds_to_it() {
    let sandbox = workspace();
    shell(&sandbox, "echo earlier > log; $0 check m.onnx --junit /dev/stdout >> log").ok();
    let log = sandbox.read("log");
    assert!(log.starts_with("earlier\n<?xml") && log.contains("<testsuite "), "{log}");
}

#[test]
fn a_file_on_standard_output_holds_nothing_else() {
    let sandbox = workspace();
    sandbox.compile_model("-o b").ok();
    for line in ["run b --input x.npy -o", "time b --trace", "report b -o", "sweep m.onnx --html"] {
        let script = format!("$0 {line} named && $0 {line} /dev/stdout > redirected");
        shell(&sandbox, &script).ok();
        let [named, redirected] = ["named", "redirected"].map(|name| sandbox.path(name));
        assert!(std::fs::read(&named).unwrap() == std::fs::read(redirected).unwrap(), "{line}");
        std::fs::remove_file(named).unwrap();
    }
    assert!(shell(&sandbox, "$0 time b --trace /dev/stdout").stderr.contains("latency"));
}

#[test]
fn a_mapping_that_is_read_from_the_bundle_outlives_it() {
    let sandbox = workspace();
    sandbox.compile_model("-o b --emit mapping").ok();
    let mapping = sandbox.read("b/mapping.json");
    let again = "m.onnx -o b --mapping b/mapping.json";
    assert_refused(&sandbox, &[&format!("{again} --emit mapping")], 2, "which is read");
    sandbox.line(again).ok();
    assert_eq!(sandbox.read("b/mapping.json"), mapping);
}

#[test]
fn a_failed_check_keeps_its_baseline() {
    let sandbox = workspace();
    sandbox.line("check m.onnx --save-baseline base.json").ok();
    let truth = sandbox.json("base.json");
    let with_latency = |ns: f64| {
        let mut baseline = truth.clone();
        baseline["models"][0]["figures"]["latency_ns"] = json!(ns);
        sandbox.write("base.json", baseline.to_string());
        baseline
    };
    let update = "check m.onnx --baseline base.json --save-baseline ./base.json";
    let better: Value = with_latency(1.0);
    for _retry in 0..2 {
        sandbox.line(update).fails(1, "the baseline is not saved");
        assert_eq!(sandbox.json("base.json"), better);
    }
    sandbox.line("check m.onnx --baseline base.json --save-baseline next.json").fails(1, "1 of 1");
    assert_eq!(sandbox.json("next.json"), truth);

    with_latency(1e9);
    sandbox.line(update).ok();
    assert_eq!(sandbox.json("base.json"), truth);
}

#[test]
fn a_failed_temporary_write_is_no_fault_of_the_model() {
    let sandbox = workspace();
    let check = "$0 check m.onnx --chip chip/chip.json --verify --json";
    for trouble in ["export TMPDIR=absent", "trap '' XFSZ; ulimit -f 1"] {
        let outcome = shell(&sandbox, &format!("{trouble}; {check} --save-baseline base.json"));
        let printed = outcome.fails(1, "the baseline is not saved");
        let model = &serde_json::from_str::<Value>(&printed).unwrap()["models"][0];
        assert_eq!(model["status"], "system_error");
        assert!(model["message"].as_str().unwrap().contains("TMPDIR"), "{model}");
        assert!(!sandbox.path("base.json").exists());

        sandbox.write("printed.json", printed);
        shell(&sandbox, &format!("{trouble}; {check} --baseline printed.json")).fails(1, "1 of 1");
    }
}

/// strace shows the order of the calls, and the test is passed over where it cannot run.
#[test]
#[cfg(target_os = "linux")]
fn every_file_is_synced_before_it_replaces_the_old_one() {
    let sandbox = workspace();
    if shell(&sandbox, "strace -o /dev/null true").status != Some(0) {
        return eprintln!("strace is missing or forbidden");
    }
    let calls = |line: &str| {
        shell(&sandbox, &format!("strace -f -y -o calls -e fsync,/^rename $0 {line}")).ok();
        let calls = sandbox.read("calls");
        let (before, after) = calls.split_once("rename").unwrap();
        assert!(after.contains("fsync("), "{calls}");
        before.to_owned()
    };
    sandbox.compile_model("-o b").ok();
    let synced = calls("m.onnx -o b --cores 3");
    for entry in std::fs::read_dir(sandbox.path("b")).unwrap() {
        let name = entry.unwrap().file_name();
        assert!(synced.contains(&format!("/{}>", name.display())), "{name:?}: {synced}");
    }
    assert!(calls("time b --trace trace.json").contains("/.tmp"));
}
