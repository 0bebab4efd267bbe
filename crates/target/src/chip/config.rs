//! The keys of a chip file. A missing key has pimsim-nn's default.

use super::device::DeviceConfig;
use serde::{Deserialize, Serialize};

/// Declares a section of the file, each key with its default beside it.
macro_rules! section {
    ($name:ident { $($(#[$doc:meta])* $key:ident: $kind:ty = $default:expr,)* }) => {
        #[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default)]
        pub struct $name {
            $($(#[$doc])* pub $key: $kind,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)* }
            }
        }
    };
}
pub(super) use section;

section!(ChipConfig {
    core_cnt: usize = 1,
    core_config: CoreConfig = CoreConfig::default(),
    global_memory_config: MemoryConfig = MemoryConfig::default(),
    network_config: NetworkConfig = NetworkConfig::default(),
    global_memory_switch_id: i32 = -10,
    /// Whatever is on the chip besides its cores and global memory.
    other_area_mm2: Option<f64> = None,
    /// Without it, the link to the next chip has the section's defaults.
    chip_link: Option<ChipLinkConfig> = None,
});

impl CoreConfig {
    pub fn local_bytes(&self) -> u64 {
        self.local_memory_config.memory_size.unwrap_or(1 << 20)
    }
}

section!(CoreConfig {
    period: f64 = 1.0,
    rob_size: u32 = 1,
    matrix_config: MatrixConfig = MatrixConfig::default(),
    local_memory_config: MemoryConfig = MemoryConfig::default(),
    vector_width: u32 = 16,
    vector_latency_cycle: u32 = 8,
    vector_alu_static_power: f64 = 0.0,
    vector_alu_dynamic_energy: f64 = 0.0,
    vector_reg_static_power: f64 = 0.0,
    vector_reg_read_dynamic_energy: f64 = 0.0,
    vector_reg_write_dynamic_energy: f64 = 0.0,
    controller_static_power: f64 = 0.0,
    controller_dynamic_power: f64 = 0.0,
    inst_fetch_static_power: f64 = 0.0,
    inst_fetch_dynamic_power: f64 = 0.0,
    inst_decode_static_power: f64 = 0.0,
    inst_decode_dynamic_power: f64 = 0.0,
    inst_decode_offset_static_power: f64 = 0.0,
    inst_decode_offset_dynamic_power: f64 = 0.0,
    reg_file_static_power: f64 = 0.0,
    reg_file_read_dynamic_power: f64 = 0.0,
    reg_file_write_dynamic_power: f64 = 0.0,
    scalar_static_power: f64 = 0.0,
    scalar_dynamic_power: f64 = 0.0,
    transfer_static_power: f64 = 0.0,
    transfer_dynamic_power: f64 = 0.0,
    global_memory_switch_id: i32 = -10,
    instruction_format: InstructionFormat = InstructionFormat::PimsimNn,
    /// A limit on each core's program.
    instruction_memory_bytes: Option<u64> = None,
    /// Whatever is in a core besides its crossbars and scratchpad.
    other_area_mm2: Option<f64> = None,
});

section!(MatrixConfig {
    xbar_array_count: u32 = 1,
    xbar_size: [u32; 2] = [128, 128],
    cell_precision: u32 = 2,
    period: f64 = 1.0 / 1.28,
    pipeline_mode: bool = true,
    xbar_latency: f64 = 30.0,
    xbar_read_power: f64 = 0.0,
    dac_count: u32 = 128,
    dac_resolution: u32 = 1,
    dac_latency_cycle: u32 = 1,
    dac_static_power: f64 = 0.0,
    dac_dynamic_power: f64 = 0.0,
    sample_hold_latency_cycle: u32 = 1,
    sample_hold_static_power: f64 = 0.0,
    sample_hold_dynamic_power: f64 = 0.0,
    adc_count: u32 = 1,
    adc_resolution: u32 = 1,
    adc_latency_cycle: u32 = 1,
    adc_static_power: f64 = 0.0,
    adc_dynamic_power: f64 = 0.0,
    shift_adder_latency_cycle: u32 = 1,
    shift_adder_static_power: f64 = 0.0,
    shift_adder_dynamic_power: f64 = 0.0,
    input_buffer_latency_cycle: u32 = 0,
    input_buffer_static_power: f64 = 0.0,
    input_buffer_dynamic_power: f64 = 0.0,
    output_buffer_latency_cycle: u32 = 1,
    output_buffer_static_power: f64 = 0.0,
    output_buffer_dynamic_power: f64 = 0.0,
    /// How many times over an `mvmul` reads its input. pimsim-nn has this fixed at 8.
    input_read_factor: u32 = 8,
    cell_area_mm2: Option<f64> = None,
    dac_area_mm2: Option<f64> = None,
    adc_area_mm2: Option<f64> = None,
    /// With it the chip is physical.
    device: Option<DeviceConfig> = None,
});

impl MatrixConfig {
    /// The rows that one read drives. Each needs a DAC.
    pub fn active_rows(&self) -> u32 {
        let limit = self.device.as_ref().and_then(|device| device.active_rows);
        self.xbar_size[0].min(self.dac_count).min(limit.unwrap_or(u32::MAX))
    }

    pub fn columns_per_weight(&self, weight_bits: u32) -> u32 {
        self.device.as_ref().map_or(1, |DeviceConfig { encoding, .. }| {
            encoding.columns_per_weight(weight_bits, self.cell_precision)
        })
    }
}

section!(MemoryConfig {
    memory_size: Option<u64> = None,
    data_width: u32 = 16,
    period: f64 = 1.0,
    read_latency_cycle: u32 = 8,
    write_latency_cycle: u32 = 10,
    static_power: f64 = 1.0,
    read_dynamic_energy: f64 = 0.0,
    write_dynamic_energy: f64 = 0.0,
    area_mm2_per_kib: Option<f64> = None,
});

section!(NetworkConfig {
    bus_topology: String = "mesh".into(),
    bus_width: u32 = 16,
    /// Columns and rows.
    layout: Option<[usize; 2]> = None,
    net_config_file_path: String = String::new(),
    /// In place of a table.
    links: Option<LinksConfig> = None,
});

section!(LinksConfig {
    /// For the head of a message to pass one router and its link.
    hop_ns: f64 = 2.0,
    /// How long one flit holds a link.
    flit_ns: f64 = 1.0,
    hop_pj_per_bit: f64 = 0.14,
    /// The column and row of the router from which one more link leads to global memory.
    global_memory_at: [usize; 2] = [0, 0],
    /// Of one core's router.
    router_area_mm2: Option<f64> = None,
});

section!(ChipLinkConfig {
    bytes_per_ns: f64 = 6.4,
    latency_ns: f64 = 100.0,
    pj_per_bit: f64 = 10.0,
});

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum InstructionFormat {
    /// Fields of 32 bits, as in a bundle's files.
    PimsimNn,
    /// The 64-bit encoding of arXiv 2308.06449.
    Paper,
}
