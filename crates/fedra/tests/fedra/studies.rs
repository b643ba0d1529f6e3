//! Studies, where closed forms are enough. `tests/test_studies.py` compares them with R.

use std::collections::BTreeMap;

use crate::harness::{Desk, Outcome, assert_has, assert_near, number};

/// 120 patients at three sites. 10 of the 40 on the drug fell ill, and 40 of the 80 on placebo.
pub fn trial(analyses: &[&str]) -> Desk {
    let desk = Desk::new();
    for (place, site) in ["a", "b", "c"].into_iter().enumerate() {
        let rows = (0..120).filter(|row| row % 3 == place).map(|row| {
            let (arm, is_ill) = if row < 40 { ("drug", row < 10) } else { ("placebo", row < 80) };
            let blood = if row % 41 == 0 { "ab" } else { ["a", "b", "o"][row / 3 % 3] };
            format!("{arm},{},{},{blood},{},0\n", u8::from(is_ill), 30 + row * 7 % 43, 1 + row * 11 % 50)
        });
        desk.write(
            &format!("{site}.csv"),
            format!("arm,ill,age,blood,days,never\n{}", rows.collect::<String>()),
        );
    }
    let analyses =
        analyses.iter().zip(1..).map(|(keys, place)| format!("{{ name = 'a{place}', {keys} }},\n"));
    desk.write(
        "job.toml",
        format!(
            "analysis = [{}]\nsecure_aggregation.enabled = true\nsimulation.sites = {{ a = 'a.csv', b = 'b.csv', c = 'c.csv' }}",
            analyses.collect::<String>()
        ),
    );
    desk
}

pub const ODDS: &str = "kind = 'glm', family = 'binomial', formula = 'ill ~ arm'";

fn cell(row: &BTreeMap<String, String>, column: &str) -> f64 {
    row[column].parse().unwrap()
}

/// Simulates a study in which some analysis fails, and returns what it says of that.
fn failures(desk: &Desk, arguments: &str) -> String {
    let outcome =
        Outcome::from(desk.command(&format!("simulate job.toml --out run {arguments}")).output().unwrap());
    assert_eq!(outcome.code, Some(1), "{}", outcome.stderr);
    outcome.stderr
}

#[test]
fn an_odds_ratio_and_its_error_are_those_of_the_two_by_two_table() {
    let desk = trial(&[ODDS]);
    let printed = desk.ok("simulate job.toml --out run --set data.reference.arm=Placebo").stdout;
    let drug = &desk.csv("run/results/a1.csv")[1];
    assert_eq!(drug["term"], "arm[drug]");
    assert_near(cell(drug, "ratio"), 1.0 / 3.0, 1e-12);
    assert_near(cell(drug, "std_error").powi(2), 1.0 / 10.0 + 1.0 / 30.0 + 2.0 / 40.0, 1e-9);
    assert_has(&printed, &["arm[drug]", "0.333", "The reference is “placebo” for arm"]);
    assert_eq!(number(&desk.json("run/summary.json")["analyses"]["a1"]["events"]), 50.0);

    desk.write("new.csv", "id,arm\n1,DRUG\n2,\n3,placebo\n");
    let scored = desk.ok("predict run --data new.csv --analysis a1 --keep id");
    desk.write("scored.csv", scored.stdout);
    let rows = desk.csv("scored.csv");
    assert_near(cell(&rows[0], "probability") + cell(&rows[2], "probability"), 0.75, 1e-6);
    assert!(rows[1]["probability"].is_empty() && scored.stderr.contains("1 of 3 rows lack a value"));
    desk.write("new.csv", "arm\ndrug\nherbs\n");
    desk.fails("predict run --data new.csv", &["new.csv:3", "a level that the model was not fitted with"]);
}

