//! Choosing the tile: the piece of a layer's result that one task makes.
//!
//! Large tiles fetch little input twice and need few messages. Small ones share out evenly, fit the
//! scratchpad, and let the next layer start early. So for each even cut of the columns, the rows are cut
//! to give every worker one tile in each wave, and the cut with the least penalty wins. If its task is too
//! large, the count of waves is raised until it fits.
//!
//! A layer on the vector units is also free in its channels and in how many cores it uses. Each such choice
//! gets its tile in the same way, and the estimator picks among them.

use super::footprint;
use crate::graph::{Shape, Window};
use crate::spatial::cost::estimate::Estimator;
use crate::spatial::cost::factors;
use crate::spatial::{Layer, LayerId, Tile, Tiling};

/// A layer's positions, to be shared out in tiles of some channels.
#[derive(Debug, Clone, Copy)]
pub struct Partition {
    pub shape: Shape,
    pub window: Window,
    pub channels: usize,
    /// A tile's columns are a multiple of this.
    pub grain: usize,
    /// The columns beyond its own that a tile must compute.
    pub overlap: usize,
    /// And the rows.
    pub rows_beyond: usize,
    /// The copies or the cores that take tiles in turn.
    pub workers: usize,
    /// About how many bands the image is made in, from the top down.
    pub waves: usize,
}

/// A tile for a layer on the vector units, and the time of the whole layer.
#[derive(Debug, Clone, Copy)]
pub struct VectorTile {
    pub tile: Tile,
    pub time: f64,
}

impl Partition {
    /// For tiles of so many channels, on the vector units of so many cores.
    pub fn on_vectors(layer: &Layer, channels: usize, cores: usize, waves: usize) -> Self {
        Self {
            shape: layer.shape,
            window: layer.window(),
            channels,
            grain: 1,
            overlap: 0,
            rows_beyond: 0,
            workers: (cores / layer.shape.c.div_ceil(channels)).max(1),
            waves,
        }
    }

    /// The tile of this width that gives every worker one in each wave.
    pub fn tile_of_width(self, columns: usize) -> Tile {
        let Self { shape, workers, waves, channels, .. } = self;
        let across = shape.w.div_ceil(columns);
        let down = (workers * waves / (across * shape.n)).clamp(1, shape.h);
        Tile { rows: shape.h.div_ceil(down), columns, channels }
    }

    /// The tile with which the workers finish soonest.
    pub fn even_tile(self) -> Tile {
        let Self { shape, grain, workers, waves, .. } = self;
        assert!(
            workers > 0 && waves > 0 && grain > 0,
            "a partition has workers, waves and a grain"
        );
        let candidates = even_sizes(shape.w.div_ceil(grain)).map(|grains| {
            let tile = self.tile_of_width(grains * grain);
            (self.penalty(tile), tile)
        });
        candidates.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(self.smallest(), |(_, tile)| tile)
    }

    /// The first tile, from `first` on through ever more waves, of which several tasks fit
    /// `capacity`. Failing that, the smallest tile if one task of it fits. `bytes` gives what a
    /// task takes.
    pub fn fitting_tile(
        mut self,
        first: Tile,
        capacity: usize,
        bytes: impl Fn(Tile) -> usize,
    ) -> Option<Tile> {
        let comfortable = capacity / factors::TASKS_PER_SCRATCHPAD;
        let mut tile = first;
        let mut needed = bytes(first);
        if needed > comfortable && bytes(self.smallest()) > comfortable {
            return (bytes(self.smallest()) <= capacity).then_some(self.smallest());
        }
        while needed > comfortable {
            self.waves = (self.waves * needed / comfortable).max(self.waves + 1 + self.waves / 4);
            let is_finest = self.workers * self.waves >= 4 * self.shape.positions();
            tile = if is_finest { self.smallest() } else { self.even_tile() };
            needed = bytes(tile);
        }
        Some(tile)
    }

    fn smallest(self) -> Tile {
        Tile { rows: 1, columns: self.grain, channels: self.channels }
    }

