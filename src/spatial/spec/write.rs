//! Writing the file that pins all of a mapping. It has a layer to a line, so that it is easy to edit.

use super::{FORMAT_VERSION, Pin, PinnedUnfolding};
use crate::spatial::{LayerId, Mapping, Network};
use pimc_bundle::PinnedBits;
use serde_json::json;

/// One segment of a model, as it was mapped.
pub struct MappedSegment<'a> {
    /// The name of its first layer.
    pub from: &'a str,
    pub chip: usize,
    pub network: &'a Network,
    pub mapping: &'a Mapping,
}

/// For a model on one chip.
pub fn mapping_file(mapping: &Mapping, network: &Network, widths: Option<&PinnedBits>) -> String {
    let layers = lines(network.layers.iter_enumerated().map(|(id, layer)| {
        let weight_bits = widths.and_then(|widths| widths.layers.get(&layer.name).copied());
        entry(4, &layer.name, &Pin { weight_bits, ..whole_pin(mapping, network, id) })
    }));
    format!("{{\n  \"format_version\": {FORMAT_VERSION},\n  \"layers\": {{\n{layers}\n  }}\n}}\n")
}

/// Pins the cuts, and all that lies between them.
pub fn mapping_file_in_segments(segments: &[MappedSegment], widths: Option<&PinnedBits>) -> String {
    let segments = lines(segments.iter().map(|&MappedSegment { from, chip, network, mapping }| {
        let mut ids = Vec::from_iter(network.ids());
        ids.sort_by_key(|&id| &network[id].name);
        let line = |id: LayerId| entry(6, &network[id].name, &whole_pin(mapping, network, id));
        let layers = lines(ids.into_iter().map(line));
        let from = json!(from);
        format!("    {{\"from\": {from}, \"chip\": {chip}, \"layers\": {{\n{layers}\n    }}}}")
    }));
    let layers = widths.map_or(String::new(), |widths| {
        let line = |(name, &bits): (&String, &u8)| {
            entry(4, name, &Pin { weight_bits: Some(bits), ..Pin::default() })
        };
        format!("  \"layers\": {{\n{}\n  }},\n", lines(widths.layers.iter().map(line)))
    });
    format!(
        "{{\n  \"format_version\": {FORMAT_VERSION},\n{layers}  \"segments\": [\n{segments}\n  ]\n}}\n"
    )
}

/// Leaves a policy nothing to choose.
pub(super) fn whole_pin(mapping: &Mapping, network: &Network, id: LayerId) -> Pin {
    let mut pin = Pin {
        tile: Some(mapping.layers[id].tile()),
        cores: Some(mapping.cores(id).to_vec()),
        ..Pin::default()
    };
    if let Some(resident) = mapping.resident(id) {
        pin.copies = Some(resident.copies);
        pin.unfolding = Some(resident.layout.unfolding.into());
        pin.shift = Some(resident.layout.shift);
        pin.in_core_copies = Some(resident.layout.in_core_copies);
        pin.slice = Some(resident.layout.slice);
    } else if network[id].is_depthwise() {
        pin.unfolding = Some(PinnedUnfolding::Vector);
    }
    pin
}

fn entry(indent: usize, name: &str, pin: &Pin) -> String {
    format!("{:indent$}{}: {}", "", json!(name), json!(pin))
}

fn lines(entries: impl Iterator<Item = String>) -> String {
    Vec::from_iter(entries).join(",\n")
}
