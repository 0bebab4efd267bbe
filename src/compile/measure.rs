//! The last step of a compile: what only executing the program on samples can show.
//!
//! A physical chip's converters are fitted to the sums of the real split into crossbars, its energy
//! is priced for the activity of that run, and fidelity is measured through the converters. The
//! simulator sees only bundles, so a draft of one is written
//! to the system's temporary folder.

use super::report::set_figures;
use super::{Compiled, Form, WriteOptions};
use crate::bundle::Bundle;
use crate::fidelity::{self, AnalogChip};
use crate::frontend::Model;
use crate::report::fidelity::Ranges;
use crate::report::{Report, timeline};
use crate::runner::Runner;
use pimc_base::error::{Context, Tried};
use pimc_base::fidelity::DEFAULT_MIN_SNR_DB;
use pimc_base::{Error, Monitor, Result};
use pimc_bundle::{Fidelity, Manifest, Readout, Writer};
use pimc_target::AdcRange;

impl Compiled {
    pub(super) fn measure(&mut self, model: &Model, monitor: &Monitor) -> Result<()> {
        let Some(device) = self.first().target.plain_core().device() else {
            return self.measure_fidelity(model, None, monitor);
        };
        let has_fixed_range = device.adc_range.and_then(AdcRange::share).is_some();
        let samples = match self.report().ranges {
            Some(Ranges::Calibrated) => &model.samples.fitted,
            // The model's own scales keep the sums of noise near those of real inputs.
            Some(Ranges::Stated) if !has_fixed_range => {
                &model.noise_on_chip().ok_unless_fatal()?.unwrap_or_default()
            }
            _ => &Vec::new(),
        };
        if samples.is_empty() {
            return Ok(());
        }
        let folder = Bundle::temporary().at(no_room)?;
        let draft = self.write_draft(&folder, monitor)?;
        let mut runner = Runner::open(&draft.draft(), monitor)?;
        runner.fit_converters(samples)?;
        let has_real_samples = self.report().ranges == Some(Ranges::Calibrated);
        for (part, readouts) in self.parts_mut().into_iter().zip(runner.readouts()) {
            // Noise says nothing of the bits that real inputs set.
            let kept = |readout: &Readout| Readout {
                activity: readout.activity.filter(|_| has_real_samples),
                ..readout.clone()
            };
            part.manifest.readouts = readouts.iter().map(kept).collect();
        }
        if has_real_samples {
            self.price_activity(model, &draft, monitor)?;
        }
        self.measure_fidelity(model, AnalogChip::of(&runner)?.as_ref(), monitor)
    }

    /// For readouts that have come from another program.
    pub(super) fn price_given_activity(&mut self, model: &Model, monitor: &Monitor) -> Result<()> {
        let mut readouts = self.parts().into_iter().flat_map(|part| &part.manifest.readouts);
        if readouts.all(|readout| readout.activity.is_none()) {
            return Ok(());
        }
        let folder = Bundle::temporary().at(no_room)?;
        let draft = self.write_draft(&folder, monitor)?;
        self.price_activity(model, &draft, monitor)
    }

    /// It is never committed, and so goes with its writer.
    fn write_draft(&self, folder: &Bundle, monitor: &Monitor) -> Result<Writer> {
        let writer = Writer::create(folder.dir()).at(no_room)?;
        let options = WriteOptions { monitor: monitor.clone(), ..WriteOptions::default() };
        self.write_files(&writer, &options).at(no_room)?;
        self.first().model.weights.require_unchanged()?;
        Ok(writer)
    }

    /// Times the draft with the activity that was measured, as `pimc time` will time the bundle.
    fn price_activity(&mut self, model: &Model, draft: &Writer, monitor: &Monitor) -> Result<()> {
        match &self.form {
            Form::Whole(whole) => draft.manifest(&whole.artifacts.manifest)?,
            Form::InSegments(all) => {
                for (part, entry) in all.parts.iter().zip(&all.manifest.segments) {
                    draft.within(&entry.folder).manifest(&part.artifacts.manifest)?;
                }
            }
        }
        let mut parts = self.parts_mut().into_iter();
        let whole = timeline::analyse(&draft.draft(), monitor, |folder| {
            let part = parts.next().expect("the draft has a folder for each part");
            set_figures(&mut part.report, &folder.analysis.figures);
            Ok(())
        })?;
        let report = self.report_and_manifest().0;
        set_figures(report, &whole.figures);
        report.experts = super::report::experts(model, report);
        Ok(())
    }

    fn measure_fidelity(
        &mut self,
        model: &Model,
        chip: Option<&AnalogChip>,
        monitor: &Monitor,
    ) -> Result<()> {
        if model.samples.measured.is_empty() || self.report().ranges.is_none() {
            return Ok(());
        }
        match fidelity::measure(model, chip, monitor) {
            Ok(found) => self.record(found),
            // The program stands, although the reference has no answer to compare it with.
            Err(Error::Unsupported(cause) | Error::Check(cause)) => {
                self.notices.push(format!("the fidelity is unknown: {cause}"));
            }
            Err(error) => return Err(error),
        }
        // Loading has told of a loss that is the rounding's.
        let rounds_well = |db: f64| db >= DEFAULT_MIN_SNR_DB;
        if self.report().weakest_output().is_some_and(|own| rounds_well(own.integer_snr_db))
            && let Err(poor) = self.report().require_fidelity(None)
        {
            self.notices.push(format!("--verify would fail: {poor}"));
        }
        Ok(())
    }

    fn record(&mut self, found: Fidelity) {
        let (report, manifest) = self.report_and_manifest();
        report.fidelity = found.outputs.clone();
        report.fidelity_run = Some(found.run);
        manifest.fidelity = Some(found);
    }

    /// Those of the whole model.
    fn report_and_manifest(&mut self) -> (&mut Report, &mut Manifest) {
        match &mut self.form {
            Form::Whole(whole) => (&mut whole.artifacts.report, &mut whole.artifacts.manifest),
            Form::InSegments(segments) => (&mut segments.report, &mut segments.manifest),
        }
    }
}

/// How the error begins that is the machine's fault, and not the model's.
pub(crate) const NO_ROOM_FOR_DRAFT: &str =
    "cannot keep a temporary bundle, for which TMPDIR may name another folder";

fn no_room() -> String {
    NO_ROOM_FOR_DRAFT.into()
}
