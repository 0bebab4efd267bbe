//! The hardware description, and the cost of each instruction on it.

mod cells;
mod check;
mod config;
mod costs;
mod device;
mod energy;
mod file;
mod keys;
mod network;
mod phases;
mod presets;
#[cfg(test)]
mod tests;
mod time;

pub(crate) use cells::Cells;
pub(crate) use costs::Costs;
pub(crate) use device::{AdcRange, CellModel, DeviceConfig, Encoding};
pub(crate) use energy::ControlEvents;
pub(crate) use network::Node;
pub(crate) use phases::{Operation, Phases, Route, Widths};
pub(crate) use presets::{PRESETS, Preset};
pub(crate) use time::Time;

use crate::error::{Error, Result};
use config::{ChipConfig, MatrixConfig};
use network::Network;

index_vec::define_index_type! {
    pub(crate) struct CoreId = u32;
    DISPLAY_FORMAT = "core {}";
}

impl CoreId {
    pub fn all_of(numbers: std::ops::Range<usize>) -> Vec<Self> {
        numbers.map(Self::new).collect()
    }
}

/// A crossbar PIM chip: a preset or a pimsim-nn configuration file, with any values changed.
#[derive(Debug, Clone)]
pub struct Chip {
    config: ChipConfig,
    /// The core count is "the fewest that fit", and the one in `config` is a placeholder.
    open: bool,
    network: Network,
    physical_per_logical: usize,
    notices: Vec<String>,
}

impl Default for Chip {
    /// The reference chip's values, with the core count left to the compiler.
    fn default() -> Self {
        Self { open: true, ..Self::on_mesh(presets::reference()) }
    }
}

impl Chip {
    /// A built-in chip. `pimc chips` lists the names.
    pub fn preset(name: &str) -> Result<Self> {
        let preset = PRESETS.iter().find(|preset| preset.name == name).ok_or_else(|| {
            let names: Vec<_> = PRESETS.iter().map(|preset| preset.name).collect();
            Error::Usage(format!("no chip preset `{name}`; the presets are {}", names.join(", ")))
        })?;
        Ok(Self::on_mesh((preset.config)()))
    }

    /// The same chip with this many cores. A new count gets a near-square mesh and a new table.
    pub fn with_cores(&self, cores: usize) -> Result<Self> {
        if self.cores() == Some(cores) {
            return Ok(self.clone());
        }
        let mut chip = self.edited(|config| {
            config.core_cnt = cores;
            config.network_config.layout = Some(network::near_square(cores));
        })?;
        chip.open = false;
        chip.network = Network::mesh(chip.mesh());
        if let Some(before) = self.cores() {
            chip.note_new_table(&format!("the core count changes from {before} to {cores}"));
        }
        Ok(chip)
    }

    /// The same chip with crossbars of this size, and one DAC for each row.
    pub fn with_crossbar(&self, rows: usize, cols: usize) -> Result<Self> {
        self.edited(|config| {
            let matrix = &mut config.core_config.matrix_config;
            matrix.xbar_size = [saturate(rows), saturate(cols)];
            matrix.dac_count = saturate(rows);
        })
    }

    /// The same chip with this many crossbars in each core.
    pub fn with_crossbars_per_core(&self, count: usize) -> Result<Self> {
        self.edited(|config| config.core_config.matrix_config.xbar_array_count = saturate(count))
    }

    /// The same chip with a scratchpad of this many bytes in each core.
    pub fn with_local_memory(&self, bytes: u64) -> Result<Self> {
        self.edited(|config| config.core_config.local_memory_config.memory_size = Some(bytes))
    }

    /// The core count, or `None` for the fewest that fit.
    pub fn cores(&self) -> Option<usize> {
        (!self.open).then_some(self.config.core_cnt)
    }

