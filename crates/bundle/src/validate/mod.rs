//! What a bundle's files must agree on, so that later code can index and allocate by them.

use crate::{DebugInfo, Group, Manifest, Numerics, Port, Probe, Programs, Quantization};
use pimc_base::limits::MAX_TENSOR_ELEMENTS;
use pimc_target::isa::Unit;
use pimc_target::{CoreId, Target};
use std::collections::BTreeMap;
use std::path::{Component, Path};

/// The error says what is wrong. The caller adds the name of the file.
type Verdict<T = ()> = Result<T, String>;

macro_rules! require {
    ($condition:expr, $($cause:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($cause)+));
        }
    };
}

// After the macro, which it uses.
mod state;

pub use state::{context, pair};

/// The target, holding weights of the manifest's width.
pub fn target(manifest: &Manifest, target: &Target) -> Verdict<Target> {
    let Manifest { bits, numerics, columns_per_weight, .. } = *manifest;
    require!((1..=32).contains(&bits), "bits is {bits}, but must be from 1 to 32");
    require!(
        numerics == Numerics::Ideal || (2..=8).contains(&bits),
        "bits is {bits}, but int8 needs 2 to 8"
    );
    let mut pinned = manifest.pinned_bits.iter().flat_map(|own| own.layers.values());
    require!(pinned.all(|bits| (2..=8).contains(bits)), "pinned_bits must be from 2 to 8");
    let chip = target.chip();
    let is_physical = chip.device().is_some();
    require!(
        is_physical || chip.cell_bits() == bits,
        "bits differs from cell_precision in chip.json"
    );
    let target = target.for_weight_bits(bits).map_err(|cause| cause.to_string())?;
    let needed = target.plain_core().cells().columns_per_weight();
    require!(
        columns_per_weight.unwrap_or(1) == needed,
        "columns_per_weight differs from the {needed} that a weight takes in chip.json"
    );
    Ok(target)
}

/// All of a manifest that has programs beside it, and a `data.bin` of `data_bytes`.
pub fn manifest(manifest: &Manifest, programs: &Programs, data_bytes: u64) -> Verdict {
    let global_bytes = manifest.global_bytes;
    let present = programs.target.global_limit().unwrap_or(u64::MAX);
    require!(global_bytes <= present, "{global_bytes} bytes of global memory exceed the chip's");
    require!(manifest.segments.is_empty(), "it lists segments, but the folder has programs");
    model(manifest)?;
    for each in manifest.inputs.iter().chain(&manifest.outputs) {
        port(each, manifest).map_err(|cause| format!("port {}: {cause}", each.name))?;
    }
    constants(manifest, data_bytes)?;
    state::scratchpad_regions(manifest, programs, data_bytes)?;
    groups(manifest, programs, data_bytes)?;
    readouts(manifest, programs)?;
    for &(core, index) in manifest.range_checks.iter().flat_map(|check| &check.sites) {
        let site = programs.cores.get(core as usize).and_then(|code| code.get(index as usize));
        require!(
            site.is_some_and(|instruction| instruction.op.unit() == Unit::Vector),
            "a range check names instruction {index} of core {core}, which is no vector instruction"
        );
    }
    Ok(())
}

/// What a manifest says of the model, apart from the chip.
pub fn model(manifest: &Manifest) -> Verdict {
    for (name, shape) in &manifest.model_inputs {
        // An input may be empty, as a cache is before the first token.
        let bound = Vec::from_iter(shape.iter().map(|&size| size.max(1)));
        elements(&bound).map_err(|cause| format!("input {name}: {cause}"))?;
    }
    manifest.pairs().try_for_each(|each| pair(each, manifest))?;
    manifest.context.iter().try_for_each(|each| context(each, manifest))?;
    manifest.decoding.iter().try_for_each(|each| state::decoding(each, manifest))?;
    [&manifest.host.before, &manifest.host.after]
        .into_iter()
        .flatten()
        .try_for_each(|name| inside(name))
}

/// A name in a manifest must not lead out of its folder.
pub fn inside(name: &str) -> Verdict {
    let parts: Vec<_> = Path::new(name).components().collect();
    require!(matches!(parts[..], [Component::Normal(_)]), "{name} is outside the bundle");
    Ok(())
}

