//! Tensor layouts, initialisation and refused shapes.

use fedra_nn::{Architecture, Engine, Network, Objective, ShapeError};

use crate::cases::dense;

const DIGITS: Objective = Objective::Multiclass { classes: 10 };

fn cnn(channels: usize, height: usize, width: usize) -> Architecture {
    Architecture::Cnn { channels, height, width, hidden: vec![512] }
}

fn describe(network: &Network) -> String {
    let tensors = network.tensors().iter().map(|tensor| format!("{} {:?}", tensor.name, tensor.shape));
    tensors.collect::<Vec<_>>().join(", ")
}

#[test]
fn the_papers_networks_have_pytorchs_tensors() {
    let mlp = Network::new(dense(784, &[200, 200]), DIGITS).unwrap();
    assert_eq!((mlp.inputs(), mlp.outputs(), mlp.parameters()), (784, 10, 199_210));
    assert_eq!(
        describe(&mlp),
        "0.weight [200, 784], 0.bias [200], 2.weight [200, 200], 2.bias [200], 4.weight [10, 200], 4.bias [10]"
    );
    let cnn = Network::new(cnn(1, 28, 28), DIGITS).unwrap();
    assert_eq!((cnn.inputs(), cnn.outputs(), cnn.parameters()), (784, 10, 1_663_370));
    assert_eq!(
        describe(&cnn),
        "1.weight [32, 1, 5, 5], 1.bias [32], 4.weight [64, 32, 5, 5], 4.bias [64], \
         8.weight [512, 3136], 8.bias [512], 10.weight [10, 512], 10.bias [10]"
    );
}

#[test]
fn initial_values_span_one_over_the_root_of_the_fan_in() {
    let network = Network::new(dense(4, &[16]), Objective::Binary).unwrap();
    assert_eq!(network.initialise(|| 0.0), [vec![-0.5; 80], vec![-0.25; 17]].concat());
    assert_eq!(network.initialise(|| 0.75), [vec![0.25; 80], vec![0.125; 17]].concat());
    assert_eq!(Network::new(cnn(4, 4, 4), DIGITS).unwrap().initialise(|| 0.0)[0], -0.1);
}

#[test]
fn impossible_shapes_are_refused() {
    let error = |architecture| Network::new(architecture, DIGITS).unwrap_err();
    for empty in [dense(0, &[]), dense(3, &[4, 0]), cnn(0, 8, 8)] {
        assert!(matches!(error(empty), ShapeError::Zero(_)));
    }
    assert!(Network::new(dense(3, &[]), Objective::Multiclass { classes: 0 }).is_err());
    assert_eq!(error(cnn(1, 3, 28)), ShapeError::ImageTooSmall { height: 3, width: 28 });
    let max = usize::MAX;
    for huge in [dense(max, &[]), dense(2, &[max]), dense(100_000_000, &[]), cnn(1, max, max), cnn(max, 4, 4)]
    {
        assert_eq!(error(huge), ShapeError::TooLarge);
    }
}

#[test]
fn networks_are_shared_and_engines_sent_between_threads() {
    fn check<Shared: Send + Sync, Sent: Send>() {}
    check::<Network, Engine>();
}
