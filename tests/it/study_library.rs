//! Sweeps and checks through the library, with no command line and no worker process.

use crate::support::{Sandbox, repo};
use pimc::policy::{Decision, MappingPolicy, Problem, Strategy};
use pimc::study::{
    AccuracyTest, CheckModel, CheckOptions, ChipChoice, Comparison, Evaluator, Executor, InProcess,
    Job, Outcome, Settings, Shard, Status, Sweep, SweepModel, SweepOptions,
};
use pimc::{Chip, Effort, Error, Event, LoadOptions, Model, Monitor, Result};
use serde_json::json;
use std::sync::{Arc, Mutex};

fn digits() -> String {
    repo("models/digits.onnx")
}

fn quick() -> Settings {
    let mut settings = Settings::default();
    settings.options.effort = Effort::Low;
    settings
}

fn small_chip() -> Chip {
    Chip::default().with_crossbars_per_core(4).unwrap()
}

fn over_cores(cores: &[usize]) -> SweepOptions {
    let mut options = SweepOptions::default();
    options.chip = small_chip().into();
    options.settings = quick();
    options.axes.cores = cores.to_vec();
    options
}

fn statuses(sweep: &Sweep) -> Vec<Status> {
    sweep.points.iter().map(|point| point.status).collect()
}

/// Sends each job and each outcome through JSON, last job first, and notes the cores of each.
#[derive(Default)]
struct ThroughJson(Mutex<Vec<Option<usize>>>);

impl Executor for ThroughJson {
    fn run(
        &self,
        jobs: &[Job],
        monitor: &Monitor,
        finished: &(dyn Fn(usize, Outcome) + Sync),
    ) -> Result<()> {
        for (index, job) in jobs.iter().enumerate().rev() {
            self.0.lock().unwrap().push(job.chip.cores);
            let job = serde_json::from_value(json!(job)).unwrap();
            let outcome = Evaluator::default().evaluate(&job, monitor)?;
            finished(index, serde_json::from_value(json!(outcome)).unwrap());
        }
        Ok(())
    }
}

#[test]
fn a_point_has_the_figures_of_its_single_compile() {
    let mut options = over_cores(&[4]);
    options.axes.local_memory = vec![16, 4096];
    let sweep = pimc::sweep([digits()], &options).unwrap();
    assert_eq!(statuses(&sweep), [Status::DoesNotFit, Status::Ok]);
    assert!(sweep.front().map(|point| point.index).eq([1]));
    sweep.require_results().unwrap();

    let model = Model::load(digits(), &LoadOptions::default()).unwrap();
    let chip = small_chip().with_cores(4).unwrap().with_local_memory(4096).unwrap();
    let compiled = pimc::compile(&model, &chip, &quick().options).unwrap();
    assert_eq!(sweep.points[1].figures.unwrap().latency_ns, compiled.latency_ns());

    let job = Job::new(digits(), chip, quick());
    let alone = Evaluator::default().evaluate(&job, &Monitor::default()).unwrap();
    assert_eq!(alone.figures, sweep.points[1].figures);
}

#[test]
fn jobs_and_their_chips_survive_a_trip_to_another_executor() {
    let sandbox = Sandbox::new();
    sandbox.on_tiny("", "-o b --effort low --cores 4").ok();
    let mut table = sandbox.json("b/network.json");
    table["latency"]["0"]["1"] = json!(900);
    sandbox.write("b/network.json", table.to_string());

    let mut options = over_cores(&[]);
    let with_table = Chip::load(sandbox.path("b/chip.json")).unwrap();
    let with_links = Chip::preset("reram-edge").unwrap().with_cores(4).unwrap();
    options.axes.chip = vec![small_chip().into(), with_table.into(), with_links.into()];
    let here = pimc::sweep([digits()], &options).unwrap();
    assert_eq!(statuses(&here), [Status::Ok; 3]);
    assert_eq!(here.points[1].design.network.as_deref(), Some("own table"));
    options.executor = Arc::new(ThroughJson::default());
    assert_eq!(json!(pimc::sweep([digits()], &options).unwrap()), json!(here));
}

#[test]
fn a_cancelled_sweep_ends_and_resumes_where_it_stopped() {
    let sandbox = Sandbox::new();
    let mut options = over_cores(&[2, 3, 4]);
    options.resume = Some(sandbox.path("kept.jsonl"));
    let monitor = Monitor::default();
    let canceller = monitor.clone();
    options.monitor = monitor.with_listener(move |event| {
        if matches!(event, Event::Progress { task: "jobs", done: 1, total: 3 }) {
            canceller.cancel();
        }
    });
    assert!(matches!(pimc::sweep([digits()], &options), Err(Error::Cancelled)));

    let executor = Arc::new(ThroughJson::default());
    options.monitor = Monitor::default();
    options.executor = executor.clone();
    let resumed = pimc::sweep([digits()], &options).unwrap();
    assert_eq!(*executor.0.lock().unwrap(), [Some(4), Some(3)]);
    assert_eq!(json!(resumed), json!(pimc::sweep([digits()], &over_cores(&[2, 3, 4])).unwrap()));

    // Other settings, or another chip, reuse nothing.
    options.axes.cores = vec![2];
    options.settings.options.bits = 4;
    pimc::sweep([digits()], &options).unwrap();
    options.chip = small_chip().with_value("rob_size", "2").unwrap().into();
    pimc::sweep([digits()], &options).unwrap();
    assert_eq!(executor.0.lock().unwrap()[2..], [Some(2), Some(2)]);
}

