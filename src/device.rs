//! Where work runs, and in what precision. Every such decision is made here.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use crate::cell::Cell;
use crate::cpu::matmul::Format;
use crate::cpu::setup::{instruction_set, lacks_bf16, requested_amx, why_bf16_is_slow};
use crate::cuda::{self, Gpu};
use crate::error::ensure;
use crate::warn::WarnOnce;
use crate::{Error, Precision, Result, cpu};

/// Where data lives and work runs: on a GPU, or on the [`HOST`].
pub(crate) type Location = Option<&'static Gpu>;
pub(crate) const HOST: Location = None;

/// NVIDIA's libraries count a call's elements in 32 bits.
const GPU_ELEMENTS: u64 = 1 << 31;
const CUDNN_STEPS: usize = 65_535;

/// Returns idle work buffers to the allocator, and every GPU's idle memory to its driver.
///
/// Buffers are kept for reuse. Call this after an unusually large batch, or when training is over
/// and the process lives on.
pub fn release_buffers() {
    cpu::memory::release_buffers();
    cuda::release_buffers();
}

pub type OpenRegion<'a> = cpu::threads::OpenRegion<'a>;

/// Runs `work` with at most `count` threads for its kernels: those that `open` lends, or else rayon's.
pub(crate) fn on_threads(count: usize, open: Option<OpenRegion>, work: &mut (dyn FnMut() + Send)) {
    cpu::threads::in_region(count, open, work);
}

/// How long `work` spends in loops that other threads could share, when this thread does it all.
pub(crate) fn time_in_shared_loops(work: &mut (dyn FnMut() + Send)) -> Duration {
    cpu::threads::time_in_teams(work)
}

fn warn_if_bf16_is_slow() {
    static SLOW: WarnOnce = WarnOnce::new();
    if let Some(reason) = why_bf16_is_slow() {
        SLOW.warn(format_args!("bf16 is slower than f32 on this CPU: {reason}."));
    }
}

/// The backend that runs a recurrent network.
#[derive(Clone, Copy)]
pub(crate) enum Backend {
    Cpu,
    /// Our own kernels, step by step.
    GpuSteps(&'static Gpu, Precision),
    Cudnn {
        gpu: &'static Gpu,
        precision: Precision,
        /// How many layers one call may take.
        most_layers: usize,
    },
}

/// What a recurrent network asks of a backend, for one batch.
pub(crate) struct RecurrentNeeds {
    pub cell: Cell,
    /// Whether it has state dropout or zoneout, or keeps its cell states.
    pub reaches_into_steps: bool,
    /// The length of the longest sequence.
    pub steps: usize,
    pub tokens: usize,
    /// The width of the first layer's input.
    pub inputs: usize,
    /// Those of the widest layer.
    pub units: usize,
    pub directions: usize,
}

/// The CPU, which is the default, or a GPU. Give it to [`Module::set_device`](crate::Module::set_device).
///
/// An operation runs where its parameters are, or else on a GPU if one of its operands is there.
/// It parses from `cpu`, `cuda`, `cuda:N`, `auto` and `auto:N`, where N is the number of a GPU.
///
/// ```
/// use packrnn::{Device, Linear, Module, Precision, Rng, ndarray::Array2};
///
/// let mut layer = Linear::new(8, 3, &mut Rng::new(1))?;
/// let x = Array2::<f32>::ones((5, 8));
///
/// layer.set_device(&Device::auto())?; // a GPU if there is one, and otherwise the CPU
/// assert_eq!(layer.forward(&x)?.shape(), [5, 3]);
///
/// // A device also sets the number format of the matrix products.
/// layer.set_device(&Device::cpu().with_precision(Precision::Int8)?)?;
/// assert_eq!(layer.forward(&x)?.shape(), [5, 3]);
/// # Ok::<(), packrnn::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Device {
    gpu: Location,
    precision: Precision,
    automatic: bool,
    fallback_reason: Option<Arc<str>>,
}

impl Device {
    /// The CPU.
    pub fn cpu() -> Self {
        Self::default()
    }

    /// The GPU of this number. It stays open until the process ends.
    ///
    /// # Errors
    /// If the feature `cuda`, the driver, cuDNN 9, cuBLAS or that GPU is missing.
    pub fn cuda(ordinal: usize) -> Result<Self> {
        Ok(Self::at(Some(Gpu::open(ordinal)?)))
    }

