//! From a policy's decision to a mapping: tiles for the layers on crossbars, and then tiles and cores
//! for the rest, one layer after another.
//!
//! - `vector` places a layer that uses no crossbars, and `load` one that reads global memory.
//! - `colocate` offers it the tiles and cores of a neighbour, which saves a transfer.
//! - `state` places what stays in the scratchpads from one sample to the next.
//! - `step` counts the messages of a decoder's step, and keeps them short.
//! - `mesh` lays each layer's image over the mesh the same way round.
//! - `sited` makes a mapping of one that has been refined, in which all of this is already chosen.

mod colocate;
mod load;
pub mod mesh;
mod sited;
mod state;
mod step;
mod vector;

pub use sited::sited;

use super::cost::estimate::{Estimator, SliceEstimate};
use super::cost::factors::{self, WorkPerWave};
use super::layout::replicated;
use super::policy::{Assignment, Decision, Problem};
use super::spec::Pin;
use super::{
    ByLayer, Candidates, Convolution, LayerId, Lever, Mapping, Network, Placement, Resident,
    ResidentId, Settings, Tile, Tiling,
};
use index_vec::{IndexVec, index_vec};
use pimc_base::{Error, Result};
use pimc_target::{CoreId, Target};

/// Completes a decision that has been checked. Each layer is made in about so many `waves`.
pub fn place(
    problem: &Problem,
    target: &Target,
    mut decision: Decision,
    waves: ByLayer<usize>,
) -> Result<Mapping> {
    let network = problem.candidates.network;
    let offered = Vec::from_iter(problem.cores.iter().map(|core| CoreId::new(core.id)));
    let mut placer = Placer::new(problem.candidates, target, &problem.estimator, &offered, waves);
    decision.assignments.iter_mut().for_each(|assignment| assignment.layers.sort_unstable());
    decision.assignments.sort_by_key(|assignment| assignment.layers[0]);
    for assignment in &decision.assignments {
        placer.on_crossbars(assignment, &decision)?;
    }
    placer.find_widths_read();
    let mut stage_cores = decision.stage_cores;
    stage_cores.resize(network.layers.len(), 0..offered.len());
    for (id, cores) in network.ids().zip(&stage_cores) {
        if placer.placed[id].is_none() {
            placer.placed[id] = Some(placer.on_vectors(id, &offered[cores.clone()])?);
        }
    }
    stage_cores.dedup();
    let stages = stage_cores.into_iter().map(|cores| offered[cores].to_vec()).collect();
    Ok(placer.into_mapping(stages))
}

/// A mapping while it is being made.
struct Placer<'a> {
    network: &'a Network,
    target: &'a Target,
    estimator: &'a Estimator<'a>,
    settings: &'a Settings,
    pins: &'a ByLayer<Pin>,
    /// The cores that the mapping may use, in ascending order.
    offered: &'a [CoreId],
    waves: ByLayer<usize>,
    readers: ByLayer<Vec<LayerId>>,
    residents: IndexVec<ResidentId, Resident>,
    placed: ByLayer<Option<Placement>>,
    /// The vector work given to each core so far, in ns.
    vector_load: IndexVec<CoreId, f64>,
    /// The state that each core holds so far.
    state_bytes: IndexVec<CoreId, usize>,
    /// The most channels of each layer that one task of a reader needs.
    widths_read: ByLayer<usize>,
}

impl<'a> Placer<'a> {
    fn new(
        candidates: &'a Candidates,
        target: &'a Target,
        estimator: &'a Estimator<'a>,
        offered: &'a [CoreId],
        waves: ByLayer<usize>,
    ) -> Self {
        let network = candidates.network;
        Self {
            network,
            target,
            estimator,
            settings: &candidates.settings,
            pins: &candidates.pins,
            offered,
            waves,
            readers: network.readers(),
            residents: IndexVec::new(),
            placed: index_vec![None; network.layers.len()],
            vector_load: index_vec![0.0; target.core_count()],
            state_bytes: index_vec![0; target.core_count()],
            widths_read: index_vec![1; network.layers.len()],
        }
    }

