//! A second program for a chip that already holds a model's weights and its state.
//!
//! A language model takes its prompt by one program and its later tokens by another, and nothing is
//! written anew between them. So the second is compiled with the first's weights and state pinned,
//! and is refused unless they then lie just where they did.

use super::data::DataChunk;
use super::single_chip::Artifacts;
use super::{Compiled, Form, compile_pinned};
use crate::frontend::Model;
use crate::options::Options;
use crate::spatial::spec::{LayerPins, MappingSpec, SegmentPin};
use pimc_base::{Event, Result, unsupported};
use pimc_bundle::Readout;
use pimc_target::Chip;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

impl Compiled {
    /// Compiles `model`, which is this one's in other shapes, for the same crossbars and state.
    pub(crate) fn companion(&self, model: &Model, chip: &Chip, options: &Options) -> Result<Self> {
        let pins = |part: &Artifacts| LayerPins::of_residents(&part.mapping, &part.network);
        let mut spec = MappingSpec::parse(options.mapping.as_deref())?;
        spec.layers = LayerPins::default();
        spec.segments.clear();
        match &self.form {
            Form::Whole(whole) => spec.layers = pins(&whole.artifacts),
            Form::InSegments(all) => {
                let entries = all.starts.iter().zip(&all.manifest.segments).zip(&all.parts);
                spec.segments.extend(entries.map(|((start, entry), part)| SegmentPin {
                    from: start.clone(),
                    chip: Some(entry.chip),
                    layers: pins(&part.artifacts),
                }));
            }
        }
        let cores = self.first().target.core_count();
        let chip = &if chip.cores().is_some() { chip.clone() } else { chip.with_cores(cores)? };
        let chips = self.report().pipeline.as_ref().map_or(1, |pipeline| pipeline.chips);
        // What there is to say of the chip and the mapping has been said.
        let monitor = options.monitor.filtered(|event| !matches!(event, Event::Notice(_)));
        let options = &Options { chips, monitor, ..options.clone() };
        let mut second = compile_pinned(model, chip, options, &spec)?;
        let mut own = second.parts_mut();
        if own.len() != self.parts().len() {
            unsupported!("the weights would not stay on their chips");
        }
        for (first, second) in self.parts().into_iter().zip(&mut own) {
            require_same_places(first, second)?;
            share_readouts(first, second);
        }
        second.price_given_activity(model, &options.monitor)?;
        Ok(second)
    }

    /// Refuses a [companion](Self::companion) whose weights or state have other values. They are
    /// rounded for each program, from the same ranges.
    pub(crate) fn require_same_values(&self, second: &Self) -> Result<()> {
        for (first, second) in self.parts().into_iter().zip(second.parts()) {
            let formats = |part: &Artifacts| {
                Vec::from_iter(part.manifest.state.iter().map(|state| state.quantization))
            };
            if formats(first) != formats(second) {
                unsupported!("the state would be rounded in another way");
            }
            let pairs = Vec::from_iter(matrices(first).zip(matrices(second)));
            pairs.into_par_iter().try_for_each(|(own, other)| {
                if encoded(first, own)? != encoded(second, other)? {
                    unsupported!("the weights would be rounded in another way");
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}

fn require_same_places(first: &Artifacts, second: &Artifacts) -> Result<()> {
    // Matrices follow the constants in the file, so their offsets differ by as much as those do.
    let groups = |part: &Artifacts| {
        let start = first_offset(part);
        let cores = part.manifest.groups.iter().enumerate();
        let all = cores.flat_map(|(core, groups)| groups.iter().map(move |group| (core, group)));
        Vec::from_iter(all.map(|(core, own)| (core, own.rows, own.cols, own.offset - start)))
    };
    if groups(first) != groups(second) {
        unsupported!("the weights would not stay in their crossbars");
    }
    let [own, other] = [first, second].map(|part| {
        let states = part.manifest.state.iter();
        Vec::from_iter(states.map(|state| (&state.pair.input, &state.strides, &state.regions)))
    });
    if own != other {
        unsupported!("the state would not stay where it lies in the scratchpads");
    }
    Ok(())
}

/// The converters are the same hardware, so they keep the ranges that were fitted for the first.
/// Its activity holds too, since both see the same tokens.
fn share_readouts(first: &Artifacts, second: &mut Artifacts) {
    let [from, to] = [first, second].map(first_offset);
    let fitted =
        FxHashMap::from_iter(first.manifest.readouts.iter().map(|own| (own.offset - from, own)));
    for readout in &mut second.manifest.readouts {
        if let Some(&own) = fitted.get(&(readout.offset - to)) {
            *readout = Readout { offset: readout.offset, ..own.clone() };
        }
    }
}

fn first_offset(part: &Artifacts) -> u64 {
    part.manifest.groups.iter().flatten().map(|group| group.offset).min().unwrap_or(0)
}

fn matrices(part: &Artifacts) -> impl Iterator<Item = &DataChunk> {
    part.data.chunks.iter().filter(|chunk| matches!(chunk, DataChunk::Matrix(_)))
}

fn encoded(part: &Artifacts, matrix: &DataChunk) -> Result<Vec<u8>> {
    matrix.encode(&part.network, &part.mapping, part.target.plain_core().cells())
}
