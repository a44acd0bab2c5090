//! No wake-up is lost, no task starves, and idle Ps find the work of busy ones.

mod common;

use std::io::{Read, Write};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use common::*;
use sward::task::{self, Task};
use sward::{Runtime, Stats};

/// For tests of order. Another test's `mmap` can block an M, and a second one would then run tasks
/// out of turn.
fn one_thread() -> Runtime {
    Runtime::builder().procs(1).max_threads(1).time_slice(Duration::MAX).build().unwrap()
}

/// One side of a game in which two players wake each other in turn, until `over`.
fn rally(side: usize, players: &[OnceLock<Task>; 2], strokes: &Counter, over: impl Fn() -> bool) {
    players[side].set(task::current()).unwrap();
    nap_until(|| players[1 - side].get().is_some());
    let other = players[1 - side].get().unwrap();
    while !over() {
        if strokes.get() % 2 == side {
            strokes.increment();
            other.unpark();
        } else {
            task::park();
        }
    }
    other.unpark();
}

fn wait_until_idle(runtime: &Runtime) {
    eventually("every P is idle", || {
        let stats = runtime.stats();
        stats.idle_procs == stats.procs
    });
}

#[test]
fn every_task_runs_exactly_once() {
    on_runtimes(&[1, 2, 8], |runtime| {
        let runs: Vec<_> = (0..10_000).map(|_| Counter::default()).collect();
        let before = runtime.stats().spawned;
        // Four spawners, each with far more tasks than a local queue holds.
        let spawner = |part: usize| fan_out(2_500, |n| _ = runs[part * 2_500 + n].increment());
        runtime.run(|| fan_out(4, spawner));
        assert!(runs.iter().all(|runs| runs.get() == 1));
        assert_eq!(runtime.stats().spawned - before, 1 + 4 + 10_000);
    });
}

#[test]
fn no_more_tasks_run_at_once_than_there_are_procs() {
    let _turn = serial();
    watchdog(|| {
        let runtime = cooperative(2);
        let (running, most) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let work = |_| {
            for _ in 0..20 {
                most.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
                compute(10_000);
                running.fetch_sub(1, SeqCst);
                sward::yield_now();
            }
        };
        runtime.run(|| fan_out(32, work));
        // A task that stalls in a page fault may lose its P, and then briefly runs without one.
        let stats = runtime.stats();
        assert!(most.into_inner() <= 2 + stats.handoffs as usize, "{stats}");
    });
}

#[test]
fn as_many_endless_loops_as_procs_all_run() {
    let _turn = serial();
    on_runtimes(&[2, 3, 6], |runtime| {
        let procs = runtime.stats().procs;
        for _ in 0..5 {
            let looping = Counter::default();
            let meet = |_| {
                looping.increment();
                while looping.get() < procs {
                    std::hint::spin_loop();
                }
            };
            runtime.run(|| fan_out(procs, meet));
            assert_eq!(looping.get(), procs);
        }
    });
}

#[test]
fn yielding_tasks_take_turns() {
    watchdog(|| {
        let (log, started) = (Mutex::new(Vec::with_capacity(500)), Counter::default());
        let take_turns = |index| {
            started.increment();
            while started.get() < 5 {
                sward::yield_now();
            }
            for _ in 0..100 {
                log.lock().unwrap().push(index);
                sward::yield_now();
            }
        };
        cooperative(1).run(|| fan_out(5, take_turns));
        // The global queue's extra turn may shuffle the order a little.
        let log = log.into_inner().unwrap();
        for window in log[..400].windows(20) {
            assert!((0..5).all(|index| window.contains(&index)), "{window:?}");
        }
    });
}

#[test]
fn a_yield_lets_those_just_woken_or_spawned_go_first() {
    watchdog(|| {
        for crowd in [0, 1, 7, 100] {
            let (done, ran) = (Flag::default(), Counter::default());
            let (shut, gate) = sward::chan::bounded::<()>(0);
            let yield_until_done = || {
                while !done.is_raised() {
                    sward::yield_now();
                }
            };
            one_thread().run(|| {
                sward::scope(|scope| {
                    (0..crowd).for_each(|_| drop(scope.spawn(yield_until_done)));
                    for _ in 0..3 {
                        scope.spawn(|| (gate.recv(), ran.increment()));
                    }
                    (0..10).for_each(|_| sward::yield_now());
                    drop(shut);
                    sward::yield_now();
                    let woken = ran.get();
                    (0..10).for_each(|_| sward::yield_now());
                    scope.spawn(|| ran.increment());
                    sward::yield_now();
                    let spawned = ran.get() - woken;
                    done.raise();
                    assert_eq!((woken, spawned), (3, 1), "beside {crowd} that yield");
                });
            });
        }
    });
}

