//! The public library, with no command line.

use crate::support::onnx::Net;
use crate::support::{Sandbox, repo};
use pimc::{
    AccuracyOptions, Array, Arrays, Bundle, Chip, Compiled, CrossbarModel, Device, Effort, Error,
    Event, GenerateOptions, LoadOptions, Model, Monitor, Options, RunOptions, TimeOptions,
    VerifyOptions, View, WriteOptions,
};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

const DENSE: &str = "x = input 1x8; h = MatMul x w8x16; r = Relu h; y = MatMul r w16x4";
/// Each step doubles its state and adds its input, and gives 1.5 times the state from before.
const DOUBLER: &str = "x = input 1x1; h0 = input 1x1; d = Add h0 h0; hn = Add d x; y = Mul h0 1.5";
/// A language model of 12 words, whose table of positions has 6 rows.
const DECODER: &str = "input_ids = ids 1x1; position_ids = ids 1x1; h0 = input 1x1x8
    word = Gather w12x8 input_ids; place = Gather w6x8 position_ids; x = Add word place
    mixed = MatMul h0 w8x8; sum = Add mixed x; hn = Tanh sum; logits = MatMul hn w8x12
    output logits hn";

/// A model that has been loaded from `m.onnx` in a folder of its own.
struct Subject {
    sandbox: Sandbox,
    model: Model,
}

impl Subject {
    fn new(text: &str) -> Self {
        Self::loaded(text, |_, options| options.auto_state = text.contains("h0"))
    }

    /// Quantized for inputs from -1 to 1.
    fn int8(text: &str) -> Self {
        Self::loaded(text, |sandbox, options| {
            let values = samples(16).to_f32().into_owned();
            sandbox.write("c.npy", crate::support::arrays::npy(&[16, 8], &values));
            options.calibration = Some(sandbox.path("c.npy"));
        })
    }

    fn loaded(text: &str, set: impl FnOnce(&Sandbox, &mut LoadOptions)) -> Self {
        let sandbox = Sandbox::with_model(&Net::parse(text));
        let mut options = LoadOptions::default();
        set(&sandbox, &mut options);
        let model = Model::load(sandbox.path("m.onnx"), &options).unwrap();
        Self { sandbox, model }
    }

    fn compiled(&self, chip: &Chip) -> Compiled {
        pimc::compile(&self.model, chip, &quick()).unwrap()
    }

    fn bundle(&self) -> Bundle {
        self.compiled(&Chip::default()).write_temporary(&WriteOptions::default()).unwrap()
    }
}

fn quick() -> Options {
    let mut options = Options::default();
    options.effort = Effort::Low;
    options
}

/// For [`DENSE`].
fn samples(count: usize) -> Array {
    Array::floats(vec![count, 8], (0..count * 8).map(|at| (at as f32 * 1.7).sin()).collect())
}

/// One crossbar, on which [`DENSE`] takes two segments.
fn one_crossbar() -> Chip {
    Chip::preset("sram-edge").unwrap().with_cores(1).unwrap().with_crossbars_per_core(1).unwrap()
}

fn prompt(tokens: &[i64]) -> Array {
    Array::integers(vec![tokens.len()], tokens.into())
}

#[test]
fn named_arrays_in_memory_are_split_into_samples_and_joined_again() {
    let bundle = Subject::new("a = input 1x2; b = input 1x2; d = Sub a b; y = Relu d").bundle();
    let inputs = Arrays::from([
        ("a".into(), Array::floats(vec![2, 2], vec![5.0, 1.0, 0.5, 8.0])),
        ("b".into(), Array::floats(vec![2, 2], vec![2.0, 4.0, 0.25, 1.0])),
    ]);
    let result = bundle.run(inputs, &RunOptions::default()).unwrap();
    assert_eq!(result.outputs["y"], Array::floats(vec![2, 2], vec![3.0, 0.0, 0.25, 7.0]));
}

