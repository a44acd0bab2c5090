//! Looking at tasks: in a process that gdb started, in one that it attached to, and in core files.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use crate::build::{Profile, scratch, subject};
use crate::common::{HANG, run_to_end, skip, watchdog};
use crate::gdb::{Gdb, if_installed};
use crate::subject::CROWD;

crate::in_both_profiles!(
    every_task_is_seen_live_and_in_a_core_file,
    tasks_that_have_yielded_are_listed_in_order,
    a_kernel_core_file_shows_an_overflow
);

const ZOO: &str = r#"
    (gdb) sward tasks
    Runtime …:
    … "keeper" running M… - tests/debugger/subject.rs:…
    … "sleeper" parked - sleep …
    … "joiner" parked - join of task …
    … "\"é\"\n\u{1b}[2J %s" parked - chan recv …
    … "big stack" parked - park …
    … "blocked" handed off M… - …
    … - runnable P0 queue - …
    Runtime …:
    … "elsewhere" parked - park …
    (gdb) sward procs
    P0: M… (thread …) runs task … "keeper"
        next: task …
        started: task …, and 261 more
        new: task … "fresh"
    Global queue:
        new: task …
    Ms without a P:
        M0 (thread …) is the rescuer
        M… (thread …) is in task … "blocked"
    P0: no M
    (gdb) sward bt sleeper
    #… subject::holding<…
        keepsake = [20, 21]
    (gdb) sward bt "big stack" all
    #… sward::sched::fiber::Fiber::park (…
        keepsake = [30, 31]
    #… sward::sched::fiber::Fiber::main (…
    (gdb) sward bt blocked full
    #… subject::block_for_ever () …
        keepsake = [40, 41]
    (gdb) sward bt keeper
        keepsake = [60, 61]
    (gdb) sward bt elsewhere full
        keepsake = [10, 11]
    (gdb) sward bt fresh
    No stack: task … "fresh" has not started. It was spawned at tests/debugger/subject.rs:…
    (gdb) info threads
"#;

#[track_caller]
fn check_zoo(gdb: Gdb, before: &str, after: &str) {
    let output = gdb.replay(&format!("{before}{ZOO}{after}"));
    let count = |words: &[&str]| {
        output.lines().filter(|line| words.iter().all(|word| line.contains(word))).count()
    };
    assert_eq!(count(&[" runnable ", " P0 queue "]), CROWD, "{output}");
    assert_eq!(count(&[" new ", " queue "]), 2, "{output}");
    assert_eq!(count(&["libthread_db:"]) + count(&["\x1b"]), 0, "{output}");
    // A task's block has a made-up thread id, beyond all real ones, and must not pass for a thread.
    let threads = output.split("(LWP ").skip(1).map(|rest| rest.split_once(')').unwrap().0);
    assert!(threads.map(|lwp| lwp.parse::<u32>().unwrap()).max().unwrap() < 1 << 22, "{output}");
}

fn every_task_is_seen_live_and_in_a_core_file(profile: Profile) {
    let program = subject(profile);
    let core = program.with_extension("core");
    let after = format!(
        "(gdb) frame
        #0 subject::stop_here () …
        (gdb) sward gcore {}",
        core.display()
    );
    check_zoo(Gdb::on(&program), "(gdb) break subject::stop_here\n(gdb) run zoo", &after);
    check_zoo(Gdb::on(&program).args([&core]), "", "");
    fs::remove_file(core).unwrap();
}

fn tasks_that_have_yielded_are_listed_in_order(profile: Profile) {
    Gdb::on(&subject(profile)).replay(
        r#"(gdb) break subject::stop_here
        (gdb) run carousel
        (gdb) sward procs
            started: task … "a", task … "b", task … "c""#,
    );
}

#[test]
fn plain_gdb_attaches_and_leaves_the_process_running() {
    if_installed(|| {
        let program = subject(Profile::Debug);
        let mut zoo = Command::new(&program);
        let mut zoo = zoo.arg("zoo").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let stdout = BufReader::new(zoo.stdout.take().unwrap());
        assert_eq!(watchdog(|| stdout.lines().next().unwrap().unwrap()), "ready");
        check_zoo(Gdb::plain_on(&program), &format!("(gdb) attach {}", zoo.id()), "(gdb) detach");
        assert!(watchdog(move || zoo.wait().unwrap()).success());
    });
}

fn a_kernel_core_file_shows_an_overflow(profile: Profile) {
    let program = subject(profile);
    let directory = program.with_extension("crash");
    let pattern = fs::read_to_string("/proc/sys/kernel/core_pattern").unwrap();
    if pattern.contains(['|', '/', '@']) {
        return skip("the kernel does not write core files to the working directory");
    }
    _ = fs::remove_dir_all(&directory);
    fs::create_dir(&directory).unwrap();
    let mut crash = Command::new("sh");
    crash.args(["-c", r#"ulimit -c "$(ulimit -Hc)"; exec "$0" overflow"#]).arg(&program);
    let crash = run_to_end(crash.current_dir(&directory), HANG);
    if !crash.assert_stderr_has("stack overflow in task 'diver'").status.core_dumped() {
        return skip("core files are turned off");
    }
    let core = fs::read_dir(&directory).unwrap().next().unwrap().unwrap().path();
    Gdb::on(&program).args([core]).replay(
        r#"(gdb) sward tasks
        … "bystander" parked - park …
        … "diver" running M…
        (gdb) sward bt bystander
            keepsake = [70, 71]
        (gdb) sward bt diver
        #… subject::overflow::descend (…
            keepsake = [80, 81]"#,
    );
    fs::remove_dir_all(directory).unwrap();
}

#[test]
fn mistakes_are_explained() {
    if_installed(|| {
        Gdb::on(&subject(Profile::Debug)).replay(
            r#"(gdb) sward tasks
            The program is not being run.
            (gdb) break subject::zoo
            (gdb) run zoo
            (gdb) sward procs
            No sward runtime is running.
            (gdb) break subject::stop_here
            (gdb) continue
            (gdb) sward bt
            Usage: sward bt TASK [all|full]
            (gdb) sward bt 99999
            No task "99999": see `sward tasks`.
            (gdb) sward frame sleeper 999 print 1
            No frame 999 in task … "sleeper".
            (gdb) sward frame sleeper 0 print nothing
            No symbol 'nothing' in current context
            (gdb) bt 2
            #0 subject::stop_here () …
            #1 … subject::zoo::…
            (gdb) sward threads
            No command `sward threads`: see `help sward`."#,
        );
        let stripped = scratch().join("stripped");
        let mut strip = Command::new("strip");
        strip.arg("--strip-debug").arg(subject(Profile::Debug)).arg("-o").arg(&stripped);
        run_to_end(&mut strip, HANG).assert_success();
        Gdb::plain_on(&stripped).replay(
            "(gdb) sward tasks
            No debug info for sward's types: build with `debug = true`.",
        );
    });
}
