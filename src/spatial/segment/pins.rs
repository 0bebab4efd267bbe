//! The `segments` of a mapping file. The mapper reads the rest.

use super::{Cuts, Segment, Units, cuts};
use crate::spatial::{Entry, Network};
use pimc_base::{Error, Result, json};
use pimc_bundle::PinnedBits;
use serde::Deserialize;
use serde_json::{Map, Value};

type Layers = Map<String, Value>;

/// What a pattern that means layers with weights still says of the others.
const KEYS_OF_ANY_LAYER: [&str; 3] = ["tile", "cores", "stage"];

#[derive(Default, Clone)]
pub struct Pins {
    /// The file's other keys, if it has `segments`.
    rest: Option<Map<String, Value>>,
    segments: Vec<Pin>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Pin {
    /// Its first layer.
    from: String,
    chip: Option<usize>,
    /// These hold in this segment only, and replace the file's own entries of the same name.
    #[serde(default)]
    layers: Layers,
}

impl Pins {
    pub fn parse(text: Option<&str>) -> Result<Self> {
        let mut file: Map<String, Value> = json::parse(text.unwrap_or("{}").as_bytes())
            .map_err(|cause| Error::Invalid(format!("the mapping file: {cause}")))?;
        let Some(segments) = file.remove("segments") else { return Ok(Self::default()) };
        let segments: Vec<Pin> = json::from_value(segments)
            .map_err(|cause| Error::Invalid(format!("the mapping file: segments: {cause}")))?;
        if segments.is_empty() {
            return Err(Error::Invalid("the mapping file: `segments` lists none".into()));
        }
        file.entry("layers").or_insert(Layers::new().into());
        Ok(Self { rest: Some(file), segments })
    }

    pub fn has_cuts(&self) -> bool {
        !self.segments.is_empty()
    }

    /// The file's text without its `segments`.
    pub fn of_layers(&self, text: Option<&str>) -> Option<String> {
        let rest = self.rest.clone().map(|rest| Value::Object(rest).to_string());
        rest.or(text.map(str::to_owned))
    }

    /// The file for the mapper of the segment that starts at this unit.
    pub fn of_segment(&self, text: &str, units: &Units, start: usize, own: &Network) -> String {
        let mut file = object(text).unwrap_or_default();
        if let Some(Value::Object(layers)) = file.get_mut("layers") {
            layers.retain(|key, pin| narrow(key, pin, own, &units.network));
            let pins = self.segments.iter().filter(|pin| units.find(&pin.from) == Some(start));
            layers.extend(pins.flat_map(|pin| pin.layers.clone()));
        }
        Value::Object(file).to_string()
    }

    pub(super) fn cuts(&self, units: &Units, chips: usize) -> Result<Option<Cuts>> {
        let Some(first) = self.segments.first() else { return Ok(None) };
        let mut starts = Vec::new();
        for Pin { from, .. } in &self.segments {
            let wrong = |why: &str| Error::Usage(format!("the segment from `{from}`: {why}"));
            let start = units.find(from).filter(|&start| start < units.len());
            let start = start
                .ok_or_else(|| wrong("no layer has that name; `--emit mapping` lists them"))?;
            if starts.last().is_some_and(|&last| last >= start) {
                return Err(wrong("it must start after the segment before it"));
            }
            starts.push(start);
        }
        // The first segment need not be listed.
        let mut wishes = Vec::from_iter(self.segments.iter().map(|pin| pin.chip));
        if units.find(&first.from) != Some(0) {
            starts.insert(0, 0);
            wishes.insert(0, None);
        }
        let ends = starts.iter().skip(1).copied().chain([units.len()]);
        let runs = starts.iter().zip(ends).map(|(&start, end)| start..end).collect();
        let mut cuts = cuts::dealt_evenly(runs, chips);
        if wishes.iter().any(Option::is_some) {
            assign(&mut cuts, &wishes, chips).map_err(|(start, why)| {
                Error::Usage(format!("the segment from `{}`: {why}", units.name(start)))
            })?;
        }
        Ok(Some(cuts))
    }
}

/// A segment with no wish stays on the chip of the one before. An error has its first unit.
fn assign(cuts: &mut Cuts, wishes: &[Option<usize>], chips: usize) -> Result<(), (usize, String)> {
    let mut before = 0;
    for (Segment { units, chip }, wish) in cuts.iter_mut().zip(wishes) {
        *chip = wish.unwrap_or(before);
        if *chip < before || *chip > before + usize::from(units.start > 0) {
            return Err((units.start, "chips must count up from 0, and skip none".into()));
        } else if *chip >= chips {
            let last = wishes.iter().flatten().fold(*chip, |last, &wish| last.max(wish));
            return Err((
                units.start,
                format!("chip {last} needs --chips {}", last.saturating_add(1)),
            ));
        }
        before = *chip;
    }
    Ok(())
}

/// Leaves in an entry what it says of the layers of `own`. False if it means none of them.
fn narrow(key: &str, pin: &mut Value, own: &Network, whole: &Network) -> bool {
    let is_a_name = own.layers.iter().chain(&whole.layers).any(|layer| layer.name == key);
    let Ok(entry) = Entry::new(key, is_a_name) else { return false };
    let means_weights = |network: &Network| {
        network.layers.iter().any(|layer| layer.convolution().is_some() && entry.means(&layer.name))
    };
    if let Value::Object(keys) = pin
        && means_weights(whole)
        && !means_weights(own)
    {
        keys.retain(|key, _| KEYS_OF_ANY_LAYER.contains(&key.as_str()));
    }
    own.layers.iter().any(|layer| entry.means(&layer.name))
}

fn object(text: &str) -> Option<Map<String, Value>> {
    json::parse(text.as_bytes()).ok()
}

/// The file that pins the cuts and all that lies between them. `mappings` are the segments' own.
pub fn mapping_file(
    units: &Units,
    cuts: &[Segment],
    mappings: &[String],
    widths: Option<&PinnedBits>,
) -> String {
    let entry = |(segment, mapping): (&Segment, &String)| {
        let layers = object(mapping).and_then(|mut file| file.remove("layers"));
        let layers = layers.iter().filter_map(Value::as_object).flatten();
        let lines = layers.map(|(name, pin)| format!("      {}: {pin}", Value::from(&**name)));
        format!(
            "    {{\"from\": {}, \"chip\": {}, \"layers\": {{\n{}\n    }}}}",
            Value::from(units.name(segment.units.start)),
            segment.chip,
            Vec::from_iter(lines).join(",\n"),
        )
    };
    let entries = Vec::from_iter(cuts.iter().zip(mappings).map(entry)).join(",\n");
    let width = |(name, bits): (&String, &u8)| {
        format!("    {}: {{\"weight_bits\":{bits}}}", Value::from(&**name))
    };
    let layers = widths.map_or(String::new(), |widths| {
        let lines = Vec::from_iter(widths.layers.iter().map(width)).join(",\n");
        format!("  \"layers\": {{\n{lines}\n  }},\n")
    });
    format!("{{\n  \"format_version\": 1,\n{layers}  \"segments\": [\n{entries}\n  ]\n}}\n")
}
