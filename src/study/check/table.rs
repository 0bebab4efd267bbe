//! A check as text.

use super::{Check, ModelResult};
use pimc_base::text::{accuracy, count, duration, energy, one_line, table};

impl Check {
    /// A table of the models, and then why each one failed.
    pub fn text(&self) -> String {
        let has_accuracy = self.models.iter().any(|model| model.accuracy.is_some());
        let mut header = vec!["model", "status", ">cores", ">crossbars", ">instructions"];
        header.extend([">latency", ">energy"]);
        if has_accuracy {
            header.push(">accuracy");
        }
        header.push(">time");
        let mut text = table(&header, self.models.iter().map(|model| row(model, has_accuracy)));
        for model in &self.models {
            if let Some(message) = &model.message {
                let indented = message.replace('\n', "\n  ");
                text += &format!("\n\n{}:\n  {indented}", one_line(&model.path));
            }
        }
        text
    }
}

fn row(model: &ModelResult, with_accuracy: bool) -> Vec<String> {
    let known = if model.known_failure { " (known)" } else { "" };
    let mut row = vec![model.path.clone(), format!("{}{known}", model.status.label())];
    row.extend(model.figures.map_or_else(Default::default, |figures| {
        [
            count(figures.cores),
            count(figures.crossbars),
            count(figures.instructions),
            duration(figures.latency_ns),
            energy(figures.energy_pj),
        ]
    }));
    if with_accuracy {
        row.push(model.accuracy.map(accuracy).unwrap_or_default());
    }
    row.extend(model.seconds.map(|seconds| format!("{seconds:.1} s")));
    row
}
