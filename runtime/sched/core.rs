//! An M's life: find a task, run it, and again.
//!
//! All of this runs on the M's own stack. The thread pointer is on the M's own block, except in
//! `run`, which moves it straight from one task's block to the next: a write costs more than the
//! rest of a switch. So `run`, and all that it calls, touches no thread-local but errno.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Duration;

use crossbeam_deque::Worker;

use super::chaos::{self, Fuse, Site};
use super::critical::Critical;
use super::events::Event;
use super::fiber::{Fiber, Switch};
use super::global::Stopped;
use super::lookahead::Lookahead;
use super::machine::Machine;
use super::pool::Taken;
use super::processor::{Held, Processor, Work};
use super::scheduler::Scheduler;
use super::steal::Haul;
use super::task::Task;
use crate::clock::{self, Nanos};
use crate::list::Owned;
use crate::platform::report::Notice;
use crate::platform::{self, cold, set_thread_pointer};

/// How many tasks may use up their first slice on a P before a preempted task is owed a turn.
const FIRST_SLICES_PER_TURN: u32 = 8;

/// The half of an M that only its own thread touches.
pub(super) struct Core {
    pub(super) machine: &'static Machine,
    pub(super) sched: &'static Scheduler,
    pub(super) cs: Critical,
    own_block: *mut u8,
    /// Taken from a queue by `run`, which could not start it.
    pub(super) picked: Option<Work>,
    /// When the running task was resumed, if it had been preempted.
    pub(super) resumed_at: Cell<Nanos>,
    /// When the M last looked for work, and whether it was then back within a wake-up's time.
    pub(super) looked_at: Nanos,
    pub(super) returns_soon: bool,
    /// Where stolen fibers land.
    pub(super) scratch: Worker<Owned<Fiber>>,
    pub(super) haul: Cell<Haul>,
    pub(super) random: u64,
    lookahead: Lookahead,
    fuse: Fuse,
}

impl Core {
    pub(super) fn new(machine: &'static Machine) -> Self {
        let scratch = Worker::new_fifo();
        machine.home.open();
        machine.lease.enter();
        Self {
            machine,
            sched: machine.sched,
            cs: Critical::of_machine(machine),
            own_block: platform::thread_pointer(),
            picked: None,
            resumed_at: Cell::new(0),
            looked_at: 0,
            returns_soon: false,
            scratch,
            haul: Cell::default(),
            random: std::ptr::from_ref(machine).addr() as u64 | 1,
            lookahead: Lookahead::new(),
            fuse: Fuse::new(machine),
        }
    }

    /// Returns when the M retires, or the runtime ends.
    pub(super) fn main(&mut self) {
        let Some(first) = self.find_runnable() else { return };
        self.run(first);
        // The keeper passed this on. Ending it sooner would lose the CPU that it has just won.
        platform::thread::wake_promptly(false);
        while let Some(fiber) = self.find_runnable() {
            self.run(fiber);
        }
    }

    /// Runs `first`, and then whatever its P has ready, for as long as that takes no thought.
    #[inline(never)]
    pub(super) fn run(&mut self, first: Owned<Fiber>) {
        let (machine, is_traced) = (self.machine, self.sched.tracer.is_some());
        first.tenancy.wait_until_vacant();
        let mut fiber = first.get();
        let held = self.cs.processor().map(Held::get);
        fiber.seat(machine);
        // SAFETY: the fiber is ours, so nobody else is on its block.
        unsafe { set_thread_pointer(fiber.block.pointer()) };
        loop {
            if is_traced {
                self.trace_run(fiber);
            }
            // SAFETY: we are seated, and on its block.
            let mut why = unsafe { self.resume(fiber) };
            if is_traced {
                self.trace_stop(fiber, why);
            } else if why == Switch::Yielded
                && let Some(p) =
                    self.cs.processor().filter(|p| p.yielders.len() > 0 && p.has_only_yielders())
            {
                (fiber, why) = self.rotate(p.get(), fiber);
            }
            // A copy for each common reason, which leaves each few branches.
            let next = if why == Switch::Parked {
                self.switch_from(held, fiber, Switch::Parked)
            } else if why == Switch::Yielded {
                self.switch_from(held, fiber, Switch::Yielded)
            } else {
                self.switch_from(held, fiber, why)
            };
            let Some(next) = next else { break };
            fiber = next;
        }
        if machine.mask_changed.load(Relaxed) {
            machine.mask_changed.store(false, Relaxed);
            self.sched.signal_mask.apply();
        }
    }

    /// # Safety
    /// As [`Fiber::resume`].
    #[inline(always)]
    unsafe fn resume(&self, fiber: &Fiber) -> Switch {
        self.machine.run.add(1);
        self.fuse.light(self.machine);
        // SAFETY: the caller's promise.
        unsafe { fiber.resume() }
    }

