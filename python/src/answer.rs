//! The results of commands, as Python takes them.

use crate::arrays::into_numpy;
use crate::call::{Line, Message};
use crate::errors::{OrRaise, exception, garbled};
use pimc::commands::{self, Audience};
use pimc::report::summary::summary;
use pimc::{Array, Arrays, Bundle, Error, Model, Result};
use pyo3::prelude::*;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

impl Audience for Line {
    fn receive(&self, answer: commands::Answer, _as_json: bool) -> Result<()> {
        self.send(match answer {
            commands::Answer::Loaded(model) => Message::Loaded(Loaded(model)),
            commands::Answer::Compiled { report, .. } => Message::Report(Report(report)),
            other => Message::Answer(Answer::new(other)?),
        })
    }
}

/// A model that has been read, and calibrated if it has samples.
#[pyclass(frozen, module = "pimc._native")]
pub struct Loaded(pub Arc<Model>);

/// A bundle's report. It is large and often not wanted, so its forms are made on demand.
#[pyclass(frozen, module = "pimc._native")]
pub struct Report(Box<pimc::Report>);

#[pymethods]
impl Report {
    /// Reads that of the bundle in a folder.
    #[new]
    fn new(py: Python, folder: PathBuf) -> PyResult<Self> {
        py.detach(|| Bundle::at(folder).report()).map(|report| Self(report.into())).or_raise(py)
    }

    fn json(&self, py: Python) -> PyResult<String> {
        py.detach(|| serde_json::to_string(&self.0)).map_err(garbled).or_raise(py)
    }

    fn summary(&self) -> String {
        summary(&self.0)
    }
}

/// Any other result.
#[pyclass(module = "pimc._native")]
#[derive(Default)]
pub struct Answer {
    /// As the command line prints it.
    #[pyo3(get)]
    text: String,
    /// As it does with `--json`.
    #[pyo3(get)]
    json: String,
    /// Of a sweep: its CSV, its page, and its columns and rows as JSON.
    #[pyo3(get)]
    views: Option<(String, String, String)>,
    verdict: Option<Error>,
    outputs: Arrays,
    state: Option<Arrays>,
}

type NumpyArrays<'py> = BTreeMap<String, Bound<'py, PyAny>>;

impl Answer {
    fn new(answer: commands::Answer) -> Result<Self> {
        let mut own = Self::of_json(serde_json::to_string(&answer).map_err(garbled)?);
        own.text = answer.text()?;
        own.verdict = answer.verdict().err();
        match answer {
            commands::Answer::Run(result) => {
                (own.outputs, own.state) = (result.outputs, result.state)
            }
            commands::Answer::Generation { tokens, state } => {
                own.outputs.insert("tokens".into(), Array::integers(vec![tokens.len()], tokens));
                own.state = state;
            }
            commands::Answer::Chip(_) => own.json = own.text.clone(),
            commands::Answer::Sweep { sweep, .. } => {
                let table = serde_json::to_string(&(sweep.columns(), sweep.rows()));
                own.views = Some((sweep.csv()?, sweep.html(), table.map_err(garbled)?));
            }
            _ => {}
        }
        Ok(own)
    }

    pub fn of_json(json: String) -> Self {
        Self { json, ..Self::default() }
    }
}

#[pymethods]
impl Answer {
    /// The exception for a study in which something failed.
    fn verdict<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        self.verdict.as_ref().map(|error| exception(py, error)).transpose()
    }

    /// Hands over the outputs of a run, and its state.
    fn take_arrays<'py>(
        &mut self,
        py: Python<'py>,
    ) -> PyResult<(NumpyArrays<'py>, Option<NumpyArrays<'py>>)> {
        let convert = |arrays: Arrays| -> PyResult<NumpyArrays> {
            arrays.into_iter().map(|(name, array)| Ok((name, into_numpy(py, array)?))).collect()
        };
        Ok((
            convert(std::mem::take(&mut self.outputs))?,
            self.state.take().map(convert).transpose()?,
        ))
    }
}
