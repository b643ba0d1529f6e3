use rand::RngExt;

use crate::harness::*;

/// The share of positive-negative pairs that the scores put in order.
pub fn exact_auc(rows: &[(bool, f64)]) -> f64 {
    let of = |class: bool| rows.iter().filter(move |row| row.0 == class).map(|row| row.1);
    let ordered = of(true).flat_map(|p| of(false).map(move |n| f64::from(p > n) + f64::from(p == n) / 2.0));
    ordered.sum::<f64>() / (of(true).count() * of(false).count()) as f64
}

/// Three unequal sites, whose one input the declared range leaves as it is.
fn line_sites() -> (Desk, Vec<(f64, f64)>) {
    let (desk, mut random, mut all) = (Desk::new(), random(1), Vec::new());
    for (site, count) in [("a", 5), ("b", 20), ("c", 61)] {
        let rows: Vec<(f64, f64)> = (0..count)
            .map(|_| (f64::from(random.random_range(-64..=64)) / 64.0, f64::from(random.random_bool(0.3))))
            .collect();
        let lines: String = rows.iter().map(|(x, y)| format!("{x},{y}\n")).collect();
        desk.write(&format!("{site}.csv"), format!("x,y\n{lines}"));
        all.extend(rows);
    }
    let job = "data = { label = 'y', test_fraction = 0, ranges = { x = [-1, 1] } }\n\
               simulation.sites = { a = 'a.csv', b = 'b.csv', c = 'c.csv' }\n\
               [training]\nlearning_rate = 0.5\nbatch_size = 'full'";
    desk.write("job.toml", job);
    (desk, all)
}

fn line(desk: &Desk, run: &str) -> [f64; 2] {
    [desk.tensor(run, "0.weight")[0].into(), desk.tensor(run, "0.bias")[0].into()]
}

/// The gradient of the pooled logistic loss, with a weight for each class.
fn gradient(rows: &[(f64, f64)], [slope, intercept]: [f64; 2], class_weights: [f64; 2]) -> [f64; 2] {
    rows.iter().fold([0.0; 2], |[by_slope, by_intercept], &(x, y)| {
        let error = class_weights[y as usize] * (1.0 / (1.0 + (-slope * x - intercept).exp()) - y)
            / rows.len() as f64;
        [by_slope + error * x, by_intercept + error]
    })
}

#[test]
fn a_round_of_full_batches_is_a_step_of_gradient_descent_on_the_pooled_rows() {
    let (desk, rows) = line_sites();
    let (n, positives) = (rows.len() as f64, rows.iter().map(|row| row.1).sum::<f64>());
    let variants = [
        ("training.epochs=1", 0.5, [1.0, 1.0], 0.0),
        ("training.algorithm=fedsgd", 0.5, [1.0, 1.0], 0.0),
        ("training.steps=1", 0.5, [1.0, 1.0], 0.0),
        ("training.learning_rate_decay=0.5", 0.25, [1.0, 1.0], 0.0),
        ("aggregation.learning_rate=3", 1.5, [1.0, 1.0], 0.0),
        ("training.weight_decay=0.1", 0.5, [1.0, 1.0], 0.1),
        ("training.class_weight={1=4}", 0.5, [1.0, 4.0], 0.0),
        ("training.class_weight=balanced", 0.5, [n / 2.0 / (n - positives), n / 2.0 / positives], 0.0),
    ];
    for (index, (setting, rate, class_weights, decay)) in variants.into_iter().enumerate() {
        let [before, after] = [1, 2].map(|rounds| {
            let run = format!("run-{index}-{rounds}");
            desk.simulate(&run, &format!("--set {setting} --set training.rounds={rounds}"));
            line(&desk, &run)
        });
        let gradient = gradient(&rows, before, class_weights);
        for i in 0..2 {
            assert_near(after[i], before[i] - rate * (gradient[i] + decay * before[i]), 1e-6);
        }
    }
}

#[test]
fn local_momentum_starts_from_rest_in_each_round() {
    let (desk, rows) = line_sites();
    let alone = "--set simulation.sites={c=c.csv} --set training.steps=2 --set training.momentum=0.9";
    desk.simulate("one", &format!("{alone} --set training.rounds=1"));
    desk.simulate("two", &format!("{alone} --set training.rounds=2"));
    let (mut expected, mut velocity) = (line(&desk, "one"), [0.0; 2]);
    for _ in 0..2 {
        let gradient = gradient(&rows[25..], expected, [1.0, 1.0]);
        velocity = [0, 1].map(|i| 0.9 * velocity[i] + gradient[i]);
        expected = [0, 1].map(|i| expected[i] - 0.5 * velocity[i]);
    }
    (0..2).for_each(|i| assert_near(line(&desk, "two")[i], expected[i], 1e-6));
    assert_eq!(number(&desk.rounds("two")[1]["epochs"]), 4.0);
}

