//! Fibers of one stack size, carved from large reservations.
//!
//! ```text
//! one slot   | guard |      <- stack | block | Fiber | stagger |
//! ```
//!
//! A slot is *bare* (address space only), *idle* (a built fiber) or out. A *credit* is a promise of
//! a slot: `spawn` takes one, so that a task which was accepted can always start. Invariant: bare
//! and idle slots number at least the credits that are out.

use std::cell::{Cell, UnsafeCell};
use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, OnceLock, PoisonError};

use corosensei::stack::STACK_ALIGNMENT;

use super::critical::Critical;
use super::fiber::Fiber;
use super::guards::Guard;
use super::lock::Lock;
use super::scheduler::Scheduler;
use crate::list::{Link, Linked, List, Owned, Queue};
use crate::platform::block::{self, Block};
use crate::platform::memory::{self, Mapping};

/// One bit for each slot of a slab. Memory goes back to the OS best by whole slabs, so they are small.
type Slots = u128;
const MAX_SLOTS: usize = Slots::BITS as usize;
const FIRST_SLOTS: usize = 8;
/// In a full-size slab, this many slots get their guards and first pages at once. Timers wait for
/// that, some microseconds a slot, and more would save little.
const BATCH: usize = 4;

/// How many slabs a P looks through for one of its own.
const MOST_BUILDERS: usize = 64;

/// Larger than any signal frame, which the kernel writes without probing.
const GUARD_SIZE: usize = 16 << 10;
/// Room for the preemption signal's frame, beyond what the task asked for.
const SLACK: usize = 4 << 10;
/// Slots end at different steps of a cache line, so that their hot parts do not all fall in the same
/// cache sets. More steps would push a shallow stack onto a third page.
const STAGGER_STEPS: usize = 19;
/// Address space that stacks leave free under a limit, so that accepted tasks can still allocate.
const HEADROOM: usize = 64 << 20;

/// The sizes of a slot's parts.
#[derive(Clone, Copy)]
struct Plan {
    guard: usize,
    stride: usize,
}

impl Plan {
    fn new(stack_size: usize) -> Self {
        let (page, block) = (memory::page_size(), block::layout());
        let guard = GUARD_SIZE.next_multiple_of(page);
        let top =
            block.size() + block.align() + size_of::<Fiber>() + STAGGER_STEPS * align_of::<Fiber>();
        // An odd number of pages spreads neighbours over the sets of the TLB.
        Self { guard, stride: ((guard + SLACK + stack_size + top).div_ceil(page) | 1) * page }
    }
}

pub(super) struct Slab {
    mapping: Mapping,
    plan: Plan,
    slots: usize,
    number: SlabNumber,
    /// A bit for each batch whose guards are in place, for good.
    prepared: AtomicU32,
    // The rest is under the pool's lock.
    bare: Cell<Slots>,
    /// The P that is using up its bare slots. Tasks that start in a row often run in a row, and a CPU
    /// fetches ahead if their stacks are evenly spaced. Two Ps would contend for its page tables.
    builder: Cell<Option<usize>>,
    built: Cell<Slots>,
    idle: UnsafeCell<Queue<Fiber>>,
    /// Whether a slot came or went since `trim` last looked.
    used: Cell<bool>,
    link: Link<Self>,
    stock_link: Link<Self>,
}

struct Stock;

impl Linked for Slab {
    fn link(&self) -> &Link<Self> {
        &self.link
    }
}

impl Linked<Stock> for Slab {
    #[allow(clippy::misnamed_getters)]
    fn link(&self) -> &Link<Self> {
        &self.stock_link
    }
}

impl Slab {
    fn area(&self, slots: Range<usize>) -> Range<usize> {
        let first = self.mapping.range().start;
        first + slots.start * self.plan.stride..first + slots.end * self.plan.stride
    }

    fn fiber(&self, index: usize) -> NonNull<Fiber> {
        let end = self.area(index..index + 1).end - index % STAGGER_STEPS * align_of::<Fiber>();
        NonNull::new((end - size_of::<Fiber>()) as *mut Fiber).expect("a mapping is not at zero")
    }

    fn guard(&self, index: usize) -> Range<usize> {
        let start = self.area(index..index + 1).start;
        start..start + self.plan.guard
    }

    /// Where the block starts, and the stack below it ends.
    fn block_start(&self, index: usize) -> usize {
        let layout = block::layout();
        (self.fiber(index).addr().get() - layout.size())
            & !(layout.align().max(STACK_ALIGNMENT) - 1)
    }

    /// The pages that every task touches.
    fn top(&self, index: usize) -> Range<usize> {
        let start = self.block_start(index);
        start - start % memory::page_size()..self.area(index..index + 1).end
    }

