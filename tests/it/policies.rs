//! Mapping policies, through the public library: the built-in ones, and those of a user.

#[path = "../../examples/custom_policy.rs"]
#[expect(dead_code, reason = "its `main`")]
mod example;

use crate::support::onnx::Net;
use crate::support::{Sandbox, repo};
use pimc::policy::{
    Assignment, Decision, LayerInfo, MappingPolicy, Offer, Problem, Profile, Strategy,
};
use pimc::{
    Chip, Compiled, Effort, Error, LoadOptions, Model, Monitor, Options, Replication, Resource,
    Result, VerifyOptions, WriteOptions,
};
use rand::{RngExt, SeedableRng};
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

/// On [`chip`], one copy of `a` takes 1 crossbar, and one of `b` takes 3.
const TWO_LAYERS: &str = "x = input 1x3x8x8; a = Conv x w8x3x3x3 pads=[1,1,1,1]
    p = MaxPool a kernel_shape=[2,2] strides=[2,2]; b = Conv p w32x8x3x3";
const WITH_SHARED_AND_DEPTHWISE: &str = "x = input 1x8x6x6; w = w8x8x3x3
    a = Conv x w pads=[1,1,1,1]; d = Conv a w8x1x3x3 group=8; b = Conv d w; f = Flatten b
    y = MatMul f w32x40";

/// A function as a policy.
struct Custom<F>(F, Profile);

impl<F: Fn(&Problem, &Strategy) -> Result<Option<Decision>> + Send + Sync> MappingPolicy
    for Custom<F>
{
    fn name(&self) -> &str {
        "mine"
    }

    fn decide(&self, problem: &Problem, strategy: &Strategy) -> Result<Option<Decision>> {
        self.0(problem, strategy)
    }

    fn profile(&self) -> Profile {
        self.1
    }
}

fn offered(
    offer: Offer,
    decide: impl Fn(&Problem, &Strategy) -> Result<Option<Decision>> + Send + Sync + 'static,
) -> Options {
    with_policy(Arc::new(Custom(decide, Profile { offer, ..Profile::default() })))
}

fn deciding(
    decide: impl Fn(&Problem) -> Result<Option<Decision>> + Send + Sync + 'static,
) -> Options {
    offered(Offer::WholeChip, move |problem, _| decide(problem))
}

fn with_policy(policy: Arc<dyn MappingPolicy>) -> Options {
    let mut options = Options::default();
    options.policy = Some(policy);
    options.effort = Effort::Low;
    options
}

