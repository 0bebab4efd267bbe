//! The values that a compiled model gives.

use super::Sandbox;
use super::arrays::npy;
use super::onnx::Net;

/// The output `y` for the only input, on which `verify` must agree.
#[track_caller]
pub fn outputs_of(net: &Net, shape: &[u64], input: &[f32]) -> Vec<f32> {
    let sandbox = Sandbox::with_model(net);
    sandbox.write("x.npy", npy(shape, input));
    sandbox.compile_model("--verify --input x.npy").ok();
    sandbox.line("run m.pimc --input x.npy -o y.npz").ok();
    sandbox.array("y.npz", "y").1
}

#[track_caller]
pub fn outputs(model: &str, shape: &[u64], input: &[f32]) -> Vec<f32> {
    outputs_of(&Net::parse(model), shape, input)
}

#[track_caller]
pub fn assert_close(got: &[f32], want: &[f32]) {
    let is_close = |(got, want): (&f32, &f32)| (got - want).abs() < 1e-5;
    assert!(got.len() == want.len() && got.iter().zip(want).all(is_close), "{got:?}, not {want:?}");
}
