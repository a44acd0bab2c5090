//! What a started task runs on: a stack and a thread-local block. Fibers are pooled, and each runs
//! one task after another.
//!
//! Invariant: a fiber is suspended only inside a critical section, at depth 1.

use std::cell::{Cell, UnsafeCell};
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, compiler_fence};

use corosensei::stack::valgrind::ValgrindStackRegistration;
use corosensei::stack::{Stack, StackPointer};
use corosensei::{Coroutine, Yielder};

use super::bias::Badge;
use super::critical::Critical;
use super::global::Standing;
use super::guards::Guard;
use super::lookahead::Successor;
use super::machine::Machine;
use super::pool::{Pool, Slot};
use super::scheduler::Scheduler;
use super::survey::{Sample, peek};
use super::switch::Reason;
use super::task::Task;
use super::tenancy::Tenancy;
use super::timers::Timer;
use crate::clock::Nanos;
use crate::list::{Link, Linked, Owned};
use crate::platform::block::Block;
use crate::platform::registers::{Bookmark, Registers};
use crate::platform::{FloatModes, cold, first_frame, reset_float_modes};

/// Why a fiber handed control back to its M.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Switch {
    /// Someone else will queue it.
    Parked,
    Yielded,
    Preempted,
    Finished,
}

/// What every switch touches comes first, to share cache lines.
#[repr(C, align(64))]
pub(crate) struct Fiber {
    /// How many critical sections the task is in. Atomic for the signal handler's sake.
    pub(super) depth: AtomicU32,
    /// The task should have been preempted, or has lost its P, but was inside the runtime.
    pub(super) must_give_way: AtomicBool,
    /// Whether the task has been woken since it last parked.
    pub(super) readied: AtomicBool,
    /// Why it was last suspended, and what it last parked for.
    pub(super) last_switch: Cell<Switch>,
    pub(super) reason: Cell<Reason>,
    pub(super) tenancy: Tenancy,
    /// The block may hold a `dlopen`ed library's state from the last task.
    pub(super) needs_deep_wipe: Cell<bool>,
    /// Whether `guard` must be pinned while the fiber runs.
    shares_guard: bool,
    machine: Cell<*const Machine>,
    /// That machine's.
    pub(super) badge: Cell<Badge>,
    yielder: Cell<*const Yielder<(), Switch>>,
    pub(super) block: Block,
    pub(super) sched: &'static Scheduler,
    /// Where it was last suspended.
    pub(super) bookmark: Cell<Bookmark>,
    coroutine: UnsafeCell<Coroutine<(), Switch, (), FiberStack>>,
    /// The runtime's `horizon` when it last parked.
    pub(super) parked_at: Cell<Nanos>,
    pub(super) successor: Successor,
    /// Null between tasks. Others read it only as `census.rs` does.
    pub(super) task: AtomicPtr<Task>,
    pub(super) task_id: Cell<u64>,
    pub(super) pool: &'static Pool,
    link: Link<Self>,
    /// In a backlog, the address of a fiber some places behind it. Otherwise any number.
    pub(super) behind: Cell<usize>,
    pub(super) standing: Standing,
    pub(super) timer: Timer,
    pub(super) guard: Guard,
    pub(super) slot: Slot,
    pub(super) stack: Range<usize>,
    /// While a signal has it suspended, the task's own registers. Otherwise zeroes.
    pub(super) interrupted: Cell<Registers>,
    /// A survey's request for its stack, or null.
    pub(super) sample: AtomicPtr<Sample>,
}

// SAFETY: the cells belong to whoever runs the fiber or holds its `Owned`, and the queues that pass
// that right on synchronise. The coroutine may move between threads because its thread-locals move
// with it: to the code on its stack, the fiber is the thread.
unsafe impl Sync for Fiber {}

impl Linked for Fiber {
    fn link(&self) -> &Link<Self> {
        &self.link
    }
}

thread_local! {
    /// Null on a plain thread's block, an M's included.
    static CURRENT: Cell<*const Fiber> = const { Cell::new(ptr::null()) };
}

struct FiberStack {
    top: StackPointer,
    guard: StackPointer,
    _valgrind: ValgrindStackRegistration,
}

