//! A P whose own queues are always empty: a fiber that is put there runs at once.

use std::cell::Cell;
use std::ops::Deref;
use std::ptr::NonNull;

use super::critical::Critical;
use super::fiber::Fiber;
use super::scheduler::Scheduler;
use super::task::{Task, TaskCache};
use super::timers::Timers;
use crate::list::{Link, Linked, Owned};

pub(super) struct Processor {
    pub(super) index: usize,
    pub(super) sched: &'static Scheduler,
    pub(super) timers: Timers,
    pub(super) new_tasks: NewTasks,
    local: Local,
    link: Link<Self>,
}

#[derive(Default)]
pub(super) struct Local {
    pub(super) searching: Cell<bool>,
    pub(super) tasks: TaskCache,
}

impl Local {
    pub(super) fn take_credit(&self) -> bool {
        true
    }
}

/// Holds one, for the model to run.
#[derive(Default)]
pub(super) struct NewTasks(pub(super) Cell<Option<Owned<Task>>>);

impl NewTasks {
    pub(super) fn push(&self, _: &Critical, task: Owned<Task>) -> bool {
        self.0.replace(Some(task)).is_none()
    }
}

impl Linked for Processor {
    fn link(&self) -> &Link<Self> {
        &self.link
    }
}

impl Processor {
    pub(super) fn new(index: usize, sched: &'static Scheduler) -> Self {
        let (timers, new_tasks, local) = Default::default();
        Self { index, sched, timers, new_tasks, local, link: Link::new() }
    }

    pub(super) fn len(&self) -> usize {
        0
    }

    pub(super) fn has_young(&self) -> bool {
        false
    }

    pub(super) fn has_surplus(&self) -> bool {
        false
    }
}

impl Owned<Processor> {
    pub(super) fn hold(&self) -> Held<'_> {
        Held(self.get(), &self.local)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Held<'a>(&'static Processor, &'a Local);

impl Deref for Held<'_> {
    type Target = Processor;

    fn deref(&self) -> &Processor {
        self.0
    }
}

impl<'a> Held<'a> {
    /// # Safety
    /// The address is zero, or that of a P.
    pub(super) unsafe fn from_address(address: usize) -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe { (address as *const Processor).as_ref() }.map(|p| Self(p, &p.local))
    }

    pub(super) fn get(self) -> &'static Processor {
        self.0
    }

    pub(super) fn local(self) -> &'a Local {
        self.1
    }

    pub(super) fn push(self, _: &Critical, fiber: Owned<Fiber>) {
        fiber.enqueue();
    }

    pub(super) fn push_due(self, cs: &Critical, fiber: Owned<Fiber>) {
        self.push(cs, fiber);
    }

    pub(super) fn push_next(self, cs: &Critical, fiber: Owned<Fiber>) -> bool {
        self.push(cs, fiber);
        true
    }

    pub(super) fn is_empty(self) -> bool {
        true
    }

    pub(super) fn drain(self, _: &Critical) {}

    pub(super) fn hurry(self, _: &Critical, _: NonNull<Task>) {}

    pub(super) fn hurry_children(self, _: &Critical, _: u64) {}

    pub(super) fn add_credits(self, _: &Critical, _: usize) {}
}
