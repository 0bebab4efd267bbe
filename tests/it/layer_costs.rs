//! Holds the estimated time and energy of layers to the simulator's, for one and the same mapping.

use crate::support::repo;
use pimc::{Chip, Compiled, Effort, Estimate, LoadOptions, Model, Objective, Options};

fn both(path: &str, preset: &str, cores: usize) -> (Estimate, Compiled) {
    let mut load = LoadOptions::default();
    load.random_weights = Some(0);
    let model = Model::load(repo(&format!("models/{path}.onnx")), &load).unwrap();
    let chip = Chip::preset(preset).unwrap().with_cores(cores).unwrap();
    let mut options = Options::default();
    // Together these give one stage and one wave, so that each layer is made in one go.
    options.objective = Objective::Throughput;
    options.mapping = Some(r#"{"layers": {"*": {"stage": 0}}}"#.into());
    // These two efforts give the same mapping.
    options.effort = Effort::High;
    let estimate = pimc::estimate(&model, &chip, &options).unwrap();
    options.effort = Effort::Low;
    (estimate, pimc::compile(&model, &chip, &options).unwrap())
}

/// The estimated dynamic energy over the simulated one, of all layers of these kinds.
fn energy_ratio((estimate, compiled): &(Estimate, Compiled), counts: impl Fn(&str) -> bool) -> f64 {
    let estimated = estimate.layers.iter().filter(|layer| counts(layer.kind));
    let simulated = compiled.report().layers.iter().filter(|layer| counts(&layer.op));
    estimated.map(|layer| layer.energy_pj).sum::<f64>()
        / simulated.map(|layer| layer.energy_pj.unwrap()).sum::<f64>()
}

/// Layers run nearly one after another on a roomy chip.
#[test]
fn the_layers_of_a_network_add_up_to_about_its_latency_and_energy() {
    for (path, cores) in
        [("tiny", 1), ("tiny", 8), ("peer/squeezenet", 96), ("peer/squeezenet", 144)]
    {
        let both = both(path, "reference", cores);
        let time_ns: f64 = both.0.layers.iter().map(|layer| layer.time_ns).sum();
        let time = time_ns / both.1.latency_ns();
        let energy = energy_ratio(&both, |_| true);
        assert!((0.75..1.5).contains(&time), "{path} on {cores} cores: time {time}");
        assert!((0.98..1.02).contains(&energy), "{path} on {cores} cores: energy {energy}");
    }
}

/// Here the scratchpad and the mesh take much of the energy, and the estimate leaves out control and
/// straddled words.
#[test]
fn on_a_physical_chip_each_kind_of_layer_has_about_its_energy() {
    let both = both("peer/squeezenet", "reram-edge", 64);
    for kind in ["load", "conv", "max pool"] {
        let energy = energy_ratio(&both, |own| own == kind);
        assert!((0.9..1.05).contains(&energy), "{kind}: {energy}");
    }
}
