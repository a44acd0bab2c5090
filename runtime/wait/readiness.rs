//! Waiting for a descriptor.
//!
//! Readiness is edge-triggered, so a record does not say *whether* its descriptor is ready. It
//! counts events, in one *tick* for each direction:
//!
//! | the caller | the netpoller |
//! | --- | --- |
//! | reads the tick | locks the record |
//! | makes the call, which would block | advances the tick |
//! | locks the record; waits unless the tick has moved | wakes every waiter in that direction |
//!
//! Whatever makes the call succeed after it failed causes an event after the tick was read, so no
//! wake-up is lost. A needless tick costs one more failed call, so a late event, or one reported by
//! two pollers, is harmless, and nobody ever has to clear anything.
//!
//! A descriptor joins a runtime's poller when it first waits there, and stays until it is closed.
//! Each waiter thus depends only on its own runtime, and a descriptor outlives them all. A plain
//! thread that cannot be cancelled asks the kernel directly, and needs no runtime.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use sward_netpoll::{Entry, Event, Table};

use super::{Reason, WaitQueue};
use crate::context::{self, Waited};
use crate::sched::{self, Critical, Fiber, Lock};

/// `ppoll` is level-triggered, and some levels never fall: an unread error queue, say. A thread
/// that has been told "ready" in vain this often naps between tries, instead of spinning.
const FALSE_ALARMS: u32 = 16;
/// Short enough not to matter to a thread that merely keeps losing races for the data.
const NAP: Duration = Duration::from_millis(1);

static RECORDS: Table<Record> = Table::new();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Read,
    Write,
}

/// How many events a descriptor has had in one direction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Tick(u32);

/// What the netpoller shares with a descriptor's users. Both arrays are indexed by [`Direction`].
#[derive(Default)]
struct Record {
    waiters: Lock<[WaitQueue; 2]>,
    /// Written only under the lock.
    ticks: [AtomicU32; 2],
    /// An end of file, an error or urgent data has been seen. Each can hide behind a short read.
    irregular: AtomicBool,
    /// The last of those has.
    urgent: AtomicBool,
}

impl Record {
    #[inline]
    fn announce(&self, directions: [bool; 2], cs: &Critical) {
        let mut waiters = self.waiters.lock(cs);
        for (direction, ready) in directions.into_iter().enumerate() {
            if ready {
                let tick = &self.ticks[direction];
                // Release pairs with `Source::tick`: whoever sees the tick sees `irregular`.
                tick.store(tick.load(Relaxed).wrapping_add(1), Release);
                waiters[direction].wake_all(cs);
            }
        }
    }
}

/// Wakes whoever waits for `event`. Does not allocate.
pub(crate) fn deliver(event: Event, cs: &Critical) {
    let Some(record) = RECORDS.get(event.token) else { return };
    if event.closed || event.urgent {
        record.irregular.store(true, Relaxed);
    }
    if event.urgent {
        record.urgent.store(true, Relaxed);
    }
    record.announce([event.readable, event.writable], cs);
}

/// The means to wait for one descriptor. Pass that descriptor to every method, and drop the source
/// before closing it.
pub(crate) struct Source {
    record: Entry<'static, Record>,
    /// The runtime that it last registered with, or 0.
    runtime: AtomicU64,
    /// The read tick from before the last call that emptied it, or a value that is no tick.
    drained_at: AtomicU64,
}

impl Source {
    pub(crate) fn new(fd: BorrowedFd<'_>) -> Self {
        let record = RECORDS.insert(fd);
        if record.is_sole() {
            record.irregular.store(false, Relaxed);
            record.urgent.store(false, Relaxed);
        }
        Self { record, runtime: AtomicU64::new(0), drained_at: AtomicU64::new(u64::MAX) }
    }

