//! M: an OS thread, as the rest of the runtime sees it. What only the thread itself touches is in
//! `core.rs`. A record outlives its thread, and is used again for the next.

use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use super::bias::{Badge, Holder};
use super::critical::Critical;
use super::events::Event;
use super::friction::Friction;
use super::lease::Lease;
use super::lock::Lock;
use super::pinned::Home;
use super::processor::{Held, Processor};
use super::scheduler::Scheduler;
use super::stats::{Counter, Counters};
use super::task;
use crate::clock::Nanos;
use crate::list::{Link, Linked, Owned};
use crate::platform::futex::Bell;
use crate::platform::thread::ThreadHandle;

/// Task ids that an M takes from the shared counter at a time.
const ID_BATCH: u64 = 1024;

#[repr(align(128))]
pub(super) struct Machine {
    pub(super) lease: Lease,
    /// Counts *runs*: it changes whenever the M switches task, or gets a P.
    pub(super) run: Counter,
    pub(super) counters: Counters,
    pub(super) badge: Badge,
    _bias_holder: Option<Holder>,
    next_id: Cell<(u64, u64)>,
    pub(super) friction: Friction,
    pub(super) sched: &'static Scheduler,
    /// Names the M to people. The rescuer is number 0.
    pub(super) index: usize,
    /// The rescuer never takes a P.
    pub(super) is_rescuer: bool,

    // Each of these names a run, and so lapses by itself.
    /// To be preempted.
    overdue: AtomicU64,
    /// Lost its P for running too long, not for blocking.
    overran: AtomicU64,
    /// To be preempted where it sleeps on a lock.
    evicted: AtomicU64,
    /// Of a task that had been preempted, and how long it may now run.
    resumed: Note,
    /// To be preempted early in a first slice, and when that began.
    cut: Note,

    /// Whether the M is running the scheduler's own code with its lease left.
    pub(super) on_errand: AtomicBool,
    /// A task has changed the thread's signal mask.
    pub(super) mask_changed: AtomicBool,
    /// The thread's own copy of `thread`, which a signal handler can read.
    own_thread: Cell<Option<ThreadHandle>>,
    thread: Lock<Option<ThreadHandle>>,

    pub(super) home: Home,

    pub(super) bell: Bell,
    /// Set under the idle lock: the M has been called to take a P.
    pub(super) summoned: AtomicBool,
    link: Link<Self>,
    /// The record made before this one.
    pub(super) older: Option<&'static Self>,
}

/// A time that belongs to one run.
struct Note {
    run: AtomicU64,
    time: AtomicU64,
}

impl Note {
    fn new() -> Self {
        Self { run: AtomicU64::new(u64::MAX), time: AtomicU64::new(0) }
    }

    fn set(&self, run: u64, time: Nanos) {
        self.time.store(time, Relaxed);
        self.run.store(run, Release);
    }

    fn get(&self, run: u64) -> Option<Nanos> {
        (self.run.load(Acquire) == run).then(|| self.time.load(Relaxed))
    }
}

// SAFETY: the cells are touched only on the M's own thread, and `link` under the idle lock.
unsafe impl Sync for Machine {}

impl Linked for Machine {
    fn link(&self) -> &Link<Self> {
        &self.link
    }
}

impl PartialEq for Machine {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Machine {}

impl Machine {
    pub(super) fn new(
        sched: &'static Scheduler,
        is_rescuer: bool,
        older: Option<&'static Self>,
    ) -> Self {
        let holder = Holder::new();
        let no_run = || AtomicU64::new(u64::MAX);
        Self {
            lease: Lease::default(),
            run: Counter::default(),
            counters: Counters::default(),
            badge: holder.as_ref().map_or(Badge::NOBODY, Holder::badge),
            _bias_holder: holder,
            next_id: Cell::new((0, 0)),
            friction: Friction::default(),
            sched,
            index: older.map_or(0, |older| older.index + 1),
            is_rescuer,
            overdue: no_run(),
            overran: no_run(),
            evicted: no_run(),
            resumed: Note::new(),
            cut: Note::new(),
            on_errand: AtomicBool::new(false),
            mask_changed: AtomicBool::new(false),
            own_thread: Cell::new(None),
            thread: Lock::default(),
            home: Home::new(),
            bell: Bell::default(),
            summoned: AtomicBool::new(false),
            link: Link::new(),
            older,
        }
    }

    /// On the M's thread, as it starts and ends.
    pub(super) fn set_thread(&self, thread: Option<ThreadHandle>) {
        self.own_thread.set(thread);
        *self.thread.lock(&Critical::off_task()) = thread;
    }

    /// For sysmon.
    pub(super) fn thread(&self) -> Option<ThreadHandle> {
        *self.thread.lock(&Critical::off_task())
    }

