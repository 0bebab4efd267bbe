//! `pimc inspect`.

use super::output;
use pimc_base::text::{count, counted, table};
use pimc_base::{Error, Result};
use pimc_bundle::{Census, Counts, DebugInfo, Programs, Segments, listing};
use pimc_target::isa::Unit;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pimc inspect model.pimc                      counts by layer and core, by core, and by opcode
  pimc inspect model.pimc --core 3 | less      the program of core 3")]
pub struct Args {
    /// The bundle
    dir: PathBuf,
    /// Disassemble this core's program
    #[arg(long, value_name = "ID")]
    core: Option<usize>,
    /// Print JSON; with --core, the instructions as pimsim-nn reads them
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let segments = Segments::read(&args.dir)?;
    let Some(core) = args.core else {
        let census = segments.map_or_else(|| census(&args.dir), |all| census_of_segments(&all))?;
        return if args.json {
            output::print_json(&census)
        } else {
            output::print(tables(&census))
        };
    };
    if let Some(Segments { parts, .. }) = segments {
        let first = parts[0].dir.display();
        let count = counted(parts.len(), "segment");
        let cause = format!("a core has a program in each segment, and the bundle has {count}");
        return Err(Error::Usage(format!("{cause}; inspect one of them, such as {first}")).into());
    }
    let programs = Programs::read(&args.dir)?;
    let debug = DebugInfo::read(&args.dir)?;
    let program = programs.cores.get(core).ok_or_else(|| {
        let last = programs.cores.len() - 1;
        Error::Usage(format!("there is no core {core}; the bundle has cores 0 to {last}"))
    })?;
    match program {
        _ if args.json => output::print_json(&Vec::from_iter(program.iter().map(|i| i.to_json()))),
        _ if program.is_empty() => output::print(format!("; core {core} is idle")),
        _ => output::print(listing(program, core, debug.as_ref())),
    }
}

fn census(dir: &Path) -> Result<Census> {
    Ok(Census::new(&Programs::read(dir)?, DebugInfo::read(dir)?.as_ref()))
}

fn census_of_segments(bundle: &Segments) -> Result<Census> {
    bundle.parts.iter().enumerate().try_fold(Census::default(), |so_far, (index, part)| {
        Ok(so_far.and(census(&part.dir)?, index, part.entry.chip))
    })
}

fn tables(census: &Census) -> String {
    let header = ["layer", ">core", ">scalar", ">matrix", ">vector", ">transfer", ">total"];
    let row = |labels: &[String], counts: &Counts| {
        let units = [Unit::Scalar, Unit::Matrix, Unit::Vector, Unit::Transfer];
        let numbers = units.map(|unit| counts.of(unit)).into_iter().chain([counts.sum()]);
        labels.iter().cloned().chain(numbers.map(count)).collect()
    };
    let units = census.units.iter().map(|unit| {
        row(&[unit.layer.clone().unwrap_or("-".into()), unit.core.to_string()], &unit.instructions)
    });
    let cores = census.cores.iter().enumerate().map(|(id, counts)| row(&[id.to_string()], counts));
    let opcodes = census.total.0.iter().map(|(op, &n)| vec![op.name().into(), count(n)]);
    let fields = census.largest.iter().map(|(field, &value)| {
        let bits = u32::BITS - value.leading_zeros();
        vec![
            field.name().into(),
            count(value.into()),
            bits.to_string(),
            count(field.limit().into()),
        ]
    });
    let instructions = counted(census.total.sum() as usize, "instruction");
    let sections = [
        table(&header, units),
        table(&header[1..], cores.chain([row(&["all".into()], &census.total)])),
        table(&["opcode", ">count"], opcodes),
        table(&["field", ">largest", ">bits", ">paper's limit"], fields),
        paper_verdict(census),
        format!("{instructions} on {}", counted(census.cores.len(), "core")),
    ];
    sections[usize::from(census.units.is_empty())..].join("\n\n")
}

fn paper_verdict(census: &Census) -> String {
    let excesses: Vec<_> = census.past_paper.iter().map(ToString::to_string).collect();
    if census.fits_paper {
        "The programs fit the fields of the instruction set's paper.".into()
    } else {
        format!(
            "The programs do not fit the fields of the instruction set's paper: {}.\n\
         Compile with --set instruction_format=paper for programs that do.",
            excesses.join("; ")
        )
    }
}
