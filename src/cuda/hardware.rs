//! What the driver says of the GPUs, without opening one.

use std::ffi::CStr;

use super::api::{
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
    CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
};
use super::libraries::{DRIVER, required};
use crate::{Error, Result};

/// The first generation that multiplies in tf32 and bf16.
const AMPERE: i32 = 80;

/// How many GPUs this process can see.
pub fn count() -> Result<usize> {
    let (driver, mut count) = (required(&DRIVER)?, 0);
    // SAFETY: the count has a place to go.
    #[expect(unsafe_code)]
    let asked = unsafe { driver.cuInit(0).and_then(|()| driver.cuDeviceGetCount(&mut count)) };
    match asked {
        Err(Error::Device { reason }) => Err(Error::device(format!(
            "the driver shows no GPU ({reason}); check nvidia-smi, or use the CPU"
        ))),
        other => other.map(|()| count as usize),
    }
}

pub struct Hardware {
    pub ordinal: usize,
    /// The driver's number for it.
    pub device: i32,
    pub name: String,
    /// The same in every process, whatever its ordinal there.
    pub uuid: [u8; 16],
    pub memory: usize,
    /// 90 for compute capability 9.0.
    pub capability: i32,
    pub multiprocessors: usize,
}

impl Hardware {
    pub fn of(ordinal: usize) -> Result<Self> {
        let (driver, count) = (required(&DRIVER)?, count()?);
        if ordinal >= count {
            return Err(Error::device(format!(
                "there is no GPU {ordinal}: this machine shows {count}, numbered from 0"
            )));
        }
        let (mut device, mut name, mut uuid, mut memory) = (0, [0u8; 256], [0; 16], 0);
        // SAFETY: each answer has a place to go, and the name's is as long as the call is told.
        #[expect(unsafe_code)]
        unsafe {
            driver.cuDeviceGet(&mut device, ordinal as i32)?;
            driver.cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device)?;
            driver.cuDeviceGetUuid_v2(&mut uuid, device)?;
            driver.cuDeviceTotalMem_v2(&mut memory, device)?;
        }
        let attribute = |attribute| {
            let mut value = 0;
            // SAFETY: as above.
            #[expect(unsafe_code)]
            unsafe { driver.cuDeviceGetAttribute(&mut value, attribute, device) }.map(|()| value)
        };
        Ok(Self {
            ordinal,
            device,
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
            uuid,
            memory,
            capability: 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                + attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            multiprocessors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
        })
    }

    pub fn has_tf32(&self) -> bool {
        self.capability >= AMPERE
    }

    /// Why this GPU cannot multiply in bf16, if it cannot.
    pub fn lacks_bf16(&self) -> Option<String> {
        let Self { ordinal, name, capability, .. } = self;
        (*capability < AMPERE).then(|| {
            format!(
                "bf16 needs sm_{AMPERE} or later, and GPU {ordinal} ({name}) is sm_{capability}"
            )
        })
    }
}
