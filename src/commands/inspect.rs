//! `pimc inspect`.

use super::{Answer, Caller};
use crate::isa::Unit;
use crate::{Bundle, Census, Counts, Result};
use pimc_base::text::{count, counted, table};
use std::path::PathBuf;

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

pub fn run(args: Args, caller: &Caller) -> Result<()> {
    let bundle = Bundle::at(args.dir);
    let answer = match args.core {
        Some(core) => Answer::Program(bundle.program(core)?),
        None => Answer::Census(bundle.census()?),
    };
    caller.audience.receive(answer, args.json)
}

pub fn tables(census: &Census) -> String {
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
