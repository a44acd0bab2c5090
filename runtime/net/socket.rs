//! What all six socket types do alike.
//!
//! Invariant: to the kernel, a socket looks just as std's would. Its timeouts and its mode are set
//! there too, and each call avoids blocking by `MSG_DONTWAIT`. So converting to or from std changes
//! nothing for the descriptor's other users. `accept` has no such flag, so a listener is the
//! exception: its descriptor is non-blocking whatever mode its user sees.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use libc::{MSG_DONTWAIT, MSG_NOSIGNAL, c_int};
use socket2::{SockAddr, SockRef};

use super::sys;
use crate::context::{self, Context};
use crate::io::Timeouts;
use crate::wait::readiness::Direction::{self, Read, Write};
use crate::wait::readiness::Source;

pub(super) const SEND_FLAGS: c_int = MSG_DONTWAIT | MSG_NOSIGNAL;

/// The kernel refuses a call with more buffers than this.
const MAX_BUFFERS: usize = libc::UIO_MAXIOV as usize;

/// Pauses in [`Socket::back_off`] double from about one timer wake-up to about one time slice.
const FIRST_PAUSE: Duration = Duration::from_micros(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

/// What clones share, as they share the socket in the kernel.
#[derive(Default)]
struct Shared {
    timeouts: Timeouts,
    nonblocking: AtomicBool,
    listener: bool,
    /// A short read proves that no data is left. True only of plain TCP: a Unix stream also stops
    /// at descriptors and credentials, and whoever borrows the descriptor may turn on kernel TLS,
    /// or take urgent data before the netpoller has seen it.
    short_read_drains: AtomicBool,
}

/// `S` is the std type, which serves for everything that never waits.
pub(super) struct Socket<S> {
    source: Source,
    shared: Arc<Shared>,
    pub(super) std: S,
}

impl<S: AsFd> Socket<S> {
    /// Wraps a socket that is as the kernel made it.
    pub(super) fn new(std: S) -> Self {
        Self::with(std, Shared::default())
    }

    /// Wraps a TCP stream that is as the kernel made it.
    pub(super) fn new_tcp(std: S) -> Self {
        Self::with(std, Shared { short_read_drains: true.into(), ..Shared::default() })
    }

    /// Wraps someone else's socket, keeping its timeouts and its mode.
    pub(super) fn adopt(std: S) -> Self {
        let nonblocking = SockRef::from(&std).nonblocking().unwrap_or(false).into();
        Self::with(std, Shared { nonblocking, ..Shared::default() }).with_kernel_timeouts()
    }

    /// Wraps a listener, ours or someone else's.
    pub(super) fn adopt_listener(std: S) -> Self {
        // This fails only on something that is no socket, where `accept` will say so.
        let _ = SockRef::from(&std).set_nonblocking(true);
        Self::with(std, Shared { listener: true, ..Shared::default() }).with_kernel_timeouts()
    }

    fn with(std: S, shared: Shared) -> Self {
        Self { source: Source::new(std.as_fd()), shared: Arc::new(shared), std }
    }

    pub(super) fn with_kernel_timeouts(self) -> Self {
        let kernel = self.kernel();
        for (direction, timeout) in [(Read, kernel.read_timeout()), (Write, kernel.write_timeout())]
        {
            let _ = timeout.and_then(|timeout| self.shared.timeouts.set(direction, timeout));
        }
        self
    }

    pub(super) fn into_std(self) -> S {
        if let Some(last) = Arc::into_inner(self.shared).filter(|shared| shared.listener) {
            let _ = SockRef::from(&self.std).set_nonblocking(last.nonblocking.into_inner());
        }
        self.std
    }

    pub(super) fn try_clone(&self) -> io::Result<Self>
    where
        S: From<OwnedFd>,
    {
        let std = S::from(self.std.as_fd().try_clone_to_owned()?);
        Ok(Self { source: Source::new(std.as_fd()), shared: Arc::clone(&self.shared), std })
    }

    /// Hands the descriptor to the user.
    pub(super) fn lend(&self) -> &S {
        self.shared.short_read_drains.store(false, Relaxed);
        &self.std
    }

    #[inline]
    pub(super) fn kernel(&self) -> SockRef<'_> {
        SockRef::from(&self.std)
    }

    pub(super) fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        self.kernel().set_nonblocking(nonblocking || self.shared.listener)?;
        self.shared.nonblocking.store(nonblocking, Relaxed);
        Ok(())
    }

    pub(super) fn set_timeout(
        &self,
        direction: Direction,
        timeout: Option<Duration>,
    ) -> io::Result<()> {
        self.shared.timeouts.set(direction, timeout)?;
        // The kernel counts microseconds, and takes zero for no timeout.
        let timeout = timeout.map(|timeout| timeout.max(Duration::from_micros(1)));
        match direction {
            Read => self.kernel().set_read_timeout(timeout),
            Write => self.kernel().set_write_timeout(timeout),
        }
    }

    pub(super) fn has_timeouts(&self) -> bool {
        [Read, Write].into_iter().any(|direction| self.shared.timeouts.get(direction).is_some())
    }

    /// How long a call may wait.
    #[inline]
    fn patience(&self, direction: Direction) -> Option<Duration> {
        if self.shared.nonblocking.load(Relaxed) {
            return Some(Duration::ZERO);
        }
        self.shared.timeouts.get(direction)
    }

    /// Repeats `call` for as long as it would block and the socket's settings allow.
    #[inline]
    fn retry<T>(
        &self,
        direction: Direction,
        mut call: impl FnMut(BorrowedFd<'_>) -> io::Result<T>,
    ) -> io::Result<T> {
        self.source.retry(self.std.as_fd(), direction, self.patience(direction), |fd| call(*fd))
    }

    /// Like `retry`, where the kernel announces no readiness: for room at a Unix socket that this
    /// one is not connected to.
    pub(super) fn back_off<T>(&self, mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        let deadline = self.patience(Write).and_then(|timeout| Instant::now().checked_add(timeout));
        let mut pause = FIRST_PAUSE;
        loop {
            context::check()?;
            let error = match call() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => error,
                result => return result,
            };
            let left = deadline.map_or(pause, |at| at.saturating_duration_since(Instant::now()));
            if left.is_zero() {
                return Err(error);
            }
            Context::current().sleep(pause.min(left))?;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// Connects a non-blocking TCP socket.
    pub(super) fn handshake(&self, to: &SockAddr, timeout: Option<Duration>) -> io::Result<()> {
        // Connecting again reports how the first attempt is going, so no wake-up is trusted.
        let progress = || match self.kernel().connect(to) {
            Err(error) => match error.raw_os_error() {
                Some(libc::EINPROGRESS | libc::EALREADY) => None,
                Some(libc::EISCONN) => Some(Ok(())),
                _ => Some(Err(error)),
            },
            Ok(()) => Some(Ok(())),
        };
        context::check()?;
        // Over loopback the second call already succeeds, and nothing parks.
        progress().unwrap_or_else(|| {
            let poll = |_: &mut _| progress().ok_or(ErrorKind::WouldBlock.into());
            self.source.retry(&self.std, Write, timeout, poll).map_err(|error| {
                match error.kind() {
                    ErrorKind::WouldBlock => {
                        io::Error::new(ErrorKind::TimedOut, "connection timed out")
                    }
                    _ => error,
                }
            })?
        })
    }

    pub(super) fn accept<T>(&self, accept: impl Fn(&S) -> io::Result<T>) -> io::Result<T> {
        self.retry(Read, |fd| match accept(&self.std) {
            // A Unix listener tells only blocking callers that it has been shut down.
            Err(error) if error.kind() == ErrorKind::WouldBlock && self.source.is_shut_down(fd) => {
                Err(io::Error::from_raw_os_error(libc::EINVAL))
            }
            result => result,
        })
    }

    #[inline]
    pub(super) fn read(&self, buf: &mut [u8]) -> io::Result<usize> {
        self.read_stream(buf.len(), |fd| sys::recv(fd, buf, MSG_DONTWAIT))
    }

    pub(super) fn read_vectored(&self, bufs: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        let count = bufs.len().min(MAX_BUFFERS);
        let bufs = &mut bufs[..count];
        match bufs.iter().map(|buf| buf.len()).sum() {
            // As `readv` has it; `recvmsg` would wait for data.
            0 => context::check().map(|()| 0),
            room => self.read_stream(room, |fd| sys::recv_vectored(fd, bufs, MSG_DONTWAIT)),
        }
    }

    /// Reads up to `room` bytes. After a short read, it waits first and so saves the failing call.
    #[inline]
    fn read_stream(
        &self,
        room: usize,
        mut recv: impl FnMut(BorrowedFd<'_>) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let patience = self.patience(Read);
        let mut may_skip =
            patience != Some(Duration::ZERO) && self.shared.short_read_drains.load(Relaxed);
        self.source.retry(self.std.as_fd(), Read, patience, |fd| {
            if std::mem::take(&mut may_skip) && self.source.is_drained() {
                return Err(ErrorKind::WouldBlock.into());
            }
            let seen = self.source.tick(Read);
            let read = recv(*fd).inspect_err(|error| self.source.doubt_emptiness(*fd, error))?;
            if read < room {
                self.source.set_drained(seen);
            }
            Ok(read)
        })
    }

    pub(super) fn recv(&self, buf: &mut [u8], flags: c_int) -> io::Result<usize> {
        self.receive(|fd, mode| sys::recv(fd, buf, flags | mode))
    }

    pub(super) fn recv_from(&self, buf: &mut [u8], flags: c_int) -> io::Result<(usize, SockAddr)> {
        self.receive(|fd, mode| sys::recv_from(fd, buf, flags | mode))
    }

    fn receive<T>(
        &self,
        mut recv: impl FnMut(BorrowedFd<'_>, c_int) -> io::Result<T>,
    ) -> io::Result<T> {
        self.retry(Read, |fd| match recv(fd, MSG_DONTWAIT) {
            // A datagram socket tells only blocking callers that it has been shut down.
            Err(error) if error.kind() == ErrorKind::WouldBlock && self.source.is_shut_down(fd) => {
                recv(fd, 0)
            }
            result => result.inspect_err(|error| self.source.doubt_emptiness(fd, error)),
        })
    }

    #[inline]
    pub(super) fn send(&self, buf: &[u8]) -> io::Result<usize> {
        self.retry(Write, |fd| sys::send(fd, buf, SEND_FLAGS))
    }

    pub(super) fn send_vectored(&self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
        let bufs = &bufs[..bufs.len().min(MAX_BUFFERS)];
        self.retry(Write, |_| self.kernel().send_vectored_with_flags(bufs, SEND_FLAGS))
    }

    pub(super) fn send_to(&self, buf: &[u8], to: &SockAddr) -> io::Result<usize> {
        self.retry(Write, |_| self.kernel().send_to_with_flags(buf, to, SEND_FLAGS))
    }
}
