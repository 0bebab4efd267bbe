//! How a physical chip drives and reads each matrix. Its converters are calibrated by executing
//! the bundle, so that they meet the sums of the real split into crossbars.

use super::single_chip::Artifacts;
use crate::pim::Plan;
use crate::spatial::{Mapping, Network};
use pimc_base::{Monitor, Result};
use pimc_bundle::{Manifest, Readout, Writer};
use pimc_sim::{Sample, Simulator};
use pimc_target::{AdcRange, Target};
use std::collections::BTreeMap;

impl Artifacts {
    pub(super) fn has_converters_to_fit(&self) -> bool {
        let Some(device) = self.target.plain_core().device() else { return false };
        let has_fixed_range = device.adc_range.and_then(AdcRange::share).is_some();
        !has_fixed_range && self.network.is_integer() && !self.model.samples.is_empty()
    }

    /// Completes the manifest of a bundle whose files have been written.
    pub(super) fn fit_converters(&self, writer: &Writer, monitor: &Monitor) -> Result<()> {
        if !self.has_converters_to_fit() {
            return Ok(());
        }
        let mut samples = Vec::from_iter(self.model.samples.iter().map(Sample::new));
        let chip = Simulator::open(&writer.draft())?.with_monitor(monitor.clone());
        let readouts = chip.calibrate(&mut samples)?;
        writer.replace_manifest(&Manifest { readouts, ..self.manifest.clone() })
    }
}

/// A readout for each matrix, with no ranges yet. Only integers on a physical chip have any.
pub fn readouts(
    manifest: &Manifest,
    network: &Network,
    mapping: &Mapping,
    plan: &Plan,
    target: &Target,
) -> Result<Vec<Readout>> {
    if target.plain_core().device().is_none() || !network.is_integer() {
        return Ok(Vec::new());
    }
    let mut by_offset = BTreeMap::new();
    for (planned, group) in plan.groups.iter().flatten().zip(manifest.groups.iter().flatten()) {
        let convolution = mapping.residents[planned.resident].weights(network)?;
        // Padding reads the zero point, which is the lowest integer if no input is negative.
        let signed_inputs = convolution.linear.padding != i8::MIN;
        let readout = Readout { offset: group.offset, signed_inputs, ..Readout::default() };
        by_offset.insert(group.offset, readout);
    }
    Ok(by_offset.into_values().collect())
}
