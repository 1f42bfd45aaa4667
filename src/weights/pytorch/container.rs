//! The two ways in which `torch.save` lays a pickle and its storages in a file.
//!
//! Since PyTorch 1.6 it is a zip archive, with `data.pkl` and `data/KEY` in one folder. The legacy
//! form is a row of pickles: a magic number, a version, a description of the machine, the object, and
//! the storages' keys. Each storage then follows as a count of elements and their bytes.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::Read;

use rawzip::{CompressionMethod, ZipArchive};

use super::budget::Budget;
use super::floats::Float;
use super::pickle::{Object, Pickle};
use super::tensors::{Storage, key_of};

const PICKLE: &[u8] = b"data.pkl";

pub struct Container<'a> {
    file: &'a [u8],
    is_legacy: bool,
    pub is_big_endian: bool,
    /// By key.
    storages: HashMap<Vec<u8>, Record<'a>>,
    budget: Budget,
}

/// Some of a file's bytes, and what is still to be done before they are used.
struct Record<'a> {
    bytes: Cow<'a, [u8]>,
    compression: CompressionMethod,
    /// The most bytes that unpacking and checking will go through.
    size: u64,
    /// PyTorch writes 0 if it is told to compute none.
    crc: u32,
}

impl<'a> Container<'a> {
    /// Returns the bytes that start with the saved object's pickle too.
    pub fn open(file: &'a [u8]) -> Result<(Self, Cow<'a, [u8]>), String> {
        let mut container = Self {
            file,
            is_legacy: false,
            is_big_endian: false,
            storages: HashMap::new(),
            budget: Budget::of(file),
        };
        let start = if file.starts_with(b"PK") {
            container.open_archive()?
        } else {
            container.open_pickles()?.into()
        };
        Ok((container, start))
    }

    fn open_archive(&mut self) -> Result<Cow<'a, [u8]>, String> {
        let mut records = list_records(self.file).map_err(|error| error.to_string())?;
        let folders = records.keys().filter_map(|name| name.strip_suffix(PICKLE));
        let folders = folders.filter(|folder| folder.is_empty() || folder.ends_with(b"/"));
        let folder = folders.min_by_key(|&folder| (folder.len(), folder));
        let folder = folder.ok_or("the archive has no data.pkl")?.to_vec();
        let mut take = |name: &[u8]| records.remove(&[&folder, name].concat());
        let mut pickle = take(PICKLE).expect("it was just found");
        pickle.unpack(&mut self.budget)?;
        if let Some(mut order) = take(b"byteorder") {
            self.is_big_endian = order.unpack(&mut self.budget)? == b"big";
        }
        let storages = [&folder[..], b"data/"].concat();
        for (name, record) in records {
            if let Some(key) = name.strip_prefix(&storages[..]) {
                self.storages.insert(key.to_vec(), record);
            }
        }
        Ok(pickle.bytes)
    }

    /// A file that does not start with the magic number is a plain pickle, which has no storages.
    fn open_pickles(&mut self) -> Result<&'a [u8], String> {
        let mut rest = self.file;
        let first = Pickle::parse(&mut rest, Budget::of(self.file))?;
        // The magic number is the only root that is too large to be read as an integer.
        self.is_legacy = matches!(first.get(first.root), Object::Other);
        if !self.is_legacy {
            return Ok(self.file);
        }
        Pickle::parse(&mut rest, Budget::of(self.file))?;
        Pickle::parse(&mut rest, Budget::of(self.file))?;
        Ok(rest)
    }

    /// In the legacy form only the object's pickle tells the size of each storage's elements.
    /// `after` is the count of bytes that follow that pickle.
    pub fn find_storages(&mut self, pickle: &Pickle, after: usize) -> Result<(), String> {
        if !self.is_legacy {
            return Ok(());
        }
        let storages = pickle.objects().iter().filter_map(|object| Storage::parse(pickle, object));
        let classes: HashMap<_, _> = storages.map(|storage| (storage.key, storage.class)).collect();
        let mut rest = &self.file[self.file.len() - after..];
        let keys = Pickle::parse(&mut rest, Budget::of(self.file))?;
        for &key in keys.sequence(keys.root).ok_or("it has no list of storages")? {
            let key = key_of(&keys, key).ok_or("a storage has no key")?;
            let size = classes.get(&key).and_then(|class| element_size(class));
            let size = size.ok_or("a storage has an unknown type")?;
            let bytes = take_storage(&mut rest, size).ok_or("a storage is cut short")?;
            let compression = CompressionMethod::STORE;
            self.storages.insert(key, Record { bytes: bytes.into(), compression, size: 0, crc: 0 });
        }
        Ok(())
    }

    pub fn storage(&mut self, key: &[u8]) -> Result<&[u8], String> {
        self.storages.get_mut(key).ok_or("its storage is missing")?.unpack(&mut self.budget)
    }
}

impl Record<'_> {
    /// The bytes, unpacked and checked. A second call has nothing left to do.
    fn unpack(&mut self, budget: &mut Budget) -> Result<&[u8], String> {
        // Records of a broken archive may overlap, and so add up to far more than it holds.
        let size = std::mem::take(&mut self.size);
        budget.spend(size.try_into().unwrap_or(usize::MAX))?;
        match std::mem::replace(&mut self.compression, CompressionMethod::STORE) {
            CompressionMethod::STORE => {}
            CompressionMethod::DEFLATE => {
                let mut unpacked = Vec::new();
                let mut decoder = flate2::read::DeflateDecoder::new(&self.bytes[..]).take(size);
                decoder.read_to_end(&mut unpacked).map_err(|error| error.to_string())?;
                self.bytes = unpacked.into();
            }
            other => return Err(format!("it is compressed with {other:?}")),
        }
        let crc = std::mem::take(&mut self.crc);
        if crc != 0 && crc != crc32fast::hash(&self.bytes) {
            return Err("its bytes do not match their checksum".into());
        }
        Ok(&self.bytes)
    }
}

/// An archive's records, by name.
fn list_records(file: &[u8]) -> Result<HashMap<Vec<u8>, Record<'_>>, rawzip::Error> {
    let archive = ZipArchive::from_slice(file)?;
    let (mut entries, mut records) = (archive.entries(), HashMap::new());
    while let Some(entry) = entries.next_entry()? {
        let (start, end) = archive.get_entry(entry.wayfinder())?.compressed_data_range();
        let record = Record {
            bytes: file.get(start as usize..end as usize).unwrap_or_default().into(),
            compression: entry.compression_method(),
            size: entry.uncompressed_size_hint().max(end - start),
            crc: entry.crc32(),
        };
        records.insert(entry.file_path().as_bytes().to_vec(), record);
    }
    Ok(records)
}

fn take_storage<'a>(rest: &mut &'a [u8], element_size: usize) -> Option<&'a [u8]> {
    let count = u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?);
    rest.split_off(..usize::try_from(count).ok()?.checked_mul(element_size)?)
}

fn element_size(class: &[u8]) -> Option<usize> {
    match class.strip_suffix(b"Storage")? {
        b"Untyped" | b"Byte" | b"Char" | b"Bool" => Some(1),
        b"QInt8" | b"QUInt8" | b"QUInt4x2" | b"QUInt2x4" => Some(1),
        b"Short" => Some(2),
        b"Int" | b"QInt32" => Some(4),
        b"Long" | b"ComplexFloat" => Some(8),
        b"ComplexDouble" => Some(16),
        _ => Float::named(class).map(|float| float.size),
    }
}
