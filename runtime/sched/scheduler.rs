//! One runtime's shared state, from its start to its end.
//!
//! A runtime ends once its handle is gone and no task is left. Its threads each hold an `Arc`, and
//! the keeper joins the others, so every `&'static` into it is dead before it is freed.

use std::io;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, fence};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use sward_netpoll::{Event, Poller};

use super::chaos;
use super::critical::Critical;
use super::events::{Tracer, Watch};
use super::global::Global;
use super::idle::Idle;
use super::keeper::{self, Errands};
use super::lock::{Backoff, Lock};
use super::machine::Machine;
use super::netpoll::Netpoll;
use super::pool::Pool;
use super::processor::{Held, Processor};
use super::{Apart, preempt, task};
use crate::clock::{self, NEVER, Nanos};
use crate::list::{Link, Linked, List, Owned};
use crate::platform::futex::Bell;
use crate::platform::signal::Mask;
use crate::platform::{self, thread};
use crate::wait::{Reason, WaitList};

pub(crate) const MAX_PROCS: usize = 4096;

/// How far ahead of the clock `horizon` is set: a few of sysmon's naps.
pub(super) const HORIZON: Nanos = 3 * sward_sysmon::LONGEST_NAP;

/// Every runtime that has not ended. Debuggers start from here.
pub(super) static RUNTIMES: Lock<List<Scheduler>> = Lock::new(List::new());

pub(crate) struct Config {
    pub(crate) procs: usize,
    /// Whether the number of Ps goes on following the CPUs that the process may use.
    pub(crate) follow_cpus: bool,
    pub(crate) stack_size: usize,
    pub(crate) time_slice: Option<Duration>,
    pub(crate) max_threads: usize,
    pub(crate) deliver: fn(Event, &Critical),
    pub(crate) tracer: Option<Box<dyn Tracer>>,
    pub(crate) watch: Watch,
}

pub(crate) struct Scheduler {
    id: u64,
    /// Tells the process that started it from the child of a fork.
    pub(super) generation: u32,
    pub(super) slice: Option<Nanos>,
    pub(super) tick: Nanos,
    pub(super) max_threads: usize,
    pub(super) signal_mask: Mask,
    pub(super) follow_cpus: AtomicBool,
    pub(super) tracer: Option<Box<dyn Tracer>>,
    pub(crate) watch: Watch,

    /// Ps are made as they are first needed, and last; `set_procs` only retires them.
    procs: Box<[OnceLock<Box<Processor>>]>,
    created_procs: AtomicUsize,
    active_procs: AtomicUsize,
    /// The newest record. Only the keeper adds to the list.
    machines: AtomicPtr<Machine>,
    /// A time that sysmon keeps a little ahead of the clock: no timer beyond it is due.
    pub(super) horizon: AtomicU64,
    /// See `backlog.rs`: a P's index plus one, or zero.
    pub(super) overloaded: AtomicUsize,
    /// Someone is reading which task each fiber runs.
    pub(super) censuses: AtomicUsize,
    closing: AtomicBool,
    ended: AtomicBool,

    pub(super) idle: Apart<Idle>,
    pub(super) global: Apart<Global>,
    pub(super) net: Netpoll,
    /// The pool for the default stack size, from which the others hang.
    pub(super) stacks: Apart<Pool>,

    /// Spawns and hand-offs that no M counted.
    pub(super) spawned_elsewhere: AtomicU64,
    pub(super) handoffs: AtomicU64,
    /// Threads from outside that are waking a task, and so must be waited for before the end.
    pub(super) visitors: AtomicUsize,

    pub(super) errands: Errands,
    pub(super) keeper_bell: Bell,
    pub(super) sysmon_bell: Bell,
    pub(super) sysmon_asleep: AtomicBool,
    /// Whether a P is giving its tasks to another; see `friction.rs`.
    pub(super) retreating: Apart<AtomicBool>,
    /// Whether the rescuer is wanted.
    pub(super) stuck: AtomicBool,
    end_waiters: WaitList,
    link: Link<Self>,
}

// SAFETY: `link` is touched only under the lock of `RUNTIMES`. The rest is made to be shared.
unsafe impl Sync for Scheduler {}
// SAFETY: as above.
unsafe impl Send for Scheduler {}

