//! Where everybody truly is and what they have chosen. It shares no geometry with the server.

use std::collections::BTreeSet;

use rand::{RngExt, rngs::StdRng};

use super::phone::List;

pub const RADIUS_M: f64 = 8000.0;
/// Somebody who is shown may stay so this far past the radius.
const MARGIN_M: f64 = 80.0;
/// Half the diagonal of a square of the strangers' grid.
const SNAP_M: f64 = 790.0;

pub struct Person {
    pub lat: f64,
    pub lon: f64,
    pub shares_with: &'static str,
    pub friends: BTreeSet<usize>,
    pub hidden_from: BTreeSet<usize>,
}

impl Person {
    pub fn new(friends: &[u32], rng: &mut StdRng) -> Self {
        let friends = friends.iter().map(|&friend| friend as usize).collect();
        let mut person =
            Self { lat: 60.0, lon: 180.0, shares_with: "", friends, hidden_from: BTreeSet::new() };
        person.jump(0.12, rng);
        person.choose(rng);
        person
    }

    pub fn wander(&mut self, rng: &mut StdRng) {
        self.jump(if rng.random_bool(0.5) { 0.001 } else { 0.03 }, rng);
    }

    pub fn choose(&mut self, rng: &mut StdRng) {
        self.shares_with = ["nobody", "friends", "friends", "friends", "everyone"][rng.random_range(0..5)];
    }

    fn jump(&mut self, degrees: f64, rng: &mut StdRng) {
        self.lat += rng.random_range(-degrees..degrees);
        self.lon = (self.lon + 2.0 * rng.random_range(-degrees..degrees) + 180.0).rem_euclid(360.0) - 180.0;
    }

    /// By the haversine formula.
    fn metres_to(&self, lat: f64, lon: f64) -> f64 {
        let haversine = |degrees: f64| (degrees.to_radians() / 2.0).sin().powi(2);
        let across = self.lat.to_radians().cos() * lat.to_radians().cos() * haversine(lon - self.lon);
        2.0 * 6_371_008.8 * (haversine(lat - self.lat) + across).sqrt().asin()
    }
}

pub struct World(pub Vec<Person>);

impl World {
    /// What is wrong with one of a user's lists, if anything.
    pub fn fault(&self, user: usize, is_of_strangers: bool, list: &List) -> Option<String> {
        let (viewer, blur) = (&self.0[user], if is_of_strangers { SNAP_M } else { 0.02 });
        let mut others = viewer.friends.clone();
        others.extend(list.keys().map(|other| other.parse().unwrap_or(user)));
        others.extend((0..self.0.len()).take_while(|_| is_of_strangers));
        others.into_iter().find_map(|other| {
            let person = &self.0[other];
            let is_allowed = !person.hidden_from.contains(&user)
                && match is_of_strangers {
                    true => person.shares_with == "everyone" && other != user,
                    false => person.shares_with != "nobody" && viewer.friends.contains(&other),
                };
            let metres = viewer.metres_to(person.lat, person.lon);
            let fault = match list.get(&other.to_string()) {
                None if is_allowed && metres < RADIUS_M - blur => "is missing",
                None => return None,
                Some(_) if !is_allowed => "is shown without leave",
                Some(_) if metres > RADIUS_M + MARGIN_M + blur => "is shown out of range",
                Some(seen) if person.metres_to(seen.lat, seen.lon) > blur => "is shown in the wrong place",
                Some(seen) => {
                    let shown_at = viewer.metres_to(seen.lat, seen.lon);
                    let is_right = (seen.distance_m - shown_at).abs() <= (shown_at / 20.0).max(25.0) + 1.0;
                    (!is_right).then_some("has the wrong distance")?
                }
            };
            let kind = if is_of_strangers { "stranger" } else { "friend" };
            Some(format!("{kind} {other} of user {user}, {metres:.0} m away, {fault}"))
        })
    }
}