fn pinning(mut options: Options, layers: &str) -> Options {
    options.mapping = Some(format!(r#"{{"layers": {layers}}}"#));
    options
}

/// Each core has 4 crossbars of 32×32.
fn chip(cores: usize) -> Chip {
    let chip = Chip::default().with_cores(cores).unwrap();
    chip.with_crossbar(32, 32).unwrap().with_crossbars_per_core(4).unwrap()
}

/// The folder must outlive the model.
fn model(text: &str) -> (Sandbox, Model) {
    let sandbox = Sandbox::with_model(&Net::parse(text));
    let mut options = LoadOptions::default();
    options.auto_state = text.contains("h0");
    let model = Model::load(sandbox.path("m.onnx"), &options).unwrap();
    (sandbox, model)
}

#[track_caller]
fn verified(model: &Model, chip: &Chip, options: &Options) -> Compiled {
    let compiled = pimc::compile(model, chip, options).unwrap();
    let bundle = compiled.write_temporary(&WriteOptions::default()).unwrap();
    bundle.verify(model, &VerifyOptions::default()).unwrap();
    compiled
}

/// The copies and the cores of a layer.
fn placement(compiled: &Compiled, name: &str) -> (usize, Vec<usize>) {
    let layer = compiled.report().layers.iter().find(|layer| layer.name == name).unwrap();
    (layer.replicas, layer.cores.clone())
}

#[test]
fn the_example_verifies_every_policy_and_its_own_beats_no_copies() {
    let model = Model::load(repo("models/tiny.onnx"), &LoadOptions::default()).unwrap();
    let chip = Chip::default().with_cores(6).unwrap().with_crossbars_per_core(4).unwrap();
    let lines = example::compare(&model, &chip).unwrap();
    let latency = |name: &str| {
        let line = lines.iter().find(|line| line.starts_with(name)).unwrap();
        assert!(line.ends_with("verified"), "{line}");
        line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap()
    };
    assert!(latency("deadline") < latency("none") / 2.0, "{lines:?}");
    assert!(latency("deadline") < latency("balanced") * 1.5, "{lines:?}");
}

#[test]
fn the_copies_and_places_that_a_policy_chooses_are_those_of_the_program() {
    let options = deciding(|problem| {
        let [a, b] = &problem.groups[..] else { panic!("{:?}", problem.groups) };
        assert_eq!([a.multiply_adds, b.multiply_adds], [8 * 8 * 8 * 27, 2 * 2 * 32 * 72]);
        assert_eq!([problem.cores.len(), problem.crossbars()], [6, 24]);
        let three = problem.with_copies(a, 3).unwrap();
        let one = problem.with_copies(b, 1).unwrap();
        assert!(three.time < problem.with_copies(a, 1).unwrap().time / 2.0);
        assert!(problem.with_copies(b, 5).is_none(), "it has four positions");
        let mut decision = Decision::new(vec![
            Assignment::new(b.layers.clone(), &one, vec![0; one.lanes()]),
            Assignment::new(a.layers.clone(), &three, vec![5, 1, 3]),
        ]);
        decision.stage_cores = vec![2..3; problem.layers.len()];
        Ok(Some(decision))
    });
    let (_folder, model) = model(TWO_LAYERS);
    let compiled = verified(&model, &chip(6), &options);
    assert_eq!(placement(&compiled, "a"), (3, vec![1, 3, 5]));
    assert_eq!(placement(&compiled, "b"), (1, vec![0]));
    assert_eq!(placement(&compiled, "p"), (1, vec![2]));
    assert_eq!(compiled.report().totals.crossbars, 6);
}

#[test]
fn a_built_in_policy_gives_the_same_report_when_it_is_called_from_outside() {
    struct Relayed(Arc<dyn MappingPolicy>);

    impl MappingPolicy for Relayed {
        fn name(&self) -> &str {
            "relayed"
        }
        fn decide(&self, problem: &Problem, strategy: &Strategy) -> Result<Option<Decision>> {
            self.0.decide(problem, strategy)
        }
        fn profile(&self) -> Profile {
            self.0.profile()
        }
        fn cores_needed(&self, layers: &[LayerInfo], per_core: usize) -> Option<usize> {
            self.0.cores_needed(layers, per_core)
        }
    }

    let (_folder, model) = model(TWO_LAYERS);
    let report =
        |options: &Options| pimc::compile(&model, &chip(16), options).unwrap().report_json();
    let reports = [Replication::Balanced, Replication::Width, Replication::None].map(|name| {
        let mut options = with_policy(Arc::new(Relayed(name.policy())));
        options.effort = Effort::Normal;
        let relayed = report(&options);
        options.policy = None;
        options.replication = Some(name);
        assert_eq!(relayed, report(&options), "{name:?}");
        relayed
    });
    assert_eq!(BTreeSet::from(reports).len(), 3);
}

/// Any layout, with up to three copies, on any cores that have room.
fn at_random(problem: &Problem, seed: u64) -> Decision {
    let mut random = rand_pcg::Pcg32::seed_from_u64(seed);
    let mut free = Vec::from_iter(problem.cores.iter().map(|core| core.crossbars));
    let mut assignments = Vec::new();
    for group in &problem.groups {
        if !group.needs_crossbars && random.random() {
            continue;
        }
        for layers in group.layers.chunks(random.random_range(1..=group.layers.len())) {
            let layout = group.layouts[random.random_range(..group.layouts.len())];
            let copies = random.random_range(1..=group.most_copies.min(3));
            let choice = problem.timed(&problem.layers[group.largest], &[layout], copies)[0];
            let cores = problem.lanes(group, &choice).into_iter().map(|size| {
                let roomy = Vec::from_iter((0..free.len()).filter(|&core| free[core] >= size));
                let core = roomy[random.random_range(..roomy.len())];
                free[core] -= size;
                core
            });
            assignments.push(Assignment::new(layers.to_vec(), &choice, cores.collect()));
        }
    }
    let mut decision = Decision::new(assignments);
    let range = |_| random.random_range(0..4)..random.random_range(4..=free.len());
    decision.stage_cores = problem.layers.iter().map(range).collect();
    decision.keeps_lane_order = random.random();
    decision.splits_by_rows = random.random();
    decision
}

#[test]
fn any_valid_answer_gives_a_right_program() {
    let (_folder, model) = model(WITH_SHARED_AND_DEPTHWISE);
    let chip = chip(9).with_crossbars_per_core(256).unwrap();
    for seed in 0..24 {
        verified(&model, &chip, &deciding(move |problem| Ok(Some(at_random(problem, seed)))));
    }
}

#[test]
fn a_wrong_answer_is_an_error_that_names_the_policy_and_the_layer() {
    type Change = fn(&mut Decision);
    // The layers are x, a, p, b and the store. At first `a` and `b` fill core 0.
    let cases: [(&str, Change, &str); 17] = [
        ("{}", |d| d.assignments.truncate(1), "gives `b` no crossbars"),
        (
            "{}",
            |d| d.assignments[0].cores = vec![4],
            "gives `a` core 4, but the last on offer is 3",
        ),
        ("{}", |d| d.assignments[0].cores = vec![usize::MAX], "but the last on offer is 3"),
        ("{}", |d| d.assignments[0].cores.clear(), "gives `a` 0 cores for 1 lane"),
        ("{}", |d| d.assignments[0].copies = 0, "gives `a` 0 copies, but it can use from 1 to 64"),
        ("{}", |d| d.assignments[0].copies = usize::MAX, "but it can use from 1 to 64"),
        ("{}", |d| d.assignments[0].option.widest = 0, "gives `a` a layout that is not one of"),
        ("{}", |d| d.assignments[0].layers.clear(), "makes an assignment with no layers"),
        ("{}", |d| d.assignments[0].layers.push(5), "assigns layer 5, but the last is 4"),
        ("{}", |d| d.assignments[0].layers.push(2), "gives crossbars to `p`, which cannot use any"),
        ("{}", |d| d.assignments[0].layers.push(3), "puts `b` on the crossbars of `a`"),
        ("{}", |d| d.assignments.push(d.assignments[0].clone()), "assigns `a` twice"),
        ("{}", |d| d.stage_cores = vec![0..5; 5], "gives `x` the `stage_cores` 0..5"),
        ("{}", |d| d.stage_cores = vec![0..1; 2], "gives `stage_cores` to 2 of the 5 layers"),
        (
            r#"{"a": {"copies": 2}}"#,
            |d| d.assignments.iter_mut().for_each(|one| one.cores.fill(1)),
            "gives `b` core 1, which then holds 5 crossbars, and has 4",
        ),
        (
            r#"{"a": {"copies": 2}}"#,
            |d| d.assignments[0].copies = 1,
            "gives `a` 1 copy, but the mapping pins 2",
        ),
        (
            r#"{"a": {"cores": [2, 3]}}"#,
            |d| d.assignments[0].cores = vec![1],
            "gives `a` core 1, but the mapping pins the cores [2, 3]",
        ),
    ];
    let (_folder, model) = model(TWO_LAYERS);
    let refused = |options: &Options, fault: &str| match pimc::compile(&model, &chip(4), options) {
        Err(Error::Usage(text))
            if text.starts_with("the policy `mine` ") && text.contains(fault) => {}
        outcome => panic!("{outcome:?}, and not: {fault}"),
    };
    for (pins, change, fault) in cases {
        let options = deciding(move |problem| {
            let mut decision = problem.densest();
            change(&mut decision);
            Ok(Some(decision))
        });
        refused(&pinning(options, pins), fault);
    }
    refused(&deciding(|problem| problem.pack(&[None])), "packs 1 choice for 2 weight groups");
    refused(&deciding(|problem| problem.pack(&[None, None])), "gives `a` no crossbars");
    let no_stages = offered(Offer::Search, |problem, strategy| {
        let mut strategy = strategy.clone();
        strategy.stages = 0;
        Replication::Balanced.policy().decide(problem, &strategy)
    });
    let error = pimc::compile(&model, &chip(4), &no_stages).unwrap_err();
    assert!(error.to_string().contains("no stages"), "{error}");
    let one_stage = offered(Offer::Search, |problem, _| Ok(Some(problem.densest())));
    let two_stages = r#"{"a": {"stage": 0}, "b": {"stage": 1}}"#;
    refused(&pinning(one_stage, two_stages), "puts `a` and `b` in one stage");
}

#[test]
fn a_policy_that_packs_its_options_obeys_the_pins() {
    let (_folder, model) = model(TWO_LAYERS);
    let pins = r#"{"a": {"copies": 2, "cores": [4, 1]}, "b": {"cores": [0, 2]}}"#;
    let compiled =
        verified(&model, &chip(6), &pinning(with_policy(Arc::new(example::Deadline)), pins));
    assert_eq!(placement(&compiled, "a"), (2, vec![1, 4]));
    assert!(placement(&compiled, "b").1.iter().all(|core| [0, 2].contains(core)));
}

#[test]
fn pins_that_leave_width_nothing_to_choose_are_compared_with_balanced() {
    let (_folder, model) = model(&TWO_LAYERS.replace("1x3x8x8", "1x3x32x32"));
    let options = pinning(with_policy(Replication::Width.policy()), r#"{"*": {"cores": [0]}}"#);
    let compiled = pimc::compile(&model, &chip(16), &options).unwrap();
    let notice = compiled.notices().last().unwrap();
    assert!(notice.contains("60 of the chip's 64 crossbars are idle"), "{notice}");
}

#[test]
fn a_policy_maps_each_segment_and_a_model_with_state() {
    let on_the_last_core = deciding(|problem| {
        let mut decision = problem.densest();
        decision.assignments.iter_mut().for_each(|one| one.cores.fill(problem.cores.len() - 1));
        Ok(Some(decision))
    });
    let mut on_two_chips = on_the_last_core.clone();
    on_two_chips.chips = 2;
    on_two_chips.mapping = Some(r#"{"segments": [{"from": "b"}]}"#.into());
    let (_folder, cut) = model(TWO_LAYERS);
    let compiled = verified(&cut, &chip(3), &on_two_chips);
    assert_eq!([placement(&compiled, "a").1, placement(&compiled, "b").1], [[2], [5]]);

    let (_folder, recurrent) =
        model("x = input 1x8; h0 = input 1x8; m = MatMul h0 w8x8; hn = Add m x; y = Relu h0");
    let compiled = verified(&recurrent, &chip(3), &on_the_last_core);
    assert_eq!(placement(&compiled, "m").1, [2]);
    assert!(compiled.report().state.as_ref().unwrap().tensors[0].in_scratchpads);
}

#[test]
fn advice_is_tried_with_the_policy_that_was_refused() {
    let eight_copies = deciding(|problem| {
        let mut choices = problem.smallest();
        if let Some(first) = problem.groups.first() {
            choices[0] = problem.with_copies(first, 8).or(choices[0]);
        }
        problem.pack(&choices)
    });
    let (_folder, model) = model(TWO_LAYERS);
    let Err(Error::DoesNotFit(shortage)) = pimc::compile(&model, &chip(1), &eight_copies) else {
        panic!("eleven crossbars fit one core");
    };
    assert_eq!(shortage.resource, Resource::Cores);
    let wanted =
        "the policy `mine` finds no mapping on 1 core; pass --cores 4, or --xbars-per-core 16";
    assert!(shortage.cause.starts_with(wanted), "{shortage}");
}

#[test]
fn only_a_policy_that_joins_the_search_is_asked_more_than_once() {
    let (_folder, model) = model(TWO_LAYERS);
    let offers = |offer| {
        let counts = Arc::new(Mutex::new(Vec::new()));
        let seen = counts.clone();
        let mut options = offered(offer, move |problem, strategy| {
            assert_eq!(problem.cores.len(), strategy.cores);
            seen.lock().unwrap().push(strategy.cores);
            Ok(Some(problem.densest()))
        });
        options.effort = Effort::Normal;
        pimc::compile(&model, &chip(6), &options).unwrap();
        counts.lock().unwrap().clone()
    };
    assert_eq!(offers(Offer::WholeChip), [6]);
    assert_eq!(offers(Offer::FewestCores), [1]);
    assert!(BTreeSet::from_iter(offers(Offer::Search)).len() > 1);
}

#[test]
fn no_fallback_swallows_a_cancellation_or_the_error_of_a_policy() {
    let (_folder, model) =
        model("x = input 1x8; h0 = input 1x8; m = MatMul h0 w8x8; hn = Add m x; y = Relu h0");
    // With no answer, the search, the state and the advice each have something else to try.
    let monitor = Monitor::default();
    let handle = monitor.clone();
    let mut cancelling = offered(Offer::Search, move |_, _| {
        handle.check().expect("it is not asked again");
        handle.cancel();
        Ok(None)
    });
    cancelling.monitor = monitor;
    assert!(matches!(pimc::compile(&model, &chip(2), &cancelling), Err(Error::Cancelled)));

    let failing = offered(Offer::Search, |_, _| Err(Error::Invalid("no solver".into())));
    assert_eq!(pimc::compile(&model, &chip(2), &failing).unwrap_err().to_string(), "no solver");
}

#[test]
fn options_with_a_policy_cannot_reach_another_process_without_it() {
    let text = serde_json::to_string(&with_policy(Arc::new(example::Deadline))).unwrap();
    let error = serde_json::from_str::<Options>(&text).unwrap_err().to_string();
    assert!(
        error.starts_with("the policy `deadline` runs only in the caller's process"),
        "{error}"
    );
}
