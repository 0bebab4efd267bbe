//! Which files make up a model, found without loading it.

use super::file::{ExternalFiles, entry};
use super::proto::{AttributeProto, NodeProto, StringStringEntryProto, TensorProto};
use super::{Maps, open, random};
use prost::Message;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// Of a `TensorProto`, only where its data lies.
#[derive(Clone, PartialEq, Message)]
struct Located {
    #[prost(message, repeated, tag = "13")]
    external_data: Vec<StringStringEntryProto>,
}

pub fn is_model(path: &Path) -> bool {
    open(path, &mut Maps::default()).is_ok()
}

/// Each location of external data that the model names, with the file that loading would read for
/// it, if there is one. A file that is no model names none.
pub fn data_files(path: &Path) -> Vec<(String, Option<PathBuf>)> {
    let Ok(model) = open(path, &mut Maps::default()) else { return Vec::new() };
    let graph = model.graph.unwrap_or_default();
    let mut locations = Locations::default();
    for tensor in graph.initializer.into_iter().flat_map(Located::decode) {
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
