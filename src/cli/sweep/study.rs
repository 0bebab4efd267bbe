//! From a sweep's flags to its measured points.

use super::journal::Journal;
use super::{Args, Compilation, PerModel};
use crate::cli::flags::{ChipFlags, DimFlags, WeightFlags};
use crate::cli::job::{Answer, Job, JobFlags};
use crate::cli::typed::Typed;
use crate::cli::{models, output};
use crate::files::{Fingerprint, Input, Snapshot, Snapshots};
use crate::report::sweep::{Design, Origin, Point, Sweep};
use pimc_base::text::one_line;
use pimc_base::{Error, Result};
use pimc_target::Chip;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// Every model on every chip. A model's points follow one another, so a worker loads it once.
pub struct Study {
    subjects: Vec<Subject>,
    candidates: Vec<Candidate>,
    snapshots: Snapshots,
}

/// A model, and the flags that it has on every chip.
struct Subject {
    name: String,
    path: PathBuf,
    /// With those for accuracy.
    all: Words,
    compile_words: Vec<OsString>,
}

/// A chip, and the flags that make it.
struct Candidate {
    words: Words,
    design: Design,
    area_mm2: Option<f64>,
    notices: Vec<String>,
}

/// Some flags, and the files that go with them.
struct Words {
    typed: Vec<OsString>,
    /// With each file's contents in place of its path, which may differ from machine to machine.
    portable: Vec<OsString>,
    snapshot: Snapshot,
}

/// What the axes give one point.
#[derive(clap::Args)]
struct PointFlags {
    #[command(flatten)]
    chip: ChipFlags,
    #[command(flatten)]
    weights: WeightFlags,
    #[command(flatten)]
    sizes: DimFlags,
}

/// What a flags file may give a model.
#[derive(clap::Args)]
struct SubjectFlags {
    #[command(flatten)]
    sizes: DimFlags,
    #[command(flatten)]
    _rest: PerModel,
}

impl Study {
    /// Reads all inputs, and finds any slip in the flags.
    pub fn new(args: &Args) -> Result<Self> {
        let mut snapshots = Snapshots::default();
        let paths = models::find(&args.models)?;
        let candidates = candidates(args.axes.combinations(paths.len())?, &mut snapshots)?;
        let subjects = subjects(args, &paths, &candidates[0].design, &mut snapshots)?;
        Ok(Self { subjects, candidates, snapshots })
    }

    pub fn inputs(&self) -> impl Iterator<Item = Input> {
        self.snapshots.inputs()
    }

    pub fn run(&self, args: &Args) -> Result<Sweep> {
        output::notices(self.chip_notices());
        let total = self.subjects.len() * self.candidates.len();
        let indices: Vec<_> = args.shard.points(total).collect();
        let jobs: Vec<_> = indices.iter().map(|&index| self.job(index)).collect();
        let answers = match &args.resume {
            Some(file) => Journal::open(file)?.run(&jobs, &args.jobs)?,
            None => args.jobs.run(&jobs.iter().collect::<Vec<_>>(), |_, _| {}),
        };
        // With one model and that unreadable, a table would only say so many times.
        if let ([_], Some(first)) = (&self.subjects[..], answers.first())
            && answers.iter().all(|answer| answer.unloadable)
        {
            return Err(first.status.error(first.message.clone().unwrap_or_default()));
        }

        output::notices(self.model_notices(&indices, &answers));
        let points =
            indices.into_iter().zip(answers).map(|(index, answer)| self.point(index, answer));
        let names = self.subjects.iter().map(|subject| subject.name.clone()).collect();
        Ok(Sweep::new(names, total, self.origin(), points.collect()))
    }

    fn subject(&self, index: usize) -> &Subject {
        &self.subjects[index / self.candidates.len()]
    }

    fn candidate(&self, index: usize) -> &Candidate {
        &self.candidates[index % self.candidates.len()]
    }

    fn job(&self, index: usize) -> Job {
        let Subject { path, all, .. } = self.subject(index);
        let chip = &self.candidate(index).words;
        Job {
            model: path.into(),
            flags: [&all.typed[..], &chip.typed].concat(),
            snapshot: all.snapshot.and(&chip.snapshot),
        }
    }

    fn command(&self, index: usize) -> Vec<String> {
        let Subject { path, compile_words, .. } = self.subject(index);
        let looks_like_flag = path.as_os_str().as_encoded_bytes().starts_with(b"-");
        let model = if looks_like_flag { Path::new(".").join(path) } else { path.clone() };
        let start = ["pimc".into(), model.into_os_string()];
        let words = start.iter().chain(compile_words).chain(&self.candidate(index).words.typed);
        words.map(|word| word.to_string_lossy().into_owned()).collect()
    }

    fn point(&self, index: usize, answer: Answer) -> Point {
        let Candidate { design, area_mm2, .. } = self.candidate(index);
        Point {
            index,
            model: self.subject(index).name.clone(),
            design: Design { cores: answer.chip_cores.or(design.cores), ..design.clone() },
            command: self.command(index),
            status: answer.status,
            message: answer.message,
            figures: answer.figures,
            summary: answer.summary,
            area_mm2: answer.area_mm2.or(*area_mm2),
            accuracy: answer.accuracy,
            pareto: false,
        }
    }

