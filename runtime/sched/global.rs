//! The global run queue: tasks that belong to no P.
//!
//! | lane | holds |
//! | --- | --- |
//! | `new` | tasks spawned from outside the runtime |
//! | `ready` | tasks woken from outside, those that a P gave up, tasks back from a blocking call |
//! | `preempted` | tasks that have used up a slice; they go last |
//!
//! A task that was stopped against its will may hold a lock. All such tasks stay here until they
//! run, and are also listed in the order that they were stopped, for a *boost* to walk backwards.

use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::critical::Critical;
use super::fiber::Fiber;
use super::lock::Lock;
use super::task::Task;
use crate::clock::Nanos;
use crate::list::{Link, Linked, List, Owned, Queue};

/// First slices that may be cut short, and so go ahead of the preempted tasks, before one of those
/// must have had a turn.
const MOST_CUTS: u32 = 16;

/// How a task that was stopped against its will is queued.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stopped {
    /// It lost its P while blocked.
    Displaced,
    /// It made way for a fresher task, having used this much of its slice.
    CutShort(Nanos),
    /// Its slice is over.
    Spent,
    /// It was asleep on a lock, so a boost passes it over.
    Evicted,
}

/// A fiber's part in the global queue, under that queue's lock.
pub(super) struct Standing {
    stopped: Cell<Option<Stopped>>,
    link: Link<Fiber>,
}

impl Standing {
    pub(super) fn new() -> Self {
        Self { stopped: Cell::new(None), link: Link::new() }
    }
}

struct ByRecency;

impl Linked<ByRecency> for Fiber {
    fn link(&self) -> &Link<Self> {
        &self.standing.link
    }
}

#[derive(Default)]
pub(super) struct Lanes {
    pub(super) new: Queue<Task>,
    pub(super) ready: Queue<Fiber>,
    preempted: Queue<Fiber>,
    /// See `MOST_CUTS`.
    pub(super) cuts: u32,
    stopped: List<Fiber, ByRecency>,
    /// Who is boosted next, and whether another round follows this one.
    boost_at: Option<NonNull<Fiber>>,
    boost_again: bool,
}

// SAFETY: `boost_at` points into `stopped`, which moves with it.
unsafe impl Send for Lanes {}

impl Lanes {
    pub(super) fn push_stopped(&mut self, fiber: Owned<Fiber>, how: Stopped) {
        fiber.standing.stopped.set(Some(how));
        if how != Stopped::Evicted {
            // SAFETY: `leave` unlists it whenever it is taken from its lane.
            unsafe { self.stopped.push_back(fiber.as_ptr()) };
        }
        match how {
            Stopped::Displaced => self.ready.push_back(fiber),
            Stopped::CutShort(_) => self.preempted.push_front(fiber),
            Stopped::Spent | Stopped::Evicted => self.preempted.push_back(fiber),
        }
    }

    /// For a fiber that has been taken from its lane.
    fn leave(&mut self, fiber: &Owned<Fiber>) -> Option<Stopped> {
        let how = fiber.standing.stopped.take().filter(|&how| how != Stopped::Evicted)?;
        // SAFETY: it was stopped and not evicted, so it is listed.
        unsafe {
            if self.boost_at == Some(fiber.as_ptr()) {
                self.boost_at = self.stopped.before(fiber.as_ptr());
            }
            self.stopped.remove(fiber.as_ptr());
        }
        Some(how)
    }

    /// One fiber to run now, and up to `more` to queue. A stopped one is only ever taken to run.
    pub(super) fn pop_ready(&mut self, more: usize) -> Option<(Owned<Fiber>, Queue<Fiber>)> {
        let first = self.ready.pop_front()?;
        self.leave(&first);
        let rest = std::iter::from_fn(|| {
            self.ready.front().filter(|fiber| fiber.standing.stopped.get().is_none())?;
            self.ready.pop_front()
        });
        Some((first, rest.take(more).collect()))
    }

    /// Also returns how much of its slice it has used.
    pub(super) fn pop_preempted(&mut self) -> Option<(Owned<Fiber>, Nanos)> {
        let fiber = self.preempted.pop_front()?;
        let used = if let Some(Stopped::CutShort(used)) = self.leave(&fiber) { used } else { 0 };
        if used == 0 {
            self.cuts = 0;
        }
        Some((fiber, used))
    }

    pub(super) fn set_boost(&mut self, on: bool) {
        self.boost_again = on && !self.stopped.is_empty();
        self.boost_at = self.boost_at.filter(|_| on);
    }

    pub(super) fn pop_boosted(&mut self, may_begin_round: bool) -> Option<Owned<Fiber>> {
        if self.boost_at.is_none() && may_begin_round && std::mem::take(&mut self.boost_again) {
            self.boost_at = self.stopped.back();
        }
        let node = self.boost_at?;
        // SAFETY: a listed fiber is alive, and in the lane that `push_stopped` chose for it.
        let fiber = unsafe {
            match node.as_ref().standing.stopped.get() {
                Some(Stopped::Displaced) => self.ready.remove(node),
                _ => self.preempted.remove(node),
            }
        };
        self.leave(&fiber);
        Some(fiber)
    }
}

/// The lanes, and their lengths for those who only look.
#[derive(Default)]
pub(super) struct Global {
    fresh: AtomicUsize,
    preempted: AtomicUsize,
    stopped: AtomicUsize,
    boosting: AtomicBool,
    allows_cut: AtomicBool,
    lanes: Lock<Lanes>,
}

impl Global {
    pub(super) fn with<R>(&self, cs: &Critical, f: impl FnOnce(&mut Lanes) -> R) -> R {
        let mut lanes = self.lanes.lock(cs);
        let result = f(&mut lanes);
        self.fresh.store(lanes.new.len() + lanes.ready.len(), Relaxed);
        self.preempted.store(lanes.preempted.len(), Relaxed);
        self.stopped.store(lanes.stopped.len(), Relaxed);
        self.boosting.store(lanes.boost_again || lanes.boost_at.is_some(), Relaxed);
        self.allows_cut.store(!lanes.preempted.is_empty() && lanes.cuts < MOST_CUTS, Relaxed);
        result
    }

    /// How many are `new` or `ready`.
    #[inline]
    pub(super) fn fresh(&self) -> usize {
        self.fresh.load(Relaxed)
    }

    #[inline]
    pub(super) fn preempted(&self) -> usize {
        self.preempted.load(Relaxed)
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.fresh() + self.preempted()
    }

    /// Whether a timer that is due may cut a first slice short.
    pub(super) fn allows_cut(&self) -> bool {
        self.allows_cut.load(Relaxed)
    }

    pub(super) fn has_stopped(&self) -> bool {
        self.stopped.load(Relaxed) > 0
    }

    pub(super) fn is_boosting(&self) -> bool {
        self.boosting.load(Relaxed)
    }
}
