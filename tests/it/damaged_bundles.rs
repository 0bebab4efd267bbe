//! A damaged bundle is refused with its cause, before anything is allocated for it.

use crate::support::Sandbox;
use crate::support::arrays::npy;
use crate::support::assembly::{Assembly, X, Y, program};
use serde_json::json;

fn sound_bundle() -> Sandbox {
    let code = program().ld(0, X, 2).mvmul(16, 0, 0).st(Y, 16, 2);
    let sandbox = Assembly::ideal(2, 2, &[code]).with_matrix(2, &[1f32; 4]).write();
    sandbox.write("x.npy", npy(&[1, 2], &[1f32, 2.0]));
    sandbox
}

#[track_caller]
fn refuses(sandbox: &Sandbox, message: &str) {
    sandbox.pimc(&["run", "b", "--input", "x.npy"]).fails(3, message);
}

#[test]
fn a_missing_or_cut_file_is_named() {
    for name in ["config.json", "chip.json", "manifest.json", "core_0.pim", "data.bin"] {
        let sandbox = sound_bundle();
        let path = sandbox.path("b").join(name);
        let bytes = std::fs::read(&path).unwrap();
        for kept in [bytes.len() - 1, 0] {
            std::fs::write(&path, &bytes[..kept]).unwrap();
            refuses(&sandbox, name);
        }
        std::fs::remove_file(&path).unwrap();
        refuses(&sandbox, name);
    }
}

#[test]
fn a_damaged_program_is_refused() {
    const MVMUL: usize = 12 + 7 * 20;
    let cases = [
        (0, b'X', "PIMB header"),
        (4, 2, "version 2"),
        (11, 0xff, "the header declares 4278190092 instructions"),
        (MVMUL, 21, "instruction 7 has the unknown opcode 21"),
        (MVMUL + 1, 32, "register that does not exist"),
        (MVMUL + 12, 1, "array group that does not exist"),
        (MVMUL + 19, 0x80, "negative length"),
    ];
    for (at, byte, message) in cases {
        let sandbox = sound_bundle();
        let mut bytes = std::fs::read(sandbox.path("b/core_0.pim")).unwrap();
        bytes[at] = byte;
        sandbox.write("b/core_0.pim", bytes);
        refuses(&sandbox, message);
    }
}

#[test]
fn files_that_disagree_are_refused() {
    let huge = u64::MAX;
    let cases = [
        ("manifest", "/format_version", json!(4), "use a newer pimc"),
        ("manifest", "/bits", json!(0), "bits is 0"),
        ("manifest", "/numerics", json!("int8"), "needs its quantization"),
        ("manifest", "/model_inputs/x", json!([huge, huge]), "input x: shape"),
        ("manifest", "/inputs/0/strides", json!([1]), "differ in length"),
        ("manifest", "/inputs/0/strides", json!([1, huge]), "past global_bytes"),
        ("manifest", "/inputs/0/name", json!("z"), "nothing gives z"),
        ("manifest", "/outputs/0/address", json!(huge), "past global_bytes"),
        ("manifest", "/groups", json!([]), "disagrees with core_cnt"),
        ("manifest", "/groups/0/0/rows", json!(129), "taller than a crossbar"),
        ("manifest", "/groups/0/0/cols", json!(huge), "disagree with array_group_map"),
        ("manifest", "/groups/0/0/offset", json!(huge), "bytes of data.bin"),
        (
            "manifest",
            "/constants",
            json!([{ "address": 0, "offset": 0, "count": huge }]),
            "data.bin",
        ),
        ("manifest", "/host/after", json!("../x.npy"), "outside the bundle"),
        ("config", "/core_cnt", json!(huge), "core_cnt is"),
        ("config", "/array_group_map/core0", json!([5]), "uses 5 crossbars, but a core has 4"),
    ];
    for (file, pointer, value, message) in cases {
        let sandbox = sound_bundle();
        let file = format!("b/{file}.json");
        let mut contents = sandbox.json(&file);
        *contents.pointer_mut(pointer).unwrap() = value;
        sandbox.write(&file, contents.to_string());
        refuses(&sandbox, message);
    }
}

#[test]
fn what_is_not_a_bundle_is_called_so() {
    let sandbox = sound_bundle();
    sandbox.pimc(&["inspect", "x.npy"]).fails(3, "not a folder");
    sandbox.pimc(&["inspect", "."]).fails(3, "not a bundle");
}
