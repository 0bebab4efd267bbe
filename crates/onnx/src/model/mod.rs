//! An ONNX file as plain data: sorted nodes, constants that stay in the file, and concrete inputs.

mod external;
mod file;
mod fixed;
mod formula;
mod functions;
mod halves;
mod inputs;
mod maps;
mod node;
mod proto;
mod random;
mod sliding;
mod sort;
mod stored;
mod subgraphs;
mod write;

pub use external::{data_files, is_model};
pub use halves::Half;
pub use inputs::{no_rows, value_info};
pub use maps::Maps;
pub use node::{NodeExt, rounding};
use pimc_base::tensor::{DataType, FixedInput, Input};
use pimc_base::{Error, Result, invalid, too_large, unsupported, usage};
pub use proto::{AttributeProto, AttributeType, NodeProto, Subgraph};
pub use sliding::SLIDING_CACHE;
pub use sort::live_in_order;
pub use stored::Stored;
pub use subgraphs::{mark_locals, subgraphs_mut};
pub use write::{encode, write_filled};

use bytes::Bytes;
use pimc_base::error::Context;
use prost::Message;
use proto::{GraphProto, ModelProto, NamedTensor, PackedTensor, TensorProto, ValueInfoProto};
use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;
use std::path::Path;

/// What a file leaves open, and its reader must be told.
#[derive(Debug, Clone, Default)]
pub struct ReadOptions {
    /// Values for symbolic dimensions, by name.
    pub dims: BTreeMap<String, usize>,
    /// Whole shapes, by input name.
    pub input_shapes: BTreeMap<String, Vec<usize>>,
    /// Inputs that are this constant in all their elements.
    pub input_values: Vec<(String, f64)>,
    /// The seed with which to fill a model that is stored without its weights.
    pub random_weights: Option<u64>,
}

/// The versions of the standard operator set whose meaning pimc knows.
pub const OPSETS: RangeInclusive<i64> = 7..=29;

#[derive(Debug, Clone)]
pub struct Onnx {
    pub opset: i64,
    /// Named, in an order in which they can run, and without dead, `Constant` or function nodes.
    pub nodes: Vec<NodeProto>,
    pub constants: BTreeMap<String, Stored>,
    pub inputs: Vec<Input>,
    /// Inputs of the file that are among the constants here.
    pub fixed_inputs: BTreeMap<String, FixedInput>,
    pub outputs: Vec<String>,
    /// The element types that the file declares for its outputs.
    pub output_kinds: BTreeMap<String, DataType>,
    /// The inputs and constants that the file has in half precision.
    pub halves: BTreeMap<String, Half>,
    pub maps: Maps,
}

impl Onnx {
    pub fn read(path: &Path, options: &ReadOptions, notices: &mut Vec<String>) -> Result<Self> {
        let mut files = file::ExternalFiles::beside(path);
        let outcome = open(path, &mut files.maps).and_then(|model| {
            let (mut onnx, infos) = Self::parse(model, &mut files, options, notices)?;
            let values = fixed::values(&options.input_values, &infos)?;
            onnx.inputs = inputs::resolve(&infos, &onnx.used_names(), options, notices)?;
            onnx.fix_inputs(&values)?;
            Ok(onnx)
        });
        files.maps.require_unchanged().and(outcome)
    }

    /// A host's part, which has no external data and takes arrays of any shape.
    pub fn from_bytes(bytes: Bytes) -> Result<Self> {
        let model = file::decode(bytes)?;
        let mut files = file::ExternalFiles::beside(Path::new(""));
        let (mut onnx, infos) =
            Self::parse(model, &mut files, &ReadOptions::default(), &mut Vec::new())?;
        let input = |info: ValueInfoProto| {
            let kind = inputs::element_type(&info)?;
            Ok(Input { kind, name: info.name, shape: Vec::new(), symbols: Vec::new() })
        };
        onnx.inputs = infos.into_iter().map(input).collect::<Result<_>>()?;
        Ok(onnx)
    }

    pub fn used_names(&self) -> HashSet<&str> {
        used_names(&self.nodes, &self.outputs)
    }

