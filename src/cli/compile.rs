//! `pimc MODEL.onnx`, the default command.

use super::flags::CompileFlags;
use super::output;
use super::typed::Typed;
use crate::Model;
use crate::compile::{View, standing_notices};
use crate::files::{Input, guard_bundle};
use crate::report::summary::summary;
use pimc_base::Error;
use pimc_base::text::one_line;
use pimc_bundle as bundle;
use pimc_bundle::Writer;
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
    let options = flags.options.options(&flags.chip)?;
    let comparison = flags.verify_options()?;
    Writer::check(&dir)?;
    let inputs = [vec![Input::model(&path)], args.typed.inputs()].concat();
    // No other view can be an input.
    let views: &[_] = if args.emit.contains(&View::Mapping) { &["mapping.json"] } else { &[] };
    for name in guard_bundle(&inputs, &dir, views)? {
        bundle::release_view(&dir, &name).map_err(|cause| Error::io(&dir, cause))?;
    }
    let model = Model::load(&path, &flags.loading.load_options())?;
    output::notices(standing_notices(&model, &options));
    // The weights stay in their file until they are written out.
    let files = model.maps();
    bundle::before_commit(move || files.require_unchanged());

    let compiled = output::during("compiling", |_| crate::compile(&model, &chip, &options))?;
    output::notices(compiled.notices().iter().filter(|&notice| !chip.notices().contains(notice)));
    output::during("writing", |_| compiled.write_with_views(&dir, &args.emit))?;
    if args.json {
        output::print_json(compiled.report())?;
    } else {
        let folder = dir.to_string_lossy();
        output::print(summary(compiled.report()))?;
        output::print(format_args!("{:<14} {}", "written to", one_line(&folder)))?;
    }
    drop(compiled);

    let Some(comparison) = comparison else { return Ok(()) };
    let verdict = super::verify::verify(&crate::Bundle::at(dir), &model, comparison)?;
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
