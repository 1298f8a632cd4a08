//! The key that seals secrets with ChaCha20-Poly1305, and the other keys that come from the same text.

use std::path::{Path, PathBuf};

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hmac;

use super::key_files::{random, read_or_make_key, read_private};
use crate::store::StoredSecret;
use crate::{Error, Result};

pub const SECRETS_KEY_FILE: &str = "secrets.key";
const LENGTH_MIN: usize = 32;

pub struct SecretsKey {
    pub file: PathBuf,
    for_sealing: LessSafeKey,
    pub(super) for_digests: hmac::Key,
    /// By this, coordinators that share the key know each other.
    pub for_members: hmac::Key,
}

fn derived(purpose: &str, text: &str) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, format!("{purpose} {text}").as_bytes())
}

/// A sealed value opens only under the namespace and name that it was sealed for.
fn place(namespace: &str, name: &str) -> Aad<String> {
    Aad::from(format!("{namespace}/{name}"))
}

impl SecretsKey {
    /// With no `key_file`, the key is in `data`, and is made if it is not there.
    pub fn open(data: &Path, key_file: Option<&Path>) -> Result<Self> {
        let file = key_file.map_or_else(|| data.join(SECRETS_KEY_FILE), Path::to_owned);
        let text = match (read_private(&file, LENGTH_MIN)?, key_file) {
            (Some(text), _) => text,
            (None, Some(_)) => return Err(Error::at("read", &file)(std::io::ErrorKind::NotFound.into())),
            (None, None) => read_or_make_key(&file, LENGTH_MIN)?,
        };
        let key =
            UnboundKey::new(&CHACHA20_POLY1305, ring::digest::digest(&ring::digest::SHA256, text.as_bytes()).as_ref());
        let for_sealing =
            LessSafeKey::new(key.map_err(|_| Error::Invalid(format!("{} gives no key", file.display())))?);
        Ok(Self { file, for_sealing, for_digests: derived("digests", &text), for_members: derived("members", &text) })
    }

    /// For digests that coordinators with other keys must come to as well.
    pub fn key_digests_with(&mut self, file: &Path) -> Result<()> {
        read_or_make_key(file, LENGTH_MIN).map(|text| self.for_digests = derived("digests", &text))
    }

    /// It tells two keys apart, and gives neither away.
    pub fn fingerprint(&self) -> String {
        hex::encode(hmac::sign(&self.for_members, b"fingerprint"))
    }

    pub fn opens(&self, secret: &StoredSecret) -> bool {
        self.unseal(&secret.namespace, &secret.name, &secret.sealed).is_some()
    }

    pub(super) fn seal(&self, namespace: &str, name: &str, value: &str) -> Result<Vec<u8>> {
        let nonce = random::<NONCE_LEN>()?;
        let mut sealed = value.as_bytes().to_vec();
        self.for_sealing
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), place(namespace, name), &mut sealed)
            .map_err(|_| Error::Invalid(format!("the secret {name} cannot be encrypted")))?;
        Ok([&nonce[..], &sealed].concat())
    }

    pub(super) fn unseal(&self, namespace: &str, name: &str, sealed: &[u8]) -> Option<String> {
        let (nonce, rest) = sealed.split_first_chunk()?;
        let mut rest = rest.to_vec();
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let value = self.for_sealing.open_in_place(nonce, place(namespace, name), &mut rest).ok()?;
        String::from_utf8(value.to_vec()).ok()
    }
}

/// Makes the folder, and [`SECRETS_KEY_FILE`] in it unless that is there.
pub fn make_secrets_key(folder: &Path) -> Result<()> {
    crate::folders::create_private(folder)?;
    SecretsKey::open(folder, None).map(drop)
}
