//! From a policy's allotment to a mapping: tiles for the layers on crossbars, and then the rest.

pub mod colocate;
pub mod loads;
pub mod mesh;
pub mod pack;
pub mod state;
pub mod vector;

use super::cost::estimate::SliceEstimate;
use super::cost::factors;
use super::cost::factors::WorkPerWave;
use super::layout::candidates::Assignment;
use super::layout::replicated;
use super::policy::Allotment;
use super::{
    ByLayer, Convolution, LayerId, Mapping, Placement, Planner, Resident, ResidentId, Tile, Tiling,
};
use crate::options::{Lever, Replication};
use index_vec::{IndexVec, index_vec};
use pimc_base::{Error, Result};
use pimc_target::CoreId;

pub struct Placer<'a> {
    pub planner: &'a Planner<'a>,
    waves: ByLayer<usize>,
    pub readers: ByLayer<Vec<LayerId>>,
    pub residents: IndexVec<ResidentId, Resident>,
    pub placed: ByLayer<Option<Placement>>,
    /// The vector work given to each core so far.
    pub load: IndexVec<CoreId, f64>,
    /// The bytes of state that each core holds so far.
    pub lodged: IndexVec<CoreId, usize>,
}

pub fn place(mut placer: Placer, allotment: Allotment) -> Result<Mapping> {
    let Allotment { mut assignments, homes } = allotment;
    assignments.sort_by_key(|assignment| assignment.users[0]);
    for assignment in assignments {
        placer.settle(assignment)?;
    }
    for (id, home) in homes.iter_enumerated() {
        if placer.placed[id].is_none() {
            placer.placed[id] = Some(placer.on_vectors(id, &placer.planner.seats[home.clone()])?);
        }
    }
    let mut homes = homes.raw;
    homes.dedup();
    let stages = homes.into_iter().map(|home| placer.planner.seats[home].to_vec()).collect();
    let layers = placer.placed.into_iter().flatten().collect();
    Ok(Mapping { residents: placer.residents, layers, stages })
}

impl<'a> Placer<'a> {
    pub fn new(planner: &'a Planner<'a>, waves: ByLayer<usize>) -> Self {
        Self {
            planner,
            readers: planner.network.readers(),
            residents: IndexVec::new(),
            placed: index_vec![None; waves.len()],
            load: index_vec![0.0; planner.target.core_count()],
            lodged: index_vec![0; planner.target.core_count()],
            waves,
        }
    }

    pub fn uses(&self, lever: Lever) -> bool {
        self.planner.candidates.options.uses(lever)
    }

    /// A layer with little `work` for each lane takes fewer, since its tiles would be mostly halo and
    /// handshakes.
    pub fn waves_of(&self, id: LayerId, work: usize, grain: WorkPerWave) -> usize {
        let all = self.waves[id];
        let scaled = (all * work / grain.for_all_waves).max(factors::FEWEST_WAVES);
        scaled.min(all).min(work / grain.least_in_a_wave).max(1)
    }

    fn settle(&mut self, Assignment { users, option, copies, cores }: Assignment) -> Result<()> {
        let Planner { network, candidates, target, policy, .. } = *self.planner;
        let seats = &self.planner.seats;
        let cores = cores.iter().map(|seat| seats[seat.index()]).collect();
        let mut resident = Resident { owner: users[0], layout: option.layout, copies, cores };
        for &id in &users {
            let tile =
                network[id].convolution().and_then(|conv| self.crossbar_tile(id, conv, &resident));
            let tile = tile.ok_or_else(|| no_tile(&network[id].name))?;
            let may_move = policy != Replication::Width && candidates.pins[id].cores.is_none();
            if id == resident.owner && may_move && self.uses(Lever::Placement) {
                let sizes =
                    option.layout.slice_crossbars(resident.weights(network)?, candidates.cells);
                let shape = network[id].shape;
                let patches = Tiling { shape, tile: Tile { channels: shape.c, ..tile } };
                let size = |lane: usize| sizes[lane % sizes.len()];
                mesh::align(target, &mut resident.cores, size, patches, sizes.len());
            }
            self.placed[id] =
                Some(Placement::Crossbars { resident: self.residents.next_idx(), tile });
        }
        self.residents.push(resident);
        Ok(())
    }

    fn crossbar_tile(&self, id: LayerId, conv: Convolution, resident: &Resident) -> Option<Tile> {
        let Planner { candidates, estimator, policy, .. } = self.planner;
        let Resident { layout, copies, .. } = resident;
        let shape = conv.layer.shape;
        let estimate = SliceEstimate::new(estimator, conv, *layout);
        if let Some(pinned) = candidates.pins[id].tile {
            return Some(estimate.tile(pinned.rows, pinned.columns.next_multiple_of(layout.shift)));
        }
        let each = shape.positions() / layout.shift / copies;
        let waves = self.waves_of(id, each, factors::WINDOWS);
        let partition = replicated::partition(conv, layout, *copies, waves);
        let first = if *policy == Replication::Width && shape.h > 1 {
            let rows = (shape.h / (copies * self.waves[id])).max(1);
            estimate.tile(rows, shape.w.next_multiple_of(layout.shift))
        } else {
            partition.even_tile()
        };
        partition.fitting_tile(first, estimator.capacity, |tile| estimate.bytes(tile))
    }
}

/// [`Candidates`](super::Candidates) has found that some tile fits.
pub fn no_tile(layer: &str) -> Error {
    Error::Internal(format!("no tile of `{layer}` fits"))
}
