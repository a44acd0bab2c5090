//! The policy, against one P on a fake clock.

use sward_sysmon::{
    Activity, Cause, Demand, LONGEST_NAP, Nanos, Next, Run, Settings, Sight, Sysmon, Watched,
};

const MS: Nanos = 1_000_000;
const SLICE: Nanos = 10 * MS;
const TICK: Nanos = 4 * MS;
const LOCK: Activity = Activity::Locked(Some(0x1000));

#[derive(Clone, Copy, Debug, PartialEq)]
enum Act {
    EndChain,
    Preempt(Nanos),
    CutShort(Nanos),
    HandOff(Cause),
    Evict,
    Boost(bool),
    Sleep,
}

/// A thread whose task behaves in one way.
#[derive(Clone, Copy)]
struct Thread {
    run: u64,
    cpu_time: Nanos,
    activity: Activity,
    /// How much of the time it is on a CPU, in percent.
    load: u64,
}

const SPINNING: Thread = Thread { run: 0, cpu_time: 0, activity: Activity::Runnable, load: 100 };

fn asleep(activity: Activity) -> Thread {
    Thread { activity, load: 0, ..SPINNING }
}

/// The P belongs to the last thread. A hand-off gives it to a copy of `successor`, or idles it.
struct World {
    now: Nanos,
    end: Nanos,
    threads: Vec<Thread>,
    successor: Option<Thread>,
    is_idle: bool,
    /// How long a hand-off takes to find its thread, and when the last one does.
    thread_start: Nanos,
    held_from: Nanos,
    looks: u32,
    demand: Demand,
    allowance: Option<Nanos>,
    has_proc: bool,
    is_at_limit: bool,
    /// Called after each nap.
    script: fn(&mut World),
    log: Vec<(Nanos, Act)>,
}

impl World {
    fn new(thread: Thread, demand: Demand) -> Self {
        Self {
            now: 0,
            end: 100 * MS,
            threads: vec![thread],
            successor: None,
            is_idle: false,
            thread_start: 0,
            held_from: 0,
            looks: 0,
            demand,
            allowance: None,
            has_proc: true,
            is_at_limit: false,
            script: |_| {},
            log: Vec::new(),
        }
    }

    fn watch_with(mut self, slice: Option<Nanos>) -> Self {
        Sysmon::new(Settings { slice, tick: TICK, max_procs: 1 }).run(&mut self);
        self
    }

    fn watch(self) -> Self {
        self.watch_with(Some(SLICE))
    }

    fn note(&mut self, act: Act) {
        self.log.push((self.now, act));
    }

    fn times(&self, act: Act) -> Vec<Nanos> {
        self.log.iter().filter(|entry| entry.1 == act).map(|entry| entry.0).collect()
    }

    /// When each signal that was ordered is due, for a thread that keeps running.
    fn signals(&self) -> Vec<Nanos> {
        self.log
            .iter()
            .filter_map(
                |&(at, act)| if let Act::Preempt(after) = act { Some(at + after) } else { None },
            )
            .collect()
    }
}

impl Watched for World {
    type Machine = usize;

    fn now(&self) -> Nanos {
        self.now
    }

    fn nap(&mut self, duration: Nanos) {
        assert!(duration <= LONGEST_NAP);
        self.now += duration;
        self.threads.iter_mut().for_each(|thread| thread.cpu_time += duration * thread.load / 100);
        (self.script)(self);
    }

    fn sleep_while_idle(&mut self) -> bool {
        if self.is_idle {
            self.note(Act::Sleep);
            self.now = self.end;
        }
        self.is_idle
    }

    fn chores(&mut self, now: Nanos) -> Next {
        self.looks += 1;
        if now < self.end { Next::LookBy(Nanos::MAX) } else { Next::Stop }
    }

    fn procs(&self) -> usize {
        1
    }

    fn sight(&self, _: usize, _: Nanos) -> Option<Sight<usize>> {
        let machine = self.threads.len() - 1;
        let run = Run { machine, number: self.threads[machine].run };
        let (allowance, demand) = (self.allowance, self.demand);
        (!self.is_idle && self.now >= self.held_from).then_some(Sight {
            run,
            turn: machine as u64,
            allowance,
            demand,
            others_idle: false,
        })
    }

    fn continues(&self, run: Run<usize>) -> bool {
        self.threads[run.machine].run == run.number
    }

    fn cpu_time(&self, machine: usize) -> Nanos {
        self.threads[machine].cpu_time
    }

    fn activity(&self, machine: usize) -> Option<Activity> {
        self.has_proc.then_some(self.threads[machine].activity)
    }

