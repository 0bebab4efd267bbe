//! Models that one range of 8 bits for each tensor would ruin.

use crate::support::Sandbox;
use crate::support::arrays::{npy, npz};
use crate::support::onnx::Net;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use rand::{RngExt, SeedableRng};
use serde_json::Value;

/// `count` samples, in which `value` turns a draw from -1 to 1 into the element at a place.
fn samples(seed: u64, count: u64, shape: &[u64], value: impl Fn(usize, f32) -> f32) -> Vec<u8> {
    let mut random = rand_pcg::Pcg32::seed_from_u64(seed);
    let each: u64 = shape.iter().product();
    let draw = |at: u64| value((at % each) as usize, random.random_range(-1.0..1.0));
    npy(&[&[count], shape].concat(), &Vec::from_iter((0..count * each).map(draw)))
}

fn plain(count: u64, shape: &[u64]) -> impl Fn(u64) -> Vec<u8> {
    move |seed| samples(seed, count, shape, |_, x| x)
}

struct Calibrated {
    sandbox: Sandbox,
    /// On samples other than the calibration's.
    findings: Value,
}

impl Calibrated {
    #[track_caller]
    fn new(model: &str, flags: &str, draw: impl Fn(u64) -> Vec<u8>) -> Self {
        let sandbox = Sandbox::with_model(&Net::parse(model));
        sandbox.write("seen.npy", draw(1));
        sandbox.write("other.npy", draw(2));
        sandbox.compile_model(&format!("--calibrate seen.npy --verify {flags}")).ok();
        let findings = sandbox.line("verify m.onnx m.pimc --input other.npy --json").json();
        Self { sandbox, findings }
    }

    fn least_snr_db(&self) -> f64 {
        let ratios = self.findings["int8"]["snr_db"].as_object().unwrap().values();
        ratios.map(|db| db.as_f64().unwrap()).reduce(f64::min).unwrap()
    }

    fn refinements(&self) -> Value {
        self.sandbox.json("m.pimc/manifest.json")["refinements"].take()
    }
}

#[track_caller]
fn assert_kept(model: &str, flags: &str, draw: impl Fn(u64) -> Vec<u8>) -> Calibrated {
    let calibrated = Calibrated::new(model, flags, draw);
    let db = calibrated.least_snr_db();
    assert!(db > 22.0, "{db} dB with {}", calibrated.refinements());
    calibrated
}

#[test]
fn an_even_model_gets_no_refinement() {
    let model = "x = input 1x8; a = MatMul x w8x16; r = Relu a; y = MatMul r w16x4";
    assert_eq!(assert_kept(model, "", plain(64, &[1, 8])).refinements(), Value::Null);
}

#[test]
fn features_of_any_size_and_offset_count_alike() {
    let spreads = [12.0, 3e4, 0.003, 0.8];
    let means = [2000.0, 5e4, 0.005, -2.0];
    let model = "x = input 1x4; c = Sub x f[2000,5e4,0.005,-2]; s = Div c f[12,3e4,0.003,0.8]
        a = MatMul s w4x16; r = Relu a; y = MatMul r w16x2";
    let draw = |seed| samples(seed, 64, &[1, 4], |at, x| means[at] + spreads[at] * x);
    let refinements = assert_kept(model, "", draw).refinements();
    assert_eq!(Vec::from_iter(refinements.as_object().unwrap().keys()), ["x"]);
}

#[test]
fn weights_that_make_up_for_uneven_inputs_keep_their_bits() {
    let model = "x = input 1x4; k = Reshape f[1e-3,1,100,1] [4,1]; w = Mul w4x8 k; y = MatMul x w";
    let draw = |seed| samples(seed, 64, &[1, 4], |at, x| [1e3, 1.0, 0.01, 1.0][at] * x);
    assert_kept(model, "", draw);
}

#[test]
fn the_slices_of_a_layer_keep_their_own_ranges() {
    let model = "x = input 1x3x4x4; k = Reshape f[300,300,300,1,1] [5,1,1,1]; w = Mul w5x3x1x1 k
        c = Conv x w; boxes,logits = Split c [3,2] axis=1; scores = Sigmoid logits";
    assert_kept(model, "", plain(16, &[1, 3, 4, 4]));
}

