//! Where work runs, and in what precision. Every such decision is made here.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::cell::Cell;
use crate::cpu::matmul::Format;
use crate::cpu::setup::lacks_bf16;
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

/// The backend that runs a piece of work.
pub(crate) enum Placement {
    Cpu,
    #[cfg(feature = "cuda-unpinned")]
    Gpu(Arc<Gpu>, Precision),
}

impl Placement {
    pub fn is_cpu(&self) -> bool {
        matches!(self, Self::Cpu)
    }
}

/// What a recurrent network asks of a backend.
pub(crate) struct RecurrentNeeds {
    pub cell: Cell,
    pub state_dropout: bool,
    pub zoneout: bool,
    pub keep_cells: bool,
    /// The length of the longest sequence.
    pub steps: usize,
}

impl RecurrentNeeds {
    /// The first of these that cuDNN cannot meet.
    fn beyond_cudnn(&self) -> Option<String> {
        let has_cell = matches!(self.cell, Cell::Lstm | Cell::Gru | Cell::RnnTanh | Cell::RnnRelu);
        let options = [
            (!has_cell, self.cell.declaration().description),
            (self.state_dropout, "state_dropout"),
            (self.zoneout, "zoneout"),
            (self.keep_cells, "keep_cells"),
            (self.steps > 65_535, "sequences of over 65,535 steps"),
        ];
        let (_, option) = options.into_iter().find(|(is_lacking, _)| *is_lacking)?;
        Some(format!("cuDNN lacks {option}"))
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
            _ if self.gpu.is_some() => None,
            Precision::F32 => None,
            Precision::Tf32 => Some("a CPU has no tf32; use f32, or a GPU".into()),
            Precision::Bf16 => lacks_bf16()?,
        };
        match lack {
            None => Ok(Self { precision, ..self }),
            Some(_) if self.automatic => Ok(self),
            Some(lack) => Err(Error::device(lack)),
        }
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
        match &self.gpu {
            Some((_, gpu)) => gpu.synchronize(),
            None => Ok(()),
        }
    }

    /// Where this device keeps data.
    pub(crate) fn placement(&self) -> Placement {
        match &self.gpu {
            #[cfg(feature = "cuda-unpinned")]
            Some((_, gpu)) => Placement::Gpu(gpu.clone(), self.precision),
            _ => Placement::Cpu,
        }
    }

    /// Where a recurrent network on this device runs one batch.
    ///
    /// # Errors
    /// If this is a GPU by choice, and cuDNN cannot meet the needs.
    pub(crate) fn place_recurrence(&self, needs: &RecurrentNeeds) -> Result<Placement> {
        if self.gpu.is_none() {
            return Ok(Placement::Cpu);
        }
        match needs.beyond_cudnn() {
            Some(_) if self.automatic => Ok(Placement::Cpu),
            Some(lack) => Err(Error::device(format!("{lack}; use the device cpu or auto"))),
            // With no tokens there is nothing to compute, and cuDNN would refuse.
            None if needs.steps == 0 => Ok(Placement::Cpu),
            None => Ok(self.placement()),
        }
    }

    /// Why an automatic device runs such a network on the CPU, if it does.
    pub(crate) fn recurrence_fallback_reason(&self, needs: &RecurrentNeeds) -> Option<String> {
        let lack = needs.beyond_cudnn().filter(|_| self.automatic);
        self.fallback_reason().map(String::from).or(lack)
    }

    /// The format of the products that run on the CPU. Beside a GPU they are in f32.
    pub(crate) fn cpu_format(&self) -> Format {
        match self.precision {
            Precision::Bf16 if self.gpu.is_none() => Format::Bf16,
            _ => Format::F32,
        }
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
