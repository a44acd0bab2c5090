//! Where an M looks for a task, and in what order.

use std::sync::atomic::Ordering::Relaxed;

use super::core::Core;
use super::fiber::Fiber;
use super::processor::{Held, Work};
use super::run_queue::SEGMENT;
use crate::clock::{self, Nanos};
use crate::list::Owned;

/// How stale the last poll may be before a busy P polls again.
const BUSY_POLL_INTERVAL: Nanos = 200_000;
/// About what it takes to wake a thread.
const BRIEF_RUN: Nanos = 50_000;
/// How long fresher tasks may keep preempted ones off a P when there is no slice to go by.
const DEFAULT_TURN: Nanos = 10_000_000;

impl Core {
    /// Blocks until there is a task to run. `None` ends the thread.
    pub(super) fn find_runnable(&mut self) -> Option<Owned<Fiber>> {
        let mut has_run = true;
        loop {
            let fiber =
                match self.picked.take().or_else(|| self.find_work(std::mem::take(&mut has_run))) {
                    Some(Work::Started(fiber)) => fiber,
                    Some(Work::New(task)) => {
                        self.stop_searching();
                        self.start(task)
                    }
                    None if self.go_idle() => continue,
                    None => return None,
                };
            if self.cs.processor().is_some() || self.machine.try_acquire() {
                self.stop_searching();
                return Some(fiber);
            }
            // sysmon took the P during an errand.
            self.sched.inject(&self.cs, |global| global.ready.push_back(fiber));
        }
    }

    /// `None` if there is nothing to do, or no P to do it with.
    fn find_work(&mut self, has_run: bool) -> Option<Work> {
        if self.cs.processor().is_none() && !self.machine.try_acquire() {
            return None;
        }
        let p = self.cs.processor().filter(|p| p.index < self.sched.active_procs())?;
        let now = self.sched.now();
        let away = now - std::mem::replace(&mut self.looked_at, now);
        if has_run {
            self.returns_soon = away < BRIEF_RUN;
        }

        if self.retreat(p, now) {
            return None;
        }

        // 0. A preempted task that may hold a lock which blocks other Ms.
        if let Some(work) = self.take_boosted() {
            return Some(work);
        }
        // 1. Now and then, those that a busy local queue would starve.
        let woke = p.timers.fire(&self.cs, now);
        if woke {
            p.end_lap_of_new();
        }
        if (p.take_attention() || woke)
            && let Some(work) = self.be_fair(now)
        {
            return Some(work);
        }
        // 2. The next-task slot, then the local queue.
        p.local().passed_over.set(false);
        if let Some(work) = self.take_local() {
            return Some(work);
        }
        // 3. The global queue.
        if let Some(work) = self.take_global() {
            return Some(work);
        }
        // 4. The netpoller, and other Ps' timers.
        self.poll(p, now);
        self.sched.processors().for_each(|other| _ = other.timers.fire(&self.cs, now));
        if let Some(work) = self.take_local() {
            return Some(work);
        }
        // 5. Half of another P's queue.
        if let Some(work) = self.steal() {
            return Some(work);
        }
        // 6. A task that has already used up a slice.
        self.take_preempted()
    }

    fn poll(&self, p: Held<'_>, now: Nanos) {
        p.polled_at.store(now, Relaxed);
        self.sched.net.poll_now(&self.cs, now);
    }

    fn be_fair(&self, now: Nanos) -> Option<Work> {
        let (p, sched) = (self.cs.processor()?, self.sched);
        p.end_chain(&self.cs);
        if sched.net.time_since_poll(now) >= BUSY_POLL_INTERVAL {
            self.poll(p, now);
        }
        if p.local().trims_seen.replace(sched.trims()) != sched.trims() {
            p.flush_stacks(&self.cs);
        }
        self.even_out();
        if p.local().passed_over.get() {
            return None;
        }
        let work = self.take_owed(now).or_else(|| self.take_global());
        p.local().passed_over.set(work.is_some());
        work
    }

    /// A preempted task, if fresher ones have had this P for a whole slice.
    fn take_owed(&self, now: Nanos) -> Option<Work> {
        let (p, sched) = (self.cs.processor()?, self.sched);
        let (served, _) = p.local().preempted_served.get();
        let owed = now.saturating_sub(served) >= sched.slice.unwrap_or(DEFAULT_TURN) || served == 0;
        owed.then(|| self.take_preempted())?.inspect(|_| p.local().preempted_served.set((now, 0)))
    }

    pub(super) fn take_local(&self) -> Option<Work> {
        self.cs.processor()?.pop(&self.cs)
    }

    /// Takes this P's share of the global queue, and returns one task of it.
    pub(super) fn take_global(&self) -> Option<Work> {
        let (p, cs) = (self.cs.processor().filter(|_| self.sched.global.fresh() > 0)?, &self.cs);
        let share = |len: usize| len.div_ceil(self.sched.active_procs()).min(SEGMENT);
        let (ready, mut new) = self.sched.global.with(cs, |global| {
            let count = share(global.new.len());
            let new: crate::list::Queue<_> =
                std::iter::from_fn(|| global.new.pop_front()).take(count).collect();
            (global.pop_ready(share(global.ready.len()).saturating_sub(1)), new)
        });
        let work = match ready {
            Some((first, mut rest)) => {
                std::iter::from_fn(|| rest.pop_front()).for_each(|fiber| p.push(cs, fiber));
                Work::Started(first)
            }
            None => Work::New(new.pop_front()?),
        };
        p.new_tasks.push_all(cs, new);
        p.begin_turn();
        Some(work)
    }

    fn take_preempted(&self) -> Option<Work> {
        let p = self.cs.processor().filter(|_| self.sched.global.preempted() > 0)?;
        let (fiber, used) = self.sched.global.with(&self.cs, |global| global.pop_preempted())?;
        p.begin_turn();
        self.machine.expect_resumed(self.sched.slice.unwrap_or(0).saturating_sub(used));
        self.resumed_at.set(clock::now());
        Some(Work::Started(fiber))
    }

    fn take_boosted(&self) -> Option<Work> {
        let p = self.cs.processor().filter(|_| self.sched.global.is_boosting())?;
        // Come back here afterwards, even if the task parks.
        p.ask_attention();
        // Between one round and the next, the queues get a turn.
        let may_begin =
            !p.local().passed_over.get() || p.is_empty() && self.sched.global.fresh() == 0;
        let fiber = self.sched.global.with(&self.cs, |global| global.pop_boosted(may_begin))?;
        p.local().passed_over.set(true);
        self.machine.expect_resumed(0);
        Some(Work::Started(fiber))
    }
}
