//! Work on threads of its own, and its messages to the Python thread that waits for it.

use crate::answer::{Answer, Loaded, Report};
use crate::errors::OrRaise;
use crate::jobs::Jobs;
use crate::policy::Problem;
use pimc::{Error, Event, Monitor, Result};
use pimc_base::error::catch_panic;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// That of a program's main thread, on which the command line loads a model.
const STACK_BYTES: usize = 8 << 20;

pub enum Message {
    Notice(String),
    Loaded(Loaded),
    Report(Report),
    Answer(Answer),
    Problem(Problem),
    Jobs(Jobs),
    Ended(Result<()>),
}

/// The work's side of a [`Call`].
#[derive(Clone)]
pub struct Line {
    sender: Sender<Message>,
    pub monitor: Monitor,
}

/// Work under way.
#[pyclass(frozen, module = "pimc._native")]
pub struct Call {
    messages: Mutex<Receiver<Message>>,
    /// Only the latest is of interest, so it is not queued.
    progress: Arc<Mutex<Progress>>,
    monitor: Monitor,
}

/// The activity, and then the task with how many of its steps are done, of how many.
type Progress = (String, Option<(String, u64, u64)>);

/// The last message of work that has succeeded.
#[pyclass(frozen, module = "pimc._native")]
pub struct Ended;

impl Line {
    /// Fails if nobody waits for the work any more.
    pub fn send(&self, message: Message) -> Result<()> {
        self.sender.send(message).map_err(|_| Error::Cancelled)
    }
}

impl Call {
    /// Each call has a thread pool of its own. The global one does not survive a fork, and could fill
    /// up with threads that wait for a policy which has called pimc in its turn.
    pub fn start(
        py: Python,
        work: impl FnOnce(Line) -> Result<()> + Send + 'static,
    ) -> PyResult<Self> {
        let (sender, messages) = mpsc::channel();
        let progress = Arc::<Mutex<Progress>>::default();
        let monitor = Monitor::default();
        let listening = monitor.with_listener(listener(sender.clone(), progress.clone()));
        let line = Line { sender: sender.clone(), monitor: listening };
        let pool = rayon::ThreadPoolBuilder::new().stack_size(STACK_BYTES).build();
        let no_threads = |cause| Error::Internal(format!("cannot start threads: {cause}"));
        // The pool's threads stay until the work has ended.
        pool.map_err(no_threads).or_raise(py)?.spawn(move || {
            let outcome = catch_panic("the call", || work(line)).flatten();
            sender.send(Message::Ended(outcome)).ok();
        });
        Ok(Self { messages: messages.into(), progress, monitor })
    }
}

fn listener(sender: Sender<Message>, progress: Arc<Mutex<Progress>>) -> impl Fn(Event) {
    move |event| match event {
        Event::Notice(text) => _ = sender.send(Message::Notice(text.into())),
        Event::Activity(name) => *lock(&progress) = (name.into(), None),
        Event::Progress { task, done, total } => {
            lock(&progress).1 = Some((task.into(), done, total))
        }
        _ => {}
    }
}

#[pymethods]
impl Call {
    /// Waits for the next message without the GIL, and gives `None` if none comes in time. It
    /// raises the error of work that has failed.
    fn next(&self, py: Python, milliseconds: u64) -> PyResult<Py<PyAny>> {
        let wait = || lock(&self.messages).recv_timeout(Duration::from_millis(milliseconds));
        match py.detach(wait) {
            Err(_) => Ok(py.None()),
            Ok(Message::Notice(text)) => text.into_py_any(py),
            Ok(Message::Loaded(model)) => model.into_py_any(py),
            Ok(Message::Report(report)) => report.into_py_any(py),
            Ok(Message::Answer(answer)) => answer.into_py_any(py),
            Ok(Message::Problem(problem)) => problem.into_py_any(py),
            Ok(Message::Jobs(jobs)) => jobs.into_py_any(py),
            Ok(Message::Ended(outcome)) => {
                outcome.or_raise(py).and_then(|()| Ended.into_py_any(py))
            }
        }
    }

    /// How far it has come.
    fn progress(&self) -> Progress {
        lock(&self.progress).clone()
    }

    /// Stops the work at its next step, and waits so long for that.
    fn cancel(&self, py: Python, milliseconds: u64) {
        self.monitor.cancel();
        let deadline = std::time::Instant::now() + Duration::from_millis(milliseconds);
        py.detach(|| {
            let messages = lock(&self.messages);
            let left = || deadline.saturating_duration_since(std::time::Instant::now());
            while messages.recv_timeout(left()).is_ok_and(|one| !matches!(one, Message::Ended(_))) {
            }
        });
    }
}

/// Receives from Python, until the work is cancelled or Python has dropped its end.
pub fn await_python<T>(receiver: &Receiver<T>, monitor: &Monitor) -> Result<T> {
    loop {
        monitor.check()?;
        match receiver.recv_timeout(Duration::from_millis(20)) {
            Ok(value) => return Ok(value),
            Err(mpsc::RecvTimeoutError::Timeout) => {}
            Err(mpsc::RecvTimeoutError::Disconnected) => return Err(Error::Cancelled),
        }
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
