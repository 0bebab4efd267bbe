//! What exporters write around the layers: constants, control flow, caches and host work.

use crate::support::Sandbox;
use crate::support::arrays::{npy, npz};
use crate::support::onnx::Net;
use crate::support::values::{assert_close, outputs, outputs_of};
use tract_onnx::pb;

#[test]
fn any_operator_on_constants_is_folded() {
    let cases: [(&str, [f32; 3]); 5] = [
        ("r = Range i5 i-1 i-2; c = Cast r to=1", [5.0, 3.0, 1.0]),
        ("c = Einsum f[1,2] f[1,2,3] equation=i,j->j", [3.0, 6.0, 9.0]),
        ("n = NonZero f[0,7,0,1,1]; c = Cast n to=1", [1.0, 3.0, 4.0]),
        ("c = Resize f[1,4,2] _ _ [3] mode=cubic", [1.0, 4.0, 2.0]),
        // In floats, 2²⁴ + 1 is 2²⁴.
        (
            "b = Cast 16777216 to=11; d = Cast f[1,2,3] to=11; s = Add b d; t = Sub s b; c = Cast t to=1",
            [1.0, 2.0, 3.0],
        ),
    ];
    for (nodes, want) in cases {
        assert_close(
            &outputs(&format!("x = input 3; {nodes}; y = Add x c"), &[3], &[0.0; 3]),
            &want,
        );
    }
}

#[test]
fn an_if_on_a_shape_becomes_its_branch() {
    let mut net = Net::parse(
        "x = input Nx2; r = Relu x; s = Shape r; n = Gather s i0; one = Equal n i1; y = If one",
    );
    net.nest("y", "then_branch", "a = Squeeze r [0]");
    net.nest("y", "else_branch", "a = Neg r");
    let sandbox = Sandbox::with_model(&net);
    for (rows, shape, want) in [(1, vec![2], vec![3.0; 2]), (2, vec![2, 2], vec![-3.0; 4])] {
        sandbox.compile_model(&format!("--dim N={rows} --verify")).ok();
        sandbox.write("x.npy", npy(&[rows, 2], &vec![3f32; want.len()]));
        sandbox.line("run m.pimc --input x.npy -o y.npz").ok();
        assert_eq!(sandbox.array("y.npz", "y"), (shape, want));
    }
}

#[test]
fn a_loop_of_known_length_is_unrolled_on_the_chip() {
    let mut net = Net::parse("x = input 2; last,y = Loop i3 _ x");
    let body = "i = ids 1; go = ids 1; h = input 2; f = Cast i to=1; d = Add h h; next = Add d f
        output go next next";
    net.nest("last", "body", body);
    assert_close(&outputs_of(&net, &[2], &[1.0, -1.0]), &[2.0, -2.0, 5.0, -3.0, 12.0, -4.0]);
}

