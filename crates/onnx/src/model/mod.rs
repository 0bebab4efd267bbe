//! An ONNX file as plain data: sorted nodes, constants that stay in the file, and concrete inputs.
//!
//! | Step of [`Onnx::read`] | Files |
//! |---|---|
//! | Map the files, and decode the outer messages | `file`, `external`, `maps`, `truncation`, `proto` |
//! | Inline functions, normalise subgraphs, and sort the live nodes | `functions`, `subgraphs`, `order` |
//! | Find the constants, or make up those that the file leaves out | `constants`, `stored`, `random` |
//! | Give each input a shape, or a value | `inputs`, `formula`, `fixed_inputs` |
//!
//! `node` reads and makes nodes, `half_precision` and `sliding_cache` keep notes for the importer,
//! and `write` makes files.

mod constants;
mod external;
mod file;
mod fixed_inputs;
mod formula;
mod functions;
mod half_precision;
mod inputs;
mod maps;
mod node;
mod order;
mod proto;
mod random;
mod sliding_cache;
mod stored;
mod subgraphs;
#[cfg(unix)]
mod truncation;
mod write;

pub use external::{data_files, is_model};
pub use half_precision::Half;
pub use inputs::{no_rows, value_info};
pub use maps::{Maps, survive_truncated_files};
pub use node::{NodeExt, rounding};

pub use order::live_in_order;
pub use proto::{AttributeProto, AttributeType, NodeProto, Subgraph};
pub use sliding_cache::SLIDING_CACHE;
pub use stored::Stored;
pub use subgraphs::{mark_locals, subgraphs_mut};
pub use write::{encode, write_filled};

use bytes::Bytes;
use constants::{initializer_names, initializers};
use external::ExternalFiles;
use pimc_base::tensor::{DataType, FixedInput, Input};
use pimc_base::{Result, invalid, unsupported};
use proto::{GraphProto, ModelProto, ValueInfoProto};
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
    /// Whether every open size is 1 for now, since the caller will set the inputs' shapes itself.
    pub sizes_later: bool,
}

/// The versions of the standard operator set whose meaning pimc knows.
const OPSETS: RangeInclusive<i64> = 7..=29;

/// A model that has been read, in a normal form that spares its users most of ONNX's freedoms.
#[derive(Debug, Clone)]
pub struct Onnx {
    /// The version of the standard operator set.
    pub opset: i64,
    /// Named, in an order in which they can run, and without dead, `Constant` or function nodes.
    pub nodes: Vec<NodeProto>,
    /// The initializers and Constant nodes that are used, also those of subgraphs.
    pub constants: BTreeMap<String, Stored>,
    /// Those that must be given when the model runs.
    pub inputs: Vec<Input>,
    /// Inputs of the file that are among the constants here.
    pub fixed_inputs: BTreeMap<String, FixedInput>,
    /// In the file's order, each once.
    pub outputs: Vec<String>,
    /// The element types that the file declares for its outputs.
    pub output_kinds: BTreeMap<String, DataType>,
    /// The inputs and constants that the file has in half precision.
    pub halves: BTreeMap<String, Half>,
    /// The files that the constants lie in.
    pub maps: Maps,
}

impl Onnx {
    /// Reads the model at `path`. What it has to assume, such as a batch of 1, goes into `notices`.
    pub fn read(path: &Path, options: &ReadOptions, notices: &mut Vec<String>) -> Result<Self> {
        let mut files = ExternalFiles::beside(path);
        let outcome = file::open(path, &mut files.maps)
            .and_then(|model| Self::with_inputs(model, &mut files, options, notices));
        files.maps.require_unchanged().and(outcome)
    }

    /// The same for a model in memory, which can have no external data.
    pub fn decode(bytes: Bytes, options: &ReadOptions, notices: &mut Vec<String>) -> Result<Self> {
        Self::with_inputs(file::decode(bytes)?, &mut ExternalFiles::default(), options, notices)
    }

    fn with_inputs(
        model: ModelProto,
        files: &mut ExternalFiles,
        options: &ReadOptions,
        notices: &mut Vec<String>,
    ) -> Result<Self> {
        let (mut onnx, infos) = Self::parse(model, files, options, notices)?;
        let values = fixed_inputs::values(&options.input_values, &infos)?;
        onnx.inputs = inputs::resolve(&infos, &onnx.used_names(), options, notices)?;
        onnx.fix_inputs(&values)?;
        Ok(onnx)
    }

    /// A host's part, which has no external data and takes arrays of any shape.
    pub fn from_bytes(bytes: Bytes) -> Result<Self> {
        let model = file::decode(bytes)?;
        let mut files = ExternalFiles::default();
        let (mut onnx, infos) =
            Self::parse(model, &mut files, &ReadOptions::default(), &mut Vec::new())?;
        let input = |info: ValueInfoProto| {
            let kind = inputs::element_type(&info)?;
            Ok(Input { kind, name: info.name, shape: Vec::new(), symbols: Vec::new() })
        };
        onnx.inputs = infos.into_iter().map(input).collect::<Result<_>>()?;
        Ok(onnx)
    }

    /// The tensors that a node reads, or that are outputs.
    pub fn used_names(&self) -> HashSet<&str> {
        used_names(&self.nodes, &self.outputs)
    }

    /// After a change of its outputs or its nodes: puts the nodes in order, and leaves out those
    /// that are dead, with their constants and inputs.
    pub fn drop_unused(&mut self) -> Result<()> {
        let nodes = std::mem::take(&mut self.nodes);
        let is_given = |name: &str| {
            self.constants.contains_key(name) || self.inputs.iter().any(|input| input.name == name)
        };
        self.nodes = live_in_order(nodes, self.outputs.iter().map(String::as_str), is_given)?;
        let used = used_names(&self.nodes, &self.outputs);
        self.constants.retain(|name, _| used.contains(&**name));
        self.inputs.retain(|input| used.contains(&*input.name));
        Ok(())
    }

    /// The model with no `inputs` yet, and those as the file describes them.
    fn parse(
        model: ModelProto,
        files: &mut ExternalFiles,
        options: &ReadOptions,
        notices: &mut Vec<String>,
    ) -> Result<(Self, Vec<ValueInfoProto>)> {
        let opset = opset(&model, notices)?;
        let mut graph = model.graph.unwrap_or_default();
        let outputs = output_names(&graph)?;
        let declared =
            |info: &ValueInfoProto| Some((info.name.clone(), inputs::element_type(info).ok()?));
        let output_kinds = graph.output.iter().filter_map(declared).collect();
        let halves = half_precision::declared(&graph);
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
        let mut normalizer = subgraphs::Normalizer::new(inliner, files);
        let nodes = normalizer.nodes(std::mem::take(&mut graph.node))?;
        let is_given = |name: &str| {
            stored.contains(name) || names.contains(name) || normalizer.constants.contains_key(name)
        };
        let mut nodes = order::live_in_order(nodes, outputs.iter().map(|name| &**name), is_given)?;
        normalizer.take_constants(&mut nodes)?;
        let mut constants = normalizer.constants;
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