pub fn debug_info(debug: &DebugInfo) -> Verdict {
    let is_layer = |layer: u32| (layer as usize) < debug.layers.len();
    for (core, spans) in debug.spans.iter().enumerate() {
        require!(spans.is_sorted_by_key(|span| span.0), "core {core}'s spans are out of order");
        require!(spans.iter().all(|span| is_layer(span.1)), "core {core} names an unknown layer");
    }
    for tensor in &debug.tensors {
        require!(is_layer(tensor.layer), "tensor {} names an unknown layer", tensor.name);
        probe(tensor).map_err(|cause| format!("tensor {}: {cause}", tensor.name))?;
    }
    Ok(())
}

fn port(port: &Port, manifest: &Manifest) -> Verdict {
    let width = element_bytes(port.quantization, manifest)?;
    require!(port.address.is_multiple_of(manifest.element_bytes()), "its address is misaligned");
    let span = span(&port.shape, &port.strides)?;
    require!(fits(port.address, span, width, manifest.global_bytes), "it ends past global_bytes");
    Ok(())
}

/// The bytes of an element of a port or a state.
fn element_bytes(quantized: Option<Quantization>, manifest: &Manifest) -> Verdict<u64> {
    match manifest.numerics {
        Numerics::Ideal => Ok(manifest.element_bytes()),
        Numerics::Int8 => quantization(quantized.ok_or("int8 needs its quantization")?),
    }
}

fn constants(manifest: &Manifest, data_bytes: u64) -> Verdict {
    for (index, constant) in manifest.constants.iter().enumerate() {
        let (stored, loaded) = match (manifest.numerics, constant.bits) {
            (Numerics::Ideal, None) => (4, manifest.element_bytes()),
            (Numerics::Int8, Some(bits @ (8 | 16 | 32))) => {
                (u64::from(bits / 8), u64::from(bits / 8))
            }
            _ => return Err(format!("constant {index} has a width that its numerics lack")),
        };
        let aligned = constant.address.is_multiple_of(manifest.element_bytes());
        require!(aligned, "constant {index} has a misaligned address");
        require!(
            fits(constant.offset, constant.count, stored, data_bytes),
            "constant {index} ends past the {data_bytes} bytes of data.bin"
        );
        require!(
            fits(constant.address, constant.count, loaded, manifest.global_bytes),
            "constant {index} ends past global_bytes"
        );
    }
    Ok(())
}

fn groups(manifest: &Manifest, programs: &Programs, data_bytes: u64) -> Verdict {
    let weight_bytes = manifest.weight_bytes();
    let counted = manifest.groups.len() == programs.groups.len();
    require!(counted, "groups disagrees with core_cnt in config.json");
    for (core, (groups, declared)) in manifest.groups.iter().zip(&programs.groups).enumerate() {
        let hardware = programs.target.core(CoreId::new(core));
        let may_be_narrow = hardware.device().is_some() && manifest.numerics == Numerics::Int8;
        let is_narrow = |bits| may_be_narrow && (2..manifest.bits).contains(&bits);
        require!(
            groups.iter().all(|group| group.bits.is_none_or(is_narrow)),
            "a group of core {core} has `bits`, which is for int8 on a physical chip, from 2 to \
             below the manifest's"
        );
        let crossbars = groups.iter().map(|group| group.crossbars(hardware));
        require!(
            crossbars.eq(declared.iter().map(|group| group.crossbars)),
            "core {core}'s groups disagree with array_group_map in config.json"
        );
        for (index, group) in groups.iter().enumerate() {
            require!(
                (1..=hardware.cells().rows()).contains(&group.rows),
                "group {index} of core {core} is empty, or taller than a crossbar"
            );
            let weights = (group.rows as u64).saturating_mul(group.cols as u64);
            require!(
                fits(group.offset, weights, weight_bytes, data_bytes),
                "group {index} of core {core} ends past the {data_bytes} bytes of data.bin"
            );
            let aligned = group.offset.is_multiple_of(weight_bytes);
            require!(aligned, "group {index} of core {core} has a misaligned offset");
        }
    }
    Ok(())
}

