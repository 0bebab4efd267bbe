//! The mapping file: what `--mapping` pins, and what `--emit mapping` writes.
//!
//! The text is parsed once, into a [`MappingSpec`]. Its names mean nothing until they meet a network,
//! and a model in segments has several.
//!
//! - `pin` is what can be said of one layer, and whether that suits the layer.
//! - `selector` is a layer's name, or a pattern of names.
//! - `layers` gives each layer of a network its pin.
//! - `write` makes the file that pins a whole mapping.

mod layers;
mod pin;
mod selector;
mod write;

pub use layers::{LayerPins, ResolvedPins};
pub use pin::{Pin, PinnedUnfolding};
pub use selector::Selector;
pub use write::{MappedSegment, mapping_file, mapping_file_in_segments};

use pimc_base::{Error, Result, json};
use serde::Deserialize;
use serde_json::{Map, Value};
use std::collections::BTreeMap;
use std::fmt::Display;

const FORMAT_VERSION: u32 = 1;
const WEIGHT_BITS: &str = "weight_bits";

/// A mapping file. The default pins nothing.
#[derive(Debug, Default)]
pub struct MappingSpec {
    /// These hold in every segment.
    pub layers: LayerPins,
    /// By name or pattern. They change the model itself, and so are kept apart from the pins.
    pub weight_bits: BTreeMap<String, u8>,
    /// Empty unless the file pins the cuts.
    pub segments: Vec<SegmentPin>,
}

/// Where one segment starts, and what holds only there.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SegmentPin {
    pub from: SegmentStart,
    pub chip: Option<usize>,
    /// These replace the file's own entries of the same name.
    #[serde(default)]
    pub layers: LayerPins,
}

/// What a segment starts with.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(from = "String")]
pub enum SegmentStart {
    /// Its first layer, as a file names it.
    Layer(String),
    /// Whatever follows the layer that makes this tensor of the model.
    After(String),
}

impl From<String> for SegmentStart {
    fn from(layer: String) -> Self {
        Self::Layer(layer)
    }
}

impl SegmentStart {
    pub fn name(&self) -> &str {
        let (Self::Layer(name) | Self::After(name)) = self;
        name
    }
}

/// What is left of a file without its segments and widths.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    format_version: Option<u32>,
    layers: LayerPins,
}

impl MappingSpec {
    /// Checks all that can be checked without a model.
    pub fn parse(text: Option<&str>) -> Result<Self> {
        let Some(text) = text else { return Ok(Self::default()) };
        let mut file: Map<String, Value> = json::parse(text.as_bytes()).map_err(malformed)?;
        file.values_mut().for_each(json::make_whole);
        let mut segments = Vec::new();
        if let Some(listed) = file.remove("segments") {
            segments = parse_segments(listed)?;
            file.entry("layers").or_insert(Map::new().into());
        }
        let weight_bits = match file.get_mut("layers") {
            Some(Value::Object(entries)) => take_weight_bits(entries)?,
            _ => BTreeMap::new(),
        };
        let File { format_version, layers } = json::from_value(file.into()).map_err(malformed)?;
        if let Some(version) = format_version.filter(|&version| version != FORMAT_VERSION) {
            return Err(malformed(format!("format {version} is not known to this release")));
        }
        Ok(Self { layers, weight_bits, segments })
    }

    /// If the cuts fall between repeated blocks, the segments of the first two stages. The first
    /// may differ from the others in where its input comes from.
    pub fn before_repeats(&self) -> Option<usize> {
        let is_edge = |pin: &&SegmentPin| matches!(pin.from, SegmentStart::After(_));
        let second = self.segments.iter().filter(is_edge).nth(1)?;
        self.segments.iter().position(|pin| pin.from == second.from).map(|at| at + 1)
    }

    pub fn has_cuts(&self) -> bool {
        !self.segments.is_empty()
    }
}

/// The error for a pin that does not suit the layer, or the entry, of this name.
pub fn unsuitable(name: &str, why: &str) -> Error {
    Error::Usage(format!("the mapping of `{name}`: {why}"))
}

fn malformed(cause: impl Display) -> Error {
    Error::Invalid(format!("the mapping file: {cause}"))
}

fn parse_segments(listed: Value) -> Result<Vec<SegmentPin>> {
    let segments = listed.as_array().into_iter().flatten();
    let mut entries = segments.filter_map(|segment| segment["layers"].as_object()).flatten();
    if let Some((name, _)) = entries.find(|(_, pin)| pin.get(WEIGHT_BITS).is_some()) {
        let why = "`weight_bits` belongs in the file's own `layers`, not in a segment's";
        return Err(unsuitable(name, why));
    }
    let segments: Vec<SegmentPin> =
        json::from_value(listed).map_err(|cause| malformed(format!("segments: {cause}")))?;
    if segments.is_empty() {
        return Err(malformed("`segments` lists none"));
    }
    Ok(segments)
}

/// An entry that says nothing else goes too: it names a node of the model, which may be no layer.
fn take_weight_bits(entries: &mut Map<String, Value>) -> Result<BTreeMap<String, u8>> {
    let mut widths = BTreeMap::new();
    for (name, pin) in entries.iter_mut() {
        let Some(value) = pin.as_object_mut().and_then(|keys| keys.remove(WEIGHT_BITS)) else {
            continue;
        };
        let Some(bits @ 2..=8) = value.as_u64() else {
            let why = format!("`weight_bits` must be from 2 to 8, not {value}");
            return Err(unsuitable(name, &why));
        };
        widths.insert(name.clone(), bits as u8);
    }
    entries.retain(|name, pin| !widths.contains_key(name) || *pin != Value::Object(Map::new()));
    Ok(widths)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_falls_into_widths_pins_and_cuts() {
        let text = r#"{"layers": {"a": {"weight_bits": 4.0}, "b*": {"weight_bits": 2, "copies": 3}},
                       "segments": [{"from": "b1", "chip": 1, "layers": {"b1": {"shift": 2}}}]}"#;
        let spec = MappingSpec::parse(Some(text)).unwrap();
        assert_eq!(spec.weight_bits, [("a".into(), 4), ("b*".into(), 2)].into());
        let pins = |text: &str| serde_json::from_str::<LayerPins>(text).unwrap();
        assert_eq!(spec.layers, pins(r#"{"b*": {"copies": 3}}"#));
        let [segment] = &spec.segments[..] else { panic!("{spec:?}") };
        assert_eq!((segment.from.name(), segment.chip), ("b1", Some(1)));
        assert_eq!(segment.layers, pins(r#"{"b1": {"shift": 2}}"#));
    }

    #[test]
    fn an_error_names_its_key() {
        for (text, cause) in [
            ("{}", "missing field `layers`"),
            (r#"{"layers": {"a": {"copy": 2}}}"#, "layers.a.copy: unknown field"),
            (r#"{"segments": [{"from": "a", "layers": {"a": {"tile": 1}}}]}"#, "[0].layers.a.tile"),
            (r#"{"format_version": 2, "layers": {}}"#, "format 2 is not known"),
        ] {
            let error = MappingSpec::parse(Some(text)).unwrap_err().to_string();
            assert!(error.starts_with("the mapping file: ") && error.contains(cause), "{error}");
        }
    }
}
