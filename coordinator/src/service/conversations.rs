//! Lets people read an agent's conversation, and add to it.

use std::sync::Arc;

use droveway_proto::v1::{
    self, AgentEvent, AnswerRequest, ChangeQueueRequest, Entry, SendRequest, Status, StopRequest, Target, Value,
    WatchSessionRequest, value,
};
use droveway_workflow::conversation::data::{Image, Images};
use droveway_workflow::conversation::{Answer, EventName, Instruction, Item, State};
use droveway_workflow::mask::Mask;

use super::context::{OwnRun, Service};
use super::streams::{Items, produced, send};
use crate::access::{Caller, Right};
use crate::runs::{Request, Resume, SESSION_NODE};
use crate::sync::uncancellable;
use crate::{Error, Result};

const IMAGES_MAX: usize = 20;
const MODEL_NAME_BYTES_MAX: usize = 500;

/// A worker masks what it adds. What people add is stored as they wrote it, since the model is to get it so.
fn masked(mask: &Mask, data: Value) -> Value {
    match &data.form {
        Some(value::Form::Json(json)) => mask.json(json).map_or(data, Value::json),
        _ => data,
    }
}

struct Agent {
    run: OwnRun,
    path: String,
}

impl Agent {
    fn is_in_a_session(&self) -> bool {
        !self.run.summary.owner.is_empty()
    }

    /// `action` is for the audit record.
    async fn instruct(self, caller: &Caller, action: &str, instruction: Instruction) -> Result<()> {
        self.instruct_with(caller, action, instruction, None).await
    }

    /// Returns the data of the event that holds them.
    async fn store_images(&self, files: &[impl AsRef<[u8]>]) -> Result<Option<Value>> {
        match files.len() {
            0 => return Ok(None),
            1..=IMAGES_MAX => {}
            count => return Err(Error::Invalid(format!("the message has {count} images; the limit is {IMAGES_MAX}"))),
        }
        let mut images = Vec::new();
        for (file, number) in files.iter().zip(1..) {
            let unfit = |cause| Error::Invalid(format!("image {number} of the message {cause}"));
            images.push(Image::new(file.as_ref()).map_err(unfit)?);
        }
        let runs = &self.run.runs;
        runs.shared.blobs.check_quota(&runs.namespace).await?;
        let json = serde_json::json!(Images { images }).to_string();
        Ok(Some(runs.shared.blobs.of(&runs.namespace).put(json.into()).await?.into()))
    }

    async fn instruct_with(
        self,
        caller: &Caller,
        action: &str,
        instruction: Instruction,
        images: Option<Value>,
    ) -> Result<()> {
        let OwnRun { id, summary, runs } = &self.run;
        let act = caller.act(action, vec![id.to_string()], &self.path);
        if matches!(instruction, Instruction::Send { .. }) && self.is_in_a_session() && summary.status().has_ended() {
            uncancellable(Arc::clone(runs).resume(id.clone(), Resume::default(), Some(act.clone()))).await?;
        }
        if runs.ask(id, Request::Instruct { path: self.path.into(), instruction, images, act }).await? {
            return Ok(());
        }
        Err(Error::Invalid(format!("the run {id} has ended, or has not begun")))
    }
}

impl Service {
    async fn agent(&self, caller: &Caller, right: Right, target: Option<Target>) -> Result<Agent> {
        let Target { id, path } = target.unwrap_or_default();
        let path = if path.is_empty() { SESSION_NODE.to_owned() } else { path };
        Ok(Agent { run: self.own_run(caller, right, &id).await?, path })
    }

    pub async fn conversation(&self, caller: &Caller, target: Target) -> Result<v1::Conversation> {
        let Agent { run, path } = self.agent(caller, Right::Read, Some(target)).await?;
        let folded = self.storage().conversation(&run.id, &path).await?;
        self.shared.store.settle().await?;
        let own = folded.conversation;
        let is_broken = matches!(run.summary.status(), Status::Failed | Status::Cancelled);
        let mask = run.runs.mask(&run.id).await?;
        let queued = own.queue.into_iter().map(|queued| v1::conversation::Queued {
            id: queued.id,
            text: mask.text(&queued.text),
            is_notice: queued.is_notice,
        });
        let request = own.request.filter(|_| !is_broken).map(|request| AgentEvent {
            name: request.kind().request().as_str().to_owned(),
            data: Some(Value::json(request.to_json())),
            ..AgentEvent::default()
        });
        let state = if is_broken { State::Error } else { own.state }.name().to_owned();
        Ok(v1::Conversation { state, queue: queued.collect(), request, last_id: folded.last_id })
    }