fn readouts(manifest: &Manifest, programs: &Programs) -> Verdict {
    let ascend = manifest.readouts.is_sorted_by(|a, b| a.offset < b.offset);
    require!(ascend, "the offsets of readouts do not ascend");
    let chip = programs.target.chip();
    let groups = manifest.groups.iter().flatten();
    let narrow = BTreeMap::from_iter(groups.filter_map(|group| Some((group.offset, group.bits?))));
    let agrees = |group: &Group| narrow.get(&group.offset).copied() == group.bits;
    require!(manifest.groups.iter().flatten().all(agrees), "copies of a matrix differ in `bits`");
    for (index, readout) in manifest.readouts.iter().enumerate() {
        let bits = narrow.get(&readout.offset).copied().unwrap_or(manifest.bits);
        let slices = chip.device().map(|own| own.encoding.slices(bits, chip.cell_bits()) as usize);
        let are_shares = readout.activity.is_none_or(|activity| activity.checked().is_some());
        require!(are_shares, "readout {index} has an activity outside 0 to 1");
        for steps in readout.adc_steps.values() {
            require!(Some(steps.len()) == slices, "readout {index} is for other cells");
            let are_steps = steps.iter().all(|step| (1.0..=f32::MAX).contains(step));
            require!(are_steps, "readout {index} has a step below 1");
        }
    }
    Ok(())
}

fn probe(probe: &Probe) -> Verdict {
    probe.quantization.map(quantization).transpose()?;
    let inside = span(&probe.shape, &probe.strides)? <= elements(&probe.dims)? as u64;
    require!(inside, "its view ends past its dims");
    let [images, height, _, channels] = probe.dims.map(|size| size as u64);
    for piece in &probe.pieces {
        let [image, row, _, channel] = piece.origin.map(u64::from);
        let [rows, _, depth] = piece.extent.map(u64::from);
        let inside = image < images && row + rows <= height && channel + depth <= channels;
        require!(inside, "a piece lies outside it");
        elements(&piece.extent.map(|size| size as usize))?;
    }
    Ok(())
}

/// The bytes of an element.
fn quantization(Quantization { bits, scale, .. }: Quantization) -> Verdict<u64> {
    require!([8, 16, 32].contains(&bits), "an integer has 8, 16 or 32 bits, not {bits}");
    require!(scale.is_finite() && scale != 0.0, "its scale is {scale}");
    Ok(u64::from(bits / 8))
}

fn elements(shape: &[usize]) -> Verdict<usize> {
    let count = shape.iter().fold(1usize, |count, &size| count.saturating_mul(size));
    let allowed = (1..=MAX_TENSOR_ELEMENTS).contains(&count);
    require!(allowed, "shape {shape:?} is not of 1 to {MAX_TENSOR_ELEMENTS} elements");
    Ok(count)
}

/// The elements from a strided view's first to its last.
fn span(shape: &[usize], strides: &[usize]) -> Verdict<u64> {
    elements(shape)?;
    require!(shape.len() == strides.len(), "its shape and strides differ in length");
    let steps = shape.iter().zip(strides);
    let steps = steps.map(|(&size, &stride)| (size as u64 - 1).saturating_mul(stride as u64));
    Ok(steps.fold(1, u64::saturating_add))
}

/// Whether `count` elements of `width` bytes, from `start` on, end within `limit`.
fn fits(start: u64, count: u64, width: u64, limit: u64) -> bool {
    u128::from(start) + u128::from(count) * u128::from(width) <= u128::from(limit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_view_spans_from_its_first_element_to_its_last() {
        assert_eq!(span(&[2, 3], &[3, 1]), Ok(6));
        assert_eq!(span(&[2, 3], &[10, 2]), Ok(15));
        assert_eq!(span(&[2, 3], &[usize::MAX, 1]), Ok(u64::MAX));
        assert!(span(&[2, 0], &[1, 1]).is_err());
    }

    #[test]
    fn a_range_that_would_overflow_does_not_fit() {
        assert!(fits(8, 2, 4, 16));
        assert!(!fits(8, 3, 4, 16));
        assert!(!fits(8, u64::MAX, 2, u64::MAX));
    }
}
