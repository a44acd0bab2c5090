//! The scheduler as sysmon sees it. The policy is in the `sward-sysmon` crate; this is its eyes and
//! hands, and the chores that ride on its clock. Nothing here allocates.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use sward_sysmon::{
    Activity, Cause, Demand, LONGEST_NAP, Next, Run, Settings, Sight, Sysmon, Watched,
};

use super::critical::Critical;
use super::idle::Ignored;
use super::machine::Machine;
use super::rescue::Watchdog;
use super::scheduler::{HORIZON, MAX_PROCS, Scheduler};
use crate::clock::{self, NEVER, Nanos};
use crate::platform::thread;

/// How long a timer is left to its own P, once it is due.
const TIMER_GRACE: Nanos = 30_000;
/// How stale the last poll may be before sysmon polls.
const POLL_INTERVAL: Nanos = LONGEST_NAP / 2;
/// How often a busy runtime has the keeper check the CPU count and its memory.
const REVIEW_INTERVAL: Nanos = 1_000_000_000;

struct Monitor {
    sched: &'static Scheduler,
    cs: Critical,
    watchdog: Watchdog,
    /// All the Ps' turns at the last look, and whether they had changed by then.
    turns: u64,
    stirred: bool,
    reviewed_at: Nanos,
    pages_at_review: u64,
}

/// Returns the sysmon thread's main function.
pub(super) fn prepare(
    sched: &'static Scheduler,
    rescuer: &'static Machine,
) -> impl FnOnce() + Send + use<> {
    let sysmon =
        Sysmon::new(Settings { slice: sched.slice, tick: sched.tick, max_procs: MAX_PROCS });
    move || {
        thread::sleep_precisely();
        thread::wake_promptly(true);
        let (cs, watchdog) = (Critical::off_task(), Watchdog::new(rescuer));
        sysmon.run(&mut Monitor {
            sched,
            cs,
            watchdog,
            turns: 0,
            stirred: false,
            reviewed_at: clock::now(),
            pages_at_review: 0,
        });
    }
}

impl Monitor {
    /// Fires the timers that nobody else will, and returns when the next such is due.
    fn fire_timers(&self, now: Nanos) -> Nanos {
        if self.sched.net.has_poller() && self.sched.idle.procs() > 0 {
            return NEVER;
        }
        let late = now.saturating_sub(TIMER_GRACE);
        let mut next = NEVER;
        for p in self.sched.processors() {
            // A held P fires its own, or is handed off or preempted for them.
            match p.owner() {
                Some(_) if p.timers.earliest() <= now => continue,
                Some(_) => {}
                None => _ = p.timers.fire(&self.cs, late),
            }
            next = next.min(p.timers.earliest());
        }
        next.saturating_add(TIMER_GRACE)
    }
}

impl Watched for Monitor {
    type Machine = &'static Machine;

    fn now(&self) -> Nanos {
        clock::now()
    }

    fn nap(&mut self, duration: Nanos) {
        self.sched.sysmon_bell.wait(Some(Duration::from_nanos(duration)));
    }

    fn sleep_while_idle(&mut self) -> bool {
        /// Fewer new pages than this are not worth waking the keeper for.
        const FEW_PAGES: u64 = 256;
        let sched = self.sched;
        if self.stirred || sched.idle.busy() > 0 {
            return false;
        }
        let pages = crate::platform::memory::pages_touched();
        if pages - self.pages_at_review > FEW_PAGES {
            self.pages_at_review = pages;
            sched.ask_for_review();
        }
        sched.sysmon_asleep.store(true, SeqCst);
        let is_idle = sched.idle.busy() == 0;
        if is_idle {
            sched.suspect_deadlock();
            sched.sysmon_bell.wait(None);
        }
        sched.sysmon_asleep.store(false, SeqCst);
        is_idle
    }

