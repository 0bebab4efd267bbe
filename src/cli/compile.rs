//! `pimc MODEL.onnx`, the default command.

use super::flags::CompileFlags;
use super::output;
use super::typed::Typed;
use pimc::files::Input;
use pimc::report::summary::summary;
use pimc::{Model, View, WriteOptions};
use pimc_base::text::one_line;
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

pub fn run(args: Args) -> anyhow::Result<()> {
    let path = args.model.expect("clap requires a model where there is no subcommand");
    let dir = args.output.unwrap_or_else(|| default_folder(&path));
    let flags = &args.typed.flags;
    let chip = flags.chip.chip()?;
    let mut options = flags.options.options(&flags.chip)?;
    let comparison = flags.verify_options()?;
    let mut writing = WriteOptions::default();
    writing.views = args.emit;
    writing.prepare_folder(&dir, &[vec![Input::model(&path)], args.typed.inputs()].concat())?;

    let mut loading = flags.loading.load_options();
    let model = output::during("loading", |monitor| {
        loading.monitor = monitor;
        Model::load(&path, &loading)
    })?;
    let compiled = output::during("compiling", |monitor| {
        options.monitor = monitor;
        pimc::compile(&model, &chip, &options)
    })?;
    let bundle = output::during("writing", |monitor| {
        writing.monitor = monitor;
        compiled.write_with(&dir, &writing)
    })?;
    if args.json {
        output::print_json(compiled.report())?;
    } else {
        let folder = dir.to_string_lossy();
        output::print(summary(compiled.report()))?;
        output::print(format_args!("{:<14} {}", "written to", one_line(&folder)))?;
    }
    drop(compiled);

    let Some(comparison) = comparison else { return Ok(()) };
    let verdict = super::verify::verify(&bundle, &model, comparison)?;
    if args.json {
        output::notice(verdict);
        Ok(())
    } else {
        output::print(format_args!("\n{verdict}"))
    }
}

fn default_folder(model: &Path) -> PathBuf {
    let mut name = model.file_stem().unwrap_or_default().to_owned();
    name.push(".pimc");
    name.into()
}
