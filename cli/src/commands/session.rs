//! `session`: each call of the API as a command.

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use droveway_proto::Client;
use droveway_proto::v1::{self, AgentEvent, AnswerRequest, Session, Target, WatchSessionRequest, answer_request};
use droveway_workflow::conversation::Event;
use droveway_workflow::conversation::data::Image;
use futures_util::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

use super::artifacts::unpack_artifact;
use super::run::limits;
use crate::args::{EngineArgs, Global, NewSession, SessionCommand};
use crate::engine::Engine;
use crate::output::{local_time, plain, print, print_list, tell, utc_time};
use crate::submission::{WorkflowFile, read_text};
use crate::transcript::{self, Transcript};
use crate::{Error, Result, interruptible};

/// With no server, all sessions share the store of this key.
const LOCAL_STORE: &str = "\0sessions";
/// For what changes with no event, as when a run fails.
pub const LOOK_AGAIN: Duration = Duration::from_millis(250);

pub async fn with_sessions<T>(
    global: &Global,
    args: &EngineArgs,
    act: impl AsyncFnOnce(&Engine) -> Result<T>,
) -> Result<T> {
    let engine = Engine::for_new_runs(global, args, LOCAL_STORE).await?;
    let done = act(&engine).await;
    engine.close(done).await
}

pub async fn create(global: &Global, engine: &Engine, new: &NewSession, args: &EngineArgs) -> Result<String> {
    let limits = limits(global, args, new.workflow.as_deref()).await?;
    let nothing = tempfile::tempdir().map_err(Error::unavailable)?;
    let file = match &new.workflow {
        Some(path) => WorkflowFile::read(path, &limits)?,
        None => {
            let mut agent = json!({"model": new.model, "workspace": new.workspace.as_ref().map(|_| ".")});
            if new.recall {
                agent["recall"] = json!(true);
            }
            let text = json!({"nodes": {"agent": {"agent": agent, "image": new.image}}}).to_string();
            WorkflowFile::parse(
                text,
                "agent".to_owned(),
                new.workspace.as_ref().map_or(nothing.path().into(), Into::into),
                &limits,
            )?
        }
    };
    let inputs = file.checked_inputs(&new.given, &limits)?;
    let secrets = file.secrets(&new.given)?;
    let submission = v1::Submission { secrets, ..file.submission(engine, &new.given, &limits, &args.platform).await? };
    let inputs = Some(v1::Value::json(inputs.to_string()));
    let ttl_ms = (new.ttl.as_millis() as u64).max(1);
    let id = engine
        .client
        .create_session(v1::CreateSessionRequest { submission: Some(submission), inputs, ttl_ms })
        .await?
        .id;
    // Its first task checks the settings. On a cluster that may have to wait for a worker.
    for _ in 0..if engine.is_remote() { 100 } else { 3000 } {
        let run = engine.client.get(&id).await?;
        if let Some(error) = run.error {
            return engine.client.delete_session(&id).await.map_err(Error::from).and(Err(Error::input(error.message)));
        }
        if run.nodes.iter().any(|node| node.status() == v1::Status::Waiting)
            || engine.client.conversation(&of(&id)).await?.last_id > 0
        {
            break;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(id)
}

/// The content of a file that a model can be shown.
pub fn read_image(path: &Path) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    let read =
        std::fs::File::open(path).and_then(|file| file.take(Image::BYTES_MAX as u64 + 1).read_to_end(&mut content));
    match read.map_err(|cause| Error::input(format!("cannot read {}: {cause}", path.display())))? {
        size if size > Image::BYTES_MAX => {
            Err(Error::input(format!("{} is over {} bytes, the limit for an image", path.display(), Image::BYTES_MAX)))
        }
        _ => Image::new(&content).map(|_| content).map_err(|cause| Error::input(format!("{} {cause}", path.display()))),
    }
}

pub fn of(id: &str) -> Target {
    Target { id: id.to_owned(), path: String::new() }
}

pub fn events(
    client: &Client,
    target: &Target,
    after: u64,
    follow: bool,
) -> futures_util::stream::BoxStream<'static, Result<(AgentEvent, Value)>> {
    let events = client.watch_agent(WatchSessionRequest { target: Some(target.clone()), after, replay_only: !follow });
    let client = client.clone();
    let with_data = move |event: AgentEvent| {
        let client = client.clone();
        async move { client.json(event.data.as_ref()).await.map(|data| (event, data)) }
    };
    events.and_then(with_data).map_err(Error::from).boxed()
}

