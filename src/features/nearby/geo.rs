//! Places, distances, the strangers' grid and geohash cells. No I/O.
//!
//! Places are compared as unit vectors, so the date line and the poles are not special, and a range test is
//! three multiplications. The mean sphere is within 0.57% of the WGS84 geodesic.

use std::collections::BTreeSet;

const EARTH_RADIUS_M: f64 = 6_371_008.8;
const UNITS_PER_DEGREE: f64 = 1e7;
/// About 1.1 km.
const GRID_DEGREES: f64 = 0.01;
/// Geohashes of this length are 20 km high, and 39 km wide at the equator.
const CELL_LENGTH: usize = 4;
const CELL_HEIGHT: f64 = 180.0 / 1024.0;
const CELL_WIDTH: f64 = 360.0 / 1024.0;
/// Cells narrow towards a pole, so all beyond this edge of a row (80°) are one.
const POLAR: f64 = 455.0 * CELL_HEIGHT;

/// Latitude and longitude in ten-millionths of a degree, about a centimetre.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub lat: i32,
    pub lon: i32,
}

impl Place {
    pub fn new(lat: f64, lon: f64) -> Self {
        let units = |degrees: f64| (degrees * UNITS_PER_DEGREE).round() as i32;
        Self { lat: units(lat), lon: units(lon) }
    }

    pub fn degrees(self) -> (f64, f64) {
        (f64::from(self.lat) / UNITS_PER_DEGREE, f64::from(self.lon) / UNITS_PER_DEGREE)
    }

    pub fn point(self) -> Point {
        let (lat, lon) = self.degrees();
        let ((sin_lat, cos_lat), (sin_lon, cos_lon)) =
            (lat.to_radians().sin_cos(), lon.to_radians().sin_cos());
        Point([cos_lat * cos_lon, cos_lat * sin_lon, sin_lat])
    }

    /// The centre of the grid square that holds this place. Squares are the same size at every latitude.
    pub fn snapped(self) -> Self {
        let centre = |value: f64, span: f64, steps: f64| {
            let step = span / steps;
            (((value + span / 2.0) / step).floor().clamp(0.0, steps - 1.0) + 0.5) * step - span / 2.0
        };
        let (lat, lon) = self.degrees();
        let lat = centre(lat, 180.0, 180.0 / GRID_DEGREES);
        Self::new(lat, centre(lon, 360.0, (360.0 * lat.to_radians().cos() / GRID_DEGREES).floor().max(1.0)))
    }

    pub fn cell(self) -> String {
        let (lat, lon) = self.degrees();
        cell(lat, lon)
    }

    /// This place's cell, and as many rings of neighbours as it takes to cover `radius_m` from anywhere in it.
    pub fn cells_around(self, radius_m: f64) -> BTreeSet<String> {
        let (lat, lon) = self.degrees();
        let reach = (radius_m / EARTH_RADIUS_M).to_degrees();
        let rows = (reach / CELL_HEIGHT).ceil();
        let row = ((lat / CELL_HEIGHT).floor() + 0.5) * CELL_HEIGHT;
        let column = ((lon / CELL_WIDTH).floor() + 0.5) * CELL_WIDTH;
        let mut cells = BTreeSet::new();
        for north in -rows as i32..=rows as i32 {
            let lat = row + f64::from(north) * CELL_HEIGHT;
            let narrowest = (lat.abs().max(row.abs()) + CELL_HEIGHT / 2.0).min(90.0).to_radians().cos();
            let half_angle = ((reach / 2.0).to_radians().sin() / narrowest).min(1.0).asin().to_degrees();
            let columns = if lat.abs() > POLAR { 0 } else { (2.0 * half_angle / CELL_WIDTH).ceil() as i32 };
            cells.extend((-columns..=columns).map(|east| cell(lat, column + f64::from(east) * CELL_WIDTH)));
        }
        cells
    }
}

