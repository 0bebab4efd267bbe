//! Holds the estimate to the simulator.

use super::{Estimator, SliceEstimate};
use crate::frontend::{LoadOptions, Model};
use crate::options::{Effort, Lever, Options, Replication};
use crate::spatial;
use crate::spatial::layout::tiles::VectorTile;
use crate::spatial::place::pack;
use crate::spatial::{Candidates, Head, LayerId, Mapping, Planner, Strategy, distinct};
use pimc_target::{Chip, CoreId};

fn layer_time(estimator: &Estimator, mapping: &Mapping, id: LayerId) -> f64 {
    let layer = &estimator.network[id];
    let tiling = mapping.tiling(estimator.network, id);
    match mapping.resident(id).zip(layer.convolution()) {
        Some((resident, conv)) => {
            let turns =
                tiling.patches().div_ceil(resident.copies) * pack::crowding(&resident.cores);
            turns as f64 * SliceEstimate::new(estimator, conv, resident.layout).time(tiling.tile)
        }
        None if matches!(layer.head, Head::Load(_)) => estimator.load_time(layer),
        None => {
            let cores = distinct(mapping.cores(id)).len();
            VectorTile::timed(estimator, id, tiling.tile, cores, None).time
        }
    }
}

/// The estimate takes layers to run one after another, which they nearly do on a roomy chip.
#[test]
fn the_layers_of_a_network_add_up_to_about_its_latency() {
    let load = LoadOptions { random_weights: Some(0), ..LoadOptions::default() };
    let options =
        Options { effort: Effort::Low, without: vec![Lever::IdleCores], ..Options::default() };
    for (path, cores) in
        [("tiny", 1), ("tiny", 8), ("peer/squeezenet", 96), ("peer/squeezenet", 144)]
    {
        let model = Model::load(format!("models/{path}.onnx"), &load).unwrap();
        let target = Chip::default().resolve(8, cores).unwrap();
        let network = spatial::network(
            &model.graph,
            options.bits,
            target.plain_core().addressable_bytes(),
            Default::default(),
        );
        let candidates = Candidates::new(&network, target.plain_core(), &options).unwrap();
        let planner = Planner::new(&candidates, &target, Replication::Balanced, cores);
        let mapping = planner.map(&Strategy::plain(cores)).unwrap().unwrap();
        let estimator = Estimator::new(
            &network,
            target.plain_core(),
            super::typical_route(&target, &CoreId::all_of(0..cores)),
        );
        let estimate: f64 = network.ids().map(|id| layer_time(&estimator, &mapping, id)).sum();

        let pinned = Options {
            mapping: Some(spatial::mapping_file(&mapping, &network, None)),
            ..options.clone()
        };
        let ratio = estimate / crate::compile(&model, target.chip(), &pinned).unwrap().latency_ns();
        assert!((0.75..1.5).contains(&ratio), "{path} on {cores} cores: {ratio}");
    }
}