    /// The model without its inputs, and those as the file describes them.
    fn parse(
        model: ModelProto,
        files: &mut file::ExternalFiles,
        options: &ReadOptions,
        notices: &mut Vec<String>,
    ) -> Result<(Self, Vec<ValueInfoProto>)> {
        let opset = opset(&model, notices)?;
        let mut graph = model.graph.unwrap_or_default();
        let outputs = output_names(&graph)?;
        let declared =
            |info: &ValueInfoProto| Some((info.name.clone(), inputs::element_type(info).ok()?));
        let output_kinds = graph.output.iter().filter_map(declared).collect();
        let halves = halves::declared(&graph);
        let stored = initializer_names(&graph)?;
        let mut infos = std::mem::take(&mut graph.input);
        // An input's initializer is only its default value.
        let is_fixed = |name: &String| options.input_values.iter().any(|(fixed, _)| fixed == name);
        infos.retain(|info| !stored.contains(&info.name) || is_fixed(&info.name));
        let names: HashSet<_> = infos.iter().map(|info| &*info.name).collect();
        if names.len() < infos.len() {
            invalid!("two inputs have the same name; rename one");
        }

        let inliner = functions::Inliner::of(&model.functions)?;
        let mut hoisting =
            subgraphs::Hoisting { inliner, files, constants: BTreeMap::new(), graphs: 0, depth: 0 };
        let mut nodes = hoisting.inliner.inline(std::mem::take(&mut graph.node))?;
        nodes.iter_mut().try_for_each(|node| hoisting.node(node))?;
        let is_given = |name: &str| {
            stored.contains(name) || names.contains(name) || hoisting.constants.contains_key(name)
        };
        let mut nodes = sort::live_in_order(nodes, outputs.iter().map(|name| &**name), is_given)?;
        hoisting.take_constants(&mut nodes)?;
        let mut constants = hoisting.constants;
        constants.extend(initializers(&graph, &nodes, files, options)?);
        let onnx = Self {
            opset,
            nodes,
            constants,
            inputs: Vec::new(),
            fixed_inputs: BTreeMap::new(),
            outputs,
            output_kinds,
            halves,
            maps: files.maps.clone(),
        };
        Ok((onnx, infos))
    }
}

fn used_names<'a>(nodes: &'a [NodeProto], outputs: &'a [String]) -> HashSet<&'a str> {
    nodes.iter().flat_map(NodeExt::reads).chain(outputs.iter().map(String::as_str)).collect()
}

fn output_names(graph: &GraphProto) -> Result<Vec<String>> {
    if graph.output.is_empty() {
        invalid!("the model has no outputs; export it again");
    }
    let mut seen = HashSet::new();
    Ok(graph
        .output
        .iter()
        .map(|info| info.name.clone())
        .filter(|n| seen.insert(n.clone()))
        .collect())
}

fn name_of(initializer: &Bytes) -> Result<String> {
    match NamedTensor::decode(initializer.clone()) {
        Ok(tensor) => Ok(tensor.name),
        Err(_) => invalid!("an initializer is damaged; download or export the model again"),
    }
}

fn sparse_names(graph: &GraphProto) -> impl Iterator<Item = &str> {
    graph.sparse_initializer.iter().filter_map(|sparse| Some(&*sparse.values.as_ref()?.name))
}

fn initializer_names(graph: &GraphProto) -> Result<HashSet<String>> {
    graph.initializer.iter().map(name_of).chain(sparse_names(graph).map(|n| Ok(n.into()))).collect()
}

fn open(path: &Path, maps: &mut Maps) -> Result<ModelProto> {
    if path.is_dir() {
        invalid!("this is a folder; name the .onnx file in it");
    }
    file::decode(file::map(path, maps).map_err(|cause| Error::Invalid(cause.to_string()))?)
}

fn opset(model: &ModelProto, notices: &mut Vec<String>) -> Result<i64> {
    let imports = model.functions.iter().flat_map(|function| &function.opset_import);
    let mut imports = model.opset_import.iter().chain(imports);
    let version = match imports.find(|import| matches!(&*import.domain, "" | "ai.onnx")) {
        Some(import) => import.version,
        // Only foreign operators, which are then refused by name.
        None if !model.opset_import.is_empty() => *OPSETS.end(),
        None => invalid!("the model names no operator set, so it is cut short; export it again"),
    };
    if version < *OPSETS.start() {
        unsupported!(
            "opset {version} is older than {}; upgrade the model with onnx.version_converter",
            OPSETS.start()
        );
    }
    if version > *OPSETS.end() {
        notices
            .push(format!("opset {version} is read as opset {}, the newest known", OPSETS.end()));
    }
    Ok(version)
}

