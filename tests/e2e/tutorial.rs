//! Follows the tutorial: saves its files, and types its commands into one shell.

use droveway_tests::{Place, free_port, shared_folder, words};

const TUTORIAL: &str = include_str!("../../docs/tutorial.md");
const NEXT_COMMAND: &str = "=== the next command ===";

#[test]
fn each_command_prints_what_the_tutorial_shows() {
    let place = Place::new();
    let text = TUTORIAL.replace("4222", &free_port().to_string()).replace("7420", &free_port().to_string());
    // A server that is left behind by a failure must not outlive the test.
    let mut script = format!("exec 2>&1\ntrap 'kill $(jobs -p)' EXIT\nPATH={}:$PATH\n", shared_folder().display());
    let mut shown: Vec<(&str, Vec<&str>)> = Vec::new();
    for block in text.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("yaml", file) => place.write(file.lines().next().unwrap().strip_prefix("# ").unwrap(), file),
            ("console", lines) => {
                for line in lines.lines().filter(|line| *line != "...") {
                    match line.strip_prefix("$ ") {
                        Some(command) => shown.push((command, Vec::new())),
                        None => shown.last_mut().unwrap().1.push(line),
                    }
                }
            }
            (language, _) => assert_eq!(language, "sh"),
        }
    }
    for (command, _) in &shown {
        script += &format!("echo '{NEXT_COMMAND}'\n{command}\n");
    }
    script += "trap - EXIT\n";
    place.hand_over();

    let argv = [place.prefix.clone(), words(&["timeout", "180", "bash", "-c", &script])].concat();
    let output = place.command(&argv).env("TMPDIR", place.path("")).output().unwrap();
    let transcript = String::from_utf8_lossy(&output.stdout);
    let printed: Vec<_> = transcript.split(NEXT_COMMAND).skip(1).collect();
    assert!(output.status.success() && printed.len() == shown.len() && shown.len() > 30, "{transcript}");
    for ((command, lines), printed) in shown.iter().zip(printed) {
        assert!(lines.iter().all(|line| printed.contains(line)), "`{command}` should print {lines:#?}, not:{printed}");
        let may_show_an_error = command.contains("exit status") || command.starts_with("droveway get");
        assert!(may_show_an_error || !printed.contains("error:"), "`{command}` printed:{printed}");
    }
}