/// The counts straddle the sizes at which a P's queue spills, and grows a backlog.
#[test]
fn no_yielding_task_is_left_behind() {
    watchdog(|| {
        for count in [2, 254, 255, 256, 257, 520, 1_500] {
            let (behind, most) = (AtomicUsize::new(count), AtomicUsize::new(0));
            let yield_until_all_have = |_| {
                (0..20).for_each(|_| sward::yield_now());
                behind.fetch_sub(1, SeqCst);
                let mut extra = 0;
                while behind.load(SeqCst) > 0 {
                    sward::yield_now();
                    extra += 1;
                }
                most.fetch_max(extra, SeqCst);
            };
            one_thread().run(|| fan_out(count, yield_until_all_have));
            let most = most.into_inner();

            assert!(most < 25, "one of {count} had {most} turns more than another");
        }
    });
}

#[test]
fn a_joined_task_that_has_not_started_runs_next() {
    watchdog(|| {
        let place = cooperative(1).run(|| {
            let order = Counter::default();
            let spawn = |_| {
                let order = order.clone();
                sward::spawn(move || order.increment())
            };
            let mut tasks: Vec<_> = (0..20).map(spawn).collect();
            tasks.swap_remove(10).join().unwrap()
        });
        assert_eq!(place, 1);
    });
}

#[test]
fn a_fork_join_tree_keeps_few_stacks_alive() {
    fn leaves(depth: u32) -> u64 {
        if depth == 0 {
            return 1;
        }
        let children = [(); 10].map(|()| sward::spawn(move || leaves(depth - 1)));
        children.into_iter().map(|child| child.join().unwrap()).sum()
    }
    let _turn = serial();
    on_runtimes(&[1, 2], |runtime| {
        assert_eq!(runtime.run(|| leaves(5)), 100_000);
        // Breadth first, all 11,111 inner nodes would be alive at once.
        let stats = runtime.stats();
        assert!(stats.stacks < 2_000, "{stats}");
    });
}

#[test]
fn a_task_spawned_as_the_last_proc_goes_idle_runs() {
    let _turn = serial();
    on_runtimes(&[1, 2], |runtime| {
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..1_000 {
            // From nothing to longer than an M searches, to land on each step of its way to sleep.
            let scale = random.u32(..15);
            compute(random.u64(..1 << scale));
            assert_eq!(runtime.spawn(move || round).join().unwrap(), round);
        }
    });
}

#[test]
fn a_task_readied_as_the_last_proc_goes_idle_runs() {
    let _turn = serial();
    on_runtimes(&[1, 2], |runtime| {
        let (players, strokes) = (Default::default(), Counter::default());
        let over = || strokes.get() >= 2_000;
        let dawdle = || {
            compute(fastrand::u64(..1 << fastrand::u32(..14)));
            over()
        };
        thread::scope(|threads| {
            threads.spawn(|| rally(0, &players, &strokes, dawdle));
            runtime.run(|| rally(1, &players, &strokes, over));
        });
        assert!(over());
    });
}

#[test]
fn many_pairs_wake_each_other_across_procs() {
    let _turn = serial();
    on_runtimes(&[2, 5], |runtime| {
        let game = |_| {
            let (players, strokes) = (Default::default(), Counter::default());
            fan_out(2, |side| rally(side, &players, &strokes, || strokes.get() >= 5_000));
            assert!(strokes.get() >= 5_000);
        };
        runtime.run(|| fan_out(8, game));
    });
}

#[test]
fn a_third_task_runs_within_a_slice_of_two_that_wake_each_other() {
    let _turn = serial();
    isolated(|| {
        on_runtimes(&[1], |runtime| {
            let (players, strokes, over) =
                (Default::default(), Counter::default(), Flag::default());
            let mut waits = Vec::new();
            let third = || {
                nap_until(|| strokes.get() > 0);
                for _ in 0..9 {
                    let start = cpu_time();
                    sward::yield_now();
                    waits.push(cpu_time() - start);
                }
                over.raise();
            };
            runtime.run(|| {
                sward::scope(|scope| {
                    scope.spawn(third);
                    fan_out(2, |side| rally(side, &players, &strokes, || over.is_raised()));
                });
            });
            let median = percentile(waits, 50);
            assert!(median < ms(20), "waited for {median:?} of CPU time");
        });
    });
}

