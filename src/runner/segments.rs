//! Running segments in turn, with only one of them in memory.

use pimc_base::tensor::Arrays;
use pimc_base::{Error, Result};
use pimc_bundle::{DebugInfo, Probe, Readout, Segments};
use pimc_sim::{Arithmetic, Device, Draw, Run, Sample, Simulator};

pub fn execute(bundle: &Segments, samples: &mut [Sample], run: Run) -> Result<()> {
    let mut first_layer = 0;
    in_turn(bundle, samples, |segment, chip, samples| {
        let layers = if run.probes.is_empty() { 0 } else { chip.debug_info()?.layers.len() as u32 };
        let own = first_layer..first_layer + layers;
        let probes = run.probes.iter().filter(|probe| own.contains(&probe.layer));
        let probes = Vec::from_iter(probes.cloned());
        first_layer = own.end;
        chip.execute(samples, Run { probes: &probes, draw: Draw { segment, ..run.draw }, ..run })
    })
}

/// For each segment, its readouts with converters fitted to what these samples bring it.
pub fn fit_converters(bundle: &Segments, samples: &[Arrays]) -> Result<Vec<Vec<Readout>>> {
    let mut samples = Vec::from_iter(samples.iter().map(Sample::new));
    let mut fitted = Vec::new();
    in_turn(bundle, &mut samples, |_, chip, samples| {
        chip.calibrate(samples).map(|readouts| fitted.push(readouts))
    })?;
    Ok(fitted)
}

fn in_turn(
    bundle: &Segments,
    samples: &mut [Sample],
    mut work: impl FnMut(usize, &Simulator, &mut [Sample]) -> Result<()>,
) -> Result<()> {
    for (index, part) in bundle.parts.iter().enumerate() {
        work(index, &Simulator::open(&part.dir)?, samples).map_err(|error| match error {
            Error::Check(cause) => Error::Check(format!("in {}: {cause}", part.entry.folder)),
            other => other,
        })?;
        // What has crossed its last cut is no result of the chip.
        let later = || bundle.parts[index + 1..].iter().flat_map(|part| &part.manifest.inputs);
        for port in &part.manifest.inputs {
            if later().all(|wanted| wanted.name != port.name) {
                let of_cuts =
                    samples.iter_mut().filter(|one| !one.from_host.contains_key(&port.name));
                of_cuts.for_each(|sample| _ = sample.made.ports.remove(&port.name));
            }
        }
    }
    Ok(())
}

/// With no spans, which only a segment's own programs give a meaning to.
pub fn debug_info(bundle: &Segments) -> Result<DebugInfo> {
    let mut whole = DebugInfo::default();
    for part in &bundle.parts {
        let DebugInfo { layers, tensors, .. } = DebugInfo::read(&part.dir)?.unwrap_or_default();
        let first_layer = whole.layers.len() as u32;
        let moved = |probe: Probe| Probe { layer: first_layer + probe.layer, ..probe };
        whole.tensors.extend(tensors.into_iter().map(moved));
        whole.layers.extend(layers);
    }
    Ok(whole)
}

/// Ranges count as calibrated only if those of every segment are.
pub fn arithmetic(
    bundle: &Segments,
    device: Option<&Device>,
    notices: &mut Vec<String>,
) -> Result<Option<Arithmetic>> {
    let mut each = Vec::new();
    let mut said = Vec::new();
    for part in &bundle.parts {
        each.extend(Simulator::open(&part.dir)?.arithmetic(device, &mut said)?);
    }
    notices.extend(std::collections::BTreeSet::from_iter(said));
    Ok(each.into_iter().min_by_key(Arithmetic::has_calibrated_ranges))
}
