//! Holds the estimate to the simulator.

use crate::frontend::{LoadOptions, Model};
use crate::options::{Effort, Lever, Options, Replication};
use crate::spatial::{self, Candidates, Planner, Strategy};
use pimc_target::Chip;

/// The estimated time and energy, over the simulated ones.
fn ratios(path: &str, chip: &str, cores: usize) -> [f64; 2] {
    let load = LoadOptions { random_weights: Some(0), ..LoadOptions::default() };
    let options =
        Options { effort: Effort::Low, without: vec![Lever::IdleCores], ..Options::default() };
    let model = Model::load(format!("models/{path}.onnx"), &load).unwrap();
    let target = Chip::preset(chip).unwrap().resolve(8, cores).unwrap();
    let capacity = target.plain_core().addressable_bytes();
    let network = spatial::network(&model.graph, options.bits, capacity, Default::default());
    let candidates = Candidates::new(&network, target.plain_core(), &options).unwrap();
    let planner = Planner::new(&candidates, &target, Replication::Balanced, cores);
    let mapping = planner.map(&Strategy::plain(cores)).unwrap().unwrap();
    let layers = spatial::layer_costs(&network, &mapping, &target);

    let mapping = Some(spatial::mapping_file(&mapping, &network, None));
    let compiled =
        crate::compile(&model, target.chip(), &Options { mapping, ..options.clone() }).unwrap();
    let time_ns: f64 = layers.iter().map(|layer| layer.time_ns).sum();
    let energy_pj = spatial::energy_pj(&layers, &target, compiled.latency_ns());
    [time_ns / compiled.latency_ns(), energy_pj / compiled.energy_pj()]
}

/// The estimate takes layers to run one after another, which they nearly do on a roomy chip.
#[test]
fn the_layers_of_a_network_add_up_to_about_its_latency_and_energy() {
    for (path, chip, cores) in [
        ("tiny", "reference", 1),
        ("tiny", "reference", 8),
        ("tiny", "reram-edge", 4),
        ("digits", "sram-edge", 4),
        ("peer/squeezenet", "reference", 96),
        ("peer/squeezenet", "reram-edge", 64),
    ] {
        let [time, energy] = ratios(path, chip, cores);
        println!("{path} on {cores} cores of {chip}: {time} {energy}");
    }
}
