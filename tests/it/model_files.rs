//! The forms in which models come, the host's parts, and files that must be refused.

use crate::support::Sandbox;
use crate::support::onnx::Net;
use tract_onnx::pb;

const CONV: &str = "x = input 1x3x5x5; w = w4x3x3x3; y = Conv x w";

#[track_caller]
fn refused(net: &Net, status: i32, message: &str) {
    let sandbox = Sandbox::with_model(net);
    sandbox.compile_model("").fails(status, message);
    assert_eq!(sandbox.listing(), ["m.onnx"]);
}

#[test]
fn a_file_that_is_no_model_is_named_for_what_it_is() {
    let model = Net::parse(CONV).encode();
    let files: [(&[u8], &str); 7] = [
        (b"", "empty"),
        (&model[..model.len() / 2], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><html></html>", "HTML page"),
        (b"PK\x03\x04\0\0\x08\x08archive/data.pkl", "torch.onnx.export"),
        (b"\x80\x02\x8a\x0al\xfc\x9cF", "PyTorch checkpoint"),
        (b"name,size\n", "not an ONNX model"),
    ];
    for (bytes, message) in files {
        let sandbox = Sandbox::new();
        sandbox.write("m.onnx", bytes);
        sandbox.compile_model("").fails(3, message);
    }
}

#[test]
fn an_invalid_graph_names_the_node_and_the_cause() {
    let cases = [
        ("a = Add x b; b = Relu a; output b", "cycle"),
        ("y = Add x ghost", "reads \"ghost\""),
        ("y = Relu x; output ghost", "no node produces the output \"ghost\""),
        ("y = Relu x; y = Tanh x", "already defined"),
        ("y = Conv x w4x2x3x3", "node \"y\" (Conv): its weights of shape [4, 2, 3, 3]"),
        ("y = Conv x w4x3x3x3 w5", "5 values for 4 channels"),
        ("y = Conv x w4x3x3x3 strides=[0,1]", "strides are [0, 1]"),
        ("y = Conv x w4x3x3x3 group=0", "group is 0"),
        ("y = Conv x w4x3x7x7", "larger than its padded input"),
        ("y = MaxPool x kernel_shape=[6,2]", "larger than its padded input"),
        ("c = MaxPool w1x1x2x2 kernel_shape=[1,1] strides=[0,0]; y = Add x c", "strides"),
        ("y = ReduceMean x keepdims=5", "keepdims is 5"),
        ("y = Reshape x [7,-1]", "cannot take the shape"),
        ("y = Add x w4", "do not broadcast"),
        ("y = Concat x x axis=4", "axis 4 does not exist"),
        ("y = Gather x [3] axis=1", "index 3 is outside"),
        ("y = Mul x NaN", "NaN"),
        ("y = BatchNormalization x w3 w3 w3 f[1,-1,1]", "variance"),
    ];
    for (nodes, message) in cases {
        refused(&Net::parse(&format!("x = input 1x3x5x5; {nodes}")), 3, message);
    }
}

#[test]
fn damaged_weights_are_refused() {
    let mut net = Net::parse(CONV);
    net.initializer("w").raw_data[8..12].copy_from_slice(&f32::NAN.to_le_bytes());
    refused(&net, 3, "NaN");
    net.initializer("w").raw_data.truncate(100);
    refused(
        &net,
        3,
        "initializer \"w\": it has 100 bytes of data, but its shape [4, 3, 3, 3] needs 432",
    );
}

#[test]
fn sizes_past_the_limits_are_refused() {
    let models = [
        "x = input 1x3x100000x100000; y = Relu x",
        "x = input 1x1; y = Expand x [100000,100000]",
        "x = input 1x1x2x2; y = Resize x _ f[1,1,50000,50000]",
        "x = input 1x1x2x2; y = Conv x w1x1x1x1 pads=[50000,50000,50000,50000]",
        "x = input 1x1; y = Pad x [0,0,100000000,100000000]",
        "x = input 1; r = Range 0.0 1e12 1.0; y = Add x r",
        "x = input 1; a = ConstantOfShape [100000,1]; b = Transpose a; c = Add a b; y = Add x c",
    ];
    for model in models {
        refused(&Net::parse(model), 5, "limit");
    }
    let mut net = Net::parse(CONV);
    net.graph.node.resize(100_001, Default::default());
    refused(&net, 5, "100000 nodes");
}

#[test]
fn every_unsupported_node_is_listed_at_once() {
    let model = "x = input 1x2x4x4; c = Conv x w2x2x1x1; wave = Sin c; big = Pow wave wave
        top,place = MaxPool big kernel_shape=[2,2]; odd = com.acme:Relu top; new = Novel odd
        y = Conv new w2x2x1x1; unused = Unheard x; output y place";
    let outcome = Sandbox::with_model(&Net::parse(model)).compile_model("");
    let listed = [
        "\"wave\" (Sin)",
        "\"big\" (Pow): it needs a constant exponent",
        "\"top\" (MaxPool): it needs no index",
        "\"odd\" (com.acme:Relu): its domain is foreign",
        "\"new\" (Novel)",
    ];
    assert!(listed.iter().all(|line| outcome.stderr.contains(line)), "{}", outcome.stderr);
    outcome.fails(4, "5 nodes are not supported");
}

#[test]
fn symbolic_dimensions() {
    let sandbox = Sandbox::with_model(&Net::parse("x = input batchx3xHxW; y = Conv x w2x3x1x1"));
    sandbox.compile_model("").fails(2, "give --dim H=N --dim W=N");
    sandbox.compile_model("--dim Q=2").fails(2, "\"Q\"");
    sandbox.compile_model("--input-shape x=1x3").fails(2, "has 4 axes");
    sandbox.compile_model("--input-shape x=1x3x2x2 --dim H=3").fails(2, "both as 3 and as 2");
    let shape = || sandbox.json("m.pimc/manifest.json")["model_inputs"]["x"].to_string();
    sandbox.compile_model("--dim H=2 --dim W=4").fails(0, "\"batch\" is taken as 1");
    assert_eq!(shape(), "[1,3,2,4]");
    sandbox.compile_model("--input-shape x=2x3x1x5 --verify").ok();
    assert_eq!(shape(), "[2,3,1,5]");
}

/// The weights of the bundle that `sandbox`'s model compiles to.
fn weights(sandbox: &Sandbox, flags: &str) -> Vec<u8> {
    sandbox.compile_model(&format!("--verify {flags}")).ok();
    std::fs::read(sandbox.path("m.pimc/data.bin")).unwrap()
}

#[test]
fn external_data() {
    let mut net = Net::parse(CONV);
    let inline = weights(&Sandbox::with_model(&net), "");
    let data = net.move_out("w", "m.data");
    let sandbox = Sandbox::with_model(&net);
    sandbox.compile_model("").fails(3, "\"m.data\" is missing");
    sandbox.write("m.data", &data[1..]);
    sandbox.compile_model("").fails(3, "too short");
    sandbox.write("m.data", &data);
    assert_eq!(weights(&sandbox, ""), inline);

    for location in ["../m.data", sandbox.path("m.data").to_str().unwrap()] {
        net.move_out("w", location);
        sandbox.write("inner/m.onnx", net.encode());
        sandbox.line("inner/m.onnx").fails(3, "outside the model's folder");
    }
}

#[cfg(unix)]
#[test]
fn links_are_followed_only_into_the_folder_of_the_model_itself() {
    let mut net = Net::parse(CONV);
    let sandbox = Sandbox::new();
    sandbox.write("blobs/2", net.move_out("w", "m.data"));
    sandbox.write("blobs/1", net.encode());
    sandbox.write("plain/m.onnx", net.encode());
    std::fs::create_dir(sandbox.path("snapshot")).unwrap();
    let link = |target, name| std::os::unix::fs::symlink(target, sandbox.path(name)).unwrap();
    link("../blobs/1", "snapshot/m.onnx");
    link("../blobs/2", "snapshot/m.data");
    link("../blobs/2", "plain/m.data");
    sandbox.line("snapshot/m.onnx --effort low --verify").ok();
    sandbox.line("plain/m.onnx").fails(3, "outside the model's folder");
}

#[test]
fn random_weights_are_seeded_and_can_be_saved() {
    let mut net = Net::parse(CONV);
    net.move_out("w", "pimc-random-weights");
    let sandbox = Sandbox::with_model(&net);
    sandbox.compile_model("").fails(2, "--random-weights");
    let seeded = weights(&sandbox, "--random-weights=7");
    assert_ne!(weights(&sandbox, "--random-weights"), seeded);
    sandbox.line("fill m.onnx --seed 7 -o filled.onnx").ok();
    std::fs::rename(sandbox.path("filled.onnx"), sandbox.path("m.onnx")).unwrap();
    assert_eq!(weights(&sandbox, ""), seeded);
}

#[test]
fn weights_load_alike_in_every_encoding() {
    let mut net = Net::parse(CONV);
    let raw = std::mem::take(&mut net.initializer("w").raw_data);
    let halves =
        raw.as_chunks().0.iter().map(|&bytes| half::f16::from_f32(f32::from_le_bytes(bytes)));
    let plain = net.initializer("w").clone();
    let typed = |kind: pb::tensor_proto::DataType| pb::TensorProto {
        data_type: kind as i32,
        ..plain.clone()
    };
    let half = typed(pb::tensor_proto::DataType::Float16);
    let encodings = [
        pb::TensorProto { float_data: halves.clone().map(f32::from).collect(), ..plain.clone() },
        pb::TensorProto {
            raw_data: halves.clone().flat_map(|h| h.to_le_bytes()).collect(),
            ..half.clone()
        },
        pb::TensorProto {
            int32_data: halves.clone().map(|h| h.to_bits().into()).collect(),
            ..half
        },
        pb::TensorProto {
            double_data: halves.map(f64::from).collect(),
            ..typed(pb::tensor_proto::DataType::Double)
        },
    ];
    let bundles = encodings.map(|tensor| {
        *net.initializer("w") = tensor;
        weights(&Sandbox::with_model(&net), "")
    });
    assert!(bundles.iter().all(|bundle| *bundle == bundles[0]));
}

#[test]
fn unsorted_nodes_and_local_functions() {
    let mut net =
        Net::parse("x = input 1x4; y = local:Leak a slope=0.5; a = local:Leak x slope=0.25");
    let mut body = Net::parse("t = Tanh u; v = LeakyRelu t alpha=0.0").graph.node;
    body[1].attribute[0].ref_attr_name = "slope".into();
    net.functions.push(pb::FunctionProto {
        name: Some("Leak".into()),
        domain: Some("local".into()),
        input: vec!["u".into()],
        output: vec!["v".into()],
        node: body,
        ..Default::default()
    });
    let sandbox = Sandbox::with_model(&net);
    sandbox.compile_model("--verify --emit graph").ok();
    let graph = sandbox.read("m.pimc/graph.txt");
    assert!(graph.contains("mul s0, 0.25") && graph.contains("mul s3, 0.5"), "{graph}");

    net.functions[0].node = Net::parse("v = local:Leak u").graph.node;
    refused(&net, 3, "calls itself");
}

/// The operators of the host's parts, before and after the chip.
fn host_parts(model: &str) -> [String; 2] {
    let sandbox = Sandbox::with_model(&Net::parse(model));
    sandbox.compile_model("--verify").ok();
    ["before", "after"].map(|side| {
        let bytes = std::fs::read(sandbox.path(format!("m.pimc/host_{side}.onnx")));
        let part: pb::ModelProto = prost::Message::decode(&*bytes.unwrap_or_default()).unwrap();
        let nodes = part.graph.unwrap_or_default().node;
        nodes.into_iter().map(|node| node.op_type).collect::<Vec<_>>().join(" ")
    })
}

#[test]
fn the_host_finishes_only_what_follows_the_last_layer() {
    let after = |rest| host_parts(&format!("x = input 2x4; m = MatMul x w4x4; {rest}"));
    assert_eq!(after("s = Softmax m; y = Reshape s [8]"), ["", "Softmax Reshape"]);
    assert_eq!(after("t = Tanh m; y = ArgMax t axis=1; output y m"), ["", "ArgMax"]);
    assert_eq!(after("s = Softmax m; y = MatMul s w4x2"), ["", ""]);
    assert_eq!(after("s = Softmax m; y = Mul s x"), ["", ""]);
}

#[test]
fn the_host_prepares_embeddings_and_masks() {
    let model = "tokens = ids 1x4; mask = ids 1x4; e = Gather w9x6 tokens; p = Add e w4x6
        n = LayerNormalization p p6; t = Transpose n perm=[0,2,1]; scores = MatMul n t
        keep = Cast mask to=9; m = Where keep scores -1e4; s = Softmax m; y = MatMul s n";
    assert_eq!(host_parts(model), ["Gather Add Cast Cast", ""]);
}
