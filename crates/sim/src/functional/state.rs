//! State and resident constants: what is in the scratchpads before the first sample, and what the last one leaves there.

use super::Fallible;
use super::core::CoreState;
use super::memory::{Cell, Memory};
use super::tensors::{self, Element, Observed};
use pimc_base::strided::offsets;
use pimc_bundle::{Kept, Manifest, MappedBundle, Region};
use std::borrow::Cow;
use std::ops::Range;

/// The values of each input that a manifest keeps. One that has none starts as zeros.
pub type Start<'a> = [Option<Cow<'a, [f32]>>];

pub fn install(bundle: &MappedBundle, start: &Start, cores: &mut [CoreState]) -> Fallible {
    for one in &bundle.manifest.resident {
        write(cores, &one.region, &mut &bundle.data[one.offset as usize..])?;
    }
    for (state, values) in bundle.manifest.kept().zip(start) {
        let (element, size) = element_of(state, &bundle.manifest);
        let mut stored = vec![0; state.shape.iter().product::<usize>() * size];
        for (index, at) in offsets(state.shape, state.strides).enumerate() {
            element.encode(
                values.as_ref().map_or(0.0, |all| all[index]),
                &mut stored[at * size..][..size],
            );
        }
        let mut rest = &stored[..];
        state.regions.iter().try_for_each(|region| write(cores, region, &mut rest))?;
    }
    Ok(())
}

pub fn collect(state: Kept, manifest: &Manifest, cores: &[CoreState]) -> Fallible<Observed> {
    let (element, size) = element_of(state, manifest);
    let mut stored = Vec::new();
    for region in state.regions {
        let scratchpad = &cores[region.core].scratchpad;
        stored.extend_from_slice(scratchpad.read(cells(scratchpad, region)?)?);
    }
    let values =
        offsets(state.shape, state.strides).map(|at| element.decode(&stored[at * size..][..size]));
    Ok(tensors::observed(state.shape.into(), values.collect(), element))
}

/// Takes what the region holds off the front of `source`.
fn write(cores: &mut [CoreState], region: &Region, source: &mut &[u8]) -> Fallible {
    let scratchpad = &mut cores[region.core].scratchpad;
    let room = scratchpad.write(cells(scratchpad, region)?);
    let own = source.split_off(..room.len()).ok_or("a region is larger than what it holds")?;
    room.copy_from_slice(own);
    Ok(())
}

fn cells(scratchpad: &Memory, region: &Region) -> Fallible<Range<usize>> {
    scratchpad.locate(region.address as i64, region.bytes as i64)
}

/// With the bytes that hold one here.
fn element_of(state: Kept, manifest: &Manifest) -> (Element, usize) {
    let element = Element::new(manifest, state.quantization);
    (element, element.cells() * Cell::of(manifest).stored)
}
