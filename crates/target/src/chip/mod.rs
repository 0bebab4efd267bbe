//! A chip as its user specifies it: read from a file or a preset, checked, and changed key by key.
//!
//! [`config`] and [`device`] declare the keys, [`check`] their ranges, and [`scaling`] how a physical
//! chip's figures follow its sizes. [`effects`] warns of keys that do nothing.
//!
//! The library exports [`Chip`]. Its methods that only pimc's own crates need are hidden from the docs.

mod check;
pub(crate) mod config;
pub(crate) mod device;
mod effects;
pub(crate) mod file;
mod keys;
mod presets;
#[cfg(test)]
mod reference;
mod scaling;
#[cfg(test)]
mod tests;

pub use presets::{PRESETS, Preset};

use crate::mesh;
use crate::mesh::Interconnect;
use config::{ChipConfig, MatrixConfig};
use device::DeviceConfig;
use pimc_base::error::Resource;
use pimc_base::{Error, Result};
use std::collections::BTreeSet;
use std::sync::Arc;

/// A crossbar PIM chip: a preset or a pimsim-nn configuration file, with any values changed.
///
/// This is the specification, as its user gave it, and may leave the core count open. The compiler
/// resolves it into a [`Target`](crate::Target).
///
/// Its serialized form is for sending it to another process of the same pimc. It is no chip file.
#[doc(alias = "ChipSpec")]
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct Chip {
    pub(crate) config: ChipConfig,
    /// As the file or the preset has it, and the paths of the keys that were set since.
    #[serde(with = "crate::serde_arc")]
    origin: Arc<ChipConfig>,
    set_keys: BTreeSet<String>,
    /// The paths of the keys to which the user's file gives other values than the defaults.
    file_keys: BTreeSet<String>,
    omits_dac_count: bool,
    /// The core count is "the fewest that fit", and the one in `config` is a placeholder.
    open: bool,
    pub(crate) network: Interconnect,
    /// How many physical crossbars each logical one stands for, once cells have been widened.
    pub(crate) physical_per_logical: usize,
    notices: Vec<String>,
    /// Those of the notices that a later change may take back.
    effect_notices: Vec<String>,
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
            config.network_config.layout = Some(mesh::near_square(cores));
        })?;
        chip.open = false;
        chip.network = Interconnect::by_rule(&chip.config);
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

    /// The chip as a bundle describes it. A logical cell holds one whole weight.
    pub(crate) fn for_weight_bits(&self, bits: u32) -> Result<Self> {
        let mut chip = self.clone();
        let cell = self.cell_bits();
        let needed = self.matrix().columns_per_weight(bits) as usize;
        let present = self.crossbar_cols();
        if needed > present {
            return Err(Resource::Columns.short_of(needed as u64, present as u64, format!(
                "a weight of {bits} bits takes {needed} columns of {cell}-bit cells, and a crossbar has {present}"
            )));
        } else if self.device().is_some() {
            return Ok(chip);
        }
        chip.config.core_config.matrix_config.cell_precision = bits;
        if cell < bits {
            let physical = bits.div_ceil(cell) as usize;
            chip.physical_per_logical *= physical;
            chip.notices.push(format!(
                "the chip's cells hold {cell} bits and a weight has {bits}: crossbars are counted \
                 and timed as logical ones, each standing for {physical} physical crossbars"
            ));
        }
        Ok(chip)
    }

    /// Adds to the notices.
    #[doc(hidden)]
    pub fn note(&mut self, notice: String) {
        self.notices.push(notice);
    }

    /// Whether messages are priced by a table that came with the chip's file.
    pub fn has_own_table(&self) -> bool {
        matches!(self.network, Interconnect::Table(_))
    }

    /// What gives the times of messages: `mesh rule`, `own table` or `links`.
    pub fn network_name(&self) -> &'static str {
        self.network.name()
    }

    /// Columns and rows of the mesh.
    pub fn mesh(&self) -> [usize; 2] {
        mesh::layout(&self.config)
    }

    /// The first number of `xbar_size`.
    pub fn crossbar_rows(&self) -> usize {
        self.matrix().xbar_size[0] as usize
    }

    /// The second number of `xbar_size`.
    pub fn crossbar_cols(&self) -> usize {
        self.matrix().xbar_size[1] as usize
    }

    /// `xbar_array_count`.
    pub fn crossbars_per_core(&self) -> usize {
        self.matrix().xbar_array_count as usize
    }

    /// `cell_precision`.
    pub fn cell_bits(&self) -> u32 {
        self.matrix().cell_precision
    }

    /// The scratchpad's `memory_size`.
    pub fn local_bytes(&self) -> u64 {
        self.config.core_config.local_bytes()
    }

    /// Global memory's `memory_size`. `None` means as much as is needed.
    pub fn global_bytes(&self) -> Option<u64> {
        self.config.global_memory_config.memory_size
    }

    /// The limit on each core's program, if there is one.
    pub fn instruction_memory_bytes(&self) -> Option<u64> {
        self.config.core_config.instruction_memory_bytes
    }

    /// Whether `instruction_format` is `paper`.
    pub fn has_paper_format(&self) -> bool {
        self.config.core_config.has_paper_format()
    }

    /// The `device` section, which a physical chip has and a logical one lacks.
    pub fn device(&self) -> Option<&DeviceConfig> {
        self.matrix().device.as_ref()
    }

    /// Whether `device` has a `write` section.
    pub fn can_be_reprogrammed(&self) -> bool {
        self.device().is_some_and(|device| device.write.is_some())
    }

    pub(crate) fn matrix(&self) -> &MatrixConfig {
        &self.config.core_config.matrix_config
    }

    fn on_mesh(config: ChipConfig) -> Self {
        Self {
            origin: Arc::new(config.clone()),
            set_keys: BTreeSet::new(),
            file_keys: BTreeSet::new(),
            omits_dac_count: false,
            open: false,
            network: Interconnect::by_rule(&config),
            physical_per_logical: 1,
            notices: Vec::new(),
            effect_notices: Vec::new(),
            config,
        }
    }

    fn edited(&self, edit: impl FnOnce(&mut ChipConfig)) -> Result<Self> {
        let check =
            |config: &_| check::check(config).map_err(|fault| fault.into_error("", Error::Usage));
        let mut chip = self.clone();
        edit(&mut chip.config);
        check(&chip.config)?;
        if chip.device().is_some() {
            chip.keep_a_dac_for_each_row();
            chip.config = scaling::scaled(&chip.origin, &chip.config, &chip.set_keys)
                .map_err(Error::Usage)?;
            check(&chip.config)?;
        }
        if chip.config.network_config.links.is_some() {
            if chip.has_own_table() {
                chip.note(
                    "a key of `links` is set, so the chip's network table is not used".into(),
                );
            }
            chip.network = Interconnect::by_rule(&chip.config);
        }
        chip.renew_effect_notices();
        Ok(chip)
    }

    /// A physical chip that had a DAC for each row, or did not say, has one whatever its rows.
    fn keep_a_dac_for_each_row(&mut self) {
        let given = &self.origin.core_config.matrix_config;
        let has_one_each = self.omits_dac_count || given.dac_count == given.xbar_size[0];
        if has_one_each && self.device().is_some() && !self.is_set("dac_count") {
            let matrix = &mut self.config.core_config.matrix_config;
            matrix.dac_count = matrix.xbar_size[0];
        }
    }

    /// Whether [`Self::with_value`] has changed a key whose path ends so.
    #[doc(hidden)]
    pub fn is_set(&self, ending: &str) -> bool {
        self.set_keys.iter().any(|path| path.ends_with(ending))
    }

    fn note_new_table(&mut self, reason: &str) {
        if matches!(self.network, Interconnect::Links(_)) {
            return;
        }
        let [columns, rows] = self.mesh();
        self.notices.push(format!(
            "{reason}, so the network table is made afresh for a {columns}x{rows} mesh ({})",
            mesh::MESH_RULE
        ));
    }
}

/// A value too large for its key stays too large, and is refused by name.
fn saturate(value: usize) -> u32 {
    u32::try_from(value).unwrap_or(u32::MAX)
}
