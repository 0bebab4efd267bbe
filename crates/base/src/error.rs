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
    DoesNotFit(Shortage),
    /// The caller asked for the work to stop, through its [`crate::Monitor`].
    #[error("cancelled")]
    Cancelled,
    /// A stage broke one of its own invariants.
    #[error("internal error, please report it: {0}")]
    Internal(String),
}

/// The result of any fallible operation of the library.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What there was too little of, for a caller that wants to try a larger chip.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{cause}")]
pub struct Shortage {
    /// What ran out.
    pub resource: Resource,
    /// How much, where the stage that ran out can count it.
    pub amounts: Option<Amounts>,
    /// The same in words. `compile` adds the flags that it has found to help.
    pub cause: String,
}

/// Something that a model can need more of than there is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Resource {
    /// Cores of one chip.
    Cores,
    /// Chips of a pipeline.
    Chips,
    /// Columns of one crossbar.
    Columns,
    /// Bytes of one core's scratchpad.
    Scratchpad,
    /// The crossbars or the scratchpad of a core that a mapping file fills.
    PinnedCore,
    /// Bytes of global memory.
    GlobalMemory,
    /// Room in one core's instruction memory.
    InstructionMemory,
    /// Room under a limit on the size of programs.
    ProgramSize,
    /// Room under any other limit, which no setting is known to lift.
    Other,
}

/// In the unit of the [`Resource`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Amounts {
    /// What the model takes, at least.
    pub needed: u64,
    /// What there is.
    pub available: u64,
}

impl Resource {
    /// Its name in snake case.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cores => "cores",
            Self::Chips => "chips",
            Self::Columns => "columns",
            Self::Scratchpad => "scratchpad",
            Self::PinnedCore => "pinned_core",
            Self::GlobalMemory => "global_memory",
            Self::InstructionMemory => "instruction_memory",
            Self::ProgramSize => "program_size",
            Self::Other => "other",
        }
    }

    /// The error for too little of this, by an unknown amount.
    pub fn lacking(self, cause: String) -> Error {
        Error::DoesNotFit(Shortage { resource: self, amounts: None, cause })
    }

    /// The error for too little of this.
    pub fn short_of(self, needed: u64, available: u64, cause: String) -> Error {
        let amounts = Some(Amounts { needed, available });
        Error::DoesNotFit(Shortage { resource: self, amounts, cause })
    }
}

impl Error {
    /// Whether another mapping, or another chip, might do.
    pub fn does_not_fit(&self) -> bool {
        matches!(self, Self::DoesNotFit(_))
    }

    /// Whether trying another way would only hide it: the caller has cancelled, or pimc has a bug.
    pub fn is_fatal(&self) -> bool {
        matches!(self, Self::Cancelled | Self::Internal(_))
    }

    /// The error for input past a limit, where no setting is known to help.
    pub fn past_limit(cause: String) -> Self {
        Resource::Other.lacking(cause)
    }

    /// The error for a file that cannot be read or written.
    pub fn io(path: &std::path::Path, cause: impl std::fmt::Display) -> Self {
        Self::Invalid(format!("{}: {cause}", path.display()))
    }

    /// The status with which the command line exits.
    pub fn exit_status(&self) -> u8 {
        match self {
            Self::Check(_) | Self::Internal(_) => 1,
            Self::Usage(_) => 2,
            Self::Invalid(_) => 3,
            Self::Unsupported(_) => 4,
            Self::DoesNotFit(_) => 5,
            // As a shell reports Ctrl-C.
            Self::Cancelled => 130,
        }
    }

    /// Rewrites the text, and keeps the kind and the fields.
    pub fn map_text(mut self, rewrite: impl FnOnce(&str) -> String) -> Self {
        match &mut self {
            Self::Check(text)
            | Self::Usage(text)
            | Self::Invalid(text)
            | Self::Unsupported(text)
            | Self::DoesNotFit(Shortage { cause: text, .. })
            | Self::Internal(text) => *text = rewrite(text),
            Self::Cancelled => {}
        }
        self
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
    ($($text:tt)*) => { return Err($crate::Error::past_limit(format!($($text)*))) };
}

/// Returns an [`Error::Usage`] with this text.
#[macro_export]
macro_rules! usage {
    ($($text:tt)*) => { return Err($crate::Error::Usage(format!($($text)*))) };
}

/// For work that is only tried, and has a fallback.
pub trait Tried<T> {
    /// As `ok`, but an error that [is fatal](Error::is_fatal) stays one.
    fn ok_unless_fatal(self) -> Result<Option<T>>;
}

impl<T> Tried<T> for Result<T> {
    fn ok_unless_fatal(self) -> Result<Option<T>> {
        match self {
            Ok(value) => Ok(Some(value)),
            Err(error) if error.is_fatal() => Err(error),
            Err(_) => Ok(None),
        }
    }
}

/// Does `work`, and turns its panic into an [`Error::Internal`] that says `what` panicked.
pub fn catch_panic<T>(what: &str, work: impl FnOnce() -> T) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let cause = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
        Error::Internal(format!("{what} panicked: {cause}"))
    })
}

/// Says where an error arose.
pub trait Context {
    /// Puts the place before an error's text, and keeps its kind.
    fn at(self, place: impl FnOnce() -> String) -> Self;
}

impl<T> Context for Result<T> {
    fn at(self, place: impl FnOnce() -> String) -> Self {
        self.map_err(|error| error.map_text(|text| format!("{}: {text}", place())))
    }
}
