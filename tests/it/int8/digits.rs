//! The worked example of docs/int8.md.

use crate::support::{Sandbox, repo};

const HELD_OUT: usize = 360;

fn digits() -> Sandbox {
    let sandbox = Sandbox::new();
    for (name, file) in
        [("net.onnx", ".onnx"), ("few.npy", "-calibration.npy"), ("x.npy", "-images.npy")]
    {
        sandbox.write(name, std::fs::read(repo(&format!("models/digits{file}"))).unwrap());
    }
    sandbox
}

fn correct_guesses(flags: &str) -> usize {
    let sandbox = digits();
    sandbox.line(&format!("net.onnx {flags}")).ok();
    sandbox.line("run net.pimc --input x.npy -o y.npz").ok();
    let labels = std::fs::read(repo("models/digits-labels.npy")).unwrap();
    let labels: Vec<i64> = npyz::NpyFile::new(&*labels).unwrap().into_vec().unwrap();
    let (_, logits) = sandbox.array("y.npz", "logits");
    assert_eq!((labels.len(), logits.len()), (HELD_OUT, 10 * HELD_OUT));
    let guess = |row: &[f32]| (0..10).rev().max_by(|&a, &b| row[a].total_cmp(&row[b])).unwrap();
    logits.chunks(10).zip(labels).filter(|&(row, label)| guess(row) == label as usize).count()
}

#[test]
fn int8_is_within_a_point_of_the_float_accuracy() {
    let float = correct_guesses("");
    let int8 = correct_guesses("--calibrate few.npy");
    assert_eq!(float, 352, "what PyTorch measured");
    assert!(100 * float.abs_diff(int8) <= HELD_OUT, "{int8} against {float}");
}

#[test]
fn verify_needs_no_samples_and_reports_each_layer() {
    let sandbox = digits();
    sandbox.line("net.onnx --numerics int8 --calibrate few.npy --cores 4").ok();
    let printed = sandbox.line("verify net.onnx net.pimc").ok();
    for part in ["bit for bit", "conv1", "conv2", "conv3", "output logits", "noise"] {
        assert!(printed.contains(part), "no {part} in {printed}");
    }
    sandbox.line("verify net.onnx net.pimc --tolerance 1e-6").fails(1, "past the tolerance");
}

#[test]
fn verify_names_the_layer_of_changed_weights() {
    let sandbox = digits();
    sandbox.line("net.onnx --calibrate few.npy").ok();
    let manifest = sandbox.json("net.pimc/manifest.json");
    let groups =
        manifest["groups"].as_array().unwrap().iter().flat_map(|core| core.as_array().unwrap());
    let first = groups.map(|group| group["offset"].as_u64().unwrap()).min().unwrap();
    let mut data = std::fs::read(sandbox.path("net.pimc/data.bin")).unwrap();
    // One alone might belong to a channel that never passes its ReLU.
    let large =
        data[first as usize..].iter_mut().filter(|byte| (**byte as i8).unsigned_abs() > 100);
    large.take(6).for_each(|weight| *weight = 0);
    sandbox.write("net.pimc/data.bin", data);
    sandbox.line("verify net.onnx net.pimc").fails(1, "the first wrong layer is conv1");
}

#[test]
fn wrong_flags_say_what_to_supply() {
    let sandbox = digits();
    sandbox.line("net.onnx --numerics int8").fails(2, "--calibrate SAMPLES.npy");
    sandbox
        .line("net.onnx --numerics ideal --calibrate few.npy")
        .fails(2, "--calibrate is for int8");
    sandbox.line("net.onnx --calibrate absent.npy").fails(3, "absent.npy");
    sandbox.write("nan.npy", crate::support::arrays::npy(&[1, 1, 8, 8], &[f32::NAN; 64]));
    sandbox.line("net.onnx --calibrate nan.npy").fails(3, "sample 0 of nan.npy");
}
