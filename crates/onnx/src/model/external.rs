//! External data: the files beside a model that hold its weights.

use super::file::{identify, map, open};
use super::proto::{AttributeProto, NodeProto, StringStringEntryProto, TensorProto};
use super::{Maps, random};
use bytes::Bytes;
use pimc_base::relative_path::stays_in_folder;
use pimc_base::{Error, Result, invalid};
use prost::Message;
use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

/// Of a `TensorProto`, only where its data lies.
#[derive(Clone, PartialEq, Message)]
struct TensorLocation {
    #[prost(message, repeated, tag = "13")]
    external_data: Vec<StringStringEntryProto>,
}

/// Whether the file decodes as an ONNX model.
pub fn is_model(path: &Path) -> bool {
    open(path, &mut Maps::default()).is_ok()
}

/// Each location of external data that the model names, with the file that loading would read for
/// it, if there is one. A file that is no model names none.
pub fn data_files(path: &Path) -> Vec<(String, Option<PathBuf>)> {
    let Ok(model) = open(path, &mut Maps::default()) else { return Vec::new() };
    let graph = model.graph.unwrap_or_default();
    let mut locations = Locations::default();
    for tensor in graph.initializer.into_iter().flat_map(TensorLocation::decode) {
        locations.add(&tensor.external_data);
    }
    locations.add_nodes(&graph.node);
    for function in &model.functions {
        locations.add_nodes(&function.node);
        function.attribute_proto.iter().for_each(|default| locations.add_attribute(default));
    }
    let files = ExternalFiles::beside(path);
    let resolved = |location: String| {
        let file = files.resolve(&location).ok();
        (location, file)
    };
    locations.0.into_iter().map(resolved).collect()
}

#[derive(Default)]
struct Locations(BTreeSet<String>);

impl Locations {
    fn add(&mut self, entries: &[StringStringEntryProto]) {
        let location = entry(entries, "location").filter(|&name| name != random::LOCATION);
        self.0.extend(location.map(String::from));
    }

    fn add_nodes(&mut self, nodes: &[NodeProto]) {
        nodes.iter().flat_map(|node| &node.attribute).for_each(|own| self.add_attribute(own));
    }

    fn add_attribute(&mut self, attribute: &AttributeProto) {
        let initializers = attribute.g.iter().flat_map(|graph| &graph.initializer);
        for TensorProto { external_data, .. } in attribute.t.iter().chain(initializers) {
            self.add(external_data);
        }
        attribute.g.iter().for_each(|graph| self.add_nodes(&graph.node));
    }
}

/// The data files beside a model, each mapped once.
#[derive(Default)]
pub struct ExternalFiles {
    /// `None` for a model in memory.
    model: Option<PathBuf>,
    mapped: HashMap<String, Bytes>,
    pub maps: Maps,
}

impl ExternalFiles {
    pub fn beside(model: &Path) -> Self {
        Self { model: Some(model.into()), ..Self::default() }
    }

    /// The bytes that a tensor's `external_data` entries name. `wanted` is the length if they state
    /// none.
    pub fn read(&mut self, entries: &[StringStringEntryProto], wanted: usize) -> Result<Bytes> {
        let Some(location) = entry(entries, "location") else {
            invalid!("its external data has no location; export the model again")
        };
        let number = |key, default| match entry(entries, key) {
            None => Ok(default),
            Some(text) => text.parse::<usize>().map_err(|_| {
                Error::Invalid(format!("its external data's {key} {text:?} is not a number"))
            }),
        };
        let offset = number("offset", 0)?;
        let length = number("length", wanted)?;
        if !self.mapped.contains_key(location) {
            let bytes = self.open(location)?;
            self.mapped.insert(location.into(), bytes);
        }
        let file = &self.mapped[location];
        match offset.checked_add(length) {
            _ if file.starts_with(b"version https://git-lfs") => {
                invalid!("its external data file {location:?}: {}", identify(file))
            }
            Some(end) if end <= file.len() => Ok(file.slice(offset..end)),
            _ => invalid!(
                "its external data file {location:?} is too short: it has {} bytes, and {length} \
                 are needed from offset {offset}; download or export it again",
                file.len()
            ),
        }
    }

    fn open(&mut self, location: &str) -> Result<Bytes> {
        map(&self.resolve(location)?, &mut self.maps).map_err(|cause| unreadable(location, cause))
    }

    /// The file of a location, which must lie in the model's folder.
    pub fn resolve(&self, location: &str) -> Result<PathBuf> {
        let Some(model) = &self.model else {
            invalid!(
                "its data is in the file {location:?}, and a model in memory has no folder; give \
                 the model's path, or load it with its external data"
            )
        };
        let outside = || {
            Error::Invalid(format!(
                "its external data {location:?} is outside the model's folder; \
                 save the model with its data beside it"
            ))
        };
        let unreadable = |cause| unreadable(location, cause);
        if !stays_in_folder(location.as_ref()) {
            return Err(outside());
        }
        let folder = model.parent().filter(|folder| !folder.as_os_str().is_empty());
        let folder = folder.unwrap_or(Path::new(".")).canonicalize().map_err(unreadable)?;
        // In a Hugging Face cache the model and its data are both links into one other folder.
        let target = model.canonicalize().map_err(unreadable)?;
        let target_folder = target.parent().unwrap_or(&folder);
        let path = (folder.join(location).canonicalize())
            .or_else(|_| target_folder.join(location).canonicalize())
            .map_err(unreadable)?;
        if !path.starts_with(&folder) && path.parent() != Some(target_folder) {
            return Err(outside());
        }
        if !path.is_file() {
            invalid!("its external data {location:?} is not a regular file");
        }
        Ok(path)
    }
}

pub fn entry<'a>(entries: &'a [StringStringEntryProto], key: &str) -> Option<&'a str> {
    entries.iter().find(|entry| entry.key == key).map(|entry| &*entry.value)
}

fn unreadable(location: &str, cause: std::io::Error) -> Error {
    Error::Invalid(format!(
        "its external data file {location:?} is missing or unreadable ({cause}); \
         put it beside the model"
    ))
}
