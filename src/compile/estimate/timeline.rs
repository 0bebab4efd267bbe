//! When each layer of a mapping would run: a schedule of whole layers, in place of one of tiles.
//!
//! A layer makes its image in waves, at an even pace from its start to its end. It starts once its
//! producers have made the rows under its first wave, and ends no sooner than its own time later, nor
//! before it has worked through their last rows. Layers that overlap may share a core, so each core
//! also has to get through the loads of its layers, one after another.

use crate::spatial::{ByLayer, Head, LayerCost, LayerId, Mapping, Network, crowding};

/// The times of one sample, in ns.
pub struct LayerTimes {
    layers: ByLayer<Run>,
    /// For each core that has any work.
    cores: Vec<Option<CoreSpan>>,
}

#[derive(Clone, Copy)]
struct Run {
    start: f64,
    end: f64,
    waves: f64,
}

#[derive(Clone, Copy)]
struct CoreSpan {
    start: f64,
    /// When it would be through with its loads so far, if it never waited within a layer.
    free: f64,
    end: f64,
}

impl LayerTimes {
    pub fn new(
        network: &Network,
        mapping: &Mapping,
        costs: &ByLayer<LayerCost>,
        core_count: usize,
    ) -> Self {
        let mut timeline = Self { layers: ByLayer::new(), cores: vec![None; core_count] };
        for id in network.ids() {
            let mut run = timeline.after_producers(network, mapping, id, costs[id]);
            let lanes = mapping.cores(id);
            let load = costs[id].load_ns / lanes.len() as f64;
            for core in lanes {
                let first = CoreSpan { start: run.start, free: run.start, end: run.start };
                let span = timeline.cores[core.index()].get_or_insert(first);
                span.free = span.free.max(run.start) + load;
                run.end = run.end.max(span.free);
            }
            for core in lanes {
                if let Some(span) = &mut timeline.cores[core.index()] {
                    span.end = span.end.max(run.end);
                }
            }
            timeline.layers.push(run);
        }
        timeline
    }

    pub fn latency_ns(&self) -> f64 {
        self.layers.iter().map(|run| run.end).fold(0.0, f64::max)
    }

    /// A core starts a sample when it has finished the one before, so the longest at work sets the pace.
    pub fn interval_ns(&self) -> f64 {
        self.cores.iter().flatten().map(|span| span.end - span.start).fold(0.0, f64::max)
    }

    /// As if the layer had its cores to itself.
    fn after_producers(
        &self,
        network: &Network,
        mapping: &Mapping,
        id: LayerId,
        cost: LayerCost,
    ) -> Run {
        let waves = waves(network, mapping, id);
        let mut time = cost.time_ns;
        if !matches!(network[id].head, Head::Load(_)) {
            // A wave's waiting is hidden by the work of the next, so only the last one's shows.
            let lanes = mapping.cores(id);
            let busiest_core = cost.load_ns / lanes.len() as f64 * crowding(lanes) as f64;
            let busy = busiest_core.max(cost.multiplying_ns).min(time);
            time = busy + (time - busy) / waves;
        }
        let under_a_wave = (1.0 / waves + halo(network, id)).min(1.0);
        let mut run = Run { start: 0.0, end: time, waves };
        for producer in network[id].producers().map(|producer| self.layers[producer]) {
            run.start = run.start.max(producer.has_made(under_a_wave));
            run.end = run.end.max(producer.end + under_a_wave * time).max(run.start + time);
        }
        run
    }
}

impl Run {
    /// When this share of the image is there. It comes in whole waves.
    fn has_made(self, share: f64) -> f64 {
        self.start + (self.end - self.start) * (share * self.waves).ceil() / self.waves
    }
}

/// How many bands of the image a layer makes one after another.
fn waves(network: &Network, mapping: &Mapping, id: LayerId) -> f64 {
    let tiling = mapping.tiling(network, id);
    let rounds = match (mapping.resident(id), &network[id].head) {
        (Some(resident), _) => tiling.patches().div_ceil(resident.copies),
        // Its cores share one port.
        (None, Head::Load(_)) => tiling.count(),
        (None, _) => tiling.count().div_ceil(mapping.cores(id).len()),
    };
    rounds.min(tiling.patches()) as f64
}

/// The share of its input that a layer reads beyond the rows that it makes.
fn halo(network: &Network, id: LayerId) -> f64 {
    let layer = &network[id];
    match (&layer.head, layer.sources.first()) {
        (Head::Gather(_) | Head::Product, _) | (_, None) => 1.0,
        (_, Some(input)) => (layer.window().y.span(1) - 1) as f64 / input.shape.h as f64,
    }
}