    fn origin(&self) -> Origin {
        let of_models = self.subjects.iter().map(|subject| &subject.all);
        let of_chips = self.candidates.iter().map(|candidate| &candidate.words);
        let mut hasher = crc32fast::Hasher::new();
        let mut seen = BTreeSet::new();
        let mut files = Vec::<Fingerprint>::new();
        for words in of_models.chain(of_chips) {
            for word in &words.portable {
                hasher.update((word.to_string_lossy() + "\0").as_bytes());
            }
            files.extend(words.snapshot.fingerprints().filter(|&file| seen.insert(file)).cloned());
        }
        Origin { flags_checksum: Some(hasher.finalize()), files }
    }

    fn chip_notices(&self) -> BTreeSet<&String> {
        self.candidates.iter().flat_map(|candidate| &candidate.notices).collect()
    }

    /// What the answers say besides the chips' notices, each thing once.
    fn model_notices(&self, indices: &[usize], answers: &[Answer]) -> Vec<String> {
        let of_chips = self.chip_notices();
        let mut notices = Vec::new();
        for (&index, answer) in indices.iter().zip(answers) {
            let own = answer.notices.iter().filter(|notice| !of_chips.contains(notice));
            notices.extend(own.map(|notice| self.attributed(index, notice)));
        }
        let mut said = BTreeSet::new();
        notices.retain(|notice| said.insert(notice.clone()));
        notices
    }

    fn attributed(&self, index: usize, notice: &str) -> String {
        match self.subjects.len() {
            1 => notice.into(),
            _ => format!("{}: {notice}", one_line(&self.subject(index).name)),
        }
    }
}

impl Words {
    fn of<T: clap::Args>(flags: &Typed<T>, typed: Vec<OsString>, snapshot: Snapshot) -> Self {
        let contents = |path: &Path| {
            let hashes = snapshot.fingerprints_of(path).flat_map(|file| file.sha256.as_deref());
            let hashes: String = hashes.collect();
            // A preset is no file.
            if hashes.is_empty() { path.into() } else { hashes.into() }
        };
        Self { typed, portable: flags.words_with_paths(contents), snapshot }
    }
}

/// `swept` is any one of the chips.
fn subjects(
    args: &Args,
    paths: &[PathBuf],
    swept: &Design,
    snapshots: &mut Snapshots,
) -> Result<Vec<Subject>> {
    let common = Typed::parse(&[args.axes.fixed_dims(), args.common.words()].concat())?;
    // A slip in the flags that all models share is no point's failure.
    let shared = snapshots.take(common.inputs())?;
    Typed::<JobFlags>::parse(&common.words())?.reading(&shared, |flags| flags.plan())?;
    let file_names: BTreeSet<_> = paths.iter().map(|path| path.file_name()).collect();
    let name = |path: &Path| match path.file_name() {
        Some(name) if file_names.len() == paths.len() => name.to_string_lossy().into_owned(),
        _ => models::key(path),
    };
    let subject = |(path, flags): (&PathBuf, Typed<SubjectFlags>)| {
        let is_swept = |name: &String| swept.dims.iter().any(|(other, _)| other == name);
        if let Some((dim, size)) = flags.flags.sizes.dim.iter().find(|(dim, _)| is_swept(dim)) {
            return Err(Error::Usage(format!(
                "the flags file gives {} `--dim {dim}={size}`, which the sweep varies; keep one",
                path.display()
            )));
        }
        let snapshot = snapshots.take(std::iter::once(Input::model(path)).chain(flags.inputs()))?;
        Ok(Subject {
            name: name(path),
            path: path.clone(),
            all: Words::of(&flags, flags.words(), snapshot),
            compile_words: [flags.words_of::<DimFlags>(), flags.words_of::<Compilation>()].concat(),
        })
    };
    paths.iter().zip(args.flags_file.flags_of(paths, &common)?).map(subject).collect()
}

/// A value that no chip can have is a slip, best found before any time is spent.
fn candidates(
    combinations: Vec<Vec<OsString>>,
    snapshots: &mut Snapshots,
) -> Result<Vec<Candidate>> {
    let mut bases = BTreeMap::<Option<PathBuf>, (Chip, Snapshot)>::new();
    let candidate = |words: Vec<OsString>| {
        let typed = Typed::<PointFlags>::parse(&words)?;
        let (base, snapshot) = match bases.entry(typed.flags.chip.chip.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let snapshot = snapshots.take(typed.inputs())?;
                new.insert((typed.reading(&snapshot, |flags| flags.chip.base())?, snapshot))
            }
        };
        let words = Words::of(&typed, words, snapshot.clone());
        let PointFlags { chip: flags, weights, sizes } = typed.flags;
        let chip = flags.applied_to(base.clone())?;
        let name = flags.chip.map(|path| path.to_string_lossy().into_owned());
        let design = Design {
            weight_bits: weights.weight_bits,
            chips: flags.chips,
            batch: flags.batch,
            dims: sizes.dim,
            ..Design::of(&chip, name, flags.set)
        };
        let area_mm2 = chip.area_mm2().map(|area| area * flags.chips.unwrap_or(1) as f64);
        let notices = chip.notices().iter().map(|notice| snapshot.as_typed(notice)).collect();
        Ok(Candidate { words, design, area_mm2, notices })
    };
    combinations.into_iter().map(candidate).collect()
}