fn cell(lat: f64, lon: f64) -> String {
    if lat.abs() >= POLAR {
        return if lat > 0.0 { "north" } else { "south" }.into();
    }
    let place = geohash::Coord { x: (lon + 180.0).rem_euclid(360.0) - 180.0, y: lat };
    geohash::encode(place, CELL_LENGTH).expect("the coordinates are in range")
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point([f64; 3]);

impl Point {
    pub fn span_to(&self, other: &Self) -> Span {
        let [x, y, z] = [0, 1, 2].map(|axis| self.0[axis] - other.0[axis]);
        Span(x * x + y * y + z * z)
    }
}

/// A distance, as the square of its chord on the unit sphere.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Span(f64);

impl Span {
    pub fn of_metres(metres: f64) -> Self {
        Self((2.0 * (metres / EARTH_RADIUS_M / 2.0).sin()).powi(2))
    }

    /// The great-circle distance. Two terms of the arcsine's series are right to a metre up to 800 km.
    pub fn metres(self) -> u32 {
        (EARTH_RADIUS_M * self.0.sqrt() * (1.0 + self.0 / 24.0) + 0.5) as u32
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    fn metres(a: Place, b: Place) -> f64 {
        a.point().span_to(&b.point()).metres().into()
    }

    /// The straight line between two places on the WGS84 ellipsoid. Up to 50 km it is the geodesic to 3 ppm.
    fn wgs84(a: Place, b: Place) -> f64 {
        let [a, b] = [a, b].map(|place| {
            let (lat, lon) = (place.degrees().0.to_radians(), place.degrees().1.to_radians());
            let eccentricity_squared = 6.694_379_990_14e-3;
            let normal = 6_378_137.0 / (1.0 - eccentricity_squared * lat.sin().powi(2)).sqrt();
            let across = normal * lat.cos();
            [across * lon.cos(), across * lon.sin(), normal * (1.0 - eccentricity_squared) * lat.sin()]
        });
        (0..3).map(|axis| (a[axis] - b[axis]).powi(2)).sum::<f64>().sqrt()
    }

    /// Pairs of places up to 50 km apart, many of them at the poles, the polar cells' edge and the date line.
    fn pairs() -> impl Iterator<Item = (Place, Place)> {
        let mut rng = StdRng::seed_from_u64(1);
        let pair = move |index: usize| {
            let lat = [rng.random_range(-90.0..90.0), 89.9, -89.9, 0.0, POLAR, -POLAR][index % 6];
            let lon = [rng.random_range(-180.0..180.0), 180.0][index / 6 % 2];
            let mut near = || {
                let lat: f64 = (lat + rng.random_range(-0.2..0.2_f64)).clamp(-90.0, 90.0);
                let east = rng.random_range(-0.2..0.2) / lat.to_radians().cos().max(1e-3);
                Place::new(lat, (lon + east + 180.0).rem_euclid(360.0) - 180.0)
            };
            (near(), near())
        };
        (0..6000).map(pair).filter(|&(a, b)| wgs84(a, b) < 50_000.0)
    }

    #[test]
    fn distances_are_within_six_thousandths_of_wgs84() {
        for (a, b) in pairs() {
            assert!((metres(a, b) - wgs84(a, b)).abs() <= 0.0057 * wgs84(a, b) + 0.5, "{a:?} to {b:?}");
        }
        assert_eq!(metres(Place::new(90.0, 10.0), Place::new(90.0, -170.0)), 0.0);
        assert_eq!(metres(Place::new(5.0, 180.0), Place::new(5.0, -180.0)), 0.0);
    }

    #[test]
    fn the_cells_around_a_place_hold_everybody_in_range() {
        for (a, b) in pairs() {
            assert!(a.cells_around(metres(a, b) + 1.0).contains(&b.cell()), "{a:?} misses {b:?}");
        }
        let london = Place::new(51.5, -0.12);
        assert_eq!((&*london.cell(), london.cells_around(8047.0).len()), ("gcpu", 9));
    }

    #[test]
    fn snapping_is_coarse_and_stays_close() {
        for (a, b) in pairs() {
            assert!(metres(a, a.snapped()) < 1200.0, "{a:?}");
            assert_eq!(a.snapped().snapped(), a.snapped());
            assert!(a.snapped() == b.snapped() || metres(a.snapped(), b.snapped()) > 900.0, "{a:?}, {b:?}");
        }
    }
}
