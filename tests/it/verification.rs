//! `pimc verify` passes a sound bundle, and finds the layer in which one has been changed.

use crate::support::arrays::npy;
use crate::support::onnx::Net;
use crate::support::{Outcome, Sandbox, repo};
use serde_json::Value;
use std::collections::BTreeMap;

const MODEL: &str = "models/tiny.onnx";
const INPUT_ELEMENTS: usize = 3 * 16 * 16;

/// A file, and the offset of four bytes in it.
type Word = (String, usize);

fn compiled() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.pimc(&[&repo(MODEL), "-o", "b", "--cores", "4"]).ok();
    sandbox
}

fn verify(sandbox: &Sandbox, flags: &[&str]) -> Outcome {
    sandbox.pimc(&[&["verify", &repo(MODEL), "b"], flags].concat())
}

/// What `verify` says of the first of these words that matters when it alone is changed.
/// Not all do: a weight may meet a dead channel, and an address may point into padding.
fn complaint(
    sandbox: &Sandbox,
    words: impl IntoIterator<Item = Word>,
    change: impl Fn([u8; 4]) -> [u8; 4],
) -> String {
    let outcomes = words.into_iter().map(|(file, at)| {
        let original = std::fs::read(sandbox.path(&file)).unwrap();
        let word = change(original[at..at + 4].try_into().unwrap());
        sandbox.write(&file, [&original[..at], &word, &original[at + 4..]].concat());
        let outcome = verify(sandbox, &[]);
        sandbox.write(&file, original);
        outcome
    });
    let failure = outcomes.take(16).find(|outcome| outcome.status != Some(0));
    let failure = failure.expect("verify missed every change");
    assert_eq!(failure.status, Some(1), "{}", failure.stderr);
    failure.stderr
}

fn number(value: &Value) -> usize {
    value.as_u64().unwrap() as usize
}

/// Where a layer's `mvmul`s get their operands from.
#[derive(Default)]
struct Operands {
    /// Weights spread over each matrix.
    weights: Vec<Word>,
    /// The immediates of source addresses that no other layer uses.
    addresses: Vec<Word>,
}

fn operands_by_layer(sandbox: &Sandbox) -> BTreeMap<String, Operands> {
    let debug = sandbox.json("b/debug.json");
    let manifest = sandbox.json("b/manifest.json");
    let mut layers = BTreeMap::<_, Operands>::new();
    for (core, spans) in debug["spans"].as_array().unwrap().iter().enumerate() {
        let program = sandbox.pimc(&["inspect", "b", "--core", &core.to_string(), "--json"]).json();
        let program = program.as_array().unwrap();
        let layer_at = |index| {
            let span = spans.as_array().unwrap().iter().rfind(|span| number(&span[0]) <= index);
            debug["layers"][number(&span.unwrap()[1])].as_str().unwrap().to_owned()
        };
        for (index, mvmul) in program.iter().enumerate().filter(|(_, i)| i["op"] == "mvmul") {
            let operands = layers.entry(layer_at(index)).or_default();
            let group = &manifest["groups"][core][number(&mvmul["group"])];
            let [rows, cols, offset] = ["rows", "cols", "offset"].map(|key| number(&group[key]));
            let diagonal = (1..8).map(|step| rows * step / 8 * cols + cols * step / 8);
            operands.weights.extend(diagonal.map(|at| ("b/data.bin".into(), offset + 4 * at)));

            let names_source = |at: &usize, field| program[*at][field] == mvmul["rs1"];
            let loads_source = |at: &usize| program[*at]["op"] == "sldi" && names_source(at, "rd");
            let sldi = (0..index).rfind(loads_source).unwrap();
            let live = (sldi + 1..program.len()).take_while(|at| !loads_source(at));
            let mut users =
                live.filter(|at| ["rd", "rs1", "rs2"].iter().any(|f| names_source(at, *f)));
            if users.all(|user| layer_at(user) == layer_at(index)) {
                operands.addresses.push((format!("b/core_{core}.pim"), 12 + 20 * sldi + 4));
            }
        }
    }
    assert_eq!(layers.len(), 5, "four convolutions and a classifier");
    layers
}

#[test]
fn a_sound_bundle_passes_at_its_tolerance_and_no_tighter() {
    let sandbox = compiled();
    let error = verify(&sandbox, &["--json"]).json()["error"].as_f64().unwrap();
    assert!(0.0 < error && error < 1e-5, "{error}");
    verify(&sandbox, &["--tolerance", &(error / 2.0).to_string()])
        .fails(1, "differs from the model");
    assert_ne!(verify(&sandbox, &["--json", "--seed", "1"]).json()["error"], error);
    sandbox.write("x.npy", npy(&[3, 3, 16, 16], &[0.5f32; 3 * INPUT_ELEMENTS]));
    assert_eq!(verify(&sandbox, &["--json", "--input", "x.npy"]).json()["samples"], 3);
}

