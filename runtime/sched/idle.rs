//! Ps with nothing to do, Ms with no P, and the waking of both. The protocol is in `mod.rs`.
//!
//! | a P is | | an M is | |
//! | --- | --- | --- | --- |
//! | held | by an M | running | with a P, or blocked without one |
//! | idle | its queue is empty | spare | asleep on its bell |
//! | an orphan | it wants an M | the poller | asleep in the netpoller; at most one |
//! | retired | beyond `set_procs` | summoned | on its way to an orphan |
//!
//! Invariants: each orphan has an M summoned, unless `max_threads` forbids it; and while a P is
//! idle, an M that has nothing to do becomes the poller if nobody is polling.

use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicUsize, fence};
use std::time::Duration;

use super::Apart;
use super::chaos::{self, Site};
use super::core::Core;
use super::critical::Critical;
use super::events::{self, Event};
use super::global::Lanes;
use super::lock::{Guard, Lock};
use super::machine::Machine;
use super::processor::{Held, Processor};
use super::scheduler::Scheduler;
use crate::clock::{self, NEVER};
use crate::list::{List, Owned, Queue};

/// How long an M beyond the number of Ps stays without work.
const RETIRE_AFTER: Duration = Duration::from_secs(2);

/// Work for which it is no use waking a P, as a searcher has just found. sysmon resets it at each look.
#[derive(Clone, Copy)]
pub(super) enum Ignored {
    Nothing,
    /// Young tasks, which come and go too fast to steal.
    Young,
    /// All in the Ps' own queues: the tasks are too short to be worth moving.
    Local,
}

#[derive(Default)]
pub(super) struct Idle {
    // Read by every spawn and wake, and written only as Ps go idle or start to search.
    procs: AtomicUsize,
    searching: AtomicUsize,
    ignored: AtomicU8,
    /// Ps that are held or orphaned.
    busy: AtomicUsize,
    orphans: AtomicUsize,
    pub(super) lists: Apart<Lock<Lists>>,
}

#[derive(Default)]
pub(super) struct Lists {
    pub(super) idle: Queue<Processor>,
    orphans: Queue<Processor>,
    pub(super) retired: Queue<Processor>,
    /// The one that slept last is first, so that the others can retire.
    spare: List<Machine>,
    poller: Option<&'static Machine>,
    summoned: usize,
    /// Ms that exist, or that the keeper has been asked for.
    pub(super) threads: usize,
    pub(super) threads_wanted: usize,
    /// How many orphans have found an M, ever.
    pub(super) adoptions: u64,
    pub(super) ended: bool,
}

impl Lists {
    pub(super) fn idle_threads(&self) -> usize {
        self.spare.len() + usize::from(self.poller.is_some())
    }

    /// The M is no longer on its way. It must take an orphan next, if there is one.
    fn arrive(&mut self, machine: &Machine) {
        self.summoned -= usize::from(machine.summoned.swap(false, Relaxed));
    }

    pub(super) fn has_none_to_spare(&self, max_threads: usize) -> bool {
        self.threads >= max_threads && self.idle_threads() == 0
    }

    /// Whether an orphan waits only because there are `max_threads` Ms.
    pub(super) fn is_at(&self, max_threads: usize) -> bool {
        self.has_none_to_spare(max_threads) && self.orphans.len() > self.summoned
    }

    /// For the keeper. Drops requests for orphans that have found an M meanwhile.
    pub(super) fn still_wants_thread(&mut self) -> bool {
        let needless = self.summoned.saturating_sub(self.orphans.len()).min(self.threads_wanted);
        self.threads_wanted -= needless;
        self.threads -= needless;
        self.summoned -= needless;
        self.threads_wanted > 0
    }
}

impl Idle {
    pub(super) fn procs(&self) -> usize {
        self.procs.load(Relaxed)
    }

    /// SeqCst: sysmon says that it will sleep and then reads this; `take_processor` does the reverse.
    pub(super) fn busy(&self) -> usize {
        self.busy.load(SeqCst)
    }

    pub(super) fn orphans(&self) -> usize {
        self.orphans.load(Relaxed)
    }

    pub(super) fn ignore(&self, what: Ignored) {
        if self.ignored.load(Relaxed) != what as u8 {
            self.ignored.store(what as u8, Relaxed);
        }
    }