    fn is_short_of_threads(&self) -> bool {
        self.is_at_limit
    }

    fn end_chain(&mut self, _: usize) {
        self.note(Act::EndChain);
    }

    fn preempt(&mut self, _: Run<usize>, after: Nanos) {
        self.note(Act::Preempt(after));
    }

    fn cut_short(&mut self, _: Run<usize>, used: Nanos) {
        self.note(Act::CutShort(used));
    }

    fn hand_off(&mut self, _: usize, _: Run<usize>, cause: Cause) -> bool {
        self.note(Act::HandOff(cause));
        self.threads.extend(self.successor);
        self.held_from = self.now + self.thread_start;
        self.is_idle = self.successor.is_none();
        true
    }

    fn evict(&mut self, run: Run<usize>) -> bool {
        self.note(Act::Evict);
        self.threads[run.machine].run += 1;
        true
    }

    fn boost(&mut self, on: bool) {
        self.note(Act::Boost(on));
    }
}

const BLOCKED: Act = Act::HandOff(Cause::Blocked);

#[test]
fn the_signal_is_ordered_once_for_half_a_tick_before_the_slice_ends() {
    let world = World { end: 15 * MS, ..World::new(SPINNING, Demand::Fresh) }.watch();
    assert_eq!(world.signals(), [SLICE - TICK / 2]);
}

#[test]
fn a_processor_that_waits_for_its_thread_costs_few_looks() {
    let blocker = asleep(Activity::Blocked);
    let world = World {
        successor: Some(blocker),
        thread_start: 2 * MS,
        ..World::new(blocker, Demand::Fresh)
    }
    .watch();
    let hand_offs = world.times(BLOCKED).len() as u32;
    assert!(hand_offs >= 33, "{hand_offs} hand-offs");
    assert!(world.looks <= 25 * hand_offs, "{} looks for {hand_offs} hand-offs", world.looks);
}

#[test]
fn a_task_that_keeps_nobody_waiting_is_left_alone() {
    assert_eq!(World::new(SPINNING, Demand::None).watch().log, []);
}

#[test]
fn a_task_that_was_preempted_makes_way_only_for_fresher_ones() {
    let signals = |demand| {
        World { allowance: Some(SLICE), end: 9 * MS, ..World::new(SPINNING, demand) }
            .watch()
            .signals()
    };
    assert_eq!(signals(Demand::Fresh), [0]);
    assert_eq!(signals(Demand::Preempted), [SLICE - TICK / 2]);
}

#[test]
fn a_first_slice_is_cut_short_once_for_a_timer_among_long_runners() {
    let script = |world: &mut World| {
        if world.now >= 3 * MS {
            world.demand = Demand::Overdue;
        }
    };
    let world = World { script, end: 4 * MS, ..World::new(SPINNING, Demand::Fresh) }.watch();
    assert_eq!(world.log[1..], [(3 * MS, Act::CutShort(3 * MS))]);
}

#[test]
fn a_task_that_the_signal_misses_loses_its_p() {
    let world = World::new(SPINNING, Demand::Fresh).watch();
    assert_eq!(world.times(Act::HandOff(Cause::Overran)), [SLICE - TICK / 2 + 3 * TICK]);
}

#[test]
fn a_long_slice_gives_the_signal_longer_to_come() {
    let world =
        World { end: 400 * MS, ..World::new(SPINNING, Demand::Fresh) }.watch_with(Some(200 * MS));
    assert_eq!(world.times(Act::HandOff(Cause::Overran)), [300 * MS - TICK / 2]);
}

#[test]
fn with_preemption_off_a_running_task_is_never_stopped_but_a_blocked_one_loses_its_p() {
    let world = World::new(SPINNING, Demand::Fresh).watch_with(None);
    assert!(world.log.iter().all(|&(_, act)| act == Act::EndChain), "{:?}", world.log);
    let world = World::new(asleep(Activity::Blocked), Demand::Fresh).watch_with(None);
    assert_eq!((world.times(BLOCKED), world.signals()), (vec![LONGEST_NAP], vec![]));
}

#[test]
fn tasks_that_wake_each_other_are_stopped_within_half_a_slice() {
    let world =
        World { script: |world| world.threads[0].run += 1, ..World::new(SPINNING, Demand::Fresh) }
            .watch();
    assert_eq!(world.log[0], (SLICE / 2, Act::EndChain));
    assert_eq!(world.signals(), []);
}