    /// What the user should know about how the chip was read or changed.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// The sum of the areas that the chip gives. `None` if it gives none, or has no core count.
    pub fn area_mm2(&self) -> Option<f64> {
        let cores = self.cores()? as f64;
        let (core, matrix) = (&self.config.core_config, self.matrix());
        let crossbars = cores * f64::from(matrix.xbar_array_count);
        let kib = |bytes: u64| bytes as f64 / 1024.0;
        let parts = [
            (
                matrix.cell_area_mm2,
                crossbars * (self.crossbar_rows() * self.crossbar_cols()) as f64,
            ),
            (matrix.dac_area_mm2, crossbars * f64::from(matrix.dac_count)),
            (matrix.adc_area_mm2, crossbars * f64::from(matrix.adc_count)),
            (core.local_memory_config.area_mm2_per_kib, cores * kib(self.local_bytes())),
            (core.other_area_mm2, cores),
            (
                self.config.global_memory_config.area_mm2_per_kib,
                self.global_bytes().map_or(0.0, kib),
            ),
            (self.config.other_area_mm2, 1.0),
        ];
        parts.into_iter().filter_map(|(area, count)| Some(area? * count)).reduce(|a, b| a + b)
    }

    /// The chip as a bundle describes it: one logical cell holds one whole weight.
    pub(crate) fn for_weight_bits(&self, bits: u32) -> Self {
        let mut chip = self.clone();
        let cell = self.matrix().cell_precision;
        chip.config.core_config.matrix_config.cell_precision = bits;
        if cell < bits {
            let physical = bits.div_ceil(cell) as usize;
            chip.physical_per_logical *= physical;
            chip.notices.push(format!(
                "the chip's cells hold {cell} bits and a weight has {bits}: crossbars are counted \
                 and timed as logical ones, each standing for {physical} physical crossbars"
            ));
        }
        chip
    }

    pub(crate) fn with_global_bytes(&self, bytes: u64) -> Self {
        let mut chip = self.clone();
        chip.config.global_memory_config.memory_size = Some(bytes.max(1));
        chip
    }

    pub(crate) fn physical_per_logical(&self) -> usize {
        self.physical_per_logical
    }

    pub(crate) fn crossbar_rows(&self) -> usize {
        self.matrix().xbar_size[0] as usize
    }

    pub(crate) fn crossbar_cols(&self) -> usize {
        self.matrix().xbar_size[1] as usize
    }

    pub(crate) fn cells(&self) -> Cells {
        Cells::new(self.crossbar_rows(), self.crossbar_cols())
    }

    pub(crate) fn crossbars_per_core(&self) -> usize {
        self.matrix().xbar_array_count as usize
    }

    pub(crate) fn cell_bits(&self) -> u32 {
        self.matrix().cell_precision
    }

    pub(crate) fn rob_size(&self) -> usize {
        self.config.core_config.rob_size as usize
    }

    pub(crate) fn local_bytes(&self) -> u64 {
        self.config.core_config.local_memory_config.memory_size.unwrap_or(1 << 20)
    }

    /// The part of a scratchpad that a register can address.
    pub(crate) fn addressable_bytes(&self) -> usize {
        self.local_bytes().min(i32::MAX as u64) as usize
    }

    /// `None` means as much as is needed.
    pub(crate) fn global_bytes(&self) -> Option<u64> {
        self.config.global_memory_config.memory_size
    }

    /// Columns and rows.
    pub(crate) fn mesh(&self) -> [usize; 2] {
        network::layout(&self.config)
    }

    /// Column and row.
    pub(crate) fn position(&self, core: usize) -> [usize; 2] {
        let [columns, _] = self.mesh();
        [core % columns, core / columns]
    }

    fn matrix(&self) -> &MatrixConfig {
        &self.config.core_config.matrix_config
    }

    fn on_mesh(config: ChipConfig) -> Self {
        let network = Network::mesh(network::layout(&config));
        Self { config, open: false, network, physical_per_logical: 1, notices: Vec::new() }
    }

    fn edited(&self, edit: impl FnOnce(&mut ChipConfig)) -> Result<Self> {
        let mut chip = self.clone();
        edit(&mut chip.config);
        check::check(&chip.config).map_err(|fault| fault.into_error("", Error::Usage))?;
        Ok(chip)
    }

    fn note_new_table(&mut self, reason: &str) {
        let [columns, rows] = self.mesh();
        self.notices.push(format!(
            "{reason}, so the network table is made afresh for a {columns}x{rows} mesh ({})",
            network::MESH_RULE
        ));
    }
}

/// A value too large for its key stays too large, and is refused by name.
fn saturate(value: usize) -> u32 {
    u32::try_from(value).unwrap_or(u32::MAX)
}
