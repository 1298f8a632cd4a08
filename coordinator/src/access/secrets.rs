//! Secrets are sealed in the store and in memory, and are opened only for a grant, or to be masked.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use droveway_proto::v1::Secret;
use droveway_workflow::{Node, Workflow};

use super::caller::Caller;
use super::secrets_key::SecretsKey;
use crate::namespace::Namespace;
use crate::store::{Commit, Mutation, Storage, Store, StoredSecret};
use crate::{Error, Result, lock, now_ms};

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

pub struct Secrets {
    key: SecretsKey,
    /// Those of the namespaces that are loaded, by name.
    kept: Mutex<HashMap<Namespace, BTreeMap<String, StoredSecret>>>,
    /// Held from looking a name up to the commit.
    changing: tokio::sync::Mutex<()>,
}

fn describe(stored: &StoredSecret) -> Secret {
    Secret { name: stored.name.clone(), set_at_ms: stored.set_at_ms }
}

impl Secrets {
    pub fn new(key: SecretsKey) -> Self {
        Self { key, kept: Mutex::default(), changing: Default::default() }
    }

    pub async fn load(&self, storage: &dyn Storage, namespace: &Namespace) -> Result<()> {
        let stored = storage.secrets(namespace).await?;
        let count = stored.iter().filter(|secret| !self.key.opens(secret)).count();
        if count > 0 {
            tracing::error!(
                count,
                %namespace,
                "secrets were encrypted under another key than {}: put that key back, or set them again",
                self.key.file.display()
            );
        }
        let by_name = stored.into_iter().map(|secret| (secret.name.clone(), secret)).collect();
        lock(&self.kept).insert(namespace.clone(), by_name);
        Ok(())
    }

    pub fn unload(&self, namespace: &Namespace) {
        lock(&self.kept).remove(namespace);
    }

    /// A call that is under way as its namespace moves must not be told that a secret is missing.
    fn with_kept<T>(
        &self,
        namespace: &Namespace,
        read: impl FnOnce(&mut BTreeMap<String, StoredSecret>) -> T,
    ) -> Result<T> {
        lock(&self.kept).get_mut(namespace).map(read).ok_or_else(|| Error::NotOwner(namespace.to_string()))
    }

    /// Of their present values. It is keyed, so a value cannot be guessed from it.
    pub fn digest(&self, TaskSecrets { namespace, names, own }: &TaskSecrets) -> String {
        let mut digest = ring::hmac::Context::with_key(&self.key.for_digests);
        for name in names {
            // Neither can hold a NUL.
            digest.update(format!("{name}\0{}\0", self.value(namespace, name, own).unwrap_or_default()).as_bytes());
        }
        hex::encode(digest.sign())
    }

    /// The name of a secret that two runs were not given alike.
    pub fn first_difference(&self, namespace: &Namespace, [one, other]: [&Sealed; 2]) -> Option<String> {
        let value = |own: &Sealed, name: &str| self.key.unseal(namespace, name, own.get(name)?);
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
        self.key.seal(namespace, name, value)
    }

    fn value(&self, namespace: &Namespace, name: &str, own: &Sealed) -> Result<String> {
        let sealed = match own.get(name) {
            Some(sealed) => Some(sealed.clone()),
            None => self.with_kept(namespace, |kept| kept.get(name).map(|stored| stored.sealed.clone()))?,
        };
        let sealed = sealed.ok_or_else(|| {
            Error::Invalid(format!(
                "the workflow needs the secret {name}, which the namespace {namespace} lacks: give it with --secret {name}, or store it with `droveway secret set {name}`"
            ))
        })?;
        self.key.unseal(namespace, name, &sealed).ok_or_else(|| {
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

    pub fn list(&self, namespace: &Namespace) -> Result<Vec<Secret>> {
        self.with_kept(namespace, |kept| kept.values().map(describe).collect())
    }

    pub async fn set(&self, store: &Store, caller: &Caller, name: &str, value: &str) -> Result<Secret> {
        let sealed = self.seal(&caller.namespace, name, value)?;
        let new = StoredSecret {
            namespace: caller.namespace.to_string(),
            name: name.to_owned(),
            sealed,
            set_at_ms: now_ms(),
        };
        self.replace(store, caller, name, Some(new)).await
    }

    pub async fn delete(&self, store: &Store, caller: &Caller, name: &str) -> Result<Secret> {
        self.replace(store, caller, name, None).await
    }

    async fn replace(&self, store: &Store, caller: &Caller, name: &str, new: Option<StoredSecret>) -> Result<Secret> {
        let _alone = self.changing.lock().await;
        let old = self.with_kept(&caller.namespace, |kept| kept.get(name).cloned())?;
        let unknown = || Error::NotFound(format!("there is no secret {name:?} in the namespace {}", caller.namespace));
        let secret = new.as_ref().or(old.as_ref()).map(describe).ok_or_else(unknown)?;
        let mut commit =
            Commit::noting(caller.act(if new.is_some() { "secret.set" } else { "secret.delete" }, Vec::new(), name));
        commit.add(match &new {
            Some(new) => Mutation::PutSecret(new.clone()),
            None => Mutation::RemoveSecret { namespace: caller.namespace.to_string(), name: name.to_owned() },
        });
        store.commit_and_wait(commit).await?;
        // If the namespace has moved since, its next owner has read this from the store.
        let _ = self.with_kept(&caller.namespace, |kept| match new {
            Some(new) => kept.insert(name.to_owned(), new),
            None => kept.remove(name),
        });
        Ok(secret)
    }
}
