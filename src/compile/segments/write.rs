//! Streams a model in segments to disk.

use super::InSegments;
use super::part::side_by_side;
use crate::compile::View;
use crate::compile::write::write_report_and_host;
use crate::runner;
use pimc_base::{Error, Result};
use pimc_bundle::{Manifest, Segments, Writer};
use std::io::Write;

impl InSegments {
    /// Each segment's folder gets its own views. The top one gets a mapping for all of them.
    pub fn write(&self, writer: &Writer, views: &[View]) -> Result<()> {
        let parts = Vec::from_iter(self.parts.iter().zip(&self.manifest.segments));
        side_by_side(&parts, |(part, entry)| {
            part.placed.write(&writer.within(&entry.folder), &part.program()?, views)?;
            part.placed.model.weights.release();
            Ok(())
        })?;
        writer.replace_manifest(&self.manifest)?;
        write_report_and_host(writer, &self.report, &self.host)?;
        if views.contains(&View::Mapping) {
            writer.write("mapping.json", |out| out.write_all(self.mapping.as_bytes()))?;
        }
        self.fit_converters(writer)
    }

    fn fit_converters(&self, writer: &Writer) -> Result<()> {
        let first = &self.parts[0].placed;
        if !first.has_converters_to_fit() {
            return Ok(());
        }
        let written = Segments::read(&writer.draft())?
            .ok_or_else(|| Error::Internal("no segments were written".into()))?;
        let fitted = runner::fit_converters(&written, &first.model.samples)?;
        written.parts.into_iter().zip(fitted).try_for_each(|(part, readouts)| {
            writer
                .within(&part.entry.folder)
                .replace_manifest(&Manifest { readouts, ..part.manifest })
        })
    }
}
