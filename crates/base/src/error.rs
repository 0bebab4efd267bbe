//! The library's one error type. Each variant has its own exit status.

/// Why an operation failed. The text names the cause and, where there is one, the fix.
#[derive(Debug, Clone, thiserror::Error)]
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
    pub resource: Resource,
    /// Where the stage can count it.
    pub amounts: Option<Amounts>,
    pub cause: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Resource {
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
pub struct Amounts {
    pub needed: u64,
    pub present: u64,
}

impl Resource {
    pub fn lacking(self, cause: String) -> Error {
        Error::Shortage(Shortage { resource: self, amounts: None, cause })
    }

    pub fn short_of(self, needed: u64, present: u64, cause: String) -> Error {
        let amounts = Some(Amounts { needed, present });
        Error::Shortage(Shortage { resource: self, amounts, cause })
    }
}

impl Error {
    /// Whether another mapping, or another chip, might do.
    pub fn does_not_fit(&self) -> bool {
        matches!(self, Self::DoesNotFit(_) | Self::Shortage(_))
    }

    pub fn io(path: &std::path::Path, cause: impl std::fmt::Display) -> Self {
        Self::Invalid(format!("{}: {cause}", path.display()))
    }
}

/// Returns an [`Error::Invalid`] with this text.
#[macro_export]
macro_rules! invalid {
    ($($text:tt)*) => { return Err($crate::Error::Invalid(format!($($text)*))) };
}

/// Returns an [`Error::Unsupported`] with this text.
#[macro_export]
macro_rules! unsupported {
    ($($text:tt)*) => { return Err($crate::Error::Unsupported(format!($($text)*))) };
}

/// Returns an [`Error::DoesNotFit`] with this text.
#[macro_export]
macro_rules! too_large {
    ($($text:tt)*) => { return Err($crate::Error::DoesNotFit(format!($($text)*))) };
}

/// Returns an [`Error::Usage`] with this text.
#[macro_export]
macro_rules! usage {
    ($($text:tt)*) => { return Err($crate::Error::Usage(format!($($text)*))) };
}

/// Says where an error arose.
pub trait Context {
    /// Puts the place before an error's text, and keeps its kind.
    fn at(self, place: impl FnOnce() -> String) -> Self;
}

impl<T> Context for Result<T> {
    fn at(mut self, place: impl FnOnce() -> String) -> Self {
        if let Err(
            Error::Check(text)
            | Error::Usage(text)
            | Error::Invalid(text)
            | Error::Unsupported(text)
            | Error::DoesNotFit(text)
            | Error::Internal(text),
        ) = &mut self
        {
            *text = format!("{}: {text}", place());
        }
        self
    }
}