    fn into_mapping(self, stages: Vec<Vec<CoreId>>) -> Mapping {
        let layers = self.placed.into_iter().flatten().collect();
        Mapping { residents: self.residents, layers, stages }
    }

    fn on_crossbars(&mut self, assignment: &Assignment, decision: &Decision) -> Result<()> {
        let network = self.network;
        let mut resident = Resident {
            owner: LayerId::new(assignment.layers[0]),
            layout: assignment.option.layout,
            copies: assignment.copies,
            cores: assignment.cores.iter().map(|&index| self.offered[index]).collect(),
        };
        for id in assignment.layers.iter().copied().map(LayerId::new) {
            let tile = network[id]
                .convolution()
                .and_then(|conv| self.crossbar_tile(id, conv, &resident, decision.splits_by_rows))
                .ok_or_else(|| no_tile(&network[id].name))?;
            let may_move = !decision.keeps_lane_order && self.pins[id].cores.is_none();
            if id == resident.owner && may_move && self.settings.uses(Lever::Placement) {
                self.align_lanes(&mut resident, tile)?;
            }
            self.placed[id] =
                Some(Placement::Crossbars { resident: self.residents.next_idx(), tile });
        }
        self.residents.push(resident);
        Ok(())
    }

    fn crossbar_tile(
        &self,
        id: LayerId,
        conv: Convolution,
        Resident { layout, copies, cores, .. }: &Resident,
        splits_by_rows: bool,
    ) -> Option<Tile> {
        let shape = conv.layer.shape;
        let estimate = SliceEstimate::new(self.estimator, conv, *layout);
        if let Some(pinned) = self.pins[id].tile {
            return Some(estimate.tile(pinned.rows, pinned.columns.next_multiple_of(layout.shift)));
        }
        let windows_of_a_copy = shape.positions() / layout.shift / copies;
        let waves = self.waves_of(id, windows_of_a_copy, factors::WINDOWS);
        let partition = replicated::partition(conv, layout, *copies, waves);
        let wanted = if splits_by_rows && shape.h > 1 {
            let rows = (shape.h / (copies * self.waves[id])).max(1);
            estimate.tile(rows, shape.w.next_multiple_of(layout.shift))
        } else {
            partition.even_tile()
        };
        partition.fitting_tile(wanted, self.scratchpad(cores), |tile| estimate.bytes(tile))
    }

    /// Lets the lanes swap cores, so that the mesh mirrors the image of the owner, which has this tile.
    fn align_lanes(&self, resident: &mut Resident, tile: Tile) -> Result<()> {
        let conv = resident.weights(self.network)?;
        let sizes = resident.layout.slice_crossbars(conv, self.estimator.cells);
        let shape = conv.layer.shape;
        let patches = Tiling { shape, tile: Tile { channels: shape.c, ..tile } };
        let size = |lane: usize| sizes[lane % sizes.len()];
        mesh::align(self.target, &mut resident.cores, size, patches, sizes.len());
        Ok(())
    }

    /// A layer with little `work` for each lane takes fewer, since its tiles would be mostly halo and
    /// handshakes.
    fn waves_of(&self, id: LayerId, work: usize, needed: WorkPerWave) -> usize {
        let all = self.waves[id];
        let scaled = (all * work / needed.for_all_waves).max(factors::FEWEST_WAVES);
        scaled.min(all).min(work / needed.least_in_a_wave).max(1)
    }

    /// The bytes of the smallest scratchpad of these cores, which all take tiles of one size.
    fn scratchpad(&self, cores: &[CoreId]) -> usize {
        let sizes = cores.iter().map(|&core| self.target.core(core).addressable_bytes());
        sizes.min().expect("a layer has at least one core")
    }
}

/// Our bug, since [`Candidates`](super::Candidates) has found that some tile fits.
fn no_tile(layer: &str) -> Error {
    Error::Internal(format!("no tile of `{layer}` fits"))
}
