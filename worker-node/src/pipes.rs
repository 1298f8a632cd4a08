//! Reads a task's stdout and stderr in the order in which they were written to, as far as the kernel knows that.

use std::collections::VecDeque;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

use droveway_proto::v1::log_chunk::Stream;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

const STREAMS: [Stream; 2] = [Stream::Stdout, Stream::Stderr];

/// An epoll instance lists its descriptors in the order in which they became readable. Tokio's own keeps that to itself.
pub struct Pipes<'a> {
    pipes: [BorrowedFd<'a>; 2],
    epoll: AsyncFd<OwnedFd>,
    /// Indices of `pipes`, the first to be written to first.
    readable: VecDeque<usize>,
}

impl<'a> Pipes<'a> {
    /// Neither may block.
    #[allow(unsafe_code)]
    pub fn new(stdout: BorrowedFd<'a>, stderr: BorrowedFd<'a>) -> io::Result<Self> {
        let pipes = [stdout, stderr];
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        for (index, pipe) in (0..).zip(pipes) {
            epoll::add(&epoll, pipe, EventData::new_u64(index), EventFlags::IN | EventFlags::ET)?;
        }
        // SAFETY: an `OwnedFd` stays open, and the same, for as long as the `AsyncFd` holds it.
        let epoll = unsafe { AsyncFd::register_with_interest(epoll, Interest::READABLE) }?;
        Ok(Self { pipes, epoll, readable: VecDeque::new() })
    }

    /// Fills the empty `buffer`, and says from which stream. It is safe to cancel.
    pub async fn read(&mut self, buffer: &mut Vec<u8>) -> io::Result<Stream> {
        loop {
            // A task that never stops writing must not keep the thread.
            tokio::task::coop::consume_budget().await;
            if let Some(stream) = self.read_what_is_there(buffer)? {
                return Ok(stream);
            }
            self.epoll.readable().await?.clear_ready();
        }
    }

    pub fn read_what_is_there(&mut self, buffer: &mut Vec<u8>) -> io::Result<Option<Stream>> {
        loop {
            let mut events = [MaybeUninit::uninit(); 2];
            let (events, _) = epoll::wait(&self.epoll, &mut events, Some(&Default::default()))?;
            for index in events.iter().map(|event| event.data.u64() as usize) {
                if !self.readable.contains(&index) {
                    self.readable.push_back(index);
                }
            }
            let Some(index) = self.readable.pop_front() else { return Ok(None) };
            if let Ok(1..) = rustix::io::read(self.pipes[index], rustix::buffer::spare_capacity(buffer)) {
                if buffer.len() == buffer.capacity() {
                    self.readable.push_back(index);
                }
                return Ok(Some(STREAMS[index]));
            }
        }
    }
}
