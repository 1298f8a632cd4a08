use droveway_proto::v1::sessions_server::Sessions;
use droveway_proto::v1::{self, *};
use droveway_workflow::conversation::{Answer, Item, Order, State};
use tonic::{Request, Response};

use super::{Api, Items, Reply, allowed, produced, to_the_end};
use crate::access::{Caller, Right};
use crate::run_id::RunId;
use crate::runs::submit::{self, Template};
use crate::runs::{Message, Talk, manage};
use crate::sessions::{self, AGENT};
use crate::{Error, Result};

const TTL_MS: u64 = 7 * 86_400_000;

impl Api {
    fn target(&self, caller: &Caller, target: Option<Target>) -> Result<(RunId, String)> {
        let Target { id, path } = target.unwrap_or_default();
        Ok((self.own_run(caller, &id)?, if path.is_empty() { AGENT.to_owned() } else { path }))
    }

    async fn order(&self, caller: &Caller, target: Option<Target>, action: &str, order: Order) -> Reply<Accepted> {
        let (run, path) = self.target(caller, target)?;
        let (summary, act) = (self.core.store.summary(&run)?, caller.act(action, vec![run.to_string()], &path));
        if matches!(order, Order::Send { .. }) && !summary.owner.is_empty() && summary.status().has_ended() {
            to_the_end(manage::resume(self.core(), run.clone(), Default::default(), act.clone())).await?;
        }
        let talk = Box::new(Talk::Order { path: path.into(), order, act });
        let answered = manage::ask(&self.core, &run, |answer| Message::Talk(talk, answer)).await;
        self.core.runs.check_running()?;
        answered.unwrap_or_else(|| Err(Error::Invalid(format!("the run {run} has ended, or has not begun"))))?;
        Ok(Response::new(Accepted {}))
    }
}

#[tonic::async_trait]
impl Sessions for Api {
    async fn create(&self, request: Request<CreateSessionRequest>) -> Reply<Session> {
        let (caller, CreateSessionRequest { submission, inputs, ttl_ms }) = allowed(request, Right::Submit)?;
        let mut template = Template::check(&self.core, &caller, submission.unwrap_or_default()).await?;
        if !matches!(&template.workflow.workflow.outline()[..], [only] if only.id == AGENT && only.traits == ["agent"])
        {
            return Err(tonic::Status::invalid_argument(
                "a session's workflow has one node, an `agent` that is named agent",
            ));
        }
        let ttl_ms = if ttl_ms == 0 { TTL_MS } else { ttl_ms };
        template.session = (caller.owner(), ttl_ms);
        let id = to_the_end(submit::one(self.core(), caller, template, inputs)).await?;
        Ok(Response::new(sessions::new_session(&self.core.store.summary(&id.parse()?)?, ttl_ms)))
    }

    async fn list(&self, request: Request<ListSessionsRequest>) -> Reply<ListSessionsResponse> {
        let right = if request.get_ref().all_owners { Right::Administer } else { Right::Read };
        let (caller, request) = allowed(request, right)?;
        let sessions = self.core.store.read(move |store| sessions::list(store, &caller, &request)).await?;
        self.core.store.settle().await?;
        Ok(Response::new(ListSessionsResponse { sessions }))
    }

    async fn get(&self, request: Request<Target>) -> Reply<v1::Conversation> {
        let (caller, target) = allowed(request, Right::Read)?;
        let (run, path) = self.target(&caller, Some(target))?;
        let status = self.core.store.summary(&run)?.status();
        let folded = self.core.store.read(move |store| store.conversation(&run, &path)).await?;
        self.core.store.settle().await?;
        let (own, is_broken) = (folded.conversation, matches!(status, Status::Failed | Status::Cancelled));
        let queued = own.queue.into_iter().map(|queued| conversation::Queued {
            id: queued.id,
            text: queued.text,
            is_notice: queued.is_notice,
        });
        let request = own.request.filter(|_| !is_broken).map(|request| AgentEvent {
            name: format!("{}_request", request.kind),
            data: Some(Value::json(request.data.to_string())),
            ..AgentEvent::default()
        });
        let state = if is_broken { State::Error } else { own.state }.name().to_owned();
        Ok(Response::new(v1::Conversation { state, queue: queued.collect(), request, last_id: folded.last_id }))
    }

