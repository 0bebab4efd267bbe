//! Weights and embeddings that are stored in 8 bits or fewer.

use super::integers;
use crate::support::Sandbox;
use crate::support::arrays::npz;
use crate::support::onnx::Net;
use crate::support::values::{assert_close, outputs, outputs_of};
use tract_onnx::pb::TensorProto;

fn add_constant(net: &mut Net, name: &str, data_type: i32, dims: &[i64], bytes: &[u8]) {
    let name = name.into();
    let dims = dims.into();
    let raw_data = bytes.into();
    net.graph.initializer.push(TensorProto {
        name,
        data_type,
        dims,
        raw_data,
        ..Default::default()
    });
}

/// The four weights of a layer, which `nodes` make as `w` from the constants that `add` adds.
fn weights(nodes: &str, add: impl Fn(&mut Net)) -> Vec<f32> {
    let mut net = Net::parse(&format!("opset 25; x = input 1x1; {nodes}; y = MatMul x w"));
    add(&mut net);
    outputs_of(&net, &[1, 1], &[1.0])
}

#[test]
fn each_narrow_type_has_its_values() {
    // For floats: the largest, the smallest, −1.5 and 0.
    let types: [(i32, &[u8], [f32; 4]); 9] = [
        (17, &[0x7e, 0x01, 0xbc, 0], [448.0, 1.0 / 512.0, -1.5, 0.0]),
        (18, &[0x7f, 0x01, 0xc4, 0], [240.0, 1.0 / 1024.0, -1.5, 0.0]),
        (19, &[0x7b, 0x01, 0xbe, 0], [57344.0, 1.0 / 65536.0, -1.5, 0.0]),
        (20, &[0x7f, 0x01, 0xc2, 0], [57344.0, 1.0 / 131072.0, -1.5, 0.0]),
        (23, &[0x17, 0x0b], [6.0, 0.5, -1.5, 0.0]),
        (25, &[0b00_01_10_11], [3.0, 2.0, 1.0, 0.0]),
        (26, &[0b00_01_10_11], [-1.0, -2.0, 1.0, 0.0]),
        (27, &[0x5f, 0xc0, 0x02], [7.5, 0.125, -1.5, 0.0]),
        (28, &[0x5f, 0xe0, 0x02], [28.0, 0.0625, -1.5, 0.0]),
    ];
    for (code, bytes, want) in types {
        let got = weights("w = DequantizeLinear q 2.0", |net| {
            add_constant(net, "q", code, &[1, 4], bytes)
        });
        assert_eq!(got, want.map(|value| 2.0 * value), "type {code}");
    }
}

#[test]
fn blocks_may_have_powers_of_two_as_scales() {
    let got = weights("w = DequantizeLinear q s axis=1 block_size=2 output_dtype=1", |net| {
        add_constant(net, "q", 23, &[1, 4], &[0x32, 0xa7]);
        add_constant(net, "s", 24, &[1, 2], &[130, 126]);
    });
    assert_close(&got, &[8.0, 12.0, 3.0, -0.5]);
}

#[test]
fn weights_that_pass_through_a_narrow_type_are_rounded() {
    let start = "k = Reshape f[17,19,1000,-0.3] [1,4]";
    let quantized = "q = QuantizeLinear k 1.0 output_dtype=17; w = DequantizeLinear q 1.0";
    for nodes in [quantized, "q = Cast k to=17; w = Cast q to=1"] {
        assert_close(&weights(&format!("{start}; {nodes}"), |_| {}), &[16.0, 20.0, 448.0, -0.3125]);
    }
    let powers = "q = Cast f[3,4,5,0.7] to=24 round_mode=down; c = Cast q to=1; y = Add x c";
    assert_close(
        &outputs(&format!("x = input 4; {powers}"), &[4], &[0.0; 4]),
        &[2.0, 4.0, 4.0, 0.5],
    );
}

#[test]
fn bitsandbytes_codes_have_their_values() {
    for (kind, want) in [(0, [2.0, -1.0, 0.0, 1.0]), (1, [-0.789_835, 1.125_234, -4.0, 0.0])] {
        let mut net = Net::parse(&format!(
            "x = input 1x1; y = com.microsoft:MatMulBnb4 x q f[2,4] K=1 N=4 block_size=2 quant_type={kind}"
        ));
        add_constant(&mut net, "q", 2, &[2], &[0x3d, 0x07]);
        assert_close(&outputs_of(&net, &[1, 1], &[1.0]), &want);
    }
}

#[test]
fn activations_in_small_floats_are_refused() {
    let model = "x = input 1x2; a = MatMul x w2x2; q = QuantizeLinear a 1.0 output_dtype=17
        d = DequantizeLinear q 1.0; y = MatMul d w2x2";
    Sandbox::with_model(&Net::parse(model))
        .compile_model("")
        .fails(4, "activations of 8 or 16 bits");
}

#[test]
fn a_packed_embedding_is_unpacked_by_the_host() {
    // Two rows of four, with two blocks each. Bytes have a zero point of 8 unless one is given.
    let cases: [(i32, i64, &str, [f32; 4]); 3] = [
        (22, 4, "", [3.0, 6.0, -4.0, 28.0]),
        (2, 2, "", [-21.0, -18.0, 28.0, -4.0]),
        (2, 2, "zeros", [0.0, 3.0, 48.0, 16.0]),
    ];
    for (code, columns, zeros, want) in cases {
        let mut net = Net::parse(&format!(
            "ids = ids 1; scales = Reshape f[1,2,3,4] [2,2]; e = EyeLike w4x4
            row = com.microsoft:GatherBlockQuantized table ids scales {zeros} block_size=2; y = MatMul row e"
        ));
        add_constant(&mut net, "table", code, &[2, columns], &[0, 0, 0x21, 0x7f]);
        add_constant(&mut net, "zeros", 2, &[2, 1], &[0, 0x31]);
        let sandbox = Sandbox::with_model(&net);
        sandbox.write("x.npz", npz(&[integers("ids", &[1], &[1])]));
        sandbox.compile_model("--verify").ok();
        sandbox.line("run m.pimc --input x.npz -o y.npz").ok();
        assert_close(&sandbox.array("y.npz", "y").1, &want);
    }
}
