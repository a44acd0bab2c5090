//! Fetching a fiber's memory a switch before it is needed.
//!
//! Resuming a task touches its fiber, its stack and its thread-locals, each found through the last.
//! Beyond a few hundred tasks those are cache misses, which would otherwise come one after another.

use std::cell::Cell;

use super::fiber::Fiber;
use crate::platform::{block, prefetch};

const LINE: usize = 64;

/// How far below a fiber its other hot parts lie.
#[derive(Clone, Copy)]
pub(super) struct Lookahead {
    stack_top: usize,
    current: usize,
}

/// Whom a task last woke. Along a pipeline, it will wake the same one again.
#[derive(Default)]
pub(super) struct Successor {
    fiber: Cell<usize>,
    /// An address in the frame that it waited in.
    frame: Cell<usize>,
}

impl Successor {
    #[inline(always)]
    pub(super) fn set(&self, fiber: &Fiber, frame: usize) {
        self.fiber.set(std::ptr::from_ref(fiber).addr());
        self.frame.set(frame);
    }
}

impl Lookahead {
    pub(super) fn new() -> Self {
        let stack_top = block::layout().size();
        Self { stack_top, current: stack_top.wrapping_sub(Fiber::place_of_current()) }
    }

    /// For a fiber that is next in a queue. It need not be there still.
    #[inline(always)]
    pub(super) fn fetch(self, fiber: usize) {
        let below = |distance| fiber.wrapping_sub(distance);
        prefetch(fiber + LINE);
        // The last is about where a shallow stack ends.
        [0, self.current, self.stack_top + LINE, self.stack_top + 4 * LINE]
            .into_iter()
            .for_each(|distance| prefetch(below(distance)));
    }

    /// For a fiber that is about to run in place of `last`, which is in the cache already.
    #[inline(always)]
    pub(super) fn fetch_successor(self, next: &Fiber, last: *const Fiber) {
        let (fiber, frame) = (next.successor.fiber.get(), next.successor.frame.get());
        if fiber != last.addr() && fiber != 0 {
            self.fetch(fiber);
            prefetch(fiber + 2 * LINE);
            (0..7).for_each(|line| prefetch((frame + line * LINE).wrapping_sub(2 * LINE)));
        }
    }
}
