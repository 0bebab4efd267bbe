//! What each step of an instruction costs in pJ, and what the chip leaks in mW.

use super::Costs;
use super::crossbar::CrossbarParts;
use crate::mesh::Node;

/// Of one core's parts, and of global memory.
pub struct StaticPower {
    pub crossbars: CrossbarParts,
    pub vector: f64,
    pub scratchpad: f64,
    pub transfer: f64,
    pub control: f64,
    pub global_memory: f64,
    /// What the file gives for one core, and only a physical chip is charged.
    pub omitted: f64,
}

/// Each lasts one cycle.
#[derive(Default, Clone, Copy)]
pub struct ControlEvents {
    pub fetches: u64,
    pub decodes: u64,
    pub register_reads: u64,
    pub register_writes: u64,
    pub scalar_operations: u64,
}

impl Costs {
    pub fn vector_pj(&self, len: usize) -> f64 {
        let core = &self.config.core_config;
        let registers =
            2.0 * core.vector_reg_read_dynamic_energy + core.vector_reg_write_dynamic_energy;
        self.vector_steps(len) * (core.vector_alu_dynamic_energy + registers)
    }

    pub fn local_read_pj(&self, bytes: u64) -> f64 {
        self.local().words(bytes) as f64 * self.local().read_dynamic_energy
    }

    pub fn local_write_pj(&self, bytes: u64) -> f64 {
        self.local().words(bytes) as f64 * self.local().write_dynamic_energy
    }

    pub fn global_read_pj(&self, bytes: u64) -> f64 {
        let memory = &self.config.global_memory_config;
        memory.words(bytes) as f64 * memory.read_dynamic_energy
    }

    pub fn global_write_pj(&self, bytes: u64) -> f64 {
        let memory = &self.config.global_memory_config;
        memory.words(bytes) as f64 * memory.write_dynamic_energy
    }

    pub fn message_pj(&self, from: Node, to: Node, flits: u64) -> f64 {
        flits as f64 * self.network.energy_pj(from, to)
    }

    pub fn control_pj(&self, events: &ControlEvents) -> f64 {
        let ControlEvents { fetches, decodes, register_reads, register_writes, scalar_operations } =
            *events;
        let counts = [fetches, decodes, register_reads, register_writes, scalar_operations];
        let each = counts.into_iter().zip(self.control_powers());
        each.map(|(count, power)| count as f64 * power * self.cycle()).sum()
    }

    pub fn control_is_free(&self) -> bool {
        self.control_powers().iter().all(|&power| power == 0.0)
    }

    pub fn static_power(&self) -> StaticPower {
        let core = &self.config.core_config;
        let crossbars = self.crossbar_leakage() * f64::from(self.matrix().xbar_array_count);
        let charged = if self.is_physical() { 1.0 } else { 0.0 };
        StaticPower {
            crossbars: crossbars * charged,
            omitted: (crossbars.total() + core.controller_static_power) * (1.0 - charged),
            vector: core.vector_alu_static_power + core.vector_reg_static_power,
            scratchpad: core.local_memory_config.static_power,
            transfer: core.transfer_static_power,
            control: core.inst_fetch_static_power
                + core.inst_decode_static_power
                + core.inst_decode_offset_static_power
                + core.reg_file_static_power
                + core.scalar_static_power
                + core.controller_static_power * charged,
            global_memory: self.config.global_memory_config.static_power,
        }
    }

    /// In the order of the fields of [`ControlEvents`].
    fn control_powers(&self) -> [f64; 5] {
        let core = &self.config.core_config;
        [
            core.inst_fetch_dynamic_power,
            core.inst_decode_dynamic_power + core.inst_decode_offset_dynamic_power,
            core.reg_file_read_dynamic_power,
            core.reg_file_write_dynamic_power,
            core.scalar_dynamic_power,
        ]
    }
}