impl Linked for Scheduler {
    fn link(&self) -> &Link<Self> {
        &self.link
    }
}

impl Scheduler {
    /// Returns the runtime, and the thread that ends last.
    pub(crate) fn start(config: Config) -> io::Result<(Arc<Self>, JoinHandle<()>)> {
        platform::init(preempt::HANDLERS, super::fork::in_child)?;
        chaos::init()?;
        // The clock starts here, where no task can be preempted in the middle of it.
        clock::now();
        let sched = Arc::new(Self {
            id: task::reserve_ids(1),
            generation: platform::fork::generation(),
            slice: config.time_slice.map(clock::span),
            tick: clock::span(thread::tick()),
            max_threads: config.max_threads,
            signal_mask: Mask::for_tasks(),
            follow_cpus: AtomicBool::new(config.follow_cpus),
            procs: std::iter::repeat_with(OnceLock::new).take(MAX_PROCS).collect(),
            created_procs: AtomicUsize::new(0),
            active_procs: AtomicUsize::new(0),
            machines: AtomicPtr::default(),
            horizon: AtomicU64::new(0),
            overloaded: AtomicUsize::new(0),
            censuses: AtomicUsize::new(0),
            closing: AtomicBool::new(false),
            ended: AtomicBool::new(false),
            idle: Apart::default(),
            global: Apart::default(),
            net: Netpoll::new(config.deliver)
                .map_err(|error| platform::context(error, "cannot create the netpoller"))?,
            stacks: Apart(Pool::new(config.stack_size)),
            spawned_elsewhere: AtomicU64::new(0),
            handoffs: AtomicU64::new(0),
            visitors: AtomicUsize::new(0),
            errands: Errands::default(),
            keeper_bell: Bell::default(),
            sysmon_bell: Bell::default(),
            sysmon_asleep: AtomicBool::new(false),
            retreating: Apart::default(),
            stuck: AtomicBool::new(false),
            end_waiters: WaitList::new(),
            tracer: config.tracer,
            watch: config.watch,
            link: Link::new(),
        });
        sched.set_procs(config.procs);
        let keeper = keeper::start(&sched)?;
        Ok((sched, keeper))
    }

