//! Stated limits, well above real use. Input past them is refused before anything is allocated.

use crate::error::Resource;
use crate::{Result, too_large};

pub const MAX_CORES: usize = 4096;
pub const MAX_NODES: usize = 100_000;
const MAX_RANK: usize = 32;
/// Elements of one activation.
pub const MAX_TENSOR_ELEMENTS: usize = 1 << 27;
/// Of one model. Each chip holds at least one.
pub const MAX_SEGMENTS: usize = 1024;
pub const MAX_BATCH: usize = 1 << 16;
pub const MAX_SWEEP_POINTS: usize = 100_000;

/// Of all cores together.
pub const INSTRUCTIONS: ProgramLimit = ProgramLimit { most: 150_000_000, of: "instructions" };
/// Tiles of all layers, counted once for each slice of the weights.
pub const TASKS: ProgramLimit = ProgramLimit { most: 2_000_000, of: "tasks" };
/// Blocks that move from one buffer to another.
pub const TRANSFERS: ProgramLimit = ProgramLimit { most: 12_000_000, of: "transfers" };

pub struct ProgramLimit {
    most: u64,
    of: &'static str,
}

impl ProgramLimit {
    pub fn divided_by(&self, factor: u64) -> Self {
        Self { most: self.most / factor, of: self.of }
    }

    pub fn check(&self, count: u64) -> Result<()> {
        let Self { most, of } = *self;
        if count <= most {
            return Ok(());
        }
        let cause = format!("the programs would have about {count} {of}, and the limit is {most}");
        Err(Resource::ProgramSize.short_of(count, most, cause))
    }
}

pub fn check_rank(shape: &[usize]) -> Result<()> {
    if shape.len() > MAX_RANK {
        too_large!("a tensor of {} axes is past the limit of {MAX_RANK}", shape.len());
    }
    Ok(())
}

/// The elements of a tensor of this shape, if that is within the limits.
pub fn checked_elements(shape: &[usize]) -> Result<usize> {
    check_rank(shape)?;
    match shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size.max(1))) {
        Some(..=MAX_TENSOR_ELEMENTS) => Ok(shape.iter().product()),
        _ => too_large!(
            "a tensor of shape {shape:?} is past the limit of {MAX_TENSOR_ELEMENTS} elements"
        ),
    }
}