#[test]
fn arrays_and_devices_that_no_file_could_hold_are_refused() {
    let bundle = Subject::int8(DENSE).bundle();
    let mut options = RunOptions::default();
    let error = bundle.run(Array::floats(vec![1, 8], vec![0.0; 7]), &options).unwrap_err();
    assert!(matches!(&error, Error::Invalid(text) if text.contains("but 7 elements")), "{error}");

    let device = Device { cell_bits: Some(0), ..Device::default() };
    options.crossbars = CrossbarModel::Device(device);
    let error = bundle.run(samples(1), &options).unwrap_err();
    assert!(error.to_string().contains("cell_bits is 0"), "{error}");
}

#[test]
fn a_state_passes_from_one_run_to_the_next() {
    let bundle = Subject::new(DOUBLER).bundle();
    let steps = |values: &[f32]| Array::floats(vec![values.len(), 1], values.into());
    let mut options = RunOptions::default();
    options.save_state = true;
    let first = bundle.run(steps(&[1.0, 2.0]), &options).unwrap();
    assert_eq!(first.outputs["y"], steps(&[0.0, 1.5]));

    options.state = first.state.map(Into::into);
    assert_eq!(bundle.run(steps(&[0.0, 0.0]), &options).unwrap().outputs["y"], steps(&[6.0, 12.0]));
}

#[test]
fn a_generation_that_fails_keeps_its_tokens() {
    let bundle = Subject::new(DECODER).bundle();
    let options = GenerateOptions::default();
    let within_positions = bundle.generate(prompt(&[3, 7]), 5, &options).unwrap().tokens;
    assert_eq!(within_positions.len(), 5);
    let failure = bundle.generate(prompt(&[3, 7]), 9, &options).unwrap_err();
    assert!(matches!(&failure.error, Error::Usage(text) if text.contains("at position 6")));
    assert_eq!(failure.tokens, within_positions);
}

#[test]
fn accuracy_is_the_share_of_labels_that_the_outputs_agree_with() {
    let bundle = Subject::new("x = input 1x3; y = Mul x -2.0").bundle();
    let scores = vec![1.0, 0.0, 2.0, 0.0, 1.0, 2.0, 2.0, 1.0, 0.0, 0.0, 1.0, 2.0];
    let inputs = Array::floats(vec![4, 3], scores);
    let labels = Array::integers(vec![4], vec![1, 0, 2, 2]);
    let accuracy = bundle.accuracy(inputs, labels, &AccuracyOptions::default()).unwrap();
    assert_eq!((accuracy.mean, accuracy.labels), (0.75, 4));
}

#[test]
fn a_bundle_is_verified_against_its_own_model_only() {
    let subject = Subject::loaded(&DENSE.replace("1x8", "Nx8"), |_, options| {
        options.dims.insert("N".into(), 3);
    });
    let bundle = subject.bundle();
    let verify = |text: &str| {
        subject.sandbox.write("other.onnx", Net::parse(&text.replace("1x8", "Nx8")).encode());
        let model = bundle.load_model(subject.sandbox.path("other.onnx"), &LoadOptions::default());
        bundle.verify(&model.unwrap(), &VerifyOptions::default())
    };
    assert_eq!(verify(DENSE).unwrap().samples, 2);
    assert!(matches!(verify(&DENSE.replace("Relu", "Abs")), Err(Error::Check(_))));

    // No error is greater than a NaN, so it would pass any bundle.
    let mut options = VerifyOptions::default();
    options.tolerance = Some(f64::NAN);
    assert!(matches!(bundle.verify(&subject.model, &options), Err(Error::Usage(_))));
}

#[test]
fn a_written_bundle_has_the_figures_of_its_compilation() {
    let subject = Subject::new(DENSE);
    let compiled = subject.compiled(&Chip::default());
    let mut writing = WriteOptions::default();
    writing.views = vec![View::Asm];
    let bundle = compiled.write_with(subject.sandbox.path("m.pimc"), &writing).unwrap();
    let report = compiled.report();
    assert_eq!(bundle.report().unwrap().totals, report.totals);
    assert_eq!(bundle.census().unwrap().total.sum(), report.totals.instructions);
    assert_eq!(bundle.program(0).unwrap().to_string(), subject.sandbox.read("m.pimc/asm/0.s"));

    let mut timing = TimeOptions::default();
    let latency_ns = |options: &_| bundle.time(options).unwrap().analysis.figures.latency_ns;
    assert_eq!(latency_ns(&timing), compiled.latency_ns());
    timing.set = vec![("adc_latency_cycle".into(), "100000".into())];
    assert!(latency_ns(&timing) > 2.0 * compiled.latency_ns());
}