    /// Moves to the block of the fiber that it returns, or else to the M's own.
    #[inline(always)]
    fn switch_from(
        &mut self,
        held: Option<&'static Processor>,
        fiber: &'static Fiber,
        why: Switch,
    ) -> Option<&'static Fiber> {
        // SAFETY: a task that has parked is its waker's to queue. Any other is ours.
        let mut last = (why != Switch::Parked).then(|| unsafe { Owned::new(fiber.into()) });
        let next = self.choose_next(held, fiber, why, &mut last);
        if next.is_some_and(|next| std::ptr::eq(next, fiber)) {
            return next;
        }
        self.move_on(fiber, next);
        // Only now: writing the thread pointer would have waited for these.
        if let Some(next) = next.filter(|_| why == Switch::Parked) {
            self.lookahead.fetch_successor(next, fiber);
        }
        if let Some(last) = last {
            self.put_away(last, why);
        }
        next
    }

    /// Leaves `fiber` for the block of `next`, or else for the M's own.
    #[inline(always)]
    fn move_on(&self, fiber: &Fiber, next: Option<&'static Fiber>) {
        if let Some(next) = next {
            next.seat(self.machine);
        }
        // SAFETY: both blocks are ours.
        unsafe { set_thread_pointer(next.map_or(self.own_block, |next| next.block.pointer())) };
        chaos::point(Site::Vacate);
        fiber.vacate();
    }

    /// `fiber` has yielded. Runs the P's yielders in turn for as long as nothing else waits, and each
    /// yields again. Returns the last, and why it stopped.
    #[inline(never)]
    fn rotate(&self, p: &'static Processor, mut fiber: &'static Fiber) -> (&'static Fiber, Switch) {
        let (machine, sched) = (self.machine, self.sched);
        let mut upcoming = std::ptr::from_ref(fiber).addr();
        loop {
            // First of all: writing the thread pointer waits for it.
            self.lookahead.fetch(upcoming);
            let p = machine.still_holds(&self.cs, p);
            let p = p.filter(|&p| !p.wants_attention() && !sched.has_timer_due(p));
            // SAFETY: a task that has yielded is ours.
            let yielder = unsafe { Owned::new(fiber.into()) };
            let Some(Ok(rotation)) = p.map(|p| p.rotate(&self.cs, yielder)) else {
                cold();
                return (fiber, Switch::Yielded);
            };
            sched.notify(false);
            // It is vacant: only the P's holders put fibers there, and each then moved on.
            let next = rotation.next.get();
            self.move_on(fiber, Some(next));
            (fiber, upcoming) = (next, rotation.after);
            // SAFETY: we are seated, and on its block.
            let why = unsafe { self.resume(fiber) };
            if why != Switch::Yielded {
                cold();
                return (fiber, why);
            }
        }
    }

    #[cold]
    fn trace_run(&self, fiber: &Fiber) {
        self.sched.trace(&self.cs, || Event::Run {
            id: fiber.task_id.get(),
            // SAFETY: a bound task lasts until its fiber runs.
            task: unsafe { fiber.task.load(Relaxed).as_ref() },
            p: self.cs.processor().map(|p| p.index),
        });
    }

    #[cold]
    fn trace_stop(&self, fiber: &Fiber, why: Switch) {
        self.sched.trace(&self.cs, || Event::Stop { why, reason: fiber.reason.get() });
    }

    /// The fiber to switch to directly, which may be `current` again. It may take `last`.
    #[inline(always)]
    fn choose_next(
        &mut self,
        held: Option<&'static Processor>,
        current: &'static Fiber,
        why: Switch,
        last: &mut Option<Owned<Fiber>>,
    ) -> Option<&'static Fiber> {
        let (cs, sched) = (&self.cs, self.sched);
        if why == Switch::Parked {
            self.machine.counters.parks.add(1);
        }
        // After a signal the task may be inside its allocator: get off its block before all else.
        let p = self.machine.still_holds(cs, held?).filter(|_| why != Switch::Preempted)?;
        if why == Switch::Finished && std::ptr::eq(current.pool, &*sched.stacks) {
            p.put_fiber(cs, last.take()?);
        }
        if p.wants_attention() || sched.has_timer_due(p) {
            return None;
        }
        let next = p.pop(cs);
        // Queued while the next fiber is still on its way from memory. Its tenancy keeps thieves off.
        if why == Switch::Yielded && next.is_some() {
            p.push_yielder(cs, last.take()?);
            sched.notify(false);
        }
        let next = match next {
            Some(Work::Started(next)) if next.tenancy.is_vacant() => return Some(next.get()),
            Some(Work::New(task)) if task.pool.is_none() => {
                match p.take_fiber(cs, |next| !next.needs_deep_wipe.get()) {
                    Some(next) => {
                        next.bind(task);
                        return Some(next.get());
                    }
                    None => Some(Work::New(task)),
                }
            }
            None if why == Switch::Yielded => return Self::yield_alone(p, last),
            next => next,
        };
        self.picked = next;
        None
    }

    /// A task yields with nothing else on its P.
    #[inline]
    fn yield_alone(p: Held<'_>, last: &mut Option<Owned<Fiber>>) -> Option<&'static Fiber> {
        if p.sched.global.len() == 0 {
            p.begin_turn();
            return last.take().map(|same| same.get());
        }
        // It may well be waiting for a preempted task, so that one's turn is now.
        p.local().preempted_served.set((0, 0));
        p.local().passed_over.set(false);
        p.ask_attention();
        None
    }

    /// Queues or pools a fiber that has been vacated.
    #[inline(always)]
    fn put_away(&self, fiber: Owned<Fiber>, why: Switch) {
        match (why, self.cs.processor()) {
            (Switch::Yielded, Some(p)) => {
                p.push_yielder(&self.cs, fiber);
                self.sched.notify(false);
            }
            (Switch::Yielded, None) => {
                self.sched.inject(&self.cs, |global| global.ready.push_back(fiber))
            }
            (Switch::Preempted, _) => self.put_preempted(fiber),
            (Switch::Finished | Switch::Parked, _) => fiber.pool.put(&self.cs, [fiber]),
        }
    }

    #[inline(never)]
    fn put_preempted(&self, fiber: Owned<Fiber>) {
        let (machine, now) = (self.machine, clock::now());
        let allowance = machine.allowance(machine.run.get());
        let p = self.cs.processor();
        let share = allowance.map(|allowance| (allowance, self.resumed_at.get()));
        let share = share.or(self.sched.slice.zip(machine.cut_slice_began()));
        let left =
            share.map_or(0, |(share, began)| share.saturating_sub(now.saturating_sub(began)));
        let how = match self.sched.slice {
            _ if machine.is_evicted() => Stopped::Evicted,
            _ if p.is_none() && !machine.has_overrun() && !machine.is_rescuer => Stopped::Displaced,
            Some(slice) if left > self.sched.tick / 2 => Stopped::CutShort(slice - left),
            _ => Stopped::Spent,
        };
        if how != Stopped::Displaced {
            machine.counters.preemptions.add(1);
        }
        if let Some(p) = p {
            let served = &p.local().preempted_served;
            match (allowance, served.get()) {
                (Some(_), _) => served.set((now, 0)),
                (None, (_, stand_ins @ ..FIRST_SLICES_PER_TURN)) => {
                    served.set((now, stand_ins + 1))
                }
                (None, _) => {}
            }
            p.ask_attention();
        }
        self.sched.inject(&self.cs, |global| {
            global.cuts += u32::from(allowance.is_none() && matches!(how, Stopped::CutShort(_)));
            global.push_stopped(fiber, how);
        });
    }

    /// Gives a new task a fiber, whatever that takes. The M may have lost its P by the end.
    pub(super) fn start(&mut self, task: Owned<Task>) -> Owned<Fiber> {
        let (pool, sched) = (task.pool.unwrap_or(&self.sched.stacks), self.sched);
        let cached = self
            .cs
            .processor()
            .filter(|_| task.pool.is_none())
            .and_then(|p| p.take_fiber(&self.cs, |_| true));
        let fiber = match cached.map_or_else(|| pool.take(&self.cs), Taken::Idle) {
            Taken::Idle(fiber) => fiber,
            Taken::Bare(slot) => self.errand(|| until_memory_allows(|| pool.build(slot, sched))),
        };
        if fiber.needs_deep_wipe.take() {
            // SAFETY: the fiber is ours and between tasks.
            let wipe = || unsafe { fiber.block.deep_wipe() }.then_some(());
            self.errand(|| until_memory_allows(wipe));
        }
        fiber.bind(task);
        fiber
    }

    /// Runs `f`, which may allocate or block, with the P there for sysmon to take.
    pub(super) fn errand<R>(&mut self, f: impl FnOnce() -> R) -> R {
        self.machine.on_errand.store(true, Relaxed);
        self.machine.lease.leave();
        let result = f();
        self.machine.lease.enter();
        self.machine.on_errand.store(false, Relaxed);
        result
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        self.machine.home.close();
    }
}

