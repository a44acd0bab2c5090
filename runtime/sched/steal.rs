//! Taking work from other Ps.
//!
//! A lone task that was just woken or spawned is *young*: its waker is usually about to park, and
//! the task would then run at once on warm caches. So a thief takes it only if the victim has not
//! switched for a whole grace period.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::chaos::{self, Site};
use super::core::Core;
use super::events::{self, Event};
use super::idle::Ignored;
use super::processor::{Held, Processor, Work};
use super::run_queue::{SEGMENT, SEGMENTS};
use crate::clock::{self, Nanos};
use crate::list::Queue;

/// The pause between a thief's rounds. Go's figure: about fifty hand-overs through a channel.
const GRACE: Nanos = 3_000;
/// Rounds before a thief gives up. Together they cost about what sleeping and waking would.
const ROUNDS: u32 = 6;

/// Each is a cache miss, and the thief's own timers wait meanwhile.
const MOST_FROM_BACKLOG: usize = 1024;

/// Moving a task to another core costs about this much in cache misses, on each side.
const MOVING_COST: Nanos = 400;
/// Steals in a row that were not worth that, before the thief rests until sysmon's next look.
const POOR_STEALS: u32 = 2;

/// What a thief remembers of its last steal.
#[derive(Clone, Copy, Default)]
pub(super) struct Haul {
    /// Running out of work before this time means that the steal was a poor one.
    pays_off_at: Nanos,
    poor_streak: u32,
}

impl Processor {
    /// Whether there is work that a thief may take at once.
    pub(super) fn has_surplus(&self) -> bool {
        self.new_tasks.len() > 1 || self.started_len() > 0
    }

    pub(super) fn has_young(&self) -> bool {
        self.has_next() || self.new_tasks.len() == 1
    }

    /// Changes whenever the P switches task.
    fn progress(&self) -> Option<u64> {
        self.owner().map(|machine| machine.run.get())
    }
}

impl Core {
    pub(super) fn steal(&mut self) -> Option<Work> {
        let sched = self.sched;
        let procs = sched.created_procs();
        // A P that is about to resume a preempted task looks round once, searcher or not.
        if procs == 1 || !(self.start_searching() || sched.global.preempted() > 0) {
            return None;
        }
        if self.stealing_does_not_pay() {
            sched.idle.ignore(Ignored::Local);
            return None;
        }
        let own = self.cs.processor()?.index;
        let mut watched: Option<(&Processor, Option<u64>)> = None;
        let mut saw_young = false;
        for _ in 0..ROUNDS {
            if let Some((victim, progress)) = watched.take()
                && victim.progress() == progress
                && let Some(work) = self.steal_young(victim)
            {
                return Some(work);
            }
            let first = self.next_random() as usize % procs;
            for victim in (first..procs)
                .chain(0..first)
                .filter(|&index| index != own)
                .map(|index| sched.processor(index))
            {
                if victim.has_surplus()
                    && let Some(work) = self.steal_half(victim)
                {
                    return Some(work);
                }
                if watched.is_none() && victim.has_young() {
                    watched = Some((victim, victim.progress()));
                    saw_young = true;
                }
            }
            self.cs.processor()?;
            if watched.is_none() && sched.global.preempted() > 0 {
                return None;
            }
            let until = clock::now() + GRACE;
            while clock::now() < until && (watched.is_some() || sched.global.len() == 0) {
                std::hint::spin_loop();
            }
            if let Some(work) = self.take_global() {
                return Some(work);
            }
        }
        if saw_young {
            sched.idle.ignore(Ignored::Young);
        }
        None
    }

    /// Tasks that end in less time than it takes to move them are best left where they are.
    fn stealing_does_not_pay(&self) -> bool {
        let Haul { pays_off_at, poor_streak } = self.haul.take();
        let poor_streak = if clock::now() < pays_off_at { poor_streak + 1 } else { 0 };
        self.haul.set(Haul { pays_off_at: 0, poor_streak });
        poor_streak >= POOR_STEALS
    }

    fn steal_young(&self, victim: &Processor) -> Option<Work> {
        let p = self.cs.processor()?;
        let new = || victim.new_tasks.steal(&self.cs, 1).pop_front().map(Work::New);
        chaos::point(Site::Steal);
        let work = victim.take_next(&self.cs).map(Work::Started).or_else(new)?;
        p.begin_turn();
        self.note_steal(&p, victim, 1);
        Some(work)
    }

