//! The middle of a P's lane of started tasks: those that its deques had no room for.
//!
//! Go sends these to the global queue, whose lock every overloaded P then takes all the time. This
//! list is the P's own, and others take from it only to steal.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use super::critical::Critical;
use super::fiber::Fiber;
use super::lock::Lock;
use super::processor::Processor;
use super::run_queue::SEGMENT;
use super::scheduler::Scheduler;
use crate::list::{Owned, Queue};
use crate::platform::prefetch;

/// Each fiber notes the one this many places behind it. By the time that they leave, each link would
/// otherwise be a cache miss that waits for the last.
const AHEAD: usize = 8;

/// How many sleepers may wait ahead of the rest. Fewer than leave at a time, so the rest move too.
const MOST_DUE: usize = 32;

#[derive(Default)]
pub(super) struct Backlog {
    len: AtomicUsize,
    /// For sysmon: the P's turns at its last look, and whether they were the same at the one before.
    turns_seen: AtomicU64,
    is_stalled: AtomicBool,
    line: Lock<Line>,
}

#[derive(Default)]
struct Line {
    /// Woken by their timers. They leave first.
    due: Queue<Fiber>,
    fibers: Queue<Fiber>,
    /// The last ones pushed. Fibers leave from the front, so these are the last to go.
    newest: [Option<NonNull<Fiber>>; AHEAD],
    pushed: usize,
}

// SAFETY: `newest` is followed only into `fibers`, which moves with it.
unsafe impl Send for Line {}

impl Backlog {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    #[inline(always)]
    fn with<R>(&self, cs: &Critical, f: impl FnOnce(&mut Line) -> R) -> R {
        let mut line = self.line.lock(cs);
        let result = f(&mut line);
        self.len.store(line.due.len() + line.fibers.len(), Relaxed);
        result
    }

    #[inline(never)]
    pub(super) fn push(&self, cs: &Critical, fiber: Owned<Fiber>) {
        self.with(cs, |line| {
            line.pushed = (line.pushed + 1) % AHEAD;
            let ahead = line.newest[line.pushed].replace(fiber.as_ptr());
            if let Some(ahead) = ahead.filter(|_| line.fibers.len() >= AHEAD) {
                // SAFETY: the list is that long, so this one is still on it.
                unsafe { ahead.as_ref() }.behind.set(fiber.as_ptr().addr().get());
            }
            line.fibers.push_back(fiber);
        });
    }

    /// Puts a sleeper ahead of the others, or gives it back if too many are.
    pub(super) fn push_due(&self, cs: &Critical, fiber: Owned<Fiber>) -> Result<(), Owned<Fiber>> {
        self.with(cs, |line| {
            if line.due.len() == MOST_DUE {
                return Err(fiber);
            }
            line.due.push_back(fiber);
            Ok(())
        })
    }

    /// Passes up to `count` of the oldest to `take`, which takes no lock.
    pub(super) fn pop(&self, cs: &Critical, count: usize, take: impl FnMut(Owned<Fiber>)) {
        self.with(cs, |line| {
            let oldest = std::iter::from_fn(|| {
                line.due.pop_front().or_else(|| {
                    prefetch(Fiber::place_of_link(line.fibers.front()?.behind.get()));
                    line.fibers.pop_front()
                })
            });
            oldest.take(count).for_each(take);
        });
    }

    pub(super) fn take_all(&self, cs: &Critical) -> Queue<Fiber> {
        self.with(cs, |line| {
            let mut all = std::mem::take(&mut line.due);
            all.append(std::mem::take(&mut line.fibers));
            all
        })
    }
}

impl Processor {
    /// How many tasks of `other`'s backlog this P should take although it has work of its own.
    /// Otherwise they would get far fewer turns than its own, or none.
    pub(super) fn share_of(&self, other: &Self) -> usize {
        let backlog = other.backlog.len();
        match backlog.saturating_sub(self.started_len()) {
            _ if self.index == other.index => 0,
            _ if other.backlog.is_stalled.load(Relaxed) => backlog,
            ..=SEGMENT => 0,
            excess => excess / 2,
        }
    }
}

impl Scheduler {
    /// The P whose backlog most needs sharing, at sysmon's last look.
    pub(super) fn overloaded(&self) -> Option<&'static Processor> {
        self.overloaded.load(Acquire).checked_sub(1).map(|index| self.processor(index))
    }

    /// For sysmon: finds that P, and tells those that should take a share.
    pub(super) fn review_backlogs(&self) {
        let need = |p: &&Processor| {
            let is_stalled = p.backlog.turns_seen.swap(p.turns.get(), Relaxed) == p.turns.get();
            p.backlog.is_stalled.store(is_stalled, Relaxed);
            (is_stalled, p.backlog.len())
        };
        let worst = self.processors().filter(|p| p.backlog.len() > 0).max_by_key(need);
        let number = worst.map_or(0, |p| p.index + 1);
        if self.overloaded.load(Relaxed) != number {
            self.overloaded.store(number, Release);
        }
        if let Some(worst) = worst {
            self.processors().filter(|p| p.share_of(worst) > 0).for_each(Processor::ask_attention);
        }
    }
}
