//! What a policy answers.

use super::Assignment;
use std::ops::Range;

/// Copies and places. [`Problem::pack`](super::Problem::pack) makes one from the copies alone.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Decision {
    /// The weights on crossbars. Each layer that needs crossbars is in exactly one.
    pub assignments: Vec<Assignment>,
    /// For each layer, the cores over which pimc may spread it if it runs on vector units.
    /// Consecutive layers with the same range form a stage. If empty, each may use all the cores.
    pub stage_cores: Vec<Range<usize>>,
    /// Leaves each lane on the very core that it was given. Otherwise equal lanes of one assignment
    /// may swap cores, so that neighbouring parts of the image lie on neighbouring cores.
    pub keeps_lane_order: bool,
    /// Makes copies share out whole rows of the image. Otherwise pimc chooses the shape of a tile.
    pub splits_by_rows: bool,
}

impl Decision {
    /// These assignments in one stage, with all else left to pimc.
    pub fn new(assignments: Vec<Assignment>) -> Self {
        Self {
            assignments,
            stage_cores: Vec::new(),
            keeps_lane_order: false,
            splits_by_rows: false,
        }
    }
}
