//! The executor of `check` and `sweep`: many jobs at once, in worker processes.
//!
//! An abort or a kill for lack of memory ends one worker, and so costs only one job its result.

use super::{output, worker};
use pimc::study::{Executor, Job, Outcome, Status};
use pimc::{Error, Monitor, Result};
use std::io::{self, BufRead, BufReader, PipeReader, Write};
use std::num::NonZeroUsize;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

/// A worker may use this many times its share of the processors, so that they stay busy when only
/// a few long jobs are left.
const OVERSUBSCRIPTION: usize = 4;

#[derive(Clone, Copy, clap::Args)]
pub struct Workers {
    /// Compilations to run at once [default: one for each processor]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
}

impl Executor for Workers {
    fn run(
        &self,
        jobs: &[Job],
        monitor: &Monitor,
        finished: &(dyn Fn(usize, Outcome) + Sync),
    ) -> Result<()> {
        let processors = rayon::current_num_threads();
        let workers = self.jobs.map_or(processors, NonZeroUsize::get).min(jobs.len());
        let next = AtomicUsize::new(0);
        let bar = output::progress(jobs.len());
        bar.enable_steady_tick(Duration::from_millis(500));
        let take_jobs = || {
            let threads = (OVERSUBSCRIPTION * processors).div_ceil(workers).min(processors);
            let mut slot = Slot { worker: None, threads };
            while monitor.check().is_ok() {
                let index = next.fetch_add(1, Ordering::Relaxed);
                let Some(job) = jobs.get(index) else { break };
                finished(index, slot.evaluate(job));
                bar.inc(1);
            }
        };
        std::thread::scope(|scope| {
            for _ in 0..workers {
                scope.spawn(take_jobs);
            }
        });
        monitor.check()
    }
}

/// The place of one worker, which is filled again when that dies.
struct Slot {
    worker: Option<Worker>,
    threads: usize,
}

impl Slot {
    fn evaluate(&mut self, job: &Job) -> Outcome {
        let start = Instant::now();
        let mut outcome = self.ask(job).unwrap_or_else(|cause| {
            let error = Error::Internal(format!("the process that compiled it {cause}"));
            Outcome::failed(Status::InternalError, error.to_string())
        });
        outcome.seconds = start.elapsed().as_secs_f64();
        outcome
    }

    fn ask(&mut self, job: &Job) -> Result<Outcome, String> {
        let mut worker = match self.worker.take() {
            Some(worker) => worker,
            None => self.start().map_err(|cause| format!("could not start: {cause}"))?,
        };
        let outcome = worker.ask(job)?;
        self.worker = Some(worker);
        Ok(outcome)
    }

    fn start(&self) -> io::Result<Worker> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg(worker::COMMAND).env("RAYON_NUM_THREADS", self.threads.to_string());
        Worker::start(command)
    }
}

struct Worker {
    process: Child,
    /// Its standard output and standard error.
    output: BufReader<PipeReader>,
}

impl Worker {
    fn start(mut command: Command) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        command.stdin(Stdio::piped()).stdout(writer.try_clone()?).stderr(writer);
        Ok(Self { process: command.spawn()?, output: BufReader::new(reader) })
    }

    /// The error tells how the process ended.
    fn ask(&mut self, job: &Job) -> Result<Outcome, String> {
        // Only a dead worker cannot be written to, and reading finds out how it died.
        let _ = self.send(job);
        let mut remarks = Vec::new();
        for line in (&mut self.output).split(b'\n').map_while(Result::ok) {
            if let Ok(mut outcome) = serde_json::from_slice::<Outcome>(&line) {
                outcome.notices.extend(remarks);
                return Ok(outcome);
            } else if !line.is_empty() {
                remarks.push(String::from_utf8_lossy(&line).into_owned());
            }
        }
        let status = self.process.wait().map_err(|cause| format!("was lost: {cause}"))?;
        Err(if remarks.is_empty() {
            format!("ended with {status}; if memory ran out, try fewer --jobs")
        } else {
            format!("ended with {status}: {}", remarks.join("\n"))
        })
    }

    fn send(&mut self, job: &Job) -> io::Result<()> {
        let input = self.process.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        input.write_all((serde_json::to_string(job)? + "\n").as_bytes())
    }
}

impl Drop for Worker {
    /// Waiting closes the worker's input, which ends it.
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    fn ending(script: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-c", script]);
        let job = Job::new("model.onnx", "reference", Default::default());
        Worker::start(shell).unwrap().ask(&job).err().unwrap()
    }

    #[test]
    fn a_dead_worker_is_described_by_its_status_and_last_words() {
        let panic = ending("read job; echo 'panicked at pack.rs' >&2; exit 101");
        assert_eq!(panic, "ended with exit status: 101: panicked at pack.rs");
        assert!(ending("kill -9 $$").contains("(SIGKILL); if memory ran out"));
    }
}
