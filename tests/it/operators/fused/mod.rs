//! Fused operators, each held to the plain nodes that it stands for, and narrow types of weights.

mod attention;
mod layers;
mod narrow_types;

use crate::support::Sandbox;
use crate::support::arrays::{npy, npz};
use crate::support::onnx::Net;
use crate::support::values::assert_close;

/// An input's name, and its `.npy` file.
type Input = (&'static str, Vec<u8>);

/// Values from −1 to 1, which differ with the name.
fn wave(name: &'static str, shape: &[u64]) -> Input {
    let phase = name.bytes().map(f32::from).sum::<f32>();
    let values = (0..shape.iter().product()).map(|at: u64| (phase + 1.7 * (at * at) as f32).sin());
    (name, npy(shape, &Vec::from_iter(values)))
}

fn integers(name: &'static str, shape: &[u64], values: &[i64]) -> Input {
    (name, npy(shape, values))
}

/// Compiles a model, verifies it on these inputs, and leaves its outputs in y.npz.
#[track_caller]
fn run(model: &str, inputs: &[Input], flags: &str) -> Sandbox {
    let sandbox = Sandbox::with_model(&Net::parse(&model.replace("ms:", "com.microsoft:")));
    sandbox.write("x.npz", npz(inputs));
    sandbox.compile_model(&format!("--verify --input x.npz {flags}")).ok();
    sandbox.line("run m.pimc --input x.npz -o y.npz").ok();
    sandbox
}

#[track_caller]
fn output(model: &str, inputs: &[Input]) -> Vec<f32> {
    run(model, inputs, "").array("y.npz", "y").1
}

/// Two endings of the model `start` must make the same `y`.
#[track_caller]
fn assert_same(start: &str, inputs: &[Input], fused: &str, plain: &str) {
    let [got, want] =
        [fused, plain].map(|end| output(&format!("{start}; {end}; output y"), inputs));
    assert_close(&got, &want);
}

/// The model's `y` in integers must be within a tenth of the largest of its floats.
#[track_caller]
fn assert_calibrates(model: &str, inputs: &[Input]) {
    let want = output(model, inputs);
    let got = run(model, inputs, "--calibrate x.npz").array("y.npz", "y").1;
    let largest = want.iter().fold(0.0, |largest, value| value.abs().max(largest));
    let is_near = |(got, want): (&f32, &f32)| (got - want).abs() < 0.1 * largest;
    assert!(got.iter().zip(&want).all(is_near), "{got:?}, not {want:?}");
}
