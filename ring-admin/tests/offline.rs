//! What ring-admin does with no cluster. The rest is tested in the workspace's tests/cluster.

use std::process::Command;

use serde_json::{Value, json};

const TEXTBOOK: &str = "size --users 10M --interval 30s --friends 400 --online 10% --shard-capacity 100k";

/// The exit code, stdout and stderr. The etcd URL is malformed, so nothing can be contacted.
fn run(line: &str) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ring-admin"));
    let output =
        command.env_clear().env("RINGWAY_ETCD", "none://").args(line.split_whitespace()).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn fields(line: &str, names: &[&str]) -> Value {
    let (code, stdout, stderr) = run(&format!("{line} --json"));
    assert_eq!(code, 0, "{stderr}");
    let report: Value = serde_json::from_str(&stdout).unwrap();
    names.iter().map(|name| report[name].clone()).collect()
}

#[test]
fn size_gives_the_textbooks_figures() {
    let names = ["updates_per_second", "pushes_per_second", "shards", "bound_by"];
    assert_eq!(fields(TEXTBOOK, &names), json!([333_333.0, 13_333_333.0, 134, "cpu"]));
    let working = run(TEXTBOOK).1;
    for part in ["333k/s", "13.3M/s", "+ 0% headroom", "134 shards, bound by CPU"] {
        assert!(working.contains(part), "{working}");
    }
    for rate in ["14M", "14,000,000"] {
        let line = format!("size --pushes-per-second {rate} --shard-capacity 100k");
        assert_eq!(fields(&line, &["shards", "shards_for_memory"]), json!([140, null]));
        assert_eq!(fields(&format!("{line} --headroom 10%"), &["shards"]), json!([154]));
    }
    let memory = "size --channels 100M --subscribers 100 --bytes-per-subscriber 20 --shard-memory 100GB";
    assert_eq!(fields(memory, &["memory_bytes", "shards", "bound_by"]), json!([2e11, 2, "memory"]));
}

#[test]
fn with_nodes_a_push_is_counted_for_each_subscribed_node() {
    let pushes = |nodes: &str| {
        fields(&format!("{TEXTBOOK} --nodes {nodes}"), &["pushes_per_second"])[0].as_f64().unwrap()
    };
    assert_eq!(pushes("1"), 333_333.0);
    // 40 subscribers leave each of 20 nodes out with a chance of 0.95^40, or 12.85%.
    assert!((pushes("20") / 333_333.0 - 17.43).abs() < 0.01);
    assert!((pushes("1M") / 13_333_333.0 - 1.0).abs() < 0.001);
}

#[test]
fn bad_input_names_its_cause_and_no_password() {
    for (line, cause) in [
        ("", "Usage: ring-admin"),
        ("plan", "--size"),
        ("size --users 10M", "--interval"),
        ("size --channels 1M", "--subscribers"),
        ("size --pushes-per-second 1,5M", "groups of three"),
        ("size --users 1M --interval 1s --friends 4 --online 150%", "more than 100%"),
        ("apply a --window 02:00-05:00 --tz Mars/Olympus", "not a time zone"),
        ("shard add a b redis://:hunter2@cache", "unexpected argument"),
        ("status --etcd http://root:hunter2@127.0.0.1:1", "not in its URL"),
        ("status --config /no/such/file", "cannot read /no/such/file"),
    ] {
        let (code, stdout, stderr) = run(line);
        assert_eq!((code, &*stdout), (2, ""), "{line}");
        assert!(stderr.contains(cause) && !stderr.contains("hunter2"), "{line}: {stderr}");
    }
    let error: Value = serde_json::from_str(&run("plan --json").1).unwrap();
    assert_eq!(error["error"]["kind"], "bad_input");
}

#[test]
fn completions_know_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        let (code, script, _) = run(&format!("completions {shell}"));
        assert!(code == 0 && script.contains("rollback") && script.contains("when-below"), "{shell}");
    }
    let press_tab = r#"source <("$0" completions bash); COMP_WORDS=(ring-admin apply --wi); COMP_CWORD=2
        $(complete -p ring-admin | grep -o '_ring\S*') ring-admin --wi apply; echo "${COMPREPLY[@]}""#;
    let output =
        Command::new("bash").args(["-c", press_tab, env!("CARGO_BIN_EXE_ring-admin")]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "--window\n");
}
