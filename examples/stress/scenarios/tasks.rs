//! Spawning, switching, thread-locals and panics.

use std::cell::{Cell, RefCell};
use std::panic::panic_any;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use fastrand::Rng;
use sward::sync::{Barrier, Mutex, WaitGroup};

use super::{Ledger, dawdle};
use crate::failure::Deliberate;
use crate::round::Round;
use crate::tally;

pub fn tree(_: &Round, rng: &mut Rng) {
    // Now and then wider than a thief or a join moves at once.
    let (size, width) = if rng.u8(..16) == 0 { (600, 600) } else { (rng.usize(1..200), 2) };
    let (ledger, detached) = (Arc::new(Ledger::new(size)), WaitGroup::new());
    node(0, (size, width + rng.usize(..4)), &ledger, &detached, rng);
    detached.wait();
    ledger.close("task");
}

/// Numbered as in a heap. Returns its number.
fn node(
    index: usize,
    shape @ (size, width): (usize, usize),
    ledger: &Arc<Ledger>,
    detached: &WaitGroup,
    rng: &mut Rng,
) -> usize {
    ledger.mark("task", index);
    let mut joined = Vec::new();
    for child in (index * width + 1..size).take(width) {
        let (ledger, group, mut own) = (Arc::clone(ledger), detached.clone(), rng.fork());
        let task = sward::spawn(move || node(child, shape, &ledger, &group, &mut own));
        if rng.u8(..4) > 0 {
            joined.push((child, task));
        }
    }
    if rng.u8(..8) == 0 {
        sward::yield_now();
    }
    rng.shuffle(&mut joined);
    for (child, task) in joined {
        assert_eq!(task.join().ok(), Some(child), "a join returned another task's result");
    }
    index
}

pub fn yields(round: &Round, rng: &mut Rng) {
    thread_local!(static TURNS: Cell<u64> = const { Cell::new(0) });
    let before = TURNS.replace(rng.u64(..1 << 60));
    let first = TURNS.get();
    let start = Instant::now();
    sward::yield_now();
    round.waited(&tally::YIELD, start);
    // Among spinners each yield lasts slices, so the end of the round cannot wait for the step's.
    for turn in (first..first + 1000).take_while(|_| !round.is_over()) {
        assert_eq!(TURNS.replace(turn + 1), turn, "another task changed a thread-local");
        sward::yield_now();
    }
    TURNS.set(before);
}

/// Up to twice as many as a P's deques hold are woken at once, and then yield.
pub fn crowd(round: &Round, rng: &mut Rng) {
    let count = rng.usize(100..520);
    let (ledger, gate) = (Ledger::new(count), Barrier::new(count));
    sward::scope(|scope| {
        for index in 0..count {
            let (ledger, gate, turns) = (&ledger, &gate, rng.usize(..8));
            scope.spawn(move || {
                gate.wait();
                (0..turns).take_while(|_| !round.is_over()).for_each(|_| sward::yield_now());
                ledger.mark("task", index);
            });
        }
    });
    ledger.close("task");
}

/// Waits, and signs the ledger, when the task's thread-locals are dropped.
struct Tenant {
    index: usize,
    ledger: Arc<Ledger>,
    rng: RefCell<Rng>,
}

impl Drop for Tenant {
    fn drop(&mut self) {
        dawdle(self.rng.get_mut());
        self.ledger.mark("the destructor of task", self.index);
    }
}

pub fn locals(_: &Round, rng: &mut Rng) {
    thread_local!(static TENANT: RefCell<Option<Rc<Tenant>>> = const { RefCell::new(None) });
    let count = rng.usize(1..16);
    let ledger = Arc::new(Ledger::new(count));
    let spawn = |index| {
        let (ledger, rng) = (Arc::clone(&ledger), RefCell::new(rng.fork()));
        sward::spawn(move || {
            let own = Rc::new(Tenant { index, ledger, rng });
            let thread = std::thread::current().id();
            let found = TENANT.replace(Some(Rc::clone(&own)));
            assert!(found.is_none(), "a new task found another's thread-local");
            for _ in 0..8 {
                // The borrow spans the switch, so a second task here would panic as well.
                TENANT.with_borrow_mut(|tenant| {
                    dawdle(&mut own.rng.borrow_mut());
                    let is_own = tenant.as_ref().is_some_and(|tenant| Rc::ptr_eq(tenant, &own));
                    assert!(is_own, "two live tasks share a thread-local");
                });
                assert_eq!(std::thread::current().id(), thread, "a task's thread id changed");
            }
        })
    };
    let tasks: Vec<_> = (0..count).map(spawn).collect();
    tasks.into_iter().for_each(|task| task.join().unwrap());
    ledger.close("the destructor of task");
    tally::DESTRUCTORS.add(count as u64);
}

/// Switches while its task may be unwinding.
struct Lingerer {
    expects_panic: bool,
    rng: Rng,
}

impl Drop for Lingerer {
    fn drop(&mut self) {
        dawdle(&mut self.rng);
        assert_eq!(std::thread::panicking(), self.expects_panic, "panicking() is another task's");
    }
}

pub fn panics(_: &Round, rng: &mut Rng) {
    let locks = [(); 4].map(|()| Mutex::new(()));
    sward::scope(|scope| {
        let tasks = locks.each_ref().map(|lock| {
            let (payload, rng) = (rng.bool().then(|| rng.u64(..)), rng.fork());
            let task = scope.spawn(move || {
                let _held = lock.lock().unwrap();
                let _lingerer = Lingerer { expects_panic: payload.is_some(), rng };
                payload.inspect(|payload| panic_any(Deliberate(*payload)));
            });
            (task, lock, payload)
        });
        for (task, lock, payload) in tasks {
            let caught = task.join().err().map(|panic| panic.downcast::<Deliberate>().unwrap().0);
            assert_eq!(caught, payload, "a join returned the wrong panic");
            assert_eq!(lock.is_poisoned(), payload.is_some(), "a lock's poisoning is wrong");
            tally::PANICS.add(caught.is_some().into());
        }
    });
}
