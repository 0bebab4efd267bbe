//! Integer grids: a number for every step of every lane, kept in its smallest form.
//!
//! A rolled kernel needs a table of addresses, and most such tables are regular. A grid tries each
//! form and keeps the one that stores the fewest numbers. The form also tells code generation whether
//! a value will come back, and so is worth a register.

use pimc_base::{Error, Result};
use rustc_hash::FxHashMap;
use std::fmt;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Grid {
    /// The same in every cell.
    Uniform(i64),
    Affine(Affine),
    /// A value for each step, the same in every lane.
    ByStep(Box<[i64]>),
    /// A value for each lane, the same at every step.
    ByLane(Box<[i64]>),
    /// At most a quarter of the cells differ from the base. They are in order.
    Sparse {
        base: i64,
        others: Box<[Cell]>,
    },
    /// A row of `lanes` cells for each step.
    Dense {
        lanes: usize,
        cells: Box<[i64]>,
    },
}

/// `base + per_step * step + per_lane * lane`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Affine {
    pub base: i64,
    pub per_step: i64,
    pub per_lane: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Cell {
    lane: usize,
    step: usize,
    value: i64,
}

#[derive(Debug, Clone, Copy)]
pub struct GridSize {
    pub steps: usize,
    pub lanes: usize,
}

/// Adjacent lanes with one value at every step.
#[derive(Debug, Clone, Copy)]
pub struct Interval {
    pub lanes: usize,
    pub value: i64,
}

impl Grid {
    /// From a row of `lanes` cells for each step.
    pub fn from_rows(cells: &[i64], lanes: usize) -> Self {
        let column = |lane: usize| cells.iter().skip(lane).step_by(lanes).copied().collect();
        Self::from_columns(&(0..lanes).map(column).collect::<Vec<_>>(), 0)
    }

    /// From a column for each lane, of its values by step. Columns may differ in length. Cells past a
    /// column's end are never read, so they hold whatever gives the smallest form, or else `default`.
    pub fn from_columns(columns: &[Vec<i64>], default: i64) -> Self {
        let Some(first) = cells(columns).next() else { return Self::Uniform(default) };
        let longest = columns.iter().map(Vec::len).fold(0, usize::max);
        let at = |step: usize| move |column: &Vec<i64>| column.get(step).copied();
        let row = |step: usize| columns.iter().map(at(step)).map(|cell| cell.unwrap_or(default));
        let by_step = (0..longest).filter_map(|step| columns.iter().find_map(at(step)));
        let regular = [
            Some(Self::Uniform(first.value)),
            Affine::through(columns).map(Self::Affine),
            Some(Self::ByStep(by_step.collect())),
            Some(Self::ByLane(row(0).collect())),
        ];
        let holds = |grid: &Self| cells(columns).all(|c| grid.at(c.step, c.lane) == c.value);
        match regular.into_iter().flatten().filter(holds).min_by_key(Self::stored) {
            Some(grid) if grid.stored() <= Affine::STORED => grid,
            found => {
                let cells = (0..longest).flat_map(row).collect();
                let plain = found.unwrap_or(Self::Dense { lanes: columns.len(), cells });
                Self::sparse(columns).filter(|s| s.stored() < plain.stored()).unwrap_or(plain)
            }
        }
    }

    /// For values that are the same at every step.
    pub fn from_intervals(intervals: impl Iterator<Item = Interval>) -> Self {
        let row: Vec<i64> =
            intervals.flat_map(|one| std::iter::repeat_n(one.value, one.lanes)).collect();
        // A sparse grid would give its exceptions only at step 0.
        match Self::from_rows(&row, row.len()) {
            Self::Sparse { .. } => Self::ByLane(row.into()),
            grid => grid,
        }
    }

    /// Fails if a cell would overflow.
    pub fn from_rule(rule: Affine, size: GridSize) -> Result<Self> {
        if !rule.fits(size) {
            return Err(Error::Internal(format!("the grid `{}` overflows", Self::Affine(rule))));
        }
        let is_flat = |slope: i64, count: usize| slope == 0 || count <= 1;
        Ok(if is_flat(rule.per_step, size.steps) && is_flat(rule.per_lane, size.lanes) {
            Self::Uniform(rule.base)
        } else {
            Self::Affine(rule)
        })
    }

    /// For a cell that the grid was built with.
    #[inline]
    pub fn at(&self, step: usize, lane: usize) -> i64 {
        match self {
            Self::Uniform(value) => *value,
            Self::Affine(rule) => {
                rule.base + rule.per_step * step as i64 + rule.per_lane * lane as i64
            }
            Self::ByStep(values) => values[step],
            Self::ByLane(values) => values[lane],
            Self::Sparse { base, others } => others
                .binary_search_by_key(&(lane, step), |cell| (cell.lane, cell.step))
                .map_or(*base, |found| others[found].value),
            Self::Dense { lanes, cells } => cells[step * lanes + lane],
        }
    }

    /// The numbers that it keeps.
    pub fn stored(&self) -> usize {
        match self {
            Self::Uniform(_) => 1,
            Self::Affine(_) => Affine::STORED,
            Self::ByStep(cells) | Self::ByLane(cells) | Self::Dense { cells, .. } => cells.len(),
            Self::Sparse { others, .. } => 1 + 3 * others.len(),
        }
    }

