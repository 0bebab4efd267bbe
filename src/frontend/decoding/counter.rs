//! Gives a model the count of its tokens, where it took that from the length of its cache.
//!
//! The count becomes one more state, which the host keeps. Importing the model with two lengths of
//! cache shows which shapes and constants follow the length. Then two things change.
//!
//! - A node whose shapes do not follow the length, but which reads a constant that does, uses a
//!   position: a row of a table, or rotary angles. The nodes that made that constant are repeated
//!   on the count. Causal masks and relative biases have a place for each entry, and stay as they are.
//! - A Softmax over the cache gets a mask for the empty places, if the model hides none itself.
//!
//! Nothing here proves the result right. The caller holds it to ordinary generation.

use crate::frontend::builder::Value;
use crate::frontend::import::{ImportOptions, ShapeSurvey, survey, unrolled};
use crate::frontend::state_names::StateNames;
use crate::tokens::Signature;
use pimc_base::Result;
use pimc_base::tensor::{DataType, Input};
use pimc_bundle::Roles;
use pimc_onnx::{NodeExt, NodeProto, Onnx, Stored, live_in_order};
use rustc_hash::{FxHashMap, FxHashSet};

const COUNT: &str = "pimc.past_tokens";
const NEXT_COUNT: &str = "pimc.present_tokens";
/// What is added to the score of an empty place.
const FILL: f32 = -1e9;
/// The place of the mask among the inputs of the Attention operator.
const ATTENTION_MASK: usize = 3;

/// The counter's input and output.
pub fn names() -> StateNames {
    StateNames { input: COUNT.into(), output: NEXT_COUNT.into() }
}

pub struct CounterOptions<'a> {
    pub signature: &'a Signature,
    pub roles: &'a Roles,
    pub settings: ImportOptions<'a>,
    /// Whether the empty places need a mask too.
    pub adds_mask: bool,
}

/// The model with a counter. `None` if its caches differ in length.
pub fn with_counter(onnx: &Onnx, options: CounterOptions) -> Result<Option<Onnx>> {
    let CounterOptions { signature, roles, settings, adds_mask } = options;
    let sizes = FxHashSet::from_iter(signature.caches().map(|cache| (cache.length, cache.by)));
    let [(length, by)] = Vec::from_iter(sizes)[..] else { return Ok(None) };
    // Some exporters treat a length of 1 as a special case.
    let other = if length == 2 { 3 } else { 2 };
    let resized = resized(onnx, signature, roles, other);
    let plain = unrolled(onnx, settings)?;
    let mut rewriter = CounterRewriter {
        surveys: [survey(&plain, settings)?, survey(&*unrolled(&resized, settings)?, settings)?],
        lengths: [length, other],
        by,
        length_dependent: FxHashMap::default(),
        counted: FxHashMap::default(),
        onnx: Onnx { nodes: Vec::new(), ..(*plain).clone() },
    };
    for node in &plain.nodes {
        rewriter.node(node, adds_mask);
    }
    rewriter.finish().map(Some)
}

/// With caches of this length, and masks to suit.
fn resized(onnx: &Onnx, signature: &Signature, roles: &Roles, length: usize) -> Onnx {
    let mut onnx = onnx.clone();
    for Input { name, shape, .. } in &mut onnx.inputs {
        let state = signature.states.iter().find(|state| state.input.name == *name);
        if let Some(growth) = state.and_then(|state| state.grows) {
            shape[growth.axis] = length;
        } else if let Some(mask) = roles.get(name).and_then(|role| role.mask()) {
            shape[mask.axis] = length + mask.new;
        }
    }
    onnx
}

struct CounterRewriter<'a> {
    /// With the length compiled for, and with another.
    surveys: [ShapeSurvey; 2],
    lengths: [usize; 2],
    /// The entries that a step adds.
    by: usize,
    /// The constants that are computed from a shape which follows the length, each with its node.
    length_dependent: FxHashMap<&'a str, &'a NodeProto>,
    /// For those that have been repeated on the count, the new name.
    counted: FxHashMap<&'a str, String>,
    onnx: Onnx,
}

impl<'a> CounterRewriter<'a> {
    fn node(&mut self, node: &'a NodeProto, adds_mask: bool) {
        let mut copy = node.clone();
        let has_steady_shapes = node.reads().chain(node.writes()).all(|name| self.is_steady(name));
        if node.writes().all(|name| self.surveys[0].constants.contains_key(name)) {
            if !has_steady_shapes
                || node.reads().any(|name| self.length_dependent.contains_key(name))
            {
                self.length_dependent.extend(node.writes().map(|name| (name, node)));
            }
        } else if has_steady_shapes {
            copy.input = node.input.iter().map(|name| self.counted(name)).collect();
        } else if adds_mask {
            self.hide_empty_places(&mut copy);
        }
        self.onnx.nodes.push(copy);
    }

    /// Whether the tensor has one shape with both lengths.
    fn is_steady(&self, name: &str) -> bool {
        self.surveys[0].shapes.get(name) == self.surveys[1].shapes.get(name)
    }

    /// A constant's values with the two lengths, if they differ.
    fn varying(&self, name: &str) -> Option<[Stored; 2]> {
        let [own, other] = self
            .surveys
            .each_ref()
            .map(|survey| survey.constants.get(name).and_then(Value::stored));
        let (own, other) = own.zip(other)?;
        (own.shape != other.shape || own.bytes != other.bytes).then_some([own, other])
    }

