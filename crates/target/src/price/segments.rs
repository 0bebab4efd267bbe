//! The prices of what happens between segments: writing cells, and passing tensors to another chip.

use crate::chip::device::WriteConfig;
use crate::{Costs, Time};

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
