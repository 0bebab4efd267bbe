//! Each operator, compiled and compared with the reference.

mod fused;

use crate::support::arrays::npy;
use crate::support::onnx::Net;
use crate::support::values::{assert_close, outputs};
use crate::support::{Sandbox, repo};

/// Each line is a model of its own, after `start`.
#[track_caller]
fn verify_each(start: &str, lines: &str) {
    for line in lines.lines().filter(|line| !line.trim().is_empty()) {
        let net = Net::parse(&format!("{start}; {line}"));
        let outcome = Sandbox::with_model(&net).compile_model("--verify");
        assert_eq!(outcome.status, Some(0), "{line}\n{}", outcome.stderr);
    }
}

const IMAGE: &str = "x = input 2x4x6x7";

#[test]
fn convolutions() {
    verify_each(
        IMAGE,
        "y = Conv x w5x4x3x2 w5 pads=[2,0,1,3] dilations=[2,3]
        y = Conv x w6x2x3x3 group=2 strides=[2,2] auto_pad=SAME_LOWER
        y = Conv x w8x1x3x3 w8 group=4 strides=[2,1] auto_pad=SAME_UPPER
        r = Reshape x [2,4,-1]; y = Conv r w3x4x5 w3 strides=[3] pads=[1,2]
        y = ConvTranspose x w4x3x2x2 w3 strides=[2,2]
        y = ConvTranspose x w4x3x2x2 strides=[2,2] auto_pad=SAME_UPPER
        y = ConvTranspose x w4x1x3x4 w2 group=2 strides=[2,3] pads=[1,2,0,1] output_padding=[1,0]
        y = ConvTranspose x w4x2x3x2 dilations=[2,3] strides=[3,1]",
    );
}

#[test]
fn matrix_products() {
    verify_each(
        IMAGE,
        "f = Flatten x; y = Gemm f w5x168 w5 transB=1 alpha=0.5 beta=2.0
        f = Flatten x axis=3; y = Gemm f w48x3 w7x3 transA=1
        y = MatMul x w7x3
        y = MatMul x w7
        y = MatMul w3x6 x
        y = MatMul x w4x7x2
        v = Reshape x [-1]; y = MatMul v v
        t = Transpose x perm=[0,1,3,2]; p = MatMul x t; y = Mul p w4x1x1
        z = input 4x7x2; y = MatMul x z",
    );
}

#[test]
fn pools_and_reductions() {
    verify_each(
        IMAGE,
        "s = Sub x 10.0; y = MaxPool s kernel_shape=[3,3] strides=[2,2] pads=[1,1,1,1]
        y = MaxPool x kernel_shape=[2,2] dilations=[2,2] strides=[2,2] ceil_mode=1
        y = AveragePool x kernel_shape=[3,3] pads=[1,1,1,1]
        y = AveragePool x kernel_shape=[3,3] strides=[2,2] pads=[1,1,1,1] count_include_pad=1
        y = GlobalAveragePool x; z = GlobalMaxPool x
        c = Conv x w3x4x1x1; y = ReduceMean c axes=[1]; z = ReduceMax c axes=[0,3] keepdims=0
        y = ReduceSum x [1,-1]; z = ReduceMin x; l = ReduceL2 x axes=[2]",
    );
}

#[test]
fn overhanging_windows_average_only_what_is_there() {
    let pool =
        "x = input 1x1x5; y = AveragePool x kernel_shape=[3] strides=[3] pads=[1,0] ceil_mode=1";
    let input = [3.0, 6.0, 1.0, 2.0, 6.0];
    assert_close(&outputs(pool, &[1, 1, 5], &input), &[4.5, 3.0]);
    let padded = "x = input 1x1x4; y = AveragePool x kernel_shape=[3] strides=[3] pads=[1,0] \
        ceil_mode=1 count_include_pad=1";
    assert_close(&outputs(padded, &[1, 1, 4], &input[..4]), &[3.0, 1.5]);
}

#[test]
fn element_wise() {
    verify_each(
        IMAGE,
        "a = Add x w4x1x1; b = Sub w7 a; c = Mul b w2x1x6x1; y = Div c p6x7
        n = Neg x; a = Abs x; s = Sum x n a; m = Mean s x; l = Min m a 0.5; y = Max l n
        a = Clip x _ 0.25; b = Clip x 0.0 1.0; c = Clip x -0.5; d = Clip x 2.0 1.0
        opset 10; y = Clip x min=-1.0 max=0.5
        a = LeakyRelu x alpha=0.1; b = LeakyRelu x alpha=3.0; c = PRelu x w4x1x1
        a = HardSigmoid x; b = HardSwish x; s = Sigmoid x; c = Mul x s; d = Tanh x
        g = GlobalAveragePool x; c = Conv g w4x4x1x1; s = Sigmoid c; y = Mul x s
        y = BatchNormalization x w4 w4 w4 p4
        t = Tanh x; y = Where b6x7 x t; z = Where b4x1x1 -3.0 x",
    );
}

