//! 95% intervals that need only a few sums. Each takes the rows to be independent.

/// The normal distribution's 97.5th percentile.
pub const Z: f64 = 1.959_963_984_540_054;

/// Wilson's interval for a `share` of so many rows.
pub fn of_share(share: f64, rows: f64) -> [f64; 2] {
    let pull = Z * Z / rows;
    let margin = Z * (share * (1.0 - share) / rows + pull / (4.0 * rows)).sqrt();
    [-margin, margin].map(|margin| (share + pull / 2.0 + margin) / (1.0 + pull))
}

/// For the root of a mean of `squares`, given the mean of their `fourths`. It is normal on the scale of logarithms.
pub fn of_root_mean_square(squares: f64, fourths: f64, rows: f64) -> [f64; 2] {
    let margin = Z * ((fourths - squares * squares) / (rows - 1.0)).sqrt() / (2.0 * squares);
    [-margin, margin].map(|margin| squares.sqrt() * margin.exp())
}
