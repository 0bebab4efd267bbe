//! Casts through `float16` (10) and `bfloat16` (16).

use super::{on_host, run};
use crate::support::Sandbox;
use crate::support::arrays::npy;
use crate::support::onnx::Net;
use crate::support::values::assert_close;

/// Each type with values and what they round to. The first two are ties.
const ROUNDINGS: [(i32, [f32; 3], [f32; 3]); 2] = [
    (10, [2049.0, 2051.0, -4099.0], [2048.0, 2052.0, -4100.0]),
    (16, [257.0, 259.0, -515.0], [256.0, 260.0, -516.0]),
];

#[test]
fn a_cast_there_and_back_rounds_on_the_host_on_the_chip_and_in_constants() {
    for (code, given, want) in ROUNDINGS {
        let [a, b, c] = given;
        let sources = [
            "s = Identity i".into(),
            "s = Identity x".into(),
            "s = Gemm x one".into(),
            format!("s = Reshape f[{a},{b},{c}] [3,1]"),
        ];
        for source in sources {
            let net = Net::parse(&format!(
                "x = input 3x1; i = ids 3x1; one = Reshape f[1] [1,1]; {source}; h = Cast s to={code}
                t = Transpose h; f = Cast t to=1; r = Reshape f [3,1]; none = Mul x 0.0
                b = Add r none; y = Gemm b one"
            ));
            let inputs =
                [("x", npy(&[3, 1], &given)), ("i", npy(&[3, 1], &given.map(|x| x as i64)))];
            assert_eq!(run(&net, &inputs, "").array("y.npz", "y").1, want, "{source}");
        }
    }
}

#[test]
fn an_angle_is_rounded_on_its_way_to_a_sine() {
    let (_, given, want) = ROUNDINGS[0];
    for cast in ["h = Cast x to=10", "like = Cast 0.0 to=10; h = CastLike x like"] {
        let net = Net::parse(&format!(
            "x = input 3x1; {cast}; s = Sin h; f = Cast s to=1; one = Reshape f[1] [1,1]; y = Gemm f one"
        ));
        let sandbox = run(&net, &[("x", npy(&[3, 1], &given))], "");
        assert_close(&sandbox.array("y.npz", "y").1, &want.map(f32::sin));
    }
}

#[test]
fn a_model_that_computes_in_half_precision_pays_nothing_for_its_casts() {
    let instructions = |code: i32| {
        let net = Net::parse(&format!(
            "x = input 2x4; h = Cast x to={code}; w = Cast w4x4 to={code}; a = MatMul h w; y = Cast a to=1"
        ));
        let sandbox = Sandbox::with_model(&net);
        sandbox.compile_model("--verify").ok();
        assert!(on_host(&sandbox, "before").is_empty());
        sandbox.json("m.pimc/report.json")["totals"]["instructions"].as_u64().unwrap()
    };
    assert_eq!(instructions(10), instructions(1));
}

/// Six layers, each rounded to the type and then rectified. `gain` scales the weights of the third.
fn deep_mlp(code: i32, gain: f32) -> Net {
    let layer = |n: usize| {
        let gain = if n == 2 { gain } else { 1.0 };
        format!(
            "k{n} = Mul w96x96 {gain:?}; a{n} = MatMul x{n} k{n}; h{n} = Cast a{n} to={code}
            f{n} = Cast h{n} to=1; x{} = Relu f{n};",
            n + 1
        )
    };
    Net::parse(&format!("x0 = input 16x96; {}", String::from_iter((0..6).map(layer))))
}

#[test]
fn values_that_round_the_other_way_at_a_near_tie_raise_no_alarm() {
    for code in [10, 16] {
        let sandbox = Sandbox::with_model(&deep_mlp(code, 1.0));
        sandbox.compile_model("").ok();
        for seed in 0..5 {
            let outcome = sandbox.line(&format!("verify m.onnx m.pimc --seed {seed}"));
            assert!(outcome.stdout.contains("tolerance 1e-4"), "{}", outcome.stderr);
            outcome.ok();
        }
    }
}

#[test]
fn a_near_tie_that_cannot_be_seen_fails() {
    let sandbox = Sandbox::with_model(&deep_mlp(10, 1.0));
    sandbox.compile_model("").ok();
    std::fs::remove_file(sandbox.path("m.pimc/debug.json")).unwrap();
    sandbox.line("verify m.onnx m.pimc").fails(1, "the bundle has no debug information");
}

#[test]
fn weights_that_are_off_by_less_than_a_rounding_step_are_found() {
    for code in [10, 16] {
        let sandbox = Sandbox::with_model(&deep_mlp(code, 1.001));
        sandbox.compile_model("").ok();
        sandbox.write("m.onnx", deep_mlp(code, 1.0).encode());
        sandbox.line("verify m.onnx m.pimc").fails(1, "tensor h2 of sample 0");
    }
}

#[test]
fn a_bundle_that_rounds_to_another_type_or_not_at_all_is_found() {
    for (compiled, wanted) in [(10, 16), (16, 10), (1, 10)] {
        let sandbox = Sandbox::with_model(&deep_mlp(compiled, 1.0));
        sandbox.compile_model("").ok();
        sandbox.write("m.onnx", deep_mlp(wanted, 1.0).encode());
        sandbox.line("verify m.onnx m.pimc").fails(1, "differs");
    }
}

#[test]
fn roundings_that_feed_a_state_are_followed_from_step_to_step() {
    let cell = |gain: f32| {
        Net::parse(&format!(
            "x = input 32x96; s = input 32x96; k = Mul w96x96 {gain:?}; a = MatMul s k; b = Add a x
            h = Cast b to=10; f = Cast h to=1; next = Tanh f; y = MatMul f w96x8"
        ))
    };
    let sandbox = Sandbox::with_model(&cell(1.0));
    sandbox.compile_model("--state s=next").ok();
    for seed in 0..3 {
        sandbox.line(&format!("verify m.onnx m.pimc --seed {seed}")).ok();
    }
    sandbox.write("m.onnx", cell(1.001).encode());
    sandbox.line("verify m.onnx m.pimc").fails(1, "tensor h of sample");
}

#[test]
fn a_masked_score_survives_rounding_on_the_chip() {
    let net = Net::parse(
        "x = input 2x3; a = MatMul x w3x3; m = Add a f[0,-inf,-3e38]; h = Cast m to=16
        f = Cast h to=1; s = Softmax f; k = Reshape f[1,2,3] [3,1]; y = MatMul s k",
    );
    let sandbox = run(&net, &[("x", npy(&[2, 3], &[1f32; 6]))], "");
    assert_close(&sandbox.array("y.npz", "y").1, &[1.0, 1.0]);
}