#[test]
fn a_temporary_bundle_goes_with_its_last_clone() {
    let bundle = Subject::new(DENSE).bundle();
    let clone = bundle.clone();
    let dir = bundle.dir().to_owned();
    drop(bundle);
    assert!(clone.report().is_ok());
    drop(clone);
    assert!(!dir.parent().unwrap().exists());
}

#[test]
fn nothing_is_written_from_a_model_whose_file_has_changed() {
    let subject = Subject::new(DENSE);
    let compiled = subject.compiled(&Chip::default());
    let mut file = std::fs::File::options().append(true).open(subject.sandbox.path("m.onnx"));
    std::io::Write::write_all(file.as_mut().unwrap(), b"more").unwrap();
    let error = compiled.write(subject.sandbox.path("m.pimc")).unwrap_err();
    assert!(error.to_string().contains("the file changed"), "{error}");
    assert_eq!(subject.sandbox.listing(), ["m.onnx"]);
}

#[test]
fn a_listener_hears_each_notice_of_a_compilation_once() {
    let subject = Subject::new(DOUBLER);
    let heard = Arc::new(Mutex::new(Vec::new()));
    let log = heard.clone();
    let mut options = quick();
    options.objective = pimc::Objective::Throughput;
    options.monitor = Monitor::default().with_listener(move |event| {
        if let Event::Notice(text) = event {
            log.lock().unwrap().push(text.to_owned());
        }
    });
    let compiled = pimc::compile(&subject.model, &Chip::default(), &options).unwrap();
    assert!(!subject.model.notices().is_empty() && !compiled.notices().is_empty());
    assert_eq!(*heard.lock().unwrap(), [subject.model.notices(), compiled.notices()].concat());
}

/// Has the listener cancel `work` at its first report on `task`, and again at its last. It must end
/// as cancelled, and in the first case without going through the rest of the task.
#[track_caller]
fn assert_cancels<T>(task: &'static str, work: impl Fn(Monitor) -> pimc::Result<T> + Sync) {
    // With more threads, all parts of a small task could be under way at once.
    let one_thread = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    let cancelled_at = |nth: usize| {
        let monitor = Monitor::default();
        let handle = monitor.clone();
        let reports = Arc::new(AtomicUsize::new(0));
        let counter = reports.clone();
        let monitor = monitor.with_listener(move |event| {
            let Event::Progress { task: own, done, total } = event else { return };
            assert!(done <= total, "{event:?}");
            if own == task && counter.fetch_add(1, Ordering::Relaxed) + 1 == nth {
                handle.cancel();
            }
        });
        (one_thread.install(|| work(monitor).map(drop)), reports.load(Ordering::Relaxed))
    };
    let (outcome, all) = cancelled_at(usize::MAX);
    outcome.unwrap();
    assert!(all > 1, "{all} reports on {task}");
    for nth in [1, all] {
        let (outcome, reports) = cancelled_at(nth);
        assert!(matches!(outcome, Err(Error::Cancelled)), "{outcome:?} at {nth} of {all} {task}");
        assert_eq!(reports, nth, "{task}");
    }
}

#[test]
fn loading_can_be_cancelled() {
    let cancels = |task, text: &str, calibration: Option<Vec<u8>>| {
        let sandbox = Sandbox::with_model(&Net::parse(text));
        let mut options = LoadOptions::default();
        options.auto_state = text.contains("h0");
        if let Some(file) = calibration {
            sandbox.write("c.npy", file);
            options.calibration = Some(sandbox.path("c.npy"));
        }
        let path = sandbox.path("m.onnx");
        assert_cancels(task, |monitor| {
            let mut options = options.clone();
            options.monitor = monitor;
            Model::load(&path, &options)
        });
    };
    let file = |shape: &[u64], values: &[f32]| Some(crate::support::arrays::npy(shape, values));
    let even = samples(16).to_f32().into_owned();
    cancels("nodes imported", DENSE, None);
    cancels("decoding checks", DECODER, None);
    cancels("calibration samples", DENSE, file(&[16, 8], &even));
    cancels("calibration steps", DOUBLER, file(&[4, 1], &even[..4]));

    // One feature is a thousand times the other, so the input needs refining.
    let scaling =
        "x = input 1x2; s = Div x f[1,1000]; h = MatMul s w2x8; r = Relu h; y = MatMul r w8x2";
    let uneven = Vec::from_iter(even.iter().zip([1.0, 1e3].repeat(64)).map(|(x, by)| x * by));
    cancels("refinement trials", scaling, file(&[64, 2], &uneven));
}