#[test]
fn re_indexing() {
    verify_each(
        "i = input 2x3x6x4; x = Conv i w8x3x1x1",
        "y = Transpose x perm=[3,0,2,1]; z = Flatten x axis=2
        r = Reshape x [2,6,8,4]; t = Transpose r perm=[0,2,1,3]; y = Relu t
        y = Slice x [5,1] [-100,7] [2,1] [-2,3]
        a,b = Split x [3,5] axis=1; y = Concat b w2x1x6x4 a axis=1
        y = Concat x w2x8x2x4 x axis=2
        u = Unsqueeze x [0,3]; e = Expand u [2,1,1,3,1,1]; y = Squeeze u [3]
        y = Gather x [7,-1,0,0] axis=1; z = Gather x i2 axis=2; t = Tile x [1,2,1,2]
        a = Pad x [0,1,2,0,0,0,1,3]; b = Pad x [0,0,1,2,0,0,1,0] 1.5
        a = Pad x [0,0,2,1,0,0,1,3] 1.5 mode=reflect; b = Pad x [0,1,0,2,0,0,1,0] mode=edge
        a = Pad x [0,0,-1,1,0,0,1,-2]; b = Pad x [0,-3,2,0,0,-1,-1,1] 1.5 mode=reflect
        opset 18; a = Pad x [-1,1,2,-2] 1.5 [-1,1]; b = Pad x [-2,1] _ [2] mode=edge
        opset 9; y = Pad x pads=[0,0,-1,1,0,0,1,-2]
        a = DepthToSpace x blocksize=2; b = DepthToSpace x blocksize=2 mode=CRD
        y = SpaceToDepth x blocksize=2
        a = Resize x _ f[1,1,2,2] mode=nearest; b = Resize x _ f[1,1,1.5,0.5] mode=linear
        y = Resize x _ _ [2,8,9,7] mode=linear coordinate_transformation_mode=align_corners
        opset 9; a = Upsample x f[1,1,2,3]; b = Upsample x f[1,1,2,2] mode=linear
        opset 7; y = Upsample x scales=f[1,1,2,2]
        d = Dropout x; c = Cast d to=11; y = Identity c
        s = Shape x; n = Gather s [0]; m = Mul n i4; t = Concat m [-1] axis=0; y = Reshape x t",
    );
}

#[test]
fn recipes() {
    verify_each(
        "x = input 2x5x6",
        "a = Softmax x; b = Softmax x axis=1; c = Softmax x axis=0
        opset 11; y = Softmax x
        a = LayerNormalization x p6 w6; b = LayerNormalization x p5x6 axis=1 epsilon=1e-12
        opset 23; a = RMSNormalization x p6; b = InstanceNormalization x p5 w5
        opset 20; a = Gelu x; b = Gelu x approximate=tanh; c = Erf x; d = Exp x
        a = Abs x; p = Add a 0.01; s = Sqrt p; r = Reciprocal x; d = Div x p
        a = Pow x 3.0; b = Pow x f[0,1,2,3,4,5]; m = Abs x; c = Pow m 1.5; d = Pow m -0.75
        u = Unsqueeze x [3]; a = LRN u size=3 alpha=0.5; b = LRN u size=5 beta=0.6 bias=2.0",
    );
}

#[test]
fn attention() {
    verify_each(
        "opset 23; q = input 2x3x8; k = input 2x5x4; v = input 2x5x6",
        "y = Attention q k v q_num_heads=4 kv_num_heads=2
        y = Attention q k v b3x5 q_num_heads=2 kv_num_heads=1 softcap=2.0
        y,a,b = Attention q k v w2x1x3x7 w2x2x2x2 w2x2x2x3 q_num_heads=4 kv_num_heads=2 is_causal=1",
    );
}

#[test]
fn attention_windows_and_padded_caches() {
    // With no queries to tell them apart, each row is the mean of the values that it sees.
    let means = |rest: &str| {
        let model = format!(
            "opset 25; x = input 1x1x4x1; q = Slice x [0] [2] [2]; k = Mul x 0.0; y = Attention {rest}"
        );
        outputs(&model, &[1, 1, 4, 1], &[1.0, 2.0, 6.0, 10.0])
    };
    assert_close(&means("x k x left_window_size=1 right_window_size=0"), &[1.0, 1.5, 4.0, 8.0]);
    assert_close(&means("x k x left_window_size=0 right_window_size=1"), &[1.5, 4.0, 8.0, 10.0]);
    assert_close(&means("q k x _ _ _ [3] is_causal=1"), &[1.5, 3.0]);
}

