//! Secrets are sealed with ChaCha20-Poly1305, in the store and in memory, and are opened for a grant alone.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use droveway_proto::v1::Secret;
use droveway_workflow::{Node, Workflow};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hmac;

use super::caller::Caller;
use super::key_files::{random, read_or_make_key, read_private};
use crate::namespace::Namespace;
use crate::store::{Commit, Mutation, Store, StoredSecret};
use crate::{Error, Result, lock, now_ms};

pub const SECRETS_KEY_FILE: &str = "secrets.key";
const KEY_LENGTH_MIN: usize = 32;
/// A secret becomes a variable, and Linux allows 128 KiB for one.
const VALUE_BYTES_MAX: usize = 64 << 10;

/// By name.
pub type Sealed = BTreeMap<String, Vec<u8>>;

/// The secrets of one task.
pub struct TaskSecrets {
    pub namespace: Namespace,
    pub names: Vec<String>,
    /// The run's own, which go before those of the namespace.
    pub own: Arc<Sealed>,
}

impl TaskSecrets {
    pub fn of(node: &Node, namespace: &Namespace, own: &Arc<Sealed>) -> Self {
        let names = node.secrets().into_iter().map(str::to_owned).collect();
        Self { namespace: namespace.clone(), names, own: Arc::clone(own) }
    }
}

/// Apart from the key that seals, though both come from one text.
fn digest_key(text: &str) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, format!("digests {text}").as_bytes())
}

pub struct Secrets {
    store: Store,
    key: LessSafeKey,
    key_file: PathBuf,
    digest_key: hmac::Key,
    /// Those of the namespaces that are loaded.
    kept: Mutex<BTreeMap<(Namespace, String), StoredSecret>>,
    /// Held from looking a name up to the commit.
    changing: tokio::sync::Mutex<()>,
}

/// A sealed value opens only under the namespace and name that it was sealed for.
fn place(namespace: &Namespace, name: &str) -> Aad<String> {
    Aad::from(format!("{namespace}/{name}"))
}

fn describe(stored: &StoredSecret) -> Secret {
    Secret { name: stored.name.clone(), set_at_ms: stored.set_at_ms }
}

impl Secrets {
    /// With no `key_file`, the key is in `data`, and is made if it is not there.
    pub fn open(store: Store, data: &Path, key_file: Option<&Path>) -> Result<Self> {
        let path = key_file.map_or_else(|| data.join(SECRETS_KEY_FILE), Path::to_owned);
        let text = match (read_private(&path, KEY_LENGTH_MIN)?, key_file) {
            (Some(text), _) => text,
            (None, Some(_)) => return Err(Error::at("read", &path)(std::io::ErrorKind::NotFound.into())),
            (None, None) => read_or_make_key(&path, KEY_LENGTH_MIN)?,
        };
        let key =
            UnboundKey::new(&CHACHA20_POLY1305, ring::digest::digest(&ring::digest::SHA256, text.as_bytes()).as_ref());
        let key = LessSafeKey::new(key.map_err(|_| Error::Invalid(format!("{} gives no key", path.display())))?);
        Ok(Self {
            store,
            key,
            key_file: path,
            digest_key: digest_key(&text),
            kept: Mutex::default(),
            changing: Default::default(),
        })
    }

    pub async fn load(&self, namespace: &Namespace) -> Result<()> {
        let stored = self.store.read().secrets(namespace).await?;
        let is_unreadable = |secret: &&StoredSecret| self.unseal(namespace, &secret.name, &secret.sealed).is_none();
        let count = stored.iter().filter(is_unreadable).count();
        if count > 0 {
            tracing::error!(
                count,
                %namespace,
                "secrets were encrypted under another key than {}: put that key back, or set them again",
                self.key_file.display()
            );
        }
        lock(&self.kept).extend(stored.into_iter().map(|secret| ((namespace.clone(), secret.name.clone()), secret)));
        Ok(())
    }

    pub fn unload(&self, namespace: &Namespace) {
        lock(&self.kept).retain(|(own, _), _| own != namespace);
    }

    /// For digests that other coordinators must come to as well.
    pub fn key_digests_with(&mut self, file: &Path) -> Result<()> {
        read_or_make_key(file, KEY_LENGTH_MIN).map(|text| self.digest_key = digest_key(&text))
    }

    /// Of their present values. It is keyed, so a value cannot be guessed from it.
    pub fn digest(&self, TaskSecrets { namespace, names, own }: &TaskSecrets) -> String {
        let mut digest = hmac::Context::with_key(&self.digest_key);
        for name in names {
            // Neither can hold a NUL.
            digest.update(format!("{name}\0{}\0", self.value(namespace, name, own).unwrap_or_default()).as_bytes());
        }
        hex::encode(digest.sign())
    }