    /// About the time that the workers take, in positions, raised for what holds up the next layer.
    fn penalty(self, tile: Tile) -> f64 {
        let Window { y, x } = self.window;
        let tiling = Tiling { shape: self.shape, tile };
        let rounds = tiling.patches().div_ceil(self.workers) as f64;
        let halo = (y.span(tile.rows) * (x.span(tile.columns) + 2)) as f64;
        let columns = (tile.columns + self.overlap).min(self.shape.w.max(tile.columns));
        let computed = ((tile.rows + self.rows_beyond) * columns) as f64;
        let each = computed + factors::WEIGHT_OF_HALO * halo / (y.stride * x.stride) as f64;
        // Too few rounds mean tiles so large that the next layer cannot start early.
        let coarseness = (self.waves as f64 / rounds).max(1.0);
        let tiles_per_worker = tiling.grid().columns as f64 / self.workers as f64;
        let ragged =
            if tiles_per_worker > 1.0 { tiles_per_worker.powf(factors::RAGGED_WAVES) } else { 1.0 };
        rounds * each * coarseness.sqrt() * ragged
    }
}

/// The sizes into which `total` divides about evenly, largest first.
pub fn even_sizes(total: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(total), move |&size| {
        (size > 1).then(|| total.div_ceil(total.div_ceil(size - 1)))
    })
}

struct ScoredTile {
    timed: VectorTile,
    /// Its task leaves too little of the scratchpad for others.
    is_cramped: bool,
    score: f64,
}

/// The best tile for a layer that runs on the vector units of `cores`, if any fits.
pub fn vector_tile(
    estimator: &Estimator,
    id: LayerId,
    cores: usize,
    waves: usize,
) -> Option<VectorTile> {
    vector_tile_with(estimator, id, cores, waves, |_| 0.0)
}

/// The same, where a tile takes some `further` time that the estimator does not know of.
pub fn vector_tile_with(
    estimator: &Estimator,
    id: LayerId,
    cores: usize,
    waves: usize,
    further: impl Fn(Tile) -> f64,
) -> Option<VectorTile> {
    let layer = &estimator.network[id];
    let bytes = |tile| footprint::of_vector_task(estimator.network, layer, tile);
    let mut candidates = Vec::new();
    for channels in channel_sizes(estimator, layer) {
        let blocks = layer.shape.c.div_ceil(channels);
        let mut last = None;
        for busy_cores in std::iter::successors(Some(cores), |&n| (n > 1).then_some(n / 2)) {
            let partition = Partition::on_vectors(layer, channels, busy_cores, waves);
            let first = partition.even_tile();
            if last.replace(first) == Some(first) {
                continue;
            }
            if let Some(tile) = partition.fitting_tile(first, estimator.capacity, bytes) {
                let mut timed = VectorTile::timed(estimator, id, tile, cores, None);
                timed.time += further(tile);
                let occupied =
                    Tiling { shape: layer.shape, tile }.count().min(cores) as f64 / cores as f64;
                let score = timed.time * (1.0 + estimator.weight_of_occupancy(id) * occupied);
                let is_cramped = bytes(tile) > estimator.capacity / factors::TASKS_PER_SCRATCHPAD;
                candidates.push(ScoredTile { timed, is_cramped, score });
            }
        }
        // Once every core has channels of its own, narrower tiles only add messages.
        if blocks >= cores && candidates.iter().any(|candidate| !candidate.is_cramped) {
            break;
        }
    }
    let order = |a: &ScoredTile, b: &ScoredTile| {
        a.is_cramped.cmp(&b.is_cramped).then(a.score.total_cmp(&b.score))
    };
    candidates.into_iter().min_by(order).map(|best| best.timed)
}

impl VectorTile {
    /// With the tiles dealt to so many `cores`. The source that is `local` needs no transfer.
    pub fn timed(
        estimator: &Estimator,
        id: LayerId,
        tile: Tile,
        cores: usize,
        local: Option<usize>,
    ) -> Self {
        let tiling = Tiling { shape: estimator.network[id].shape, tile };
        let each = estimator.vector_time(id, tiling.typical_block(), local);
        Self { tile, time: each * tiling.count().div_ceil(cores) as f64 }
    }
}

/// Channel counts worth trying: whole scratchpad words, and then halves down to one.
pub fn channel_sizes(estimator: &Estimator, layer: &Layer) -> Vec<usize> {
    let word_bytes = estimator.core.word_bytes();
    let word = (word_bytes / estimator.network.bytes_of(layer.element)).max(1);
    let halves =
        |from: usize| std::iter::successors(Some(from), |&n| (n > 1).then_some(n.div_ceil(2)));
    let channels = layer.shape.c;
    let mut sizes: Vec<usize> =
        halves(channels.div_ceil(word)).map(|n| (n * word).min(channels)).collect();
    sizes.extend(halves(word.min(channels)).skip(1));
    sizes
}
