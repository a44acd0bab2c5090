//! The watch loop: look at every P, act, nap.

use crate::convoy::Convoy;
use crate::{Activity, Cause, Demand, Nanos, Next, Run, Settings, Sight, Watched};

/// The nap after a hand-off, when more are likely. Go's figure.
const SHORTEST_NAP: Nanos = 20_000;
/// The longest that sysmon naps while a P is busy. A look costs a few microseconds.
pub const LONGEST_NAP: Nanos = 1_000_000;
/// A longer gap between looks means that the process was stopped, as by a debugger. The rest of it
/// counts towards no slice, and no wait.
const LONGEST_STEP: Nanos = 3 * LONGEST_NAP;
/// Looks with no hand-off before the naps begin to double. Go's figure.
const EAGER_LOOKS: u32 = 50;
/// How long tasks that wake each other may keep a P from its queues, if a slice is not shorter.
const LONGEST_CHAIN: Nanos = 5_000_000;
/// How long a blocked thread keeps a P that nobody wants, which keeps sysmon awake; and the longest
/// that a thread which mostly sleeps on locks keeps one that somebody does.
const LONGEST_BLOCK: Nanos = 10_000_000;
/// Ticks, each a chance for the signal, before a running task loses its P instead.
const MISSED_TICKS: Nanos = 3;

/// What sysmon remembers of a run.
#[derive(Clone, Copy)]
struct Followed<M> {
    run: Run<M>,
    since: Nanos,
    /// The thread's CPU time at the last look, and when it was last seen to change.
    cpu: Option<(Nanos, Nanos)>,
    /// The CPU time at which the run is to be stopped.
    stop_at: Option<Nanos>,
    evicted: bool,
}

struct History<M> {
    run: Option<Followed<M>>,
    turn: u64,
    turn_since: Nanos,
}

/// The policy, and what it remembers between looks. `M` names a thread.
pub struct Sysmon<M> {
    settings: Settings,
    procs: Vec<History<M>>,
    convoy: Convoy<M>,
    /// When the last look was, by the real clock and by the one that ages runs.
    last_look: Nanos,
    watch: Nanos,
    /// How far that clock moved for this look.
    step: Nanos,
    quiet_looks: u32,
    /// When a thread last held a P.
    held_at: Nanos,
}

impl<M: Copy + Eq> Sysmon<M> {
    /// Allocates all that the loop will ever need.
    pub fn new(settings: Settings) -> Self {
        let procs = Vec::with_capacity(settings.max_procs);
        Self {
            settings,
            procs,
            convoy: Convoy::new(),
            last_look: 0,
            watch: 0,
            step: 0,
            quiet_looks: u32::MAX,
            held_at: 0,
        }
    }

    /// Watches until the scheduler ends.
    pub fn run(mut self, watched: &mut impl Watched<Machine = M>) {
        loop {
            let now = watched.now();
            let stirred = self.look(watched, now);
            let Next::LookBy(deadline) = watched.chores(now) else { return };
            // Sleeping only after a whole nap with nothing run spares a runtime that is often idle
            // for a moment the cost of waking sysmon each time.
            if !stirred && watched.sleep_while_idle() {
                continue;
            }
            let doublings = self.quiet_looks.saturating_sub(EAGER_LOOKS).min(16);
            // While the Ps wait for threads there is nothing to see, and on a busy host each look
            // makes the next one wait longer for a CPU.
            let unheld_for = self.watch - self.held_at;
            let nap = (SHORTEST_NAP << doublings).max(unheld_for / 4).min(LONGEST_NAP);
            watched.nap(nap.min(deadline.saturating_sub(now)).max(SHORTEST_NAP));
        }
    }

    /// Returns whether any P is busy.
    fn look(&mut self, watched: &mut impl Watched<Machine = M>, real_time: Nanos) -> bool {
        self.step =
            (real_time - std::mem::replace(&mut self.last_look, real_time)).min(LONGEST_STEP);
        self.watch += self.step;
        let now = self.watch;
        self.quiet_looks = self.quiet_looks.saturating_add(1);
        self.convoy.follow(watched);
        self.procs.resize_with(watched.procs(), || History {
            run: None,
            turn: u64::MAX,
            turn_since: 0,
        });
        let mut stirred = false;
        for p in 0..self.procs.len() {
            let sight = watched.sight(p, real_time);
            stirred |= sight.is_some();
            let before = self.procs[p].run.take();
            if let Some(sight) = sight {
                self.limit_chain(watched, p, &sight, now);
                self.procs[p].run = match before.filter(|followed| followed.run == sight.run) {
                    Some(followed) => self.judge(watched, p, &sight, followed, now),
                    None => Some(self.meet(watched, &sight, now)),
                };
            }
        }
        if stirred {
            self.held_at = now;
        }
        stirred
    }

    fn limit_chain(
        &mut self,
        watched: &mut impl Watched<Machine = M>,
        p: usize,
        sight: &Sight<M>,
        now: Nanos,
    ) {
        let history = &mut self.procs[p];
        let limit =
            self.settings.slice.map_or(LONGEST_CHAIN, |slice| (slice / 2).min(LONGEST_CHAIN));
        if history.turn != sight.turn {
            (history.turn, history.turn_since) = (sight.turn, now);
        } else if sight.demand != Demand::None && now - history.turn_since >= limit {
            watched.end_chain(p);
        }
    }

