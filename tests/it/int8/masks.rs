//! Masks whose fills no integer can stand for.

use super::output_error;
use crate::support::Sandbox;
use crate::support::arrays::{npy, npz};
use crate::support::onnx::Net;
use tract_onnx::pb::tensor_proto::DataType;

/// `masking` makes `m` from the scores `ad`, and from `mask`.
fn sandbox(masking: &str, last: &str) -> Sandbox {
    let mut net = Net::parse(&format!(
        "x = input 4x8; keep = ids 8; mask = Cast keep to=9; zero = i0
        xq = QuantizeLinear x 0.02 zero; xd = DequantizeLinear xq 0.02 zero; a = MatMul xd w8x8
        aq = QuantizeLinear a 0.03 zero; ad = DequantizeLinear aq 0.03 zero; {masking}; {last}"
    ));
    let zero = net.initializer("zero");
    zero.data_type = DataType::Int8 as i32;
    zero.raw_data = vec![0];
    with_samples(&net)
}

fn with_samples(net: &Net) -> Sandbox {
    let sandbox = Sandbox::with_model(net);
    let x = Vec::from_iter((0..8 * 32u16).map(|at| f32::from(at).powi(2).sin()));
    let keep = Vec::from_iter((0..8 * 8).map(|at| i64::from(at % 8 == 0 || at % 3 > 0)));
    sandbox.write("x.npz", npz(&[("x", npy(&[8, 4, 8], &x)), ("keep", npy(&[8, 8], &keep))]));
    sandbox
}

#[track_caller]
fn error(sandbox: &Sandbox, flags: &str) -> f64 {
    sandbox.compile_model(flags).ok();
    output_error(&sandbox.line("verify m.onnx m.pimc --input x.npz --json").json())
}

#[test]
fn a_quantized_model_needs_no_samples_to_mask_its_scores() {
    let softmax = "pq = QuantizeLinear p 0.008 zero; pd = DequantizeLinear pq 0.008 zero
        y = MatMul pd w8x4";
    let readers = [
        "p = Softmax m",
        "mq = QuantizeLinear m 0.05 zero; md = DequantizeLinear mq 0.05 zero; p = Softmax md",
    ];
    let maskings = [
        "m = Where mask ad -1000.0",
        "m = Where mask ad -1e9",
        "m = Where mask ad -inf",
        "k = Where mask ad 0.0; kq = QuantizeLinear k 0.03 zero; kd = DequantizeLinear kq 0.03 zero
            m = Add kd f[0,0,-inf,0,-1e9,0,0,0]",
    ];
    for (masking, reader) in maskings.iter().flat_map(|one| readers.map(|reader| (one, reader))) {
        let error = error(&sandbox(masking, &format!("{reader}; {softmax}")), "");
        assert!(error < 0.04, "{masking}; {reader}: {error}");
    }
}

#[test]
fn a_fill_that_a_reader_would_use_as_a_number_is_not_moved() {
    let last = "s = Mul m 1e-9; sq = QuantizeLinear s 0.01 zero; sd = DequantizeLinear sq 0.01 zero
        y = MatMul sd w8x4";
    let refusal = sandbox("m = Where mask ad -1e9", last).compile_model("");
    refusal.fails(4, "its fill is beyond any integer scale");
}

#[test]
fn scores_that_are_already_infinite_can_be_masked_again() {
    let net = Net::parse(
        "x = input 4x8; keep = ids 8; mask = Cast keep to=9; a = MatMul x w8x8
        c = Add a f[0,0,0,-inf,0,0,-inf,-inf]; m = Where mask c -inf; p = Softmax m
        y = MatMul p w8x4",
    );
    assert!(error(&with_samples(&net), "--calibrate x.npz") < 0.03);
}
