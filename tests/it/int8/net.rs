//! Small float and quantized models with seeded weights.

use crate::support::Sandbox;
use crate::support::arrays::npy;
use prost::Message;
use rand::{RngExt, SeedableRng};
use tract_onnx::pb::attribute_proto::AttributeType;
use tract_onnx::pb::tensor_proto::DataType;
use tract_onnx::pb::{self, tensor_shape_proto, type_proto};

pub const INPUT: [i64; 4] = [1, 3, 6, 6];

/// Its input is `x`. Each node is named after its result.
pub struct Net {
    graph: pb::GraphProto,
    pub random: rand_pcg::Pcg64Mcg,
}

impl Net {
    pub fn new(seed: u64) -> Self {
        let graph = pb::GraphProto {
            input: vec![port("x", DataType::Float, &INPUT)],
            ..Default::default()
        };
        Self { graph, random: SeedableRng::seed_from_u64(seed) }
    }

    pub fn taking_bytes(mut self) -> Self {
        self.graph.input = vec![port("x", DataType::Uint8, &INPUT)];
        self
    }

    pub fn op(&mut self, op: &str, inputs: &[&str]) -> String {
        self.op_with(op, inputs, &[])
    }

    /// `op` may start with a domain and a colon. A list of one is a plain integer, except `axes`.
    pub fn op_with(&mut self, op: &str, inputs: &[&str], attributes: &[(&str, &[i64])]) -> String {
        let (domain, op) = op.split_once(':').unwrap_or(("", op));
        let attribute = |&(name, values): &(&str, &[i64])| {
            let named = pb::AttributeProto { name: name.into(), ..Default::default() };
            match *values {
                [i] if name != "axes" => {
                    pb::AttributeProto { i, r#type: AttributeType::Int as i32, ..named }
                }
                _ => pb::AttributeProto {
                    ints: values.into(),
                    r#type: AttributeType::Ints as i32,
                    ..named
                },
            }
        };
        let name = format!("{}{}", op.to_lowercase(), self.graph.node.len());
        self.graph.node.push(pb::NodeProto {
            name: name.clone(),
            domain: domain.into(),
            op_type: op.into(),
            input: inputs.iter().map(|&input| input.into()).collect(),
            output: vec![name.clone()],
            attribute: attributes.iter().map(attribute).collect(),
            ..Default::default()
        });
        name
    }

    pub fn constant(&mut self, kind: DataType, dims: &[i64], raw_data: Vec<u8>) -> String {
        let name = format!("constant{}", self.graph.initializer.len());
        let dims = dims.into();
        let data_type = kind as i32;
        let tensor =
            pb::TensorProto { name: name.clone(), dims, data_type, raw_data, ..Default::default() };
        self.graph.initializer.push(tensor);
        name
    }

    pub fn floats(&mut self, dims: &[i64], values: &[f32]) -> String {
        self.constant(DataType::Float, dims, bytemuck::cast_slice(values).into())
    }

    pub fn list(&mut self, values: &[i64]) -> String {
        self.constant(DataType::Int64, &[values.len() as i64], bytemuck::cast_slice(values).into())
    }

    pub fn uniform(&mut self, dims: &[i64], range: std::ops::Range<f32>) -> String {
        let draws =
            (0..dims.iter().product()).map(|_: i64| self.random.random_range(range.clone()));
        let values: Vec<_> = draws.collect();
        self.floats(dims, &values)
    }

    /// A square convolution that keeps the image's size and, roughly, its variance.
    pub fn conv(&mut self, x: &str, [inputs, outputs]: [i64; 2], side: i64, groups: i64) -> String {
        let limit = (3.0 / (inputs / groups * side * side) as f32).sqrt();
        let weights = self.uniform(&[outputs, inputs / groups, side, side], -limit..limit);
        let bias = self.uniform(&[outputs], -0.2..0.4);
        self.op_with(
            "Conv",
            &[x, &weights, &bias],
            &[("pads", &[side / 2; 4]), ("group", &[groups])],
        )
    }

    /// Writes `net.onnx`, and `x.npy` with samples from -1 to 1.
    pub fn save(mut self, output: &str) -> Sandbox {
        let sandbox = Sandbox::new();
        let shape = [[8].as_slice(), &INPUT.map(|size| size as u64)].concat();
        let draws =
            (0..shape.iter().product()).map(|_: u64| self.random.random_range(-1.0..1.0f32));
        sandbox.write("x.npy", npy(&shape, &draws.collect::<Vec<_>>()));
        self.graph.output = vec![pb::ValueInfoProto { name: output.into(), ..Default::default() }];
        let opset = |(domain, version): (&str, i64)| pb::OperatorSetIdProto {
            domain: domain.into(),
            version,
        };
        let opset_import = [("", 17), ("com.microsoft", 1)].map(opset).into();
        let model = pb::ModelProto {
            ir_version: 8,
            opset_import,
            graph: Some(self.graph),
            ..Default::default()
        };
        sandbox.write("net.onnx", model.encode_to_vec());
        sandbox
    }
}

fn port(name: &str, kind: DataType, dims: &[i64]) -> pb::ValueInfoProto {
    let size = |&size| tensor_shape_proto::Dimension {
        value: Some(tensor_shape_proto::dimension::Value::DimValue(size)),
        ..Default::default()
    };
    let shape = Some(pb::TensorShapeProto { dim: dims.iter().map(size).collect() });
    let value =
        Some(type_proto::Value::TensorType(type_proto::Tensor { elem_type: kind as i32, shape }));
    let kind = pb::TypeProto { value, ..Default::default() };
    pb::ValueInfoProto { name: name.into(), r#type: Some(kind), ..Default::default() }
}
