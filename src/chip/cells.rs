//! How weights lie in cells. Nothing else turns a matrix's columns into crossbars.

/// What one crossbar holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cells {
    rows: usize,
    weights_across: usize,
}

impl Cells {
    /// One cell holds one weight.
    pub(super) fn new(rows: usize, columns: usize) -> Self {
        Self { rows, weights_across: columns }
    }

    /// The most rows of an array group.
    pub fn rows(self) -> usize {
        self.rows
    }

    /// The weights in one row of a crossbar.
    pub fn weights_across(self) -> usize {
        self.weights_across
    }

    /// The array groups of a matrix with this many rows.
    pub fn groups(self, rows: usize) -> usize {
        rows.div_ceil(self.rows)
    }

    /// The crossbars of an array group with this many columns of weights.
    pub fn crossbars(self, columns: usize) -> usize {
        columns.div_ceil(self.weights_across)
    }

    /// The results that an `mvmul` of such a group counts as writing: whole crossbars.
    pub fn results(self, columns: usize) -> usize {
        self.crossbars(columns) * self.weights_across
    }
}
