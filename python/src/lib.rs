//! `pimc._native`: what carries calls, values and errors between Python and [`pimc::commands`].
//!
//! Work runs on threads that never take the GIL. They send messages, which the calling Python thread
//! handles in `_call.py`. So signals, warnings, policies and executors all meet Python on the user's
//! own thread.
//!
//! | File | Job |
//! |---|---|
//! | `call` | Starts work, and hands on its messages |
//! | `request`, `arrays` | What goes in, and NumPy's arrays in both directions |
//! | `answer`, `errors` | What comes out |
//! | `flags` | The commands' flags, from which Python makes its keywords |
//! | `policy` | Lets a Python function decide a mapping |
//! | `jobs` | Lets a Python executor run a study's jobs |

mod answer;
mod arrays;
mod call;
mod errors;
mod flags;
mod jobs;
mod policy;
mod request;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use pyo3::prelude::*;
    use std::ffi::OsString;

    #[pymodule_export]
    use crate::{
        answer::{Answer, Loaded, Report},
        call::{Call, Ended},
        flags::flags,
        jobs::{Jobs, Worker},
        policy::{Choice, Decision, Problem},
        request::{Request, Scratch, copy_bundle},
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        // A notebook often exports a model again, over the file that an earlier cell has loaded.
        pimc::survive_truncated_files();
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }

    /// Runs the command line, and gives its exit status.
    #[pyfunction]
    fn main(py: Python, arguments: Vec<OsString>, launcher: Vec<OsString>) -> PyResult<u8> {
        let installation = crate::request::installation(py, launcher)?;
        Ok(py.detach(|| pimc::cli::main(arguments, installation)))
    }

    /// Removes the temporary files of work that is still under way.
    #[pyfunction]
    fn remove_temporary_files() {
        pimc_base::temporary::remove_all_and(|| {});
    }
}
