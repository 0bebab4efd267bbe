//! The built-in chips. docs/chips.md says where each figure comes from.

mod physical;

use super::config::{ChipConfig, CoreConfig, MatrixConfig, MemoryConfig, NetworkConfig};

pub struct Preset {
    pub name: &'static str,
    pub about: &'static str,
    pub(super) config: fn() -> ChipConfig,
}

pub const PRESETS: &[Preset] = &[
    Preset { name: "reference", about: "the chip of pimc's benchmarks", config: reference },
    Preset { name: "isaac", about: "like ISAAC (ISCA 2016), with areas", config: isaac },
    Preset {
        name: "puma",
        about: "like PUMA (ASPLOS 2019), with areas and energies",
        config: puma,
    },
    Preset {
        name: "isaac-ce",
        about: "ISAAC-CE, from its paper's table",
        config: physical::isaac_ce,
    },
    Preset { name: "hermes", about: "IBM's 64-core PCM chip (2023)", config: physical::hermes },
    Preset { name: "reram-edge", about: "a small ReRAM chip", config: physical::reram_edge },
    Preset { name: "sram-edge", about: "a small SRAM chip", config: physical::sram_edge },
];

pub(super) fn reference() -> ChipConfig {
    let matrix_config = MatrixConfig {
        xbar_array_count: 64,
        period: 1.0,
        cell_precision: 8,
        xbar_latency: 7.0,
        xbar_read_power: 22.24,
        adc_count: 16,
        adc_resolution: 8,
        adc_latency_cycle: 20,
        adc_static_power: 0.322,
        adc_dynamic_power: 1.135,
        ..MatrixConfig::default()
    };
    let memory = |bytes, data_width, read_latency_cycle, write_latency_cycle| MemoryConfig {
        memory_size: Some(bytes),
        data_width,
        read_latency_cycle,
        write_latency_cycle,
        ..MemoryConfig::default()
    };
    ChipConfig {
        core_cnt: 144,
        core_config: CoreConfig {
            rob_size: 16,
            matrix_config,
            vector_width: 32,
            vector_latency_cycle: 4,
            local_memory_config: memory(256 << 10, 64, 20, 30),
            ..CoreConfig::default()
        },
        global_memory_config: memory(1 << 30, 32, 40, 50),
        network_config: NetworkConfig { bus_width: 32, ..NetworkConfig::default() },
        ..ChipConfig::default()
    }
}

/// 2.5e-5 mm² for 128×128 cells, in both designs.
const CELL_AREA_MM2: f64 = 2.5e-5 / 16384.0;

/// ISAAC's buffer gives 1 KiB in 100 ns, 32 bytes at a time.
const ISAAC_WORD_NS: f64 = 3.125;

fn isaac() -> ChipConfig {
    let mut chip = ChipConfig { core_cnt: 168, other_area_mm2: Some(22.88), ..reference() };
    let core = &mut chip.core_config;
    core.matrix_config = MatrixConfig {
        xbar_array_count: 96,
        cell_precision: 2,
        // One conversion a cycle, at 1.2 GHz.
        period: 1.0 / 1.2,
        xbar_latency: 100.0,
        xbar_read_power: 0.3,
        dac_dynamic_power: 0.5,
        adc_count: 1,
        adc_resolution: 8,
        adc_dynamic_power: 2.0,
        shift_adder_dynamic_power: 0.025,
        output_buffer_latency_cycle: 0,
        cell_area_mm2: Some(CELL_AREA_MM2),
        dac_area_mm2: Some(1.66e-7),
        adc_area_mm2: Some(0.0012),
        ..MatrixConfig::default()
    };
    core.local_memory_config = MemoryConfig {
        memory_size: Some(64 << 10),
        data_width: 32,
        period: ISAAC_WORD_NS,
        read_latency_cycle: 1,
        write_latency_cycle: 1,
        read_dynamic_energy: 20.45,
        write_dynamic_energy: 20.45,
        area_mm2_per_kib: Some(0.083 / 64.0),
        ..core.local_memory_config.clone()
    };
    // The bus, and a quarter of a router.
    core.other_area_mm2 = Some(0.1275);
    chip
}

fn puma() -> ChipConfig {
    let mut chip = ChipConfig { core_cnt: 138, other_area_mm2: Some(22.88), ..reference() };
    let core = &mut chip.core_config;
    // The source gives one latency and one power for a crossbar with its converters.
    core.matrix_config = MatrixConfig {
        xbar_array_count: 128,
        cell_precision: 2,
        period: 1.0,
        xbar_latency: 100.0,
        xbar_read_power: 2.74,
        adc_resolution: 8,
        dac_latency_cycle: 0,
        sample_hold_latency_cycle: 0,
        adc_latency_cycle: 0,
        shift_adder_latency_cycle: 0,
        output_buffer_latency_cycle: 0,
        cell_area_mm2: Some(CELL_AREA_MM2),
        dac_area_mm2: Some(1.67e-7),
        // Four crossbars share an ADC.
        adc_area_mm2: Some(0.0003),
        ..MatrixConfig::default()
    };
    // A tile's 32 ALUs together.
    core.vector_width = 32;
    core.vector_latency_cycle = 1;
    core.vector_alu_dynamic_energy = 54.6;
    core.vector_alu_static_power = 6.144;
    let memory = |cycles, energy, static_power, rest: &MemoryConfig| MemoryConfig {
        data_width: 32,
        read_latency_cycle: cycles,
        write_latency_cycle: cycles,
        read_dynamic_energy: energy,
        write_dynamic_energy: energy,
        static_power,
        ..rest.clone()
    };
    core.local_memory_config = MemoryConfig {
        memory_size: Some(64 << 10),
        area_mm2_per_kib: Some(0.086 / 64.0),
        ..memory(2, 17.2, 0.46, &core.local_memory_config)
    };
    // The ALUs, the bus, and a quarter of a router.
    core.other_area_mm2 = Some(0.2308);
    // One of four off-chip links, which share 10.4 W, for 5 ns a word.
    chip.global_memory_config = memory(5, 13_000.0, 0.0, &chip.global_memory_config);
    chip
}
