//! A command, and all that goes with it from Python.

use crate::answer::Loaded;
use crate::arrays;
use crate::call::{Call, Line};
use crate::errors::OrRaise;
use crate::jobs::PythonExecutor;
use crate::policy::PythonPolicy;
use pimc::commands::{self, Caller, Installation};
use pimc::{Arrays, Bundle, Error, MemoryFiles, Model};
use pimc_base::temporary::Temporary;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Gathers what a command finds in memory, and starts it.
#[pyclass(module = "pimc._native")]
#[derive(Default)]
pub struct Request {
    memory: MemoryFiles,
    model: Option<Arc<Model>>,
    model_flags: BTreeMap<PathBuf, Vec<OsString>>,
}

#[pymethods]
impl Request {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// Lets `name` stand for a file of these bytes, which are not copied.
    fn add_file(&mut self, name: PathBuf, contents: PyBackedBytes) {
        self.memory.insert(name, contents);
    }

    /// Lets `name` stand for an `.npz` file of these arrays.
    fn add_arrays(&mut self, name: PathBuf, given: BTreeMap<String, Bound<PyAny>>) -> PyResult<()> {
        let convert = |(name, array)| Ok((name, arrays::from_numpy(&array)?));
        self.memory
            .insert_arrays(name, given.into_iter().map(convert).collect::<PyResult<Arrays>>()?);
        Ok(())
    }

    /// Gives the command its model.
    fn add_loaded(&mut self, model: &Loaded) {
        self.model = Some(model.0.clone());
    }

    /// Gives one model of a study flags of its own.
    fn add_model_flags(&mut self, name: PathBuf, words: Vec<OsString>) {
        self.model_flags.insert(name, words);
    }

    /// With the name of a `policy`, the call sends problems, and with `sends_jobs` a study's jobs.
    fn start(
        &mut self,
        py: Python,
        words: Vec<OsString>,
        launcher: Vec<OsString>,
        policy: Option<String>,
        sends_jobs: bool,
    ) -> PyResult<Call> {
        let Self { memory, model, model_flags } = std::mem::take(self);
        let installation = installation(py, launcher)?;
        Call::start(py, move |line: Line| {
            let caller = Caller {
                memory,
                model,
                model_flags,
                policy: policy.map(|name| PythonPolicy::asked_over(&line, name)),
                executor: sends_jobs.then(|| Arc::new(PythonExecutor(line.clone())) as _),
                ..Caller::new(&line, line.monitor.clone(), installation)
            };
            commands::run(&words, &caller)
        })
    }
}

/// pimc's code is in this module, and not in the interpreter that runs.
pub fn installation(py: Python, launcher: Vec<OsString>) -> PyResult<Installation> {
    let code = py.import("pimc._native")?.getattr("__file__")?.extract()?;
    Ok(Installation { code: Some(code), launcher: Some(launcher) })
}

/// Starts to copy a bundle.
#[pyfunction]
pub fn copy_bundle(py: Python, source: PathBuf, destination: PathBuf) -> PyResult<Call> {
    Call::start(py, move |line| {
        Bundle::at(source).copy_to(destination, &line.monitor.activity("saving")).map(drop)
    })
}

/// A private folder that goes with this object.
#[pyclass(frozen, module = "pimc._native")]
pub struct Scratch(Temporary);

#[pymethods]
impl Scratch {
    #[new]
    fn new(py: Python) -> PyResult<Self> {
        let folder = Temporary::scratch_folder();
        folder.map(Self).map_err(|cause| Error::io(&std::env::temp_dir(), cause)).or_raise(py)
    }

    #[getter]
    fn path(&self) -> &Path {
        self.0.path()
    }
}
