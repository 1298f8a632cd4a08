//! Only the SHA-256 of a token is kept. A token is too long to guess, so a slow hash would add nothing.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use droveway_proto::digest_of;
use droveway_proto::v1::{CreateTokenRequest, CreateTokenResponse, ReinstateTokensRequest, Role, Token};
use tokio_util::sync::CancellationToken;

use super::caller::{Caller, Known};
use super::key_files::random;
use crate::namespace::{Namespace, check_name};
use crate::store::{Act, Commit, Mutation, Storage, Store, StoredToken};
use crate::trace_context::TraceContext;
use crate::{Error, Result, lock, now_ms};

/// The headers by which a call is let in, over gRPC or HTTP. One that is missing is `None`.
#[derive(Clone, Copy)]
pub struct Credentials<'a> {
    pub authorization: Option<&'a [u8]>,
    pub namespace: Option<&'a [u8]>,
    pub traceparent: Option<&'a [u8]>,
}

impl Credentials<'_> {
    pub fn token_hash(&self) -> Result<String> {
        let text =
            self.authorization.and_then(|header| header.strip_prefix(b"Bearer ")).filter(|text| !text.is_empty());
        text.map(hash_of).ok_or_else(|| Error::Unauthenticated("the call carries no token".to_owned()))
    }
}

#[derive(Default)]
pub struct Tokens {
    by_hash: Mutex<HashMap<String, Arc<Known>>>,
    /// Held from looking a name up to the commit, and while they are loaded.
    changing: tokio::sync::Mutex<()>,
    stopping: CancellationToken,
}

pub(super) fn hash_of(text: &[u8]) -> String {
    digest_of(text).digest
}

pub(super) fn new_text() -> Result<String> {
    Ok(format!("dw_{}", hex::encode(random::<24>()?)))
}

pub(super) fn is_live(token: &Token) -> bool {
    token.revoked_at_ms == 0 && !(1..=now_ms()).contains(&token.expires_at_ms)
}

impl Tokens {
    /// Takes on what the store has, which another coordinator may have changed.
    pub async fn load(&self, storage: &dyn Storage) -> Result<()> {
        let _alone = self.changing.lock().await;
        let stored: HashMap<_, _> = storage.tokens().await?.into_iter().map(|it| (it.hash, it.token)).collect();
        let mut by_hash = lock(&self.by_hash);
        for (_, changed) in by_hash.extract_if(|hash, known| stored.get(hash) != Some(&known.token)) {
            changed.lapsed.cancel();
        }
        for (hash, token) in stored {
            by_hash.entry(hash).or_insert_with(|| self.known(token));
        }
        Ok(())
    }

    /// Ends every stream, and refuses every later call.
    pub fn close(&self) {
        self.stopping.cancel();
    }

    pub fn authenticate(&self, credentials: Credentials) -> Result<Caller> {
        self.holder_of(&credentials.token_hash()?, credentials)
    }

    /// For a token that was shown to this coordinator, or to another that vouches for it.
    pub fn holder_of(&self, hash: &str, credentials: Credentials) -> Result<Caller> {
        let known = lock(&self.by_hash).get(hash).cloned();
        let known =
            known.ok_or_else(|| Error::Unauthenticated("the coordinator does not know this token".to_owned()))?;
        let namespace = credentials.namespace.map(String::from_utf8_lossy);
        let mut caller = Caller::new(known, namespace.as_deref())?;
        caller.trace = credentials.traceparent.and_then(|header| TraceContext::parse(str::from_utf8(header).ok()?));
        Ok(caller)
    }

    pub async fn create(
        &self,
        store: &Store,
        caller: &Caller,
        request: CreateTokenRequest,
    ) -> Result<CreateTokenResponse> {
        let CreateTokenRequest { name, mut roles, all_namespaces, ttl_ms } = request;
        check_name("a token", &name)?;
        roles.sort_unstable();
        roles.dedup();
        if roles.is_empty() || roles.iter().any(|role| Role::try_from(*role).unwrap_or_default() == Role::Unspecified) {
            return Err(Error::Invalid(
                "a token needs one or more of the roles admin, submit, approve, read and worker".to_owned(),
            ));
        }
        let is_a_workers = roles.contains(&Role::Worker.into());
        if is_a_workers && roles.len() > 1 {
            return Err(Error::Invalid("a token with the role worker can have no other".to_owned()));
        }
        let namespace = if all_namespaces || is_a_workers { String::new() } else { caller.namespace.to_string() };
        if namespace.is_empty() && !caller.is_of_the_cluster() {
            return Err(Error::Denied(format!(
                "a token of the namespace {} cannot create one for the whole cluster, as a worker's is",
                caller.namespace
            )));
        }
        // Its file, with a text that was revoked, would take its place again at the next start.
        if namespace.is_empty() && [Role::Admin, Role::Worker].iter().any(|role| role.name() == name) {
            return Err(Error::Invalid(format!("the token {name} is set by the file {name}.token; take another name")));
        }

        let _alone = self.changing.lock().await;
        // Within what one audit record shows, a name must mean one token.
        let shares_a_record = |other: &str| other == namespace || other.is_empty() || namespace.is_empty();
        let namesakes = self.find(|other| other.name == name && shares_a_record(&other.namespace));
        if namesakes.iter().any(|other| is_live(&other.token)) {
            return Err(Error::Conflict(format!("there is a token named {name}; revoke it, or take another name")));
        }
        let text = new_text()?;
        let now = now_ms();
        let expires_at_ms = if ttl_ms == 0 { 0 } else { now.saturating_add(ttl_ms) };
        let token = Token { name, roles, namespace, created_at_ms: now, expires_at_ms, ..Token::default() };
        let old = namesakes.into_iter().find(|other| other.token.namespace == token.namespace);
        let new = StoredToken { token: token.clone(), hash: hash_of(text.as_bytes()) };
        self.replace(store, vec![(old, new)], noted(caller, "token.create", &token)).await?;
        Ok(CreateTokenResponse { token: Some(token), text })
    }

