//! NCCL's sum across processes, through files in a folder of the system's temporary one.

use std::ffi::{CStr, c_char};
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::driver::visible_gpus;
use crate::machine::{Checked, EXPLANATION, current_gpu, enqueue, gpu_bytes, require, status};

const INVALID_USAGE: i32 = 5;
const FLOAT32: i32 = 7;
const SUM: i32 = 0;

/// It holds the folder's name.
#[repr(C)]
struct UniqueId([u8; 128]);

#[derive(Clone)]
struct Communicator {
    folder: PathBuf,
    rank: usize,
    ranks: usize,
    /// The exchanges so far.
    round: usize,
}

impl Communicator {
    /// Every rank's bytes for this round.
    fn exchange(&self, own: &[u8]) -> Checked<Vec<Vec<u8>>> {
        let file = |rank: usize| self.folder.join(format!("{}-{rank}", self.round));
        let draft = file(self.rank).with_extension("draft");
        fs::write(&draft, own).and_then(|()| fs::rename(draft, file(self.rank))).unwrap();
        let started = Instant::now();
        while !(0..self.ranks).all(|rank| file(rank).exists()) {
            require(started.elapsed() < Duration::from_secs(60), "a rank never came")?;
            std::thread::sleep(Duration::from_micros(200));
        }
        Ok((0..self.ranks).map(|rank| fs::read(file(rank)).unwrap()).collect())
    }
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetErrorString(_status: i32) -> *const c_char {
    EXPLANATION
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetVersion(version: &mut i32) -> i32 {
    *version = 22_800;
    0
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetUniqueId(id: &mut UniqueId) -> i32 {
    let name = format!("nccl-{}", std::process::id());
    fs::create_dir(std::env::temp_dir().join(&name)).unwrap();
    id.0.fill(0);
    id.0[..name.len()].copy_from_slice(name.as_bytes());
    0
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommInitRank(
    out: &mut *mut Communicator,
    ranks: i32,
    id: UniqueId,
    rank: i32,
) -> i32 {
    status(INVALID_USAGE, || {
        require((0..ranks).contains(&rank), "there is no such rank")?;
        let name = CStr::from_bytes_until_nul(&id.0).unwrap().to_str().unwrap();
        let (folder, rank, ranks) =
            (std::env::temp_dir().join(name), rank as usize, ranks as usize);
        let communicator = Communicator { folder, rank, ranks, round: 0 };
        let gpus = communicator.exchange(&[visible_gpus()[current_gpu()?]])?;
        require(
            gpus.iter().filter(|gpu| **gpu == gpus[rank]).count() == 1,
            "two ranks share a GPU",
        )?;
        *out = Box::into_raw(Box::new(communicator));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommDestroy(_communicator: Box<Communicator>) -> i32 {
    0
}

#[unsafe(no_mangle)]
extern "C" fn ncclGroupStart() -> i32 {
    0
}

#[unsafe(no_mangle)]
extern "C" fn ncclGroupEnd() -> i32 {
    0
}

#[unsafe(no_mangle)]
extern "C" fn ncclAllReduce(
    from: usize,
    to: usize,
    count: usize,
    data_type: i32,
    operation: i32,
    communicator: &mut Communicator,
    stream: usize,
) -> i32 {
    communicator.round += 1;
    let communicator = communicator.clone();
    let sum = move || {
        let all = communicator.exchange(gpu_bytes(from, 4 * count)?)?;
        require(all.iter().all(|own| own.len() == 4 * count), "the ranks' counts differ")?;
        for (index, out) in gpu_bytes(to, 4 * count)?.as_chunks_mut().0.iter_mut().enumerate() {
            let terms = all.iter().map(|own| f32::from_le_bytes(own.as_chunks().0[index]));
            *out = terms.sum::<f32>().to_le_bytes();
        }
        Ok(())
    };
    status(INVALID_USAGE, || {
        require((data_type, operation) == (FLOAT32, SUM), "only sums of f32 are emulated")?;
        enqueue(stream, sum)
    })
}