    async fn send(&self, request: Request<SendRequest>) -> Reply<Accepted> {
        let (caller, SendRequest { target, text, mode }) = allowed(request, Right::Submit)?;
        let mode = (!mode.is_empty()).then(|| serde_json::from_value(mode.into())).transpose();
        let mode = mode.map_err(|cause| Error::Invalid(format!("the mode is wrong: {cause}")))?;
        self.order(&caller, target, "send", Order::Send { text, mode }).await
    }

    async fn change_queue(&self, request: Request<ChangeQueueRequest>) -> Reply<Accepted> {
        let (caller, ChangeQueueRequest { target, id, text, order }) = allowed(request, Right::Submit)?;
        let order = match (id.is_empty(), text.is_empty()) {
            (true, _) => Order::Reorder { ids: order },
            (_, true) => Order::Remove { id },
            _ => Order::Edit { id, text },
        };
        self.order(&caller, target, "change queue", order).await
    }

    async fn answer(&self, request: Request<AnswerRequest>) -> Reply<Accepted> {
        let (caller, AnswerRequest { target, approval_id, approve, reason, items, answers, free_text }) =
            allowed(request, Right::Read)?;
        // In a session of one's own, the right to have started it is enough.
        let is_own = self.target(&caller, target.clone()).and_then(|(run, _)| self.core.store.summary(&run));
        if !is_own.is_ok_and(|run| !run.owner.is_empty()) || caller.check(Right::Submit).is_err() {
            caller.check(Right::Approve)?;
        }
        let items = items.into_iter().map(|answer_request::Item { item_id, approve, reason }| Item {
            item_id,
            approve,
            reason,
        });
        let answer = Answer { approval_id, approve, reason, items: items.collect(), answers, free_text };
        self.order(&caller, target, "answer", Order::Answer(answer)).await
    }

    async fn stop(&self, request: Request<StopRequest>) -> Reply<Accepted> {
        let (caller, StopRequest { target, flush }) = allowed(request, Right::Submit)?;
        self.order(&caller, target, "stop", if flush { Order::Flush } else { Order::Stop }).await
    }

    type WatchStream = Items<AgentEvent>;

    async fn watch(&self, request: Request<WatchSessionRequest>) -> Reply<Self::WatchStream> {
        let (caller, WatchSessionRequest { target, mut after, replay_only }) = allowed(request, Right::Read)?;
        let (core, (run, path)) = (self.core(), self.target(&caller, target)?);
        produced(caller, 64, |events| async move {
            loop {
                // Followed before reading, so that no commit falls between the two.
                let commits = core.runs.follow(&run);
                let (entries, has_more) = sessions::page(&core, &run, &path, after).await?;
                after = entries.last().map_or(after, |entry| entry.id);
                for Entry { id, name, data, at_ms, .. } in
                    entries.into_iter().filter(|entry| !entry.name.starts_with('.'))
                {
                    events.send(Ok(AgentEvent { id, name, data, at_ms })).await.map_err(|_| Error::Stopping)?;
                }
                core.runs.check_running()?;
                match commits {
                    _ if has_more => {}
                    Some(mut commits) if !replay_only => drop(commits.changed().await),
                    _ => return Ok(()),
                }
            }
        })
    }

    async fn delete(&self, request: Request<GetRequest>) -> Reply<DeleteResponse> {
        let (caller, GetRequest { id }) = allowed(request, Right::Submit)?;
        let run = self.own_run(&caller, &id)?;
        if self.core.store.summary(&run)?.owner.is_empty() {
            return Err(Error::Invalid(format!("{id} is a run, and no session")).into());
        }
        to_the_end(sessions::delete(self.core(), run, Some(caller.act("delete", vec![id], "")))).await?;
        Ok(Response::new(DeleteResponse {}))
    }
}
