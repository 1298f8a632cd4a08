//! Opens the store and the blobs, and makes sure that they, the key and the first tokens belong together.

use std::sync::Arc;
use std::time::{Duration, Instant};

use droveway_proto::v1::Role;

use crate::access::{SecretsKey, first_tokens, never_made};
use crate::content::blobs::BlobStore;
use crate::folders::STORE_FOLDER;
use crate::settings::{ClusterSettings, Settings};
use crate::store::postgres::{Applicant, Joining};
use crate::store::sled::Sled;
use crate::store::{Backend, Commit, Mutation, Sharing, Store};
use crate::{Error, Result};

const RETRY_PAUSE: Duration = Duration::from_millis(250);

const WARNING_INTERVAL: Duration = Duration::from_secs(30);

pub struct Opened {
    pub backend: Backend,
    pub store: Store,
    pub blobs: BlobStore,
    pub key: SecretsKey,
}

pub async fn open_alone(settings: &Settings, sharing: Sharing) -> Result<Opened> {
    let backend = Backend::Sled(Arc::new(Sled::open(&settings.data.join(STORE_FOLDER), &settings.store_tag)?));
    let store = Store::start(backend.storage(), sharing)?;
    let blobs = BlobStore::open(&settings.data, settings.blobs.as_deref())?;
    if sharing != Sharing::Embedded {
        blobs.claim(&store.identity().tag, store.read().newest_run().await?.is_some()).await?;
    }
    let key = SecretsKey::open(&settings.data, settings.secrets_key.as_deref())?;
    let tokens = first_tokens(&[Role::Admin, Role::Worker], &store.read().tokens().await?, &settings.data)?;
    store.commit_and_wait(Commit::of(tokens.into_iter().map(Mutation::PutToken))).await?;
    Ok(Opened { backend, store, blobs, key })
}

/// It waits for as long as the database is away.
pub async fn join(settings: &Settings, cluster: &ClusterSettings) -> Result<Opened> {
    let mut warn_at = Instant::now();
    loop {
        let cause = match join_once(settings, cluster).await {
            Err(Error::DatabaseAway(cause)) => cause,
            joined => return joined,
        };
        if Instant::now() >= warn_at {
            tracing::warn!("waiting for the database: {cause}");
            warn_at = Instant::now() + WARNING_INTERVAL;
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

async fn join_once(settings: &Settings, cluster: &ClusterSettings) -> Result<Opened> {
    let data = &settings.data;
    let key = SecretsKey::open(data, settings.secrets_key.as_deref())?;
    let blobs = BlobStore::open(data, settings.blobs.as_deref())?;
    let joining =
        Joining::begin(&cluster.database, data, &settings.store_tag, cluster.accepted_loss.as_deref()).await?;
    check_key(&joining, &key).await?;
    blobs.claim(&joining.tag, joining.has_blobs().await?).await?;
    let stored = joining.tokens().await?;
    let tokens = first_tokens(&never_made(&stored), &stored, data)?;
    let applicant = Applicant { address: &cluster.address, lease: settings.lease, key_fingerprint: &key.fingerprint() };
    let database = Arc::new(joining.finish(applicant, tokens).await?);
    let store = Store::start(database.clone(), Sharing::Member)?;
    Ok(Opened { blobs: blobs.shared_through(Arc::clone(&database)), backend: Backend::Postgres(database), store, key })
}

async fn check_key(joining: &Joining, key: &SecretsKey) -> Result<()> {
    let is_right = match &joining.key_fingerprint {
        Some(fingerprint) => *fingerprint == key.fingerprint(),
        // A backup has secrets, and no fingerprint.
        None => {
            let secrets = joining.secrets().await?;
            secrets.is_empty() || secrets.iter().any(|secret| key.opens(secret))
        }
    };
    if is_right {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "{} is not the secrets key of this database; give every coordinator the same --secrets-key",
        key.file.display()
    )))
}