#[test]
fn an_endless_chain_of_spawns_starves_no_queue() {
    fn chain(stop: Flag) {
        if !stop.is_raised() {
            sward::spawn(move || chain(stop));
        }
    }
    on_runtimes(&[1], |runtime| {
        let stop = Flag::default();
        let link = stop.clone();
        let local = runtime.run(|| {
            let local = sward::spawn(|| "local");
            sward::spawn(move || chain(link));
            local
        });
        assert_eq!(local.join().unwrap(), "local");
        assert_eq!(runtime.run(|| "global"), "global");
        runtime.run(|| sward::sleep(ms(1)));
        stop.raise();
    });
}

#[test]
fn a_busy_local_queue_does_not_starve_the_global_one() {
    on_runtimes(&[1, 2], |runtime| {
        let (stop, busy) = (Flag::default(), Counter::default());
        let churn = |_| {
            busy.increment();
            while !stop.is_raised() {
                sward::spawn(|| ()).join().unwrap();
            }
        };
        thread::scope(|threads| {
            threads.spawn(|| runtime.run(|| fan_out(8, churn)));
            eventually("the queues are busy", || busy.get() == 8);
            assert_eq!(runtime.run(|| "from outside"), "from outside");
            stop.raise();
        });
    });
}

/// Wakes a task into this P's next-task slot, then calls `hold_the_proc` until that task has run.
fn wake_then(runtime: &Runtime, hold_the_proc: fn(&mpsc::Receiver<()>) -> bool) {
    for _ in 0..20 {
        let (go, (report, reports)) = (Flag::default(), mpsc::channel());
        let wait = go.clone();
        let sleeper = runtime.spawn(move || {
            wait.park();
            report.send(()).unwrap();
        });
        wait_until_idle(runtime);
        runtime.run(move || {
            go.raise();
            sleeper.task().unpark();
            while !hold_the_proc(&reports) {}
            assert!(sleeper.join().is_ok());
        });
    }
}

#[test]
fn an_idle_proc_takes_a_task_whose_waker_spins() {
    on_runtimes(&[2], |runtime| wake_then(runtime, |reports| reports.try_recv().is_ok()));
}

#[test]
fn an_idle_proc_takes_a_task_whose_waker_blocks() {
    watchdog(|| {
        // With no thread to spare, a hand-off cannot come to the rescue.
        let runtime = Runtime::builder().procs(2).max_threads(2).build().unwrap();
        wake_then(&runtime, |reports| reports.recv().is_ok());
    });
}

/// Queues `count` tasks, new ones or ones that have `yielded`, behind a spinning one, then frees the
/// other P. Returns the statistics from just before that, and from just after its first steal.
fn watch_one_steal(count: usize, yielded: bool) -> (Stats, Stats) {
    let (thief_held, thief_freed) = (Flag::default(), Flag::default());
    let (before, after) = (OnceLock::<Stats>::new(), OnceLock::new());
    let started = Counter::default();
    let look = || {
        started.increment();
        while yielded && before.get().is_none() {
            sward::yield_now();
        }
        let stats = sward::stats();
        if before.get().is_some_and(|before| stats.steals > before.steals) {
            _ = after.set(stats);
        }
    };
    cooperative(2).run(|| {
        sward::scope(|scope| {
            scope.spawn(|| {
                thief_held.raise();
                thief_freed.spin();
            });
            thief_held.spin();
            (0..count).for_each(|_| drop(scope.spawn(look)));
            while yielded && started.get() < count {
                sward::yield_now();
            }
            _ = before.set(sward::stats());
            thief_freed.raise();
            while after.get().is_none() {
                std::hint::spin_loop();
            }
        });
    });
    (before.into_inner().unwrap(), after.into_inner().unwrap())
}

#[test]
fn a_thief_takes_a_true_half() {
    let _turn = serial();
    watchdog(|| {
        let new = [10, 41, 60, 200, 1_000].map(|count| (count, false));
        for (count, yielded) in
            new.into_iter().chain([(10, true), (41, true), (200, true), (1_000, true)])
        {
            let (before, after) = watch_one_steal(count, yielded);
            let queued = *before.local_queues.iter().max().unwrap();
            let stolen = (after.stolen_tasks - before.stolen_tasks) as usize;
            assert_eq!(after.steals - before.steals, 1, "{before}\n{after}");
            // Either may or may not count the next-task slot.
            assert!(queued >= 9 && stolen.abs_diff(queued / 2) <= 1, "took {stolen} of {queued}");
        }
    });
}