#[test]
fn one_changed_weight_is_traced_to_its_layer() {
    let sandbox = compiled();
    for (layer, Operands { weights: words, .. }) in operands_by_layer(&sandbox) {
        let said = complaint(&sandbox, words, |old| (f32::from_le_bytes(old) + 8.0).to_le_bytes());
        assert!(said.contains(&format!("the first wrong layer is {layer},")), "{layer}: {said}");
    }
}

#[test]
fn one_changed_address_is_traced_to_its_layer() {
    let sandbox = compiled();
    let mut layers = operands_by_layer(&sandbox);
    layers.retain(|_, operands| !operands.addresses.is_empty());
    assert!(layers.len() > 1, "too few layers have addresses of their own");
    for (layer, Operands { addresses, .. }) in layers {
        let words = addresses.into_iter().rev();
        let said = complaint(&sandbox, words, |old| (i32::from_le_bytes(old) + 1).to_le_bytes());
        // The shifted vector either holds wrong values, or reaches memory that was never written.
        let lead = if said.contains("never written") { "of layer" } else { "first wrong layer is" };
        assert!(said.contains(&format!("{lead} {layer},")), "{layer}: {said}");
    }
}

#[test]
fn another_models_bundle_fails() {
    let outcome = compiled().pimc(&["verify", &repo("models/digits.onnx"), "b"]);
    outcome.fails(1, "the bundle is not this model's");
}

#[test]
fn a_dumped_tensor_has_the_models_layout() {
    let sandbox = compiled();
    let x = Vec::from_iter((0..INPUT_ELEMENTS).map(|at| (at % 13) as f32 - 6.0));
    sandbox.write("x.npy", npy(&[1, 3, 16, 16], &x));
    let run = |names: &[&str]| {
        let flags = names.iter().flat_map(|name| ["--dump-tensor", name]);
        let args = ["run", "b", "--input", "x.npy", "-o", "y.npz"].into_iter().chain(flags);
        sandbox.pimc(&Vec::from_iter(args))
    };
    run(&["relu", "max_pool2d"]).ok();
    let (shape, image) = sandbox.array("y.npz", "relu");
    assert_eq!(shape[2..], [16, 16]);
    // The model pools 2×2 blocks of each channel.
    let pooled = image.chunks(2 * 16).flat_map(|rows| {
        (0..8).map(|x| [0, 1, 16, 17].map(|tap| rows[2 * x + tap]).into_iter().fold(0.0, f32::max))
    });
    assert_eq!(sandbox.array("y.npz", "max_pool2d").1, Vec::from_iter(pooled));
    run(&["nothing"]).fails(2, "max_pool2d");
}

#[test]
fn a_fill_or_an_offset_hides_no_error() {
    for last in ["f[0,0,-1e9,0,0,0]", "f[0,-3e38,0,0,-1e4,0]", "f[0,0,1e9,0,0,0]", "5e4"] {
        let model = |first: &str| {
            Net::parse(&format!("x = input 1x8; {first} z = MatMul x w8x6; y = Add z {last}"))
        };
        let sandbox = Sandbox::with_model(&model(""));
        sandbox.compile_model("--verify").ok();
        // An earlier constant takes the first random weights.
        sandbox.write("other.onnx", model("unused = w4x4;").encode());
        sandbox.line("verify other.onnx m.pimc").fails(1, "output y of sample 0");
    }
}

#[test]
fn random_samples_give_way_to_ones_that_the_model_has_an_answer_for() {
    let attention = "x = input 3x8; keep = ids 1x3; mask = Cast keep to=9; q = MatMul x w8x3
        future = Reshape f[0,-inf,-inf,0,0,-inf,0,0,0] [3,3]; causal = Add q future
        scores = Where mask causal -inf; weights = Softmax scores; y = MatMul weights w3x4";
    for model in [attention, "x = input 1x8; r = Sqrt x; y = MatMul r w8x4"] {
        let sandbox = Sandbox::with_model(&Net::parse(model));
        sandbox.compile_model("").ok();
        for seed in 0..4 {
            sandbox.line(&format!("verify m.onnx m.pimc --seed {seed}")).ok();
        }
    }
}

#[test]
fn a_where_stops_at_a_value_that_it_cannot_drop() {
    let model =
        "x = input 2x4; keep = Cast [1,0,1,1] to=9; k = Where keep x 0.0; y = MatMul k w4x2";
    let sandbox = Sandbox::with_model(&Net::parse(model));
    sandbox.compile_model("").ok();
    let with_dropped =
        |value: f32| sandbox.write("x.npy", npy(&[2, 4], &[1.0, value, 2.0, 3.0].repeat(2)));
    for value in [f32::NAN, f32::INFINITY] {
        with_dropped(value);
        sandbox.line("run m.pimc --input x.npy").fails(1, "the masking recipe of layer k");
    }
    with_dropped(f32::NEG_INFINITY);
    sandbox.line("verify m.onnx m.pimc --input x.npy").ok();
}