    /// The first GPU if it works, and otherwise the CPU.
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
    /// On a CPU where that precision is slower than f32, the first call prints a warning.
    ///
    /// # Errors
    /// If this device was asked for by name, and it lacks the precision.
    pub fn with_precision(self, precision: Precision) -> Result<Self> {
        let lack = match (precision, self.gpu) {
            (Precision::F32, _) | (Precision::Tf32, Some(_)) => None,
            (Precision::Tf32, HOST) => Some("a CPU has no tf32; use f32, or a GPU".into()),
            (Precision::Bf16, Some(gpu)) => gpu.hardware.lacks_bf16(),
            (Precision::Bf16, HOST) => lacks_bf16()?,
            (Precision::Int8, Some(_)) => Some("int8 runs only on the CPU; use bf16 or f32".into()),
            (Precision::Int8, HOST) => requested_amx().map(|_| None)?,
        };
        match lack {
            None => {
                if precision == Precision::Bf16 && self.gpu.is_none() {
                    warn_if_bf16_is_slow();
                }
                Ok(Self { precision, ..self })
            }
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
        self.gpu.map_or(Ok(()), Gpu::synchronize)
    }

    /// A report for people, in lines: the CPU's kernels, each of NVIDIA's libraries with the file
    /// that it was found in or how to install it, and each GPU. It opens every GPU to try it.
    pub fn survey() -> String {
        let cpu = match instruction_set() {
            Ok(name) => format!("cpu: {name} kernels"),
            Err(error) => format!("cpu: {error}"),
        };
        [vec![cpu], cuda::survey()].concat().join("\n")
    }

    /// Refuses a precision that has no gradients.
    pub(crate) fn check_can_train(&self) -> Result<()> {
        let found = "int8, which is only for inference";
        ensure(
            self.precision != Precision::Int8,
            "precision",
            "one that can train, such as f32",
            found,
        )
    }

    /// How many GPUs this process can see.
    pub(crate) fn visible_gpus() -> usize {
        cuda::count().unwrap_or(0)
    }

    /// The device of some data, in f32.
    pub(crate) fn at(location: Location) -> Self {
        Self { gpu: location, ..Self::cpu() }
    }

    pub(crate) fn location(&self) -> Location {
        self.gpu
    }

    /// What runs a recurrent network on this device for one batch.
    ///
    /// # Errors
    /// If the batch is too large for a GPU.
    pub(crate) fn recurrent_backend(&self, needs: &RecurrentNeeds) -> Result<Backend> {
        let Some(gpu) = self.gpu else { return Ok(Backend::Cpu) };
        let &RecurrentNeeds { cell, steps, tokens, inputs, units, directions, .. } = needs;
        let gates = cell.declaration().gates;
        let elements = tokens as u64 * gates as u64 * units as u64;
        if elements >= GPU_ELEMENTS {
            return Err(Error::device(format!(
                "{tokens} tokens x {gates} gates x {units} units reach 2^31, which is too many for \
                 one call on a GPU; use a smaller batch"
            )));
        }
        let most_layers = ((GPU_ELEMENTS - 1) / (elements * directions as u64).max(1)) as usize;
        // For a single step, cuDNN's setting up costs more than the work.
        let suits_cudnn = matches!(cell, Cell::Lstm | Cell::Gru | Cell::RnnTanh | Cell::RnnRelu)
            && !needs.reaches_into_steps
            && (2..=CUDNN_STEPS).contains(&steps)
            && most_layers > 0
            && (tokens as u64 * inputs as u64) < GPU_ELEMENTS
            && (self.precision != Precision::Bf16 || cuda::cudnn_has_bf16());
        Ok(if suits_cudnn {
            Backend::Cudnn { gpu, precision: self.precision, most_layers }
        } else {
            Backend::GpuSteps(gpu, self.precision)
        })
    }

    /// The format of the products that run on the CPU. Beside a GPU they are in f32.
    pub(crate) fn cpu_format(&self) -> Format {
        match self.precision {
            Precision::Bf16 if self.gpu.is_none() => Format::Bf16,
            Precision::Int8 => Format::Int8,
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
        match self.gpu {
            Some(gpu) => write!(f, "{gpu:?}"),
            HOST => f.write_str("cpu"),
        }
    }
}
