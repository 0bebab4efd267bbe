//! How weights lie in cells. Nothing else turns a matrix's columns into crossbars.

use crate::Encoding;
use crate::chip::config::{CoreConfig, InstructionFormat};
use crate::isa::paper;

/// What one crossbar holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cells {
    rows: usize,
    weights_across: usize,
    weight_bits: u32,
    /// On a logical chip a cell holds one weight of any width.
    physical: Option<Columns>,
    /// The crossbars of a core, if its instructions can name only some array groups.
    rationed: Option<usize>,
}

/// The columns of a physical crossbar.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Columns {
    count: u32,
    cell_bits: u32,
    encoding: Encoding,
}

impl Cells {
    /// Those of this core, for the widest weights of a model.
    pub(crate) fn of(core: &CoreConfig, weight_bits: u32) -> Self {
        let matrix = &core.matrix_config;
        let [rows, count] = matrix.xbar_size;
        let cell_bits = matrix.cell_precision;
        let is_rationed = core.instruction_format == InstructionFormat::Paper;
        Self {
            rows: rows as usize,
            weights_across: (count / matrix.columns_per_weight(weight_bits)) as usize,
            weight_bits,
            physical: matrix.device.as_ref().map(|own| Columns {
                count,
                cell_bits,
                encoding: own.encoding,
            }),
            rationed: is_rationed.then_some(matrix.xbar_array_count as usize),
        }
    }

    /// For weights that may be narrower than the widest.
    #[inline]
    pub fn holding(self, bits: Option<u32>) -> Self {
        let narrower = bits.filter(|&bits| bits < self.weight_bits);
        let Some((weight_bits, columns)) = narrower.zip(self.physical) else { return self };
        let weights_across = (columns.count / columns.per_weight(weight_bits)) as usize;
        Self { weight_bits, weights_across, ..self }
    }

    /// The width at which weights are stored, which an `mvmul` states.
    pub fn weight_bits(self) -> u32 {
        self.weight_bits
    }

    pub fn columns_per_weight(self) -> usize {
        self.physical.map_or(1, |columns| columns.per_weight(self.weight_bits) as usize)
    }

    /// The most rows of an array group.
    pub fn rows(self) -> usize {
        self.rows
    }

    /// The weights in one row of a crossbar.
    pub fn weights_across(self) -> usize {
        self.weights_across
    }

    /// The rows and the columns of weights.
    pub fn shape(self) -> [usize; 2] {
        [self.rows, self.weights_across]
    }

    /// The array groups of a matrix with this many rows.
    pub fn groups(self, rows: usize) -> usize {
        rows.div_ceil(self.rows)
    }

    /// The crossbars of an array group with this many columns of weights.
    pub fn crossbars(self, columns: usize) -> usize {
        columns.div_ceil(self.weights_across)
    }

    /// The crossbars that these array groups take from their core. Where groups are rationed, each
    /// takes at least its share of the core, so whatever fits the crossbars fits the groups too.
    pub fn room(self, groups: usize, columns: usize) -> usize {
        let share = self.rationed.map_or(0, |all| (groups * all).div_ceil(paper::GROUPS));
        share.max(groups * self.crossbars(columns))
    }

    /// The results that an `mvmul` of such a group counts as writing: whole crossbars.
    pub fn results(self, columns: usize) -> usize {
        self.crossbars(columns) * self.weights_across
    }
}

impl Columns {
    fn per_weight(self, bits: u32) -> u32 {
        self.encoding.columns_per_weight(bits, self.cell_bits)
    }
}