#[test]
fn the_order_of_sites_the_threads_and_the_masks_change_no_digit() {
    let desk = Desk::with_hospitals();
    let study = desk.read("study.toml");
    let (plan, sites) = study.split_once("[simulation.sites]\n").unwrap();
    desk.write(
        "reversed.toml",
        format!("{plan}[simulation.sites]\n{}", Vec::from_iter(sites.lines().rev()).join("\n")),
    );
    let runs = [
        "study.toml --threads 1",
        "reversed.toml --threads 4",
        "study.toml --set secure_aggregation.enabled=false",
    ];
    let results = runs.iter().zip(1..).map(|(arguments, run)| {
        desk.ok(&format!("simulate {arguments} --out {run}"));
        ["patients", "adjusted"].map(|name| desk.read(&format!("{run}/results/{name}.csv")))
    });
    assert!(Vec::from_iter(results).windows(2).all(|pair| pair[0] == pair[1]));
}

#[test]
fn each_fault_is_named_with_its_term_and_the_other_analyses_stand() {
    let desk = trial(&[
        ODDS,
        "kind = 'glm', family = 'binomial', formula = 'old ~ age'",
        "kind = 'cox', formula = 'Surv(days, never) ~ age + strata(site)'",
        "kind = 'glm', formula = 'age ~ blood'",
        "kind = 'glm', family = 'binomial', formula = 'age ~ arm'",
        "kind = 'glm', formula = 'days ~ age + months'",
    ]);
    desk.edit("job.toml", |job| job + "\ndata.derive = { old = 'age > 50', months = '12 * age' }");
    let parts = [
        "`a2` has no result: there is separation, so no finite estimate exists for",
        "`a3` has no result: there are no events",
        "`a4` has no result: `blood` has a value outside the agreed levels",
        "`a5` has no result: `age` must be 0 or 1",
    ];
    assert_has(&failures(&desk, ""), &parts);
    assert_near(cell(&desk.csv("run/results/a1.csv")[1], "ratio"), 3.0, 1e-9);
    assert!(
        desk.csv("run/results/a6.csv")[2]["estimate"].is_empty() && !desk.path("run/results/a2.csv").exists()
    );
    assert_has(&desk.read("run/report.html"), &["Dropped as aliased", "months", "there are no events"]);
}

#[test]
fn a_small_total_is_hidden_with_what_would_give_it_away_and_no_term_rests_on_it() {
    let desk = trial(&["kind = 'describe', columns = ['blood']", "kind = 'glm', formula = 'age ~ blood'"]);
    let said = failures(&desk, "--set data.levels.blood=[a,ab,b,o]");
    assert_has(&said, &["fewer than 5 people", "whose `blood` is ab"]);
    let rows = desk.csv("run/results/a1.csv");
    let hidden = Vec::from_iter(rows.iter().filter(|row| row["n"].is_empty() && row["percent"].is_empty()));
    assert!(hidden.len() == 2 && hidden.iter().any(|row| row["level"] == "ab"), "{rows:?}");
}

#[test]
fn what_a_study_cannot_do_is_refused_with_the_reason() {
    let settings = [
        ("privacy.epsilon=1", "noise would make its intervals and tests wrong"),
        ("training.rounds=3", "trains no model"),
        ("data.test_fraction=0.2", "takes every row"),
        ("secure_aggregation.cohort=flexible", "cohort"),
        ("data.reference.blood=a", "no `glm` or `cox` has"),
    ];
    let desk = trial(&[ODDS]);
    settings.iter().for_each(|(setting, why)| desk.fails(&format!("check job.toml --set {setting}"), &[why]));
    let analyses = [
        ("kind = 'cox', formula = 'Surv(days, ill) ~ age'", "add `+ strata(site)`"),
        ("kind = 'glm', formula = 'ill ~ age + * arm'", "formula"),
        ("kind = 'glm', formula = 'ill ~ agee'", "agee"),
        ("kind = 'describe', columns = ['age'], family = 'poisson'", "family"),
        ("kind = 'kaplan-meier', formula = 'Surv(days, ill) ~ arm * blood'", "more than groups"),
    ];
    analyses.iter().for_each(|(keys, why)| trial(&[keys]).fails("simulate job.toml", &[why]));
}

