//! The time against which a view measures how busy a unit is.

use crate::options::Objective;
use pimc_sim::timing::Analysis;
use serde::Serialize;

/// The latency or, for a bundle compiled for throughput, the interval.
///
/// Where samples overlap, a core does one sample's work in each interval. As a share of the latency,
/// even the core that sets the pace would look idle.
#[derive(Clone, Copy, Serialize)]
pub struct Period {
    /// `latency` or `interval`.
    pub name: &'static str,
    pub ns: f64,
    /// What turns a share of the latency into one of the period.
    #[serde(skip)]
    factor: f64,
}

impl Period {
    /// `objective` is what the bundle was compiled for, if that is known.
    pub fn new(analysis: &Analysis, objective: Option<Objective>) -> Self {
        let figures = &analysis.figures;
        if objective != Some(Objective::Throughput) || figures.interval_ns == 0.0 {
            return Self { name: "latency", ns: figures.latency_ns, factor: 1.0 };
        }
        let batch = analysis.chain.as_ref().map_or(1, |chain| chain.pipeline.batch);
        let factor = figures.latency_ns / (batch as f64 * figures.interval_ns);
        Self { name: "interval", ns: figures.interval_ns, factor }
    }

    /// Turns a share of the latency into one of the period. Shares are measured on a lone sample,
    /// whose instructions may hold a unit for longer, so the result is capped at 1.
    pub fn share(self, of_latency: f64) -> f64 {
        (of_latency * self.factor).min(1.0)
    }
}
