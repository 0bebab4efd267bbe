//! Calibration of the converters: watches the columns' sums during an exact run, and fits a step
//! to each slice of each matrix.

use super::activity::RowDrives;
use super::block::{Block, blocks};
use super::cells::Programmer;
use super::classes::{GroupClasses, GroupId};
use super::drive::Drive;
use super::histogram::Histogram;
use super::random::{Draw, Stream};
use super::scheme::Scheme;
use super::{Mvmul, Workspace};
use crate::simd;
use pimc_bundle::{Group, MappedBundle, Readout};
use pimc_target::CoreId;
use pimc_target::isa::Opcode;
use rand::RngExt;
use rayon::prelude::*;
use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

/// About this many of a matrix's `mvmul`s are watched, however many there are.
const WATCHED: f64 = 1024.0;
/// Fewer of a wide one, which give this many results.
const WATCHED_RESULTS: f64 = 32.0 * WATCHED;

pub struct AdcCalibration {
    classes: GroupClasses,
    matrices: Vec<MatrixSums>,
}

struct MatrixSums {
    scheme: Scheme,
    readout: Readout,
    blocks: Vec<Block>,
    /// Of its `mvmul`s.
    share: f64,
    /// For each slice.
    histograms: Mutex<Vec<Histogram>>,
    /// Of an input, in each read. An integrator may sum several reads for one of the scheme's digits.
    read_bits: u32,
    drives: Mutex<RowDrives>,
}

impl AdcCalibration {
    /// For a run of this many samples on a physical chip.
    pub fn new(bundle: &MappedBundle, samples: usize) -> Self {
        let classes = GroupClasses::by_matrix(&bundle.manifest);
        let watch = |(place, uses): (&GroupId, usize)| {
            let group = place.group(&bundle.manifest);
            let core = bundle.programs.target.core(CoreId::new(place.core));
            let scheme = Scheme::of(core).holding(group);
            MatrixSums {
                scheme,
                readout: readout(bundle, group),
                blocks: blocks(bundle, group, scheme, Programmer::faultless(scheme)),
                share: WATCHED.min(WATCHED_RESULTS / group.cols as f64) / (uses * samples) as f64,
                histograms: Mutex::new(vec![Histogram::default(); scheme.slices()]),
                read_bits: core.read_bits(),
                drives: Mutex::default(),
            }
        };
        let matrices = classes.representatives.par_iter().zip(uses(bundle, &classes));
        Self { matrices: matrices.map(watch).collect(), classes }
    }

    pub fn watch(&self, mvmul: Mvmul, inputs: &[i64], workspace: &mut Workspace) {
        let matrix = &self.matrices[self.classes.of(mvmul.place)];
        let is_signed = matrix.scheme.has_signed_drive(Some(&matrix.readout));
        let drive = Drive::new(mvmul.input_bits, matrix.scheme.dac_bits, is_signed);
        let reads = Drive::new(mvmul.input_bits, matrix.read_bits, is_signed);
        let mut drives = matrix.drives.lock().unwrap_or_else(PoisonError::into_inner);
        simd::widest(
            #[inline(always)]
            move || drives.add(inputs, reads),
        );
        if mvmul.random(Draw::default(), Stream::Survey).random::<f64>() >= matrix.share {
            return;
        }
        for (block, inputs) in matrix.blocks.iter().zip(inputs.chunks(matrix.scheme.active_rows)) {
            let sums = simd::widest(
                #[inline(always)]
                || block.columns.read(inputs, drive, &mut workspace.wide.sums),
            );
            let mut histograms = matrix.histograms.lock().unwrap_or_else(PoisonError::into_inner);
            for (read, sums) in drive.reads().zip(sums.chunks(block.columns.count())) {
                let slices = sums.chunks(sums.len() / histograms.len());
                for (histogram, sums) in histograms.iter_mut().zip(slices) {
                    // A read's error reaches the result multiplied by its place.
                    histogram.add(sums, read.place().pow(2));
                }
            }
        }
    }

    /// A readout for each matrix, in the order of `data.bin`.
    pub fn finish(self, bundle: &MappedBundle) -> Vec<Readout> {
        let fit = |(matrix, place): (MatrixSums, GroupId)| {
            let MatrixSums { scheme, readout, histograms, drives, .. } = matrix;
            let histograms = histograms.into_inner().unwrap_or_else(PoisonError::into_inner);
            let drives = drives.into_inner().unwrap_or_else(PoisonError::into_inner);
            let weights = bytemuck::cast_slice(bundle.weights(place.group(&bundle.manifest)));
            let activity = drives.activity(weights, scheme);
            Readout { adc_steps: steps(&histograms, scheme), activity, ..readout }
        };
        let matrices = self.matrices.into_par_iter().zip(self.classes.representatives);
        let mut readouts: Vec<_> = matrices.map(fit).collect();
        readouts.sort_by_key(|readout| readout.offset);
        readouts
    }
}

fn readout(bundle: &MappedBundle, group: &Group) -> Readout {
    let plain = Readout { offset: group.offset, ..Readout::default() };
    bundle.manifest.readout(group).cloned().unwrap_or(plain)
}

/// For each matrix, the `mvmul`s of one sample.
fn uses(bundle: &MappedBundle, classes: &GroupClasses) -> Vec<usize> {
    let mut uses = vec![0; classes.representatives.len()];
    for (core, program) in bundle.programs.cores.iter().enumerate() {
        for mvmul in program.iter().filter(|instruction| instruction.op == Opcode::Mvmul) {
            uses[classes.of(GroupId { core, group: mvmul.b as usize })] += 1;
        }
    }
    uses
}

/// For every resolution up to the first whose steps are all 1, so that a run may try another
/// converter than the chip's.
fn steps(histograms: &[Histogram], scheme: Scheme) -> BTreeMap<u32, Vec<f32>> {
    let mut table = BTreeMap::new();
    for bits in scheme.fewest_adc_bits().. {
        let fit = |histogram: &Histogram| histogram.best_step(scheme.highest_code(bits));
        let steps = table.entry(bits).or_insert(Vec::from_iter(histograms.iter().map(fit)));
        if steps.iter().all(|&step| step == 1.0) {
            break;
        }
    }
    table
}
