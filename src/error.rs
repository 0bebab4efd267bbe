//! The library's one error type. Each variant has its own exit status.

/// Why an operation failed. The text names the cause and, where there is one, the fix.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A program faulted in a simulator, or a comparison failed.
    #[error("{0}")]
    Check(String),
    /// The options are incomplete, or contradict the model or each other.
    #[error("{0}")]
    Usage(String),
    /// A file cannot be read or written, or is not what it should be.
    #[error("{0}")]
    Invalid(String),
    /// A valid model uses something that pimc does not support.
    #[error("{0}")]
    Unsupported(String),
    /// The model does not fit the chip, or is past a stated limit.
    #[error("{0}")]
    DoesNotFit(String),
    /// Never returned by the library, which makes it a `DoesNotFit` that says what would help.
    #[doc(hidden)]
    #[error("{}", .0.cause)]
    Shortage(Shortage),
    /// A stage broke one of its own invariants.
    #[error("internal error, please report it: {0}")]
    Internal(String),
}

/// The result of any fallible operation of the library.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a stage of the compiler found too little of. Only a trial can tell which flags would help,
/// so the stage names none.
#[derive(Debug, Clone)]
pub struct Shortage {
    pub(crate) resource: Resource,
    /// Where the stage can count it.
    pub(crate) amounts: Option<Amounts>,
    pub(crate) cause: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Resource {
    Cores,
    Chips,
    /// Of one crossbar.
    Columns,
    Scratchpad,
    /// The crossbars or the scratchpad of a core that a mapping file fills.
    PinnedCore,
    GlobalMemory,
    InstructionMemory,
    /// Room under a limit on the size of programs.
    ProgramSize,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Amounts {
    pub needed: u64,
    pub present: u64,
}

impl Resource {
    pub(crate) fn lacking(self, cause: String) -> Error {
        Error::Shortage(Shortage { resource: self, amounts: None, cause })
    }

    pub(crate) fn short_of(self, needed: u64, present: u64, cause: String) -> Error {
        let amounts = Some(Amounts { needed, present });
        Error::Shortage(Shortage { resource: self, amounts, cause })
    }
}

impl Error {
    /// Whether another mapping, or another chip, might do.
    pub(crate) fn does_not_fit(&self) -> bool {
        matches!(self, Self::DoesNotFit(_) | Self::Shortage(_))
    }

    pub(crate) fn io(path: &std::path::Path, cause: impl std::fmt::Display) -> Self {
        Self::Invalid(format!("{}: {cause}", path.display()))
    }
}