    /// The name of a secret that two runs were not given alike.
    pub fn first_difference(&self, namespace: &Namespace, [one, other]: [&Sealed; 2]) -> Option<String> {
        let value = |own: &Sealed, name: &str| self.unseal(namespace, name, own.get(name)?);
        one.keys().chain(other.keys()).find(|name| value(one, name) != value(other, name)).cloned()
    }

    pub fn seal(&self, namespace: &Namespace, name: &str, value: &str) -> Result<Vec<u8>> {
        if !Workflow::is_secret_name(name) {
            return Err(Error::Invalid("a secret's name has 1 to 128 ASCII letters, digits and `_`".to_owned()));
        }
        if value.len() > VALUE_BYTES_MAX {
            return Err(Error::too_large(&format!("the secret {name}"), value.len() as u64, VALUE_BYTES_MAX as u64));
        }
        if value.is_empty() || value.contains('\0') {
            return Err(Error::Invalid(format!("the secret {name} is empty, or holds a NUL character")));
        }
        let nonce = random::<NONCE_LEN>()?;
        let mut sealed = value.as_bytes().to_vec();
        self.key
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), place(namespace, name), &mut sealed)
            .map_err(|_| Error::Invalid(format!("the secret {name} cannot be encrypted")))?;
        Ok([&nonce[..], &sealed].concat())
    }

    fn unseal(&self, namespace: &Namespace, name: &str, sealed: &[u8]) -> Option<String> {
        let (nonce, rest) = sealed.split_first_chunk()?;
        let mut rest = rest.to_vec();
        let value =
            self.key.open_in_place(Nonce::assume_unique_for_key(*nonce), place(namespace, name), &mut rest).ok()?;
        String::from_utf8(value.to_vec()).ok()
    }

    fn value(&self, namespace: &Namespace, name: &str, own: &Sealed) -> Result<String> {
        let kept = || lock(&self.kept).get(&(namespace.clone(), name.to_owned())).map(|stored| stored.sealed.clone());
        let sealed = own.get(name).cloned().or_else(kept).ok_or_else(|| {
            Error::Invalid(format!(
                "the workflow needs the secret {name}, which the namespace {namespace} lacks: give it with --secret {name}, or store it with `droveway secret set {name}`"
            ))
        })?;
        self.unseal(namespace, name, &sealed).ok_or_else(|| {
            Error::Invalid(format!("the secret {name} was encrypted under another key than the coordinator has: put that key back, or set the secret again"))
        })
    }

    pub fn check(&self, namespace: &Namespace, names: &[String], own: &Sealed) -> Result<()> {
        names.iter().try_for_each(|name| self.value(namespace, name, own).map(drop))
    }

    /// One that cannot be had is left out, and the worker fails the task for it.
    pub fn reveal(&self, TaskSecrets { namespace, names, own }: TaskSecrets) -> BTreeMap<String, String> {
        names
            .into_iter()
            .filter_map(|name| self.value(&namespace, &name, &own).ok().map(|value| (name, value)))
            .collect()
    }

    pub fn list(&self, namespace: &Namespace) -> Vec<Secret> {
        let kept = lock(&self.kept);
        let own = kept.range((namespace.clone(), String::new())..).take_while(|((other, _), _)| other == namespace);
        own.map(|(_, stored)| describe(stored)).collect()
    }

    pub async fn set(&self, caller: &Caller, name: &str, value: &str) -> Result<Secret> {
        let sealed = self.seal(&caller.namespace, name, value)?;
        let new = StoredSecret {
            namespace: caller.namespace.to_string(),
            name: name.to_owned(),
            sealed,
            set_at_ms: now_ms(),
        };
        self.replace(caller, name, Some(new)).await
    }

    pub async fn delete(&self, caller: &Caller, name: &str) -> Result<Secret> {
        self.replace(caller, name, None).await
    }

    async fn replace(&self, caller: &Caller, name: &str, new: Option<StoredSecret>) -> Result<Secret> {
        let _alone = self.changing.lock().await;
        let key = (caller.namespace.clone(), name.to_owned());
        let old = lock(&self.kept).get(&key).cloned();
        let unknown = || Error::NotFound(format!("there is no secret {name:?} in the namespace {}", caller.namespace));
        let secret = new.as_ref().or(old.as_ref()).map(describe).ok_or_else(unknown)?;
        let mut commit =
            Commit::noting(caller.act(if new.is_some() { "secret.set" } else { "secret.delete" }, Vec::new(), name));
        commit.add(match &new {
            Some(new) => Mutation::PutSecret(new.clone()),
            None => Mutation::RemoveSecret { namespace: caller.namespace.to_string(), name: name.to_owned() },
        });
        self.store.commit_and_wait(commit).await?;
        match new {
            Some(new) => lock(&self.kept).insert(key, new),
            None => lock(&self.kept).remove(&key),
        };
        Ok(secret)
    }
}