#[test]
fn a_proc_that_is_never_idle_shares_a_long_queue() {
    const CROWD: usize = 3_000;
    let _turn = serial();
    watchdog(|| {
        let (held, started, done) = (Flag::default(), Counter::default(), Flag::default());
        let is_even = || sward::stats().local_queues.iter().all(|&len| len > CROWD * 2 / 5);
        cooperative(2).run(|| {
            sward::scope(|scope| {
                scope.spawn(|| {
                    held.raise();
                    while started.get() < CROWD {
                        std::hint::spin_loop();
                    }
                    while !is_even() {
                        sward::yield_now();
                    }
                    done.raise();
                });
                held.spin();
                fan_out(CROWD, |_| {
                    started.increment();
                    while !done.is_raised() {
                        sward::yield_now();
                    }
                });
            });
        });
        assert_eq!(started.get(), CROWD);
    });
}

/// The first P's task spins, with nothing queued behind it, from before the crowd starts.
#[test]
fn a_lone_spinner_makes_way_for_another_procs_long_queue() {
    let _turn = serial();
    watchdog(|| {
        let (held, done) = (Flag::default(), Flag::default());
        let runtime = Runtime::builder().procs(2).time_slice(ms(200)).build().unwrap();
        runtime.run(|| {
            sward::scope(|scope| {
                scope.spawn(|| (held.raise(), done.spin()));
                held.spin();
                fan_out(1_000, |_| {
                    let origin = os_thread_id();
                    while !done.is_raised() && os_thread_id() == origin {
                        sward::yield_now();
                    }
                    done.raise();
                });
            });
        });
        assert!(runtime.stats().preemptions + runtime.stats().handoffs > 0);
    });
}

#[test]
fn a_long_queue_behind_a_spinner_moves_to_a_busy_proc() {
    const CROWD: usize = 2_000;
    /// What a P's deques hold, which only an idle P steals.
    const FRONT: usize = 256;
    let _turn = serial();
    watchdog(|| {
        let [held, woken, done] = [(); 3].map(|()| Flag::default());
        let (waiting, ran) = (Counter::default(), Counter::default());
        let (shut, gate) = sward::chan::bounded::<()>(0);
        let yield_until_done = || {
            while !done.is_raised() {
                sward::yield_now();
            }
        };
        cooperative(2).run(|| {
            sward::scope(|scope| {
                scope.spawn(|| (held.raise(), woken.spin(), yield_until_done()));
                held.spin();
                for _ in 0..CROWD {
                    scope.spawn(|| {
                        (waiting.increment(), gate.recv(), ran.increment(), yield_until_done())
                    });
                }
                while waiting.get() < CROWD {
                    sward::yield_now();
                }
                drop(shut);
                woken.raise();
                while ran.get() < CROWD - FRONT {
                    std::hint::spin_loop();
                }
                done.raise();
            });
        });
        assert_eq!(ran.get(), CROWD);
    });
}

#[test]
fn a_sleeper_does_not_wait_for_a_whole_crowd() {
    const CROWD: usize = 3_000;
    watchdog(|| {
        let (started, turns, done) = (Counter::default(), Counter::default(), Flag::default());
        one_thread().run(|| {
            sward::scope(|scope| {
                for _ in 0..CROWD {
                    scope.spawn(|| {
                        started.increment();
                        while !done.is_raised() {
                            turns.increment();
                            sward::yield_now();
                        }
                    });
                }
                while started.get() < CROWD {
                    sward::yield_now();
                }
                let before = turns.get();
                sward::sleep(Duration::from_micros(5));
                let waited = turns.get() - before;
                done.raise();
                assert!(waited < CROWD / 3, "it waited for {waited} turns");
            });
        });
    });
}

/// Its timer is due before any of them has started, as when the host holds the thread up.
#[test]
fn a_sleeper_that_is_due_at_once_waits_for_one_new_task_at_most() {
    watchdog(|| {
        let ran = Counter::default();
        one_thread().run(|| {
            sward::scope(|scope| {
                sward::sleep(ms(1));
                (0..10).for_each(|_| drop(scope.spawn(|| ran.increment())));
                sward::sleep(Duration::from_nanos(1));
                assert!(ran.get() <= 1, "it waited for {}", ran.get());
                // Nor can such sleeps starve them.
                while ran.get() < 10 {
                    sward::sleep(Duration::from_nanos(1));
                }
            });
        });
    });
}

