//! A mapping policy that is a Python function.
//!
//! The library's problem is only lent to the thread that calls the policy. So that thread stays with
//! it, and answers Python's questions until the decision comes.

use crate::call::{Line, Message, await_python};
use crate::errors::{OrRaise, garbled};
use pimc::policy::{self, GroupInfo, MappingPolicy, ReplicatedLayout, Strategy};
use pimc::{Error, Result};
use pyo3::prelude::*;
use serde_json::json;
use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};

pub struct PythonPolicy {
    name: String,
    line: Line,
}

enum FromPython {
    Question(Box<dyn FnOnce(&policy::Problem) + Send>),
    Decided(Option<policy::Decision>),
}

impl PythonPolicy {
    pub fn asked_over(line: &Line, name: String) -> Arc<dyn MappingPolicy> {
        Arc::new(Self { name, line: line.clone() })
    }
}

impl MappingPolicy for PythonPolicy {
    fn name(&self) -> &str {
        &self.name
    }

    fn decide(&self, problem: &policy::Problem, _: &Strategy) -> Result<Option<policy::Decision>> {
        let (sender, from_python) = mpsc::channel();
        self.line.send(Message::Problem(Problem::new(problem, sender)?))?;
        loop {
            match await_python(&from_python, &self.line.monitor)? {
                FromPython::Question(answer) => answer(problem),
                FromPython::Decided(decision) => return Ok(decision),
            }
        }
    }
}

/// Some copies of a group's weights in one layout, and what they are estimated to take.
#[pyclass(frozen, eq, hash, from_py_object, module = "pimc.policy")]
#[derive(Clone)]
pub struct Choice {
    own: ReplicatedLayout,
    /// The crossbars of each slice of one copy.
    slices: Vec<usize>,
}

impl Choice {
    fn new(problem: &policy::Problem, group: &GroupInfo, own: ReplicatedLayout) -> Self {
        let mut one_copy = own;
        one_copy.copies = 1;
        Self { own, slices: problem.lanes(group, &one_copy) }
    }
}

/// Its times depend on where it was taken from, and only a little.
impl PartialEq for Choice {
    fn eq(&self, other: &Self) -> bool {
        (self.own.option, self.own.copies) == (other.own.option, other.own.copies)
    }
}

impl Hash for Choice {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.own.copies, self.own.crossbars()).hash(state);
    }
}

#[pymethods]
impl Choice {
    /// How many copies share the layer's positions.
    #[getter]
    fn copies(&self) -> usize {
        self.own.copies
    }

    /// Of all the copies.
    #[getter]
    fn crossbars(&self) -> usize {
        self.own.crossbars()
    }

    /// The crossbars of each lane, copy by copy. A lane lies whole on one core.
    #[getter]
    fn lanes(&self) -> Vec<usize> {
        self.slices.repeat(self.own.copies)
    }

    /// The layer's time, transfers included, if each lane has a core to itself.
    #[getter]
    fn time_ns(&self) -> f64 {
        self.own.time
    }

    /// How long the lanes keep their cores from other layers, summed over the lanes.
    #[getter]
    fn load_ns(&self) -> f64 {
        self.own.load
    }

    /// As the report's `unfolding`.
    #[getter]
    fn layout(&self) -> String {
        self.own.option.to_string()
    }

    fn __copy__(&self) -> Self {
        self.clone()
    }

    fn __deepcopy__(&self, _memo: &Bound<PyAny>) -> Self {
        self.clone()
    }

    fn __repr__(&self) -> String {
        let ReplicatedLayout { option, copies, time, .. } = self.own;
        let crossbars = self.crossbars();
        format!(
            "Choice(copies={copies}, crossbars={crossbars}, time_ns={time:.0}, layout='{option}')"
        )
    }
}

/// Copies and places that fit.
#[pyclass(frozen, module = "pimc._native")]
pub struct Decision(policy::Decision);

/// What a policy is asked.
#[pyclass(frozen, module = "pimc._native")]
pub struct Problem {
    /// Its layers, groups, cores and objective.
    #[pyo3(get)]
    json: String,
    /// For each group.
    #[pyo3(get)]
    options: Vec<Vec<Choice>>,
    /// For each group.
    #[pyo3(get)]
    smallest: Vec<Option<Choice>>,
    sender: Sender<FromPython>,
}

impl Problem {
    fn new(problem: &policy::Problem, sender: Sender<FromPython>) -> Result<Self> {
        let policy::Problem { layers, groups, cores, objective, .. } = problem;
        let options = |group: &GroupInfo| {
            group.options.iter().map(|&one| Choice::new(problem, group, one)).collect()
        };
        let smallest = groups.iter().zip(problem.smallest());
        let smallest = smallest.map(|(group, one)| Some(Choice::new(problem, group, one?)));
        let json =
            json!({ "layers": layers, "groups": groups, "cores": cores, "objective": objective });
        Ok(Self {
            json: serde_json::to_string(&json).map_err(garbled)?,
            options: groups.iter().map(options).collect(),
            smallest: smallest.collect(),
            sender,
        })
    }

    fn ask<T: Send + 'static>(
        &self,
        py: Python,
        question: impl FnOnce(&policy::Problem) -> Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let (reply, answer) = mpsc::channel();
        let question = Box::new(move |problem: &policy::Problem| _ = reply.send(question(problem)));
        // If that fails, so does receiving.
        self.sender.send(FromPython::Question(question)).ok();
        let too_late = |_| Error::Usage("a problem answers only while its policy runs".into());
        py.detach(move || answer.recv()).map_err(too_late).flatten().or_raise(py)
    }
}

#[pymethods]
impl Problem {
    fn with_copies(&self, py: Python, group: usize, copies: usize) -> PyResult<Option<Choice>> {
        self.ask(py, move |problem| {
            let group = &problem.groups[group];
            Ok(problem.with_copies(group, copies).map(|one| Choice::new(problem, group, one)))
        })
    }

    fn vector_time(&self, py: Python, layer: usize, cores: usize) -> PyResult<Option<f64>> {
        self.ask(py, move |problem| Ok(problem.vector_time(&problem.layers[layer], cores)))
    }

    /// `None` if they do not fit.
    fn pack(
        &self,
        py: Python,
        choices: Vec<Option<Choice>>,
        places: BTreeMap<usize, Vec<usize>>,
    ) -> PyResult<Option<Decision>> {
        let choices = Vec::from_iter(choices.into_iter().map(|choice| Some(choice?.own)));
        let keeps_lane_order = !places.is_empty();
        let packed = self.ask(py, move |problem| problem.pack_around(&choices, &places))?;
        Ok(packed.map(|mut decision| {
            decision.keeps_lane_order = keeps_lane_order;
            Decision(decision)
        }))
    }

    /// Ends the policy's turn.
    fn decide(&self, decision: Option<&Decision>) {
        // Cancelled work does not wait for it.
        self.sender.send(FromPython::Decided(decision.map(|own| own.0.clone()))).ok();
    }
}
