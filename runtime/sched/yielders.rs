//! Yielding, and the back end of a P's lane of started tasks: those that have yielded since any
//! other joined it.
//!
//! A yield is a pop and a push, and on a deque those cost a quarter of the switch. Here they are one
//! turn of a ring, under a lock that is biased to the P's holder. A thief pays for that with a heavy
//! barrier, so woken tasks, which are what thieves mostly come for, go to the deques.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::critical::{Brief, Critical};
use super::fiber::{Fiber, Switch};
use super::lock::Lock;
use crate::list::Owned;
use crate::platform::{FloatModes, cold};

/// Always inlined: a frame that is open across a switch costs two mispredicted returns.
#[inline(always)]
pub(crate) fn yield_now() {
    // First, since reading them waits for all that comes before.
    let modes = FloatModes::current();
    // SAFETY: only users' code yields, and none of that runs in a section.
    let section = unsafe { Brief::enter() };
    let Some(fiber) = section.fiber else {
        cold();
        return std::thread::yield_now();
    };
    // Without a P, the M queues the task and looks for one.
    fiber.machine().lease.enter();
    modes.set_aside(|| fiber.switch(Switch::Yielded));
    fiber.machine().lease.leave();
}

#[derive(Default)]
pub(super) struct Yielders {
    len: AtomicUsize,
    ring: Lock<Ring>,
}

/// The oldest comes out first. The indices wrap by themselves, so one slot stays free.
#[repr(C)]
pub(super) struct Ring {
    front: u8,
    back: u8,
    slots: [Option<Owned<Fiber>>; 1 << u8::BITS],
}

pub(super) struct Rotation {
    pub(super) next: Owned<Fiber>,
    /// The address of the fiber that is two places behind it, for fetching ahead; or else its own.
    pub(super) after: usize,
}

impl Default for Ring {
    fn default() -> Self {
        Self { front: 0, back: 0, slots: [const { None }; _] }
    }
}

impl Ring {
    fn len(&self) -> usize {
        self.back.wrapping_sub(self.front).into()
    }

    #[inline]
    fn push(&mut self, fiber: Owned<Fiber>) {
        self.slots[usize::from(self.back)] = Some(fiber);
        self.back = self.back.wrapping_add(1);
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<Owned<Fiber>> {
        let fiber = self.slots[usize::from(self.front)].take()?;
        self.front = self.front.wrapping_add(1);
        Some(fiber)
    }
}

impl Yielders {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.len() == usize::from(u8::MAX)
    }

    #[inline(always)]
    fn with<R>(&self, cs: &Critical, f: impl FnOnce(&mut Ring) -> R) -> R {
        let mut ring = self.ring.lock(cs);
        let result = f(&mut ring);
        self.len.store(ring.len(), Relaxed);
        result
    }

    /// For the P's holder, who has seen that it is not full.
    #[inline]
    pub(super) fn push(&self, cs: &Critical, fiber: Owned<Fiber>) {
        debug_assert!(!self.is_full());
        self.with(cs, |ring| ring.push(fiber));
    }

    #[inline]
    pub(super) fn pop(&self, cs: &Critical) -> Option<Owned<Fiber>> {
        if self.len() == 0 { None } else { self.with(cs, Ring::pop) }
    }

    /// Takes the oldest and adds `fiber`, unless there is none to take.
    #[inline(always)]
    pub(super) fn rotate(
        &self,
        cs: &Critical,
        fiber: Owned<Fiber>,
    ) -> Result<Rotation, Owned<Fiber>> {
        let mut ring = self.ring.lock(cs);
        let Some(oldest) = ring.pop() else { return Err(fiber) };
        ring.push(fiber);
        let after = ring.slots[usize::from(ring.front.wrapping_add(1))].as_ref();
        Ok(Rotation { after: after.unwrap_or(&oldest).as_ptr().addr().get(), next: oldest })
    }

    /// Takes the oldest `count`, or as many as there are.
    pub(super) fn steal(&self, cs: &Critical, count: usize) -> Ring {
        let mut loot = Ring::default();
        self.with(cs, |ring| {
            std::iter::from_fn(|| ring.pop()).take(count).for_each(|fiber| loot.push(fiber))
        });
        loot
    }
}
