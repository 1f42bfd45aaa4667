//! Formats that are not read, told by their magic numbers so that an error can name them.

/// Where the magic number lies, the number, and the format's name.
const PACKED: [(usize, &[u8], &str); 11] = [
    (0, b"PK\x03\x04", "a zip archive"),
    (0, b"7z\xbc\xaf\x27\x1c", "a 7z archive"),
    (0, b"Rar!\x1a\x07", "a rar archive"),
    (257, b"ustar", "a tar archive"),
    (0, b"BZh", "compressed with bzip2 (.bz2)"),
    (0, b"\xfd7zXZ\0", "compressed with xz"),
    (0, b"\x5d\0\0", "compressed with lzma"),
    (0, b"\x28\xb5\x2f\xfd", "compressed with zstd"),
    (0, b"\x04\x22\x4d\x18", "compressed with lz4"),
    (0, b"\x1f\x9d", "compressed with compress (.Z)"),
    (0, b"\x1f\x8b", "compressed with gzip twice"),
];
const FASTTEXT: [u8; 4] = 793_712_314_u32.to_le_bytes();

/// What a file is and what to do with it, if these first bytes are of a format that is not read.
pub fn describe(start: &[u8]) -> Option<String> {
    for (at, magic, name) in PACKED {
        if start.get(at..).is_some_and(|rest| rest.starts_with(magic)) {
            return Some(format!("is {name}, which is not read; unpack it first"));
        }
    }
    if start.starts_with(b"\xff\xfe\0\0") || start.starts_with(b"\0\0\xfe\xff") {
        return Some(
            "is UTF-32, which is not read; convert it with iconv -f UTF-32 -t UTF-8".into(),
        );
    }
    if start.starts_with(&FASTTEXT) {
        return Some("is a fastText .bin model, which is not read; use its .vec file".into());
    }
    None
}
