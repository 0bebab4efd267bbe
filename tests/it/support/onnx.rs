//! Small ONNX models, written as text.
//!
//! Statements are separated by `;` or a new line:
//!
//! ```text
//! x = input 1xNx8x8            a float input; `ids` makes an int64 one
//! w = w4x3x3x3                 a named constant
//! y,z = Split x [2,1] axis=1   a node, named after its first output
//! output y                     without this, the outputs are the results that nothing reads
//! opset 11                     17 by default
//! ```
//!
//! An argument is a name, `_` (left out), `w2x3` (seeded weights), `p4` (positive ones), `b2x3`
//! (seeded booleans), `1.5` (a float), `i2` (an integer), `[1,2]` (integers) or `f[1,2]` (floats).
//! An attribute is `axis=1`, `alpha=0.5`, `pads=[1,1]`, `scales=f[1,2]` or `mode=edge`.
//! An operator of another domain is `com.microsoft:Gelu`.

use super::Sandbox;
use prost::Message;
use rand::{RngExt, SeedableRng};
use tract_onnx::pb::attribute_proto::AttributeType;
use tract_onnx::pb::tensor_proto::DataType;
use tract_onnx::pb::tensor_shape_proto::{Dimension, dimension};
use tract_onnx::pb::{self, type_proto};

pub struct Net {
    pub graph: pb::GraphProto,
    pub opset: i64,
    pub functions: Vec<pb::FunctionProto>,
    random: rand_pcg::Pcg32,
}

impl Net {
    pub fn parse(text: &str) -> Self {
        let random = rand_pcg::Pcg32::seed_from_u64(0);
        let mut net = Self { graph: Default::default(), opset: 17, functions: vec![], random };
        for statement in text.split([';', '\n']) {
            net.statement(&statement.split_whitespace().collect::<Vec<_>>());
        }
        let pb::GraphProto { node: nodes, output, .. } = &mut net.graph;
        if output.is_empty() {
            let is_unread = |name: &&String| nodes.iter().all(|node| !node.input.contains(name));
            let results = nodes.iter().flat_map(|node| &node.output).filter(is_unread);
            output.extend(results.map(|name| port(name, DataType::Float, None)));
        }
        net
    }

    pub fn encode(&self) -> Vec<u8> {
        let model = pb::ModelProto {
            ir_version: 8,
            opset_import: vec![pb::OperatorSetIdProto { domain: "".into(), version: self.opset }],
            graph: Some(self.graph.clone()),
            functions: self.functions.clone(),
            ..Default::default()
        };
        model.encode_to_vec()
    }

    pub fn initializer(&mut self, name: &str) -> &mut pb::TensorProto {
        self.graph.initializer.iter_mut().find(|tensor| tensor.name == name).unwrap()
    }

    /// Gives a node a subgraph, which may read this graph's tensors.
    pub fn nest(&mut self, node: &str, name: &str, text: &str) {
        let node = self.graph.node.iter_mut().find(|own| own.name == node).unwrap();
        let g = Some(Self::parse(text).graph);
        let r#type = AttributeType::Graph as i32;
        node.attribute.push(pb::AttributeProto {
            name: name.into(),
            g,
            r#type,
            ..Default::default()
        });
    }

    /// Makes an initializer external, and gives its data.
    pub fn move_out(&mut self, name: &str, location: &str) -> Vec<u8> {
        let tensor = self.initializer(name);
        tensor.data_location = Some(pb::tensor_proto::DataLocation::External as i32);
        let entry = pb::StringStringEntryProto { key: "location".into(), value: location.into() };
        tensor.external_data = vec![entry];
        std::mem::take(&mut tensor.raw_data)
    }

    fn statement(&mut self, words: &[&str]) {
        match *words {
            [] => {}
            ["opset", version] => self.opset = version.parse().unwrap(),
            ["output", ref names @ ..] => {
                self.graph
                    .output
                    .extend(names.iter().map(|name| port(name, DataType::Float, None)));
            }
            [name, "=", "input", shape] => {
                self.graph.input.push(port(name, DataType::Float, Some(shape)));
            }
            [name, "=", "ids", shape] => {
                self.graph.input.push(port(name, DataType::Int64, Some(shape)))
            }
            [name, "=", word] => {
                let tensor = pb::TensorProto { name: name.into(), ..self.constant(word).unwrap() };
                self.graph.initializer.push(tensor);
            }
            [outputs, "=", op, ref rest @ ..] => {
                let output: Vec<_> = outputs.split(',').map(String::from).collect();
                let (domain, op) = op.split_once(':').unwrap_or(("", op));
                let arguments = rest.iter().filter(|word| !word.contains('='));
                let node = pb::NodeProto {
                    name: output[0].clone(),
                    op_type: op.into(),
                    domain: domain.into(),
                    input: arguments.map(|word| self.argument(word)).collect(),
                    attribute: rest
                        .iter()
                        .filter_map(|w| w.split_once('='))
                        .map(attribute)
                        .collect(),
                    output,
                    ..Default::default()
                };
                self.graph.node.push(node);
            }
            _ => panic!("cannot read {words:?}"),
        }
    }

