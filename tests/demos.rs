//! The small demos print what they promise.

mod common;

use common::*;

/// The output of a successful run.
fn output_of(command: &mut std::process::Command) -> String {
    let outcome = run_to_end(command, HANG);
    outcome.assert_success();
    assert_eq!(outcome.stderr, "");
    outcome.stdout
}

/// The number on the line `label: number`.
fn counter(output: &str, label: &str) -> u64 {
    let number = output.lines().find_map(|line| line.strip_prefix(label)?.strip_prefix(": "));
    number.and_then(|number| number.parse().ok()).unwrap_or_else(|| panic!("{label}? {output}"))
}

#[test]
fn fetch_sleep_is_faster_concurrently_on_any_number_of_procs() {
    let _turn = serial();
    for procs in ["1", "4"] {
        let output = output_of(example("fetch_sleep").env("SWARD_PROCS", procs));
        for line in ["sequential: a b c", "concurrent: a b c", "concurrent is clearly faster: yes"]
        {
            assert!(output.lines().any(|printed| printed == line), "{output}");
        }
    }
}

#[test]
fn factorial_prints_exactly_four_lines() {
    assert_eq!(output_of(&mut example("factorial")), "1! = 1\n2! = 2\n3! = 6\n4! = 24\n");
}

#[test]
fn factorial_goes_beyond_machine_integers() {
    let output = output_of(example("factorial").arg("500"));
    let lines: Vec<_> = output.lines().collect();
    assert_eq!(lines.len(), 500);
    assert_eq!(lines[34], "35! = 10333147966386144929666651337523200000000");
    assert_eq!(lines[499].strip_prefix("500! = ").unwrap().len(), 1135);
}

#[test]
fn factorial_explains_a_bad_argument() {
    for arguments in [&["four"][..], &["-1"], &["3", "4"], &["99999999999"]] {
        let outcome = run_to_end(example("factorial").args(arguments), HANG);
        outcome.assert_stderr_has("usage: factorial");
        assert_eq!((outcome.status.code(), &*outcome.stdout), (Some(2), ""), "{outcome}");
    }
}

#[test]
fn preempt_shows_preemptions() {
    let _turn = serial();
    let output = output_of(&mut example("preempt"));
    let preemptions = counter(&output, "preemptions");
    assert!(preemptions > 0 && preemptions + counter(&output, "hand-offs") >= 5, "{output}");
}

#[test]
fn handoff_shows_hand_offs() {
    let _turn = serial();
    let output = output_of(&mut example("handoff"));
    assert!(counter(&output, "hand-offs") >= 9 && counter(&output, "threads") >= 10, "{output}");
}

#[test]
fn steal_shows_steals_of_several_tasks_each() {
    let _turn = serial();
    let output = output_of(&mut example("steal"));
    assert!(
        (1..counter(&output, "tasks stolen")).contains(&counter(&output, "steals")),
        "{output}"
    );
}