/// Those that `nodes` or the outputs use. The others are never looked at.
fn initializers(
    graph: &GraphProto,
    nodes: &[NodeProto],
    files: &mut file::ExternalFiles,
    options: &ReadOptions,
) -> Result<BTreeMap<String, Stored>> {
    let outputs = output_names(graph)?;
    let used = used_names(nodes, &outputs);
    if let Some(name) = sparse_names(graph).find(|name| used.contains(name)) {
        unsupported!("initializer {name:?} is sparse; store it as a dense tensor");
    }
    let mut constants = BTreeMap::new();
    let mut left_out = Vec::new();
    for bytes in &graph.initializer {
        if !used.contains(&*name_of(bytes)?) {
            continue;
        }
        let (name, stored) = match packed(bytes) {
            Some(tensor) => {
                (tensor.name, Stored::from_bytes(tensor.data_type, &tensor.dims, tensor.raw_data))
            }
            None => {
                let Ok(tensor) = TensorProto::decode(bytes.clone()) else {
                    invalid!("an initializer is damaged; download or export the model again");
                };
                if file::entry(&tensor.external_data, "location") == Some(random::LOCATION) {
                    left_out.push(tensor);
                    continue;
                }
                (tensor.name.clone(), tensor_data(tensor, files))
            }
        };
        let stored = stored.at(|| format!("initializer {name:?}"))?;
        constants.insert(name, stored);
    }
    if !left_out.is_empty() {
        let Some(seed) = options.random_weights else {
            usage!(
                "the model is stored without its weights; pass --random-weights to fill them in"
            );
        };
        constants.extend(random_weights(left_out, nodes, seed)?);
    }
    Ok(constants)
}

/// The tensor with its data in `raw_data`, if that needs no copy.
fn packed(encoded: &Bytes) -> Option<PackedTensor> {
    let mut tensor = PackedTensor::decode(encoded.clone()).ok()?;
    if let ([floats], true) = (&*tensor.float_data, tensor.raw_data.is_empty()) {
        tensor.raw_data = floats.clone();
    }
    (!tensor.raw_data.is_empty()).then_some(tensor)
}

fn tensor_data(tensor: TensorProto, files: &mut file::ExternalFiles) -> Result<Stored> {
    if tensor.data_location != Some(tract_onnx::pb::tensor_proto::DataLocation::External as i32) {
        return Stored::from_proto(tensor);
    }
    let (_, wanted) = stored::declared_size(tensor.data_type, &tensor.dims)?;
    Stored::from_bytes(tensor.data_type, &tensor.dims, files.read(&tensor.external_data, wanted)?)
}

fn random_weights(
    tensors: Vec<TensorProto>,
    nodes: &[NodeProto],
    seed: u64,
) -> Result<Vec<(String, Stored)>> {
    let mut wanted = Vec::new();
    let mut total = 0usize;
    for TensorProto { name, data_type, dims, .. } in tensors {
        let place = || format!("initializer {name:?}");
        let (shape, _) = stored::declared_size(data_type, &dims).at(place)?;
        let kind = DataType::from_code(data_type.into())?;
        if !kind.is_float() {
            invalid!("{}: only float tensors can be left out and filled at random", place());
        }
        total = total.saturating_add(shape.iter().product());
        wanted.push((name, kind, shape));
    }
    if total > random::MAX_ELEMENTS {
        too_large!("{total} random weights are more than the limit of {}", random::MAX_ELEMENTS);
    }
    let readers = random::Readers::of(nodes);
    let fill = |(name, kind, shape): (String, _, _)| {
        let stored = readers.fill(&name, kind, shape, seed);
        (name, stored)
    };
    Ok(wanted.into_iter().map(fill).collect())
}

fn constant_node(node: &mut NodeProto, files: &mut file::ExternalFiles) -> Result<Stored> {
    node.attribute.retain(|attribute| !attribute.name.starts_with("__"));
    let Some(value) = node.attribute.pop() else { invalid!("it has no value") };
    if let Some(other) = node.attribute.first() {
        unsupported!("it has both {:?} and {:?}, and must have one value", other.name, value.name);
    }
    match (&*value.name, value.t) {
        ("value", Some(tensor)) => tensor_data(tensor, files),
        ("value_float", _) => Ok(Stored::from_floats(vec![], [value.f])),
        ("value_floats", _) => Ok(Stored::from_floats(vec![value.floats.len()], value.floats)),
        ("value_int", _) => Ok(Stored::from_ints(DataType::I64, vec![], [value.i])),
        ("value_ints", _) => Ok(Stored::from_list(&value.ints)),
        (other, _) => unsupported!("a constant given as {other:?} is not supported"),
    }
}
