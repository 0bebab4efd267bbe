//! A compile replaces a bundle whole or not at all, and touches nothing else.

use crate::support::{Outcome, Sandbox, repo};
use std::collections::BTreeMap;
use std::path::PathBuf;

fn compile(sandbox: &Sandbox, flags: &[&str]) -> Outcome {
    sandbox.pimc(&[&[repo("models/tiny.onnx").as_str()], flags].concat())
}

fn files(sandbox: &Sandbox, dir: &str) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries = walkdir::WalkDir::new(sandbox.path(dir)).into_iter();
    let paths = entries.map(|entry| entry.unwrap().into_path()).filter(|path| path.is_file());
    paths.map(|path| (path.clone(), std::fs::read(path).unwrap())).collect()
}

#[test]
fn what_is_not_a_bundle_is_never_overwritten() {
    let sandbox = Sandbox::new();
    sandbox.write("site/manifest.json", r#"{ "format_version": 1 }"#);
    sandbox.write("site/config.json", "{}");
    let before = files(&sandbox, "");
    compile(&sandbox, &["-o", "site"]).fails(3, "not a bundle");
    compile(&sandbox, &["-o", "site/config.json"]).fails(3, "is a file");
    assert_eq!(files(&sandbox, ""), before);
}

#[test]
fn a_new_bundle_leaves_nothing_of_the_old_but_the_users_files() {
    // The working folder itself cannot be exchanged, so it takes another path through the writer.
    for dir in ["b", "."] {
        let sandbox = Sandbox::new();
        compile(&sandbox, &["-o", dir, "--cores", "2"]).ok();
        sandbox.write(&format!("{dir}/results/notes.txt"), "mine");
        let expected = files(&sandbox, "");
        compile(&sandbox, &["-o", dir, "--cores", "6", "--emit", "asm,graph"]).ok();
        sandbox.pimc(&["report", dir]).ok();
        compile(&sandbox, &["-o", dir, "--cores", "2"]).ok();
        let found = files(&sandbox, "");
        assert!(found == expected, "{dir}: {:?}", found.keys());
    }
}

#[test]
#[cfg(unix)]
fn a_write_that_fails_or_is_killed_leaves_the_previous_bundle() {
    let sandbox = Sandbox::new();
    compile(&sandbox, &["-o", "b", "--cores", "2"]).ok();
    let before = files(&sandbox, "b");
    // A file that outgrows the limit kills its writer, or with the signal ignored fails the write.
    for (prelude, status) in [("trap '' XFSZ", Some(3)), ("ulimit -c 0", None)] {
        let mut shell = std::process::Command::new("sh");
        shell.current_dir(sandbox.path("")).arg("-c");
        shell.arg(format!("{prelude}; ulimit -f 16; exec \"$0\" \"$1\" -o b --cores 4"));
        let outcome =
            Outcome::of(shell.args([env!("CARGO_BIN_EXE_pimc"), &repo("models/tiny.onnx")]));
        assert_eq!(outcome.status, status, "{}", outcome.stderr);
        assert!(files(&sandbox, "b") == before);
    }
}

#[test]
#[cfg(unix)]
fn a_model_that_changes_during_the_compile_leaves_the_previous_bundle() {
    use crate::support::onnx::Net;
    use std::io::Read;

    // The notice about this dimension overfills a pipe, which holds the compile up after loading.
    let model = Net::parse(&format!("x = input {}x64; y = MatMul x w64x64", "N".repeat(1 << 18)));
    let mut retrained = model.encode();
    let weights =
        retrained.windows(16).position(|bytes| *bytes == model.graph.initializer[0].raw_data[..16]);
    retrained[weights.unwrap()] ^= 1;
    for replacement in [retrained, Vec::new()] {
        let sandbox = Sandbox::with_model(&model);
        sandbox.compile_model("").ok();
        let before = files(&sandbox, "m.pimc");
        let mut child =
            sandbox.command(&["m.onnx"]).stderr(std::process::Stdio::piped()).spawn().unwrap();
        let mut stderr = child.stderr.take().unwrap();
        let mut message = String::new();
        stderr.read_exact(&mut [0]).unwrap();
        sandbox.write("m.onnx", replacement);
        stderr.read_to_string(&mut message).unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(3));
        assert!(message.contains("m.onnx: the file changed while pimc was reading it"));
        assert!(files(&sandbox, "m.pimc") == before);
        assert_eq!(sandbox.listing(), ["m.onnx", "m.pimc"]);
    }
}