    /// Repeats a non-blocking `call` until it gives anything but `WouldBlock`, waiting in between.
    ///
    /// The last `WouldBlock` is returned once `timeout` has passed; a zero timeout never waits.
    /// Nothing is called under a cancelled context, so a busy descriptor cannot outrun it.
    #[inline]
    pub(crate) fn retry<F: AsFd, T>(
        &self,
        mut fd: F,
        direction: Direction,
        timeout: Option<Duration>,
        mut call: impl FnMut(&mut F) -> io::Result<T>,
    ) -> io::Result<T> {
        let mut in_time = timeout != Some(Duration::ZERO);
        let mut deadline = None;
        let mut waits = 0u32;
        loop {
            context::check()?;
            let seen = self.tick(direction);
            let blocked = match call(&mut fd) {
                Err(error) if in_time && error.kind() == ErrorKind::WouldBlock => error,
                result => return result,
            };
            if waits == 0 {
                deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
            } else if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                return Err(blocked);
            }
            // The call gets one last try after the deadline: the poller may be behind the kernel.
            in_time = if Fiber::current().is_some() || context::is_active() {
                self.wait_for_event(fd.as_fd(), direction, seen, deadline)?
            } else {
                if waits >= FALSE_ALARMS {
                    std::thread::sleep(NAP);
                }
                self.wait_in_kernel(fd.as_fd(), direction, deadline)?
            };
            waits = waits.saturating_add(1);
        }
    }

    /// Returns false at the deadline.
    fn wait_for_event(
        &self,
        fd: BorrowedFd<'_>,
        direction: Direction,
        seen: Tick,
        deadline: Option<Instant>,
    ) -> io::Result<bool> {
        sched::with_poller(|poller, runtime| {
            if self.runtime.load(Relaxed) != runtime {
                poller.register(fd, self.record.token())?;
                self.runtime.store(runtime, Relaxed);
            }
            io::Result::Ok(())
        })??;
        let reason = match direction {
            Direction::Read => Reason::Read,
            Direction::Write => Reason::Write,
        };
        // SAFETY: a direction always has the same queue, and waiters are only ever woken from it.
        let waited = unsafe {
            context::wait_if(
                &self.record.waiters,
                |queues| &mut queues[direction as usize],
                reason,
                deadline,
                |_| self.tick(direction) == seen,
            )
        };
        match waited {
            Waited::Ready => Ok(true),
            Waited::TimedOut => Ok(false),
            Waited::Cancelled(cause) => Err(cause.into()),
        }
    }

    /// Blocks the thread. Returns false at the deadline.
    fn wait_in_kernel(
        &self,
        fd: BorrowedFd<'_>,
        direction: Direction,
        deadline: Option<Instant>,
    ) -> io::Result<bool> {
        let wanted = match direction {
            Direction::Read => libc::POLLIN | libc::POLLRDHUP,
            Direction::Write => libc::POLLOUT,
        };
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        match ppoll(fd, wanted, left) {
            Ok(found) => {
                if found & libc::POLLRDHUP != 0 {
                    self.record.irregular.store(true, Relaxed);
                }
                Ok(found != 0)
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => Ok(true),
            Err(error) => Err(error),
        }
    }

    #[inline]
    pub(crate) fn tick(&self, direction: Direction) -> Tick {
        Tick(self.record.ticks[direction as usize].load(Acquire))
    }

    /// Notes that a read, begun after `seen` was taken, left no data behind.
    #[inline]
    pub(crate) fn set_drained(&self, seen: Tick) {
        self.drained_at.store(seen.0.into(), Relaxed);
    }

    /// Whether a reader may wait without trying first: whatever has come since the descriptor was
    /// drained has yet to be announced.
    #[inline]
    pub(crate) fn is_drained(&self) -> bool {
        self.drained_at.load(Relaxed) == u64::from(self.tick(Direction::Read).0)
            && !self.is_irregular()
    }

    /// Whether an end of file, an error or urgent data has been announced.
    #[inline]
    fn is_irregular(&self) -> bool {
        self.record.irregular.load(Relaxed)
    }

    /// A read has failed. At urgent data, a pending signal makes the kernel say that it would block
    /// although data remains, and no event follows. So stand in for one.
    #[inline]
    pub(crate) fn doubt_emptiness(&self, fd: BorrowedFd<'_>, error: &io::Error) {
        if self.record.urgent.load(Relaxed)
            && error.kind() == ErrorKind::WouldBlock
            && is_now(fd, libc::POLLIN)
        {
            self.record.announce([true, false], &Critical::enter());
        }
    }

    /// Whether the socket is shut down for reading. It may say no until the next wait has ended.
    pub(crate) fn is_shut_down(&self, fd: BorrowedFd<'_>) -> bool {
        self.is_irregular() && is_now(fd, libc::POLLRDHUP)
    }
}

fn is_now(fd: BorrowedFd<'_>, condition: i16) -> bool {
    ppoll(fd, condition, Some(Duration::ZERO)).is_ok_and(|found| found & condition != 0)
}

/// Returns the conditions found, which are none after `timeout`.
fn ppoll(fd: BorrowedFd<'_>, events: i16, timeout: Option<Duration>) -> io::Result<i16> {
    let mut entry = libc::pollfd { fd: fd.as_raw_fd(), events, revents: 0 };
    let timeout = timeout.map(|timeout| libc::timespec {
        tv_sec: timeout.as_secs().try_into().unwrap_or(libc::time_t::MAX),
        tv_nsec: timeout.subsec_nanos().into(),
    });
    let timeout = timeout.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: there is one entry; it and the timeout outlive the call; the mask may be null.
    match unsafe { libc::ppoll(&mut entry, 1, timeout, std::ptr::null()) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(entry.revents),
    }
}