#[test]
fn shards_merge_unless_their_settings_differ() {
    let sandbox = Sandbox::new();
    let stored = |name: &str, number, bits| {
        let mut options = over_cores(&[2, 3]);
        options.shard = Shard::new(number, 2).unwrap();
        options.settings.options.bits = bits;
        sandbox.write(name, json!(pimc::sweep([digits()], &options).unwrap()).to_string());
        sandbox.path(name)
    };
    let first = stored("1.json", 1, 8);
    let merged = Sweep::merge(&[&first, &stored("2.json", 2, 8)], &Monitor::default()).unwrap();
    assert_eq!(json!(merged), json!(pimc::sweep([digits()], &over_cores(&[2, 3])).unwrap()));
    let other = Sweep::merge(&[&first, &stored("3.json", 2, 4)], &Monitor::default());
    assert!(other.unwrap_err().to_string().contains("3.json was made with other flags"));
}

#[test]
fn a_study_that_cannot_begin_says_why() {
    let refusal =
        |models: &[String], options| pimc::sweep(models, options).unwrap_err().to_string();
    let mut options = over_cores(&[2]);
    let sound = options.clone();
    assert!(refusal(&[], &sound).contains("at least one model"));
    assert!(refusal(&[digits(), digits()], &sound).contains("twice"));
    let sandbox = Sandbox::new();
    sandbox.write("notes.txt", "mine");
    options.resume = Some(sandbox.path("notes.txt"));
    assert!(refusal(&[digits()], &options).contains("will not overwrite"));
    assert_eq!(sandbox.read("notes.txt"), "mine");
}

#[test]
fn a_check_refuses_a_limit_that_could_fail_no_model() {
    let refusal = |models: &[String], change: fn(&mut CheckOptions)| {
        let mut options = CheckOptions::default();
        change(&mut options);
        pimc::check(models, &options).unwrap_err().to_string()
    };
    let one = &[digits()];
    assert!(refusal(one, |to| to.allowance.rise = f64::NAN).contains("must be numbers"));
    assert!(refusal(one, |to| to.allowance.drop = f64::NAN).contains("must be numbers"));
    assert!(refusal(one, |to| to.min_accuracy = Some(f64::NAN)).contains("from 0 to 100"));
    assert!(refusal(one, |to| to.min_accuracy = Some(99.0)).contains("needs --input and --labels"));
    assert!(refusal(&[digits(), digits()], |_| {}).contains("twice"));
}

struct Panicking;

impl MappingPolicy for Panicking {
    fn name(&self) -> &str {
        "panicking"
    }

    fn decide(&self, _: &Problem, _: &Strategy) -> Result<Option<Decision>> {
        panic!("a bug in the policy")
    }
}

#[test]
fn a_panic_costs_only_its_own_point() {
    let mut settings = quick();
    settings.options.policy = Some(Arc::new(Panicking));
    let mut doomed = SweepModel::from(repo("models/tiny.onnx"));
    doomed.settings = Some(settings);
    let sweep = pimc::sweep([doomed, digits().into()], &over_cores(&[9])).unwrap();
    assert_eq!(statuses(&sweep), [Status::InternalError, Status::Ok]);
    assert!(sweep.require_results().unwrap_err().to_string().contains("a bug in the policy"));
}

/// Forgets the last job.
struct Forgetful;

impl Executor for Forgetful {
    fn run(
        &self,
        jobs: &[Job],
        monitor: &Monitor,
        finished: &(dyn Fn(usize, Outcome) + Sync),
    ) -> Result<()> {
        InProcess.run(&jobs[..jobs.len() - 1], monitor, finished)
    }
}

#[test]
fn an_executor_that_drops_a_job_shifts_no_results() {
    let mut options = over_cores(&[1, 2]);
    options.executor = Arc::new(Forgetful);
    assert!(pimc::sweep([digits()], &options).unwrap_err().to_string().contains("every job"));
}

#[test]
fn a_check_verifies_scores_and_finds_a_regression() {
    let mut options = CheckOptions::default();
    options.chip = small_chip().with_cores(6).unwrap().into();
    options.settings = quick();
    options.settings.verify = Some(Comparison::default());
    let [images, labels] = ["images", "labels"].map(|x| repo(&format!("models/digits-{x}.npy")));
    options.settings.accuracy = Some(AccuracyTest::new(images, labels));
    let first = pimc::check([digits(), "nonesuch.onnx".into()], &options).unwrap();
    assert_eq!(first.models[0].status, Status::Ok);
    assert!(first.models[0].accuracy.unwrap() > 0.9);
    assert_eq!(first.models[1].status, Status::Invalid);
    assert_eq!(first.require_pass().unwrap_err().to_string(), "1 of 2 models failed");

    let sandbox = Sandbox::new();
    sandbox.write("baseline.json", first.baseline_json());
    options.baseline = Some(sandbox.path("baseline.json"));
    options.settings = quick();
    let mut leakier = CheckModel::from(digits());
    leakier.chip = Some(ChipChoice::from(small_chip().with_cores(9).unwrap()));
    let second = pimc::check([leakier, "nonesuch.onnx".into()], &options).unwrap();
    assert_eq!(second.models[0].status, Status::Regressed);
    assert!(second.models[0].message.as_ref().unwrap().contains("energy rose"));
    assert!(second.models[1].known_failure);
    assert!(!second.baseline_json().contains("regressed"));
}
