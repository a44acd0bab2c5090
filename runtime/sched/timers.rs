//! Each P's timers. A task waits for at most one deadline, so the timer is part of its fiber.
//!
//! A P fires its own at each switch, an idle P fires anyone's, and sysmon fires those that nobody
//! else is in a position to.

use std::cell::Cell;
use std::mem::offset_of;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::chaos::{self, Site};
use super::critical::Critical;
use super::fiber::Fiber;
use super::heap::{Heap, Node};
use super::lock::Lock;
use super::outcome::Outcome;
use crate::clock::{NEVER, Nanos};

/// Under the lock of the [`Timers`] that it is set on.
pub(super) struct Timer {
    node: Node,
    outcome: Cell<*const Outcome>,
}

impl Timer {
    pub(super) fn new() -> Self {
        Self { node: Node::default(), outcome: Cell::new(ptr::null()) }
    }
}

const NODE_IN_FIBER: usize = offset_of!(Fiber, timer) + offset_of!(Timer, node);

pub(super) struct Timers {
    earliest: AtomicU64,
    heap: Lock<Heap>,
}

impl Default for Timers {
    fn default() -> Self {
        Self { earliest: AtomicU64::new(NEVER), heap: Lock::default() }
    }
}

impl Timers {
    #[inline]
    pub(super) fn earliest(&self) -> Nanos {
        self.earliest.load(Relaxed)
    }

    fn with<R>(&self, cs: &Critical, f: impl FnOnce(&mut Heap) -> R) -> R {
        let mut heap = self.heap.lock(cs);
        let result = f(&mut heap);
        self.earliest.store(heap.first().map_or(NEVER, |(deadline, _)| deadline), Relaxed);
        result
    }

    fn node(fiber: &Fiber) -> NonNull<Node> {
        // SAFETY: the offset is that of a field. The pointer keeps the whole fiber's provenance.
        unsafe { NonNull::from(fiber).byte_add(NODE_IN_FIBER).cast() }
    }

    /// At the deadline, expires `outcome` and readies the fiber if that wins. Returns whether this
    /// is now the earliest timer.
    ///
    /// # Safety
    /// The fiber is the caller's, and parks next. Unless the timer wins, it calls `cancel` on these
    /// timers before `outcome` goes.
    pub(super) unsafe fn set(
        &self,
        cs: &Critical,
        fiber: &Fiber,
        deadline: Nanos,
        outcome: &Outcome,
    ) -> bool {
        self.with(cs, |heap| {
            fiber.timer.outcome.set(outcome);
            // SAFETY: the caller's promise.
            unsafe { heap.push(Self::node(fiber), deadline) };
            deadline < self.earliest()
        })
    }

    /// # Safety
    /// The fiber's timer was last set on these timers.
    pub(super) unsafe fn cancel(&self, cs: &Critical, fiber: &Fiber) {
        chaos::point(Site::Timer);
        // SAFETY: the caller's promise.
        self.with(cs, |heap| unsafe { heap.remove(Self::node(fiber)) });
    }

    /// Returns whether it woke a task.
    pub(super) fn fire(&self, cs: &Critical, now: Nanos) -> bool {
        let mut woke = false;
        while self.earliest() <= now {
            // SAFETY: a fiber whose timer is set stays parked, with its outcome, while we have the
            // lock. Winning the outcome gives us the right to ready it.
            unsafe {
                let winner = self.with(cs, |heap| {
                    let (_, node) = heap.first().filter(|&(deadline, _)| deadline <= now)?;
                    heap.remove(node);
                    let fiber = node.byte_sub(NODE_IN_FIBER).cast::<Fiber>().as_ref();
                    (*fiber.timer.outcome.get()).expire().then_some(fiber)
                });
                if let Some(fiber) = winner {
                    chaos::point(Site::Timer);
                    fiber.ready_on_time(cs);
                    woke = true;
                }
            }
        }
        woke
    }
}
