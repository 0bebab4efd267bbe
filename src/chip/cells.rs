//! How weights lie in cells. Nothing else turns a matrix's columns into crossbars.

use super::Chip;
use crate::isa::paper;

/// What one crossbar holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cells {
    rows: usize,
    weights_across: usize,
    /// The crossbars of a core, if its instructions can name only some array groups.
    rationed: Option<usize>,
}

impl Chip {
    pub(crate) fn cells(&self) -> Cells {
        Cells {
            rows: self.crossbar_rows(),
            weights_across: self.crossbar_cols() / self.columns_per_weight(),
            rationed: self.has_paper_format().then(|| self.crossbars_per_core()),
        }
    }

    pub(crate) fn weight_bits(&self) -> u32 {
        self.weight_bits
    }

    /// One on a logical chip.
    pub(crate) fn columns_per_weight(&self) -> usize {
        self.matrix().columns_per_weight(self.weight_bits) as usize
    }
}

impl Cells {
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
