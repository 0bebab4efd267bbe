//! The time and the energy of one crossbar's part in an `mvmul`.
//!
//! A DAC applies only a few bits of an input, and only so many rows are driven at once, so an `mvmul`
//! takes several *passes*. A pass has two stages: it drives the rows and samples the columns, and then
//! the few ADCs convert the columns in turn. With `pipeline_mode` one pass converts while the next
//! drives, so the slower stage sets the pace. The crossbars of an array group work side by side.

use super::Costs;
use crate::Time;
use std::ops::{Add, Mul};

/// An energy or a power, by where in a crossbar it is spent.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct CrossbarParts {
    /// The cells.
    pub arrays: f64,
    /// The converters that drive the rows.
    pub dacs: f64,
    /// The converters that read the columns.
    pub adcs: f64,
    /// Sample-and-holds, shift-and-adds and buffers.
    pub periphery: f64,
}

/// The passes of one `mvmul`, with the two stages of each in cycles of the crossbar.
struct Passes {
    count: f64,
    /// In each pass, by each ADC.
    conversions: f64,
    drive_cycles: f64,
    convert_cycles: f64,
}

impl CrossbarParts {
    /// As reports give them.
    pub const NAMES: [&str; 4] = ["arrays", "DACs", "ADCs", "crossbar periphery"];

    /// In the order of the names.
    pub fn each(self) -> [f64; 4] {
        [self.arrays, self.dacs, self.adcs, self.periphery]
    }

    /// Of all parts.
    pub fn total(self) -> f64 {
        self.each().iter().sum()
    }
}

impl Add for CrossbarParts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let [arrays, dacs, adcs, periphery] =
            std::array::from_fn(|k| self.each()[k] + other.each()[k]);
        Self { arrays, dacs, adcs, periphery }
    }
}

impl Mul<f64> for CrossbarParts {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        let [arrays, dacs, adcs, periphery] = self.each().map(|part| part * factor);
        Self { arrays, dacs, adcs, periphery }
    }
}

impl Costs {
    /// From the first pass's drive to the last one's conversions, in ns.
    pub(super) fn mvmul_ns(&self, input_bits: u32) -> f64 {
        let Passes { count, drive_cycles: drive, convert_cycles: convert, .. } =
            self.passes(input_bits);
        let cycles = if self.matrix().pipeline_mode {
            drive + convert + (count - 1.0) * drive.max(convert)
        } else {
            (drive + convert) * count
        };
        cycles.max(0.0) * self.matrix().period
    }

    /// From the start of one `mvmul`'s passes to those of the next, where the pipeline of passes
    /// runs on between them. Otherwise a group is held until its result is written.
    pub(super) fn mvmul_interval(&self, input_bits: u32) -> Option<Time> {
        if !self.is_physical() || !self.matrix().pipeline_mode {
            return None;
        }
        let Passes { count, drive_cycles, convert_cycles, .. } = self.passes(input_bits);
        Some(Time::from_ns(count * drive_cycles.max(convert_cycles) * self.matrix().period))
    }

    /// How many results one crossbar gives, for weights of this width.
    pub(super) fn crossbar_outputs(&self, weight_bits: u32) -> u64 {
        let matrix = self.matrix();
        let weight_bits = weight_bits.max(1);
        let columns = u64::from(matrix.xbar_size[1]);
        if self.is_physical() {
            return (columns / u64::from(matrix.columns_per_weight(weight_bits))).max(1);
        }
        let packed = columns * u64::from(matrix.cell_precision) / u64::from(weight_bits);
        if self.is_strict { packed.max(columns) } else { packed }
    }

    /// Of one crossbar, for one `mvmul`.
    pub(super) fn crossbar_pj(&self, input_bits: u32) -> CrossbarParts {
        let matrix = self.matrix();
        let passes = self.passes(input_bits);
        let stage = |power: f64, cycles: u32| power * f64::from(cycles) * matrix.period;
        let converted = f64::from(self.converted_columns());
        // A logical chip charges for all its cells, DACs and ADCs in each step, used or not.
        let mut driven = f64::from(matrix.dac_count);
        let mut share_read = 1.0;
        let mut conversions = passes.conversions * f64::from(matrix.adc_count);
        if self.is_physical() {
            driven = f64::from(matrix.active_rows());
            share_read = driven / f64::from(matrix.xbar_size[0]);
            conversions = converted;
        }
        let collect = stage(matrix.shift_adder_dynamic_power, matrix.shift_adder_latency_cycle)
            + stage(matrix.output_buffer_dynamic_power, matrix.output_buffer_latency_cycle);
        let one_pass = CrossbarParts {
            arrays: matrix.xbar_read_power * matrix.xbar_latency * share_read,
            dacs: stage(matrix.dac_dynamic_power, matrix.dac_latency_cycle) * driven,
            adcs: stage(matrix.adc_dynamic_power, matrix.adc_latency_cycle) * conversions,
            periphery: stage(matrix.input_buffer_dynamic_power, matrix.input_buffer_latency_cycle)
                + stage(matrix.sample_hold_dynamic_power, matrix.sample_hold_latency_cycle)
                    * converted
                + collect * passes.conversions,
        };
        one_pass * passes.count
    }

    /// Of one crossbar, in mW.
    pub(super) fn crossbar_leakage(&self) -> CrossbarParts {
        let matrix = self.matrix();
        CrossbarParts {
            arrays: 0.0,
            dacs: matrix.dac_static_power * f64::from(matrix.dac_count),
            adcs: matrix.adc_static_power * f64::from(matrix.adc_count),
            periphery: matrix.sample_hold_static_power * f64::from(self.converted_columns())
                + matrix.shift_adder_static_power
                + matrix.input_buffer_static_power
                + matrix.output_buffer_static_power,
        }
    }

    /// The columns that a pass converts. A differential pair counts as one.
    pub(crate) fn converted_columns(&self) -> u32 {
        let matrix = self.matrix();
        let device = matrix.device.as_ref().filter(|_| self.is_strict);
        matrix.xbar_size[1].div_ceil(device.map_or(1, |device| device.encoding.columns_per_slice()))
    }

    fn passes(&self, input_bits: u32) -> Passes {
        let matrix = self.matrix();
        let divide = |a: u32, b: u32| f64::from(if self.is_strict { a.div_ceil(b) } else { a / b });
        let rows_at_once = if self.is_strict { matrix.active_rows() } else { matrix.dac_count };
        let conversions = divide(self.converted_columns(), matrix.adc_count);
        let adc = f64::from(matrix.adc_latency_cycle);
        let collect = f64::from(matrix.shift_adder_latency_cycle)
            + f64::from(matrix.output_buffer_latency_cycle);
        Passes {
            count: divide(input_bits, matrix.dac_resolution)
                * divide(matrix.xbar_size[0], rows_at_once),
            conversions,
            drive_cycles: f64::from(matrix.input_buffer_latency_cycle)
                + f64::from(matrix.dac_latency_cycle)
                + (matrix.xbar_latency / matrix.period).ceil()
                + f64::from(matrix.sample_hold_latency_cycle),
            convert_cycles: adc + collect + (conversions - 1.0) * adc.max(collect),
        }
    }
}