#[test]
fn the_consent_text_says_what_leaves_for_each_analysis_and_when_masks_do_not_help() {
    let desk = trial(&[ODDS, "kind = 'kaplan-meier', formula = 'Surv(days, ill) ~ arm'"]);
    let text = desk.ok("check job.toml").stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_has(
        &text,
        &["For `a1` (ill ~ arm)", "coefficients that the coordinator sends", "For `a2`", "shows every step"],
    );
    let exposed = desk.ok("check job.toml --set evaluation.folds=sites").stdout;
    assert!(exposed.contains("masks may not hide") && !text.contains("masks may not hide"), "{exposed}");
}

#[test]
fn init_drafts_a_plan_that_runs() {
    let desk = trial(&[]);
    desk.write("job.toml", desk.ok("init a.csv b.csv c.csv --study --label ill").stdout);
    assert_has(&desk.read("job.toml"), &["kind = \"describe\"", "Surv(days, ill) ~ arm + age"]);
    assert_eq!(number(&desk.simulate("run", "")["flow"][0]["rows"]), 120.0);
}

#[test]
fn two_small_totals_do_not_hide_each_other() {
    let desk = trial(&["kind = 'describe', columns = ['band']"]);
    let keys = "data.derive.band = 'least(greatest(age, 30), 33) * (days < 20)'\ndata.levels.band = [0, 30, 31, 32, 33]";
    desk.edit("job.toml", |job| format!("{job}\n{keys}"));
    desk.simulate("run", "");
    let shown = desk.csv("run/results/a1.csv").into_iter().filter_map(|row| row["n"].parse::<u32>().ok());
    assert!((5..120).contains(&(120 - shown.sum::<u32>())));
}

#[test]
fn no_fit_rests_on_the_few_who_have_an_unusual_number_or_share_a_stratum() {
    let desk = trial(&[
        "kind = 'glm', formula = 'days ~ odd'",
        "kind = 'glm', formula = 'odd ~ days'",
        "kind = 'cox', formula = 'Surv(days, ill) ~ age + strata(site) + strata(pair)'",
    ]);
    let pair = "case when age < 32 and days < 30 then 0 else 100 * age + days end";
    desk.edit("job.toml", |job| {
        format!("{job}\ndata.derive = {{ odd = '7 + (age = 30)', pair = '{pair}' }}")
    });
    let said = failures(&desk, "");
    assert_eq!(said.matches("whose `odd` is not the usual one").count(), 2, "{said}");
    assert_has(&said, &["`a3` has no result"]);
}

#[test]
fn errors_that_ignore_subjects_or_trust_weights_say_so_and_a_draft_clusters_them() {
    let desk = trial(&[ODDS]);
    let printed = desk.ok("simulate job.toml --set data.subject=days --set data.weights=age");
    assert_has(&(printed.stdout + &printed.stderr), &["take the rows as independent", "propensity weights"]);
    let printed = desk.ok("simulate job.toml --set data.derive.w=days>10 --set data.weights=w");
    assert_has(&(printed.stdout + &printed.stderr), &["It leaves out 24 rows of weight 0"]);
    for site in ["a.csv", "b.csv", "c.csv"] {
        desk.edit(site, |text| text.replacen("days", "patient", 1) + text.split_once('\n').unwrap().1);
    }
    let draft = desk.ok("init a.csv b.csv c.csv --study --label ill").stdout;
    assert_has(&draft, &["subject = \"patient\"", "errors = \"robust\""]);
}

#[test]
fn a_file_without_the_models_site_is_told_to_add_it() {
    let desk = trial(&["kind = 'glm', family = 'binomial', formula = 'ill ~ arm + site'"]);
    desk.simulate("run", "");
    desk.fails("predict run --data a.csv", &["has no column `site`", "with one of a, b, c"]);
}