    /// Faults in a bare slot's first pages. Returns whether it has its guard too.
    fn prepare(&self, index: usize) -> bool {
        let bit = 1 << (index / BATCH);
        if self.slots == MAX_SLOTS && index.is_multiple_of(BATCH) {
            let each = |part: fn(&Self, usize) -> _| std::array::from_fn(|i| part(self, index + i));
            // SAFETY: a slot's guard holds nothing, whoever has the slot.
            if unsafe { memory::prepare_stacks::<BATCH>(each(Self::guard), each(Self::top)) } {
                self.prepared.fetch_or(bit, Release);
            }
        }
        let is_prepared = self.prepared.load(Acquire) & bit != 0;
        if !is_prepared {
            memory::populate(self.top(index));
        }
        is_prepared
    }

    /// `Shelves` proves that the pool is locked.
    #[allow(clippy::mut_from_ref)]
    fn idle<'a>(&'a self, _: &'a mut Shelves) -> &'a mut Queue<Fiber> {
        // SAFETY: the queue is used only through this method, under the lock.
        unsafe { &mut *self.idle.get() }
    }

    fn free_slots(&self, shelves: &mut Shelves) -> usize {
        self.bare.get().count_ones() as usize + self.idle(shelves).len()
    }
}

fn each_bit(mut bits: Slots) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
        bits &= bits - 1;
        Some(index)
    })
}

/// Unique in the process, which makes the numbers of a slab's blocks unique.
struct SlabNumber(u32);

/// The next number never used, and those given back.
static SLAB_NUMBERS: Mutex<(u32, Vec<u32>)> = Mutex::new((0, Vec::new()));

impl SlabNumber {
    fn new() -> Option<Self> {
        let (next, returned) = &mut *SLAB_NUMBERS.lock().unwrap_or_else(PoisonError::into_inner);
        let fresh = || {
            (*next < block::MAX_BLOCKS / Slots::BITS).then(|| std::mem::replace(next, *next + 1))
        };
        returned.pop().or_else(fresh).map(Self)
    }
}

impl Drop for SlabNumber {
    fn drop(&mut self) {
        SLAB_NUMBERS.lock().unwrap_or_else(PoisonError::into_inner).1.push(self.0);
    }
}

#[derive(Clone, Copy)]
pub(super) struct Slot {
    slab: &'static Slab,
    index: usize,
}

/// What a credit buys.
pub(super) enum Taken {
    Idle(Owned<Fiber>),
    Bare(Slot),
}

#[derive(Default)]
struct Shelves {
    slabs: List<Slab>,
    /// The slabs that have a free slot, those with an idle fiber first.
    stock: List<Slab, Stock>,
    credits: usize,
    slots: usize,
    built: usize,
}

impl Shelves {
    /// Changes a slab's free slots, and keeps `stock` in step.
    fn change<R>(&mut self, slab: &Slab, f: impl FnOnce(&mut Self) -> R) -> R {
        // SAFETY: a slab is in stock exactly while it has a free slot, and outlives that.
        unsafe {
            if slab.free_slots(self) > 0 {
                self.stock.remove(slab.into());
            }
            let result = f(self);
            if !slab.idle(self).is_empty() {
                self.stock.push_front(slab.into());
            } else if slab.bare.get() != 0 {
                self.stock.push_back(slab.into());
            }
            result
        }
    }
}

pub(super) struct Pool {
    pub(super) stack_size: usize,
    plan: Plan,
    shelves: Lock<Shelves>,
    /// The pool for another stack size.
    next: OnceLock<Box<Pool>>,
}

