use fedra_nn::{Architecture, Engine, Examples, Inputs, Network, Objective, Sgd};

#[test]
fn compact_rows_train_as_the_same_rows_written_out() {
    let (rows, width, places) = (70, 600, [Some(0), None, None]);
    let cell = |row: u32| [(row as f32 / 35.0 - 1.0).to_bits(), 1 + row * 7 % 299, 300 + row * 13 % 300];
    let cells = Vec::from_iter((0..rows).flat_map(cell));
    let (compact, mut floats) =
        (Inputs::Compact { cells: &cells, places: &places }, vec![0.0; rows as usize * width]);
    floats.chunks_mut(width).zip(0..).for_each(|(values, row)| compact.copy_row(row, values));
    assert_eq!(floats[width..2 * width].iter().sum::<f32>(), 1.0 / 35.0 - 1.0 + 2.0);
    let (targets, all) = (Vec::from_iter((0..rows).map(|row| (row % 3) as f32)), Vec::from_iter(0..rows));

    for hidden in [vec![], vec![250, 5]] {
        let network =
            Network::new(Architecture::Dense { inputs: width, hidden }, Objective::Multiclass { classes: 3 })
                .unwrap();
        let start = Vec::from_iter((0..network.parameters()).map(|at| (at * 37 % 101) as f32 / 500.0 - 0.1));
        let [sparse, dense] = [compact, Inputs::Floats(&floats)].map(|inputs| {
            let (mut engine, examples) =
                (Engine::new(&network), Examples { inputs, targets: &targets, class_weights: None });
            engine.load(&start);
            for (batch, momentum) in [(&all[..20], 0.0), (&all[..], 0.5)] {
                engine.step(examples, batch, Sgd { learning_rate: 0.5, momentum, weight_decay: 0.0 });
            }
            engine.delta(&start)
        });
        assert!(dense.iter().any(|change| change.abs() > 1e-3));
        assert!(sparse.iter().zip(&dense).all(|(one, other)| (one - other).abs() < 1e-6));
    }
}