    /// Moves half of the victim's queue, rounded up, to our own, and returns the first of it.
    fn steal_half(&mut self, victim: &Processor) -> Option<Work> {
        let (started, new) = (victim.started_len(), victim.new_tasks.len());
        chaos::point(Site::Steal);
        let mut stolen = 0;
        for segment in 0..SEGMENTS {
            let wanted = started.div_ceil(2).saturating_sub(stolen);
            if wanted > 0 && victim.started.segment_len(segment) > 0 {
                stolen += self.steal_segment(victim, segment, wanted);
            }
        }
        let p = self.cs.processor()?;
        let wanted = started.div_ceil(2).saturating_sub(stolen);
        stolen += self.steal_backlog(p, victim, wanted);
        let wanted = started.div_ceil(2).saturating_sub(stolen);
        if wanted > 0 && victim.yielders.len() > 0 {
            let mut loot = victim.yielders.steal(&self.cs, wanted);
            while let Some(fiber) = loot.pop() {
                p.push(&self.cs, fiber);
                stolen += 1;
            }
        }
        let loot = victim.new_tasks.steal(
            &self.cs,
            (started + new).div_ceil(2).saturating_sub(stolen).min(new.div_ceil(2) + SEGMENT),
        );
        stolen += loot.len();
        p.new_tasks.push_all(&self.cs, loot);
        if stolen > 0 {
            self.note_steal(&p, victim, stolen);
        }
        self.take_local()
    }

    /// A P that is never idle steals too, from a long backlog.
    pub(super) fn even_out(&self) {
        if let Some(victim) = self.sched.overloaded()
            && let Some(p) = self.cs.processor().filter(|p| !p.is_empty())
        {
            let stolen = self.steal_backlog(p, victim, p.share_of(victim));
            if stolen > 0 {
                self.note_steal(&p, victim, stolen);
            }
        }
    }

    fn steal_backlog(&self, p: Held<'_>, victim: &Processor, limit: usize) -> usize {
        let (mut stolen, limit) = (0, limit.min(MOST_FROM_BACKLOG));
        // A segment at a time, so that the victim never waits long for its lock.
        while stolen < limit && victim.backlog.len() > 0 {
            let mut loot = Queue::default();
            victim
                .backlog
                .pop(&self.cs, SEGMENT.min(limit - stolen), |fiber| loot.push_back(fiber));
            stolen += loot.len();
            std::iter::from_fn(|| loot.pop_front()).for_each(|fiber| p.push(&self.cs, fiber));
        }
        stolen
    }

    fn steal_segment(&mut self, victim: &Processor, segment: usize, limit: usize) -> usize {
        let scratch = &raw const self.scratch;
        // Another crate's deferred closure may panic in there, which is no reason to lose an M.
        // SAFETY: the errand does not touch `scratch`.
        let steal =
            AssertUnwindSafe(|| victim.started.steal_half(segment, limit, unsafe { &*scratch }));
        self.errand(|| {
            drop(catch_unwind(steal));
            chaos::point(Site::Steal);
        });
        let count = self.scratch.len();
        let loot = std::iter::from_fn(|| self.scratch.pop());
        match self.cs.processor() {
            Some(p) => loot.for_each(|fiber| p.push(&self.cs, fiber)),
            None => self.sched.inject(&self.cs, |global| global.ready.append(loot.collect())),
        }
        count
    }

    fn note_steal(&self, thief: &Processor, victim: &Processor, tasks: usize) {
        let (thief, victim) = (thief.index, victim.index);
        // Two more for the way here and back.
        self.haul.set(Haul {
            pays_off_at: clock::now() + (tasks as u64 + 2) * MOVING_COST,
            ..self.haul.get()
        });
        events::on_steal(thief, victim, tasks);
        self.sched.trace(&self.cs, || Event::Steal { thief, victim, tasks });
        self.machine.counters.steals.add(1);
        self.machine.counters.stolen_tasks.add(tasks as u64);
    }

    /// Marsaglia's xorshift.
    fn next_random(&mut self) -> u64 {
        self.random ^= self.random << 13;
        self.random ^= self.random >> 7;
        self.random ^= self.random << 17;
        self.random
    }
}