// SAFETY: the pool gives an aligned range with a guard at its end, in place whenever the fiber runs.
unsafe impl Stack for FiberStack {
    fn base(&self) -> StackPointer {
        self.top
    }

    fn limit(&self) -> StackPointer {
        self.guard
    }
}

impl Fiber {
    #[inline]
    pub(crate) fn current() -> Option<&'static Self> {
        // SAFETY: a fiber outlives the code that runs on its block.
        unsafe { CURRENT.get().as_ref() }
    }

    /// `current`, for a signal handler.
    pub(super) fn interrupted() -> Option<&'static Self> {
        // SAFETY: as in `current`; `build` made the fiber its block's owner.
        unsafe { Block::current_owner::<Self>().as_ref() }
    }

    pub(crate) fn scheduler(&self) -> &'static Scheduler {
        self.sched
    }

    /// # Safety
    /// `place` and `stack` are the slot's, which is the caller's; `guard` ends where `stack` starts.
    pub(super) unsafe fn build(
        place: NonNull<Self>,
        block: Block,
        stack: Range<usize>,
        guard: Guard,
        slot: Slot,
        pool: &'static Pool,
        sched: &'static Scheduler,
    ) -> Owned<Self> {
        let address = |at| StackPointer::new(at).expect("a mapping is not at zero");
        let memory = FiberStack {
            top: address(stack.end),
            guard: address(guard.pages().start),
            _valgrind: ValgrindStackRegistration::new(stack.start as *mut u8, stack.len()),
        };
        let main = move |yielder: &Yielder<(), Switch>, ()| {
            // SAFETY: the coroutine first runs after the write below, and never outlives the fiber.
            let fiber = unsafe { place.as_ref() };
            fiber.yielder.set(yielder);
            // Or a backtrace would go on into the M's stack, which the task may leave meanwhile.
            first_frame(&fiber, Self::start)
        };
        let fiber = Self {
            depth: AtomicU32::new(1),
            must_give_way: AtomicBool::new(false),
            readied: AtomicBool::new(false),
            tenancy: Tenancy::default(),
            last_switch: Cell::new(Switch::Finished),
            parked_at: Cell::new(0),
            successor: Successor::default(),
            reason: Cell::new(Reason::Park),
            bookmark: Cell::default(),
            needs_deep_wipe: Cell::new(false),
            shares_guard: !guard.is_marker(),
            machine: Cell::new(ptr::null()),
            badge: Cell::new(Badge::NOBODY),
            yielder: Cell::new(ptr::null()),
            block,
            sched,
            coroutine: UnsafeCell::new(Coroutine::with_stack(memory, main)),
            task: AtomicPtr::default(),
            task_id: Cell::new(0),
            pool,
            link: Link::new(),
            behind: Cell::new(0),
            standing: Standing::new(),
            timer: Timer::new(),
            guard,
            slot,
            stack,
            interrupted: Cell::default(),
            sample: AtomicPtr::default(),
        };
        // SAFETY: the caller's promise.
        unsafe {
            place.write(fiber);
            block.set_owner(place.as_ptr());
            Owned::new(place)
        }
    }

    /// Ends a fiber that is between tasks. Its block is the caller's to retire.
    pub(super) fn destroy(fiber: Owned<Self>) {
        // SAFETY: we own it, and between tasks nothing on its stack has a destructor to run.
        unsafe {
            (*fiber.coroutine.get()).force_reset();
            fiber.as_ptr().drop_in_place();
        }
    }

    extern "C" fn start(fiber: &&'static Self) -> ! {
        fiber.main()
    }

    /// The bottom frame of every task.
    fn main(&'static self) -> ! {
        loop {
            if !self.serve_task() {
                self.switch(Switch::Finished);
            }
        }
    }

    /// Never inlined, so that no thread-local's address is kept from one task to the next: if sward
    /// is in a library that was `dlopen`ed, a deep wipe moves them. Returns whether the fiber has
    /// its next task already.
    #[inline(never)]
    fn serve_task(&'static self) -> bool {
        drop(Critical::resumed(self));
        // Outside the section: in a `dlopen`ed library, a thread-local's first use calls malloc.
        self.set_current();
        Block::adopt();
        let cs = self.run_task();
        // SAFETY: this is our block, and `run_task` has run its destructors.
        unsafe { self.block.wipe() };
        // SAFETY: this is our block.
        self.needs_deep_wipe.set(unsafe { self.block.needs_deep_wipe() });
        reset_float_modes();
        let goes_on = self.take_sibling(&cs);
        std::mem::forget(cs);
        goes_on
    }

    /// From now on the calling task passes for a plain thread.
    pub(super) fn forget_current() {
        CURRENT.set(ptr::null());
    }

    /// Volatile, since the compiler cannot see that a wipe writes the variable.
    #[inline]
    fn set_current(&self) {
        // SAFETY: it is this thread-local's own address.
        CURRENT.with(|current| unsafe { current.as_ptr().write_volatile(self) });
        compiler_fence(SeqCst);
    }

    /// For the task, inside a critical section.
    #[inline]
    pub(super) fn machine(&self) -> &'static Machine {
        // SAFETY: `seat` set it before the fiber ran, and machines outlive tasks.
        unsafe { &*self.machine.get() }
    }

    /// For others than the task, to whom the answer may be out of date at once.
    pub(super) fn last_machine(&self) -> Option<&'static Machine> {
        // SAFETY: it is null or a machine, and machines outlive fibers.
        unsafe { peek(&self.machine).as_ref() }
    }

    /// Runs on the task. It may return on another M.
    #[inline(always)]
    pub(super) fn suspend(&self, why: Switch) {
        FloatModes::current().set_aside(|| self.switch(why));
    }

    /// `suspend`, for a caller that has the default floating-point modes.
    #[inline(always)]
    pub(super) fn switch(&self, why: Switch) {
        debug_assert_eq!(self.depth.load(Relaxed), 1);
        self.last_switch.set(why);
        if why != Switch::Finished {
            Bookmark::set(&self.bookmark);
        }
        // SAFETY: the yielder lives at the base of this very stack.
        unsafe { &*self.yielder.get() }.suspend(why);
    }

    /// Runs in the preemption signal's handler, which found the task `at` these registers.
    pub(super) fn suspend_interrupted(&self, at: Registers) {
        self.interrupted.set(at);
        self.suspend(Switch::Preempted);
        self.interrupted.set(Registers::default());
    }

    /// From the start of a block to its `CURRENT`. Nonsense if sward is in a `dlopen`ed library.
    pub(super) fn place_of_current() -> usize {
        Block::place_of(CURRENT.with(Cell::as_ptr).addr())
    }

    /// The address of the link in a fiber at `address`.
    pub(super) fn place_of_link(address: usize) -> usize {
        address.wrapping_add(std::mem::offset_of!(Self, link))
    }

    /// The running task is waking `other`, which waits in the stack frame at `frame`.
    #[inline(always)]
    pub(crate) fn note_successor(&self, other: &Self, frame: usize) {
        self.successor.set(other, frame);
    }

    /// Makes `machine` the one that runs this vacant fiber.
    #[inline]
    pub(super) fn seat(&self, machine: &'static Machine) {
        self.tenancy.seat();
        self.must_give_way.store(false, Relaxed);
        if self.machine.get() != machine {
            cold();
            self.machine.set(machine);
            self.badge.set(machine.badge);
        }
        if self.shares_guard {
            cold();
            self.guard.pin();
        }
    }

    /// Runs on the scheduler's stack.
    ///
    /// # Safety
    /// The caller is seated, and its thread pointer is on this fiber's block.
    #[inline(always)]
    pub(super) unsafe fn resume(&self) -> Switch {
        // SAFETY: only the seated M touches the coroutine, and a fiber's main never returns.
        unsafe {
            let coroutine = &mut *self.coroutine.get();
            std::hint::assert_unchecked(!coroutine.done());
            coroutine.resume(()).as_yield().unwrap_unchecked()
        }
    }

    /// Lets another M run the fiber. Call it with the thread pointer elsewhere.
    #[inline]
    pub(super) fn vacate(&self) {
        if self.shares_guard {
            cold();
            self.guard.unpin();
        }
        self.tenancy.vacate();
    }
}
