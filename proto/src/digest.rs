use std::io;

use ring::digest::{Context, SHA256};

use crate::v1::Blob;

/// Computes the name of a blob.
pub struct Hasher {
    context: Context,
    size: u64,
}

impl Default for Hasher {
    fn default() -> Self {
        Self { context: Context::new(&SHA256), size: 0 }
    }
}

impl Hasher {
    pub fn update(&mut self, bytes: &[u8]) {
        self.context.update(bytes);
        self.size += bytes.len() as u64;
    }

    pub fn finish(self) -> Blob {
        Blob { digest: format!("sha256:{}", hex::encode(self.context.finish())), size: self.size }
    }
}

impl io::Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Hashes what is written through it.
pub struct HashingWriter<W> {
    output: W,
    hasher: Hasher,
}

impl<W> HashingWriter<W> {
    pub fn new(output: W) -> Self {
        Self { output, hasher: Hasher::default() }
    }

    pub fn finish(self) -> Blob {
        self.hasher.finish()
    }
}

impl<W: io::Write> io::Write for HashingWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.output.write(bytes)?;
        self.hasher.update(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}

pub fn digest_of(bytes: &[u8]) -> Blob {
    let mut hasher = Hasher::default();
    hasher.update(bytes);
    hasher.finish()
}

pub fn is_digest(text: &str) -> bool {
    text.strip_prefix("sha256:")
        .is_some_and(|hex| hex.len() == 64 && hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')))
}