    /// For what the runtime itself owns, and for its own threads.
    pub(super) fn lasting(&self) -> &'static Self {
        // SAFETY: see the module's comment; the `Arc` keeps it in place.
        unsafe { &*ptr::from_ref(self) }
    }

    pub(crate) fn max_threads(&self) -> usize {
        self.max_threads
    }

    pub(super) fn active_procs(&self) -> usize {
        self.active_procs.load(Relaxed)
    }

    pub(super) fn created_procs(&self) -> usize {
        self.created_procs.load(Acquire)
    }

    pub(super) fn processor(&self, index: usize) -> &'static Processor {
        self.lasting().procs[index].get().expect("a P is made before it is counted")
    }

    /// Retired ones too: they may still have timers.
    pub(super) fn processors(&self) -> impl Iterator<Item = &'static Processor> {
        (0..self.created_procs()).map(|index| self.processor(index))
    }

    pub(super) fn machines(&self) -> impl Iterator<Item = &'static Machine> {
        // SAFETY: a record is complete before it is published, and is freed only with the runtime.
        std::iter::successors(unsafe { self.machines.load(Acquire).as_ref() }, |machine| {
            machine.older
        })
    }

    /// Only for the keeper.
    pub(super) fn add_machine(&self, is_rescuer: bool) -> &'static Machine {
        let machine = Box::into_raw(Box::new(Machine::new(
            self.lasting(),
            is_rescuer,
            self.machines().next(),
        )));
        self.machines.store(machine, Release);
        // SAFETY: it is freed only with the runtime.
        unsafe { &*machine }
    }

    /// Stops following the CPU count, and uses `count` Ps.
    pub(crate) fn fix_procs(&self, count: usize) {
        self.follow_cpus.store(false, SeqCst);
        self.set_procs(count);
    }

    pub(super) fn set_procs(&self, count: usize) {
        self.set_procs_if(count, || true);
    }

    /// `wanted` is asked under the lock that orders all changes.
    pub(super) fn set_procs_if(&self, count: usize, wanted: impl FnOnce() -> bool) {
        for (index, slot) in self.procs[..count].iter().enumerate() {
            slot.get_or_init(|| Box::new(Processor::new(index, self.lasting())));
        }
        let cs = Critical::enter();
        let mut lists = self.idle.lists.lock(&cs);
        if !wanted() {
            return;
        }
        self.active_procs.store(count, Relaxed);
        let mut unheld = std::mem::take(&mut lists.retired);
        unheld.append(std::mem::take(&mut lists.idle));
        for index in self.created_procs.fetch_max(count, Release)..count {
            // SAFETY: the P is new, and the count gives it to one caller.
            unheld.push_back(unsafe { Owned::new(self.processor(index).into()) });
        }
        std::iter::from_fn(|| unheld.pop_back()).for_each(|p| self.shelve(&cs, &mut lists, p));
        drop(lists);
        // A held P retires at its next switch.
        self.processors().skip(count).for_each(Processor::ask_attention);
        fence(SeqCst);
        self.notify_if_needed();
    }

    pub(super) fn earliest_timer(&self) -> Nanos {
        self.processors().map(|p| p.timers.earliest()).min().unwrap_or(NEVER)
    }

    /// Whether a P that is still held has polled within about the time that it takes to wake a thread.
    pub(super) fn has_polling_processor(&self) -> bool {
        const JUST: Nanos = 50_000;
        self.net.has_sockets() && {
            let since = clock::now().saturating_sub(JUST);
            self.processors().any(|p| p.owner().is_some() && p.polled_at.load(Relaxed) > since)
        }
    }

    /// Reads the clock, and moves the horizon on if sysmon has been asleep.
    pub(super) fn now(&self) -> Nanos {
        let now = clock::now();
        if self.horizon.load(Relaxed) < now {
            self.horizon.store(now + HORIZON, Relaxed);
        }
        now
    }

    /// Reads the clock only when a timer is near.
    #[inline]
    pub(super) fn has_timer_due(&self, p: Held<'_>) -> bool {
        #[cold]
        #[inline(never)]
        fn has_come(time: Nanos) -> bool {
            time <= clock::now()
        }
        let earliest = p.timers.earliest();
        earliest <= self.horizon.load(Relaxed) && has_come(earliest)
    }

    /// The netpoller, for registering a descriptor, and an id that no other runtime has.
    pub(crate) fn poller(&self) -> (&Poller, u64) {
        self.net.expect_sockets();
        (&self.net.poller, self.id)
    }

    /// A P has become busy.
    pub(super) fn rouse_sysmon(&self) {
        if self.sysmon_asleep.load(SeqCst) && self.sysmon_asleep.swap(false, SeqCst) {
            self.sysmon_bell.ring();
        }
    }

    /// From now on only the runtime's own tasks spawn on it.
    pub(crate) fn close(&self) {
        self.closing.store(true, Relaxed);
        self.end_if_empty();
    }

    /// Called by whoever closes the runtime, and by each M that runs out of work.
    pub(super) fn end_if_empty(&self) {
        // Of two threads that each write and then come here, one sees both writes.
        fence(SeqCst);
        if self.closing.load(Relaxed) && self.is_empty() && !self.ended.swap(true, SeqCst) {
            self.keeper_bell.ring();
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.ended.load(SeqCst)
    }

    /// For the keeper, once it knows.
    pub(super) fn announce_end(&self) {
        self.ended.store(true, SeqCst);
        self.end_waiters.wake_all();
    }

    /// Returns whether the last task ended in time.
    pub(crate) fn wait_for_end(&self, deadline: Option<Instant>) -> bool {
        self.end_waiters.wait_if(Reason::Shutdown, deadline, || !self.has_ended());
        // A task that has been joined may be a few instructions short of its end.
        let mut backoff = Backoff::new();
        while !self.has_ended() && self.live_tasks() == 0 {
            backoff.wait();
            self.end_if_empty();
        }
        self.has_ended()
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        let mut next = NonNull::new(*self.machines.get_mut());
        while let Some(record) = next {
            // SAFETY: the record came from `add_machine`, and its thread has been joined.
            next = unsafe { Box::from_raw(record.as_ptr()) }.older.map(NonNull::from);
        }
    }
}
