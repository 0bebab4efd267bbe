//! Gathers and scatters between layers, by indices that come from an input.

use super::{assert_within, on_host, run};
use crate::support::Sandbox;
use crate::support::arrays::{npy, npz};
use crate::support::onnx::Net;
use crate::support::values::assert_close;

/// `a` is a layer's copy of the column `x`, and `y` another layer's copy of the column `b`.
fn between_layers(rows: usize, nodes: &str) -> Net {
    Net::parse(&format!(
        "opset 24; x = input {rows}x1; one = Reshape f[1] [1,1]; a = Gemm x one; {nodes}
        y = Gemm b one"
    ))
}

#[test]
fn a_gather_follows_negative_and_repeated_indices_in_both_numerics() {
    let net = between_layers(3, "i = ids 4; b = Gather a i");
    let inputs = [("x", npy(&[3, 1], &[1f32, 2.0, 3.0])), ("i", npy(&[4], &[2i64, -3, 2, -2]))];
    for (flags, tolerance) in [("", 1e-6), ("--calibrate x.npz", 0.03)] {
        let sandbox = run(&net, &inputs, flags);
        assert_within(&sandbox.array("y.npz", "y").1, &[3.0, 1.0, 3.0, 2.0], tolerance);
        assert!(on_host(&sandbox, "after").is_empty());
    }
}

#[test]
fn integers_follow_indices_that_calibration_never_saw() {
    let net = between_layers(3, "i = ids 2; b = Gather a i");
    let inputs =
        |indices: [i64; 2]| [("x", npy(&[3, 1], &[1f32, 3.0, 2.0])), ("i", npy(&[2], &indices))];
    let sandbox = run(&net, &inputs([1, 1]), "--calibrate x.npz");
    sandbox.write("x.npz", npz(&inputs([2, 0])));
    sandbox.line("run m.pimc --input x.npz -o y.npz").ok();
    assert_within(&sandbox.array("y.npz", "y").1, &[2.0, 1.0], 0.03);
}

#[test]
fn a_quantized_model_selects_without_calibration() {
    let net = Net::parse(
        "x = input 3x1; i = ids 2; one = Reshape f[1] [1,1]; q = QuantizeLinear x 0.5
        d = DequantizeLinear q 0.5; g = Gather d i; r = QuantizeLinear g 0.5
        e = DequantizeLinear r 0.5; a = Gemm e one; s = QuantizeLinear a 0.5; y = DequantizeLinear s 0.5",
    );
    let inputs = [("x", npy(&[3, 1], &[1f32, 2.1, 30.0])), ("i", npy(&[2], &[2i64, 1]))];
    assert_close(&run(&net, &inputs, "").array("y.npz", "y").1, &[30.0, 2.0]);
}

#[test]
fn an_index_out_of_range_is_an_error() {
    let net = between_layers(2, "i = ids 1; b = Gather a i");
    let inputs = |index: i64| [("x", npy(&[2, 1], &[1f32, 2.0])), ("i", npy(&[1], &[index]))];
    let sandbox = run(&net, &inputs(1), "");
    sandbox.write("x.npz", npz(&inputs(2)));
    sandbox.line("run m.pimc --input x.npz -o y.npz").fails(3, "index 2");
}

#[test]
fn a_scatter_joins_the_updates_that_meet_in_one_slot() {
    let reductions = [
        ("none", [1.0, -1.0, 4.0]),
        ("add", [1.0, 6.0, 7.0]),
        ("mul", [1.0, -10.0, 12.0]),
        ("max", [1.0, 5.0, 4.0]),
        ("min", [1.0, -1.0, 3.0]),
    ];
    let inputs = [
        ("x", npy(&[3, 1], &[1f32, 2.0, 3.0])),
        ("i", npy(&[3, 1], &[1i64, -1, -2])),
        ("u", npy(&[3, 1], &[5f32, 4.0, -1.0])),
    ];
    for (reduction, want) in reductions {
        for op in ["ScatterND", "ScatterElements"] {
            for updates in ["u = input 3x1", "u = Reshape f[5,4,-1] [3,1]"] {
                let nodes = format!("i = ids 3x1; {updates}; b = {op} a i u reduction={reduction}");
                let net = between_layers(3, &nodes);
                assert_close(&run(&net, &inputs, "").array("y.npz", "y").1, &want);
                let rounded = run(&net, &inputs, "--calibrate x.npz");
                assert_within(&rounded.array("y.npz", "y").1, &want, 0.3);
            }
        }
    }
}

