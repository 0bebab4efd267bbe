//! The integer form of a float model that has no samples.
//!
//! A physical chip runs integers, and their program costs much the same whatever their scales are.
//! So such a model is loaded again, and calibrated on noise. Its ranges are then *nominal*. A model
//! is loaded before its chip is known, so this waits until a chip asks for it.

use super::int8::HOW_TO_CALIBRATE;
use super::{Calibrated, LoadOptions, Model, load};
use pimc_base::{Error, Monitor, Result, usage};
use pimc_bundle::Numerics;
use pimc_onnx::Onnx;
use std::sync::OnceLock;

/// What it takes to load a float model again, and the result once that has been done.
pub struct Source {
    onnx: Onnx,
    options: LoadOptions,
    /// Those of reading the file.
    notices: Vec<String>,
    nominal: OnceLock<Model>,
}

impl Source {
    /// `None` if the options rule integers out.
    pub(super) fn new(onnx: &Onnx, options: &LoadOptions, notices: &[String]) -> Option<Self> {
        (options.numerics != Some(Numerics::Ideal)).then(|| Self {
            onnx: onnx.clone(),
            options: LoadOptions { monitor: Monitor::default(), ..options.clone() },
            notices: notices.to_vec(),
            nominal: OnceLock::new(),
        })
    }
}

impl Model {
    /// Whether it is a float model for which no option has asked for integers.
    pub(crate) fn may_stay_ideal(&self) -> bool {
        let asked = |own: &LoadOptions| own.numerics.is_some() || own.weight_bits.is_some();
        self.source.as_ref().is_some_and(|source| !asked(&source.options))
    }

    /// The bits that its weights have or, once they are integers, have been asked to have.
    pub(crate) fn expected_weight_bits(&self) -> Option<u32> {
        self.weight_bits.or(self.source.as_ref().and_then(|source| source.options.weight_bits))
    }

    /// With nominal ranges if it is a float model that may have them, and otherwise as it is.
    pub(crate) fn with_integers(&self, monitor: &Monitor) -> Result<&Self> {
        let Some(source) = &self.source else { return Ok(self) };
        if let Some(known) = source.nominal.get() {
            return Ok(known);
        }
        let options = LoadOptions {
            calibrated: Calibrated { is_nominal: true, ..Calibrated::default() },
            monitor: monitor.clone(),
            ..source.options.clone()
        };
        let name = self.name.clone();
        let model = load::from_onnx(name, source.onnx.clone(), &options, source.notices.clone())
            .map_err(with_advice)?;
        Ok(source.nominal.get_or_init(|| model))
    }

    /// For a logical chip, on which only samples give a float model integers.
    pub(crate) fn require_samples_for_integers(&self) -> Result<()> {
        let Some(Source { options, .. }) = self.source.as_deref() else { return Ok(()) };
        if options.numerics == Some(Numerics::Int8) {
            usage!("int8 needs the ranges of a float model's tensors; {HOW_TO_CALIBRATE}");
        }
        if options.weight_bits.is_some() {
            usage!(
                "--weight-bits is for int8, and --bits for ideal numerics; to quantize the model, \
                 {HOW_TO_CALIBRATE}"
            );
        }
        if options.weight_group.is_some() {
            usage!("--weight-group is for int8; to quantize the model, {HOW_TO_CALIBRATE}");
        }
        Ok(())
    }
}

/// The model has been loaded with floats, so ideal numerics are sure to take it.
fn with_advice(error: Error) -> Error {
    match error {
        Error::Unsupported(cause) => Error::Unsupported(format!(
            "a physical chip runs integers, and this model has no integer form; pass --numerics \
             ideal for idealised costs\n{cause}"
        )),
        Error::Invalid(cause) | Error::Check(cause) | Error::Usage(cause) => Error::Usage(format!(
            "a physical chip runs integers, and noise gives this model no ranges for them ({cause}); \
             {HOW_TO_CALIBRATE}, or --numerics ideal for idealised costs"
        )),
        other => other,
    }
}
