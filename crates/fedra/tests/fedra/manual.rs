//! The manual says what the program does.

use std::fs;

use serde_json::Value;

use crate::harness::*;

fn page(name: &str) -> String {
    fs::read_to_string(in_project(name)).unwrap()
}

fn commands(desk: &Desk) -> Vec<String> {
    let help = desk.ok("--help").stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").take_while(|line| !line.is_empty());
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    names.filter(|name| !["", "help"].contains(name)).map(Into::into).collect()
}

#[test]
fn every_command_has_an_example_and_every_flag_is_in_its_section_of_the_reference() {
    let (desk, reference) = (Desk::new(), page("docs/commands.md"));
    let (commands, completions) = (commands(&desk), desk.ok("completions bash").stdout);
    assert!(commands.len() > 20, "{commands:?}");
    for command in commands {
        let help = desk.ok(&format!("{command} --help")).stdout;
        let (options, example) =
            help.split_once("Example:").unwrap_or_else(|| panic!("{command} has no example"));
        assert_has(example, &[&format!("fedra {command}")]);
        let is_its = |section: &&str| {
            let heading = section.lines().next().unwrap();
            heading.contains(&format!("`{command} ")) || heading.contains(&format!("`{command}`"))
        };
        let section =
            reference.split("\n## ").find(is_its).unwrap_or_else(|| panic!("{command} has no section"));
        let flags = options.lines().filter_map(|line| line.strip_prefix("      --")?.split(' ').next());
        for flag in flags.map(|flag| format!("--{flag}")) {
            // The page opens with the two that many commands share.
            assert_has(if ["--json", "--set"].contains(&&*flag) { &reference } else { section }, &[&flag]);
            assert_has(&completions, &[&flag]);
        }
    }
}

/// The keys and the choices anywhere in a schema.
fn names_in(schema: &Value) -> Vec<String> {
    let keys = schema["properties"].as_object().into_iter().flat_map(|keys| keys.keys().cloned());
    let choices = schema["enum"].as_array().into_iter().flatten().chain([&schema["const"]]);
    let inner = schema
        .as_object()
        .into_iter()
        .flat_map(|it| it.values())
        .chain(schema.as_array().into_iter().flatten());
    keys.chain(choices.filter_map(|choice| choice.as_str().map(Into::into)))
        .chain(inner.flat_map(names_in))
        .collect()
}

#[test]
fn every_job_key_is_in_its_section_of_the_reference_and_the_published_schema_is_current() {
    let printed = Desk::new().ok("schema").stdout;
    assert!(printed == page("docs/job.schema.json"), "run `fedra schema > docs/job.schema.json`");
    let (schema, reference) = (serde_json::from_str::<Value>(&printed).unwrap(), page("docs/job.md"));
    assert!(names_in(&schema).len() > 120);
    for (table, keys) in schema["properties"].as_object().unwrap() {
        let section = reference.split("\n## ").find(|section| section.starts_with(&format!("`[{table}]`")));
        let is_gap = |letter: char| !letter.is_alphanumeric() && !"_-".contains(letter);
        let words = Vec::from_iter(section.unwrap_or(&reference).split(is_gap));
        for name in names_in(keys).iter().chain([table]) {
            assert!(words.contains(&name.as_str()), "docs/job.md lacks `{name}` under [{table}]");
        }
    }
}

#[test]
fn every_link_between_pages_leads_to_a_file_and_a_heading() {
    let pages = fs::read_dir(in_project("docs")).unwrap().map(|entry| entry.unwrap().path());
    let readmes = [
        "",
        "examples/flights",
        "examples/hospitals",
        "examples/kotlin",
        "examples/mnist",
        "examples/python",
    ]
    .map(|folder| in_project(folder).join("README.md"));
    for path in pages
        .chain(readmes)
        .chain(["CONTRIBUTING.md", "SECURITY.md"].map(in_project))
        .filter(|path| path.extension().is_some_and(|it| it == "md"))
    {
        let text = fs::read_to_string(&path).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.starts_with("https:")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.parent().unwrap().join(file) };
            let is_anchor = |heading: &str| {
                let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
                words.replace(|letter: char| !letter.is_alphanumeric() && !"_-".contains(letter), "")
                    == anchor
            };
            let has_anchor = || {
                fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .filter(|line| line.starts_with('#'))
                    .any(is_anchor)
            };
            assert!(target.exists() && (anchor.is_empty() || has_anchor()), "{}: {link}", path.display());
        }
    }
}

#[cfg(unix)]
#[test]
fn the_tutorial_runs_as_it_is_written() {
    let (desk, [port, dashboard]) = (Desk::new(), [(); 2].map(|()| crate::deployed::free_port()));
    desk.copy_in(&in_project("examples/hospitals"), "examples/hospitals");
    let tutorial = page("docs/tutorial.md").replace("7443", &port.to_string());
    let tutorial = tutorial.replace("--dashboard", &format!("--dashboard 127.0.0.1:{dashboard}"));
    let mut script = String::from(
        "chmod +x bin/fedra; PATH=$PWD/bin:$PATH\ntrap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n",
    );
    for (kind, block) in tutorial.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap())
    {
        let marked =
            |mark| block.lines().filter_map(|line| line.strip_prefix(mark)).collect::<Vec<_>>().join("\n");
        script += &match kind {
            "sh" => block.into(),
            "diff" => format!(
                "job=$(<job.toml) old='{}' new='{}'\n[[ $job == *\"$old\"* ]] || exit 1\necho \"${{job/\"$old\"/$new}}\" > job.toml\n",
                marked('-'),
                marked('+')
            ),
            other => panic!("a block of {other}"),
        };
    }
    desk.write("bin/fedra", format!("#!/bin/sh\nexec '{}' \"$@\"\n", invocation(FEDRA).join("' '")));
    let mut shell = std::process::Command::new("bash");
    shell.args(["-exc", &script]).current_dir(desk.path("")).env("NO_PROXY", "*");
    let outcome = Outcome::from(shell.output().unwrap());
    assert_eq!(outcome.code, Some(0), "{}", outcome.stderr);

    assert_near(number(&desk.json("runs/study/plain/summary.json")["metrics"]["auc"]), 0.9, 0.03);
    assert_near(number(&desk.json("runs/study/real/summary.json")["privacy"]["epsilon"]), 1.0, 1e-3);
    assert_eq!(desk.model("runs/study/hungary-model"), desk.model("runs/study/real"));
    let report = desk.read("runs/study/real/report.html");
    assert_has(&report, &["Deployed federation", "Its scores are private", "ε = 1 spent"]);
    assert!(!report.contains("id=\"quality\"") && !report.contains("id=\"learning\""));
}
