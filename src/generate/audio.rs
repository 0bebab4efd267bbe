//! From a WAV file to the log-mel spectrogram that Whisper takes.

use super::checkpoint::Checkpoint;
use hound::{SampleFormat, WavReader};
use pimc_base::limits::checked_elements;
use pimc_base::tensor::Array;
use pimc_base::{Error, Result, invalid, usage};
use realfft::RealFftPlanner;
use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Fft, FixedSync, Resampler};
use serde::Deserialize;
use std::f64::consts::TAU;
use std::ops::RangeInclusive;
use std::path::Path;

const CONFIG_FILE: &str = "preprocessor_config.json";
const RATES: RangeInclusive<usize> = 1_000..=768_000;
/// Whisper's filters end here, at any sampling rate.
const HIGHEST_HZ: f64 = 8000.0;
/// What is this many powers of ten below the loudest counts as silence.
const DECADES: f32 = 8.0;

#[derive(Deserialize)]
struct Extractor {
    /// The mel bands.
    feature_size: usize,
    sampling_rate: usize,
    n_fft: usize,
    hop_length: usize,
    /// Shorter sounds are padded to this.
    n_samples: usize,
}

/// With the shape `[1, bands, frames]`.
pub fn features(checkpoint: &Checkpoint, path: &Path) -> Result<Array> {
    let Some(extractor) = checkpoint.json::<Extractor>(CONFIG_FILE)? else {
        usage!(
            "a sound needs the model's {CONFIG_FILE}; without one, give its features as an .npy"
        );
    };
    extractor.check()?;
    let mut samples = extractor.read(path)?;
    samples.resize(extractor.n_samples, 0.0);
    Ok(extractor.log_mel(&samples))
}

impl Extractor {
    fn check(&self) -> Result<()> {
        let Self { feature_size, sampling_rate, n_fft, hop_length, n_samples } = *self;
        let is_ordered = 0 < hop_length && hop_length <= n_fft && n_fft < n_samples;
        if !is_ordered || feature_size == 0 || !RATES.contains(&sampling_rate) {
            invalid!("{CONFIG_FILE}: its sizes and its sampling rate give no spectrogram");
        }
        checked_elements(&[n_samples / hop_length, n_fft.max(feature_size)])?;
        checked_elements(&[feature_size, n_fft]).map(drop)
    }

    /// One channel, at the model's rate.
    fn read(&self, path: &Path) -> Result<Vec<f64>> {
        let unreadable = |cause| Error::io(path, cause);
        let mut file = WavReader::open(path).map_err(unreadable)?;
        let spec = file.spec();
        let rate = spec.sample_rate as usize;
        if !RATES.contains(&rate) {
            invalid!("{}: a sampling rate of {rate} Hz is not supported", path.display());
        }
        let seconds = f64::from(file.duration()) / rate as f64;
        let most = self.n_samples as f64 / self.sampling_rate as f64;
        if seconds > most {
            usage!(
                "{} lasts {seconds:.1} s, and the model hears {most:.1} s; cut it into parts",
                path.display()
            );
        }
        let full_scale = 2f64.powi(i32::from(spec.bits_per_sample) - 1);
        let all: Result<Vec<f64>, _> = match spec.sample_format {
            SampleFormat::Float => file.samples::<f32>().map(|one| one.map(f64::from)).collect(),
            SampleFormat::Int => {
                file.samples::<i32>().map(|one| Ok(f64::from(one?) / full_scale)).collect()
            }
        };
        let mean = |frame: &[f64]| frame.iter().sum::<f64>() / frame.len() as f64;
        let mono = Vec::from_iter(all.map_err(unreadable)?.chunks(spec.channels.into()).map(mean));
        if rate == self.sampling_rate || mono.is_empty() {
            return Ok(mono);
        }
        resampled(&mono, rate, self.sampling_rate).map_err(|cause| Error::io(path, cause))
    }

    fn log_mel(&self, samples: &[f64]) -> Array {
        let frames = self.n_samples / self.hop_length;
        let filters = self.mel_filters();
        let fft = RealFftPlanner::new().plan_fft_forward(self.n_fft);
        let hann = |at: usize| 0.5 - 0.5 * (TAU * at as f64 / self.n_fft as f64).cos();
        let window = Vec::from_iter((0..self.n_fft).map(hann));
        let mut spectrum = fft.make_output_vec();
        let mut bands = vec![0.0; self.feature_size * frames];
        for frame in 0..frames {
            // Frames are centred, and the sound is mirrored at its ends.
            let sample = |(offset, weight): (usize, &f64)| {
                let at = (frame * self.hop_length + offset).abs_diff(self.n_fft / 2);
                weight * samples[at.min(2 * (samples.len() - 1) - at)]
            };
            let mut windowed = Vec::from_iter(window.iter().enumerate().map(sample));
            fft.process(&mut windowed, &mut spectrum).expect("the plan made these lengths");
            for (band, filter) in filters.iter().enumerate() {
                let power: f64 = filter.iter().zip(&spectrum).map(|(w, x)| w * x.norm_sqr()).sum();
                bands[band * frames + frame] = power.max(1e-10).log10() as f32;
            }
        }
        let floor = bands.iter().copied().fold(f32::MIN, f32::max) - DECADES;
        let scaled = bands.into_iter().map(|level| (level.max(floor) + 4.0) / 4.0);
        Array::floats(vec![1, self.feature_size, frames], scaled.collect())
    }

    /// Triangles of equal area on Slaney's mel scale, with a weight for each frequency.
    fn mel_filters(&self) -> Vec<Vec<f64>> {
        // The scale is linear up to 1 kHz, which is 15 mels, and then rises 6.4 times in 27.
        let growth = 6.4f64.ln() / 27.0;
        let top = 15.0 + (HIGHEST_HZ / 1e3).ln() / growth;
        let hertz = |corner: usize| {
            let mels = top * corner as f64 / (self.feature_size + 1) as f64;
            if mels < 15.0 { 1e3 * mels / 15.0 } else { 1e3 * (growth * (mels - 15.0)).exp() }
        };
        let filter = |band: usize| {
            let [low, peak, high] = [band, band + 1, band + 2].map(hertz);
            let weight = |bin: usize| {
                let at = (bin * self.sampling_rate) as f64 / self.n_fft as f64;
                let height = ((at - low) / (peak - low)).min((high - at) / (high - peak));
                height.max(0.0) * 2.0 / (high - low)
            };
            (0..=self.n_fft / 2).map(weight).collect()
        };
        (0..self.feature_size).map(filter).collect()
    }
}

fn resampled(
    sound: &[f64],
    from: usize,
    to: usize,
) -> Result<Vec<f64>, Box<dyn std::error::Error>> {
    let mut resampler = Fft::new(from, to, 1024, 1, FixedSync::Input)?;
    let input = InterleavedSlice::new(sound, 1, sound.len())?;
    Ok(resampler.process_all(&input, sound.len(), None)?.take_data())
}
