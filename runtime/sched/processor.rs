//! P: the right to run tasks, and the queue of those that wait for it.
//!
//! ```text
//!   next-task slot   the task that the running one last woke
//!   run queue        two lanes, served in laps: started tasks, and new ones
//! ```
//!
//! A task from the slot, or one that a join pulled forward, continues its waker's *turn*. Such a
//! chain keeps data in the cache, but it could go on for ever, so sysmon ends it after half a slice.

use std::cell::{Cell, UnsafeCell};
use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};

use super::Apart;
use super::backlog::Backlog;
use super::critical::Critical;
use super::fiber::Fiber;
use super::lock::Lock;
use super::machine::Machine;
use super::new_tasks::NewTasks;
use super::run_queue::{RunQueue, RunQueueStealer, SEGMENT, SEGMENTS};
use super::scheduler::Scheduler;
use super::stats::Counter;
use super::task::{Task, TaskCache};
use super::timers::Timers;
use super::yielders::{Rotation, Yielders};
use crate::clock::{NEVER, Nanos};
use crate::list::{Link, Linked, Owned, Queue};
use crate::platform::cold;

/// Every so many turns a P looks beyond its own queue, if tasks may be waiting there. Go's figure: a
/// prime, so that it does not fall in step with a program's own period.
const FAIRNESS_INTERVAL: u64 = 61;
/// It does so this often even if no task can be waiting there, for the chores that go with it.
const CHORE_INTERVAL: u64 = 16 * FAIRNESS_INTERVAL;
/// Idle fibers that a P keeps.
const MOST_FIBERS: usize = 64;
/// Spare credits that a P keeps. Each is only address space.
const MOST_CREDITS: usize = 2048;

/// A task that can run.
pub(super) enum Work {
    Started(Owned<Fiber>),
    New(Owned<Task>),
}

pub(super) struct Processor {
    pub(super) index: usize,
    pub(super) sched: &'static Scheduler,
    pub(super) started: RunQueueStealer,
    /// Asks the P to look beyond its own queue at its next switch.
    attention: AtomicBool,
    /// The holder fills it when it is empty; emptying it takes the lock.
    next: AtomicPtr<Fiber>,
    next_taker: Lock<()>,
    /// Null while no M holds the P.
    owner: AtomicPtr<Machine>,
    pub(super) turns: Counter,
    /// When its holder last looked in the netpoller.
    pub(super) polled_at: AtomicU64,
    pub(super) new_tasks: Apart<NewTasks>,
    pub(super) backlog: Apart<Backlog>,
    pub(super) yielders: Apart<Yielders>,
    pub(super) timers: Apart<Timers>,
    local: Apart<Local>,
    link: Link<Self>,
}

// SAFETY: `local` is reached only through `Held`, and `link` only through `Owned`. Each has one
// holder, and the right passes between threads through the idle lock or the lease.
unsafe impl Sync for Processor {}
// SAFETY: as above.
unsafe impl Send for Processor {}

impl Linked for Processor {
    fn link(&self) -> &Link<Self> {
        &self.link
    }
}

/// The half of a P that only its holder may touch.
pub(super) struct Local {
    pub(super) started: RunQueue,
    /// Whose awaited children go first; zero if nobody's.
    following: Cell<u64>,
    /// The lane being served, and how many more tasks it has in this lap.
    lap_of_new: Cell<bool>,
    lap_left: Cell<usize>,
    /// Whether a timer has fired since the last lap of new tasks.
    sleeper_waits: Cell<bool>,
    /// The turn at which the fairness interval ends.
    fair_at: Cell<u64>,
    /// Whether a task has gone ahead of the local queue, which is then next whatever else waits.
    pub(super) passed_over: Cell<bool>,
    /// Whether this P is counted in `Idle::searching`.
    pub(super) searching: Cell<bool>,
    /// When a preempted task last had a turn here, and how many first slices have stood in for one.
    pub(super) preempted_served: Cell<(Nanos, u32)>,
    pub(super) trims_seen: Cell<u32>,
    credits: Cell<usize>,
    /// Each holds a credit.
    fibers: UnsafeCell<Queue<Fiber>>,
    pub(super) tasks: TaskCache,
}

