//! Whether samples suit the integers in which a bundle takes its inputs.
//!
//! A bundle that was calibrated on images from 0 to 1 saturates on images from 0 to 255, and gives
//! wrong answers with no other sign. So each input is quantized here as its port would, and the
//! signal-to-noise ratio that remains is held to a floor.

use super::{PreparedSamples, Runner};
use pimc_base::fidelity::{Snr, is_fill};
use pimc_base::npy::ArraySource;
use pimc_base::strided::offsets;
use pimc_base::{Error, Result};
use pimc_bundle::{Manifest, Port, Quantization};

/// Saturation that leaves an input a better signal-to-noise ratio than this is not worth a notice.
const UNNOTICED_DB: f64 = 30.0;

impl Runner {
    /// Refuses samples of which a calibrated bundle's ports leave less than `min_snr_db`, and gives
    /// notices of lesser losses. A quantized model saturates where the bundle does, so that is no fault.
    pub fn check_ranges(
        &self,
        source: &ArraySource,
        samples: &PreparedSamples,
        min_snr_db: f64,
    ) -> Result<Vec<String>> {
        let losses = self.port_losses(samples)?;
        let is_below = |snr: &Snr, floor: f64| snr.db().is_some_and(|db| db < floor);
        // A faint input beside others may be meant to be so.
        let is_all_lost = losses.iter().all(|loss| is_below(&loss.rounded, min_snr_db));
        let is_calibrated = !self.manifest().calibration.is_empty();
        let mut notices = Vec::new();
        for loss in &losses {
            let finding = format!("{source}: {loss}");
            if is_calibrated && (is_all_lost || is_below(&loss.saturated, min_snr_db)) {
                return Err(Error::Check(format!(
                    "{finding}; scale the samples as those of --calibrate were, or compile again \
                     with samples like these (--min-snr lowers the floor of {min_snr_db} dB)"
                )));
            }
            if is_below(&loss.saturated, UNNOTICED_DB) || is_below(&loss.rounded, min_snr_db) {
                notices.push(finding);
            }
        }
        Ok(notices)
    }

    /// For each integer port to which the samples bring any signal.
    fn port_losses(&self, samples: &PreparedSamples) -> Result<Vec<PortLoss>> {
        let ports = self.chip.input_ports().into_iter();
        let mut losses =
            Vec::from_iter(ports.filter_map(|port| PortLoss::new(port, self.manifest())));
        if losses.is_empty() {
            return Ok(losses);
        }
        for sample in &samples.0 {
            // A step's state is known only once the steps before have run, so zeros stand for it.
            let mut with_state = self.first_state(Some(sample));
            if self.host_reads_state {
                with_state.extend(sample.clone());
                self.run_host_before(&mut with_state)?;
            }
            for loss in &mut losses {
                let name = &loss.port.name;
                if let Some(array) = with_state.get(name).or(sample.get(name)) {
                    loss.add(&array.to_f32());
                }
            }
        }
        losses.retain(|loss| loss.rounded.db().is_some());
        Ok(losses)
    }
}

/// What one input port does to the samples.
struct PortLoss {
    port: Port,
    quantization: Quantization,
    /// One, unless each channel has a range of its own.
    channels: Vec<ChannelRange>,
    /// After saturation alone.
    saturated: Snr,
    /// After saturation and rounding.
    rounded: Snr,
}

struct ChannelRange {
    /// The values at which it saturates.
    limits: [f32; 2],
    /// The least and the greatest value given.
    given: [f32; 2],
}

impl PortLoss {
    /// `None` for a port that takes real numbers.
    fn new(port: Port, manifest: &Manifest) -> Option<Self> {
        let quantization @ Quantization { bits, scale, zero_point } = port.quantization?;
        let limit = 1i64 << (bits - 1);
        let [a, b] = [-limit, limit - 1].map(|end| (end - i64::from(zero_point)) as f32 * scale);
        let by_channel = manifest.input_limits.get(&port.name).filter(|limits| !limits.is_empty());
        let limits = by_channel.cloned().unwrap_or_else(|| vec![[a.min(b), a.max(b)]]);
        let channel = |limits| ChannelRange { limits, given: [f32::INFINITY, f32::NEG_INFINITY] };
        Some(Self {
            port,
            quantization,
            channels: limits.into_iter().map(channel).collect(),
            saturated: Snr::default(),
            rounded: Snr::default(),
        })
    }

    fn add(&mut self, values: &[f32]) {
        let step = self.quantization.scale;
        let is_fill = is_fill(values);
        let channels = self.channels.len();
        for (offset, &value) in offsets(&self.port.shape, &self.port.strides).zip(values) {
            // A mask's fills are meant to saturate.
            if !value.is_finite() || is_fill(value) {
                continue;
            }
            let channel = &mut self.channels[offset % channels];
            channel.given = [channel.given[0].min(value), channel.given[1].max(value)];
            let saturated = value.max(channel.limits[0]).min(channel.limits[1]);
            let rounded = (saturated / step).round_ties_even() * step;
            // Channels have ranges of their own because the small ones matter as much as the large.
            let weighed = |value| if channels > 1 { channel.normalized(value) } else { value };
            self.saturated.add(weighed(saturated), weighed(value));
            self.rounded.add(weighed(rounded), weighed(value));
        }
    }
}

impl ChannelRange {
    /// On a scale that has the limits at -0.5 and 0.5.
    fn normalized(&self, value: f32) -> f32 {
        let [min, max] = self.limits;
        (value - min.midpoint(max)) / (max - min)
    }

    /// How far from the middle the given values go, on that scale.
    fn reach(&self) -> f32 {
        self.normalized(self.given[1]).max(-self.normalized(self.given[0]))
    }
}

impl std::fmt::Display for PortLoss {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let channels = self.channels.iter().enumerate();
        let worst = channels.max_by(|a, b| a.1.reach().total_cmp(&b.1.reach()));
        let Some((index, ChannelRange { given: [least, most], limits: [min, max] })) = worst else {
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
