//! Commands about secrets, tokens and the audit record.

use std::io::{IsTerminal, Read};

use droveway_proto::v1::{
    AuditEntry, CreateTokenRequest, ListAuditRequest, ReinstateTokensRequest, Role, Secret, Token,
};
use futures_util::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

use super::remote::server;
use crate::args::{Global, SecretCommand, TokenCommand};
use crate::output::{local_time, now_ms, plain, print, print_list, tell, utc_time};
use crate::{Error, Result};

/// More than the coordinator takes, so that it names the limit.
const SECRET_BYTES_READ: u64 = 1 << 20;

fn read_secret(name: &str) -> std::io::Result<String> {
    if std::io::stdin().is_terminal() {
        let terminal = console::Term::stderr();
        return terminal.write_str(&format!("The value of {name}: ")).and_then(|()| terminal.read_secure_line());
    }
    let text = std::io::read_to_string(std::io::stdin().take(SECRET_BYTES_READ))?;
    Ok(text.strip_suffix("\r\n").or_else(|| text.strip_suffix('\n')).unwrap_or(&text).to_owned())
}

pub async fn secret(global: &Global, command: SecretCommand) -> Result<()> {
    let client = server(global)?;
    match command {
        SecretCommand::Set { name } => {
            let value = read_secret(&name)
                .map_err(|cause| Error::input(format!("cannot read the secret from stdin: {cause}")))?;
            client.set_secret(&name, &value).await?;
            tell!("set the secret {name}");
        }
        SecretCommand::Rm { name } => {
            client.delete_secret(&name).await?;
            tell!("removed the secret {name}");
        }
        SecretCommand::List => {
            let as_json = |secret: &Secret| json!({"name": secret.name, "set_at": utc_time(secret.set_at_ms)});
            let row = |secret: &Secret| vec![secret.name.clone(), local_time(secret.set_at_ms)];
            print_list(global.json, &client.list_secrets().await?, as_json, "NAME SET", row, "no secrets")?;
        }
    }
    Ok(())
}

fn state(token: &Token) -> &'static str {
    match (token.revoked_at_ms, token.expires_at_ms) {
        (1.., _) => "revoked",
        (0, at @ 1..) if at <= now_ms() => "expired",
        _ if token.suspended => "suspended",
        _ => "active",
    }
}

fn token_json(token: &Token) -> Value {
    json!({
        "name": token.name, "roles": token.roles().map(Role::name).collect::<Vec<_>>(),
        "namespace": Some(&token.namespace).filter(|name| !name.is_empty()), "state": state(token),
        "created_at": utc_time(token.created_at_ms), "expires_at": utc_time(token.expires_at_ms),
    })
}

pub async fn token(global: &Global, command: TokenCommand) -> Result<()> {
    let client = server(global)?;
    let tokens = match command {
        TokenCommand::Create { name, roles, all_namespaces, ttl } => {
            let roles = roles.iter().filter_map(|name| Role::from_str_name(&format!("ROLE_{}", name.to_uppercase())));
            let ttl_ms = ttl.map_or(0, |ttl| ttl.as_millis().clamp(1, 1 << 45) as u64);
            let request = CreateTokenRequest { name, roles: roles.map(Into::into).collect(), all_namespaces, ttl_ms };
            let created = client.create_token(request).await?;
            let mut described = token_json(&created.token.unwrap_or_default());
            described["token"] = created.text.as_str().into();
            return if global.json { print(described) } else { print(created.text) };
        }
        TokenCommand::Reinstate { names, all } => {
            client.reinstate_tokens(ReinstateTokensRequest { names, all }).await?
        }
        TokenCommand::List => client.list_tokens().await?,
        TokenCommand::Revoke { name } => vec![client.revoke_token(&name).await?],
    };
    let row = |token: &Token| {
        vec![
            token.name.clone(),
            token.roles().map(Role::name).collect::<Vec<_>>().join(","),
            if token.namespace.is_empty() { "(all)".to_owned() } else { token.namespace.clone() },
            state(token).to_owned(),
            local_time(token.created_at_ms),
            if token.expires_at_ms == 0 { "never".to_owned() } else { local_time(token.expires_at_ms) },
        ]
    };
    print_list(global.json, &tokens, token_json, "NAME ROLES NAMESPACE STATE CREATED EXPIRES", row, "no tokens")
}

pub async fn audit(global: &Global, id: Option<String>, limit: u32) -> Result<()> {
    let entries = server(global)?.audit(ListAuditRequest { run: id.unwrap_or_default() }).await?;
    let entries: Vec<_> = entries.take(limit as usize).try_collect().await?;
    let as_json = |AuditEntry { at_ms, actor, action, runs, subject }: &AuditEntry| json!({"at": utc_time(*at_ms), "actor": actor, "action": action, "runs": runs, "subject": subject});
    let row = |entry: &AuditEntry| {
        let runs = match &entry.runs[..] {
            [first, more @ ..] if !more.is_empty() => format!("{first} and {} more", more.len()),
            runs => runs.concat(),
        };
        vec![local_time(entry.at_ms), entry.actor.clone(), entry.action.clone(), runs, plain(&entry.subject)]
    };
    print_list(global.json, &entries, as_json, "TIME ACTOR ACTION RUN SUBJECT", row, "nothing is on record")
}
