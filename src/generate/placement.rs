//! How many chips a decoder takes, and how much of it must be compiled to know its costs.

use super::phase::{DECODE, Job};
use crate::compile::{Compiled, MANY_WEIGHTS, Repeats, Staging, compile, on_enough_chips};
use crate::frontend::{Blocks, LoadOptions, Model, StepFile, StepSizes};
use pimc_base::error::{Resource, Tried};
use pimc_base::limits::MAX_SEGMENTS;
use pimc_base::text::counted;
use pimc_base::{Error, Result};

pub struct Placement {
    /// What is to be compiled, which may lack some of the blocks.
    pub step: StepFile,
    /// `None` where the compiler is left to choose.
    stages: Option<Stages>,
}

struct Stages {
    blocks: Blocks,
    staging: Staging,
    /// The blocks that are compiled.
    compiled: usize,
}

impl Placement {
    pub fn new(job: &Job, step: &StepFile, sizes: StepSizes) -> Result<Self> {
        let mut step = step.clone();
        if !job.writes_bundles() && job.loading.calibration.is_none() {
            step.drop_embedding();
        }
        let is_open = job.request.options.mapping.is_none() && job.chip.cores().is_some();
        let Some(blocks) = step.blocks().filter(|_| is_open) else {
            return Ok(Self { step, stages: None });
        };
        let Some(staging) = staging(job, &step, &blocks, sizes)? else {
            return Ok(Self { step, stages: None });
        };
        // One stage stands for all. The blocks that are left over share their chip with the scores.
        let mut compiled = blocks.count();
        let sample = staging.blocks + blocks.count() % staging.blocks;
        if sample < compiled
            && !job.writes_bundles()
            && !job.request.every_block
            && let Some(short) = step.shortened(&blocks, sample)?
        {
            step = short;
            compiled = sample;
        }
        Ok(Self { step, stages: Some(Stages { blocks, staging, compiled }) })
    }

    pub fn compile(&self, job: &Job, model: &Model) -> Result<(Compiled, Option<Repeats>)> {
        let options = &job.options(DECODE);
        let Some(Stages { blocks, staging, compiled: count }) = &self.stages else {
            if job.request.chips.is_some() || options.mapping.is_some() {
                return Ok((compile(model, job.chip, options)?, None));
            }
            return Ok((on_enough_chips(model, &[], job.chip, options)?.0, None));
        };
        let (compiled, segments) =
            on_enough_chips(model, &staging.ends(blocks, *count), job.chip, options)?;
        let times = blocks.count() / staging.blocks;
        Ok((compiled, (*count < blocks.count()).then_some(Repeats { segments, times })))
    }

    /// If only some of the blocks are compiled: how many, and of how many.
    pub fn sampled_blocks(&self) -> Option<[usize; 2]> {
        let counts = self.stages.as_ref().map(|own| [own.compiled, own.blocks.count()]);
        counts.filter(|[some, all]| some < all)
    }
}

/// `None` if one chip holds the model, or the chips that were asked for must take turns.
fn staging(
    job: &Job,
    step: &StepFile,
    blocks: &Blocks,
    sizes: StepSizes,
) -> Result<Option<Staging>> {
    let options = &job.request.options;
    // Integers change neither the layers nor their sizes.
    let floats = LoadOptions {
        numerics: None,
        weight_bits: None,
        weight_group: None,
        ..job.loading.clone()
    };
    let (graph, pairs) = step.outline(sizes, &floats)?;
    let bits = job.loading.weight_bits.unwrap_or(options.bits);
    let is_large = step.weights() > MANY_WEIGHTS;
    let all = match Staging::all(&graph, &pairs, blocks, bits, job.chip, options) {
        Err(error) if error.does_not_fit() && is_large => return Err(error),
        // The compile will have advice.
        outcome => outcome.ok_unless_fatal()?,
    };
    let Some(fewest) = all.iter().flatten().copied().min_by_key(|own| own.chips) else {
        return Ok(None);
    };
    let asked = job.request.chips;
    if fewest.chips == 1 {
        return Ok(None);
    }
    if let Some(staging) = all.into_iter().flatten().find(|own| Some(own.chips) <= asked) {
        return Ok(Some(staging));
    }
    if asked.is_none() && fewest.chips <= MAX_SEGMENTS {
        job.request.monitor.notice(&format!(
            "the model is larger than the chip, so it takes {} of them, with {} to a stage",
            fewest.chips,
            counted(fewest.blocks, "block")
        ));
        return Ok(Some(fewest));
    }
    if !is_large {
        return Ok(None);
    }
    Err(too_few_chips(fewest.chips, asked))
}

fn too_few_chips(needed: usize, asked: Option<usize>) -> Error {
    let (available, cause) = match asked.filter(|_| needed <= MAX_SEGMENTS) {
        Some(chips) => {
            (chips, format!("and there are {chips}; give --chips {needed}, or leave it out"))
        }
        None => (MAX_SEGMENTS, format!("and the limit is {MAX_SEGMENTS}; raise --cores")),
    };
    let cause = format!("the model's weights take {needed} chips, {cause}");
    Resource::Chips.short_of(needed as u64, available as u64, cause)
}