impl Fiber {
    /// Runs on a fiber whose task has ended. If the P would next start a sibling of that task, which
    /// would get this very fiber, binds it and spares the way through the scheduler.
    #[inline(always)]
    pub(super) fn take_sibling(&self, cs: &Critical) -> bool {
        let (Some(p), sched) = (cs.processor(), self.sched) else { return false };
        let is_plain = std::ptr::eq(self.pool, &*sched.stacks) && !self.needs_deep_wipe.get();
        if !is_plain || sched.tracer.is_some() || p.wants_attention() || sched.has_timer_due(p) {
            return false;
        }
        let Some(task) = p.pop_followed(cs, |task| task.pool.is_none()) else { return false };
        p.add_credits(cs, 1);
        self.machine().run.add(1);
        self.must_give_way.store(false, Relaxed);
        self.bind(task);
        true
    }

    #[inline]
    fn bind(&self, task: Owned<Task>) {
        self.task_id.set(task.id);
        self.task.store(task.as_ptr().as_ptr(), Release);
    }
}

/// The task has been accepted, so it must not be lost. Other tasks may well free memory.
fn until_memory_allows<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    static OUT_OF_MEMORY: Notice = Notice::new();
    loop {
        if let Some(done) = attempt() {
            return done;
        }
        OUT_OF_MEMORY.say(format_args!(
            "out of memory for a task's thread-locals; it will start once malloc succeeds"
        ));
        std::thread::sleep(Duration::from_millis(1));
    }
}
