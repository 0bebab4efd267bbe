//! How a physical chip drives and reads each matrix. Its converters are calibrated by executing
//! the bundle, so that they meet the sums of the real split into crossbars.

use super::Compiled;
use crate::Result;
use crate::bundle::{Manifest, Numerics, Readout, Writer};
use crate::chip::AdcRange;
use crate::sim::Simulator;
use std::collections::BTreeMap;

impl Compiled {
    /// Completes the manifest of a bundle whose other files have been written.
    pub(super) fn write_readouts(&self, writer: &Writer) -> Result<()> {
        let is_integer = self.manifest.numerics == Numerics::Int8;
        let Some(device) = self.chip.device().filter(|_| is_integer) else { return Ok(()) };
        let mut manifest = Manifest { readouts: self.readouts()?, ..self.manifest.clone() };
        writer.replace_manifest(&manifest)?;
        if device.adc_range.and_then(AdcRange::share).is_none() && !self.model.samples.is_empty() {
            manifest.readouts = Simulator::open(writer.draft())?.calibrate(&self.model.samples)?;
            writer.replace_manifest(&manifest)?;
        }
        Ok(())
    }

    fn readouts(&self) -> Result<Vec<Readout>> {
        let mut by_offset = BTreeMap::new();
        let written = self.manifest.groups.iter().flatten();
        for (planned, group) in self.program.plan.groups.iter().flatten().zip(written) {
            let convolution = self.mapping.residents[planned.resident].weights(&self.network)?;
            // Padding reads the zero point, which is the lowest integer if no input is negative.
            let signed_inputs = convolution.linear.padding != i8::MIN;
            let readout = Readout { offset: group.offset, signed_inputs, ..Readout::default() };
            by_offset.insert(group.offset, readout);
        }
        Ok(by_offset.into_values().collect())
    }
}
