//! Placing a state in the scratchpads, and the layers that work where it lies.

use super::Placer;
use crate::graph::Shape;
use crate::spatial::cost::factors;
use crate::spatial::layout::footprint;
use crate::spatial::layout::tiles::{VectorTile, even_sizes};
use crate::spatial::network::state;
use crate::spatial::{Block, Head, Layer, LayerId, Placement, Planner, Tile, Tiling};
use pimc_base::{Error, Result};

impl Placer<'_> {
    /// `None` for a layer that is free to run elsewhere.
    pub fn with_state(&mut self, id: LayerId) -> Result<Option<Placement>> {
        let Planner { network, candidates, .. } = self.planner;
        match network[id].head {
            Head::ReadState(_) => self.lodge(id).map(Some),
            Head::WriteState { state, .. } => {
                self.beside_state(id, network.states[state].recall).map(Some)
            }
            _ if candidates.pins[id].is_empty() => Ok(self.on_cache(&network[id])),
            _ => Ok(None),
        }
    }

    /// On the cores that hold the least state so far, whatever their stage: a step waits for the one
    /// before it, so stages do not run at the same time.
    fn lodge(&mut self, id: LayerId) -> Result<Placement> {
        let Planner { network, candidates, seats, .. } = self.planner;
        let layer = &network[id];
        let pin = &candidates.pins[id];
        let mut cores = pin.cores.clone().unwrap_or_else(|| {
            let mut seats = seats.clone();
            seats.sort_by_key(|&core| self.lodged[core]);
            seats
        });
        cores.truncate(pin.copies.unwrap_or(cores.len()));
        let tile = pin.tile.unwrap_or_else(|| self.state_tile(id, cores.len()));
        let tiling = Tiling { shape: layer.shape, tile };
        if !Block::whole(layer.shape).holds_contiguously(tiling.block(0)) {
            return Err(Error::Usage(format!(
                "the state `{}` needs tiles of whole rows, of whole positions of a row, or of one position",
                layer.name
            )));
        }
        cores.truncate(tiling.count());
        for (nth, &core) in (0..tiling.count()).zip(cores.iter().cycle()) {
            self.lodged[core] += tiling.block(nth).elements() * network.bytes_of(layer.element);
        }
        Ok(Placement::Vectors { tile, cores })
    }

    /// A cache is cut as finely as its product gains by.
    fn state_tile(&self, id: LayerId, cores: usize) -> Tile {
        let Planner { network, estimator, .. } = self.planner;
        let shape = network[id].shape;
        let width = network.bytes_of(network[id].element);
        let largest = leading(shape, (state::largest_tile(estimator.capacity) / width).max(1));
        let mut readers = self.readers[id].iter().copied();
        let Some(product) = readers.find(|&one| self.cache_of(&network[one]) == Some(id)) else {
            return largest;
        };
        let tiles = even_sizes(shape.w).filter(|&columns| columns <= largest.columns);
        let timed = tiles.map(|columns| Tile { rows: 1, columns, ..largest }).filter_map(|tile| {
            Some((
                self.product_time(product, self.product_tile(&network[product], tile)?, cores),
                tile,
            ))
        });
        timed.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(largest, |(_, tile)| tile)
    }

    /// Every tile of a head is sent the same rows, one message after another.
    fn product_time(&self, id: LayerId, tile: Tile, cores: usize) -> f64 {
        let estimator = &self.planner.estimator;
        let product = &self.planner.network[id];
        let sending =
            estimator.fetch(&product.sources[0], product.reads(tile.at_origin())[0].block);
        let listeners = product.shape.c.div_ceil(tile.channels) as f64;
        VectorTile::timed(estimator, id, tile, cores, Some(1)).time
            + factors::SERIAL_SHARE_OF_CACHE_MESSAGES * listeners * sending
    }

    /// A product with a cache runs on the cache's tiles.
    fn on_cache(&self, product: &Layer) -> Option<Placement> {
        let cache = self.placed[self.cache_of(product)?].as_ref()?;
        let tile = self.product_tile(product, cache.tile())?;
        Some(Placement::Vectors { tile, cores: cache.cores(&self.residents).to_vec() })
    }

    /// The state that is all of a product's right operand.
    fn cache_of(&self, product: &Layer) -> Option<LayerId> {
        let (Head::Product, [_, right, ..]) = (&product.head, &product.sources[..]) else {
            return None;
        };
        let [part] = &right.parts[..] else { return None };
        let held = &self.planner.network[part.layer];
        (matches!(held.head, Head::ReadState(_)) && held.shape == right.shape).then_some(part.layer)
    }

    /// That which reads just one tile of the cache, if there is room for it.
    fn product_tile(&self, product: &Layer, cache: Tile) -> Option<Tile> {
        let Planner { network, estimator, .. } = self.planner;
        let tile = Tile { rows: cache.rows, columns: product.shape.w, channels: cache.columns };
        let fits = footprint::of_vector_task(network, product, tile)
            <= estimator.capacity / factors::TASKS_PER_SCRATCHPAD;
        (fits && cache.channels == product.sources[1].shape.c).then_some(tile)
    }

    /// Only its own core can write a tile of state.
    fn beside_state(&self, keep: LayerId, recall: LayerId) -> Result<Placement> {
        let Planner { network, candidates, .. } = self.planner;
        let unplaced = || Error::Internal(format!("`{}` has no place", network[recall].name));
        let placement = self.placed[recall].clone().ok_or_else(unplaced)?;
        let pin = &candidates.pins[keep];
        let cores = placement.cores(&self.residents);
        let agrees = pin.tile.is_none_or(|tile| tile == placement.tile())
            && pin.copies.is_none_or(|copies| copies == cores.len())
            && pin.cores.as_ref().is_none_or(|pinned| pinned.starts_with(cores));
        if agrees {
            Ok(placement)
        } else {
            Err(Error::Usage(format!(
                "`{}` runs where the state `{}` lies; pin the two alike, or only the state",
                network[keep].name, network[recall].name
            )))
        }
    }
}

/// The longest run of a tensor's first elements that is a tile.
fn leading(shape: Shape, most: usize) -> Tile {
    Tile {
        rows: (most / (shape.w * shape.c)).clamp(1, shape.h),
        columns: (most / shape.c).clamp(1, shape.w),
        channels: most.min(shape.c),
    }
}