impl Local {
    #[inline]
    pub(super) fn take_credit(&self) -> bool {
        self.credits.get().checked_sub(1).map(|left| self.credits.set(left)).is_some()
    }

    #[inline]
    fn with_fibers<R>(&self, f: impl FnOnce(&mut Queue<Fiber>) -> R) -> R {
        // SAFETY: `Local` is not shared, and no caller's `f` comes back here.
        f(unsafe { &mut *self.fibers.get() })
    }
}

impl Processor {
    pub(super) fn new(index: usize, sched: &'static Scheduler) -> Self {
        let (started, stealer) = RunQueue::new();
        let local = Local {
            started,
            following: Cell::new(0),
            lap_of_new: Cell::new(false),
            lap_left: Cell::new(0),
            sleeper_waits: Cell::new(false),
            fair_at: Cell::new(FAIRNESS_INTERVAL),
            passed_over: Cell::new(false),
            searching: Cell::new(false),
            preempted_served: Cell::new((0, 0)),
            trims_seen: Cell::new(0),
            credits: Cell::new(0),
            fibers: UnsafeCell::default(),
            tasks: TaskCache::default(),
        };
        Self {
            index,
            sched,
            started: stealer,
            attention: AtomicBool::new(false),
            next: AtomicPtr::default(),
            next_taker: Lock::default(),
            owner: AtomicPtr::default(),
            turns: Counter::default(),
            polled_at: AtomicU64::new(0),
            new_tasks: Apart::default(),
            backlog: Apart::default(),
            yielders: Apart::default(),
            timers: Apart::default(),
            local: Apart(local),
            link: Link::new(),
        }
    }

    pub(super) fn address(&self) -> usize {
        ptr::from_ref(self).expose_provenance()
    }

    pub(super) fn owner(&self) -> Option<&'static Machine> {
        // SAFETY: machines last as long as the runtime.
        unsafe { self.owner.load(Acquire).as_ref() }
    }

    pub(super) fn set_owner(&self, owner: Option<&Machine>) {
        self.owner.store(owner.map_or(ptr::null(), ptr::from_ref).cast_mut(), Release);
    }

    #[inline]
    pub(super) fn ask_attention(&self) {
        self.attention.store(true, Relaxed);
    }

    #[inline]
    pub(super) fn wants_attention(&self) -> bool {
        self.attention.load(Relaxed)
    }

    pub(super) fn take_attention(&self) -> bool {
        self.wants_attention() && self.attention.swap(false, Acquire)
    }

    #[inline]
    pub(super) fn has_next(&self) -> bool {
        !self.next.load(Relaxed).is_null()
    }

    /// For the holder and for thieves. Acquire pairs with `push_next`.
    #[inline(always)]
    pub(super) fn take_next(&self, cs: &Critical) -> Option<Owned<Fiber>> {
        if !self.has_next() {
            return None;
        }
        let _taker = self.next_taker.lock(cs);
        let fiber = NonNull::new(self.next.load(Acquire))?;
        self.next.store(ptr::null_mut(), Relaxed);
        // SAFETY: the slot held the right to the fiber, and the lock gives it to one taker.
        Some(unsafe { Owned::new(fiber) })
    }

    /// How many tasks wait here.
    pub(super) fn len(&self) -> usize {
        usize::from(self.has_next()) + self.started_len() + self.new_tasks.len()
    }

    pub(super) fn started_len(&self) -> usize {
        self.started.len() + self.backlog.len() + self.yielders.len()
    }
}

impl Owned<Processor> {
    pub(super) fn hold(&self) -> Held<'_> {
        Held(self.get(), PhantomData)
    }
}

/// A P in its holder's hands.
#[derive(Clone, Copy)]
pub(super) struct Held<'a>(&'static Processor, PhantomData<&'a Local>);

impl Deref for Held<'_> {
    type Target = Processor;

    #[inline]
    fn deref(&self) -> &Processor {
        self.0
    }
}

