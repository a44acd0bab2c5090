//! The workloads. A worker repeats its scenario's step, which checks itself and leaves no task behind.

mod hogs;
mod lifecycle;
mod locks;
mod messages;
mod sockets;
mod tasks;
mod timers;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::time::Duration;

use fastrand::Rng;

use crate::round::Round;
use crate::tally::*;

pub struct Scenario {
    pub name: &'static str,
    pub about: &'static str,
    pub step: fn(&Round, &mut Rng),
    /// A run in which one of these stays at zero has not tested what it claims to.
    pub fires: &'static [&'static Count],
    /// Whether only the CPU limits its throughput.
    pub scales: bool,
    pub most_workers: usize,
    pub steps: AtomicU64,
}

impl Scenario {
    const fn new(
        name: &'static str,
        about: &'static str,
        step: fn(&Round, &mut Rng),
        fires: &'static [&'static Count],
    ) -> Self {
        let steps = AtomicU64::new(0);
        Self { name, about, step, fires, scales: false, most_workers: usize::MAX, steps }
    }

    const fn scales(self) -> Self {
        Self { scales: true, ..self }
    }

    const fn at_most(self, most_workers: usize) -> Self {
        Self { most_workers, ..self }
    }
}

#[rustfmt::skip]
pub static ALL: [Scenario; 18] = [
    Scenario::new("tree", "spawn trees, joined and detached: each task runs once", tasks::tree, &[&STEALS]).scales(),
    Scenario::new("yield", "bare switches", tasks::yields, &[&SWITCHES]).scales(),
    Scenario::new("crowd", "hundreds of tasks are woken at once, and yield", tasks::crowd, &[&PARKS]).at_most(2),
    Scenario::new("local", "thread-locals start fresh, stay private and are dropped", tasks::locals, &[&DESTRUCTORS]),
    Scenario::new("panic", "panics, with destructors that wait while they unwind", tasks::panics, &[&PANICS]),
    Scenario::new("relay", "a token goes round a ring of tasks", messages::relay, &[&PARKS]).scales(),
    Scenario::new("channel", "many senders and receivers: each message arrives once", messages::channel, &[&MESSAGES]).scales(),
    Scenario::new("select", "selections race each other and their timeouts", messages::select, &[&SELECT_TIMEOUTS]),
    Scenario::new("lock", "Mutex, RwLock, Semaphore, Condvar and Barrier", locks::parking, &[&CONTENDED_LOCKS]).scales(),
    Scenario::new("convoy", "one std Mutex, whose holder may be preempted", locks::convoy, &[]),
    Scenario::new("timer", "sleeps and timeouts: none ends early", timers::timers, &[&TIMERS]),
    Scenario::new("cancel", "cancellation races sleeps, permits and reads", timers::cancel, &[&CANCELLATIONS]),
    Scenario::new("socket", "echoes over loopback TCP, UDP and Unix sockets", sockets::echo, &[&SOCKET_BYTES]).scales(),
    Scenario::new("spin", "arithmetic that never calls the runtime", hogs::spin, &[&PREEMPTIONS]).scales(),
    Scenario::new("churn", "the same, in malloc, thread-locals and errno", hogs::churn, &[]).scales(),
    Scenario::new("block", "blocking calls, mostly unannounced", hogs::block, &[&HANDOFFS]),
    Scenario::new("resize", "set_procs, from half of the Ps to half as many again", lifecycle::resize, &[&RESIZES]).at_most(2),
    Scenario::new("runtime", "other runtimes start, talk to this one, and stop", lifecycle::runtimes, &[&RUNTIMES]).at_most(2),
];

/// Things that must each happen exactly once.
struct Ledger(Box<[AtomicU8]>);

impl Ledger {
    fn new(len: usize) -> Self {
        Self((0..len).map(|_| AtomicU8::new(0)).collect())
    }

    #[track_caller]
    fn mark(&self, what: &str, index: usize) {
        assert!(self.0[index].fetch_add(1, Relaxed) == 0, "{what} {index} was seen twice");
    }

    #[track_caller]
    fn close(&self, what: &str) {
        if let Some(index) = self.0.iter().position(|marks| marks.load(Relaxed) == 0) {
            panic!("{what} {index} of {} was lost", self.0.len());
        }
    }
}

/// Up to `most` microseconds, each order of magnitude about as often as another.
fn micros(rng: &mut Rng, most: u64) -> Duration {
    Duration::from_nanos(rng.u64(..=most * 1000) >> rng.u32(..10))
}

/// Often does nothing; otherwise lets other tasks in, one way or another.
fn dawdle(rng: &mut Rng) {
    match rng.u8(..16) {
        0 => sward::sleep(micros(rng, 100)),
        1..4 => sward::yield_now(),
        _ => {}
    }
}
