//! Reads initializers and Constant nodes. Their data stays in the mapped file where it can.

use super::external::{ExternalFiles, entry};
use super::proto::{GraphProto, NamedTensor, NodeProto, PackedTensor, TensorProto};
use super::{ReadOptions, Stored, output_names, random, stored, used_names};
use bytes::Bytes;
use pimc_base::error::Context;
use pimc_base::tensor::DataType;
use pimc_base::{Result, invalid, unsupported, usage};
use prost::Message;
use std::collections::{BTreeMap, HashSet};

/// The initializers that `nodes` or the outputs use. The others are never looked at.
pub fn initializers(
    graph: &GraphProto,
    nodes: &[NodeProto],
    files: &mut ExternalFiles,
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
                if entry(&tensor.external_data, "location") == Some(random::LOCATION) {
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

pub fn initializer_names(graph: &GraphProto) -> Result<HashSet<String>> {
    graph.initializer.iter().map(name_of).chain(sparse_names(graph).map(|n| Ok(n.into()))).collect()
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

/// The tensor with its data in `raw_data`, if that needs no copy.
fn packed(encoded: &Bytes) -> Option<PackedTensor> {
    let mut tensor = PackedTensor::decode(encoded.clone()).ok()?;
    // A packed list of floats has the same bytes as raw data.
    if let [floats] = &*tensor.float_data
        && tensor.raw_data.is_empty()
    {
        tensor.raw_data = floats.clone();
    }
    (!tensor.raw_data.is_empty()).then_some(tensor)
}

pub fn tensor_data(tensor: TensorProto, files: &mut ExternalFiles) -> Result<Stored> {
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
    let readers = random::Readers::of(nodes);
    if total > random::MOST_DRAWN {
        return readers.fill_from_pools(wanted, seed);
    }
    let fill = |(name, kind, shape): (String, _, _)| {
        let stored = readers.fill(&name, kind, shape, seed);
        (name, stored)
    };
    Ok(wanted.into_iter().map(fill).collect())
}

pub fn constant_node(node: &mut NodeProto, files: &mut ExternalFiles) -> Result<Stored> {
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
