//! Running the binary in a folder of its own.

pub mod arrays;
pub mod assembly;
pub mod onnx;
pub mod values;

use serde_json::Value;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The absolute path of a file of the repository, as an argument.
pub fn repo(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}

/// The `status` of each model of a check, or each point of a sweep.
pub fn statuses(rows: &Value) -> Vec<&str> {
    rows.as_array().unwrap().iter().map(|row| row["status"].as_str().unwrap()).collect()
}

/// A temporary working folder, removed when dropped.
pub struct Sandbox(tempfile::TempDir);

impl Sandbox {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, contents).unwrap();
    }

    /// Copies files of the repository's models/ into the folder.
    pub fn with_models(self, names: &[&str]) -> Self {
        for name in names {
            self.write(name, std::fs::read(repo(&format!("models/{name}"))).unwrap());
        }
        self
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_else(|e| panic!("{name}: {e}"))
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// The binary, set to run in this folder.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_pimc"));
        command.args(args).current_dir(self.0.path()).env_remove("CLICOLOR_FORCE");
        command
    }

    pub fn pimc(&self, args: &[&str]) -> Outcome {
        Outcome::of(&mut self.command(args))
    }

    /// Runs the binary with the words of `line` as its arguments.
    pub fn line(&self, line: &str) -> Outcome {
        self.pimc(&line.split_whitespace().collect::<Vec<_>>())
    }

    /// Runs a subcommand, or the compiler if it is empty, on models/tiny.onnx.
    pub fn on_tiny(&self, command: &str, flags: &str) -> Outcome {
        let model = repo("models/tiny.onnx");
        let args = command.split_whitespace().chain([&*model]).chain(flags.split_whitespace());
        self.pimc(&args.collect::<Vec<_>>())
    }

    /// The sorted names in the folder.
    pub fn listing(&self) -> Vec<String> {
        let entries = std::fs::read_dir(self.0.path()).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

/// What a finished process left behind.
#[derive(Debug)]
#[must_use = "check the exit status"]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        Self {
            status: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    /// Asserts success, and gives standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.status, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Asserts success, and parses standard output.
    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Asserts the exit status and a part of standard error, and gives standard output.
    #[track_caller]
    pub fn fails(self, status: i32, message: &str) -> String {
        assert_eq!(self.status, Some(status), "{}{}", self.stdout, self.stderr);
        assert!(self.stderr.contains(message), "no {message:?} in: {}", self.stderr);
        self.stdout
    }
}
