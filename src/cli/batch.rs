//! Running many compilations at once, in worker processes.
//!
//! A panic, an abort or a kill for lack of memory ends one worker, and so costs one job its result.

use super::job::{Answer, Job};
use super::{output, worker};
use pimc_base::Error;
use std::io::{self, BufRead, BufReader, PipeReader, Write};
use std::num::NonZeroUsize;
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

/// A worker may use this many times its share of the processors, so that they stay busy when only
/// a few long jobs are left.
const OVERSUBSCRIPTION: usize = 4;

#[derive(clap::Args)]
pub struct Jobs {
    /// Compilations to run at once [default: one for each processor]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
}

impl Jobs {
    /// The answers in the order of `jobs`. `finished` hears of each as it comes, with its index.
    pub fn run(&self, jobs: &[&Job], finished: impl Fn(usize, &Answer) + Sync) -> Vec<Answer> {
        let processors = rayon::current_num_threads();
        let workers = self.jobs.map_or(processors, NonZeroUsize::get).min(jobs.len());
        let answers: Vec<_> = jobs.iter().map(|_| OnceLock::new()).collect();
        let next = AtomicUsize::new(0);
        let bar = output::progress(jobs.len());
        bar.enable_steady_tick(Duration::from_millis(500));
        let take_jobs = || {
            let threads = (OVERSUBSCRIPTION * processors).div_ceil(workers).min(processors);
            let mut slot = Slot { worker: None, threads };
            let claims = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            for index in claims.take_while(|&index| index < jobs.len()) {
                finished(index, answers[index].get_or_init(|| slot.answer(jobs[index])));
                bar.inc(1);
            }
        };
        std::thread::scope(|scope| {
            for _ in 0..workers {
                scope.spawn(take_jobs);
            }
        });
        answers.into_iter().filter_map(OnceLock::into_inner).collect()
    }
}

/// The place of one worker, which is filled again when that dies.
struct Slot {
    worker: Option<Worker>,
    threads: usize,
}

impl Slot {
    fn answer(&mut self, job: &Job) -> Answer {
        let start = Instant::now();
        let answer = self.ask(job).unwrap_or_else(|cause| {
            Answer::failed(Error::Internal(format!("the process that compiled it {cause}")))
        });
        Answer { seconds: start.elapsed().as_secs_f64(), ..answer }
    }

    fn ask(&mut self, job: &Job) -> Result<Answer, String> {
        let mut worker = match self.worker.take() {
            Some(worker) => worker,
            None => self.start().map_err(|cause| format!("could not start: {cause}"))?,
        };
        let answer = worker.ask(job)?;
        self.worker = Some(worker);
        Ok(answer)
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
    fn ask(&mut self, job: &Job) -> Result<Answer, String> {
        // Only a dead worker cannot be written to, and reading finds out how it died.
        let _ = self.send(job);
        let mut remarks = Vec::new();
        for line in (&mut self.output).split(b'\n').map_while(Result::ok) {
            if let Ok(mut answer) = serde_json::from_slice::<Answer>(&line) {
                answer.notices.extend(remarks);
                return Ok(answer);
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
        let job =
            Job { model: "model.onnx".into(), flags: Vec::new(), snapshot: Default::default() };
        Worker::start(shell).unwrap().ask(&job).err().unwrap()
    }

    #[test]
    fn a_dead_worker_is_described_by_its_status_and_last_words() {
        let panic = ending("read job; echo 'panicked at pack.rs' >&2; exit 101");
        assert_eq!(panic, "ended with exit status: 101: panicked at pack.rs");
        assert!(ending("kill -9 $$").contains("(SIGKILL); if memory ran out"));
    }
}
