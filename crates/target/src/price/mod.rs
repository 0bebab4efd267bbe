//! The chip's figures, worked into the sizes and times from which operations are priced.

pub mod crossbar;
pub mod energy;
pub mod peak;
pub mod phases;
mod segments;
pub mod time;

use crate::chip::config::{ChipConfig, MatrixConfig, MemoryConfig};
use crate::mesh::Network;
use crate::mesh::links::{LinkLoad, Links};

/// Times are in ns and take no account of waiting.
#[derive(Debug, Clone)]
pub struct Costs {
    pub(crate) config: ChipConfig,
    pub(crate) network: Network,
    /// Otherwise the arithmetic is pimsim-nn's, which rounds down in places.
    pub(crate) strict: bool,
}

impl MemoryConfig {
    #[inline]
    pub(crate) fn words(&self, bytes: u64) -> u64 {
        bytes.div_ceil(self.data_width.into())
    }

    #[inline]
    fn read(&self, bytes: u64) -> f64 {
        self.words(bytes) as f64 * f64::from(self.read_latency_cycle) * self.period
    }

    #[inline]
    fn write(&self, bytes: u64) -> f64 {
        self.words(bytes) as f64 * f64::from(self.write_latency_cycle) * self.period
    }
}

impl Costs {
    pub(crate) fn strict(config: &ChipConfig, network: &Network) -> Self {
        Self { config: config.clone(), network: network.clone(), strict: true }
    }

    /// The same prices as pimsim-nn works them out.
    pub fn as_pimsim_nn(&self) -> Self {
        let mut costs = Self { strict: false, ..self.clone() };
        // pimsim-nn reads neither key.
        let matrix = &mut costs.config.core_config.matrix_config;
        let fixed = MatrixConfig::default();
        matrix.input_read_factor = fixed.input_read_factor;
        matrix.input_buffer_latency_cycle = fixed.input_buffer_latency_cycle;
        costs
    }

    /// Whether what only a physical chip is charged applies.
    #[inline]
    pub fn is_physical(&self) -> bool {
        self.strict && self.matrix().device.is_some()
    }

    /// Whether a `send` lasts until its data is delivered, and the data of an `ld` travels back.
    #[inline]
    pub fn delivers(&self) -> bool {
        self.is_physical() || self.links().is_some()
    }

    /// An empty mesh, where links contend.
    pub fn link_load(&self) -> Option<LinkLoad> {
        self.links().copied().map(LinkLoad::new)
    }

    #[inline]
    pub(crate) fn links(&self) -> Option<&Links> {
        match &self.network {
            Network::Links(links) if self.strict => Some(links),
            _ => None,
        }
    }

    #[inline]
    pub fn cycle(&self) -> f64 {
        self.config.core_config.period
    }

    #[inline]
    pub fn local_read(&self, bytes: u64) -> f64 {
        self.local().read(bytes)
    }

    #[inline]
    pub fn local_write(&self, bytes: u64) -> f64 {
        self.local().write(bytes)
    }

    #[inline]
    pub fn local_word_bytes(&self) -> u64 {
        self.local().data_width.into()
    }

    /// Whatever the rows used.
    #[inline]
    pub(crate) fn mvmul_read_bytes(&self, input_bits: u32) -> u64 {
        let matrix = self.matrix();
        let input = u64::from(matrix.xbar_size[0]) * u64::from(input_bits.div_ceil(8));
        input * u64::from(matrix.input_read_factor)
    }

    #[inline]
    pub(crate) fn vector_compute(&self, len: usize) -> f64 {
        let core = &self.config.core_config;
        let cycles = self.vector_steps(len) * f64::from(core.vector_latency_cycle);
        // pimsim-nn takes these cycles for nanoseconds.
        if self.strict { cycles * core.period } else { cycles }
    }

    /// The bytes of the memory words that a strided read touches.
    #[inline]
    pub(crate) fn strided_read_bytes(&self, len: usize, stride: usize, element_bytes: u64) -> u64 {
        let Some(gaps) = (len as u64).checked_sub(1) else { return 0 };
        let span = (gaps * stride as u64 + 1).saturating_mul(element_bytes);
        span.min(len as u64 * element_bytes.next_multiple_of(self.local_word_bytes()))
    }

    #[inline]
    pub fn global_read(&self, bytes: u64) -> f64 {
        self.config.global_memory_config.read(bytes)
    }

    #[inline]
    pub fn global_write(&self, bytes: u64) -> f64 {
        self.config.global_memory_config.write(bytes)
    }

    #[inline]
    pub fn flits(&self, bytes: u64) -> u64 {
        bytes.div_ceil(self.config.network_config.bus_width.into())
    }

    #[inline]
    pub(crate) fn local(&self) -> &MemoryConfig {
        &self.config.core_config.local_memory_config
    }

    #[inline]
    pub(crate) fn matrix(&self) -> &MatrixConfig {
        &self.config.core_config.matrix_config
    }

    #[inline]
    pub(crate) fn vector_steps(&self, len: usize) -> f64 {
        len.div_ceil(self.config.core_config.vector_width as usize) as f64
    }
}
