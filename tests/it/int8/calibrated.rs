//! Float models, quantized with `--calibrate`.

use super::net::Net;
use super::{output_error, verified};
use crate::support::arrays::npy;
use crate::support::{Sandbox, onnx};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::RngExt;

const BLOCKS: usize = 20;

/// Adds one of the kinds of block, whose result has `channels` channels again.
fn block(net: &mut Net, kind: usize, x: &str, channels: i64) -> String {
    let square = [channels; 2];
    let window: &[(&str, &[i64])] = &[("kernel_shape", &[3, 3]), ("pads", &[1; 4])];
    let y = match kind {
        0 => net.conv(x, square, 3, channels),
        _ => net.conv(x, square, 1 + 2 * (kind as i64 % 2), 1),
    };
    match kind {
        0..6 => net
            .op(["Relu", "Sigmoid", "Tanh", "HardSwish", "HardSigmoid", "LeakyRelu"][kind], &[&y]),
        6 => {
            let sum = net.op("Add", &[&y, x]);
            net.op("Relu", &[&sum])
        }
        7 => {
            let shortcut = net.conv(x, square, 1, 1);
            net.op("Sub", &[&y, &shortcut])
        }
        8 => {
            let min = net.floats(&[], &[-0.3]);
            let max = net.floats(&[], &[0.7]);
            net.op("Clip", &[&y, &min, &max])
        }
        9 => {
            let joined = net.op_with("Concat", &[&y, x], &[("axis", &[1])]);
            net.conv(&joined, [2 * channels, channels], 1, 1)
        }
        10 => net.op_with("MaxPool", &[&y], window),
        11 => net.op_with("AveragePool", &[&y], window),
        12 => {
            let mean = net.op("GlobalAveragePool", &[&y]);
            let gate = net.op("Sigmoid", &[&mean]);
            net.op("Mul", &[x, &gate])
        }
        13 => {
            let gate = net.op("Sigmoid", &[&y]);
            net.op("Mul", &[&y, &gate])
        }
        14 => {
            let slopes = net.uniform(&[channels, 1, 1], -0.5..1.5);
            net.op("PRelu", &[&y, &slopes])
        }
        15 => net.op("Max", &[&y, x]),
        16 => {
            let mean = net.op_with("ReduceMean", &[&y], &[("axes", &[1])]);
            net.op("Add", &[x, &mean])
        }
        17 => {
            let pads = net.list(&[0, 0, 1, 0, 0, 0, 0, 1]);
            let padded = net.op("Pad", &[&y, &pads]);
            net.op_with("MaxPool", &[&padded], &[("kernel_shape", &[2, 2])])
        }
        18 => {
            let table = net.uniform(&[channels, 6, 6], -1.0..1.0);
            net.op("Add", &[&y, &table])
        }
        _ => {
            let squared = net.op("Mul", &[&y, &y]);
            net.op("Mul", &[&squared, &y])
        }
    }
}

/// The error of a chain of blocks against its float form, once it has passed bit for bit.
fn chain_error(seed: u64, kinds: &[usize], flags: &str) -> f64 {
    let mut net = Net::new(seed);
    let channels = net.random.random_range(4..20);
    let first = net.conv("x", [3, channels], 3, 1);
    let last = kinds.iter().fold(first, |x, &kind| block(&mut net, kind, &x, channels));
    output_error(&verified(&net.save(&last), &format!("--calibrate x.npy {flags}")))
}

/// Rounding to 8 bits costs about 1% each time, and a block rounds up to four times.
#[test]
fn each_kind_of_block_stays_close_to_its_float_form() {
    for kind in 0..BLOCKS {
        let error = chain_error(kind as u64, &[kind], "");
        assert!(error < if kind == BLOCKS - 1 { 0.06 } else { 0.03 }, "block {kind}: {error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 16,
        max_shrink_iters: 16,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn random_networks_run_bit_for_bit(
        seed: u64,
        kinds in prop::collection::vec(0..BLOCKS - 1, 2..5),
        crossbar in prop::sample::select(vec!["16", "32x8", "128"]),
        cores in prop::sample::select(vec!["", "--cores 24"]),
        depthwise in prop::sample::select(vec!["vector", "crossbar"]),
    ) {
        let error = chain_error(seed, &kinds, &format!("--xbar {crossbar} {cores} --depthwise {depthwise}"));
        prop_assert!(error < 0.08, "{error}");
    }
}

#[test]
fn an_operator_with_no_integer_form_is_refused_by_name() {
    for op in ["Sign", "ThresholdedRelu"] {
        let mut net = Net::new(0);
        let y = net.op("Relu", &["x"]);
        let refused = net.op(op, &[&y]);
        let last = net.conv(&refused, [3, 4], 1, 1);
        let outcome = net.save(&last).line("net.onnx --calibrate x.npy");
        assert!(!outcome.stderr.contains("(Relu)"), "{}", outcome.stderr);
        outcome.fails(4, &format!("node {refused:?} ({op})"));
    }
}

#[test]
fn a_final_softmax_stays_on_the_host() {
    let mut net = Net::new(0);
    let logits = net.conv("x", [3, 4], 3, 1);
    let last = net.op("Softmax", &[&logits]);
    assert!(output_error(&verified(&net.save(&last), "--calibrate x.npy")) < 0.02);
}

#[test]
fn a_sum_that_could_overflow_is_refused() {
    // 140,000 products of 127 and 128 pass 2^31.
    let mut net = Net::new(0);
    let repeats = net.list(&[1, 1300, 1, 1]);
    let tiled = net.op("Tile", &["x", &repeats]);
    let weights = net.uniform(&[1, 3900, 6, 6], 0.99..1.0);
    let last = net.op("Conv", &[&tiled, &weights]);
    let message = format!("overflow the 32-bit integers of layer {last:?}");
    net.save(&last).line("net.onnx --calibrate x.npy").fails(4, &message);
}

/// Interpolating along an axis of one element only repeats it.
#[test]
fn an_expression_that_only_repeats_its_operand_keeps_its_shape() {
    let model =
        "x = input 1x3x2x1; u = Resize x _ f[1,1,2,3] mode=linear; y = Resize u _ f[1,1,2,2]";
    let sandbox = Sandbox::new();
    sandbox.write("net.onnx", onnx::Net::parse(model).encode());
    let samples: Vec<_> = (0..48u8).map(|index| f32::from(index).sin()).collect();
    sandbox.write("x.npy", npy(&[8, 1, 3, 2, 1], &samples));
    assert!(output_error(&verified(&sandbox, "--calibrate x.npy")) < 0.02);
}

#[test]
fn a_dead_channel_keeps_its_bias() {
    let mut net = Net::new(0);
    let weights =
        net.floats(&[3, 3, 1, 1], &[0.313, -0.577, 0.791, 1e-20, 3.3e-21, 0.0, 0.0, 0.0, 0.0]);
    let bias = net.floats(&[3], &[0.0, 0.9, -0.7]);
    let last = net.op("Conv", &["x", &weights, &bias]);
    assert!(output_error(&verified(&net.save(&last), "--calibrate x.npy")) < 0.01);
}
