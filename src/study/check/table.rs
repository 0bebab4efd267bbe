//! A check as text.

use super::{Check, ModelResult};
use crate::fidelity::clip_rate;
use crate::runner::Metric;
use crate::study::columns::Columns;
use pimc_base::text::{accuracy, count, duration, energy, one_line, power, significant};
use pimc_bundle::OutputFidelity;

impl Check {
    /// A table of the models, and then why each one failed.
    pub fn text(&self) -> String {
        let mut text = self.table();
        for model in &self.models {
            if let Some(message) = &model.message {
                let indented = message.replace('\n', "\n  ");
                text += &format!("\n\n{}:\n  {indented}", one_line(&model.path));
            }
        }
        text
    }

    pub(super) fn table(&self) -> String {
        let mut columns = Columns::new(&self.models);
        columns.add("model", |model| Some(model.path.clone()));
        columns.add("status", |model| Some(status(model)));
        columns.add(">cores", |model| Some(count(model.figures?.cores)));
        columns.add(">crossbars", |model| Some(count(model.figures?.crossbars)));
        columns.add(">instructions", |model| Some(count(model.figures?.instructions)));
        columns.add(">latency", |model| Some(duration(model.figures?.latency_ns)));
        columns.add(">energy", |model| Some(energy(model.figures?.energy_pj)));
        columns.add(">steady energy", |model| model.steady_energy_pj.map(energy));
        columns.add(">power", |model| model.power_w.map(power));
        columns.add(">TOPS/W", |model| model.tops_per_w.map(significant));
        columns.add_if_any(">SNR, dB", |model| {
            Some(format!("{:.1}", OutputFidelity::weakest(&model.fidelity)?.chip_snr_db))
        });
        columns.add_if_any(">ADCs clip", |model| model.converters_clipped.map(clip_rate));
        columns.add_if_any(">accuracy", |model| model.accuracy.map(accuracy));
        for (metric, title) in Metric::COLUMNS {
            columns.add_if_any(title, |model| Some(metric.show(model.value_of(metric)?)));
        }
        columns.add(">time", |model| Some(format!("{:.1} s", model.seconds?)));
        columns.note_zero_energy(|model| model.figures.map(|_| &*model.zero_energy));
        columns.text()
    }
}

fn status(model: &ModelResult) -> String {
    let known = if model.known_failure { " (known)" } else { "" };
    format!("{}{known}", model.status.label())
}
