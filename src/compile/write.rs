//! Streams a compiled model to disk.

use super::data::DataChunk;
use super::describe::HOST_FILES;
use super::{Compiled, Form, Placed};
use crate::pim::{Program, print};
use crate::report::Report;
use crate::{codegen, spatial};
use pimc_base::Result;
use pimc_bundle as bundle;
use pimc_bundle::Writer;
use pimc_target::CoreId;
use pimc_target::isa::Instruction;
use rayon::prelude::*;
use std::io::{self, Write};
use std::path::Path;

/// Matrices made at once, which bounds the weights held in memory.
const MATRICES_IN_HAND: usize = 16;
/// How much is written before the pages of the model file are given back.
const RESIDENT_WEIGHT_BYTES: usize = 64 << 20;

const JSON_FOLDER: &str = "json";

/// An extra file, or folder of files, in the bundle.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum View {
    /// graph.txt: the IR after rewriting
    Graph,
    /// network.txt: the layers
    Network,
    /// mapping.json: each layer's choices, in the form that --mapping reads
    Mapping,
    /// flows.txt: the stops and edges of each tensor
    Flows,
    /// kernels.txt: the rolled kernels and their grids
    Kernels,
    /// schedule.txt: each core's order of tasks and transfers
    Schedule,
    /// asm/: each core's program as text
    Asm,
    /// json/: the programs as JSON with their chip, for pimsim-nn and `pimc time`
    Json,
}

impl Compiled {
    /// Writes the bundle into the folder `dir`, whole or not at all. An earlier bundle there is
    /// replaced; any other folder that holds files is refused.
    pub fn write(&self, dir: impl AsRef<Path>) -> Result<()> {
        self.write_with_views(dir.as_ref(), &[])
    }

    pub(crate) fn write_with_views(&self, dir: &Path, views: &[View]) -> Result<()> {
        let writer = Writer::create(dir)?;
        match &self.form {
            Form::Whole(whole) => {
                whole.placed.write(&writer, &whole.program, views)?;
                whole.placed.fit_converters(&writer)?;
            }
            Form::InSegments(segments) => segments.write(&writer, views)?,
        }
        writer.commit()
    }
}

impl Placed {
    pub(super) fn write(&self, writer: &Writer, program: &Program, views: &[View]) -> Result<()> {
        let cores = (0..self.lengths.len()).into_par_iter().map(CoreId::new);
        let programs = || cores.try_for_each(|core| self.write_core(writer, program, core, views));
        let data = || writer.write(bundle::DATA, |out| self.write_data(out));
        let (programs, data) = rayon::join(programs, data);
        programs.and(data)?;
        writer.describe(&self.target, &self.manifest, &self.debug)?;
        write_report_and_host(writer, &self.report, &self.model.host)?;
        views.iter().try_for_each(|&view| self.write_view(writer, program, view))
    }

    fn write_view(&self, writer: &Writer, program: &Program, view: View) -> Result<()> {
        let Self { network, mapping, .. } = self;
        match view {
            View::Graph => writer.write("graph.txt", |out| write!(out, "{}", self.model.graph)),
            View::Network => writer.write("network.txt", |out| write!(out, "{network}")),
            View::Mapping => writer.write("mapping.json", |out| {
                write!(
                    out,
                    "{}",
                    spatial::mapping_file(mapping, network, self.manifest.pinned_bits.as_ref())
                )
            }),
            View::Flows => writer.write("flows.txt", |out| print::flows(program, network, out)),
            View::Kernels => {
                writer.write("kernels.txt", |out| print::kernels(program, network, out))
            }
            View::Schedule => writer.write("schedule.txt", |out| print::schedule(program, out)),
            View::Json => writer.within(JSON_FOLDER).describe_programs(
                &self.target,
                &self.manifest,
                &self.debug,
            ),
            View::Asm => Ok(()),
        }
    }

    fn write_core(
        &self,
        writer: &Writer,
        program: &Program,
        core: CoreId,
        views: &[View],
    ) -> Result<()> {
        let is_listed = views.iter().any(|v| matches!(v, View::Asm | View::Json));
        let mut kept = Vec::new();
        let mut file = writer.program(core.index(), self.lengths[core])?;
        codegen::unroll(program, core, &mut |some| {
            kept.extend(some.iter().filter(|_| is_listed));
            file.append(some)
        })?;
        file.close()?;
        if views.contains(&View::Asm) {
            let listing = bundle::listing(&kept, core.index(), Some(&self.debug));
            writer.write(&format!("asm/{}.s", core.index()), |out| write!(out, "{listing}"))?;
        }
        if views.contains(&View::Json) {
            let name = format!("core_{}.json", core.index());
            writer.within(JSON_FOLDER).write(&name, |out| write_json(&kept, out))?;
        }
        Ok(())
    }

    fn write_data(&self, out: &mut impl Write) -> io::Result<()> {
        let mut read = 0;
        for stretches in self.data.stretches.chunks(MATRICES_IN_HAND) {
            let encode = |data: &DataChunk| {
                data.encode(&self.network, &self.mapping, self.target.plain_core().cells())
            };
            let encoded: Vec<Vec<u8>> = stretches
                .par_iter()
                .map(encode)
                .collect::<Result<_>>()
                .map_err(io::Error::other)?;
            encoded.iter().try_for_each(|bytes| out.write_all(bytes))?;
            read += encoded.iter().map(Vec::len).sum::<usize>();
            if read > RESIDENT_WEIGHT_BYTES {
                self.model.weights.release();
                read = 0;
            }
        }
        Ok(())
    }
}

pub(super) fn write_report_and_host(
    writer: &Writer,
    report: &Report,
    host: &[Option<Vec<u8>>; 2],
) -> Result<()> {
    for (name, onnx) in HOST_FILES.iter().zip(host) {
        onnx.as_ref().map_or(Ok(()), |onnx| writer.write(name, |out| out.write_all(onnx)))?;
    }
    writer.write("report.json", |out| Ok(serde_json::to_writer(out, report)?))
}

fn write_json(instructions: &[Instruction], out: &mut impl Write) -> io::Result<()> {
    write!(out, "[")?;
    for (index, instruction) in instructions.iter().enumerate() {
        write!(out, "{}\n{}", if index > 0 { "," } else { "" }, instruction.to_json())?;
    }
    writeln!(out, "\n]")
}
