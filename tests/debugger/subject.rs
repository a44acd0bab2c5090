//! The program that is debugged. Its argument names a scene.

use std::ffi::{c_int, c_long, c_ulong};
use std::hint::black_box;
use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;
use std::{env, thread};

use sward::task::{self, Builder};
use sward::{JoinHandle, Runtime};

/// More than a P's deques hold.
pub const CROWD: usize = 270;
/// Of the `pause` scene: far longer than its task runs for.
pub const LONG_SLICE: Duration = Duration::from_secs(1);

// It is built with no crate but sward.
unsafe extern "C" {
    safe fn gettid() -> c_int;
    safe fn clock() -> c_long;
    fn prctl(option: c_int, ...) -> c_int;
}

fn main() {
    match env::args().nth(1).as_deref() {
        Some("zoo") => zoo(),
        Some("yield") => migrate(Duration::MAX, sward::yield_now),
        Some("preempt") => migrate(Duration::from_millis(2), compute),
        Some("carousel") => carousel(),
        Some("pause") => pause(),
        Some("overflow") => overflow(),
        scene => panic!("no scene {scene:?}"),
    }
}

fn one_proc(slice: Duration) -> Runtime {
    // Small stacks keep a core file small.
    Runtime::builder().procs(1).time_slice(slice).stack_size(128 << 10).build().unwrap()
}

#[track_caller]
fn named(name: &str, f: impl FnOnce() + Send + 'static) -> JoinHandle<()> {
    Builder::new().name(name.into()).spawn(f).unwrap()
}

#[inline(never)]
fn stop_here() {
    black_box("stop");
}

#[inline(never)]
fn compute() {
    (0..10_000).for_each(|lap| _ = black_box(lap));
}

fn block_for_ever() {
    let (mut pipe, _open) = io::pipe().unwrap();
    pipe.read_exact(&mut [0]).unwrap();
}

/// Gives the debugger a local to find, in a frame beneath `wait`.
#[inline(never)]
fn holding(number: u64, wait: impl FnOnce()) {
    let keepsake = [number, number + 1];
    black_box(&keepsake);
    wait();
    black_box(&keepsake);
}

/// A task in every state but preempted, which all stay so until stdin ends.
fn zoo() {
    const PR_SET_PTRACER: c_int = 0x5961_6d61;
    static STEP: AtomicUsize = AtomicUsize::new(0);
    let wait_for = |step| {
        while STEP.load(SeqCst) != step {
            thread::yield_now();
        }
    };
    // SAFETY: it takes only integers. Under Yama it lets the test's gdb attach.
    unsafe { prctl(PR_SET_PTRACER, c_ulong::from(std::os::unix::process::parent_id())) };

    let (runtime, other) = (one_proc(Duration::MAX), one_proc(Duration::MAX));
    other.run(|| named("elsewhere", || holding(10, task::park)));
    while other.stats().parks == 0 || other.stats().idle_procs == 0 {
        thread::yield_now();
    }
    let keeper = move || {
        let (_sender, receiver) = sward::chan::bounded::<()>(0);
        let sleeper = named("sleeper", || holding(20, || sward::sleep(Duration::from_secs(3600))));
        named("joiner", || sleeper.join().unwrap());
        named("\"é\"\n\x1b[2J %s", move || receiver.recv().unwrap());
        let big = Builder::new().name("big stack".into()).stack_size(256 << 10);
        big.spawn(|| holding(30, task::park)).unwrap();
        named("blocked", || holding(40, block_for_ever));
        let crowd: Vec<_> = (0..CROWD).map(|_| sward::spawn(|| holding(50, task::park))).collect();
        while sward::stats().parks < CROWD as u64 + 4 {
            sward::yield_now();
        }
        crowd.iter().for_each(|member| member.task().unpark());
        named("fresh", || ());
        STEP.store(1, SeqCst);
        wait_for(2);
        stop_here();
        println!("ready");
        STEP.store(3, SeqCst);
        wait_for(usize::MAX);
    };
    runtime.run(|| named("keeper", move || holding(60, keeper)));
    wait_for(1);
    runtime.spawn(|| ());
    STEP.store(2, SeqCst);
    wait_for(3);
    io::stdin().read_to_end(&mut Vec::new()).unwrap();
}

/// Stops while three tasks wait that have yielded.
fn carousel() {
    let laps = |count| (0..count).for_each(|_| sward::yield_now());
    one_proc(Duration::MAX).run(|| {
        let riders = ["a", "b", "c"].map(|name| named(name, move || laps(200)));
        laps(100);
        stop_here();
        riders.into_iter().for_each(|rider| rider.join().unwrap());
    });
}

/// Two tasks run the same code, and each moves to another M at every `change_thread`.
fn migrate(slice: Duration, wait: fn()) {
    one_proc(slice).run(|| {
        let tasks = [("twin", 100), ("mover", 200)].map(|(name, seed)| {
            named(name, move || {
                task::park();
                println!("{name}: {}", journey(seed, wait));
            })
        });
        stop_here();
        tasks.iter().for_each(|task| task.task().unpark());
        tasks.into_iter().for_each(|task| task.join().unwrap());
        stop_here();
    });
}

#[inline(never)]
fn journey(seed: u64, wait: fn()) -> u64 {
    let first = change_thread(seed, wait);
    let second = change_thread(first, wait);
    let third = double(second);
    black_box([first, second, third])[2]
}

/// Has another task block the caller's M for good.
#[inline(never)]
fn change_thread(number: u64, wait: fn()) -> u64 {
    let before = gettid();
    while gettid() == before {
        let has_started = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&has_started);
        sward::spawn(move || {
            flag.store(true, SeqCst);
            block_for_ever();
        });
        while !has_started.load(SeqCst) {
            wait();
        }
    }
    black_box(number) + 1
}

#[inline(never)]
fn double(number: u64) -> u64 {
    black_box(number) * 2
}

fn overflow() {
    #[inline(never)]
    fn descend(depth: u64) -> u64 {
        let room = black_box([depth; 2048]);
        if room[0] < u64::MAX { descend(depth + 1) + black_box(&room)[1] } else { 0 }
    }
    one_proc(Duration::MAX).run(|| {
        named("bystander", || holding(70, task::park));
        while sward::stats().parks == 0 {
            sward::yield_now();
        }
        named("diver", || holding(80, || _ = descend(0))).join().unwrap();
    });
}

/// The debugger holds a running task at `stop_here` for longer than a slice.
fn pause() {
    fn work_for(micros: c_long) {
        let start = clock();
        while clock() - start < micros {
            compute();
        }
    }
    let report = |when: &str, stats: sward::Stats| {
        println!("{when}: {} preemptions, {} hand-offs", stats.preemptions, stats.handoffs);
    };
    let (patient, hasty) = (one_proc(LONG_SLICE), one_proc(Duration::from_millis(2)));
    patient.run(|| {
        // Long enough for sysmon to see this run begin, and later to cut it short if it would.
        work_for(5_000);
        stop_here();
        let rival = sward::spawn(|| ());
        work_for(40_000);
        report("after the stop", sward::stats());
        while !rival.is_finished() {
            thread::sleep(Duration::from_millis(50));
        }
    });
    report("after blocking", patient.stats());
    hasty.run(|| {
        while sward::stats().preemptions == 0 {
            let rival = sward::spawn(|| ());
            while !rival.is_finished() {
                compute();
            }
        }
    });
    println!("a spinning task was preempted");
}