    #[inline]
    fn heeds(&self, what: Ignored) -> bool {
        self.ignored.load(Relaxed) < what as u8
    }

    #[inline]
    fn wants_searcher(&self) -> bool {
        self.procs.load(Relaxed) > 0 && self.searching.load(Relaxed) == 0
    }

    fn publish(&self, lists: &Lists) {
        self.procs.store(lists.idle.len(), Relaxed);
        self.orphans.store(lists.orphans.len(), Relaxed);
    }
}

impl Scheduler {
    /// Work has been added to a P's own queue, or to its slot if `young`.
    #[inline]
    pub(super) fn notify(&self, young: bool) {
        if self.idle.wants_searcher()
            && self.idle.heeds(if young { Ignored::Young } else { Ignored::Local })
        {
            self.wake_processor();
        }
    }

    /// Adds to the global queue, from any thread.
    pub(super) fn inject(&self, cs: &Critical, add: impl FnOnce(&mut Lanes)) {
        // Once queued, the task may run and be the runtime's last before we have finished here.
        let is_visitor = cs.machine.is_none_or(|machine| !ptr::eq(machine.sched, self));
        let this = NonNull::from(self);
        if is_visitor {
            self.visitors.fetch_add(1, Relaxed);
        }
        self.global.with(cs, add);
        chaos::point(Site::Inject);
        // Pairs with the fences in `put_idle` and `end_search`.
        fence(SeqCst);
        self.notify_global();
        if is_visitor {
            // SAFETY: the keeper waits for this count before it lets go of the runtime.
            unsafe { &(*this.as_ptr()).visitors }.fetch_sub(1, Release);
        }
    }

    /// Work has been added to the global queue.
    pub(super) fn notify_global(&self) {
        if self.idle.wants_searcher() {
            self.wake_processor();
        }
    }

    /// Wakes an idle P if there is work that it could take, or nobody is waiting for I/O and timers.
    pub(super) fn notify_if_needed(&self) {
        let unwatched =
            || !self.net.has_poller() && (self.net.has_sockets() || self.earliest_timer() != NEVER);
        if self.idle.wants_searcher() && (self.has_work_to_steal() || unwatched()) {
            self.wake_processor();
        }
    }

    fn notify_if_work(&self) {
        if self.idle.wants_searcher() && self.has_work_to_steal() {
            self.wake_processor();
        }
    }

    pub(super) fn has_waiting_tasks(&self) -> bool {
        self.global.len() > 0 || self.processors().any(|p| p.len() > 0)
    }

    fn has_work_to_steal(&self) -> bool {
        let (young, surplus) = (self.idle.heeds(Ignored::Young), self.idle.heeds(Ignored::Local));
        self.global.len() > 0
            || self.processors().any(|p| young && p.has_young() || surplus && p.has_surplus())
    }

    #[cold]
    #[inline(never)]
    fn wake_processor(&self) {
        let cs = Critical::off_task();
        let mut lists = self.idle.lists.lock(&cs);
        // Under the lock, so that we never count as a searcher without having a P to search with.
        if !lists.idle.is_empty()
            && self.idle.searching.compare_exchange(0, 1, SeqCst, Relaxed).is_ok()
            && let Some(p) = self.pop_idle(&mut lists)
        {
            p.hold().local().searching.set(true);
            lists.orphans.push_back(p);
            self.summon(lists);
            self.rouse_sysmon();
        }
    }

    fn pop_idle(&self, lists: &mut Lists) -> Option<Owned<Processor>> {
        lists.idle.pop_front().inspect(|_| _ = self.idle.busy.fetch_add(1, SeqCst))
    }

    /// A P for an M that has none: an orphan if there is one, or else an idle P.
    pub(super) fn take_processor(&self, machine: &Machine) -> Option<Owned<Processor>> {
        if self.idle.procs() == 0 && self.idle.orphans() == 0 {
            return None;
        }
        let cs = Critical::off_task();
        let mut lists = self.idle.lists.lock(&cs);
        lists.arrive(machine);
        let p = self.adopt_orphan(&mut lists).or_else(|| self.pop_idle(&mut lists));
        self.idle.publish(&lists);
        drop(lists);
        self.rouse_sysmon();
        p
    }

    fn adopt_orphan(&self, lists: &mut Lists) -> Option<Owned<Processor>> {
        let p = lists.orphans.pop_front()?;
        lists.adoptions += 1;
        self.idle.publish(lists);
        Some(p)
    }

