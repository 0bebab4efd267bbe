//! `pimc::estimate`, held to what `compile` makes of the same request.

use crate::support::repo;
use pimc::{Chip, Compiled, Effort, Error, Estimate, LoadOptions, Model, Objective, Options};
use std::ops::Range;

/// An estimate over the real figure. `docs/mapping.md` has what is measured on larger models.
const TIME: Range<f64> = 0.75..1.65;
const ENERGY: Range<f64> = 0.85..1.15;

fn model(name: &str) -> Model {
    Model::load(repo(&format!("models/{name}.onnx")), &LoadOptions::default()).unwrap()
}

fn chip(preset: &str, cores: usize) -> Chip {
    Chip::preset(preset).unwrap().with_cores(cores).unwrap()
}

fn low_effort() -> Options {
    let mut options = Options::default();
    options.effort = Effort::Low;
    options
}

/// An estimate at high effort and the compile, once their times and energies are seen to be close.
#[track_caller]
fn compared(model: &Model, chip: &Chip, options: &Options) -> (Estimate, Compiled) {
    let mut thorough = options.clone();
    thorough.effort = Effort::High;
    let brief = pimc::estimate(model, chip, options).unwrap();
    let estimate = pimc::estimate(model, chip, &thorough).unwrap();
    let figure = |one: &Estimate| match options.objective {
        Objective::Throughput => one.interval_ns,
        _ => one.latency_ns,
    };
    assert!(TIME.contains(&(figure(&brief) / figure(&estimate))));
    let compiled = pimc::compile(model, chip, options).unwrap();
    let time = match options.objective {
        Objective::Throughput => estimate.interval_ns / compiled.interval_ns(),
        _ => estimate.latency_ns / compiled.latency_ns(),
    };
    // Leakage follows the time, so the rest is held by itself.
    let leakage_pj = compiled.report().efficiency.as_ref().unwrap().leakage_pj;
    let estimated_leakage_pj = leakage_pj * estimate.latency_ns / compiled.latency_ns();
    let energy = (estimate.energy_pj - estimated_leakage_pj) / (compiled.energy_pj() - leakage_pj);
    assert!(TIME.contains(&time) && ENERGY.contains(&energy), "time {time}, energy {energy}");
    let bounds = compiled.report().timing.bounds.iter().map(|bound| bound.latency_ns);
    assert_eq!(estimate.lower_bound_ns, bounds.fold(0.0, f64::max));
    (estimate, compiled)
}

#[track_caller]
fn assert_same_mapping((estimate, compiled): &(Estimate, Compiled)) {
    let report = compiled.report();
    assert_eq!(estimate.layers.len(), report.layers.len());
    for (own, real) in estimate.layers.iter().zip(&report.layers) {
        assert_eq!(
            (&own.name, own.kind, own.copies, own.crossbars, &own.cores),
            (&real.name, &*real.op, real.replicas, real.crossbars, &real.cores)
        );
    }
    assert_eq!(
        [estimate.cores, estimate.crossbars],
        [report.totals.cores, report.totals.crossbars]
    );
    assert_eq!(estimate.segments, report.segments.len().max(1));
}

#[test]
fn at_high_effort_it_prices_the_very_mapping_of_a_compile_at_low_effort() {
    let mut pinned = low_effort();
    pinned.mapping = Some(r#"{"layers": {"stem.0": {"copies": 2}}}"#.into());
    let mut pipelined = low_effort();
    pipelined.objective = Objective::Throughput;
    for options in [low_effort(), pinned, pipelined] {
        assert_same_mapping(&compared(&model("tiny"), &chip("reference", 8), &options));
    }
    assert_same_mapping(&compared(&model("tiny"), &Chip::default(), &low_effort()));
    assert_same_mapping(&compared(&model("digits"), &chip("sram-edge", 4), &low_effort()));
}

#[test]
fn it_follows_the_search_onto_more_cores() {
    let on = |cores| compared(&model("tiny"), &chip("reference", cores), &Options::default()).0;
    let [one, four, sixteen] = [1, 4, 16].map(on);
    assert!(sixteen.latency_ns < four.latency_ns && four.latency_ns < one.latency_ns / 2.0);
}

#[test]
fn segments_pay_for_their_programming_and_a_batch_shares_it() {
    let chip =
        chip("sram-edge", 2).with_crossbar(32, 64).unwrap().with_crossbars_per_core(8).unwrap();
    // Writing then takes most of the time.
    let chip = chip.with_value("row_ns", "2000").unwrap();
    let mut options = low_effort();
    options.without.push(pimc::Lever::ChosenCuts);
    let single = compared(&model("digits"), &chip, &options);
    assert_same_mapping(&single);
    let (single, _) = single;
    assert!(single.segments > 2);
    assert_eq!(single.layers.last().unwrap().segment, single.segments - 1);

    options.batch = 16;
    let (batched, _) = compared(&model("digits"), &chip, &options);
    assert!(
        batched.interval_ns < single.interval_ns / 2.0 && batched.latency_ns > single.latency_ns
    );
}

#[test]
fn chips_overlap_their_samples() {
    let mut options = low_effort();
    options.chips = 3;
    options.objective = Objective::Throughput;
    options.without.push(pimc::Lever::ChosenCuts);
    let both = compared(&model("tiny"), &chip("reference", 2), &options);
    assert_same_mapping(&both);
    let (estimate, _) = both;
    assert_eq!(estimate.chips, 3);
    assert!(estimate.interval_ns < estimate.latency_ns);
}

#[test]
fn steps_with_state_do_not_overlap() {
    let mut load = LoadOptions::default();
    load.auto_state = true;
    load.dims = [("T".into(), 1), ("P".into(), 40)].into();
    let model = Model::load(repo("tests/fixtures/decoder.onnx"), &load).unwrap();
    let both = compared(&model, &chip("reference", 2), &low_effort());
    assert_same_mapping(&both);
    assert_eq!(both.0.interval_ns, both.0.latency_ns);

    let cramped = chip("reference", 2).with_value("local_memory_config.memory_size", "1024");
    let (_, compiled) = compared(&model, &cramped.unwrap(), &low_effort());
    assert!(compiled.report().state.as_ref().unwrap().sliding_ns > 0.0);
}

#[test]
fn it_is_refused_for_the_same_shortage_and_can_be_cancelled() {
    let model = model("tiny");
    let chip = chip("reference", 1).with_crossbars_per_core(1).unwrap();
    let options = Options::default();
    let (Err(Error::DoesNotFit(estimated)), Err(Error::DoesNotFit(compiled))) =
        (pimc::estimate(&model, &chip, &options), pimc::compile(&model, &chip, &options))
    else {
        panic!("the model fits one crossbar");
    };
    assert_eq!((estimated.resource, estimated.amounts), (compiled.resource, compiled.amounts));
    assert!(compiled.cause.starts_with(&estimated.cause));

    options.monitor.cancel();
    assert!(matches!(pimc::estimate(&model, &Chip::default(), &options), Err(Error::Cancelled)));
}

#[test]
fn a_small_reorder_buffer_is_estimated_as_closely_as_a_large_one() {
    let mut load = LoadOptions::default();
    load.random_weights = Some(0);
    let model = Model::load(repo("models/peer/resnet18.onnx"), &load).unwrap();
    let chip = chip("reference", 64).with_crossbar(256, 256).unwrap();
    let (estimate, compiled) =
        compared(&model, &chip.with_value("rob_size", "4").unwrap(), &low_effort());
    assert!(estimate.latency_ns < 1.25 * compiled.latency_ns());
}
