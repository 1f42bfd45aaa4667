//! Where work runs, and in what precision.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::kernels::{EMULATE, Format};
use crate::{Error, Precision, Result};

#[cfg(feature = "cuda-unpinned")]
use crate::cudnn::Gpu;

/// In place of a GPU, in a build without cuDNN.
#[cfg(not(feature = "cuda-unpinned"))]
#[derive(Debug)]
pub(crate) enum Gpu {}

#[cfg(not(feature = "cuda-unpinned"))]
impl Gpu {
    fn open(_: usize) -> Result<Arc<Self>> {
        Err(Error::device("this build has no GPU support; build packrnn with the feature `cuda`"))
    }

    fn synchronize(&self) -> Result<()> {
        match *self {}
    }
}

/// The CPU, which is the default, or a GPU. Give it to [`Module::set_device`](crate::Module::set_device).
///
/// Only recurrent layers run on a GPU. Everything else runs on the host and fetches what it needs.
/// It parses from `cpu`, `cuda`, `cuda:N`, `auto` and `auto:N`, where N is the number of a GPU.
#[derive(Clone, Debug, Default)]
pub struct Device {
    /// With its number.
    gpu: Option<(usize, Arc<Gpu>)>,
    precision: Precision,
    automatic: bool,
    fallback_reason: Option<Arc<str>>,
}

impl Device {
    /// The CPU.
    pub fn cpu() -> Self {
        Self::default()
    }

    /// The GPU of this number. A layer with an option that cuDNN lacks gives an error on it.
    ///
    /// # Errors
    /// If the feature `cuda`, the driver, cuDNN 9 or that GPU is missing.
    pub fn cuda(ordinal: usize) -> Result<Self> {
        Ok(Self { gpu: Some((ordinal, Gpu::open(ordinal)?)), ..Self::cpu() })
    }

    /// The first GPU if it works, and otherwise the CPU. A layer with an option that cuDNN lacks runs on the CPU.
    pub fn auto() -> Self {
        Self::cuda_or_cpu(0)
    }

    /// As [`Self::auto`], with the GPU of this number.
    fn cuda_or_cpu(ordinal: usize) -> Self {
        let device = Self::cuda(ordinal).unwrap_or_else(|error| Self {
            fallback_reason: Some(error.to_string().into()),
            ..Self::cpu()
        });
        Self { automatic: true, ..device }
    }

    /// The same device in another precision. An [automatic](Self::auto) one that lacks it stays f32.
    ///
    /// # Errors
    /// If this is the CPU by choice, and it lacks the precision.
    pub fn with_precision(self, precision: Precision) -> Result<Self> {
        let lack = match precision {
            Precision::Tf32 if self.gpu.is_none() => "a CPU has no tf32; use f32, or a GPU".into(),
            Precision::Bf16 if self.gpu.is_none() && !Format::Bf16.is_available() => format!(
                "bf16 needs AVX-512 with its bf16 extension, which this CPU's `{}` kernels lack; \
                 use f32, or set {EMULATE}=1 for the same rounding at less than f32's speed",
                crate::instruction_set()?
            ),
            _ => return Ok(Self { precision, ..self }),
        };
        if self.automatic { Ok(self) } else { Err(Error::device(lack)) }
    }

    /// The precision of matrix products.
    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// Why an [automatic](Self::auto) device is the CPU, if it is.
    pub fn fallback_reason(&self) -> Option<&str> {
        self.fallback_reason.as_deref()
    }

    /// Waits until a GPU has done all the work that was queued, as before reading a clock.
    ///
    /// # Errors
    /// If some of that work failed.
    pub fn synchronize(&self) -> Result<()> {
        self.gpu().map_or(Ok(()), |gpu| gpu.synchronize())
    }

    pub(crate) fn gpu(&self) -> Option<&Arc<Gpu>> {
        self.gpu.as_ref().map(|(_, gpu)| gpu)
    }

    /// That of the products that run on the host.
    pub(crate) fn format(&self) -> Format {
        if self.gpu.is_none() && self.precision == Precision::Bf16 {
            Format::Bf16
        } else {
            Format::F32
        }
    }

    pub(crate) fn is_automatic(&self) -> bool {
        self.automatic
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let (kind, ordinal) = name.split_once(':').unwrap_or((name, "0"));
        match (kind, ordinal.parse()) {
            _ if name == "cpu" => Ok(Self::cpu()),
            ("cuda", Ok(ordinal)) => Self::cuda(ordinal),
            ("auto", Ok(ordinal)) => Ok(Self::cuda_or_cpu(ordinal)),
            _ => Err(Error::invalid("device", "cpu, cuda, cuda:N, auto or auto:N", name)),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.gpu {
            Some((ordinal, _)) => write!(f, "cuda:{ordinal}"),
            None => f.write_str("cpu"),
        }
    }
}