#[test]
fn every_form_of_selection_verifies() {
    let forms = [
        "i = ids 2x2; b = Gather a i axis=-2",
        "i = ids 2x3x4; b = GatherElements a i axis=2",
        "i = ids 1x5x4; b = GatherElements a i axis=1",
        "i = ids 2x2x1; e = Expand i [2,2,4]; b = GatherElements a e axis=1",
        "i = ids 5x2; b = GatherND a i",
        "i = ids 2x3x1; b = GatherND a i batch_dims=1",
        "i = ids 3x2x3; u = input 3x2x3; b = ScatterElements a i u reduction=max",
        "i = ids 2x2x2; u = input 2x2x4; b = ScatterND a i u",
        "i = ids 2; n = Add i [2,1]; b = ReverseSequence a n batch_axis=0 time_axis=1",
        "i = ids 2; n = Add i [7,2]; u = input 2x2x4; b = TensorScatter a u n mode=circular",
        "i = ids 2; m = Add a f[0,-inf,0,0]; g = Gather m i; b = Softmax g",
    ];
    for form in forms {
        let model =
            format!("opset 24; x = input 2x3x4; a = MatMul x w4x4; {form}; y = MatMul b w4x2");
        let outcome = Sandbox::with_model(&Net::parse(&model)).compile_model("--verify");
        assert_eq!(outcome.status, Some(0), "{form}\n{}", outcome.stderr);
    }
}

#[test]
fn a_cache_that_a_scatter_writes_stays_on_the_chip() {
    let net = Net::parse(
        "x = input 1x1; past = input 3x1; i = ids 1x1; one = Reshape f[1] [1,1]; k = MatMul x one
        next = ScatterND past i k; y = MatMul next one; output y next",
    );
    let steps =
        [("x", npy(&[4, 1, 1], &[1f32, 2.0, 3.0, 4.0])), ("i", npy(&[4, 1, 1], &[2i64, 0, 2, 1]))];
    let want = [0.0, 0.0, 1.0, 2.0, 0.0, 1.0, 2.0, 0.0, 3.0, 2.0, 4.0, 3.0];
    for (flags, tolerance) in [("", 1e-6), ("--calibrate x.npz", 0.05)] {
        let sandbox = run(&net, &steps, &format!("--state past=next {flags}"));
        assert_within(&sandbox.array("y.npz", "y").1, &want, tolerance);
        assert_eq!(sandbox.json("m.pimc/manifest.json")["state"][0]["input"], "past");
    }
}

#[test]
fn a_cache_stays_on_the_chip_when_only_the_next_step_reads_it() {
    let net = Net::parse(
        "x = input 1x2; past = input 3x2; i = ids 1x1; k = MatMul x w2x2; next = ScatterND past i k
        y = MatMul past w2x2",
    );
    let sandbox = Sandbox::with_model(&net);
    sandbox.compile_model("--state past=next --verify").ok();
    assert_eq!(sandbox.json("m.pimc/manifest.json")["state"][0]["input"], "past");
}

#[test]
fn a_tensor_scatter_at_constant_places_is_a_copy() {
    let inputs = [("x", npy(&[3, 1], &[1f32, 2.0, 3.0]))];
    for (rest, want) in [("", [8.0, 9.0, 3.0]), ("[5] mode=circular", [9.0, 2.0, 8.0])] {
        let nodes = format!(
            "c = Reshape a [1,3,1]; u = Reshape f[8,9] [1,2,1]; s = TensorScatter c u {rest}
            b = Reshape s [3,1]"
        );
        assert_close(&run(&between_layers(3, &nodes), &inputs, "").array("y.npz", "y").1, &want);
    }
}

#[test]
fn scatters_by_the_same_indices_share_their_ports() {
    let ports = |nodes: &str| {
        let sandbox = Sandbox::with_model(&between_layers(4, nodes));
        sandbox.compile_model("").ok();
        sandbox.json("m.pimc/manifest.json")["inputs"].as_array().unwrap().len()
    };
    let given = "i = ids 2x1; u = input 2x1";
    let twice = ports(&format!("{given}; s = ScatterND a i u; b = ScatterND s i u"));
    assert_eq!(twice, ports(&format!("{given}; b = ScatterND a i u")));
}

#[test]
fn too_many_pairs_are_refused_unless_no_layer_follows() {
    let net = between_layers(5000, "i = ids 5000; b = Gather a i");
    Sandbox::with_model(&net).compile_model("").fails(5, "past the limit of 16777216");
    let last = Net::parse("x = input 5000x1; i = ids 5000; a = MatMul x w1x1; y = Gather a i");
    let sandbox = Sandbox::with_model(&last);
    sandbox.compile_model("").ok();
    assert_eq!(on_host(&sandbox, "after"), ["Gather"]);
}

#[test]
fn indices_that_a_layer_computes_must_come_from_a_router() {
    let net = between_layers(3, "i = ArgMax a keepdims=0; b = Gather a i");
    Sandbox::with_model(&net).compile_model("--verify").ok();
    let net = between_layers(3, "i = Cast a to=7; b = Gather a i");
    Sandbox::with_model(&net).compile_model("").fails(4, "(Cast)");
}