    /// If three quarters of the cells have one value.
    fn sparse(columns: &[Vec<i64>]) -> Option<Self> {
        let mut counts = FxHashMap::<i64, usize>::default();
        cells(columns).for_each(|cell| *counts.entry(cell.value).or_default() += 1);
        let total: usize = counts.values().sum();
        let (&base, _) = counts.iter().find(|(_, count)| 4 * (total - **count) <= total)?;
        Some(Self::Sparse { base, others: cells(columns).filter(|c| c.value != base).collect() })
    }
}

impl Affine {
    const STORED: usize = 3;

    /// The only rule that the first cells allow.
    fn through(columns: &[Vec<i64>]) -> Option<Self> {
        let base = *columns.first()?.first()?;
        let stepping = columns.iter().find(|column| column.len() > 1);
        let beside = columns.get(1).and_then(|column| column.first());
        let rule = Self {
            base,
            per_step: stepping.map_or(Some(0), |column| column[1].checked_sub(column[0]))?,
            per_lane: beside.map_or(Some(0), |value| value.checked_sub(base))?,
        };
        let steps = columns.iter().map(Vec::len).max()?;
        rule.fits(GridSize { steps, lanes: columns.len() }).then_some(rule)
    }

    /// Whether every cell, and every sum on the way to it, fits an `i64`.
    fn fits(self, size: GridSize) -> bool {
        let travel = |slope: i64, count: usize| {
            u128::from(slope.unsigned_abs()) * count.saturating_sub(1) as u128
        };
        let moved =
            travel(self.per_step, size.steps).saturating_add(travel(self.per_lane, size.lanes));
        moved.saturating_add(self.base.unsigned_abs().into()) <= i64::MAX as u128
    }
}

fn cells(columns: &[Vec<i64>]) -> impl Iterator<Item = Cell> {
    columns.iter().enumerate().flat_map(|(lane, column)| {
        column.iter().enumerate().map(move |(step, &value)| Cell { lane, step, value })
    })
}

impl fmt::Display for Grid {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Uniform(value) => write!(f, "uniform {value}"),
            Self::Affine(Affine { base, per_step, per_lane }) => {
                write!(f, "affine {base} {per_step:+}*step {per_lane:+}*lane")
            }
            Self::ByStep(values) => write!(f, "by step {values:?}"),
            Self::ByLane(values) => write!(f, "by lane {values:?}"),
            Self::Sparse { base, others } => {
                write!(f, "sparse {base}")?;
                others.iter().try_for_each(|Cell { lane, step, value }| {
                    write!(f, ", {value} at step {step} of lane {lane}")
                })
            }
            Self::Dense { lanes, cells } => {
                write!(f, "dense {:?}", cells.chunks(*lanes).collect::<Vec<_>>())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    #[test]
    fn each_grid_takes_its_smallest_form() {
        let form = |columns: &[&[i64]]| {
            let columns: Vec<_> = columns.iter().map(|column| column.to_vec()).collect();
            Grid::from_columns(&columns, -1).to_string()
        };
        assert_eq!(form(&[&[7, 7], &[7]]), "uniform 7");
        assert_eq!(form(&[&[1, 4, 7], &[11, 14]]), "affine 1 +3*step +10*lane");
        assert_eq!(form(&[&[1, 5], &[1, 5, 2]]), "by step [1, 5, 2]");
        assert_eq!(form(&[&[1, 1], &[5], &[2, 2]]), "by lane [1, 5, 2]");
        assert_eq!(form(&[&[3, 3, 3], &[3, 9, 3]]), "sparse 3, 9 at step 1 of lane 1");
        assert_eq!(form(&[&[3, 4], &[5, 9], &[1]]), "dense [[3, 5, 1], [4, 9, -1]]");
    }

    #[test]
    fn rows_and_intervals_reach_the_same_forms() {
        assert_eq!(
            Grid::from_rows(&[0, 9, 2, 11, 4, 13], 2).to_string(),
            "affine 0 +2*step +9*lane"
        );
        let intervals = [Interval { lanes: 7, value: 4 }, Interval { lanes: 1, value: 0 }];
        let grid = Grid::from_intervals(intervals.into_iter());
        assert_eq!([grid.at(0, 6), grid.at(0, 7), grid.at(5, 7)], [4, 0, 0]);
    }

    #[test]
    fn a_rule_that_overflows_is_refused() {
        let rule = Affine { base: 1, per_step: i64::MAX / 2, per_lane: 0 };
        assert!(Grid::from_rule(rule, GridSize { steps: 3, lanes: 9 }).is_ok());
        let error = Grid::from_rule(rule, GridSize { steps: 4, lanes: 1 }).unwrap_err();
        assert!(error.to_string().contains("overflows"), "{error}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_grid_gives_back_its_cells(
            columns in prop::collection::vec(
                prop::collection::vec(prop_oneof![8 => 0i64..2, 1 => Just(i64::MAX), 1 => Just(i64::MIN)], 0..5),
                0..5,
            )
        ) {
            let grid = Grid::from_columns(&columns, 0);
            for cell in cells(&columns) {
                prop_assert_eq!(grid.at(cell.step, cell.lane), cell.value);
            }
        }
    }
}