    /// Calls one more M if an orphan lacks one, and unlocks before the system call.
    fn summon(&self, mut lists: Guard<'_, Lists>) {
        self.idle.publish(&lists);
        // A thread that the keeper has yet to start may never come, so an idle M is called instead.
        if lists.orphans.len() + lists.threads_wanted <= lists.summoned {
            return;
        }
        let free_poller = lists.poller.filter(|poller| !poller.summoned.load(Relaxed));
        // SAFETY: machines last as long as the runtime.
        let spare = lists.spare.pop_front().map(|machine| unsafe { machine.as_ref() });
        if let Some(machine) = spare.or(free_poller) {
            machine.summoned.store(true, SeqCst);
            lists.summoned += 1;
            drop(lists);
            if spare.is_some() { machine.bell.ring() } else { self.net.poller.wake() }
        } else if lists.orphans.len() > lists.summoned && lists.threads < self.max_threads {
            lists.threads += 1;
            lists.threads_wanted += 1;
            lists.summoned += 1;
            drop(lists);
            self.keeper_bell.ring();
        }
    }

    /// Finds a use for a P whose M has blocked.
    pub(super) fn hand_off(&self, cs: &Critical, p: Owned<Processor>, from: &Machine) {
        events::on_handoff(p.index, from.index);
        self.trace(cs, || Event::HandOff { p: p.index, from: from.index });
        if p.hold().is_empty() && self.global.len() == 0 && self.net.has_poller() {
            self.put_idle(cs, p);
            self.notify_if_needed();
        } else {
            let mut lists = self.idle.lists.lock(cs);
            lists.orphans.push_back(p);
            self.summon(lists);
        }
    }

    /// The caller must then look for work once more.
    pub(super) fn put_idle(&self, cs: &Critical, p: Owned<Processor>) {
        let was_searching = p.hold().local().searching.take();
        let mut lists = self.idle.lists.lock(cs);
        self.shelve(cs, &mut lists, p);
        self.idle.busy.fetch_sub(1, SeqCst);
        drop(lists);
        chaos::point(Site::Idle);
        if was_searching {
            self.idle.searching.fetch_sub(1, SeqCst);
        }
        // Pairs with the fence in `inject`.
        fence(SeqCst);
    }

    /// Returns whether the P was searching. If so, the caller must then look for work to wake another for.
    pub(super) fn end_search(&self, p: Held<'_>) -> bool {
        let was_searching = p.local().searching.take();
        if was_searching {
            self.idle.searching.fetch_sub(1, SeqCst);
            // Pairs with the fence in `inject`: whoever saw us searching woke nobody.
            fence(SeqCst);
        }
        was_searching
    }

    /// Files a P that nobody holds as idle or as retired.
    pub(super) fn shelve(&self, cs: &Critical, lists: &mut Lists, p: Owned<Processor>) {
        if !p.hold().is_empty() {
            p.hold().drain(cs);
        }
        if p.index < self.active_procs() {
            lists.idle.push_front(p)
        } else {
            lists.retired.push_back(p)
        }
        self.idle.publish(lists);
    }

    /// Sends every idle M home, for good.
    pub(super) fn dismiss_machines(&self) {
        let cs = Critical::off_task();
        let mut lists = self.idle.lists.lock(&cs);
        lists.ended = true;
        if lists.poller.is_some_and(|poller| !poller.summoned.swap(true, SeqCst)) {
            lists.summoned += 1;
        }
        drop(lists);
        self.net.poller.wake();
        self.machines().for_each(|machine| machine.bell.ring());
    }

    /// After the last M has gone.
    pub(super) fn shelve_orphans(&self) {
        std::iter::from_fn(|| self.adopt_orphan(&mut self.idle.lists.lock(&Critical::off_task())))
            .for_each(|p| self.put_idle(&Critical::off_task(), p));
    }

    /// For a thread that the keeper made for the first Ps, and for no orphan.
    pub(super) fn expect_machine(&self) {
        let cs = Critical::off_task();
        let mut lists = self.idle.lists.lock(&cs);
        lists.threads += 1;
        lists.summoned += 1;
    }
}