    fn argument(&mut self, word: &str) -> String {
        let Some(tensor) = self.constant(word) else {
            return if word == "_" { String::new() } else { word.into() };
        };
        let name = format!("constant{}", self.graph.initializer.len());
        self.graph.initializer.push(pb::TensorProto { name: name.clone(), ..tensor });
        name
    }

    fn constant(&mut self, word: &str) -> Option<pb::TensorProto> {
        let tensor = |kind: DataType, dims, raw_data| {
            Some(pb::TensorProto { data_type: kind as i32, dims, raw_data, ..Default::default() })
        };
        let floats = |dims, all: Vec<f32>| {
            tensor(DataType::Float, dims, all.iter().flat_map(|v| v.to_le_bytes()).collect())
        };
        let ints = |dims, all: Vec<i64>| {
            tensor(DataType::Int64, dims, all.iter().flat_map(|v| v.to_le_bytes()).collect())
        };
        if let Ok(value) = word.parse() {
            return floats(vec![], vec![value]);
        } else if let Some(all) = list(word) {
            return ints(vec![all.len() as i64], all);
        }
        let (kind, rest) = word.split_at_checked(1)?;
        if let ("f", Some(all)) = (kind, list(rest)) {
            return floats(vec![all.len() as i64], all);
        }
        let dims: Vec<i64> =
            rest.split('x').map(|size| size.parse().ok()).collect::<Option<_>>()?;
        let reach = (3.0 / dims[1..].iter().product::<i64>() as f32).sqrt();
        let draws = (0..dims.iter().product()).map(|_: i64| self.random.random_range(-1.0..1.0f32));
        match kind {
            "i" => ints(vec![], dims),
            "w" => floats(dims, draws.map(|draw| draw * reach).collect()),
            "p" => floats(dims, draws.map(|draw| 1.0 + draw / 2.0).collect()),
            "b" => tensor(DataType::Bool, dims, draws.map(|draw| u8::from(draw > 0.0)).collect()),
            _ => None,
        }
    }
}

fn list<T: std::str::FromStr>(word: &str) -> Option<Vec<T>> {
    let items = word.strip_prefix('[')?.strip_suffix(']')?.split_terminator(',');
    items.map(|item| item.parse().ok()).collect()
}

fn attribute((name, value): (&str, &str)) -> pb::AttributeProto {
    let mut attribute = pb::AttributeProto { name: name.into(), ..Default::default() };
    let kind = if let Ok(int) = value.parse() {
        attribute.i = int;
        AttributeType::Int
    } else if let Ok(float) = value.parse() {
        attribute.f = float;
        AttributeType::Float
    } else if let Some(ints) = list(value) {
        attribute.ints = ints;
        AttributeType::Ints
    } else if let Some(floats) = value.strip_prefix('f').and_then(list) {
        attribute.floats = floats;
        AttributeType::Floats
    } else {
        attribute.s = value.into();
        AttributeType::String
    };
    pb::AttributeProto { r#type: kind as i32, ..attribute }
}

fn port(name: &str, kind: DataType, shape: Option<&str>) -> pb::ValueInfoProto {
    let dim = |size: &str| {
        let value = size
            .parse()
            .map_or(dimension::Value::DimParam(size.into()), dimension::Value::DimValue);
        Dimension { value: Some(value), ..Default::default() }
    };
    let shape =
        shape.map(|shape| pb::TensorShapeProto { dim: shape.split('x').map(dim).collect() });
    let value = type_proto::Value::TensorType(type_proto::Tensor { elem_type: kind as i32, shape });
    let r#type = Some(pb::TypeProto { value: Some(value), ..Default::default() });
    pb::ValueInfoProto { name: name.into(), r#type, ..Default::default() }
}

impl Sandbox {
    /// A sandbox that holds the model as m.onnx.
    pub fn with_model(net: &Net) -> Self {
        let sandbox = Self::new();
        sandbox.write("m.onnx", net.encode());
        sandbox
    }

    /// Compiles m.onnx into m.pimc with little effort, and these flags.
    pub fn compile_model(&self, flags: &str) -> super::Outcome {
        self.line(&format!("m.onnx --effort low {flags}"))
    }
}
