//! Placing a layer that uses no crossbars on the cores of its producer or reader, to save a transfer.

use super::Placer;
use crate::graph::Window;
use crate::options::Lever;
use crate::spatial::cost::factors;
use crate::spatial::layout::footprint;
use crate::spatial::layout::tiles::VectorTile;
use crate::spatial::mapping::distinct;
use crate::spatial::{Head, LayerId, Placement, Planner, Tile, Tiling};
use pimc_target::CoreId;

pub struct Timed {
    pub placement: Placement,
    pub time: f64,
}

impl Placer<'_> {
    /// The placement that fuses a layer ahead of its reader, where each of the reader's tasks needs
    /// just one of its tiles.
    pub fn ahead(&self, id: LayerId) -> Option<Placement> {
        let network = self.planner.network;
        let layer = &network[id];
        let reader = self.pointwise_reader(id)?;
        let Some(Placement::Crossbars { resident, tile }) = self.placed[reader] else {
            return None;
        };
        let held = &self.residents[resident];
        let is_fusible = self.is_all_that_is_read(id, reader)
            && held.cores.len() == held.copies
            && layer.shape.w.is_multiple_of(held.layout.shift);
        let tile = Tile {
            rows: tile.rows,
            columns: tile.columns.min(layer.shape.w),
            channels: layer.shape.c,
        };
        is_fusible.then_some(Placement::Ahead { reader, resident, tile })
    }

    /// Whether `reader` takes this elementwise layer whole, position for position, and no other.
    fn is_all_that_is_read(&self, id: LayerId, reader: LayerId) -> bool {
        let layer = &self.planner.network[id];
        let reader = &self.planner.network[reader];
        let input = &reader.sources[0];
        matches!(layer.head, Head::Elementwise)
            && input.parts.iter().all(|part| part.layer == id)
            && input.shape == layer.shape
            && reader.shape.dims()[..3] == layer.shape.dims()[..3]
    }

    fn pointwise_reader(&self, id: LayerId) -> Option<LayerId> {
        let &[reader] = &self.readers[id][..] else { return None };
        let conv = self.planner.network[reader].convolution()?;
        (conv.linear.window == Window::POINT).then_some(reader)
    }

    /// The best placement on the tiles and cores of a producer or of the reader, which saves a
    /// transfer.
    pub fn best_beside(&self, id: LayerId, home: &[CoreId]) -> Option<Timed> {
        let Planner { network, candidates, estimator, .. } = self.planner;
        let layer = &network[id];
        let is_pointwise =
            matches!(layer.head, Head::Elementwise | Head::ReduceChannels { .. } | Head::Store(_));
        if !(is_pointwise && candidates.pins[id].is_empty() && self.uses(Lever::VectorSpreading)) {
            return None;
        }
        let producers = layer.sources.iter().enumerate().filter_map(|(index, source)| {
            let [part] = &source.parts[..] else { return None };
            let is_whole = part.channels.len() == network[part.layer].shape.c;
            is_whole.then(|| self.beside(id, part.layer, Some(index)))?
        });
        let reader = self.pointwise_reader(id).and_then(|reader| {
            let Timed { placement, time } = self.beside(id, reader, None)?;
            let block = Tiling { shape: layer.shape, tile: placement.tile() }.block(0);
            Some(Timed {
                placement,
                time: time - estimator.fetch(&network[reader].sources[0], block),
            })
        });
        let is_at_home = |timed: &Timed| {
            timed
                .placement
                .cores(&self.residents)
                .iter()
                .all(|core| home.binary_search(core).is_ok())
        };
        let sliced = self.pointwise_reader(id).and_then(|reader| self.under_slices(id, reader));
        producers
            .chain(reader)
            .chain(sliced)
            .filter(is_at_home)
            .min_by(|a, b| a.time.total_cmp(&b.time))
    }

    /// A layer cut as its reader's inputs are, so that each lane makes the channels that it multiplies.
    fn under_slices(&self, id: LayerId, reader: LayerId) -> Option<Timed> {
        let Planner { network, estimator, .. } = self.planner;
        let Some(Placement::Crossbars { resident, tile }) = self.placed[reader] else {
            return None;
        };
        let layer = &network[id];
        let held = &self.residents[resident];
        let input = &network[reader].sources[0];
        let is_all_outputs = tile.channels == network[reader].shape.c;
        let tile = Tile { channels: held.layout.slice.inputs, ..tile };
        let tiling = Tiling { shape: layer.shape, tile };
        let suits = is_all_outputs
            && self.is_all_that_is_read(id, reader)
            && tile.channels < layer.shape.c
            && tile.columns <= layer.shape.w
            && held.cores.len() == held.copies * tiling.grid().channels
            && footprint::of_vector_task(network, layer, tile)
                <= estimator.capacity / factors::TASKS_PER_SCRATCHPAD;
        suits.then(|| {
            let cores = distinct(&held.cores).len();
            let saved = estimator.delivery(id, tile) + estimator.fetch(input, tiling.block(0));
            let rounds = tiling.count().div_ceil(cores) as f64;
            let time = VectorTile::timed(estimator, id, tile, cores, None).time - rounds * saved;
            Timed {
                time: time * factors::EXPOSED_UNDER_CROSSBARS,
                placement: Placement::Vectors { tile, cores: held.cores.clone() },
            }
        })
    }

    /// A layer on the tiles and cores of `other`, which holds its source `local`.
    fn beside(&self, id: LayerId, other: LayerId, local: Option<usize>) -> Option<Timed> {
        let Planner { network, estimator, .. } = self.planner;
        let layer = &network[id];
        let placement = self.placed[other].as_ref()?;
        let theirs = Tiling { shape: network[other].shape, tile: placement.tile() };
        let is_all_channels = theirs.tile.channels == theirs.shape.c;
        let tile = Tile {
            rows: theirs.tile.rows,
            columns: theirs.tile.columns.min(theirs.shape.w),
            channels: if is_all_channels {
                layer.shape.c
            } else {
                theirs.tile.channels.min(layer.shape.c)
            },
        };
        let cores = placement.cores(&self.residents);
        let is_summed = matches!(*placement, Placement::Crossbars { resident, .. }
            if cores.len() > self.residents[resident].copies * theirs.grid().channels);
        let suits = theirs.shape.dims()[..3] == layer.shape.dims()[..3]
            && theirs.grid() == Tiling { shape: layer.shape, tile }.grid()
            && !is_summed
            && footprint::of_vector_task(network, layer, tile)
                <= estimator.capacity / factors::TASKS_PER_SCRATCHPAD;
        suits.then(|| Timed {
            time: VectorTile::timed(estimator, id, tile, distinct(cores).len(), local).time,
            placement: Placement::Vectors { tile, cores: cores.to_vec() },
        })
    }
}