    /// The name of a tensor that has the value which `name` would have if the cache were as long as
    /// the count. Its nodes are added if need be.
    fn counted(&mut self, name: &'a str) -> String {
        if let Some(known) = self.counted.get(name) {
            return known.clone();
        }
        let Some(&maker) = self.length_dependent.get(name) else { return name.into() };
        let Some(values) = self.varying(name) else { return name.into() };
        let renamed = |name: &str| format!("{name}.counted");
        if maker.is("Shape") {
            self.count_shape(&renamed(name), values);
        } else if maker.is("Range") && self.is_steady(name) {
            // As a sum, it has a shape that is known at compile time.
            let offsets = self.add("Sub", &[name, &maker.input[0]], format!("{name}.offsets"));
            let start = self.counted(&maker.input[0]);
            self.add("Add", &[&start, &offsets], renamed(name));
        } else {
            let input = maker.input.iter().map(|name| self.counted(name)).collect();
            let output = maker.output.iter().map(|name| renamed(name)).collect();
            let name = renamed(&maker.name);
            self.onnx.nodes.push(NodeProto { name, input, output, ..maker.clone() });
        }
        self.counted.extend(maker.writes().map(|name| (name, renamed(name))));
        renamed(name)
    }

    /// Computes a Shape's result from the count. Each size is taken to be linear in the length, and
    /// the two surveys give two points of that line.
    fn count_shape(&mut self, name: &str, [own, other]: [Stored; 2]) {
        let [length, other_length] = self.lengths.map(|length| length as i64);
        let slope = |(own, other): (i64, i64)| (own - other) / (length - other_length);
        let slopes = Vec::from_iter(own.ints().zip(other.ints()).map(slope));
        let empty =
            Vec::from_iter(own.ints().zip(&slopes).map(|(own, slope)| own - slope * length));
        let slopes = self.constant(format!("{name}.slopes"), Stored::from_list(&slopes));
        let empty = self.constant(format!("{name}.empty"), Stored::from_list(&empty));
        let growth = self.add("Mul", &[COUNT, &slopes], format!("{name}.growth"));
        self.add("Add", &[&growth, &empty], name.into());
    }

    fn hide_empty_places(&mut self, node: &mut NodeProto) {
        let shapes = |name: &str| {
            let [own, other] =
                self.surveys.each_ref().map(|survey| survey.shapes.get(name).cloned());
            own.zip(other)
        };
        if node.is("Softmax")
            && let Some((own, other)) = shapes(&node.input[0])
            && let Some(axis) = own.iter().zip(&other).rposition(|(own, other)| own != other)
        {
            let shape = [&[own[axis]][..], &vec![1; own.len() - 1 - axis]].concat();
            let mask = self.mask(shape);
            node.input[0] =
                self.add("Add", &[&node.input[0], &mask], format!("{}.masked", node.name));
        } else if node.is("Attention")
            && node.input.get(ATTENTION_MASK).is_none_or(String::is_empty)
        {
            node.input.resize(node.input.len().max(ATTENTION_MASK + 1), String::new());
            node.input[ATTENTION_MASK] = self.mask(vec![1, self.lengths[0] + self.by]);
        }
    }

    /// A tensor to add to scores, with a fill at each place that is older than the count. One axis
    /// of `shape` has the places, and the others have size 1.
    fn mask(&mut self, shape: Vec<usize>) -> String {
        let name = format!("pimc.mask{shape:?}");
        let ages_name = format!("{name}.ages");
        if self.onnx.constants.contains_key(&ages_name) {
            return name;
        }
        let places = shape.iter().product::<usize>() as i64;
        // A model may attend only to the last entries, or to more than the cache, as to a sink.
        let oldest = (self.lengths[0] as i64).min(places - self.by as i64);
        let ages = Stored::from_ints(DataType::I64, shape, (0..places).map(|place| oldest - place));
        let ages = self.constant(ages_name, ages);
        let fill = self.constant(format!("{name}.fill"), Stored::from_floats(vec![], [FILL]));
        let zero = self.constant(format!("{name}.zero"), Stored::from_floats(vec![], [0.0]));
        let is_empty = self.add("Less", &[COUNT, &ages], format!("{name}.is_empty"));
        self.add("Where", &[&is_empty, &fill, &zero], name)
    }

    fn constant(&mut self, name: String, value: Stored) -> String {
        self.onnx.constants.insert(name.clone(), value);
        name
    }

    fn add(&mut self, op: &str, inputs: &[&str], output: String) -> String {
        self.onnx.nodes.push(NodeProto::new(op, inputs, &output));
        output
    }

    fn finish(mut self) -> Result<Onnx> {
        let by = self.constant(format!("{COUNT}.step"), Stored::from_list(&[self.by as i64]));
        let next = self.add("Add", &[COUNT, &by], NEXT_COUNT.into());
        let mut onnx = self.onnx;
        let name = COUNT.into();
        let kind = DataType::I64;
        onnx.inputs.push(Input { name, kind, shape: vec![1], symbols: vec![None] });
        onnx.outputs.push(next);
        let made: FxHashSet<_> =
            onnx.nodes.iter().flat_map(NodeExt::writes).map(String::from).collect();
        let outputs = onnx.outputs.iter().map(String::as_str);
        onnx.nodes = live_in_order(onnx.nodes, outputs, |name| !made.contains(name))?;
        Ok(onnx)
    }
}