impl<'a> Held<'a> {
    /// # Safety
    /// The caller holds `p` for `'a`.
    #[inline]
    pub(super) unsafe fn new(p: &'static Processor) -> Self {
        Self(p, PhantomData)
    }

    /// # Safety
    /// `address` is zero, or that of a P which the caller holds for `'a`.
    #[inline]
    pub(super) unsafe fn from_address(address: usize) -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe { (address as *const Processor).as_ref().map(|p| Self::new(p)) }
    }

    #[inline]
    pub(super) fn get(self) -> &'static Processor {
        self.0
    }

    #[inline]
    pub(super) fn local(self) -> &'a Local {
        &self.0.local
    }

    #[inline]
    pub(super) fn is_empty(self) -> bool {
        !self.has_next() && self.started_len() == 0 && self.new_tasks.len() == 0
    }

    /// Puts a fiber in the next-task slot. Returns false if that sent another to the queue.
    #[inline]
    pub(super) fn push_next(self, cs: &Critical, fiber: Owned<Fiber>) -> bool {
        let was_free = !self.has_next() || !self.demote_next(cs);
        self.next.store(fiber.as_ptr().as_ptr(), Release);
        was_free
    }

    /// Moves the slot's fiber to the back of the queue, if a thief has not taken it.
    #[inline(never)]
    fn demote_next(self, cs: &Critical) -> bool {
        self.take_next(cs).map(|fiber| self.push(cs, fiber)).is_some()
    }

    /// The running task is about to wait for `task`.
    #[inline]
    pub(super) fn hurry(self, cs: &Critical, task: NonNull<Task>) {
        // SAFETY: the joiner's handle keeps it alive.
        if let Some(parent) = unsafe { self.new_tasks.hurry(cs, task) } {
            self.local().following.set(parent);
        }
    }

    /// The running task is about to wait for all of its children.
    pub(super) fn hurry_children(self, cs: &Critical, parent: u64) {
        self.new_tasks.hurry_children(cs, parent);
        self.local().following.set(parent);
    }

    /// Sends whoever would have continued this turn to the back of the queue.
    pub(super) fn end_chain(self, cs: &Critical) {
        self.local().following.set(0);
        self.new_tasks.forget_joins(cs);
        self.demote_next(cs);
    }

    /// A timer has fired. A new task may start on a cold stack, or use a whole slice, so a full lap
    /// of them would make the sleeper late: ends this one, or else keeps the next to one task.
    pub(super) fn end_lap_of_new(self) {
        match self.local().lap_of_new.get() {
            true => self.local().lap_left.set(0),
            false => self.local().sleeper_waits.set(true),
        }
    }

    #[inline]
    pub(super) fn begin_turn(self) {
        self.turns.add(1);
        if self.turns.get() == self.local().fair_at.get() {
            self.end_interval();
        }
    }

    /// Looking round costs several switches, so first see whether there can be anything to find.
    #[cold]
    #[inline(never)]
    fn end_interval(self) {
        let (local, sched) = (self.local(), self.sched);
        local.fair_at.set(self.turns.get() + FAIRNESS_INTERVAL);
        local.passed_over.set(false);
        if sched.global.len() > 0
            || sched.net.has_sockets()
            || self.timers.earliest() != NEVER
            || self.new_tasks.len() > 0
            || self.turns.get().is_multiple_of(CHORE_INTERVAL)
        {
            self.ask_attention();
        }
    }

    /// Whether nothing waits here but, perhaps, tasks that have yielded. It may say no in vain.
    #[inline(always)]
    pub(super) fn has_only_yielders(self) -> bool {
        !self.has_next() && self.new_tasks.len() == 0 && self.local().started.is_drained()
    }

    /// `pop` and then `push_yielder`, if only yielders are waiting. Otherwise gives `fiber` back.
    #[inline(always)]
    pub(super) fn rotate(
        self,
        cs: &Critical,
        fiber: Owned<Fiber>,
    ) -> Result<Rotation, Owned<Fiber>> {
        let local = self.local();
        if !self.has_only_yielders() {
            cold();
            return Err(fiber);
        }
        let rotation = self.yielders.rotate(cs, fiber)?;
        // With one lane in use there are no laps, and a newcomer to the other is next.
        local.lap_left.set(0);
        local.lap_of_new.set(false);
        self.begin_turn();
        Ok(rotation)
    }

    /// The next of the tasks that the latest join pulled forward.
    #[inline(always)]
    pub(super) fn pop_followed(
        self,
        cs: &Critical,
        will_do: impl FnOnce(&Task) -> bool,
    ) -> Option<Owned<Task>> {
        let parent = Some(self.local().following.get()).filter(|&parent| parent != 0)?;
        self.new_tasks.pop_awaited(cs, |task| task.parent == parent && will_do(task))
    }

    /// The next task of this P's own.
    #[inline(always)]
    pub(super) fn pop(self, cs: &Critical) -> Option<Work> {
        let local = self.local();
        if local.following.get() != 0 {
            if let Some(task) = self.pop_followed(cs, |_| true) {
                return Some(Work::New(task));
            }
            local.following.set(0);
        }
        if let Some(fiber) = self.take_next(cs) {
            return Some(Work::Started(fiber));
        }
        // What is left of this lap, then a lap of the other lane, then one of this.
        for _ in 0..3 {
            if local.lap_left.get() > 0 {
                local.lap_left.set(local.lap_left.get() - 1);
                let work = match local.lap_of_new.get() {
                    true => self.new_tasks.pop(cs).map(Work::New),
                    false => self.pop_started(cs).map(Work::Started),
                };
                if work.is_some() {
                    self.begin_turn();
                    return work;
                }
            }
            local.lap_of_new.set(!local.lap_of_new.get());
            local.lap_left.set(match local.lap_of_new.get() {
                true if local.sleeper_waits.take() => 1,
                true => self.new_tasks.len().min(SEGMENT),
                false => self.started_len().min(SEGMENT * SEGMENTS),
            });
        }
        None
    }

    #[inline]
    pub(super) fn add_credits(self, cs: &Critical, count: usize) {
        let credits = &self.local().credits;
        credits.set(credits.get() + count);
        if credits.get() > MOST_CREDITS {
            self.sched
                .stacks
                .return_credits(cs, credits.replace(MOST_CREDITS / 2) - MOST_CREDITS / 2);
        }
    }

    /// A fiber for a new task, whose own credit is then to spare.
    #[inline]
    pub(super) fn take_fiber(
        self,
        cs: &Critical,
        will_do: impl FnOnce(&Fiber) -> bool,
    ) -> Option<Owned<Fiber>> {
        let fiber = self.local().with_fibers(|fibers| {
            fibers.front().is_some_and(will_do).then(|| fibers.pop_front())?
        });
        fiber.inspect(|_| self.add_credits(cs, 1))
    }

    #[inline]
    pub(super) fn put_fiber(self, cs: &Critical, fiber: Owned<Fiber>) {
        self.local().with_fibers(|fibers| {
            if fibers.len() == MOST_FIBERS {
                self.sched
                    .stacks
                    .put(cs, std::iter::from_fn(|| fibers.pop_back()).take(MOST_FIBERS / 2));
            }
            fibers.push_front(fiber);
        });
    }

    /// Gives the pool back this P's fibers and credits.
    pub(super) fn flush_stacks(self, cs: &Critical) {
        let mut fibers = self.local().with_fibers(std::mem::take);
        self.sched.stacks.put(cs, std::iter::from_fn(|| fibers.pop_back()));
        self.sched.stacks.return_credits(cs, self.local().credits.take());
    }

    /// Moves every waiting task to the global queue.
    pub(super) fn drain(self, cs: &Critical) {
        self.local().following.set(0);
        let mut started = self.take_started(cs);
        self.take_next(cs).into_iter().for_each(|fiber| started.push_back(fiber));
        let new = self.new_tasks.steal(cs, usize::MAX);
        self.sched.global.with(cs, |global| {
            global.ready.append(started);
            global.new.append(new);
        });
    }
}
