//! The front of a P's lane of started tasks: first in, first out, and stealable without a lock.
//!
//! A crossbeam deque reallocates beyond 64 entries, which the scheduler may not do. So this is
//! a ring of four, each kept within that size: pushes go to the `tail` one and pops come from the
//! `head` one.

use std::cell::Cell;

use crossbeam_deque::{Steal, Stealer, Worker};

use super::fiber::Fiber;
use super::lookahead::Lookahead;
use crate::list::Owned;

pub(super) const SEGMENT: usize = 64;
pub(super) const SEGMENTS: usize = 4;
/// A switch waits for the TLB misses of every fetch before it, and several overlap.
const FETCHED_TOGETHER: u8 = 8;

/// The owner's end.
pub(super) struct RunQueue {
    segments: [Worker<Owned<Fiber>>; SEGMENTS],
    head: Cell<usize>,
    tail: Cell<usize>,
    /// Whether a pop has failed since the last push.
    is_drained: Cell<bool>,
    /// The addresses of the last fibers pushed, for fetching them ahead of their turns: a deque cannot
    /// be peeked at. After a steal they are out of step until the next `len`.
    hints: [Cell<usize>; SEGMENT * SEGMENTS],
    pushed: Cell<u8>,
    popped: Cell<u8>,
    lookahead: Lookahead,
}

/// Everyone else's end.
pub(super) struct RunQueueStealer([Stealer<Owned<Fiber>>; SEGMENTS]);

impl RunQueue {
    pub(super) fn new() -> (Self, RunQueueStealer) {
        let segments = std::array::from_fn(|_| Worker::new_fifo());
        let stealer = RunQueueStealer(segments.each_ref().map(Worker::stealer));
        (
            Self {
                segments,
                head: Cell::new(0),
                tail: Cell::new(0),
                is_drained: Cell::new(true),
                hints: [const { Cell::new(0) }; _],
                pushed: Cell::new(0),
                popped: Cell::new(0),
                lookahead: Lookahead::new(),
            },
            stealer,
        )
    }

    #[inline]
    fn segment(&self, end: &Cell<usize>) -> &Worker<Owned<Fiber>> {
        &self.segments[end.get() % SEGMENTS]
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        let len: usize = self.segments.iter().map(Worker::len).sum();
        self.popped.set(self.pushed.get().wrapping_sub(len as u8));
        len
    }

    /// If so, it is empty.
    #[inline]
    pub(super) fn is_drained(&self) -> bool {
        self.is_drained.get()
    }

    /// Gives the fiber back if there is no room.
    #[inline]
    pub(super) fn push(&self, fiber: Owned<Fiber>) -> Result<(), Owned<Fiber>> {
        if self.segment(&self.tail).len() == SEGMENT {
            if self.tail.get() - self.head.get() == SEGMENTS - 1 {
                return Err(fiber);
            }
            self.tail.set(self.tail.get() + 1);
        }
        let pushed = self.pushed.replace(self.pushed.get().wrapping_add(1));
        self.hints[usize::from(pushed)].set(fiber.as_ptr().addr().get());
        self.segment(&self.tail).push(fiber);
        self.is_drained.set(false);
        Ok(())
    }

    #[inline]
    pub(super) fn pop(&self) -> Option<Owned<Fiber>> {
        if self.is_drained() {
            return None;
        }
        self.popped.set(self.popped.get().wrapping_add(1));
        if self.popped.get().is_multiple_of(FETCHED_TOGETHER) {
            self.fetch_ahead();
        }
        loop {
            let fiber = self.segment(&self.head).pop();
            if fiber.is_some() {
                return fiber;
            }
            if self.head == self.tail {
                self.is_drained.set(true);
                self.popped.set(self.pushed.get());
                return None;
            }
            self.head.set(self.head.get() + 1);
        }
    }

    #[inline(never)]
    fn fetch_ahead(&self) {
        let (first, waiting) =
            (self.popped.get(), self.pushed.get().wrapping_sub(self.popped.get()));
        for ahead in 0..waiting.min(FETCHED_TOGETHER) {
            self.lookahead.fetch(self.hints[usize::from(first.wrapping_add(ahead))].get());
        }
    }
}

impl RunQueueStealer {
    pub(super) fn len(&self) -> usize {
        self.0.iter().map(Stealer::len).sum()
    }

    pub(super) fn segment_len(&self, segment: usize) -> usize {
        self.0[segment].len()
    }

    /// Moves half of a segment, but at most `limit` fibers, to `into`, which is empty.
    ///
    /// It pins an epoch, which is a thread-local and may run other crates' deferred closures. So it
    /// runs on the M's own block, while the M's P can be taken.
    #[inline(never)]
    pub(super) fn steal_half(&self, segment: usize, limit: usize, into: &Worker<Owned<Fiber>>) {
        while let Steal::Retry = self.0[segment].steal_batch_with_limit(into, limit) {}
    }
}
