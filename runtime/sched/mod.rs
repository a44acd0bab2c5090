//! The scheduler: Go's G, M and P, here called [`Task`], [`Machine`] and [`Processor`].
//!
//! An M is an OS thread, and needs a P to take tasks from the queues. A task that has started also
//! owns a [`Fiber`]: a stack and a thread-local block. `core.rs` is an M's life, and `find.rs` its
//! search for work.
//!
//! | when a task | the task | its M | its P |
//! | --- | --- | --- | --- |
//! | waits in sward (channel, lock, socket, sleep) | parks | runs the next task | stays |
//! | waits in the kernel (`std::fs`, `std::sync`) | blocks | blocks | goes to another M |
//! | runs past its slice | is preempted | runs the next task | stays |
//!
//! # Waking a P
//!
//! Work must not wait while a P is idle, yet a spawn must not cost a system call. So an M that is
//! out of work first *searches*, and while one does nobody wakes another.
//!
//! - Whoever adds work wakes an idle P only if no M is searching. The woken M starts out searching.
//! - A searcher that finds work stops searching, then wakes another P if more work is in sight.
//! - A searcher that finds none gives up its P, stops searching, and *then* looks once more.
//!
//! For the global queue each side has a fence between its write and its read, so one sees the
//! other. A push to a local queue has no fence: its own P will run the task, so a miss only costs
//! parallelism, and sysmon makes it good within a millisecond.
//!
//! Rejected: handing each new task to an idle M, which costs a wake-up per spawn and moves a task
//! away from its data; and a count of runnable tasks, which every spawn and wake would write.
//!
//! # What the scheduler may not do
//!
//! A preempted task may hold any lock, the allocator's included. So code that holds a [`Critical`]
//! never allocates or runs user code. Where an M must (to build a fiber, or to steal), it first
//! lets go of its P's [`lease`], and sysmon can take the P as it would from a blocked task.
//!
//! A `&'static` reference in this module lasts as long as its runtime, which outlives its Ms and
//! its tasks. None leaves the crate.

mod as_thread;
mod backlog;
mod bias;
mod census;
mod chaos;
mod core;
mod critical;
mod deadlock;
pub(crate) mod events;
mod fiber;
mod find;
mod fork;
mod free_lists;
mod friction;
mod global;
mod guards;
mod heap;
mod idle;
mod keeper;
mod lease;
mod lock;
mod lookahead;
mod machine;
mod monitor;
mod netpoll;
mod new_tasks;
mod outcome;
mod pinned;
mod pool;
mod preempt;
mod processor;
mod rescue;
mod run_queue;
mod scheduler;
mod spawn;
mod started;
mod stats;
mod steal;
mod survey;
mod switch;
mod task;
mod tenancy;
mod timers;
mod yielders;

pub use as_thread::as_thread;
pub(crate) use bias::draw_ration;
pub(crate) use critical::{Brief, Critical};
pub(crate) use deadlock::{GRACE, while_stranded};
pub(crate) use fiber::{Fiber, Switch};
pub(crate) use free_lists::{Class, FreeLists};
pub(crate) use keeper::spawn_own;
pub(crate) use lock::{Backoff, Guard, Lock};
pub(crate) use outcome::Outcome;
pub(crate) use pinned::{Pinned, never_unwinding};
pub(crate) use scheduler::{Config, MAX_PROCS, Scheduler};
pub(crate) use spawn::{Join, Latch, Options};
pub use stats::Stats;
pub(crate) use survey::{Sighting, Status};
pub(crate) use switch::{Reason, release_processor};
pub(crate) use task::TaskRef;
pub(crate) use yielders::yield_now;

pub(crate) use crate::runtime::with_poller;

/// Keeps what one P writes off the cache lines that others read. CPUs fetch lines in pairs.
#[derive(Default)]
#[repr(align(128))]
struct Apart<T>(T);

impl<T> std::ops::Deref for Apart<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}
