//! One node with the values of its inputs, from a line in the form that `cases.txt` describes.

use pimc_base::Result;
use pimc_base::tensor::DataType;
use pimc_onnx::interpreter::{self, Item};
use pimc_onnx::{AttributeProto, AttributeType, NodeExt, NodeProto, Onnx, Stored};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg32;
use std::str::FromStr;

#[derive(Debug, Clone)]
pub struct Case {
    pub line: String,
    pub opset: i64,
    pub node: NodeProto,
    /// `None` for one that is left out.
    pub inputs: Vec<Option<Item>>,
    /// Whether tract is a reference for it.
    pub is_for_tract: bool,
}

/// The cases of `cases.txt`, with the values that `seed` gives.
pub fn listed(seed: u64) -> impl Iterator<Item = Case> {
    let mut random = Pcg32::seed_from_u64(seed);
    let lines = include_str!("cases.txt").lines().filter(|line| !line.starts_with('#'));
    let each_operator = |line: &str| {
        let (operators, rest) = line.split_once(' ').unwrap_or((line, ""));
        Vec::from_iter(operators.split_terminator('|').map(|name| format!("{name} {rest}")))
    };
    lines.flat_map(each_operator).map(move |line| Case::parse(&line, &mut random))
}

impl Case {
    pub fn parse(line: &str, random: &mut Pcg32) -> Self {
        let mut words = line.split_whitespace();
        let mut node = NodeProto::new(words.next().unwrap(), &[], "y0");
        let mut inputs = Vec::new();
        let mut opset = 18;
        let mut is_for_tract = true;
        for word in words {
            match word.split_once('=') {
                Some(("opset", number)) => opset = number.parse().unwrap(),
                Some(("domain", name)) => node.domain = name.into(),
                Some(("outputs", count)) => {
                    node.output =
                        (0..count.parse().unwrap()).map(|n: u8| format!("y{n}")).collect();
                }
                Some((name, value)) => node = with_attribute(node, name, value),
                None if word == "no-tract" => is_for_tract = false,
                None if word == "_" => inputs.push(None),
                None if word.contains('+') => {
                    let list = word.split('+').map(|one| tensor(one, random)).collect();
                    inputs.push(Some(Item::Sequence(list)));
                }
                None => inputs.push(Some(Item::Tensor(tensor(word, random)))),
            }
        }
        Self { line: line.into(), opset, node, inputs, is_for_tract }
    }

    /// The node, with a name for each input that it has.
    pub fn connected_node(&self) -> NodeProto {
        let name = |(position, input): (usize, &Option<Item>)| match input {
            Some(_) => format!("x{position}"),
            None => String::new(),
        };
        NodeProto { input: self.inputs.iter().enumerate().map(name).collect(), ..self.node.clone() }
    }

    /// What our interpreter computes.
    pub fn run(&self) -> Result<Vec<Item>> {
        let model = Onnx {
            opset: self.opset,
            nodes: Vec::new(),
            constants: Default::default(),
            inputs: Vec::new(),
            fixed_inputs: Default::default(),
            outputs: Vec::new(),
            output_kinds: Default::default(),
            halves: Default::default(),
            maps: Default::default(),
        };
        let node = self.connected_node();
        interpreter::run_node(
            &model,
            &node,
            node.reads().zip(self.inputs.iter().flatten().cloned()),
        )
    }
}

fn numbers<T: FromStr<Err: std::fmt::Debug>>(text: &str, separator: char) -> Vec<T> {
    text.split_terminator(separator).map(|number| number.parse().unwrap()).collect()
}

fn with_attribute(mut node: NodeProto, name: &str, value: &str) -> NodeProto {
    if let Some(list) = value.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        let mut attribute = AttributeProto::default();
        let kind = if list.starts_with(char::is_alphabetic) {
            attribute.strings = list.split(',').map(Vec::from).collect();
            AttributeType::Strings
        } else if list.contains('.') {
            attribute.floats = numbers(list, ',');
            AttributeType::Floats
        } else {
            attribute.ints = numbers(list, ',');
            AttributeType::Ints
        };
        node.set(name, kind, attribute);
        node
    } else if let Ok(integer) = value.parse() {
        node.with_int(name, integer)
    } else if let Ok(float) = value.parse() {
        node.with_float(name, float)
    } else {
        node.with_text(name, value)
    }
}

fn tensor(word: &str, random: &mut Pcg32) -> Stored {
    let (letter, rest) = word.split_at(1);
    let (kind, range) = match letter {
        "f" => (DataType::F32, -2.0..2.0),
        "p" => (DataType::F32, 0.1..0.9),
        "i" => (DataType::I64, -9.0..9.0),
        "n" => (DataType::I32, 1.0..9.0),
        "u" => (DataType::U8, 0.0..256.0),
        "s" => (DataType::I8, -128.0..128.0),
        "b" => (DataType::Bool, 0.0..2.0),
        _ => panic!("{word:?} is no input"),
    };
    if let Some(scalar) = rest.strip_prefix(':') {
        return Stored::from_reals(kind, Vec::new(), [scalar.parse().unwrap()]);
    }
    if let Some((shape, list)) = rest.trim_end_matches(']').split_once('[') {
        let values: Vec<f64> = numbers(list, ',');
        let shape = if shape.is_empty() { vec![values.len()] } else { numbers(shape, 'x') };
        return Stored::from_reals(kind, shape, values);
    }
    let shape: Vec<usize> = numbers(rest, 'x');
    let values = (0..shape.iter().product()).map(|_: usize| {
        let value: f64 = random.random_range(range.clone());
        if kind.is_float() { value } else { value.floor() }
    });
    Stored::from_reals(kind, shape, values)
}
