//! Mixtures of experts, in the forms in which exporters write them.

use crate::support::Sandbox;
use crate::support::arrays::npy;
use crate::support::onnx::Net;
use crate::support::values::{assert_close, outputs};
use rand::{RngExt, SeedableRng};
use serde_json::Value;

/// Each of `T` tokens picks two of four experts, whose `weights` add up to 1.
const ROUTER: &str = "x = input Tx16; scores = MatMul x w16x4; shares = Softmax scores
    top,picks = TopK shares [2]; total = ReduceSum top [-1]; weights = Div top total
    size = Shape x; sum0 = ConstantOfShape size";
const EXPERT: &str = "up# = MatMul in# w16x8; act# = Tanh up#; out# = MatMul act# w8x16";

/// The loop of Hugging Face's models: `torch.where` on a one-hot mask, and `index_add`.
const LISTED: [&str; 2] = [
    "hot = OneHot picks i4 [0,1]; by_expert = Transpose hot perm=[2,1,0]
     flat = Reshape weights [-1,1]",
    "own# = Gather by_expert i#; mask# = Cast own# to=9; found# = NonZero mask#
     slot# = Gather found# i0; token# = Gather found# i1; in# = Gather x token#; EXPERT
     start# = Mul token# i2; place# = Add start# slot#; weight# = Gather flat place#
     term# = Mul out# weight#; column# = Unsqueeze token# [1]; rows# = Shape term#
     spread# = Expand column# rows#; NEXT = ScatterElements sum# spread# term# reduction=add",
];
/// `y[mask] += ...`, which reads the sum and overwrites it.
const OVERWRITTEN: [&str; 2] = [
    "",
    "mask# = Equal picks i#; found# = NonZero mask#; pairs# = Transpose found#
     column# = Slice pairs# [0] [1] [1]; in# = GatherND x column#; EXPERT
     picked# = GatherND weights pairs#; weight# = Unsqueeze picked# [1]; term# = Mul out# weight#
     old# = GatherND sum# column#; new# = Add old# term#; NEXT = ScatterND sum# column# new#",
];
/// The tokens for which any slot has the expert.
const ANY_SLOT: [&str; 2] = [
    "zeros = Sub scores scores; gates = ScatterElements zeros picks weights axis=1",
    "is# = Equal picks i#; bits# = Cast is# to=7; count# = ReduceSum bits# [1] keepdims=0
     mask# = Greater count# i0; found# = NonZero mask#; column# = Transpose found#
     in# = GatherND x column#; EXPERT
     gate# = Gather gates [#] axis=1; weight# = GatherND gate# column#; term# = Mul out# weight#
     NEXT = ScatterND sum# column# term# reduction=add",
];
const GATED: &str = "in# = Identity x; EXPERT
    gate# = Gather gates [#] axis=1; term# = Mul out# gate#; NEXT = Add sum# term#";
/// Every expert runs, under gates that are scattered over zeros.
const SCATTERED: [&str; 2] = [
    "four = Shape scores; zeros = ConstantOfShape four; gates = ScatterElements zeros picks weights axis=1",
    GATED,
];
/// The same, with gates that are summed from a one-hot mask.
const SUMMED: [&str; 2] = [
    "hot = OneHot picks i4 f[0,1]; again = GatherElements shares picks axis=1; own = Div again total
     column = Unsqueeze own [2]; each = Mul hot column; gates = ReduceSum each [1] keepdims=0",
    GATED,
];
const FORMS: [[&str; 2]; 5] = [LISTED, OVERWRITTEN, ANY_SLOT, SCATTERED, SUMMED];

/// It also has a shared expert, which is no choice of the router's.
fn text([before, each]: [&str; 2]) -> String {
    let experts = (0..4).map(|expert| {
        let own = each.replace("EXPERT", EXPERT).replace("NEXT", &format!("sum{}", expert + 1));
        own.replace('#', &expert.to_string())
    });
    let experts = Vec::from_iter(experts).join(";");
    format!(
        "{ROUTER}; {before}; {experts}
         shared = MatMul x w16x16; both = Add sum4 shared; y = MatMul both w16x4; output y"
    )
}

