//! The lane of a P's run queue for tasks that have started. Sleepers aside, it is first in, first
//! out across three parts:
//!
//! | from the front | holds | a thief |
//! | --- | --- | --- |
//! | `run_queue.rs` | up to 256 | takes no lock |
//! | `backlog.rs` | any number, once the front is full | takes its lock |
//! | `yielders.rs` | up to 255 that have yielded since any other joined | the same |
//!
//! Invariant: if the front is known to be drained, the backlog is empty.

use super::critical::Critical;
use super::fiber::Fiber;
use super::processor::Held;
use super::run_queue::SEGMENT;
use crate::list::{Owned, Queue};

/// How many move from the backlog to the front at a time.
const REFILL: usize = 2 * SEGMENT;

impl Held<'_> {
    /// As `Processor::started_len`, from the holder's end.
    #[inline]
    pub(super) fn started_len(self) -> usize {
        self.local().started.len() + self.backlog.len() + self.yielders.len()
    }

    /// Puts a fiber at the back of the lane.
    #[inline]
    pub(super) fn push(self, cs: &Critical, fiber: Owned<Fiber>) {
        if self.yielders.len() > 0 {
            self.spill_yielders(cs);
        }
        self.push_ahead_of_yielders(cs, fiber);
    }

    /// As `push`, for the fiber that has just yielded here.
    #[inline]
    pub(super) fn push_yielder(self, cs: &Critical, fiber: Owned<Fiber>) {
        if self.yielders.is_full() || self.backlog.len() > 0 {
            self.push(cs, fiber)
        } else {
            self.yielders.push(cs, fiber)
        }
    }

    /// As `push`, for a sleeper whose time has come: it need not wait for a whole backlog.
    pub(super) fn push_due(self, cs: &Critical, fiber: Owned<Fiber>) {
        if let Err(fiber) =
            if self.backlog.len() == 0 { Err(fiber) } else { self.backlog.push_due(cs, fiber) }
        {
            self.push(cs, fiber);
        }
    }

    #[inline(never)]
    fn spill_yielders(self, cs: &Critical) {
        std::iter::from_fn(|| self.yielders.pop(cs))
            .for_each(|fiber| self.push_ahead_of_yielders(cs, fiber));
    }

    #[inline]
    fn push_ahead_of_yielders(self, cs: &Critical, fiber: Owned<Fiber>) {
        let front = &self.local().started;
        if let Err(fiber) = if self.backlog.len() == 0 { front.push(fiber) } else { Err(fiber) } {
            self.backlog.push(cs, fiber);
        }
    }

    #[inline(always)]
    pub(super) fn pop_started(self, cs: &Critical) -> Option<Owned<Fiber>> {
        self.local().started.pop().or_else(|| self.pop_behind_front(cs))
    }

    #[inline]
    fn pop_behind_front(self, cs: &Critical) -> Option<Owned<Fiber>> {
        // A thief may take all that has just been moved.
        while self.backlog.len() > 0 {
            self.refill(cs);
            if let Some(fiber) = self.local().started.pop() {
                return Some(fiber);
            }
        }
        self.yielders.pop(cs)
    }

    #[inline(never)]
    fn refill(self, cs: &Critical) {
        self.backlog.pop(cs, REFILL, |fiber| {
            let pushed = self.local().started.push(fiber);
            debug_assert!(pushed.is_ok(), "the front was empty");
        });
    }

    /// Empties the lane.
    pub(super) fn take_started(self, cs: &Critical) -> Queue<Fiber> {
        let mut all: Queue<Fiber> = std::iter::from_fn(|| self.local().started.pop()).collect();
        all.append(self.backlog.take_all(cs));
        all.append(std::iter::from_fn(|| self.yielders.pop(cs)).collect());
        all
    }
}
