//! The prices of what happens between segments: writing cells, and passing tensors to another chip.

use super::config::section;
use super::device::WriteConfig;
use super::{Chip, Costs, Time};

section!(ChipLinkConfig {
    bytes_per_ns: f64 = 6.4,
    latency_ns: f64 = 100.0,
    pj_per_bit: f64 = 10.0,
});

/// One sample's tensors, from one chip's global memory into the next one's.
pub struct Passage {
    latency_ns: f64,
    /// The link and the two ports work at once, so the slowest sets it.
    pub interval_ns: f64,
    pub energy_pj: f64,
}

impl Passage {
    /// Until the last of these samples has arrived.
    pub fn of_batch(&self, samples: usize) -> f64 {
        self.latency_ns + samples as f64 * self.interval_ns
    }
}

impl Chip {
    pub fn can_be_reprogrammed(&self) -> bool {
        self.device().is_some_and(|device| device.write.is_some())
    }

    /// The writes that a cell survives.
    pub fn endurance(&self) -> Option<f64> {
        self.device()?.write.as_ref()?.endurance
    }
}

impl Costs {
    /// Of one core, for this many rows of single crossbars.
    pub fn writing(&self, rows: usize) -> Time {
        Time::from_ns(self.write_config().map_or(0.0, |write| write.row_ns * rows as f64))
    }

    pub fn writing_pj(&self, cells: usize) -> f64 {
        self.write_config().map_or(0.0, |write| write.cell_pj * cells as f64)
    }

    pub fn between_chips(&self, bytes: u64) -> Passage {
        let link = self.config.chip_link.clone().unwrap_or_default();
        let ports = self.global_read(bytes).max(self.global_write(bytes));
        Passage {
            latency_ns: if bytes > 0 { link.latency_ns } else { 0.0 },
            interval_ns: ports.max(bytes as f64 / link.bytes_per_ns),
            energy_pj: 8.0 * bytes as f64 * link.pj_per_bit
                + self.global_read_pj(bytes)
                + self.global_write_pj(bytes),
        }
    }

    fn write_config(&self) -> Option<&WriteConfig> {
        self.matrix().device.as_ref()?.write.as_ref()
    }
}
