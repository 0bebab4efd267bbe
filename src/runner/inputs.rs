//! Whether samples suit the integers in which a bundle takes its inputs.

use super::Runner;
use pimc_base::fidelity::{Snr, is_fill};
use pimc_base::strided::offsets;
use pimc_base::tensor::Arrays;
use pimc_base::{Error, Result};
use pimc_bundle::{Manifest, Port, Quantization};
use std::path::Path;

/// Saturation that leaves an input a better signal-to-noise ratio than this is not worth a notice.
const UNNOTICED_DB: f64 = 30.0;

/// What one input port does to the samples.
struct Entry<'a> {
    port: &'a Port,
    quantization: Quantization,
    /// One, unless each has a range of its own.
    channels: Vec<Channel>,
    saturated: Snr,
    rounded: Snr,
}

struct Channel {
    /// The values at which it saturates.
    limits: [f32; 2],
    /// The least and the greatest value given.
    given: [f32; 2],
}

impl Runner {
    /// Refuses samples of which a calibrated bundle's ports leave less than `min_snr_db`, and gives
    /// notices of lesser losses. A quantized model saturates where the bundle does, so that is no fault.
    pub fn check_ranges(
        &self,
        path: &Path,
        samples: &[Arrays],
        min_snr_db: f64,
    ) -> Result<Vec<String>> {
        let ports = self.chip.parts().into_iter().flat_map(|part| &part.inputs);
        let mut entries =
            Vec::from_iter(ports.filter_map(|port| Entry::new(port, self.manifest())));
        if entries.is_empty() {
            return Ok(Vec::new());
        }
        for sample in samples {
            // What the host makes of a state is known only once the steps have run.
            let mut inputs = self.first_state(Some(sample));
            inputs.extend(sample.clone());
            let known = self.prepare(&inputs)?;
            for entry in &mut entries {
                known
                    .get(&entry.port.name)
                    .into_iter()
                    .for_each(|array| entry.add(&array.to_f32()));
            }
        }
        entries.retain(|entry| entry.rounded.db().is_some());
        let is_below = |snr: &Snr, floor: f64| snr.db().is_some_and(|db| db < floor);
        // A faint input beside others may be meant to be so.
        let is_all_lost = entries.iter().all(|entry| is_below(&entry.rounded, min_snr_db));
        let is_calibrated = !self.manifest().calibration.is_empty();
        let mut notices = Vec::new();
        for entry in &entries {
            let finding = format!("{}: {entry}", path.display());
            if is_calibrated && (is_all_lost || is_below(&entry.saturated, min_snr_db)) {
                return Err(Error::Check(format!(
                    "{finding}; scale the samples as those of --calibrate were, or compile again \
                     with samples like these (--min-snr lowers the floor of {min_snr_db} dB)"
                )));
            }
            if is_below(&entry.saturated, UNNOTICED_DB) || is_below(&entry.rounded, min_snr_db) {
                notices.push(finding);
            }
        }
        Ok(notices)
    }
}

impl<'a> Entry<'a> {
    fn new(port: &'a Port, manifest: &Manifest) -> Option<Self> {
        let quantization @ Quantization { bits, scale, zero_point } = port.quantization?;
        let limit = 1i64 << (bits - 1);
        let [a, b] = [-limit, limit - 1].map(|end| (end - i64::from(zero_point)) as f32 * scale);
        let own = manifest.input_limits.get(&port.name).filter(|limits| !limits.is_empty());
        let limits = own.cloned().unwrap_or_else(|| vec![[a.min(b), a.max(b)]]);
        let channel = |limits| Channel { limits, given: [f32::INFINITY, f32::NEG_INFINITY] };
        Some(Self {
            port,
            quantization,
            channels: limits.into_iter().map(channel).collect(),
            saturated: Snr::default(),
            rounded: Snr::default(),
        })
    }

    /// A mask's fills are meant to saturate.
    fn add(&mut self, values: &[f32]) {
        let step = self.quantization.scale;
        let is_fill = is_fill(values);
        let is_uneven = self.channels.len() > 1;
        let counted = |&(_, &value): &(usize, &f32)| value.is_finite() && !is_fill(value);
        let port = self.port;
        for (offset, &value) in offsets(&port.shape, &port.strides).zip(values).filter(counted) {
            let index = offset % self.channels.len();
            let channel = &mut self.channels[index];
            channel.given = [channel.given[0].min(value), channel.given[1].max(value)];
            let saturated = value.max(channel.limits[0]).min(channel.limits[1]);
            // Channels have ranges of their own because the small ones matter as much as the large.
            let weighed = |value| if is_uneven { channel.share(value) } else { value };
            self.saturated.add(weighed(saturated), weighed(value));
            self.rounded.add(weighed((saturated / step).round_ties_even() * step), weighed(value));
        }
    }
}

impl Channel {
    /// The distance from the middle of the limits, as a share of theirs from each other.
    fn share(&self, value: f32) -> f32 {
        let [min, max] = self.limits;
        (value - min.midpoint(max)) / (max - min)
    }

    fn furthest_share(&self) -> f32 {
        self.share(self.given[1]).max(-self.share(self.given[0]))
    }
}

impl std::fmt::Display for Entry<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let channels = self.channels.iter().enumerate();
        let worst = channels.max_by(|a, b| a.1.furthest_share().total_cmp(&b.1.furthest_share()));
        let Some((index, Channel { given: [least, most], limits: [min, max] })) = worst else {
            return Ok(());
        };
        if self.channels.len() > 1 {
            write!(f, "channel {index} of ")?;
        }
        write!(
            f,
            "{} runs from {least:.3e} to {most:.3e}, but the bundle takes it from {min:.3e} to \
             {max:.3e} in {} bits, which leaves it a signal-to-noise ratio of {:.1} dB",
            self.port.name,
            self.quantization.bits,
            self.rounded.db().unwrap_or_default()
        )
    }
}