#[test]
fn tasks_that_are_woken_together_run_in_order() {
    watchdog(|| {
        let (waited, woke) = (Mutex::new(Vec::new()), Mutex::new(Vec::new()));
        let (shut, gate) = sward::chan::bounded::<()>(0);
        one_thread().run(|| {
            sward::scope(|scope| {
                scope.spawn(|| {
                    fan_out(2_000, |index| {
                        waited.lock().unwrap().push(index);
                        gate.recv().unwrap_err();
                        woke.lock().unwrap().push(index);
                    });
                });
                nap_until(|| waited.lock().unwrap().len() == 2_000);
                drop(shut);
            });
        });
        assert_eq!(woke.into_inner().unwrap(), waited.into_inner().unwrap());
    });
}

#[test]
fn started_tasks_are_stolen_too() {
    let _turn = serial();
    watchdog(|| {
        let runtime = cooperative(2);
        let has_moved_at_a_yield = || {
            let (origin, resumed) = (os_thread_id(), Flag::default());
            sward::scope(|scope| {
                // Takes over this M at the yield, unless the other P steals it first.
                scope.spawn(|| resumed.spin());
                sward::yield_now();
                resumed.raise();
                os_thread_id() != origin
            })
        };
        assert!(runtime.run(|| (0..1_000).any(|_| has_moved_at_a_yield())));
    });
}

/// A P that is woken to search goes to whoever asks first, which may be a task back from a call.
#[test]
fn a_task_that_takes_a_searching_proc_lets_others_be_woken() {
    let _turn = serial();
    watchdog(|| {
        let runtime = cooperative(2);
        for _ in 0..30 {
            let [away, come_back, back, done] = [(); 4].map(|()| Flag::default());
            let flags = [&away, &come_back, &back, &done].map(Flag::clone);
            let spinner = runtime.spawn(move || {
                let [away, come_back, back, done] = flags;
                sward::blocking(|| (away.raise(), come_back.spin()));
                back.raise();
                done.spin();
            });
            nap_until(|| away.is_raised() && runtime.stats().idle_procs == 2);
            let first = runtime.spawn(|| ());
            come_back.raise();
            first.join().unwrap();
            nap_until(|| back.is_raised() && runtime.stats().idle_procs == 1);
            runtime.spawn(move || done.raise());
            spinner.join().unwrap();
        }
    });
}

#[test]
fn io_and_timers_go_on_when_the_last_poller_runs_an_endless_task() {
    let _turn = serial();
    on_runtimes(&[2], |runtime| {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let (hogging, stop) = (Flag::default(), Flag::default());
        let reader = |then: Box<dyn FnOnce() + Send>| {
            let task = runtime.spawn(move || {
                let mut byte = [0];
                sward::net::TcpStream::connect(address).unwrap().read_exact(&mut byte).unwrap();
                then();
                byte
            });
            (task, listener.accept().unwrap().0)
        };
        let (announce, wait) = (hogging.clone(), stop.clone());
        let (hog, mut to_hog) = reader(Box::new(move || {
            announce.raise();
            wait.spin();
        }));
        let (other, mut to_other) = reader(Box::new(|| sward::sleep(ms(5))));

        wait_until_idle(runtime);
        to_hog.write_all(b"h").unwrap();
        eventually("the poller runs the hog", || hogging.is_raised());
        to_other.write_all(b"o").unwrap();
        assert_eq!(&other.join().unwrap(), b"o");
        stop.raise();
        assert_eq!(&hog.join().unwrap(), b"h");
    });
}

/// Such tasks are gathered on one P. With preemption off, the meeting needs the other one again.
#[test]
fn tasks_that_stop_talking_spread_out_again() {
    const MESSAGES: usize = 50_000;
    watchdog(|| {
        let (runtime, (sender, receiver)) = (cooperative(2), sward::chan::bounded(128));
        for _ in 0..10 {
            let (received, meeting) = (Counter::default(), Counter::default());
            let talk_then_meet = |index| {
                for _ in 0..MESSAGES {
                    if index < 3 { sender.send(()).unwrap() } else { receiver.recv().unwrap() }
                }
                // The last two to finish.
                if received.increment() > 4 {
                    meeting.increment();
                    while meeting.get() < 2 {
                        std::hint::spin_loop();
                    }
                }
            };
            runtime.run(|| fan_out(6, talk_then_meet));
            assert!(receiver.is_empty() && meeting.get() == 2);
        }
    });
}
