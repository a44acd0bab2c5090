//! How a task gives up its M, and how it is made runnable again.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;

use super::chaos::{self, Site};
use super::critical::Critical;
use super::events::{self, Event};
use super::fiber::{Fiber, Switch};
use super::outcome::Outcome;
use super::processor::Held;
use crate::clock::Nanos;
use crate::list::Owned;

/// What a task waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub(crate) enum Reason {
    Sleep,
    Park,
    Join,
    Scope,
    WaitGroup,
    ChanSend,
    ChanRecv,
    Select,
    Mutex,
    RwLock,
    Condvar,
    Barrier,
    Once,
    Semaphore,
    Read,
    Write,
    Future,
    Thread,
    Shutdown,
}

impl Fiber {
    /// Runs on the task, and returns once it has been readied, perhaps on another M.
    ///
    /// # Safety
    /// `cs` is this fiber's outermost section, and exactly one `ready` answers this call.
    #[inline(always)]
    pub(crate) unsafe fn park(&'static self, cs: &mut Critical, reason: Reason) {
        self.reason.set(reason);
        self.parked_at.set(self.sched.horizon.load(Relaxed));
        chaos::point(Site::Park);
        self.suspend(Switch::Parked);
        self.readied.store(false, Relaxed);
        (cs.machine, cs.badge) = (Some(self.machine()), self.badge.get());
    }

    /// As `park`, but the deadline also competes for `outcome`.
    ///
    /// # Safety
    /// As `park`; whoever else readies the fiber has won `outcome`.
    pub(crate) unsafe fn park_until(
        &'static self,
        cs: &mut Critical,
        reason: Reason,
        deadline: Nanos,
        outcome: &Outcome,
    ) {
        let timers = &cs.processor().map_or_else(|| self.sched.processor(0), |p| p.get()).timers;
        // SAFETY: the caller's promise, and the timer is cancelled unless it has won.
        unsafe {
            if timers.set(cs, self, deadline, outcome) {
                self.sched.net.cover(cs, deadline);
            }
            self.park(cs, reason);
            if outcome.token().is_some() {
                timers.cancel(cs, self);
            }
        }
    }

    /// Makes the task run next on the caller's P.
    ///
    /// # Safety
    /// The task has parked, or will before it leaves its section, and this is the one answer.
    #[inline(always)]
    pub(crate) unsafe fn ready(&'static self, cs: &Critical) {
        // SAFETY: the caller's promise.
        let fiber = unsafe { self.wake(cs) };
        match cs.processor_of(self.sched) {
            Some(p) => {
                let alone = p.push_next(cs, fiber);
                p.sched.notify(alone);
            }
            None => Self::ready_elsewhere(fiber, cs),
        }
    }

    /// Puts the task at the back of the caller's P's queue.
    ///
    /// # Safety
    /// As `ready`.
    #[inline]
    pub(crate) unsafe fn ready_later(&'static self, cs: &Critical) {
        // SAFETY: the caller's promise.
        unsafe { self.ready_by(cs, |p, fiber| p.push(cs, fiber)) }
    }

    /// As `ready_later`, for its timer.
    ///
    /// # Safety
    /// As `ready`.
    pub(super) unsafe fn ready_on_time(&'static self, cs: &Critical) {
        // SAFETY: the caller's promise.
        unsafe { self.ready_by(cs, |p, fiber| p.push_due(cs, fiber)) }
    }

    /// # Safety
    /// As `ready`.
    #[inline(always)]
    unsafe fn ready_by(&'static self, cs: &Critical, push: impl FnOnce(Held<'_>, Owned<Self>)) {
        // SAFETY: the caller's promise.
        let fiber = unsafe { self.wake(cs) };
        match cs.processor_of(self.sched) {
            Some(p) => {
                push(p, fiber);
                // An M's scheduler will take one task itself, and then sees to the rest.
                if cs.in_task() {
                    p.sched.notify(false);
                }
            }
            None => Self::ready_elsewhere(fiber, cs),
        }
    }

    /// # Safety
    /// As `ready`.
    #[inline]
    unsafe fn wake(&'static self, cs: &Critical) -> Owned<Self> {
        self.readied.store(true, Relaxed);
        chaos::point(Site::Ready);
        self.sched.trace(cs, || Event::Wake { task: self.task_id.get() });
        // SAFETY: the one answer to a park has the right to queue the fiber.
        unsafe { Owned::new(NonNull::from(self)) }
    }

    #[cold]
    #[inline(never)]
    fn ready_elsewhere(fiber: Owned<Self>, cs: &Critical) {
        fiber.sched.inject(cs, |global| global.ready.push_back(fiber));
    }

    /// The task has entered the runtime, and found that its M has no P.
    #[cold]
    pub(super) fn seek_processor(&self) {
        self.sched.abort_if_forked();
        self.must_give_way.store(!self.find_processor(), Relaxed);
    }

    /// Runs on the task, inside the runtime, when its M has no P. Returns whether it now has.
    fn find_processor(&self) -> bool {
        let machine = self.machine();
        let is_found = machine.try_acquire();
        // SAFETY: the task's section has entered the lease.
        let p = unsafe { Held::from_address(machine.lease.held()) };
        // The P may have been woken to search, which this task will not do for it.
        if p.is_some_and(|p| self.sched.end_search(p)) {
            self.sched.notify_if_needed();
        }
        is_found
    }

    /// The task is leaving the runtime, and is overdue or has no P.
    #[cold]
    pub(super) fn give_way(&self) {
        self.must_give_way.store(false, Relaxed);
        if self.machine().lease.held() != 0 || !self.find_processor() {
            events::on_preempt(self.task_id.get());
            self.suspend(Switch::Preempted);
        }
    }
}

/// Offers the caller's P to other tasks. The caller queues for one at its next entry.
pub(crate) fn release_processor() {
    let cs = Critical::enter();
    if let Some(machine) = cs.machine
        && let Some(p) = machine.release()
    {
        machine.counters.handoffs.add(1);
        machine.sched.hand_off(&cs, p, machine);
    }
    cs.leave_quietly();
}
