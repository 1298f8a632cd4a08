//! Submissions always carry a key, so that sending one again after a broken connection is safe.

use std::collections::VecDeque;
use std::io;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, Fuse};
use futures_util::{Stream, StreamExt};
use ring::rand::{SecureRandom, SystemRandom};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use super::{Client, Error, Result};
use crate::INLINE_BYTES_MAX;
use crate::v1::*;

/// Inputs that are sent and not yet answered.
const UNANSWERED_MAX: usize = 2048;

pub(super) fn or_random(key: String) -> Result<String> {
    if !key.is_empty() {
        return Ok(key);
    }
    let mut random = [0; 16];
    SystemRandom::new().fill(&mut random).map_err(|_| io::Error::other("the system gave no random bytes"))?;
    Ok(hex::encode(random))
}

fn keyed(submission: Submission) -> Result<Submission> {
    Ok(Submission { key: or_random(submission.key)?, ..submission })
}

impl Client {
    /// Starts a run of a `&Workflow` or a `&Submission`, and returns its id once it is on disk.
    pub async fn submit(&self, submission: impl Into<Submission>, inputs: &serde_json::Value) -> Result<String> {
        let request =
            SubmitRequest { submission: Some(keyed(submission.into())?), inputs: Some(self.value(inputs).await?) };
        Ok(self.persist(|| async { self.answer(self.runs().submit(request.clone()).await) }).await?.id)
    }

    /// The same, and waits for the run to end, through restarts of the coordinator.
    pub async fn execute(&self, submission: impl Into<Submission>, inputs: &serde_json::Value) -> Result<Run> {
        let request =
            SubmitRequest { submission: Some(keyed(submission.into())?), inputs: Some(self.value(inputs).await?) };
        self.persist(|| async { self.answer(self.runs().execute(request.clone()).await) }).await
    }

    /// Starts a run for each of the inputs, and yields the answers in their order. Inputs are taken only as fast as
    /// answers are read. After a broken connection it goes on where it was, and no run is made twice.
    pub fn batch(
        &self,
        submission: impl Into<Submission>,
        inputs: impl Stream<Item = serde_json::Value> + Send + 'static,
    ) -> BoxStream<'static, Result<BatchResponse>> {
        let batch = |submission| Batch {
            client: self.clone(),
            submission,
            inputs: inputs.boxed().fuse(),
            answered: 0,
            unanswered: VecDeque::new(),
            call: None,
        };
        match keyed(submission.into()) {
            Ok(submission) => stream::try_unfold(batch(submission), |mut batch| async {
                Ok(batch.next().await?.map(|answer| (answer, batch)))
            })
            .boxed(),
            Err(error) => stream::iter([Err(error)]).boxed(),
        }
    }

    async fn value(&self, value: &serde_json::Value) -> Result<Value> {
        Ok(match value.to_string() {
            json if json.len() > INLINE_BYTES_MAX => self.upload_bytes(json.into()).await?.into(),
            json => Value::json(json),
        })
    }
}

type Call = (mpsc::Sender<batch_request::Kind>, Streaming<BatchResponse>);

struct Batch {
    client: Client,
    submission: Submission,
    inputs: Fuse<BoxStream<'static, serde_json::Value>>,
    answered: u64,
    unanswered: VecDeque<Value>,
    call: Option<Call>,
}

impl Batch {
    async fn next(&mut self) -> Result<Option<BatchResponse>> {
        loop {
            match self.exchange().await {
                Err(error) => {
                    self.call = None;
                    self.client.outlast(error).await?;
                }
                answer => return answer,
            }
        }
    }

    async fn exchange(&mut self) -> Result<Option<BatchResponse>> {
        let (sender, answers) = match &mut self.call {
            Some(call) => call,
            None => {
                let call = self.open().await?;
                self.call.insert(call)
            }
        };
        while !(self.inputs.is_done() && self.unanswered.is_empty()) {
            tokio::select! {
                biased;
                inputs = self.inputs.next(), if !self.inputs.is_done() && self.unanswered.len() < UNANSWERED_MAX => {
                    let Some(inputs) = inputs else { continue };
                    let value = self.client.value(&inputs).await.map_err(|error| Error::Server(format!("cannot upload large inputs: {error}")))?;
                    self.unanswered.push_back(value.clone());
                    // There is room for all that is unanswered. If the call has broken, reading from it will tell.
                    let _ = sender.try_send(batch_request::Kind::Inputs(value));
                }
                answer = answers.message() => {
                    let answer = answer.map_err(|status| self.client.error(status))?.ok_or_else(|| Error::Server("it ended the batch early".to_owned()))?;
                    self.unanswered.pop_front();
                    self.answered += 1;
                    return Ok(Some(answer));
                }
            }
        }
        Ok(None)
    }

    /// Boxed because rustc cannot prove a future `Send` across tonic's streaming call.
    fn open(&self) -> BoxFuture<'static, Result<Call>> {
        let client = self.client.clone();
        let (sender, receiver) = mpsc::channel(UNANSWERED_MAX);
        let start = batch_request::Kind::Start(BatchStart {
            submission: Some(self.submission.clone()),
            first_position: self.answered,
        });
        let again: Vec<_> =
            [start].into_iter().chain(self.unanswered.iter().cloned().map(batch_request::Kind::Inputs)).collect();
        let requests =
            stream::iter(again).chain(ReceiverStream::new(receiver)).map(|kind| BatchRequest { kind: Some(kind) });
        Box::pin(async move { Ok((sender, client.answer(client.runs().submit_batch(requests).await)?)) })
    }
}