    /// A run seen for the first time costs no system call, unless its task is known to run long.
    fn meet(
        &self,
        watched: &mut impl Watched<Machine = M>,
        sight: &Sight<M>,
        now: Nanos,
    ) -> Followed<M> {
        let mut followed =
            Followed { run: sight.run, since: now, cpu: None, stop_at: None, evicted: false };
        if sight.allowance.is_some() {
            let cpu_time = watched.cpu_time(sight.run.machine);
            followed.cpu = Some((cpu_time, now));
            self.limit_slice(watched, sight, &mut followed, cpu_time, now);
        }
        followed
    }

    /// A run seen again. Returns `None` if it has lost its P.
    fn judge<W: Watched<Machine = M>>(
        &mut self,
        watched: &mut W,
        p: usize,
        sight: &Sight<M>,
        mut followed: Followed<M>,
        now: Nanos,
    ) -> Option<Followed<M>> {
        let machine = sight.run.machine;
        // With no earlier reading, two in a row still show whether the thread is on a CPU.
        let (before, moved_at) = followed.cpu.unwrap_or_else(|| (watched.cpu_time(machine), now));
        let cpu_time = watched.cpu_time(machine);
        let moved_at = if cpu_time == before { moved_at } else { now };
        let mostly_ran = match followed.cpu {
            Some(_) => cpu_time.saturating_sub(before) > self.step / 2,
            None => cpu_time != before,
        };
        followed.cpu = Some((cpu_time, moved_at));

        let (age, still_for) = (now - followed.since, now - moved_at);
        let mut activity = Activity::Runnable;
        if !mostly_ran && (sight.demand != Demand::None || age >= LONGEST_BLOCK) {
            // A thread that the host has descheduled looks just as still, so ask the kernel.
            let guess = if still_for >= LONGEST_BLOCK { Activity::Locked(None) } else { activity };
            activity = watched.activity(machine).unwrap_or(guess);
        }

        let has_slices = self.settings.slice.is_some();
        let mut is_gone = false;
        let mut hand_off = |watched: &mut W, cause| {
            is_gone = watched.hand_off(p, sight.run, cause);
            // Without a P the task must not run on for long.
            if is_gone && has_slices {
                watched.preempt(sight.run, 0);
            }
            is_gone
        };
        // On a busy host a thread can be off its CPU at a dozen ticks in a row. Whoever allows long
        // slices can wait for that.
        let grace = (MISSED_TICKS * self.settings.tick).max(self.settings.slice.unwrap_or(0) / 2);
        let overran = |stop_at: Nanos| cpu_time >= stop_at.saturating_add(grace);
        let mut more_likely = false;
        match activity {
            Activity::Blocked => more_likely = hand_off(watched, Cause::Blocked),
            Activity::Locked(lock)
                if still_for >= self.convoy.patience() || age >= 2 * LONGEST_BLOCK =>
            {
                // A task that is still here after an eviction cannot be switched out.
                let may_evict = has_slices && !followed.evicted;
                let hand_off = |watched: &mut W| hand_off(watched, Cause::Blocked);
                followed.evicted |=
                    self.convoy.relieve(watched, (sight.run, lock), may_evict, now, hand_off);
                more_likely = true;
                // Its signal is on the way, and ordering another would make the kernel drop that.
                if followed.evicted {
                    followed.stop_at =
                        followed.stop_at.map(|at| at.min(cpu_time)).or(Some(cpu_time));
                }
            }
            _ if followed.stop_at.is_some_and(overran) => _ = hand_off(watched, Cause::Overran),
            _ => {}
        }
        if more_likely && sight.demand != Demand::None {
            self.quiet_looks = 0;
        }
        if is_gone {
            return None;
        }
        self.limit_slice(watched, sight, &mut followed, cpu_time, now);
        Some(followed)
    }

    /// The signal comes only on a tick, so it is ordered ahead of time, for half a tick early.
    fn limit_slice(
        &self,
        watched: &mut impl Watched<Machine = M>,
        sight: &Sight<M>,
        followed: &mut Followed<M>,
        cpu_time: Nanos,
        now: Nanos,
    ) {
        let Some(slice) = self.settings.slice.filter(|_| sight.demand != Demand::None) else {
            return;
        };
        let ran = now - followed.since;
        let yields_to = if sight.allowance.is_some() { Demand::Fresh } else { Demand::Overdue };
        let makes_way = sight.demand >= yields_to && !sight.others_idle;
        let left = match sight.allowance {
            _ if makes_way => 0,
            _ if followed.stop_at.is_some() => return,
            allowance => allowance.unwrap_or(slice).saturating_sub(ran + self.settings.tick / 2),
        };
        if followed.stop_at.is_none_or(|stop_at| cpu_time < stop_at) {
            followed.stop_at = Some(cpu_time.saturating_add(left).min(Nanos::MAX / 2));
            if makes_way && sight.allowance.is_none() {
                watched.cut_short(sight.run, ran);
            } else {
                watched.preempt(sight.run, left);
            }
        }
    }
}
