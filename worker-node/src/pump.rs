//! Attends a running process: reads its output, sends the live log, extends its deadline and stops it when told.

use std::collections::HashSet;
use std::time::Duration;

use droveway_proto::Client;
use droveway_proto::v1::log_chunk::Stream;
use droveway_proto::v1::{AppendLogRequest, Lease};
use droveway_sandbox::{Exit, Running};
use droveway_workflow::{Failure, code};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse, FusedFuture};
use tokio::io::AsyncReadExt;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use crate::attempt::{Stop, Terms};
use crate::egress::{Guard, serve_proxy};
use crate::failures::{abandoned, of_disk, timed_out};
use crate::log::Log;

/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(3);
const READ_BYTES: usize = 64 << 10;
/// A task that ends sooner costs no call for its live log.
const LIVE_INTERVAL: Duration = Duration::from_millis(200);
const LIVE_BYTES_MAX: usize = 2 << 20;
/// How many different reasons for a failed connection go into one log.
const NOTES_MAX: usize = 20;

pub struct Pump<'a> {
    pub client: &'a Client,
    pub lease: Lease,
    pub terms: &'a mut watch::Receiver<Terms>,
    pub log: &'a mut Log,
    pub timeout: Duration,
    /// The most of stdout to keep, if it is kept.
    pub stdout_limit: Option<u64>,
    pub guard: Guard,
}

impl Pump<'_> {
    /// Returns how the process ended by itself, and its stdout if that is kept.
    ///
    /// It is killed at once if `overflow` completes.
    pub async fn attend(
        mut self,
        running: Running,
        overflow: impl Future<Output = Failure>,
    ) -> Result<(Exit, Vec<u8>), Failure> {
        let Running { mut stdout, mut stderr, mut controls, listener } = running;
        let ((note, mut notes), mut noted, mut proxy) = (mpsc::channel(NOTES_MAX), HashSet::new(), JoinSet::new());
        listener.map(|listener| proxy.spawn(serve_proxy(listener, self.guard.clone(), note)));
        let mut overflow = std::pin::pin!(overflow);
        let (mut out, mut err) = (Vec::with_capacity(READ_BYTES), Vec::with_capacity(READ_BYTES));
        let (mut out_is_open, mut err_is_open, mut kept) = (true, true, Vec::new());
        let mut timeout = std::pin::pin!(tokio::time::sleep(self.timeout));
        let mut stopped_for: Option<Failure> = None;
        let mut live_tick = tokio::time::interval_at(tokio::time::Instant::now() + LIVE_INTERVAL, LIVE_INTERVAL);
        live_tick.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let (mut live_length, mut live_call) = (0, Fuse::<BoxFuture<Option<u64>>>::terminated());
        self.terms.mark_changed();

        let exit = loop {
            let mut stop = None;
            tokio::select! {
                exit = controls.wait() => break exit.map_err(abandoned)?,
                read = stdout.read_buf(&mut out), if out_is_open => out_is_open = read.is_ok_and(|count| count > 0),
                read = stderr.read_buf(&mut err), if err_is_open => err_is_open = read.is_ok_and(|count| count > 0),
                () = &mut timeout, if stopped_for.is_none() => stop = Some(timed_out(self.timeout)),
                failure = &mut overflow => return Err(failure),
                Some(line) = notes.recv() => self.note_once(line, &mut noted)?,
                Ok(()) = self.terms.changed() => {
                    let terms = *self.terms.borrow_and_update();
                    controls.extend(terms.deadline).await;
                    stop = terms.stop.map(Stop::failure);
                }
                _ = live_tick.tick(), if live_call.is_terminated() => live_call = self.send_live(live_length)?,
                length = &mut live_call => live_length = length.unwrap_or(live_length),
            }
            self.take(&mut out, &mut err, &mut kept)?;
            if stopped_for.is_none() && stop.is_some() {
                stopped_for = stop;
                controls.stop(GRACE).await;
            }
        };
        while let Ok(line) = notes.try_recv() {
            self.note_once(line, &mut noted)?;
        }
        // Every process is gone, so what is not in the pipes now will never come.
        loop {
            let drain = |pipe, buffer: &mut Vec<u8>| {
                rustix::io::read(pipe, rustix::buffer::spare_capacity(buffer)).unwrap_or(0)
            };
            if drain(&stdout, &mut out) + drain(&stderr, &mut err) == 0 {
                return stopped_for.map_or(Ok((exit, kept)), Err);
            }
            self.take(&mut out, &mut err, &mut kept)?;
        }
    }

    fn note_once(&mut self, line: String, noted: &mut HashSet<String>) -> Result<(), Failure> {
        if noted.len() < NOTES_MAX && noted.insert(line.clone()) {
            self.log.note(&line).map_err(of_disk)
        } else {
            Ok(())
        }
    }

    fn take(&mut self, out: &mut Vec<u8>, err: &mut Vec<u8>, kept: &mut Vec<u8>) -> Result<(), Failure> {
        self.log.write(Stream::Stdout, out).and_then(|()| self.log.write(Stream::Stderr, err)).map_err(of_disk)?;
        if let Some(limit) = self.stdout_limit {
            kept.extend_from_slice(out);
            if kept.len() as u64 > limit {
                return Err(Failure::new(
                    code::TOO_LARGE,
                    format!("the captured stdout is at least {} bytes; the limit is {limit} bytes", kept.len()),
                ));
            }
        }
        out.clear();
        err.clear();
        Ok(())
    }

    /// The call gives the live log's new length. One that fails costs nothing, as the whole log goes with the result.
    fn send_live(&self, offset: u64) -> Result<Fuse<BoxFuture<'static, Option<u64>>>, Failure> {
        let data = self.log.head_from(offset, LIVE_BYTES_MAX).map_err(of_disk)?;
        if data.is_empty() {
            return Ok(Fuse::terminated());
        }
        let (mut workers, request) =
            (self.client.workers(), AppendLogRequest { lease: Some(self.lease), offset, data: data.into() });
        Ok(async move { workers.append_log(request).await.ok().map(|response| response.get_ref().length) }
            .boxed()
            .fuse())
    }
}