    /// On the M's thread, inside the runtime.
    #[inline]
    pub(super) fn next_task_id(&self) -> u64 {
        let (mut next, mut end) = self.next_id.get();
        if next == end {
            next = task::reserve_ids(ID_BATCH);
            end = next + ID_BATCH;
        }
        self.next_id.set((next + 1, end));
        next
    }

    /// On the M's thread, inside the runtime.
    pub(super) fn acquire(&'static self, p: Owned<Processor>) {
        self.sched.trace(&Critical::of_machine(self), || Event::Acquire { p: p.index });
        self.run.add(1);
        p.set_owner(Some(self));
        self.lease.grant(p.address());
    }

    /// As `cs.processor()` if that is `p`, but a CPU need not wait for the lease to go on with it. It
    /// may say no in vain.
    #[inline(always)]
    pub(super) fn still_holds<'a>(
        &self,
        cs: &'a Critical,
        p: &'static Processor,
    ) -> Option<Held<'a>> {
        debug_assert!(cs.machine == Some(self));
        // SAFETY: the section has entered this lease, which names the P.
        self.lease.holds(p.address()).then(|| unsafe { Held::new(p) })
    }

    /// On the M's thread, inside the runtime, when it has no P.
    pub(super) fn try_acquire(&'static self) -> bool {
        !self.is_rescuer && self.sched.take_processor(self).map(|p| self.acquire(p)).is_some()
    }

    /// On the M's thread, inside the runtime.
    pub(super) fn release(&self) -> Option<Owned<Processor>> {
        // SAFETY: the lease held the right to the P.
        let p = unsafe { Owned::new(NonNull::new(self.lease.surrender() as *mut Processor)?) };
        p.set_owner(None);
        Some(p)
    }

    /// For sysmon.
    pub(super) fn revoke(
        &self,
        p: &'static Processor,
        run: u64,
        overran: bool,
    ) -> Option<Owned<Processor>> {
        self.overran.store(if overran { run } else { u64::MAX }, Relaxed);
        self.lease.revoke(p.address()).then(|| {
            p.set_owner(None);
            // SAFETY: the lease has passed the right to us.
            unsafe { Owned::new(p.into()) }
        })
    }

    fn names_this_run(&self, mark: &AtomicU64) -> bool {
        mark.load(Acquire) == self.run.get()
    }

    /// For sysmon. The mark goes first: a signal left over from an earlier run may then come early,
    /// but this one cannot be missed.
    pub(super) fn preempt(&self, run: u64, after: Duration) {
        self.overdue.store(run, Release);
        if let Some(thread) = self.thread() {
            thread.interrupt_after(after);
        }
    }

    /// For sysmon.
    pub(super) fn cut_short(&self, run: u64, began: Nanos) {
        self.cut.set(run, began);
        self.preempt(run, Duration::ZERO);
    }

    /// When this run began, if it is a first slice that has been cut short.
    pub(super) fn cut_slice_began(&self) -> Option<Nanos> {
        self.cut.get(self.run.get())
    }

    /// For sysmon: preempts a task that is asleep on a lock, and returns whether it was. With
    /// `blindly`, preempts it whatever call it is in, which may then fail with EINTR.
    pub(super) fn evict(&self, run: u64, blindly: bool) -> bool {
        let Some(thread) = self.thread().filter(|_| !self.on_errand.load(Relaxed)) else {
            return false;
        };
        let mark =
            || [&self.evicted, &self.overdue].into_iter().for_each(|mark| mark.store(run, Release));
        if blindly {
            mark();
            thread.interrupt_now();
        }
        blindly || thread.interrupt_futex_wait(mark)
    }

    /// On the M's thread, also in a signal handler.
    pub(super) fn interrupt_self(&self, after: Duration) {
        if let Some(thread) = self.own_thread.get() {
            thread.interrupt_after(after);
        }
    }

    /// On the M's thread: the next signal ends this run.
    pub(super) fn mark_overdue(&self) {
        self.overdue.store(self.run.get(), Release);
    }

    /// On the M's thread, with the signal blocked.
    pub(super) fn preempt_self(&self) {
        self.mark_overdue();
        if let Some(thread) = self.own_thread.get() {
            thread.interrupt_now();
        }
    }

    pub(super) fn is_overdue(&self) -> bool {
        self.names_this_run(&self.overdue) || self.lease.held() == 0
    }

    pub(super) fn has_overrun(&self) -> bool {
        self.names_this_run(&self.overran)
    }

    pub(super) fn is_evicted(&self) -> bool {
        self.names_this_run(&self.evicted)
    }

    /// The next run is of a task that had been preempted.
    pub(super) fn expect_resumed(&self, allowance: Nanos) {
        self.resumed.set(self.run.get() + 1, allowance);
    }

    pub(super) fn allowance(&self, run: u64) -> Option<Nanos> {
        self.resumed.get(run)
    }
}
