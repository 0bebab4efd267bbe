//! `pimc check`: compile many models, and compare them with a baseline.

use super::batch::Jobs;
use super::job::{Answer, Job, JobFlags};
use super::streams::Streams;
use super::typed::Typed;
use super::{output, values};
use crate::report::Versioned;
use crate::report::check::{Check, Checked};
use crate::report::text::{counted, one_line};
use crate::{Error, Result};
use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use walkdir::WalkDir;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pimc check models/ --verify --junit results.xml
  pimc check models/ --cores 144 --save-baseline baseline.json
  pimc check models/ --cores 144 --baseline baseline.json --max-regression 2")]
pub struct Args {
    /// Models, or folders to search for .onnx files
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Print JSON in place of the table
    #[arg(long)]
    json: bool,
    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Fail if a model stops compiling or gets worse than it is in this file
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// How far above the baseline a figure may rise
    #[arg(long, value_name = "PERCENT", default_value = "0", requires = "baseline")]
    #[arg(value_parser = values::percent)]
    max_regression: f64,
    /// Write the results for later use as a baseline
    #[arg(long, value_name = "FILE")]
    save_baseline: Option<PathBuf>,
    #[command(flatten)]
    jobs: Jobs,
    #[command(flatten)]
    flags: Typed<JobFlags>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let paths = find_models(&args.paths)?;
    let baseline = args.baseline.as_deref().map(|file| read_baseline(file, &paths)).transpose()?;
    let mut check = Check::new(compile_all(&args, &paths)?);
    let next_baseline = check.as_baseline();
    if let Some(baseline) = &baseline {
        check.compare(baseline, args.max_regression);
    }
    if args.json {
        output::print_json(&check)?;
    } else {
        output::print(check.text())?;
    }
    if let Some(file) = &args.junit {
        output::save(file, check.junit()?)?;
    }
    if let Some(file) = &args.save_baseline {
        output::save(file, serde_json::to_string_pretty(&next_baseline)? + "\n")?;
    }
    match check.failures() {
        0 => Ok(()),
        n => Err(Error::Check(format!("{n} of {} failed", counted(paths.len(), "model"))).into()),
    }
}

fn compile_all(args: &Args, paths: &[PathBuf]) -> Result<Vec<Checked>> {
    let mut streams = Streams::default();
    let common = streams.shared_flags(&args.flags)?;
    // A slip in the flags that all models share is no model's failure.
    let chip = common.flags.plan()?.chip;
    output::notices(chip.notices());

    let job =
        |path: &PathBuf| Ok(Job { model: streams.shared(path)?.into(), flags: common.words() });
    let jobs = paths.iter().map(job).collect::<Result<Vec<_>>>()?;
    let answers = args.jobs.run(&jobs.iter().collect::<Vec<_>>(), |_, _| {});
    for (path, answer) in paths.iter().zip(&answers) {
        let own = answer.notices.iter().filter(|notice| !chip.notices().contains(notice));
        output::notices(own.map(|notice| format!("{}: {notice}", one_line(&key(path)))));
    }
    Ok(paths.iter().zip(answers).map(|(path, answer)| checked(path, answer)).collect())
}

fn checked(path: &Path, answer: Answer) -> Checked {
    Checked {
        path: key(path),
        status: answer.status,
        known_failure: false,
        message: answer.message.map(|message| without_path(&message, path)),
        figures: answer.figures,
        seconds: Some(answer.seconds),
    }
}

/// The path is shown beside the message already.
fn without_path(message: &str, path: &Path) -> String {
    message.strip_prefix(&format!("{}: ", path.display())).unwrap_or(message).to_owned()
}

/// Each model once, in the order of the arguments and then by name.
fn find_models(roots: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for root in roots {
        if root.is_dir() {
            found.extend(models_under(root)?);
        } else {
            found.push(root.clone());
        }
    }
    let mut seen = BTreeSet::new();
    found.retain(|path| seen.insert(key(path)));
    Ok(found)
}

fn models_under(folder: &Path) -> Result<Vec<PathBuf>> {
    // A virtual environment holds thousands of test models, and a bundle holds its host parts.
    let is_skipped = |entry: &walkdir::DirEntry| {
        let holds = |name| entry.path().join(name).exists();
        entry.file_name().as_encoded_bytes().starts_with(b".")
            || holds("pyvenv.cfg")
            || holds("manifest.json") && holds("core_0.pim")
    };
    let walk = WalkDir::new(folder).sort_by_file_name().into_iter();
    let mut found = Vec::new();
    for entry in walk.filter_entry(|entry| entry.depth() == 0 || !is_skipped(entry)) {
        let path = entry.map_err(|cause| Error::io(folder, cause))?.into_path();
        if path.extension().is_some_and(|e| e.eq_ignore_ascii_case("onnx")) && !path.is_dir() {
            found.push(path);
        }
    }
    if found.is_empty() {
        return Err(Error::Usage(format!("{}: no .onnx file is in this folder", folder.display())));
    }
    Ok(found)
}

/// The same for `./a//b.onnx` as for `a/b.onnx`, on any system.
fn key(path: &Path) -> String {
    let plain: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
    plain.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
}

/// Refuses a baseline that would watch nothing, and says where it and the run differ.
fn read_baseline(file: &Path, paths: &[PathBuf]) -> Result<Check> {
    let baseline = Check::read(file)?;
    let keys: BTreeSet<_> = paths.iter().map(|path| key(path)).collect();
    let new: Vec<_> = keys.iter().filter(|key| baseline.find(key).is_none()).collect();
    if new.len() == keys.len() {
        return Err(Error::Usage(format!(
            "{}: none of these models is in the baseline; name them by the paths that it was \
             saved with, or save it again",
            file.display()
        )));
    }
    output::notices(new.iter().map(|key| format!("{} is not in the baseline", one_line(key))));
    let absent = baseline.models.iter().filter(|model| !keys.contains(&model.path));
    output::notices(
        absent.map(|model| {
            format!("{} is in the baseline, but not in this run", one_line(&model.path))
        }),
    );
    Ok(baseline)
}
