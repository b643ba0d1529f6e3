use fedra_privacy::masking::GraphRule;

fn shape(rule: GraphRule, size: u32) -> (u32, u32) {
    rule.graph(size).map(|graph| (graph.neighbours, graph.threshold)).unwrap()
}

#[test]
fn large_cohorts_get_the_graphs_that_the_hypergeometric_bounds_call_for() {
    let rates = |corruption, dropout| GraphRule {
        corruption: Some(corruption),
        dropout: Some(dropout),
        ..GraphRule::default()
    };
    assert_eq!(shape(rates(0.1, 0.1), 1000), (46, 26));
    assert_eq!(shape(rates(0.1, 0.1), 10_000), (54, 30));
    assert_eq!(shape(GraphRule::default(), 1000), (66, 23));
    assert_eq!(shape(GraphRule::default(), 10_000), (80, 28));
    assert!(rates(0.45, 0.45).graph(1000).unwrap_err().contains("no graph"));
}

#[test]
fn small_cohorts_are_complete_and_no_threshold_is_a_mere_half() {
    let default = GraphRule::default();
    assert_eq!([2, 3, 4, 100].map(|size| shape(default, size)), [(1, 2), (2, 3), (3, 3), (99, 67)]);
    assert_eq!(shape(GraphRule { dropout: Some(0.1), ..default }, 20), (19, 18));
    assert_eq!(shape(GraphRule { corruption: Some(0.5), ..default }, 20), (19, 16));
    assert_eq!(shape(GraphRule { neighbours: Some(24), ..default }, 100), (24, 13));
    assert!(GraphRule { threshold: Some(10), ..default }.graph(20).is_err());
    assert!(GraphRule { dropout: Some(0.5), ..default }.graph(20).is_err());
    assert!(GraphRule { neighbours: Some(5), ..default }.graph(20).is_err());
    assert!(default.graph(1).is_err());
}
