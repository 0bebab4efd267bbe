//! Nothing that a user has is lost, and no result is of contents other than those it names.

mod duplicates;
mod junit;
mod labels;
#[cfg(unix)]
mod outputs;
#[cfg(unix)]
mod stale;

use crate::support::arrays::npy;
use crate::support::onnx::Net;
use crate::support::{Outcome, Sandbox};
use serde_json::json;
use std::collections::BTreeMap;
use std::path::PathBuf;

/// Weights that pass each of two inputs on to its own class, or else to the other's.
const STRAIGHT: [f32; 4] = [1.0, 0.0, 0.0, 1.0];
const CROSSED: [f32; 4] = [0.0, 1.0, 1.0, 0.0];

/// m.onnx with its weights in w.bin, a test set of which it gets all right, and a chip with a table.
fn workspace() -> Sandbox {
    let mut net = Net::parse("x = input Nx2; w = w2x2; y = MatMul x w");
    net.move_out("w", "w.bin");
    let sandbox = Sandbox::with_model(&net);
    sandbox.write("w.bin", bytemuck::cast_slice(&STRAIGHT));
    sandbox.write("x.npy", npy(&[2, 2], &STRAIGHT));
    sandbox.write("labels.npy", npy(&[2], &[0i64, 1]));
    sandbox.line("chips reference --set core_cnt=2 -o chip").ok();
    sandbox
}

/// Makes every message and load of chip/ take this long.
fn set_network_latency(sandbox: &Sandbox, ns: u32) {
    let mut table = sandbox.json("chip/network.json");
    for row in table["latency"].as_object_mut().unwrap().values_mut() {
        row.as_object_mut().unwrap().values_mut().for_each(|entry| *entry = json!(ns));
    }
    sandbox.write("chip/network.json", table.to_string());
}

fn all_files(sandbox: &Sandbox) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries = walkdir::WalkDir::new(sandbox.path("")).into_iter();
    let paths = entries.map(|entry| entry.unwrap().into_path()).filter(|path| path.is_file());
    paths.map(|path| (path.clone(), std::fs::read(path).unwrap())).collect()
}

/// Runs a shell script in which `$0` is pimc.
fn shell(sandbox: &Sandbox, script: &str) -> Outcome {
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", script, env!("CARGO_BIN_EXE_pimc")]);
    Outcome::of(shell.current_dir(sandbox.path("")).env("TMPDIR", sandbox.path("")))
}
