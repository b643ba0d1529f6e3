//! Originals beside their reconstructions: a picture for images, and a CSV file for tables.

use std::path::{Path, PathBuf};

use fedra_audit::{Audit, Exhibit, Target};
use fedra_core::{Error, Result};
use fedra_data::Encoding;
use fedra_models::Input;
use fedra_stats::inert;
use fedra_store::{files, names};

/// Small images are enlarged to about this many pixels a side.
const TILE: usize = 84;
const GAP: usize = 4;
/// The room around a pair of rows.
const MARGIN: usize = 16;
const BACKGROUND: [u8; 3] = [214, 222, 235];

type Band<'a> = (Target, &'a [Exhibit]);

/// Writes the file into `folder` and returns its path, unless there is nothing to show.
pub fn write(audit: &Audit, folder: &Path) -> Result<Option<PathBuf>> {
    let bands = audit
        .inversion
        .iter()
        .filter_map(|attack| Some((attack.target, &*attack.outcome.measured()?.exhibits)));
    let bands: Vec<Band> = bands.collect();
    if bands.is_empty() {
        return Ok(None);
    }
    let path = folder.join(if matches!(audit.input, Input::Images(_)) {
        names::AUDIT_PICTURE
    } else {
        names::AUDIT_TABLE
    });
    let contents = match &audit.input {
        Input::Images(shape) => picture(&bands, shape.size).map_err(Error::cannot("write", &path))?,
        Input::Encoding(encoding) => table(&bands, encoding).map_err(Error::cannot("write", &path))?,
        Input::Text(_) => return Ok(None),
    };
    files::write(&path, contents).map(|()| Some(path))
}

/// For each target, a row of originals above a row of reconstructions.
fn picture(bands: &[Band], [channels, height, width]: [usize; 3]) -> Result<Vec<u8>, png::EncodingError> {
    let zoom = (TILE / height.max(width)).max(1);
    let (across, down) = (width * zoom + GAP, height * zoom + GAP);
    let columns = bands.iter().map(|(_, exhibits)| exhibits.len()).max().unwrap_or(0);
    let band_height = 2 * down - GAP + MARGIN;
    let size = (columns * across - GAP + 2 * MARGIN, bands.len() * band_height + MARGIN);
    let mut canvas = vec![BACKGROUND; size.0 * size.1];
    let mut draw = |image: &[f32], left: usize, top: usize| {
        for (y, x) in (0..height * zoom).flat_map(|y| (0..width * zoom).map(move |x| (y, x))) {
            canvas[(top + y) * size.0 + left + x] = std::array::from_fn(|colour| {
                let channel = if channels >= 3 { colour } else { 0 };
                (image[(channel * height + y / zoom) * width + x / zoom] * 255.0).round() as u8
            });
        }
    };
    for (band, (_, exhibits)) in bands.iter().enumerate() {
        for (column, exhibit) in exhibits.iter().enumerate() {
            let (left, top) = (MARGIN + column * across, MARGIN + band * band_height);
            draw(&exhibit.original, left, top);
            draw(&exhibit.reconstruction, left, top + down);
        }
    }
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, size.0 as u32, size.1 as u32);
    encoder.set_color(png::ColorType::Rgb);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(canvas.as_flattened())?;
    writer.finish()?;
    Ok(bytes)
}

/// Each original on one line, and its reconstruction on the next.
fn table(bands: &[Band], encoding: &Encoding) -> csv::Result<Vec<u8>> {
    let mut out = csv::Writer::from_writer(Vec::new());
    let header = ["update", "pair", "row"].into_iter().chain(encoding.feature_names());
    out.write_record(header.map(|name| inert(name).into_owned()))?;
    for (target, exhibits) in bands {
        for (exhibit, pair) in exhibits.iter().zip(1..) {
            for (row, values) in
                [("original", &exhibit.original), ("reconstruction", &exhibit.reconstruction)]
            {
                let place = [super::findings::name(*target).into(), format!("{pair}"), row.into()];
                let cells = place.into_iter().chain(encoding.decode(values));
                out.write_record(cells.map(|cell| inert(&cell).into_owned()))?;
            }
        }
    }
    Ok(out.into_inner().map_err(|error| error.into_error())?)
}
