//! Activations, normalizations, products, embeddings and running sums.

use super::{assert_calibrates, assert_same, integers, output, run, wave};
use crate::support::arrays::npy;
use crate::support::values::{assert_close, outputs};

const ROWS: &str = "x = input 2x3x4; s = Mul x x; b = w4; g = p4; m = w4x4";

#[test]
fn fused_activations_and_products_are_their_parts() {
    let pairs = [
        ("y = ms:QuickGelu x", "a = Mul x 1.702; t = Sigmoid a; y = Mul x t"),
        ("y = ms:BiasGelu x b", "a = Add x b; y = Gelu a"),
        ("y = ms:FastGelu x b", "a = Add x b; y = Gelu a approximate=tanh"),
        ("y = ms:GemmFastGelu x m", "a = MatMul x m; y = Gelu a approximate=tanh"),
        ("y = ms:BiasAdd x b s", "y = Sum x b s"),
        ("y = ms:BiasSplitGelu x b", "a = Add x b; l,r = Split a axis=2; t = Gelu r; y = Mul l t"),
        (
            "y = ms:FusedMatMul x s transB=1 transBatchA=1 transBatchB=1 alpha=0.5",
            "h = Mul s 0.5; y = Einsum x h equation=ibk,jbk->bij",
        ),
    ];
    for (fused, plain) in pairs {
        assert_same(ROWS, &[wave("x", &[2, 3, 4])], fused, plain);
    }
}

#[test]
fn fused_normalizations_are_their_parts() {
    let pairs = [
        (
            "n,mean,factor,sum = ms:SkipLayerNormalization x s g b g; y = Add n sum",
            "sum = Sum x s g; n = LayerNormalization sum g b epsilon=1e-12; y = Add n sum",
        ),
        (
            "n,,,sum = ms:SkipSimplifiedLayerNormalization x s g b epsilon=0.1; y = Add n sum",
            "sum = Sum x s b; n = RMSNormalization sum g epsilon=0.1; y = Add n sum",
        ),
        ("y = SimplifiedLayerNormalization x g", "y = RMSNormalization x g"),
        (
            "i = Reshape x [1,2,3,4]; y = ms:GroupNorm i g b groups=2 activation=1",
            "i = Reshape x [1,6,4]; c = Transpose i perm=[0,2,1]
            n = GroupNormalization c g b num_groups=2; a = Swish n; y = Transpose a perm=[0,2,1]",
        ),
    ];
    for (fused, plain) in pairs {
        assert_same(ROWS, &[wave("x", &[2, 3, 4])], fused, plain);
    }
}

#[test]
fn the_host_looks_up_an_embedding_and_the_chip_normalises_it() {
    let start = "ids = ids 1x3; mask = ids 1x3; words = w5x4; places = w6x4; kinds = w2x4; g = p4";
    let inputs = [integers("ids", &[1, 3], &[4, 0, 2]), integers("mask", &[1, 3], &[1, 1, 0])];
    assert_same(
        start,
        &inputs,
        "n,length = ms:EmbedLayerNormalization ids mask words places kinds g g mask
        count = Cast length to=1; y = Mul n count",
        "a = Gather words ids; b = Gather places [0,1,2]; c = Gather kinds mask; sum = Sum a b c
        n = LayerNormalization sum g g epsilon=1e-12; y = Mul n 2.0",
    );
}

/// Position `p` is `p` quarter turns of the first pair, and leaves the second as it is.
const TURNS: &str = "cos = Reshape f[1,1,0,1,-1,1] [3,2]; sin = Reshape f[0,0,1,0,0,0] [3,2]";

#[test]
fn a_rotary_embedding_turns_pairs_of_channels_by_the_position() {
    let x = ("x", npy(&[1, 1, 6], &[1f32, 2.0, 3.0, 4.0, 5.0, 6.0]));
    let inputs = [x, integers("at", &[1, 1], &[1])];
    let partial = "num_heads=1 rotary_embedding_dim=4";
    let cases = [
        ("y = RotaryEmbedding x cos sin at PARTIAL", [-3.0, 2.0, 1.0, 4.0, 5.0, 6.0]),
        (
            "y = ms:RotaryEmbedding x at cos sin PARTIAL interleaved=1",
            [-2.0, 1.0, 3.0, 4.0, 5.0, 6.0],
        ),
        (
            "c = Gather cos at; s = Gather sin at; h = Reshape x [1,1,1,6]; y = RotaryEmbedding h c s PARTIAL",
            [-3.0, 2.0, 1.0, 4.0, 5.0, 6.0],
        ),
        // Three tokens from the position 0 on, with heads of one pair.
        (
            "c = Slice cos [0] [1] [1]; s = Slice sin [0] [1] [1]; h = Reshape x [1,3,2]
            row = Reshape at [1]; first = Sub row i1; y = ms:RotaryEmbedding h first c s",
            [1.0, 2.0, -4.0, 3.0, -5.0, -6.0],
        ),
    ];
    for (nodes, want) in cases {
        let model = format!("x = input 1x1x6; at = ids 1x1; {TURNS}; {nodes}");
        assert_close(&output(&model.replace("PARTIAL", partial), &inputs), &want);
    }
}

#[test]
fn layers_that_turn_by_the_same_positions_share_their_angles() {
    let model = format!(
        "x = input 1x2x4; at = ids 1x2; {TURNS}; a = ms:RotaryEmbedding x at cos sin
        b = MatMul a w4x4; c = ms:RotaryEmbedding b at cos sin; y = MatMul c w4x4"
    );
    let inputs = [wave("x", &[1, 2, 4]), integers("at", &[1, 2], &[2, 1])];
    let manifest = run(&model, &inputs, "").json("m.pimc/manifest.json");
    assert_eq!(manifest["inputs"].as_array().unwrap().len(), 3, "x, the cosines and the sines");
    assert_calibrates(&model, &inputs);
}

#[test]
fn running_sums_and_products_come_between_layers() {
    let cases = [
        ("CumSum r i1", [1.0, 3.0, 6.0, 4.0, 9.0, 15.0]),
        ("CumSum r i-1 exclusive=1 reverse=1", [5.0, 3.0, 0.0, 11.0, 6.0, 0.0]),
        ("CumSum r i0 reverse=1", [5.0, 7.0, 9.0, 4.0, 5.0, 6.0]),
        ("CumProd r i1 exclusive=1", [1.0, 1.0, 2.0, 1.0, 4.0, 20.0]),
    ];
    for (node, want) in cases {
        let model =
            format!("x = input 2x3; r = Relu x; c = {node}; e = EyeLike w3x3; y = MatMul c e");
        assert_close(&outputs(&model, &[2, 3], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]), &want);
    }
    let pooled = "x = input 9x4; a = MatMul x w4x4; c = CumSum a i0; y = MatMul c w4x2";
    assert_calibrates(pooled, &[wave("x", &[9, 4])]);
}

#[test]
fn weights_are_standardised_by_their_own_statistics() {
    for (opset, outputs_and_mode) in [(17, "n,m,v NODE training_mode=1"), (11, "n,m,v,sm,sv NODE")]
    {
        let node = outputs_and_mode
            .replace("NODE", "= BatchNormalization k f[1,3] f[0,0] f[0,0] f[1,1] epsilon=0.0");
        let model = format!(
            "opset {opset}; x = input 1x2; k = Reshape f[1,5,8,2] [1,2,2]; {node}
            w = Reshape n [2,2]; y = MatMul x w; output y"
        );
        assert_close(&outputs(&model, &[1, 2], &[1.0, 10.0]), &[29.0, -29.0]);
    }
}
