//! What a manifest's state and resident constants must agree with.

use super::{Verdict, element_bytes, elements, fits, span};
use crate::{Context, Decoding, Kept, Manifest, Pair, Programs, Region, Resident};
use pimc_target::CoreId;

pub fn pair(Pair { input, grows, .. }: &Pair, manifest: &Manifest) -> Verdict {
    let shape = manifest
        .model_inputs
        .get(input)
        .ok_or(format!("the state {input} is no input of the model"))?;
    require!(
        grows.is_none_or(|growth| growth.axis < shape.len()),
        "the state {input} grows along an axis that it lacks"
    );
    let mut kept = manifest.state.iter().filter(|state| state.pair.input == *input);
    require!(
        kept.all(|state| state.shape == *shape),
        "the state {input} has not the shape of that input"
    );
    Ok(())
}

pub fn context(Context { input, shape, .. }: &Context, manifest: &Manifest) -> Verdict {
    require!(
        manifest.model_inputs.get(input) == Some(shape),
        "the context {input} is no input of the model, or has not its shape"
    );
    Ok(())
}

pub(super) fn decoding(decoding: &Decoding, manifest: &Manifest) -> Verdict {
    for (name, role) in &decoding.inputs {
        let shape = manifest.model_inputs.get(name);
        let shape =
            shape.ok_or(format!("decoding names {name}, which is no input of the model"))?;
        require!(
            role.mask().is_none_or(|mask| mask.axis < shape.len()),
            "the mask {name} has its places along an axis that it lacks"
        );
    }
    let is_counter = |name: &String| manifest.model_inputs.get(name).is_some_and(|own| *own == [1]);
    require!(decoding.counter.iter().all(is_counter), "the counter is no input of one element");
    Ok(())
}

pub(super) fn scratchpad_regions(
    manifest: &Manifest,
    programs: &Programs,
    data_bytes: u64,
) -> Verdict {
    let resident = &manifest.resident;
    require!(
        resident.is_empty() || manifest.kept().next().is_some(),
        "only a bundle with state may keep constants resident"
    );
    let kept = manifest.kept().flat_map(|kept| kept.regions);
    let mut regions = Vec::from_iter(kept.chain(resident.iter().map(|one| &one.region)));
    regions.iter().try_for_each(|each| region(each, manifest, programs))?;
    regions.sort_by_key(|region| (region.core, region.address));
    let are_apart =
        regions.is_sorted_by(|a, b| a.core < b.core || a.address + a.bytes <= b.address);
    require!(are_apart, "two regions of a scratchpad overlap");
    for each in manifest.kept() {
        fills_regions(each, manifest).map_err(|cause| format!("state {}: {cause}", each.input))?;
    }
    for Resident { region, offset } in resident {
        let cells = region.bytes / manifest.element_bytes();
        require!(
            fits(*offset, cells, manifest.weight_bytes(), data_bytes),
            "a resident constant ends past the {data_bytes} bytes of data.bin"
        );
    }
    Ok(())
}

fn region(
    &Region { core, address, bytes }: &Region,
    manifest: &Manifest,
    programs: &Programs,
) -> Verdict {
    let local_bytes = || programs.target.core(CoreId::new(core)).local_bytes();
    let is_inside =
        core < programs.cores.len() && bytes > 0 && fits(address, bytes, 1, local_bytes());
    require!(is_inside, "a region of core {core} is empty, or not inside its scratchpad");
    let is_aligned =
        [address, bytes].iter().all(|each| each.is_multiple_of(manifest.element_bytes()));
    require!(is_aligned, "a region of core {core} is misaligned");
    Ok(())
}

fn fills_regions(state: Kept, manifest: &Manifest) -> Verdict {
    let width = element_bytes(state.quantization, manifest)?;
    let count = elements(state.shape)? as u64;
    let bytes = state.regions.iter().fold(0, |sum, region| region.bytes.saturating_add(sum));
    require!(
        bytes == count * width,
        "its regions have {bytes} bytes, and its shape takes {}",
        count * width
    );
    require!(span(state.shape, state.strides)? == count, "its strides do not fill its regions");
    Ok(())
}
