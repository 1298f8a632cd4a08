//! Attends a running process: reads its output, sends the live log, extends its deadline and stops it when told.

use std::os::fd::AsFd;
use std::time::Duration;

use droveway_proto::v1::log_chunk::Stream;
use droveway_sandbox::{Exit, Running};
use droveway_workflow::{Failure, code};
use futures_util::future::OptionFuture;
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::sync::watch;

use crate::failures::{abandoned, of_disk};
use crate::lease::{LeaseState, Stop, time_out};
use crate::live_log::LiveLog;
use crate::log::Log;
use crate::notes::Notes;
use crate::pipes::Pipes;

/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(3);
const READ_BYTES: usize = 64 << 10;
/// Several times what a pipe can be made to hold.
const PIPE_BYTES_MAX: usize = 16 << 20;

pub struct Pump<'a> {
    pub live_log: LiveLog<'a>,
    pub lease_state: &'a mut watch::Receiver<LeaseState>,
    pub log: &'a mut Log,
    pub timeout: Duration,
    /// The most of stdout to keep, if it is kept.
    pub stdout_limit: Option<u64>,
    pub notes: &'a mut Notes,
}

pub enum Ending {
    Exit(Exit),
    /// It goes on, and has written this on its socket.
    Said(String),
}

#[derive(Default)]
pub struct Kept {
    pub stdout: Vec<u8>,
    pub stderr_end: Vec<u8>,
}

impl Pump<'_> {
    /// Returns when the process has ended by itself, or says something. It fails at once if `overflow` completes.
    pub async fn attend(
        mut self,
        running: &mut Running,
        overflow: impl Future<Output = Failure>,
    ) -> Result<(Ending, Kept), Failure> {
        let Running { stdout, stderr, controls, socket, .. } = running;
        let mut socket = socket.clone();
        let mut said = [0; 16];
        let mut overflow = std::pin::pin!(overflow);
        let mut pipes = Pipes::new((*stdout).as_fd(), (*stderr).as_fd()).map_err(abandoned)?;
        let mut written = Vec::with_capacity(READ_BYTES);
        let mut kept = Kept::default();
        let mut timeout = std::pin::pin!(time_out(self.lease_state.clone(), self.timeout));
        let mut stopped_for: Option<Failure> = None;
        self.lease_state.mark_changed();

        let ending = loop {
            let mut stop = None;
            tokio::select! {
                exit = controls.wait() => break Ending::Exit(exit.map_err(abandoned)?),
                Some(read) = OptionFuture::from(socket.as_deref().map(|socket| hear(socket, &mut said))), if stopped_for.is_none() => match read {
                    0 => socket = None,
                    length => break Ending::Said(String::from_utf8_lossy(&said[..length]).trim().to_owned()),
                },
                stream = pipes.read(&mut written) => self.take(stream.map_err(abandoned)?, &mut written, &mut kept)?,
                failure = &mut timeout, if stopped_for.is_none() => stop = Some(failure),
                failure = &mut overflow => return Err(failure),
                Some(note) = self.notes.next() => self.notes.write(note, self.log).map_err(of_disk)?,
                Ok(()) = self.lease_state.changed() => {
                    let lease_state = *self.lease_state.borrow_and_update();
                    controls.extend(lease_state.deadline).await;
                    stop = lease_state.stop.map(Stop::failure);
                }
                () = self.live_log.due() => self.live_log.send(self.log)?,
            }
            if stopped_for.is_none() && stop.is_some() {
                stopped_for = stop;
                controls.stop(GRACE).await;
            }
        };
        self.notes.write_those_that_wait(self.log).map_err(of_disk)?;
        // Every process of the task is gone, so what is not in the pipes now will never come.
        for _ in 0..PIPE_BYTES_MAX / READ_BYTES {
            let Some(stream) = pipes.read_what_is_there(&mut written).map_err(abandoned)? else { break };
            self.take(stream, &mut written, &mut kept)?;
        }
        // The program had succeeded in time, and only what it left running was cut short.
        let is_past_its_work = |failure: &Failure| failure.code == code::TIMEOUT && !controls.leftovers.is_empty();
        stopped_for.filter(|failure| !is_past_its_work(failure)).map_or(Ok((ending, kept)), Err)
    }

    fn take(&mut self, stream: Stream, written: &mut Vec<u8>, kept: &mut Kept) -> Result<(), Failure> {
        self.log.write(stream, written).map_err(of_disk)?;
        if stream == Stream::Stderr {
            kept.stderr_end.extend_from_slice(written);
            kept.stderr_end.drain(..kept.stderr_end.len().saturating_sub(READ_BYTES));
        } else if let (Some(limit), kept) = (self.stdout_limit, &mut kept.stdout) {
            kept.extend_from_slice(written);
            if kept.len() as u64 > limit {
                return Err(Failure::new(
                    code::TOO_LARGE,
                    format!("the captured stdout is at least {} bytes; the limit is {limit} bytes", kept.len()),
                ));
            }
        }
        written.clear();
        Ok(())
    }
}

/// Returns how much it has read, which is 0 once the socket is closed. It is safe to cancel.
pub async fn hear(socket: &UnixStream, buffer: &mut [u8]) -> usize {
    socket.async_io(Interest::READABLE, || Ok(rustix::io::read(socket, &mut *buffer)?)).await.unwrap_or(0)
}
