//! Reading and making nodes.

use super::proto::{AttributeProto, AttributeType, NodeProto, Subgraph};
use super::subgraphs::captures;
use pimc_base::tensor::Rounding;
use pimc_base::{Error, Result};
use prost::Message;

/// Reads and makes [`NodeProto`]s. An attribute that the node lacks is `None`.
pub trait NodeExt: Sized {
    /// A standard node, named after its one output.
    fn new(op: &str, inputs: &[&str], output: &str) -> Self;
    /// Whether its domain is that of the standard operators.
    fn is_standard(&self) -> bool;
    /// Whether this is the standard operator `op`.
    fn is(&self, op: &str) -> bool;
    /// The inputs that are not left out, and what its subgraphs take from outside.
    fn reads(&self) -> impl Iterator<Item = &str>;
    /// The outputs that are not left out.
    fn writes(&self) -> impl Iterator<Item = &str>;
    /// How messages name the node.
    fn label(&self) -> String;
    /// Bytes that are equal for two nodes which have the same operator and attributes.
    fn fingerprint(&self) -> Vec<u8>;

    /// An attribute of any type.
    fn attribute(&self, name: &str) -> Option<&AttributeProto>;
    /// Adds an attribute, in place of any with that name.
    fn set(&mut self, name: &str, kind: AttributeType, value: AttributeProto);

    /// The graphs in its attributes.
    fn subgraphs(&self) -> impl Iterator<Item = &Subgraph>;

    /// A graph attribute that the node must have.
    fn subgraph(&self, name: &str) -> Result<&Subgraph> {
        let graph = self.attribute(name).and_then(|found| found.g.as_ref());
        graph.ok_or_else(|| Error::Invalid(format!("it has no {name}")))
    }

    /// An integer attribute.
    fn int(&self, name: &str) -> Option<i64> {
        self.attribute(name).map(|found| found.i)
    }

    /// Whether an integer attribute is there and is not 0.
    fn flag(&self, name: &str) -> bool {
        self.int(name).is_some_and(|value| value != 0)
    }

    /// A list of integers.
    fn ints(&self, name: &str) -> Option<&[i64]> {
        self.attribute(name).map(|found| &*found.ints)
    }

    /// A float attribute.
    fn float(&self, name: &str) -> Option<f64> {
        self.attribute(name).map(|found| found.f.into())
    }

    /// A list of floats.
    fn floats(&self, name: &str) -> Option<&[f32]> {
        self.attribute(name).map(|found| &*found.floats)
    }

    /// A string attribute.
    fn text(&self, name: &str) -> Option<&str> {
        self.attribute(name).map(|found| str::from_utf8(&found.s).unwrap_or("(not UTF-8)"))
    }

    /// A list of strings.
    fn texts(&self, name: &str) -> Option<Vec<&str>> {
        let all = self.attribute(name)?.strings.iter();
        Some(all.map(|text| str::from_utf8(text).unwrap_or("(not UTF-8)")).collect())
    }

    /// Sets an integer attribute.
    fn with_int(mut self, name: &str, i: i64) -> Self {
        self.set(name, AttributeType::Int, AttributeProto { i, ..Default::default() });
        self
    }

    /// Sets a list of integers.
    fn with_ints(mut self, name: &str, ints: Vec<i64>) -> Self {
        self.set(name, AttributeType::Ints, AttributeProto { ints, ..Default::default() });
        self
    }

    /// Sets a string attribute.
    fn with_text(mut self, name: &str, text: &str) -> Self {
        self.set(
            name,
            AttributeType::String,
            AttributeProto { s: text.into(), ..Default::default() },
        );
        self
    }

    /// Sets a float attribute.
    fn with_float(mut self, name: &str, f: f32) -> Self {
        self.set(name, AttributeType::Float, AttributeProto { f, ..Default::default() });
        self
    }
}

impl NodeExt for NodeProto {
    fn new(op: &str, inputs: &[&str], output: &str) -> Self {
        Self {
            name: output.into(),
            op_type: op.into(),
            input: inputs.iter().map(|&name| name.into()).collect(),
            output: vec![output.into()],
            ..Default::default()
        }
    }

    fn is_standard(&self) -> bool {
        matches!(&*self.domain, "" | "ai.onnx")
    }

    fn is(&self, op: &str) -> bool {
        self.op_type == op && self.is_standard()
    }

    fn reads(&self) -> impl Iterator<Item = &str> {
        let given = self.input.iter().map(String::as_str).filter(|name| !name.is_empty());
        given.chain(self.subgraphs().flat_map(captures))
    }

    fn subgraphs(&self) -> impl Iterator<Item = &Subgraph> {
        self.attribute.iter().filter_map(|attribute| attribute.g.as_ref())
    }

    fn writes(&self) -> impl Iterator<Item = &str> {
        self.output.iter().map(String::as_str).filter(|name| !name.is_empty())
    }

    fn label(&self) -> String {
        if self.is_standard() {
            format!("node {:?} ({})", self.name, self.op_type)
        } else {
            format!("node {:?} ({}:{})", self.name, self.domain, self.op_type)
        }
    }

    fn fingerprint(&self) -> Vec<u8> {
        let Self { op_type, domain, attribute, .. } = self.clone();
        Self { op_type, domain, attribute, ..Default::default() }.encode_to_vec()
    }

    fn attribute(&self, name: &str) -> Option<&AttributeProto> {
        self.attribute.iter().find(|attribute| attribute.name == name)
    }

    fn set(&mut self, name: &str, kind: AttributeType, value: AttributeProto) {
        self.attribute.retain(|attribute| attribute.name != name);
        self.attribute.push(AttributeProto { name: name.into(), r#type: kind as i32, ..value });
    }
}

/// How a Cast or a QuantizeLinear rounds to a small float.
pub fn rounding(node: &NodeProto) -> Rounding {
    let exponent = match node.text("round_mode") {
        Some("down") => f64::floor,
        // Halfway between two powers of two is 1.5 times the lower.
        Some("nearest") => |log: f64| (log.exp2() / 0.75).log2().floor(),
        _ => f64::ceil,
    };
    Rounding { saturates: node.int("saturate") != Some(0), exponent }
}
