//! The cuts that a mapping file's `segments` pin, and the pins that hold within each.

use super::{Cuts, FusedGraph, cuts};
use crate::spatial::Network;
use crate::spatial::spec::{LayerPins, MappingSpec};
use pimc_base::{Error, Result};

/// `None` if the file pins no cuts.
pub fn cuts(spec: &MappingSpec, fused: &FusedGraph, chips: usize) -> Result<Option<Cuts>> {
    if !spec.has_cuts() {
        return Ok(None);
    }
    let mut starts = Vec::new();
    let mut pinned_chips = Vec::new();
    for pin in &spec.segments {
        let Some(start) = fused.start_of(&pin.from).filter(|&start| start < fused.len()) else {
            return Err(wrong(
                pin.from.name(),
                "no layer has that name; `--emit mapping` lists them",
            ));
        };
        if starts.last().is_some_and(|&last| last >= start) {
            return Err(wrong(pin.from.name(), "it must start after the segment before it"));
        }
        starts.push(start);
        pinned_chips.push(pin.chip);
    }
    // The first segment need not be listed.
    if starts[0] != 0 {
        starts.insert(0, 0);
        pinned_chips.insert(0, None);
    }
    let ends = starts.iter().skip(1).copied().chain([fused.len()]);
    let runs = starts.iter().zip(ends).map(|(&start, end)| start..end).collect();
    let mut cuts = cuts::spread_over_chips(runs, chips);
    if pinned_chips.iter().any(Option::is_some) {
        move_to_chips(&mut cuts, &pinned_chips, chips, fused)?;
    }
    Ok(Some(cuts))
}

/// The pins of the segment that starts at this op. Its `network` is built only if there are any.
pub fn layer_pins(
    spec: &MappingSpec,
    fused: &FusedGraph,
    start: usize,
    network: impl FnOnce() -> Network,
) -> Result<LayerPins> {
    let mut pins = LayerPins::default();
    if !spec.layers.is_empty() {
        pins = spec.layers.narrowed_to(&network(), &fused.network)?;
    }
    if let Some(own) = spec.segments.iter().find(|pin| fused.start_of(&pin.from) == Some(start)) {
        pins.overlay(&own.layers);
    }
    Ok(pins)
}

/// A segment with no pinned chip stays on that of the one before.
fn move_to_chips(
    cuts: &mut Cuts,
    pinned: &[Option<usize>],
    chips: usize,
    fused: &FusedGraph,
) -> Result<()> {
    let mut before = 0;
    for (segment, own) in cuts.iter_mut().zip(pinned) {
        let from = fused.name(segment.ops.start);
        let chip = own.unwrap_or(before);
        let highest = if segment.ops.start == 0 { 0 } else { before + 1 };
        if !(before..=highest).contains(&chip) {
            return Err(wrong(from, "chips must count up from 0, and skip none"));
        }
        if chip >= chips {
            let last = pinned.iter().flatten().copied().fold(chip, usize::max);
            let needed = last.saturating_add(1);
            return Err(wrong(from, &format!("chip {last} needs --chips {needed}")));
        }
        segment.chip = chip;
        before = chip;
    }
    Ok(())
}

fn wrong(from: &str, why: &str) -> Error {
    Error::Usage(format!("the segment from `{from}`: {why}"))
}
