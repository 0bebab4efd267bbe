//! Models whose inputs decide more than values: indices, branches and sizes.

mod control;
mod fronts;
mod halves;
mod selectors;
mod settings;

use crate::support::Sandbox;
use crate::support::arrays::npz;
use crate::support::onnx::Net;

/// Compiles the model, verifies it on these arrays, and runs it on them into y.npz.
#[track_caller]
fn run(net: &Net, inputs: &[(&str, Vec<u8>)], flags: &str) -> Sandbox {
    let sandbox = Sandbox::with_model(net);
    sandbox.write("x.npz", npz(inputs));
    sandbox.compile_model(&format!("--verify --input x.npz {flags}")).ok();
    sandbox.line("run m.pimc --input x.npz -o y.npz").ok();
    sandbox
}

/// The operators of a host's part: `before` or `after`.
fn on_host(sandbox: &Sandbox, part: &str) -> Vec<String> {
    use prost::Message;
    let bytes = std::fs::read(sandbox.path(format!("m.pimc/host_{part}.onnx"))).unwrap_or_default();
    let graph = tract_onnx::pb::ModelProto::decode(&*bytes).unwrap().graph.unwrap_or_default();
    graph.node.into_iter().map(|node| node.op_type).collect()
}

#[track_caller]
fn assert_within(got: &[f32], want: &[f32], tolerance: f32) {
    let is_close = |(got, want): (&f32, &f32)| (got - want).abs() <= tolerance;
    assert!(got.len() == want.len() && got.iter().zip(want).all(is_close), "{got:?}, not {want:?}");
}