#[test]
fn sequences_of_known_length_cost_nothing() {
    let model = "x = input 3x2; s = SplitToSequence x keepdims=0; a = SequenceAt s i-1; r = Neg a
        t = SequenceErase s i0; u = SequenceInsert t r i0; y = ConcatFromSequence u axis=1 new_axis=1";
    let found = outputs(model, &[3, 2], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    assert_close(&found, &[-5.0, 3.0, 5.0, -6.0, 4.0, 6.0]);
}

#[test]
fn bags_of_embeddings_are_summed_on_the_host() {
    let mut net = Net::parse(
        "indices = ids 4; offsets = ids 2; table = Reshape f[1,10,100] [3,1]; none = SequenceEmpty dtype=1
        ends = Concat offsets [4] axis=0; sums = Loop i2 _ none
        bags = ConcatFromSequence sums axis=0; y = Relu bags",
    );
    let body = "i = ids 1; go = ids 1; all = input 1; at = Unsqueeze i [0]; next = Add at [1]
        from = Gather ends at; to = Gather ends next; own = Slice indices from to
        rows = Gather table own; sum = ReduceSum rows [0]; more = SequenceInsert all sum
        output go more";
    net.nest("sums", "body", body);
    let sandbox = Sandbox::with_model(&net);
    sandbox.compile_model("--verify").ok();
    let inputs = [("indices", npy(&[4], &[0i64, 2, 2, 1])), ("offsets", npy(&[2], &[0i64, 3]))];
    sandbox.write("x.npz", npz(&inputs));
    sandbox.line("run m.pimc --input x.npz -o y.npz").ok();
    assert_eq!(sandbox.array("y.npz", "y").1, [201.0, 10.0]);
}

#[test]
fn random_samples_leave_no_bag_empty() {
    let model = "offsets = ids 8; from,to = Split offsets [1,7]; next = Slice to [0] [1]
        rows = Slice w8x2 from next; top = ReduceMax rows axes=[0]; y = MatMul top w2x8";
    let sandbox = Sandbox::with_model(&Net::parse(model));
    (0..4).for_each(|seed| _ = sandbox.compile_model(&format!("--verify --seed {seed}")).ok());
}

#[test]
fn a_cache_may_be_empty_and_a_size_may_be_a_formula() {
    let model = "x = input 1xnew; past = input 1xold; mask = input 1xold+new
        all = Concat past x axis=1; y = Mul all mask";
    let sandbox = Sandbox::with_model(&Net::parse(model));
    sandbox.compile_model("--dim new=2").fails(2, "give --dim old=N\n");
    let mask = || sandbox.json("m.pimc/manifest.json")["model_inputs"]["mask"].to_string();
    sandbox.compile_model("--dim new=1 --dim old=4 --verify").ok();
    assert_eq!(mask(), "[1,5]");
    for flags in ["--dim new=2 --dim old=0", "--input-shape x=1x2 --input-shape past=1x0"] {
        sandbox.compile_model(flags).ok();
        sandbox.line("verify m.onnx m.pimc").ok();
        assert_eq!(mask(), "[1,2]");
    }
}

#[test]
fn unused_initializers_and_inputs_never_matter() {
    let mut net = Net::parse("x = input 2; spare = input AxBx99999999999; odd = w4; y = Relu x");
    net.initializer("odd").data_type = 22;
    net.graph.input.push(pb::ValueInfoProto { name: "untyped".into(), ..Default::default() });
    assert_close(&outputs_of(&net, &[2], &[-1.0, 2.0]), &[0.0, 2.0]);
}

#[test]
fn the_host_finishes_with_any_operator() {
    let cases: [(&str, &[f32]); 6] = [
        ("y = LogSoftmax r", &[-300.0, 0.0, -150.0]),
        ("y = Softplus r", &[2f32.ln(), 300.0, 150.0]),
        ("opset 9; y,at = TopK r k=2", &[300.0, 150.0]),
        ("n = NonZero r; y = Cast n to=1", &[1.0, 2.0]),
        ("a = ArgMax r; back = Neg a; g = GatherND r back; y = Relu g", &[150.0]),
        ("a = ArgMax r; y = ai.onnx.ml:ArrayFeatureExtractor f[7,8,9] a", &[8.0]),
    ];
    for (nodes, want) in cases {
        let model = format!("x = input 3; r = Relu x; {nodes}");
        assert_close(&outputs(&model, &[3], &[0.0, 300.0, 150.0]), want);
    }
}

const DETECTOR: &str = "x = input 1x3x5; r = Relu x; boxes,column = Split r [4,1] axis=2
    scores = Reshape column [1,1,3]; kept = NonMaxSuppression boxes scores [9] f[0.5] f[0.1]
    rows = Gather kept i2 axis=1; y = Gather scores rows axis=2";

#[test]
fn overlapping_boxes_are_suppressed() {
    let rows = [[0.0, 0.0, 2.0, 2.0, 0.6], [0.0, 0.0, 2.0, 2.1, 0.9], [5.0, 5.0, 6.0, 6.0, 0.3]];
    assert_close(&outputs(DETECTOR, &[1, 3, 5], rows.as_flattened()), &[0.9, 0.3]);
}

#[test]
fn a_near_tie_on_the_host_is_no_false_alarm_but_a_wrong_chip_is_still_caught() {
    // The second score is the first but for the rounding of a recipe.
    let model = |factor: &str| {
        let text = format!(
            "x = input 64x1; r = Relu x; p = Add r 1.0; s = Sqrt p; q = Mul s s; f = Mul q {factor}
            both = Concat p f axis=1; y = ArgMax both axis=1"
        );
        Net::parse(&text)
    };
    let sandbox = Sandbox::with_model(&model("1.0"));
    sandbox.compile_model("--verify").ok();
    sandbox.write("m.onnx", model("1.01").encode());
    sandbox.line("verify m.onnx m.pimc").fails(1, "differs from the model");
}

#[test]
fn the_host_prepares_images_and_rotary_angles() {
    let models = [
        "opset 9; i = ids 1x1x2x2; f = Cast i to=1; u = Upsample f f[1,1,2,2] mode=linear; y = Relu u",
        "opset 19; i = ids 1x3; f = Cast i to=1; u = Pad f [0,2,0,1] mode=wrap; y = Relu u",
        "i = ids 1x1x5; x = input 1x4x5; f = Cast i to=1; a = MatMul w1x4x1 f; c = Cos a
        m = Mul x c; y = MatMul m w5x2",
        "i = ids 1x5; f = Cast i to=1; e = Exp f; s = Sin e; y = MatMul s w5x2",
    ];
    for model in models {
        let sandbox = Sandbox::with_model(&Net::parse(model));
        sandbox.compile_model("--verify").ok();
        assert!(sandbox.path("m.pimc/host_before.onnx").exists(), "{model}");
    }
}

#[test]
fn a_refusal_blames_only_the_node_at_fault() {
    let cases = [
        ("m = MatMul x w4x4; bad = Sin m; r = Relu bad; y = MatMul r w4x4", "Sin"),
        ("bad = Novel w4x4; y = MatMul x bad", "Novel"),
        ("m = MatMul x w4x4; s = Sin m; bad = Novel s", "Novel"),
        ("i = ids 4; bad = NonZero i; f = Cast bad to=1; y = MatMul f w4x2", "NonZero"),
        (
            "m = Relu x; bad = NonZero m; s = Shape bad; e = Expand m s; y = MatMul e w4x4",
            "NonZero",
        ),
    ];
    for (nodes, op) in cases {
        let model = format!("x = input 2x4; {nodes}");
        let outcome = Sandbox::with_model(&Net::parse(&model)).compile_model("");
        outcome.fails(
            4,
            &format!("1 node is not supported (`pimc ops` lists what is):\n  node \"bad\" ({op})"),
        );
    }
}

#[test]
fn an_attribute_that_pimc_does_not_know_is_refused_wherever_the_node_runs() {
    let models = [
        "y = Relu x bogus=3",
        "c = Relu w2 bogus=3; y = Add x c",
        "r = Relu x; y = ArgMax r bogus=3",
        "y = If b1 bogus=3",
    ];
    for nodes in models {
        let sandbox = Sandbox::with_model(&Net::parse(&format!("x = input 2; {nodes}")));
        sandbox.compile_model("").fails(4, "does not know its attribute \"bogus\"");
    }
    let sandbox = Sandbox::with_model(&Net::parse("x = input 2; y = LeakyRelu x alpha=2"));
    sandbox.compile_model("").fails(3, "\"alpha\" has the type INT, and must have FLOAT");
}