    pub async fn send_message(&self, caller: &Caller, request: SendRequest) -> Result<()> {
        let SendRequest { target, text, mode, model, images } = request;
        caller.check(Right::Submit)?;
        let mode = (!mode.is_empty()).then(|| serde_json::from_value(mode.into())).transpose();
        let mode = mode.map_err(|cause| Error::Invalid(format!("the mode is wrong: {cause}")))?;
        if model.len() > MODEL_NAME_BYTES_MAX {
            return Err(Error::too_large("the model's name", model.len() as u64, MODEL_NAME_BYTES_MAX as u64));
        }
        let model = Some(model).filter(|model| !model.is_empty());
        let agent = self.agent(caller, Right::Submit, target).await?;
        let images = agent.store_images(&images).await?;
        agent.instruct_with(caller, "send", Instruction::Send { text, mode, model }, images).await
    }

    pub async fn change_queue(&self, caller: &Caller, request: ChangeQueueRequest) -> Result<()> {
        let ChangeQueueRequest { target, id, text, order } = request;
        let instruction = match (id.is_empty(), text.is_empty()) {
            (true, _) => Instruction::Reorder { ids: order },
            (false, true) => Instruction::Remove { id },
            (false, false) => Instruction::Edit { id, text },
        };
        self.agent(caller, Right::Submit, target).await?.instruct(caller, "change queue", instruction).await
    }

    pub async fn answer(&self, caller: &Caller, request: AnswerRequest) -> Result<()> {
        let AnswerRequest { target, approval_id, approve, reason, items, answers, free_text } = request;
        caller.check(Right::Read)?;
        let agent = self.agent(caller, Right::Read, target).await;
        // In a session of one's own, the right to have started it is enough.
        if !agent.as_ref().is_ok_and(Agent::is_in_a_session) || caller.check(Right::Submit).is_err() {
            caller.check(Right::Approve)?;
        }
        let items =
            items.into_iter().map(|item| Item { item_id: item.item_id, approve: item.approve, reason: item.reason });
        let answer = Answer { approval_id, approve, reason, items: items.collect(), answers, free_text };
        agent?.instruct(caller, "answer", Instruction::Answer(answer)).await
    }

    pub async fn stop_agent(&self, caller: &Caller, StopRequest { target, flush }: StopRequest) -> Result<()> {
        let instruction = if flush { Instruction::Flush } else { Instruction::Stop };
        self.agent(caller, Right::Submit, target).await?.instruct(caller, "stop", instruction).await
    }

    pub async fn watch_agent(&self, caller: &Caller, request: WatchSessionRequest) -> Result<Items<AgentEvent>> {
        let WatchSessionRequest { target, mut after, replay_only } = request;
        let Agent { run: OwnRun { id: run, runs, .. }, path } = self.agent(caller, Right::Read, target).await?;
        let mask = runs.mask(&run).await?;
        Ok(produced(caller, 64, |events| async move {
            loop {
                // Followed before reading, so that no commit falls between the two.
                let commits = runs.registry.follow(&run);
                let page = runs.shared.store.read().entries(&run, &path, after).await?;
                runs.shared.store.settle().await?;
                for Entry { id, name, data, at_ms, lease, .. } in page.items {
                    after = id;
                    if !EventName::of(&name).is_private() {
                        let data = if lease.is_none() { data.map(|data| masked(&mask, data)) } else { data };
                        send(&events, AgentEvent { id, name, data, at_ms }).await?;
                    }
                }
                runs.registry.check_running()?;
                match commits {
                    _ if page.has_more => {}
                    Some(mut commits) if !replay_only => drop(commits.changed().await),
                    _ => return Ok(()),
                }
            }
        }))
    }
}