#[test]
fn an_offset_takes_no_bits_from_an_output() {
    let model = "x = input 1x8; a = MatMul x w8x2; y = Add a f[30000,-500]";
    let Calibrated { sandbox, .. } = Calibrated::new(model, "", plain(64, &[1, 8]));
    sandbox.line("m.onnx -o float.pimc").ok();
    let outputs = |bundle: &str| {
        sandbox.line(&format!("run {bundle} --input other.npy -o y.npz")).ok();
        sandbox.array("y.npz", "y").1
    };
    let pairs = outputs("m.pimc").into_iter().zip(outputs("float.pimc"));
    let worst = pairs.map(|(found, exact)| (found - exact).abs()).fold(0.0, f32::max);
    assert!(worst < 0.1, "{worst}");
}

/// An LSTM of four units, whose first cell always adds 1 and never forgets.
const COUNTING: &str = "x = input 1x1x4; w = w1x16x4; r = w1x16x4
    b = Reshape f[9,0,0,0,0,0,0,0,20,0,0,0,9,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0] [1,32]";

#[test]
fn a_growing_cell_leaves_the_others_their_bits() {
    let model = format!(
        "{COUNTING}; h = input 1x1x4; c = input 1x1x4; y,hn,cn = LSTM x w r b _ h c hidden_size=4"
    );
    assert_kept(&model, "--state h=hn,c=cn", plain(300, &[1, 1, 4]));

    // A file's own states are zeros here, and say nothing of what the stream makes of them.
    let zeros = npy(&[300, 1, 1, 4], &[0f32; 1200]);
    let with_states = |seed| {
        npz(&[("x", plain(300, &[1, 1, 4])(seed)), ("h", zeros.clone()), ("c", zeros.clone())])
    };
    assert_kept(&model, "--state h=hn,c=cn", with_states);
}

#[test]
fn a_state_that_packs_cells_beside_outputs_keeps_both() {
    let model = format!(
        "{COUNTING}; s = input 2x1x4; h,c = Split s [1,1] axis=0
        y,hn,cn = LSTM x w r b _ h c hidden_size=4; next = Concat hn cn axis=0"
    );
    assert_kept(&model, "--state s=next", plain(3000, &[1, 1, 4]));
}

#[test]
fn rows_of_very_different_sizes_travel_in_32_bits() {
    let model = "x = input 2x8; loud,faint = Split x [1,1] axis=0; a = MatMul loud w8x4
        b = MatMul faint w8x4; quiet = Mul a 1e-5; y = Add quiet b";
    let draw = |seed| samples(seed, 64, &[2, 8], |at, x| if at < 8 { 1e5 * x } else { x });
    assert_eq!(assert_kept(model, "", draw).refinements()["x"]["bits"], 32);
}

#[test]
fn a_wide_state_is_the_same_from_run_to_run() {
    let model = "x = input 1x8; s = input 2x8; loud,faint = Split s [1,1] axis=0
        half = Mul faint 0.5; a = MatMul x w8x8; f = Add half a; l = Mul x 2e3
        both = Concat l f axis=0; next = Relu both; quiet = Mul loud 5e-4; sum = Add quiet faint
        y = MatMul sum w8x4";
    let calibrated = assert_kept(model, "--state s=next --cores 2", plain(200, &[1, 8]));
    let state = calibrated.sandbox.json("m.pimc/manifest.json")["state"].take();
    assert!(state[0]["quantization"]["bits"].as_u64() > Some(8), "{state}");
}

#[test]
fn the_root_of_a_sum_of_squares_keeps_faint_values() {
    let model = "x = input 8x2; a,b = Split x [1,1] axis=1; p = Mul a a; q = Mul b b; s = Add p q
        m = Sqrt s; k = Reshape f[0.01,1,1,1,1,1,1,1] [8,1]; e = Mul m k; t = Transpose e
        y = MatMul t w8x4";
    assert_kept(model, "", |seed| {
        samples(seed, 64, &[8, 2], |at, x| if at < 2 { 100.0 * x } else { x })
    });
}

#[test]
fn logarithms_and_what_is_made_of_them() {
    let steps = [
        "p = Mul a a; e = Add p 0.01; f = Log e",
        "r = Relu a; e = Add r 0.1; f = Log e",
        "f = Softplus a",
        "f = Mish a",
        "f = LogSoftmax a",
        "r = Abs a; f = Pow r 0.3",
    ];
    for step in steps {
        let model =
            format!("opset 18; x = input 2x8; a = MatMul x w8x16; {step}; y = MatMul f w16x4");
        assert_kept(&model, "", plain(64, &[2, 8]));
    }
}