#[test]
fn ranking_metrics_stay_right_when_two_rows_in_a_thousand_are_positive() {
    let (desk, mut random) = (Desk::new(), random(2));
    let rows = (0..30_000).map(|row| {
        let ill = row % 500 == 0;
        format!(
            "{:.4},{}\n",
            (0..4).map(|_| random.random::<f64>()).sum::<f64>() + 0.8 * f64::from(ill),
            u8::from(ill)
        )
    });
    desk.write("all.csv", format!("x,y\n{}", rows.collect::<String>()));
    desk.write(
        "job.toml",
        "data.label = 'y'\ntraining.rounds = 5\nsimulation = { data = 'all.csv', partition.clients = 3 }",
    );
    desk.simulate("run", "");
    let predictions = desk.ok("predict run --data all.csv --keep y").stdout;
    let score =
        |line: &str| (line.starts_with('1'), line.rsplit(',').next().unwrap().parse::<f64>().unwrap());
    let mut rows: Vec<_> = predictions.lines().skip(1).map(score).collect();
    rows.sort_by(|a, b| b.1.total_cmp(&a.1));
    let ranks = rows.iter().enumerate().filter(|(_, row)| row.0).map(|(rank, _)| rank + 1);
    let precision =
        ranks.enumerate().map(|(above, rank)| (above + 1) as f64 / rank as f64).sum::<f64>() / 60.0;

    let scores: serde_json::Value =
        serde_json::from_str(&desk.ok("evaluate run --data all.csv --json").stdout).unwrap();
    assert!(exact_auc(&rows) > 0.75);
    assert_near(number(&scores["metrics"]["auc"]), exact_auc(&rows), 1e-3);
    assert_near(number(&scores["metrics"]["average_precision"]), precision, 0.01);
}

#[test]
fn regression_answers_in_the_labels_own_units() {
    let desk = Desk::new();
    let rows =
        (0..300).map(|row| format!("{},{},{}\n", ["north", "south"][row % 2], row, 250_000 + 40 * row));
    desk.write("all.csv", format!("ward,days,cost\n{}", rows.collect::<String>()));
    let job = "data = { task = 'regression', label = 'cost' }\ntraining = { rounds = 60, learning_rate = 0.05 }\n\
               simulation = { data = 'all.csv', partition = { kind = 'column', by = 'ward' } }";
    desk.write("job.toml", job);
    let summary = desk.simulate("run", "");
    assert!(
        number(&summary["metrics"]["rmse"]) < 1.0 && number(&summary["metrics"]["r2"]) > 0.9999,
        "{summary}"
    );
    assert!(summary["sites"]["north"].is_object());
    desk.write("new.csv", "days\n100\n");
    let printed = desk.ok("predict run --data new.csv").stdout;
    assert_near(printed.strip_prefix("prediction\n").unwrap().trim().parse::<f64>().unwrap(), 254_000.0, 1.0);
}

#[test]
fn every_model_learns_images_and_predicts_what_the_run_scored() {
    let desk = Desk::new();
    desk.write_images("images", 5, 600);
    let job = "data.format = 'idx'\ntraining = { rounds = 15, batch_size = 10, learning_rate = 0.1 }\n\
               simulation = { data = 'images', partition = { clients = 50000, examples = 60 } }";
    desk.write("job.toml", job);
    let labels = std::fs::read(desk.path("images/t10k-labels-idx1-ubyte")).unwrap();
    for kind in ["linear", "mlp", "cnn"] {
        let clients = if kind == "linear" { 50_000 } else { 10 };
        let settings = format!("--set model.kind={kind} --set simulation.partition.clients={clients}");
        let summary = desk.simulate(kind, &format!("{settings} --set training.clients_per_round=4"));
        let printed = desk.ok(&format!("predict {kind} --data images")).stdout;
        let right = printed
            .lines()
            .skip(1)
            .zip(&labels[8..])
            .filter(|(line, label)| line.starts_with(&format!("{label},")));
        assert_eq!(right.count() as f64 / 200.0, number(&summary["metrics"]["accuracy"]));
        assert!(number(&summary["metrics"]["accuracy"]) > 0.95, "{kind}: {summary}");
    }
}

#[test]
fn regression_has_a_gentler_rate_and_a_useless_model_is_a_warning() {
    let desk = Desk::new();
    let rows =
        |side: &str, sign: i32| (0..20).map(|x| format!("{side},{x},{}\n", sign * x)).collect::<String>();
    desk.write("a.csv", format!("side,x,y\n{}{}", rows("train", 1), rows("test", -1)));
    desk.write(
        "job.toml",
        "data = { task = 'regression', label = 'y', split = 'side' }\nsimulation.sites.a = 'a.csv'",
    );
    assert_has(&desk.ok("simulate job.toml --out run").stderr, &["r2 is -", "below 0.005"]);
    assert_has(&desk.ok("simulate job.toml --set training.learning_rate=0.05").stderr, &["below 0.05"]);
    assert_has(&desk.ok("init a.csv --label y").stdout, &["learning_rate = 0.005\n"]);
}

#[test]
fn a_row_of_dashes_is_explained() {
    let desk = Desk::new();
    let rows: String = (0..400).map(|row| format!("{},{}\n", row % 17, row % 17 + row % 3)).collect();
    desk.write("all.csv", format!("x,y\n{rows}"));
    let job = "data = { task = 'regression', label = 'y' }\naggregation.learning_rate = 0.01\n\
               training = { learning_rate = 3, batch_size = 'full' }\n\
               simulation = { data = 'all.csv', partition.clients = 2 }";
    desk.write("job.toml", job);
    assert_has(&desk.ok("simulate job.toml --baselines").stdout, &["a baseline that diverged"]);
}

#[test]
fn too_few_test_rows_are_a_warning_and_none_has_a_cause() {
    let (desk, _) = line_sites();
    let none = desk.ok("simulate job.toml --baselines");
    assert_has(&none.stdout, &["`data.test_fraction` is 0"]);
    assert_has(&none.stderr, &["--baselines has nothing to compare"]);
    assert_has(
        &desk.ok("simulate job.toml --set data.test_fraction=0.1").stderr,
        &["positive and", "too few"],
    );
}