#[test]
fn a_burst_of_blocking_calls_is_handed_off_quickly() {
    let blocked = asleep(Activity::Blocked);
    let world = World { successor: Some(blocked), ..World::new(blocked, Demand::Fresh) }.watch();
    assert!(world.times(BLOCKED)[99] < 10 * MS);
    assert_eq!(world.times(Act::Boost(true)), []);
}

#[test]
fn a_descheduled_thread_keeps_its_p() {
    let world = World::new(asleep(Activity::Runnable), Demand::Fresh).watch();
    assert_eq!(world.threads.len(), 1);
    assert!(!world.is_idle);
}

#[test]
fn without_proc_a_still_thread_loses_its_p_in_the_end() {
    let world =
        World { has_proc: false, ..World::new(asleep(Activity::Blocked), Demand::Fresh) }.watch();
    assert!(matches!(world.times(BLOCKED)[..], [at] if (SLICE..2 * SLICE).contains(&at)));
}

#[test]
fn sysmon_sleeps_once_the_only_task_has_blocked() {
    let world = World::new(asleep(Activity::Blocked), Demand::None).watch();
    assert!(matches!(world.times(Act::Sleep)[..], [at] if at < 2 * SLICE));
}

#[test]
fn time_spent_stopped_is_not_part_of_a_slice() {
    fn stop_for_a_minute(world: &mut World) {
        if world.now == MS {
            world.now += 60_000 * MS;
        }
    }
    let world = World {
        script: stop_for_a_minute,
        end: 60_010 * MS,
        ..World::new(SPINNING, Demand::Fresh)
    }
    .watch();
    assert!(
        matches!(world.log[0], (_, Act::Preempt(after)) if after >= SLICE / 2),
        "{:?}",
        world.log
    );
}

#[test]
fn a_waiter_that_keeps_being_woken_is_given_time() {
    let world = World::new(Thread { load: 5, ..asleep(LOCK) }, Demand::Fresh).watch();
    assert_eq!(world.times(BLOCKED), [2 * SLICE]);
}

#[test]
fn a_boost_begins_before_the_hand_off_and_ends_when_the_waiter_moves() {
    let release =
        |world: &mut World| world.threads[0].load = if world.now >= 8 * MS { 100 } else { 0 };
    let world = World {
        successor: Some(SPINNING),
        script: release,
        end: 10 * MS,
        ..World::new(asleep(LOCK), Demand::Fresh)
    }
    .watch();
    let acts = world
        .log
        .iter()
        .map(|entry| entry.1)
        .filter(|act| !matches!(act, Act::Preempt(_) | Act::EndChain));
    assert_eq!(acts.collect::<Vec<_>>(), [Act::Boost(true), BLOCKED, Act::Boost(false)]);
    assert!(world.times(Act::Boost(false))[0] > 8 * MS);
}

#[test]
fn waiters_on_a_lock_that_changes_hands_cost_a_few_threads() {
    let busy_lock = |world: &mut World| world.threads[0].cpu_time += 100_000;
    let world = World {
        successor: Some(asleep(LOCK)),
        script: busy_lock,
        end: 2000 * MS,
        ..World::new(asleep(LOCK), Demand::Fresh)
    }
    .watch();
    assert_eq!(world.times(BLOCKED).len(), 4);
    assert!(world.times(Act::Evict).len() > 100);
}

#[test]
fn waiters_on_a_lock_that_is_held_for_long_get_a_thread_each() {
    let world = World {
        successor: Some(asleep(LOCK)),
        end: 300 * MS,
        ..World::new(asleep(LOCK), Demand::Fresh)
    }
    .watch();
    assert!(world.times(BLOCKED).len() > 100);
    assert!(world.times(Act::Evict).iter().all(|&at| at < 270 * MS));
}

#[test]
fn with_no_thread_to_hand_off_to_a_waiter_is_evicted() {
    let world = World { is_at_limit: true, ..World::new(asleep(LOCK), Demand::Fresh) }.watch();
    assert_eq!(world.times(BLOCKED), []);
    assert!(!world.times(Act::Evict).is_empty());
}

#[test]
fn no_signal_is_ordered_on_top_of_an_eviction() {
    let world = World { is_at_limit: true, ..World::new(asleep(LOCK), Demand::Fresh) }.watch();
    let on_top = |pair: &&[(Nanos, Act)]| {
        pair[0].0 == pair[1].0 && pair[0].1 == Act::Evict && matches!(pair[1].1, Act::Preempt(_))
    };
    let acts: Vec<_> =
        world.log.into_iter().filter(|act| !matches!(act.1, Act::Boost(_))).collect();
    assert_eq!(acts.windows(2).find(on_top), None);
}