#[test]
fn compiling_can_be_cancelled() {
    let model = Subject::new(DENSE);
    for (task, chip) in [("mappings", Chip::default()), ("segments", one_crossbar())] {
        assert_cancels(task, |monitor| {
            let mut options = Options::default();
            options.monitor = monitor;
            pimc::compile(&model.model, &chip, &options)
        });
    }
}

#[test]
fn a_cancelled_write_leaves_the_folder_as_it_was() {
    let subject = Subject::new(DENSE);
    let two_cores = Chip::default().with_crossbars_per_core(1).unwrap();
    for (task, chip) in [("programs", two_cores), ("segments", one_crossbar())] {
        let compiled = subject.compiled(&chip);
        assert_cancels(task, |monitor| {
            let sandbox = Sandbox::new();
            let mut options = WriteOptions::default();
            options.monitor = monitor;
            let outcome = compiled.write_with(sandbox.path("m.pimc"), &options);
            assert_eq!(sandbox.listing().len(), usize::from(outcome.is_ok()));
            outcome
        });
    }
}

#[test]
fn running_can_be_cancelled() {
    let run = |bundle: &Bundle, inputs: Array, mut options: RunOptions, monitor| {
        options.monitor = monitor;
        bundle.run(inputs, &options)
    };
    let subject = Subject::int8(DENSE);
    let whole = subject.bundle();
    assert_cancels("samples", |monitor| run(&whole, samples(24), RunOptions::default(), monitor));

    let mut noisy = RunOptions::default();
    noisy.crossbars = CrossbarModel::Device(Device { read_noise: Some(0.01), ..Device::default() });
    noisy.trials = 3.try_into().unwrap();
    assert_cancels("trials", |monitor| run(&whole, samples(1), noisy.clone(), monitor));

    let cut = subject.compiled(&one_crossbar()).write_temporary(&WriteOptions::default()).unwrap();
    assert_cancels("segments", |monitor| run(&cut, samples(1), RunOptions::default(), monitor));

    let doubler = Subject::new(DOUBLER).bundle();
    let steps = || Array::zeros(vec![20, 1]);
    assert_cancels("steps", |monitor| run(&doubler, steps(), RunOptions::default(), monitor));
}

#[test]
fn generating_can_be_cancelled() {
    let bundle = Subject::new(DECODER).bundle();
    assert_cancels("tokens", |monitor| {
        let mut options = GenerateOptions::default();
        options.monitor = monitor;
        bundle.generate(prompt(&[3, 7]), 3, &options).map_err(|failure| failure.error)
    });
}

#[test]
fn verifying_can_be_cancelled() {
    for subject in [Subject::new(DENSE), Subject::int8(DENSE), Subject::new(DOUBLER)] {
        let bundle = subject.bundle();
        assert_cancels("comparisons", |monitor| {
            let mut options = VerifyOptions::default();
            options.monitor = monitor;
            bundle.verify(&subject.model, &options)
        });
    }
}

#[test]
fn timing_can_be_cancelled_once_it_has_read_the_programs() {
    let model = Model::load(repo("models/tiny.onnx"), &LoadOptions::default()).unwrap();
    let compiled = pimc::compile(&model, &Chip::preset("reram-edge").unwrap(), &quick()).unwrap();
    let bundle = compiled.write_temporary(&WriteOptions::default()).unwrap();
    let mut options = TimeOptions::default();
    // This gives a notice just before the simulation starts.
    options.set = vec![("cell_precision".into(), "4".into())];
    bundle.time(&options).unwrap();
    let handle = options.monitor.clone();
    options.monitor = options.monitor.with_listener(move |_| handle.cancel());
    assert!(matches!(bundle.time(&options), Err(Error::Cancelled)));
}