async fn watch(
    global: &Global,
    client: &Client,
    target: &Target,
    after: &mut u64,
    follow: bool,
    transcript: &mut Transcript,
) -> Result<()> {
    let mut events = events(client, target, *after, follow);
    while let Some((AgentEvent { id, name, at_ms, .. }, data)) = events.try_next().await? {
        *after = id;
        if global.json {
            print(json!({"id": id, "name": name, "time": utc_time(at_ms), "data": data}))
        } else {
            transcript.show(&Event::read(&name, data))
        }?;
    }
    Ok(())
}

/// Whether the agent waits for a person, or has ended.
pub async fn is_at_rest(client: &Client, target: &Target) -> Result<bool> {
    let run = client.get(&target.id).await?;
    let mut tasks = run.nodes.iter().chain(&run.nested);
    if let Some(error) = run.error.as_ref() {
        tell!("the run has failed: {}", plain(&error.message));
    }
    Ok(run.status().has_ended() || !tasks.any(|node| matches!(node.status(), v1::Status::Queued | v1::Status::Running)))
}

async fn until_at_rest(global: &Global, client: &Client, target: &Target, mut after: u64) -> Result<()> {
    let mut transcript = Transcript::default();
    let mut is_last = false;
    while !is_last {
        tokio::time::sleep(LOOK_AGAIN / 5).await;
        is_last = is_at_rest(client, target).await?;
        watch(global, client, target, &mut after, false, &mut transcript).await?;
    }
    if client.conversation(target).await?.state == "error" { Err(Error::Failed) } else { Ok(()) }
}

pub async fn save_files(client: &Client, target: &Target, to: &Path) -> Result<()> {
    let last = |archive, (event, data): (AgentEvent, Value)| async move {
        Ok(match Event::read(&event.name, data) {
            Event::SessionEnd(end) => end.archive,
            _ => archive,
        })
    };
    match events(client, target, 0, false).try_fold(None, last).await?.as_deref() {
        None | Some("") => Err(Error::input("no turn has ended with a file in the workspace")),
        Some(archive) => unpack_artifact(client, archive, to).await.and_then(|()| print(to.display())),
    }
}

pub async fn session(global: &Global, command: SessionCommand, args: &EngineArgs) -> Result<()> {
    use SessionCommand::*;
    let target = match &command {
        Create(new) => {
            let id = with_sessions(global, args, async |engine| interruptible(create(global, engine, new, args)).await)
                .await?;
            return if global.json { print(json!({"id": id})) } else { print(id) };
        }
        List { query, all, most } => {
            let request =
                v1::ListSessionsRequest { query: query.clone().unwrap_or_default(), all_owners: *all, limit: *most };
            return list(
                global,
                &with_sessions(global, args, async |engine| Ok(engine.client.list_sessions(request).await?)).await?,
            );
        }
        Delete { id } | Fork { id } => of(id),
        Get(target)
        | Send { target, .. }
        | Watch { target, .. }
        | Answer { target, .. }
        | Queue { target, .. }
        | Stop { target, .. }
        | Files { target, .. } => Target { id: target.id.clone(), path: target.node.clone() },
    };
    let works = matches!(
        command,
        Send { .. } | Answer { .. } | Stop { .. } | Delete { .. } | Fork { .. } | Watch { follow: true, .. }
    );
    let embedded = if works { crate::engine::Embedded::working(args) } else { crate::engine::Embedded::LOOK };
    Engine::with_run(global, &target.id, &embedded, async |engine| {
        interruptible(act(global, engine, &target, &command)).await
    })
    .await
}