#[test]
fn space_to_depth_has_two_orders() {
    let input = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0];
    let moved = |mode| {
        let model =
            format!("opset 28; x = input 1x2x2x2; y = SpaceToDepth x blocksize=2 mode={mode}");
        outputs(&model, &[1, 2, 2, 2], &input)
    };
    assert_close(&moved("DCR"), &[0.0, 4.0, 1.0, 5.0, 2.0, 6.0, 3.0, 7.0]);
    assert_close(&moved("CRD"), &input);
}

#[test]
fn a_nearest_resize_breaks_ties_as_it_is_told() {
    let input = Vec::from_iter((0..20u8).map(f32::from));
    let picks = |mode| {
        outputs(&format!("x = input 20; y = Resize x _ _ [6] nearest_mode={mode}"), &[20], &input)
    };
    assert_close(&picks("round_prefer_ceil"), &[1.0, 5.0, 8.0, 11.0, 15.0, 18.0]);
    assert_close(&picks("round_prefer_floor"), &[1.0, 4.0, 8.0, 11.0, 14.0, 18.0]);
}

#[test]
fn forms_that_few_runtimes_compute() {
    verify_each(
        IMAGE,
        "y = ConvTranspose x w4x2x4x4 strides=[2,2] output_shape=[12,13]
        opset 19; y = Pad x [0,0,1,2,0,0,3,1] mode=wrap
        p = Pad x [0,0,-8,0,0,0,8,0] 1.5; y = Add x p
        opset 24; y = Swish x alpha=2.0
        y = Mean w6x7 x
        opset 10; y = Resize x f[1,1,0.6,2.5]
        opset 7; y = BatchNormalization x w4x6x7 w4x6x7 w4x6x7 p4x6x7 spatial=0
        y = MaxPool x kernel_shape=[3,3] strides=[2,2] auto_pad=VALID ceil_mode=1
        s = Sub x 14.0; y = Sigmoid s
        y,unused = Dropout x; output y",
    );
}

#[test]
fn between_two_layers() {
    let lines = "m = Elu x alpha=0.5
        m = Selu x
        m = Celu x alpha=2.0
        m = Softplus x
        m = Softsign x
        m = Mish x
        r = Relu x; s = Sign r; t = Sign x; m = Add s t
        u = Trilu x i1; l = Trilu x upper=0; m = Sub u l
        m = ThresholdedRelu x alpha=0.2
        a = Abs x; m = Log a
        m = LogSoftmax x axis=1
        m = GroupNormalization x p4 w4 num_groups=2
        a = LpNormalization x axis=1; m = LpNormalization a p=1
        a = ReduceL1 x [2]; b = ReduceSumSquare x [3]; m = Add a b
        a = ReduceLogSumExp x [2]; p = Abs x; b = ReduceLogSum p [3]; m = Add a b
        m = ReduceProd x [3]
        r = Relu x; m = Pow r 0.3
        m = Pow 2.0 x
        g = Greater x 0.0; l = LessOrEqual x w7; n = Not l; k = And g n; t = Tanh x; m = Where k x t
        at = Reshape [0,-1,0,1] [2,2]; u = GatherND x at; n = Neg u; m = ScatterND x at n
        m = Einsum x x equation=bcij,bckj->bcik
        m = Resize x _ f[1,1,1.5,2] mode=cubic
        m = Resize x _ f[1,1,0.5,0.5] mode=linear antialias=1
        m = Resize x _ f[1,1,1.5,1.5] mode=linear coordinate_transformation_mode=align_corners
        m = com.microsoft:FusedConv x w4x4x1x1 w4 x activation=Clip activation_params=f[0,1]
        m = com.microsoft:Gelu x
        m = ai.onnx.ml:Scaler x offset=f[1] scale=f[1,2,3,4,5,6,7]";
    let lines = lines.lines().map(|line| format!("{line}; y = Conv m w2x4x1x1\n"));
    verify_each("opset 21; i = input 2x3x6x7; x = Conv i w4x3x1x1", &String::from_iter(lines));
}

#[test]
fn three_spatial_axes() {
    verify_each(
        "x = input 2x4x5x3x4",
        "y = Conv x w6x2x3x2x3 w6 group=2 strides=[2,1,1] pads=[1,0,1,1,1,0]
        y = ConvTranspose x w4x3x3x2x2 w3 strides=[2,2,1] pads=[1,0,0,0,1,0]
        y = MaxPool x kernel_shape=[2,2,2] strides=[2,1,2] ceil_mode=1
        y = AveragePool x kernel_shape=[3,1,2] pads=[1,0,1,1,0,0]",
    );
}

