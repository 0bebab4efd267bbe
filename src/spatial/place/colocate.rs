//! Placing a layer that uses no crossbars on the tiles and cores of a neighbour, to save a transfer.
//!
//! A layer that works position by position needs only the same positions of its operands. If it is
//! tiled as its producer is, each operand is already on the right core. If it is tiled as its reader
//! is, so is each result. Every such placement is timed, less the transfers that it saves.

use super::Placer;
use crate::graph::Window;
use crate::spatial::cost::factors;
use crate::spatial::layout::footprint;
use crate::spatial::layout::tiles::VectorTile;
use crate::spatial::{Head, Layer, LayerId, Lever, Placement, Tile, Tiling, distinct};
use pimc_target::CoreId;

/// A placement, and its time in ns less what it saves its neighbour.
pub struct Colocated {
    pub placement: Placement,
    pub time: f64,
}

impl Placer<'_> {
    /// The quickest that lies within the `stage`, whose cores are in ascending order.
    pub(super) fn best_colocated(&self, id: LayerId, stage: &[CoreId]) -> Option<Colocated> {
        let layer = &self.network[id];
        let is_pointwise =
            matches!(layer.head, Head::Elementwise | Head::ReduceChannels { .. } | Head::Store(_));
        if !(is_pointwise && self.pins[id].is_empty() && self.settings.uses(Lever::VectorSpreading))
        {
            return None;
        }
        let mut offers = Vec::new();
        for (index, source) in layer.sources.iter().enumerate() {
            if let [part] = &source.parts[..]
                && part.channels.len() == self.network[part.layer].shape.c
            {
                offers.extend(self.on_tiles_of(id, part.layer, Some(index)));
            }
        }
        if let Some(reader) = self.pointwise_reader(id) {
            offers.extend(self.on_reader_tiles(id, reader));
            offers.extend(self.on_reader_slices(id, reader));
        }
        let is_in_stage = |offer: &Colocated| {
            let cores = offer.placement.cores(&self.residents);
            cores.iter().all(|core| stage.binary_search(core).is_ok())
        };
        offers.into_iter().filter(is_in_stage).min_by(|a, b| a.time.total_cmp(&b.time))
    }

    /// The placement that does a layer in its reader's input buffer. Each of the reader's tasks must
    /// need just one of its tiles.
    pub(super) fn fused_into_reader(&self, id: LayerId) -> Option<Placement> {
        let layer = &self.network[id];
        let reader = self.pointwise_reader(id)?;
        let Some(Placement::Crossbars { resident, tile }) = self.placed[reader] else {
            return None;
        };
        let weights = &self.residents[resident];
        let has_one_slice = weights.cores.len() == weights.copies;
        if !(self.is_whole_input_of(id, reader)
            && has_one_slice
            && layer.shape.w.is_multiple_of(weights.layout.shift))
        {
            return None;
        }
        let columns = tile.columns.min(layer.shape.w);
        let tile = Tile { rows: tile.rows, columns, channels: layer.shape.c };
        Some(Placement::Ahead { reader, resident, tile })
    }

    /// Whether a task on this tile leaves room on these cores for the tensors that wait there.
    pub(super) fn fits_comfortably(&self, layer: &Layer, tile: Tile, cores: &[CoreId]) -> bool {
        footprint::of_vector_task(self.network, layer, tile)
            <= self.scratchpad(cores) / factors::TASKS_PER_SCRATCHPAD
    }

    /// Whether `reader` takes this elementwise layer whole, position for position, and no other.
    fn is_whole_input_of(&self, id: LayerId, reader: LayerId) -> bool {
        let layer = &self.network[id];
        let reader = &self.network[reader];
        let input = &reader.sources[0];
        matches!(layer.head, Head::Elementwise)
            && input.parts.iter().all(|part| part.layer == id)
            && input.shape == layer.shape
            && reader.shape.dims()[..3] == layer.shape.dims()[..3]
    }

    /// The layer's only reader, if that is a 1×1 convolution on whose lanes it may run.
    fn pointwise_reader(&self, id: LayerId) -> Option<LayerId> {
        let &[reader] = &self.readers[id][..] else { return None };
        let conv = self.network[reader].convolution()?;
        (conv.linear.window == Window::POINT && self.settings.uses(Lever::FusedAhead))
            .then_some(reader)
    }

    fn on_reader_tiles(&self, id: LayerId, reader: LayerId) -> Option<Colocated> {
        let Colocated { placement, time } = self.on_tiles_of(id, reader, None)?;
        let block = Tiling { shape: self.network[id].shape, tile: placement.tile() }.block(0);
        let saved = self.estimator.fetch(&self.network[reader].sources[0], block);
        Some(Colocated { placement, time: (time - saved) * factors::EXPOSED_UNDER_CROSSBARS })
    }

    /// Cut as the reader's inputs are, so that each lane makes the channels that it multiplies.
    fn on_reader_slices(&self, id: LayerId, reader: LayerId) -> Option<Colocated> {
        let Self { network, estimator, .. } = *self;
        let Some(Placement::Crossbars { resident, tile }) = self.placed[reader] else {
            return None;
        };
        let layer = &network[id];
        let weights = &self.residents[resident];
        let has_all_outputs = tile.channels == network[reader].shape.c;
        let tile = Tile { channels: weights.layout.slice.inputs, ..tile };
        let tiling = Tiling { shape: layer.shape, tile };
        let suits = has_all_outputs
            && self.is_whole_input_of(id, reader)
            && tile.channels < layer.shape.c
            && tile.columns <= layer.shape.w
            && weights.cores.len() == weights.copies * tiling.grid().channels
            && self.fits_comfortably(layer, tile, &weights.cores);
        if !suits {
            return None;
        }
        let cores = distinct(&weights.cores).len();
        let input = &network[reader].sources[0];
        let saved = estimator.delivery(id, tile) + estimator.fetch(input, tiling.block(0));
        let rounds = tiling.count().div_ceil(cores) as f64;
        let time = VectorTile::timed(estimator, id, tile, cores, None).time - rounds * saved
            + self.exchange_time(id, tile, None);
        Some(Colocated {
            time: time * factors::EXPOSED_UNDER_CROSSBARS,
            placement: Placement::Vectors { tile, cores: weights.cores.clone() },
        })
    }

    /// On the tiles and cores of `other`. If that makes one of its sources, `local` says which.
    fn on_tiles_of(&self, id: LayerId, other: LayerId, local: Option<usize>) -> Option<Colocated> {
        let layer = &self.network[id];
        let placement = self.placed[other].as_ref()?;
        let theirs = Tiling { shape: self.network[other].shape, tile: placement.tile() };
        let mut channels = layer.shape.c;
        if theirs.tile.channels != theirs.shape.c {
            channels = channels.min(theirs.tile.channels);
        }
        let columns = theirs.tile.columns.min(theirs.shape.w);
        let tile = Tile { rows: theirs.tile.rows, columns, channels };
        let cores = placement.cores(&self.residents);
        // Several cores then add up a part of each tile, so none has all of it.
        let has_partial_sums = matches!(*placement, Placement::Crossbars { resident, .. }
            if cores.len() > self.residents[resident].copies * theirs.grid().channels);
        let suits = theirs.shape.dims()[..3] == layer.shape.dims()[..3]
            && theirs.grid() == Tiling { shape: layer.shape, tile }.grid()
            && !has_partial_sums
            && self.fits_comfortably(layer, tile, cores);
        if !suits {
            return None;
        }
        Some(Colocated {
            time: VectorTile::timed(self.estimator, id, tile, distinct(cores).len(), local).time
                + self.exchange_time(id, tile, local),
            placement: Placement::Vectors { tile, cores: cores.to_vec() },
        })
    }
}