impl Pool {
    pub(super) fn new(stack_size: usize) -> Self {
        Self {
            stack_size,
            plan: Plan::new(stack_size),
            shelves: Lock::default(),
            next: OnceLock::new(),
        }
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |pool| pool.next.get().map(|next| &**next))
    }

    /// Finds or makes the pool for a size, rounded up by at most a quarter so that pools stay few.
    pub(super) fn for_size(&self, stack_size: usize) -> &Self {
        let rounded = stack_size.next_multiple_of(stack_size.next_power_of_two() / 8);
        let mut pool = self;
        while pool.stack_size != stack_size && pool.stack_size != rounded {
            pool = pool.next.get_or_init(|| Box::new(Self::new(rounded)));
        }
        pool
    }

    /// Takes between one and `most` credits. Not for a critical section: it may reserve a slab.
    pub(super) fn take_credits(&self, most: usize) -> io::Result<usize> {
        loop {
            let cs = Critical::enter();
            let mut shelves = self.shelves.lock(&cs);
            let (taken, slots) = (most.min(shelves.credits), shelves.slots);
            shelves.credits -= taken;
            drop(shelves);
            drop(cs);
            if taken > 0 {
                return Ok(taken);
            }
            self.grow(slots)?;
        }
    }

    pub(super) fn return_credits(&self, cs: &Critical, credits: usize) {
        self.shelves.lock(cs).credits += credits;
    }

    fn grow(&self, slots_so_far: usize) -> io::Result<()> {
        let exhausted = |cause: &dyn std::fmt::Display| {
            let message = format!(
                "out of address space for task stacks, with {slots_so_far} of {} KiB reserved: {} ({cause}); \
                 a smaller stack_size or SWARD_STACK_SIZE fits more",
                self.stack_size >> 10,
                memory::limit_reached(),
            );
            io::Error::new(io::ErrorKind::OutOfMemory, message)
        };
        // Starting a task takes a little heap: its module table and its malloc cache.
        let headroom = HEADROOM.next_multiple_of(memory::page_size());
        let len = |slots| slots * self.plan.stride;
        let mut slots = slots_so_far.clamp(FIRST_SLOTS, MAX_SLOTS);
        let mut mapping = loop {
            match Mapping::reserve(len(slots) + headroom) {
                Ok(mapping) => break mapping,
                Err(error) if slots == 1 => return Err(exhausted(&error)),
                Err(_) => slots /= 2,
            }
        };
        // Mappings are placed downwards, so the next slab will join on to what is kept.
        mapping.keep_last(len(slots));
        let slab = &*Box::leak(Box::new(Slab {
            mapping,
            plan: self.plan,
            slots,
            number: SlabNumber::new().ok_or_else(|| exhausted(&"no thread ids are left"))?,
            prepared: AtomicU32::new(0),
            bare: Cell::new(0),
            builder: Cell::new(None),
            built: Cell::new(0),
            idle: UnsafeCell::default(),
            used: Cell::new(true),
            link: Link::new(),
            stock_link: Link::new(),
        }));
        let cs = Critical::enter();
        let mut shelves = self.shelves.lock(&cs);
        // SAFETY: the slab is new, and `trim_one` unlists it before freeing it.
        unsafe { shelves.slabs.push_back(slab.into()) };
        shelves.change(slab, |_| slab.bare.set(Slots::MAX >> (MAX_SLOTS - slots)));
        shelves.slots += slots;
        shelves.credits += slots;
        Ok(())
    }

    /// Spends a credit.
    pub(super) fn take(&self, cs: &Critical) -> Taken {
        let mut shelves = self.shelves.lock(cs);
        // SAFETY: a slab is freed only once none of its slots is out.
        let lasting = |slab: NonNull<Slab>| unsafe { slab.as_ref() };
        let first = lasting(shelves.stock.front().expect("a credit is backed by a slot"));
        if !first.idle(&mut shelves).is_empty() {
            first.used.set(true);
            let fiber = shelves.change(first, |shelves| first.idle(shelves).pop_front());
            return Taken::Idle(fiber.expect("there was one"));
        }
        let p = cs.processor().map(|p| p.index);
        let is_open = |slab: &&Slab| slab.builder.get().is_none() || slab.builder.get() == p;
        let slab =
            shelves.stock.iter().take(MOST_BUILDERS).map(lasting).find(is_open).unwrap_or(first);
        slab.used.set(true);
        slab.builder.set(slab.builder.get().or(p));
        let index = slab.bare.get().trailing_zeros() as usize;
        match slab.bare.get() & !(1 << index) {
            0 => shelves.change(slab, |_| slab.bare.set(0)),
            // It keeps its place in the stock.
            rest => slab.bare.set(rest),
        }
        Taken::Bare(Slot { slab, index })
    }

    /// Takes back vacant fibers that are between tasks.
    pub(super) fn put(&self, cs: &Critical, fibers: impl IntoIterator<Item = Owned<Fiber>>) {
        let mut shelves = self.shelves.lock(cs);
        for fiber in fibers {
            let slab = fiber.slot.slab;
            slab.used.set(true);
            shelves.change(slab, |shelves| slab.idle(shelves).push_front(fiber));
            shelves.credits += 1;
        }
    }

    /// Builds a fiber in a bare slot. It calls malloc, and gives `None` if that fails.
    pub(super) fn build(
        &'static self,
        slot: Slot,
        sched: &'static Scheduler,
    ) -> Option<Owned<Fiber>> {
        let Slot { slab, index } = slot;
        let (guard, block_start) = (slab.guard(index), slab.block_start(index));
        let (stack, is_marked) = (guard.end..block_start, slab.prepare(index));
        // SAFETY: the slot is ours, and these are its parts.
        let fiber = unsafe {
            let block = Block::build(
                NonNull::new(block_start as *mut u8)?,
                slab.number.0 * Slots::BITS + index as u32,
            )?;
            Fiber::build(
                slab.fiber(index),
                block,
                stack,
                Guard::new(guard, is_marked),
                slot,
                self,
                sched,
            )
        };
        let cs = Critical::off_task();
        let mut shelves = self.shelves.lock(&cs);
        slab.built.set(slab.built.get() | 1 << index);
        shelves.built += 1;
        Some(fiber)
    }

    /// Fibers built, and bytes reserved.
    pub(super) fn size(&self, cs: &Critical) -> (usize, usize) {
        let shelves = self.shelves.lock(cs);
        (shelves.built, shelves.slots * self.plan.stride)
    }

    /// Visits every built fiber, with the pool locked.
    pub(super) fn each_fiber(&self, cs: &Critical, visit: impl FnMut(&Fiber)) {
        self.every_nth_fiber(cs, 1, visit);
    }

    /// Visits one in `step` of them, at a cost that grows with the slabs rather than the fibers.
    pub(super) fn every_nth_fiber(
        &self,
        cs: &Critical,
        step: usize,
        mut visit: impl FnMut(&Fiber),
    ) {
        let mut to_skip = 0;
        for slab in self.shelves.lock(cs).slabs.iter() {
            // SAFETY: listed slabs and built fibers last while the pool is locked.
            let slab = unsafe { slab.as_ref() };
            let count = slab.built.get().count_ones() as usize;
            if to_skip < count {
                for index in each_bit(slab.built.get()).skip(to_skip).step_by(step) {
                    // SAFETY: as above.
                    visit(unsafe { slab.fiber(index).as_ref() });
                    to_skip += step;
                }
            }
            to_skip -= count;
        }
    }

    pub(super) fn slab_count(&self) -> usize {
        self.shelves.lock(&Critical::off_task()).slabs.len()
    }

    /// Gives the OS what is free in the next slab in turn, unless that slab has been used since its
    /// last turn. Returns whether it left idle fibers there. Only for the keeper thread.
    pub(super) fn trim_one(&self, even_if_used: bool) -> bool {
        let cs = Critical::off_task();
        let mut shelves = self.shelves.lock(&cs);
        let Some(node) = shelves.slabs.pop_front() else { return false };
        // SAFETY: it has just come off this list, and only this function frees slabs.
        let slab = unsafe {
            shelves.slabs.push_back(node);
            node.as_ref()
        };
        let (free, has_idle) = (slab.free_slots(&mut shelves), !slab.idle(&mut shelves).is_empty());
        if slab.used.replace(false) && !even_if_used {
            return has_idle || free == slab.slots;
        }
        if free > shelves.credits || !(has_idle || free == slab.slots) {
            return false;
        }
        // The free slots are out, on our credits, while we work on them.
        shelves.credits -= free;
        let (mut bare, mut idle) =
            shelves.change(slab, |shelves| (slab.bare.take(), std::mem::take(slab.idle(shelves))));
        drop(shelves);

        while let Some(fiber) = idle.pop_front() {
            // SAFETY: an idle fiber's block is wiped, and the fiber goes with it.
            if unsafe { fiber.block.retire() }.is_err() {
                self.put(&cs, [fiber]);
                continue;
            }
            let bit = 1 << fiber.slot.index;
            let mut shelves = self.shelves.lock(&cs);
            slab.built.set(slab.built.get() & !bit);
            shelves.built -= 1;
            drop(shelves);
            fiber.guard.remove(&cs);
            Fiber::destroy(fiber);
            bare |= bit;
        }

        if bare.count_ones() as usize == slab.slots {
            let mut shelves = self.shelves.lock(&cs);
            shelves.slots -= slab.slots;
            // SAFETY: it is listed, and with every slot ours nothing else refers to it.
            unsafe {
                shelves.slabs.remove(node);
                drop(shelves);
                drop(Box::from_raw(node.as_ptr()));
            }
            return false;
        }
        for first in each_bit(bare & !(bare << 1)) {
            let run = first..first + (bare >> first).trailing_ones() as usize;
            // SAFETY: these slots are ours, and bare.
            unsafe { memory::discard(slab.area(run)) };
        }
        let mut shelves = self.shelves.lock(&cs);
        shelves.change(slab, |_| slab.bare.set(bare));
        slab.builder.set(None);
        shelves.credits += bare.count_ones() as usize;
        false
    }
}