fn sandbox(text: &str) -> Sandbox {
    Sandbox::with_model(&Net::parse(text))
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn every_form_verifies_and_runs_each_expert_once_for_a_token() {
    for form in FORMS {
        let sandbox = sandbox(&text(form));
        for tokens in [1, 7] {
            let summary = sandbox.compile_model(&format!("--dim T={tokens} --verify")).ok();
            assert!(summary.contains("2 of 4 chosen for a token, in 1 layer"), "{summary}");
            let report = sandbox.json("m.pimc/report.json");
            // The router, four experts of two matrices, the shared one, and the last layer.
            let on_crossbars = 64 + 4 * 256 + 256 + 64;
            assert_eq!(report["multiply_adds"]["crossbar"], tokens * on_crossbars, "{form:?}");
            let all = number(&report["multiply_adds"]["crossbar"])
                + number(&report["multiply_adds"]["vector"]);
            let unchosen = number(&report["experts"]["unchosen_share"]) * all;
            assert_eq!(unchosen.round(), f64::from(tokens * 2 * 256), "{form:?}");
        }
    }
}

#[test]
fn the_unchosen_experts_take_their_share_of_the_experts_energy() {
    let sandbox = sandbox(
        &text(LISTED)
            .replace("TopK shares [2]", "TopK shares [1]")
            .replace(" i2; place", " i1; place"),
    );
    sandbox.compile_model("--dim T=3 --chip reram-edge --verify").ok();
    let report = sandbox.json("m.pimc/report.json");
    let is_expert = |layer: &&Value| {
        let name = layer["name"].as_str().unwrap();
        ["up", "act", "out"].iter().any(|stem| name.starts_with(stem))
    };
    let layers = report["layers"].as_array().unwrap().iter().filter(is_expert);
    let of_experts: f64 = layers.map(|layer| number(&layer["energy_pj"])).sum();
    let experts = &report["experts"];
    assert_eq!([&experts["count"], &experts["chosen_per_token"]], [4, 1]);
    let share = number(&experts["unchosen_energy_pj"]) / of_experts;
    assert!((share - 0.75).abs() < 1e-9, "{share}");
}

#[test]
fn every_form_keeps_its_accuracy_in_integers() {
    let mut random = rand_pcg::Pcg32::seed_from_u64(1);
    let samples = Vec::from_iter((0..16 * 4 * 16).map(|_| random.random_range(-1.0..1.0f32)));
    for form in FORMS {
        let sandbox = sandbox(&text(form));
        sandbox.write("x.npy", npy(&[16, 4, 16], &samples));
        sandbox
            .compile_model("--dim T=4 --calibrate x.npy --verify --input x.npy --min-snr 20")
            .ok();
    }
}

#[test]
fn equal_scores_go_to_the_first_expert_and_close_ones_to_the_larger() {
    let gates = |router: &str, scores: &[f32]| {
        let model = format!(
            "x = input 1x4; scores = Relu x; {router}; hot = OneHot picks i4 f[0,1]
             worth = Reshape f[1,2,4,8] [4,1]; y = MatMul hot worth; output y"
        );
        outputs(&model, &[1, 4], scores)
    };
    let top = "top,picks = TopK scores [3]";
    assert_close(&gates(top, &[1.0, 3.0, 1.0, 3.0]), &[2.0, 8.0, 1.0]);
    assert_close(&gates(top, &[0.0, 1e-30, 2e-30, 0.0]), &[4.0, 2.0, 1.0]);
    assert_close(
        &gates("top,picks = TopK scores [2] largest=0", &[5.0, 3.0, 4.0, 3.0]),
        &[2.0, 8.0],
    );
    let last = "picks = ArgMax scores axis=1 select_last_index=1";
    assert_close(&gates(last, &[3.0, 1.0, 3.0, 2.0]), &[4.0]);
}

#[test]
fn a_softmax_after_the_router_sees_only_the_picked_scores() {
    let masked = "four = Shape scores; floor = Expand -inf four; best,again = TopK scores [2]
        kept = ScatterElements floor again best axis=1; gates = Softmax kept";
    sandbox(&text([masked, GATED])).compile_model("--dim T=5 --verify").ok();
}

#[test]
fn what_absent_tokens_would_change_is_refused() {
    let listed = text(LISTED);
    for (from, to, node) in [
        ("act0 = Tanh up0", "act0 = Softmax up0 axis=0", "\"act0\""),
        ("act0 = Tanh up0", "mean = ReduceMean up0 axes=[0]; act0 = Sub up0 mean", "\"mean\""),
        ("act0 = Tanh up0", "act0 = CumSum up0 i0", "\"act0\""),
        (
            "token0 = Gather found0 i1",
            "all = Gather found0 i1; token0 = Slice all [0] [2]",
            "\"token0\"",
        ),
        (
            "act0 = Tanh up0",
            "s = Shape up0; n = Gather s i0; f = Cast n to=1; act0 = Div up0 f",
            "\"act0\"",
        ),
        ("hot = OneHot picks", "a,sorted = TopK picks [2]; hot = OneHot a", "\"a\""),
    ] {
        assert!(listed.contains(from));
        let outcome = sandbox(&listed.replace(from, to)).compile_model("--dim T=4");
        assert!(outcome.stderr.contains(node), "{}", outcome.stderr);
        outcome.fails(4, "a program without branches cannot follow");
    }
    let with_picks = sandbox(&listed.replace("output y", "output y picks"));
    with_picks.compile_model("--dim T=4").fails(4, "export the model without that output");
}

#[test]
fn the_host_cannot_prepare_what_follows_from_a_router() {
    let model = "x = input 1x4; scores = Relu x; top,picks = TopK scores [2]
        hot = OneHot picks i4 f[0,1]; wave = Sin hot; y = MatMul wave w4x2; output y";
    sandbox(model).compile_model("").fails(4, "(Sin)");
}

#[test]
fn a_traced_loop_over_the_experts_in_use_must_have_met_them_all() {
    let traced = |experts: &str, sizes: &str| {
        let before = format!(
            "{}; uses = ReduceSum by_expert [1,2] keepdims=0; is_used = Greater uses i0
             found = NonZero is_used; used = Squeeze found [0]; {experts} = Split used {sizes}",
            LISTED[0]
        );
        let each = LISTED[1].replace(
            "own# = Gather by_expert i#",
            "index# = Squeeze e# [0]; own# = Gather by_expert index#",
        );
        text([&before, &each])
    };
    sandbox(&traced("e0,e1,e2,e3", "[1,1,1,1]")).compile_model("--dim T=40 --verify").ok();
    let three = traced("e0,e1,e2", "[1,1,1]").replace("Squeeze e3", "Squeeze e2");
    sandbox(&three)
        .compile_model("--dim T=40")
        .fails(4, "fixed the count of experts in use at the 3");
}