    pub fn list(&self, caller: &Caller) -> Vec<Token> {
        self.find(|token| is_managed_by(caller, token)).into_iter().map(|stored| stored.token).collect()
    }

    pub async fn revoke(&self, store: &Store, caller: &Caller, name: &str) -> Result<Token> {
        let _alone = self.changing.lock().await;
        let named = self.find(|token| token.name == name && is_managed_by(caller, token));
        let old = named.into_iter().max_by_key(|stored| is_live(&stored.token));
        let old = old.ok_or_else(|| {
            Error::NotFound(format!("there is no token {name:?} in the namespace {}", caller.namespace))
        })?;
        if old.token.revoked_at_ms > 0 {
            return Ok(old.token);
        }
        let token = Token { revoked_at_ms: now_ms(), ..old.token.clone() };
        let new = StoredToken { token: token.clone(), hash: old.hash.clone() };
        self.replace(store, vec![(Some(old), new)], noted(caller, "token.revoke", &token)).await.map(|()| token)
    }

    pub async fn reinstate(
        &self,
        store: &Store,
        caller: &Caller,
        request: ReinstateTokensRequest,
    ) -> Result<Vec<Token>> {
        let _alone = self.changing.lock().await;
        let is_wanted = |token: &Token| match request.all {
            true => caller.is_of_the_cluster() || is_managed_by(caller, token),
            false => request.names.contains(&token.name) && is_managed_by(caller, token),
        };
        let suspended = self.find(|token| token.suspended && is_live(token) && is_wanted(token));
        if let Some(name) = request.names.iter().find(|name| suspended.iter().all(|old| old.token.name != **name)) {
            return Err(Error::NotFound(format!("the namespace {} has no suspended token {name:?}", caller.namespace)));
        }
        let mut commit = Commit::default();
        let mut changes = Vec::new();
        for old in suspended {
            let new = StoredToken { token: Token { suspended: false, ..old.token.clone() }, hash: old.hash.clone() };
            commit.note(Some(act(caller, "token.reinstate", &new.token)));
            changes.push((Some(old), new));
        }
        let tokens = changes.iter().map(|(_, new)| new.token.clone()).collect();
        self.replace(store, changes, commit).await.map(|()| tokens)
    }

    fn find(&self, is_wanted: impl Fn(&Token) -> bool) -> Vec<StoredToken> {
        let by_hash = lock(&self.by_hash);
        let wanted = by_hash.iter().filter(|(_, known)| is_wanted(&known.token));
        let mut found: Vec<_> =
            wanted.map(|(hash, known)| StoredToken { token: known.token.clone(), hash: hash.clone() }).collect();
        found.sort_by_cached_key(|stored| (stored.token.namespace.clone(), stored.token.name.clone()));
        found
    }

    async fn replace(
        &self,
        store: &Store,
        changes: Vec<(Option<StoredToken>, StoredToken)>,
        mut commit: Commit,
    ) -> Result<()> {
        for (_, new) in &changes {
            commit.add(Mutation::PutToken(new.clone()));
        }
        store.commit_and_wait(commit).await?;
        changes.into_iter().for_each(|(old, new)| self.remember(old, new));
        Ok(())
    }

    fn remember(&self, old: Option<StoredToken>, StoredToken { token, hash }: StoredToken) {
        let mut by_hash = lock(&self.by_hash);
        old.and_then(|old| by_hash.remove(&old.hash)).inspect(|old| old.lapsed.cancel());
        by_hash.insert(hash, self.known(token));
    }

    fn known(&self, token: Token) -> Arc<Known> {
        let lapsed = self.stopping.child_token();
        if token.revoked_at_ms > 0 {
            lapsed.cancel();
        }
        Arc::new(Known { token, lapsed, stopping: self.stopping.clone() })
    }
}

fn is_managed_by(caller: &Caller, token: &Token) -> bool {
    token.namespace == *caller.namespace || (token.namespace.is_empty() && caller.is_of_the_cluster())
}

fn noted(caller: &Caller, action: &str, token: &Token) -> Commit {
    Commit::noting(act(caller, action, token))
}

fn act(caller: &Caller, action: &str, token: &Token) -> Act {
    match token.namespace.as_str() {
        "" => caller.act_on_the_cluster(action, &token.name),
        own => Act { namespace: Namespace::stored(own), ..caller.act(action, Vec::new(), &token.name) },
    }
}