async fn act(
    global: &Global,
    engine @ Engine { client, .. }: &Engine,
    target: &Target,
    command: &SessionCommand,
) -> Result<()> {
    let own = Some(target.clone());
    let before = client.conversation(target).await?;
    match command {
        SessionCommand::Get(_) => return get(global, client, before).await,
        SessionCommand::Delete { id } => return Ok(client.delete_session(id).await?),
        SessionCommand::Fork { id } => {
            let id = client.fork_session(id).await?.id;
            return if global.json { print(json!({"id": id})) } else { print(id) };
        }
        SessionCommand::Files { to, .. } => return save_files(client, target, to).await,
        SessionCommand::Watch { after, follow, .. } => {
            return watch(global, client, target, &mut after.clone(), *follow, &mut Transcript::default()).await;
        }
        SessionCommand::Queue { edit, remove, order, .. } => {
            let (id, text) = edit.clone().unwrap_or((remove.clone().unwrap_or_default(), String::new()));
            return Ok(client
                .change_queue(v1::ChangeQueueRequest { target: own, id, text, order: order.clone() })
                .await?);
        }
        SessionCommand::Send { text, mode, model, images, .. } => {
            let text = if text == "-" { read_text(text.as_ref(), u64::MAX)? } else { text.clone() };
            let [mode, model] = [mode, model].map(|given| given.clone().unwrap_or_default());
            let images = images.iter().map(|path| read_image(path).map(Into::into)).collect::<Result<_>>()?;
            client.send(v1::SendRequest { target: own, text, mode, model, images }).await?;
        }
        SessionCommand::Stop { flush, .. } => client.stop_agent(v1::StopRequest { target: own, flush: *flush }).await?,
        SessionCommand::Answer { approve, reject, choose, text, request, .. } => {
            let item = |id: &String| answer_request::Item { item_id: id.clone(), approve: true, reason: String::new() };
            let answer = AnswerRequest {
                target: own,
                approval_id: request.clone().unwrap_or_default(),
                approve: approve.as_ref().is_some_and(Vec::is_empty),
                reason: reject.clone().unwrap_or_default(),
                items: approve.iter().flatten().map(item).collect(),
                answers: choose.clone(),
                free_text: text.clone().unwrap_or_default(),
            };
            client.answer_agent(answer).await?;
        }
        SessionCommand::Create(_) | SessionCommand::List { .. } => {}
    }
    let waits = engine.is_in_this_process() || matches!(command, SessionCommand::Send { wait: true, .. });
    if waits { until_at_rest(global, client, target, before.last_id).await } else { Ok(()) }
}

async fn get(global: &Global, client: &Client, conversation: v1::Conversation) -> Result<()> {
    let v1::Conversation { state, queue, request, last_id } = conversation;
    let name = request.as_ref().map(|request| &request.name);
    let data = client.json(request.as_ref().and_then(|request| request.data.as_ref())).await?;
    if global.json {
        let queue: Value = queue
            .iter()
            .map(|queued| json!({"id": queued.id, "text": queued.text, "notice": queued.is_notice}))
            .collect();
        return print(
            json!({"state": state, "last_id": last_id, "queue": queue, "request": name.map(|name| json!({"name": name, "data": data}))}),
        );
    }
    let queue = queue.iter().map(|queued| format!("{}  {}", queued.id, plain(&queued.text)));
    let request = match name.map(|name| Event::read(name, data)) {
        Some(Event::Request(request)) => Some(transcript::request(&request)),
        _ => None,
    };
    [state].into_iter().chain(queue).chain(request).try_for_each(print)
}

fn list(global: &Global, sessions: &[Session]) -> Result<()> {
    let json = |Session { id, owner, title, state, active_at_ms, .. }: &Session| json!({"id": id, "owner": owner, "title": title, "state": state, "active_at": utc_time(*active_at_ms)});
    let row = |session: &Session| {
        vec![
            session.id.clone(),
            session.owner.clone(),
            session.state.clone(),
            local_time(session.active_at_ms),
            plain(&session.title),
        ]
    };
    print_list(global.json, sessions, json, "ID OWNER STATE ACTIVE TITLE", row, "there are no sessions")
}