#[test]
fn a_refined_bundle_runs_in_segments_and_with_pinned_widths() {
    let model = "x = input 1x16; k = Reshape f[500,1,1,1,1,1,1,1,1,1,1,1,1,1,1,0.01] [1,16]
        a = MatMul x w16x16; m = Mul a k; r = Relu m; kt = Transpose k; w = Div w16x16 kt
        y = MatMul r w";
    let flags = "--chip sram-edge --cores 1 --xbars-per-core 1";
    let calibrated = assert_kept(model, flags, plain(64, &[1, 16]));
    assert!(calibrated.sandbox.json("m.pimc/manifest.json")["segments"].is_array());
    assert!(calibrated.refinements().is_object());

    calibrated.sandbox.write("pins.json", r#"{ "layers": { "a": { "weight_bits": 7 } } }"#);
    calibrated.sandbox.compile_model("--calibrate seen.npy --mapping pins.json").ok();
    calibrated.sandbox.line("verify m.onnx m.pimc --input other.npy --min-snr 22").ok();
}

/// Each works on channels of any size, and keeps their sizes.
const MIDDLES: [&str; 8] = [
    "OUT = Relu IN",
    "OUT = LeakyRelu IN alpha=0.1",
    "OUT = MaxPool IN kernel_shape=[2,2] pads=[0,0,1,1]",
    "OUT = AveragePool IN kernel_shape=[3,3] pads=[1,1,1,1]",
    "OUT = Conv IN p4x1x3x3 group=4 pads=[1,1,1,1]",
    "OUT = Transpose IN perm=[0,1,3,2]",
    "OUTa,OUTb = Split IN [1,3] axis=1; OUTc = Relu OUTa; OUT = Concat OUTc OUTb axis=1",
    "OUTa = Sigmoid x; OUT = Mul IN OUTa",
];

proptest! {
    #![proptest_config(Config { cases: 16, rng_seed: RngSeed::Fixed(0), ..Config::default() })]

    #[test]
    fn channels_of_any_size_come_through_a_chain(
        octaves in prop::array::uniform4(-9..9),
        middles in prop::collection::vec(prop::sample::select(&MIDDLES[..]), 1..4),
    ) {
        let gains = octaves.map(|octave| 1.3f32.powi(octave).powi(2).to_string()).join(",");
        let mut model = format!(
            "x = input 1x4x4x4; k = Reshape f[{gains}] [4,1,1]; c = Conv x w4x4x1x1; t0 = Mul c k"
        );
        for (place, middle) in middles.iter().enumerate() {
            let middle = middle.replace("IN", &format!("t{place}"));
            model += &format!("; {}", middle.replace("OUT", &format!("t{}", place + 1)));
        }
        model += &format!("; w = Div w3x4x1x1 k; y = Conv t{} w", middles.len());
        let db = Calibrated::new(&model, "", plain(32, &[1, 4, 4, 4])).least_snr_db();
        prop_assert!(db > 17.0, "{db}");
    }
}

#[test]
fn a_small_feature_does_not_saturate_in_silence() {
    let model = "x = input 1x3; s = Div x f[3e4,1,0.5]; a = MatMul s w3x16; r = Relu a
        y = MatMul r w16x2";
    let draw = |spreads: [f32; 3]| move |seed| samples(seed, 64, &[1, 3], |at, x| spreads[at] * x);
    let sandbox = assert_kept(model, "", draw([3e4, 1.0, 0.5])).sandbox;
    sandbox.line("run m.pimc --input other.npy").ok();
    sandbox.write("percent.npy", draw([3e4, 100.0, 0.5])(3));
    sandbox.line("run m.pimc --input percent.npy").fails(1, "channel 1 of x runs from");
}

#[test]
fn headroom_is_given_up_where_16_bits_are_too_few_with_it() {
    let model = "x = input 2x8; k = Reshape f[4200,1] [2,1]; s = Div x k; y = MatMul s w8x8";
    let draw = |seed| samples(seed, 64, &[2, 8], |at, x| if at < 8 { 4200.0 * x } else { x });
    assert_kept(model, "", draw);
}