impl Core {
    /// Returns whether the P is searching. No more than half of the busy Ps do.
    pub(super) fn start_searching(&self) -> bool {
        let (Some(p), idle) = (self.cs.processor(), &self.sched.idle) else { return false };
        if !p.local().searching.get() && 2 * idle.searching.load(Relaxed) < idle.busy() {
            idle.searching.fetch_add(1, SeqCst);
            p.local().searching.set(true);
        }
        p.local().searching.get()
    }

    /// The M has found work.
    pub(super) fn stop_searching(&self) {
        if let Some(p) = self.cs.processor() {
            self.sched.end_search(p);
        }
        // If the M will soon be back to poll for itself, a second one would only take turns with
        // it, at a wake-up each. If it is not, sysmon sees to that.
        if self.returns_soon {
            self.sched.notify_if_work();
        } else {
            self.sched.notify_if_needed();
        }
    }

    /// Gives up the P, and blocks until the M has one again. Returns false if the thread should end.
    pub(super) fn go_idle(&mut self) -> bool {
        let sched = self.sched;
        chaos::point(Site::Idle);
        if let Some(p) = self.machine.release() {
            sched.put_idle(&self.cs, p);
        }
        loop {
            // A searcher that is still about will do this itself when it stops.
            if sched.idle.wants_searcher()
                && sched.has_work_to_steal()
                && self.machine.try_acquire()
            {
                return true;
            }
            sched.end_if_empty();
            chaos::point(Site::Idle);

            let busy_processor_polls = sched.has_polling_processor();
            let mut lists = sched.idle.lists.lock(&self.cs);
            lists.arrive(self.machine);
            if let Some(p) = sched.adopt_orphan(&mut lists) {
                drop(lists);
                self.machine.acquire(p);
                return true;
            }
            if lists.ended {
                return false;
            }
            // A blocked poller would take the events of a busy P that keeps polling for itself, and
            // the two would swap places at each one. If that P stops, sysmon wakes us.
            let is_polled = || sched.idle.busy() > 0 && busy_processor_polls;
            if lists.poller.is_none() && !lists.idle.is_empty() && !is_polled() {
                lists.poller = Some(self.machine);
                sched.net.set_has_poller(true);
                drop(lists);
                if self.be_poller() {
                    return true;
                }
            } else if !self.be_spare(lists) {
                return false;
            }
        }
    }

    /// Returns false if the M has retired.
    fn be_spare(&self, mut lists: Guard<'_, Lists>) -> bool {
        let (sched, node) = (self.sched, NonNull::from(self.machine));
        // SAFETY: it is on no list, and whoever summons it takes it off this one; if nobody, we do.
        unsafe { lists.spare.push_front(node) };
        let retire_at = (lists.threads > sched.active_procs())
            .then(|| clock::now() + clock::span(RETIRE_AFTER));
        drop(lists);
        let left = || retire_at.map(|at| Duration::from_nanos(at.saturating_sub(clock::now())));
        while !self.machine.bell.wait(left()) && left() != Some(Duration::ZERO) {}

        let mut lists = sched.idle.lists.lock(&self.cs);
        if self.machine.summoned.load(Relaxed) {
            return true;
        }
        // SAFETY: nobody has summoned it, so it is still there.
        unsafe { lists.spare.remove(node) };
        let is_wanted = lists.poller.is_none() && !lists.idle.is_empty();
        let retires =
            left() == Some(Duration::ZERO) && lists.threads > sched.active_procs() && !is_wanted;
        lists.threads -= usize::from(retires);
        !retires
    }

    /// Waits for a socket, a timer or a summons. Returns whether the M has a P.
    fn be_poller(&self) -> bool {
        let (sched, machine) = (self.sched, self.machine);
        let mut resigned = false;
        // With a P first, the tasks that the events wake go to its own queue.
        let mut resign = |has_work: bool| {
            if !std::mem::replace(&mut resigned, true) {
                let mut lists = sched.idle.lists.lock(&self.cs);
                lists.poller = None;
                sched.net.set_has_poller(false);
                lists.arrive(machine);
                drop(lists);
                if has_work || sched.idle.orphans() > 0 {
                    machine.try_acquire();
                }
            }
        };
        chaos::point(Site::Idle);
        sched.net.block(
            &self.cs,
            || sched.earliest_timer(),
            || machine.summoned.load(SeqCst),
            || resign(true),
        );
        resign(sched.earliest_timer() <= clock::now());
        self.cs.processor().is_some()
    }
}