#[test]
fn recipes_take_very_small_and_very_large_values() {
    let quotients =
        outputs("x = input 4; n = Mul x 3.0; y = Div n x", &[4], &[1e-15, -1e20, 1e-30, 1e30]);
    assert_close(&quotients, &[3.0; 4]);
    let rows =
        outputs("x = input 2x2; y = LayerNormalization x f[1,1]", &[2, 2], &[-4e3, 4e3, 0.0, 1e15]);
    assert_close(&rows, &[-1.0, 1.0, -1.0, 1.0]);
}

#[test]
fn masked_scores_get_no_weight() {
    for mask in [-1e4, f32::MIN, f32::NEG_INFINITY] {
        let weights = outputs("x = input 1x4; y = Softmax x", &[1, 4], &[2.0, mask, 2.0, mask]);
        assert_close(&weights, &[0.5, 0.0, 0.5, 0.0]);
    }
}

#[test]
fn a_wholly_masked_row_is_zero_where_the_model_says_so() {
    let model = "x = input 2x2; s = Softmax x; n = IsNaN s; y = Where n 0.0 s";
    let scores = [f32::NEG_INFINITY, f32::NEG_INFINITY, 1.0, 1.0];
    assert_close(&outputs(model, &[2, 2], &scores), &[0.0, 0.0, 0.5, 0.5]);
}

#[test]
fn variances_from_zero_to_a_million_are_normalised() {
    let model = "x = input 3x2; y = LayerNormalization x f[1,1] epsilon=1e-12";
    let rows = [5.0, 5.0, -1e-6, 1e-6, -1e3, 1e3];
    let half = 0.5f32.sqrt();
    assert_close(&outputs(model, &[3, 2], &rows), &[0.0, 0.0, -half, half, -1.0, 1.0]);
}

#[test]
fn an_input_outside_a_recipe_is_reported() {
    let cases = [
        ("Sqrt x", -1.0, "square root"),
        ("Log x", 0.0, "logarithm"),
        ("Exp x", 100.0, "exponential"),
        ("Reciprocal x", 0.0, "reciprocal"),
        ("Softmax x", f32::NEG_INFINITY, "softmax"),
        ("RMSNormalization x 1.0", 1e19, "standard deviation"),
    ];
    for (node, value, recipe) in cases {
        let sandbox = Sandbox::with_model(&Net::parse(&format!("x = input 1x2; y = {node}")));
        sandbox.write("x.npy", npy(&[1, 2], &[value, value]));
        sandbox.compile_model("").ok();
        sandbox.line("run m.pimc --input x.npy -o y.npz").fails(1, recipe);
    }
}

/// `PIMC_BLESS=1` rewrites the page.
#[test]
fn swish() {
    verify_each("opset 24; x = input 2x5", "y = Swish x; z = Swish x alpha=0.5");
    let model = "opset 24; x = input 1x2; y = Swish x alpha=2.0";
    assert_close(&outputs(model, &[1, 2], &[0.0, 1.0]), &[0.0, 0.880_797]);
}

/// Each block of Rust there is lines of the file that its first line names.
#[test]
fn the_walk_through_quotes_the_code() {
    let read = |path| std::fs::read_to_string(repo(path)).unwrap();
    let page = read("docs/adding-an-operator.md");
    let blocks = Vec::from_iter(page.split("```rust\n// ").skip(1));
    assert_eq!(blocks.len(), 3);
    for block in blocks {
        let (path, code) = block.split_once("```").unwrap().0.split_once('\n').unwrap();
        let source = read(path);
        for line in code.lines().filter(|line| line.trim() != "// ...") {
            assert!(source.contains(line), "{path} lacks {line}");
        }
    }
}

#[test]
fn the_operators_page_is_current() {
    const HEADER: &str = "| Operator | Needs |\n|---|---|\n";
    let rows = Sandbox::new().line("ops --json").json();
    let on = |place| rows.as_array().unwrap().iter().filter(move |row| row["runs_on"] == place);
    let name = |row: &serde_json::Value| {
        let [domain, operator] = ["domain", "operator"].map(|key| row[key].as_str().unwrap());
        if domain.is_empty() { operator.to_string() } else { format!("{operator} ({domain})") }
    };
    let mut table = String::from(HEADER);
    for row in on("chip") {
        let needs: Vec<_> =
            row["needs"].as_array().unwrap().iter().flat_map(|n| n.as_str()).collect();
        table += &format!("| {} | {} |\n", name(row), needs.join("; "));
    }
    let host: Vec<_> = on("host").map(name).collect();
    table += &format!("\nOnly on constants or on the host: {}.\n", host.join(", "));

    let path = repo("docs/operators.md");
    let page = std::fs::read_to_string(&path).unwrap();
    let (prose, written) = page.split_at(page.find(HEADER).unwrap());
    if std::env::var_os("PIMC_BLESS").is_some() {
        std::fs::write(path, format!("{prose}{table}")).unwrap();
    } else {
        assert_eq!(written, table, "run the tests with PIMC_BLESS=1");
    }
}
