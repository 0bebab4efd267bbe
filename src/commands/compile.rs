//! `pimc MODEL.onnx`, the default command.

use super::flags::CompileFlags;
use super::typed::Typed;
use super::{Answer, Caller, load, verify};
use crate::files::Input;
use crate::{Model, Result, View, WriteOptions};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Args {
    /// The model to compile
    // Absent only when a subcommand is given.
    #[arg(value_name = "MODEL.onnx", required = true)]
    model: Option<PathBuf>,
    /// The bundle's folder [default: MODEL.pimc in the current folder]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Extra views to write into the bundle
    #[arg(long, value_enum, value_name = "VIEW,...", value_delimiter = ',')]
    emit: Vec<View>,
    /// Print report.json in place of the summary
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    typed: Typed<CompileFlags>,
}

pub fn run(args: Args, caller: &Caller) -> Result<()> {
    let path = args.model.expect("clap requires a model where there is no subcommand");
    let dir = args.output.unwrap_or_else(|| default_folder(&path));
    let flags = &args.typed.flags;
    let chip = flags.chip.chip(caller)?;
    let mut options = flags.options.options(&flags.chip, caller)?;
    let comparison = flags.comparison.when(flags.verify, caller)?;
    let mut writing = WriteOptions { views: args.emit, ..WriteOptions::default() };
    writing.prepare_folder(&dir, &[vec![Input::model(&path)], args.typed.inputs()].concat())?;

    let model = load::model(&flags.loading, caller, |options| Model::load(&path, options))?;
    options.monitor = caller.monitor.activity("compiling");
    let compiled = crate::compile(&model, &chip, &options)?;
    writing.monitor = caller.monitor.activity("writing");
    let bundle = compiled.write_with(&dir, &writing)?;
    let report = compiled.into_report().into();
    caller.audience.receive(Answer::Compiled { bundle: bundle.clone(), report }, args.json)?;

    let Some(comparison) = comparison else { return Ok(()) };
    caller.audience.receive(verify::verify(&bundle, &model, comparison, caller)?, args.json)
}

fn default_folder(model: &Path) -> PathBuf {
    let mut name = model.file_stem().unwrap_or_default().to_owned();
    name.push(".pimc");
    name.into()
}
