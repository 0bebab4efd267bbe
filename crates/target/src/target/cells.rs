//! How weights lie in cells. Nothing else turns a matrix's columns into crossbars.
//!
//! On a logical chip a cell holds one whole weight. On a physical one a weight is sliced over several
//! columns: 8 bits in differential pairs of 2-bit cells take 8, so a crossbar of 256 columns is 32 weights
//! across. Narrower weights take fewer.

use crate::Encoding;
use crate::chip::config::CoreConfig;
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
    crossbars_if_groups_are_limited: Option<usize>,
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
        let limits_groups = core.has_paper_format();
        Self {
            rows: rows as usize,
            weights_across: (count / matrix.columns_per_weight(weight_bits)) as usize,
            weight_bits,
            physical: matrix.device.as_ref().map(|own| Columns {
                count,
                cell_bits,
                encoding: own.encoding,
            }),
            crossbars_if_groups_are_limited: limits_groups
                .then_some(matrix.xbar_array_count as usize),
        }
    }

    /// The same crossbar, for weights of this width if it is narrower than the widest.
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

    /// The columns of cells that hold one weight.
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

    /// What these array groups count as taking of their core. The `paper` format can name only so
    /// many groups, so there each counts as at least its share of the crossbars. Whatever then fits
    /// the crossbars fits that limit too.
    pub fn crossbars_taken(self, groups: usize, columns: usize) -> usize {
        let share = self
            .crossbars_if_groups_are_limited
            .map_or(0, |all| (groups * all).div_ceil(paper::GROUPS));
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

#[cfg(test)]
mod tests {
    use crate::Chip;
    use crate::isa::paper;

    #[test]
    fn narrower_weights_lie_closer_only_on_a_physical_chip() {
        let cells = |preset| Chip::preset(preset).unwrap().plain_core(8).unwrap().cells();
        let physical = cells("reram-edge");
        assert_eq!(physical.shape(), [256, 32]);
        assert_eq!((physical.crossbars(33), physical.results(33)), (2, 64));
        // Three bits of magnitude take two pairs.
        assert_eq!(physical.holding(Some(4)).shape(), [256, 64]);
        assert_eq!(physical.holding(Some(16)), physical);
        assert_eq!(cells("reference").holding(Some(4)).shape(), [128, 128]);
    }

    #[test]
    fn a_core_is_full_when_the_paper_format_can_name_no_more_groups() {
        let chip = Chip::default().with_crossbars_per_core(3 * paper::GROUPS).unwrap();
        let taken =
            |chip: &Chip| chip.plain_core(8).unwrap().cells().crossbars_taken(paper::GROUPS, 1);
        assert_eq!(taken(&chip), paper::GROUPS);
        assert_eq!(
            taken(&chip.with_value("instruction_format", "paper").unwrap()),
            3 * paper::GROUPS
        );
    }
}