    fn chores(&mut self, now: Nanos) -> Next {
        let sched = self.sched;
        if sched.has_ended() {
            return Next::Stop;
        }
        sched.horizon.store(now + HORIZON, Relaxed);
        let turns = sched.processors().map(|p| p.turns.get()).sum();
        self.stirred = std::mem::replace(&mut self.turns, turns) != turns;

        if sched.net.time_since_poll(now) >= POLL_INTERVAL {
            sched.net.poll_now(&self.cs, now);
        }
        let next_timer = self.fire_timers(now);
        sched.review_backlogs();
        sched.idle.ignore(Ignored::Nothing);
        sched.notify_if_needed();
        self.watchdog.look(sched, now);
        if now - self.reviewed_at >= REVIEW_INTERVAL {
            self.reviewed_at = now;
            sched.ask_for_review();
        }
        Next::LookBy(next_timer)
    }

    fn procs(&self) -> usize {
        self.sched.created_procs()
    }

    fn sight(&self, p: usize, now: Nanos) -> Option<Sight<Self::Machine>> {
        let (sched, p) = (self.sched, self.sched.processor(p));
        let machine = p.owner()?;
        let number = machine.run.get();
        let others_idle = sched.idle.procs() > 0;
        let timer_is_due = p.timers.earliest() <= now;
        let owes_share =
            || !others_idle && sched.overloaded().is_some_and(|other| p.share_of(other) > 0);
        let demand = if timer_is_due && sched.global.allows_cut() {
            Demand::Overdue
        } else if timer_is_due || sched.global.fresh() > 0 || p.len() > 0 || owes_share() {
            Demand::Fresh
        } else if sched.global.preempted() > 0 || p.index >= sched.active_procs() {
            Demand::Preempted
        } else {
            Demand::None
        };
        let allowance = machine.allowance(number);
        Some(Sight {
            run: Run { machine, number },
            turn: p.turns.get(),
            allowance,
            demand,
            others_idle,
        })
    }

    fn continues(&self, run: Run<Self::Machine>) -> bool {
        run.machine.run.get() == run.number
    }

    fn cpu_time(&self, machine: Self::Machine) -> Nanos {
        machine.thread().and_then(|thread| thread.cpu_time()).map_or(0, clock::span)
    }

    fn activity(&self, machine: Self::Machine) -> Option<Activity> {
        Some(match machine.thread()?.activity()? {
            thread::Activity::Runnable => Activity::Runnable,
            thread::Activity::Futex(lock) => {
                Activity::Locked(lock.filter(|_| !machine.on_errand.load(Relaxed)))
            }
            thread::Activity::Asleep => Activity::Locked(None),
            thread::Activity::Blocked => Activity::Blocked,
        })
    }

    fn is_short_of_threads(&self) -> bool {
        self.sched.global.has_stopped()
            && self.sched.idle.lists.lock(&self.cs).has_none_to_spare(self.sched.max_threads)
    }

    fn end_chain(&mut self, p: usize) {
        self.sched.processor(p).ask_attention();
    }

    fn preempt(&mut self, run: Run<Self::Machine>, after: Nanos) {
        run.machine.preempt(run.number, Duration::from_nanos(after));
    }

    fn cut_short(&mut self, run: Run<Self::Machine>, used: Nanos) {
        run.machine.cut_short(run.number, clock::now().saturating_sub(used));
    }

    fn hand_off(&mut self, p: usize, run: Run<Self::Machine>, cause: Cause) -> bool {
        let sched = self.sched;
        if !self.continues(run) {
            return false;
        }
        let Some(p) = run.machine.revoke(sched.processor(p), run.number, cause == Cause::Overran)
        else {
            return false;
        };
        // The scheduler's own code has no reason to take long, but for a preempted task's spin lock.
        if cause == Cause::Overran && run.machine.on_errand.load(Relaxed) {
            self.boost(true);
        }
        sched.handoffs.fetch_add(1, Relaxed);
        p.ask_attention();
        sched.hand_off(&self.cs, p, run.machine);
        true
    }

    fn evict(&mut self, run: Run<Self::Machine>) -> bool {
        run.machine.evict(run.number, false)
    }

    fn boost(&mut self, on: bool) {
        self.sched.global.with(&self.cs, |global| global.set_boost(on));
    }
}
