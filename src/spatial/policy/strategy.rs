//! One point of the search.

/// The choices that the search varies. A policy may take the stages and the priority as hints. The
/// rest is applied before or after it is asked.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Strategy {
    /// How many cores are offered. The rest stay idle, since messages to them would cost more than
    /// they save.
    pub cores: usize,
    /// How many runs of consecutive layers to make, each with cores of its own.
    pub stages: usize,
    /// The cores that each stage should get, in proportion. If empty, the policy decides.
    pub shares: Vec<f64>,
    /// The bands in which a layer makes its image, each passed on as soon as it is done.
    pub waves: usize,
    /// The first share of the work, which takes more waves in order to start while the input loads.
    pub early_share: f64,
    /// Which layer should get the next spare crossbars.
    pub priority: Priority,
}

/// Which layer gets the next spare crossbars.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Priority {
    /// The one that takes longest. Best when layers overlap.
    Slowest,
    /// The one that saves the most time for each crossbar. Best when layers follow each other.
    Gain,
    /// The one whose time, squared, falls most for each crossbar. It lies between the two above,
    /// for layers that overlap in part.
    SquaredGain,
    /// As `Gain`, with a reward for leaving cores free for other layers.
    GainOnFewCores,
}

impl Strategy {
    /// One stage and one wave on this many cores.
    pub fn plain(cores: usize) -> Self {
        Self {
            cores,
            stages: 1,
            shares: vec![],
            waves: 1,
            early_share: 0.0,
            priority: Priority::SquaredGain,
        }
    }
}

impl Priority {
    /// In the order in which the search tries them.
    pub(crate) const ALL: [Self; 4] =
        [Self::SquaredGain, Self::Gain, Self::GainOnFewCores, Self::Slowest];
}
