use std::fs;

use fedra_data::{ImageFolder, Images};

use crate::support::*;

fn idx(sizes: &[u32], values: &[u8]) -> Vec<u8> {
    let header =
        [0, 0, 8, sizes.len() as u8].into_iter().chain(sizes.iter().flat_map(|size| size.to_be_bytes()));
    header.chain(values.iter().copied()).collect()
}

#[test]
fn a_folder_is_read_under_either_naming_plain_or_gzipped() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, bytes: Vec<u8>| fs::write(folder.path().join(name), bytes).unwrap();
    write("train-images-idx3-ubyte.gz", gzip(&idx(&[2, 1, 2], &[1, 2, 3, 4])));
    assert_mentions(ImageFolder::read(folder.path()).unwrap_err(), &["train-labels-idx1-ubyte"]);
    write("train-labels.idx1-ubyte", idx(&[2], &[7, 9]));
    let train = Images { pixels: vec![1, 2, 3, 4], labels: vec![7, 9], channels: 1, height: 1, width: 2 };
    assert_eq!(ImageFolder::read(folder.path()).unwrap(), ImageFolder { train, test: None });

    write("t10k-images.idx3-ubyte", idx(&[1, 1, 2], &[5, 6]));
    let unlabelled = Images::read_for_prediction(folder.path()).unwrap();
    assert_eq!((unlabelled.pixels, unlabelled.labels), (vec![5, 6], vec![]));
    write("t10k-labels-idx1-ubyte", idx(&[2], &[0, 1]));
    assert_mentions(ImageFolder::read(folder.path()).unwrap_err(), &["t10k-labels", "1 images"]);
}

#[test]
fn interleaved_colours_become_planes() {
    let colour = file(idx(&[1, 5, 1, 2], &[1, 11, 2, 12, 3, 13, 4, 14, 5, 15]));
    let images = Images::read_for_prediction(colour.path()).unwrap();
    assert_eq!((images.channels, images.pixels), (2, vec![1, 2, 3, 4, 5, 11, 12, 13, 14, 15]));
}

#[test]
fn a_header_is_not_believed() {
    for (bytes, phrase) in [
        (idx(&[u32::MAX; 3], &[]), "4 GiB"),
        (idx(&[1, 0, 2], &[]), "empty"),
        (idx(&[1_000_000, 28, 28], &[1]), "cut short"),
        (idx(&[1, 1, 1], &[1, 2]), "too long"),
        (b"a,b\n1,2\n".to_vec(), "not an IDX"),
    ] {
        assert_mentions(Images::read_for_prediction(file(bytes).path()).unwrap_err(), &[phrase]);
    }
}
