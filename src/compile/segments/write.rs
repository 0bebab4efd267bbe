//! Streams a model in segments to disk.

use super::InSegments;
use super::cache::in_parallel;
use crate::compile::progress::SharedProgress;
use crate::compile::single_chip::Artifacts;
use crate::compile::write::{MAPPING_FILE, write_report_and_host};
use crate::compile::{View, WriteOptions};
use crate::runner;
use pimc_base::{Error, Monitor, Result};
use pimc_bundle::{Manifest, Segments, Writer};
use std::io::Write;

impl InSegments {
    /// Each segment's folder gets its own views. The top one gets a mapping for all of them.
    pub fn write(&self, writer: &Writer, options: &WriteOptions) -> Result<()> {
        let progress = SharedProgress::new(&options.monitor, "segments", self.parts.len());
        let of_each = &WriteOptions { monitor: options.monitor.silenced(), ..options.clone() };
        let parts = Vec::from_iter(self.parts.iter().zip(&self.manifest.segments));
        in_parallel(&parts, |(part, entry)| {
            part.artifacts.write(
                &writer.within(&entry.folder),
                &part.program(&of_each.monitor)?,
                of_each,
            )?;
            part.artifacts.model.weights.release();
            progress.advance()
        })?;
        writer.replace_manifest(&self.manifest)?;
        write_report_and_host(writer, &self.report, &self.host)?;
        if options.views.contains(&View::Mapping) {
            writer.write(MAPPING_FILE, |out| out.write_all(self.mapping.as_bytes()))?;
        }
        self.fit_converters(writer, &options.monitor)
    }

    /// Its first segment, which has what all have in common.
    pub(in crate::compile) fn first(&self) -> &Artifacts {
        &self.parts[0].artifacts
    }

    fn fit_converters(&self, writer: &Writer, monitor: &Monitor) -> Result<()> {
        let first = self.first();
        if !first.has_converters_to_fit() {
            return Ok(());
        }
        let written = Segments::read(&writer.draft())?
            .ok_or_else(|| Error::Internal("no segments were written".into()))?;
        let fitted = runner::fit_converters(&written, &first.model.samples, monitor)?;
        written.parts.into_iter().zip(fitted).try_for_each(|(part, readouts)| {
            writer
                .within(&part.entry.folder)
                .replace_manifest(&Manifest { readouts, ..part.manifest })
        })
    }
}
