//! One connection's list: whom it may see, whom it shows, and when that changes. No I/O.

use super::geo::{Point, Span};
use super::record::Audience;

/// Somebody who is shown stays so this far past the radius, so that a jittering fix does not flicker.
const MARGIN_M: f64 = 50.0;
const MARGIN_SHARE: f64 = 0.01;
/// When the viewer moves, a distance is sent again once it is wrong by this much and by a twentieth.
const DRIFT_M: u32 = 25;
const NOT_SHOWN: u32 = u32::MAX;
/// Shorter lists are scanned, which fetches their cache lines together. A binary search waits for each in turn.
const SCANNED_EDGES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Friends,
    Strangers,
}

impl Kind {
    pub const BOTH: [Self; 2] = [Self::Friends, Self::Strangers];

    pub fn of(channel: &str) -> Option<Self> {
        match channel {
            "nearby" => Some(Self::Friends),
            "nearby:everyone" => Some(Self::Strangers),
            _ => None,
        }
    }

    /// What a user must have chosen to appear in such a view.
    pub fn audience(self) -> Audience {
        match self {
            Self::Friends => Audience::Friends,
            Self::Strangers => Audience::Everyone,
        }
    }
}

/// What the client must be told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    At(u32),
    Gone,
}

/// Leave to see one person. It is all that is kept for a viewer and a friend.
struct Edge {
    person: u32,
    /// The distance that the client was last told, or [`NOT_SHOWN`].
    told: u32,
}

struct Range {
    centre: Option<Point>,
    enter: Span,
    leave: Span,
}

impl Range {
    fn judge(&self, edge: &mut Edge, target: Option<&Point>, is_news: bool) -> Option<Change> {
        let was_shown = edge.told != NOT_SHOWN;
        let limit = if was_shown { self.leave } else { self.enter };
        let span = self.centre.as_ref().zip(target).map(|(centre, target)| centre.span_to(target));
        let Some(metres) = span.filter(|span| *span <= limit).map(Span::metres) else {
            edge.told = NOT_SHOWN;
            return was_shown.then_some(Change::Gone);
        };
        if was_shown && !is_news && metres.abs_diff(edge.told) <= DRIFT_M.max(metres / 20) {
            return None;
        }
        edge.told = metres;
        Some(Change::At(metres))
    }
}

/// People are named by small numbers of the caller's choosing.
pub struct List {
    range: Range,
    /// Sorted by person.
    edges: Vec<Edge>,
}

impl List {
    pub fn new(radius_m: u32) -> Self {
        let radius = f64::from(radius_m);
        let leave = Span::of_metres(radius + MARGIN_M.max(radius * MARGIN_SHARE));
        Self { range: Range { centre: None, enter: Span::of_metres(radius), leave }, edges: Vec::new() }
    }

    pub fn move_to(&mut self, centre: Option<Point>) {
        self.range.centre = centre;
    }

    /// How far a point is, if it is within the radius.
    pub fn reach(&self, target: &Point) -> Option<u32> {
        Some(self.range.centre?.span_to(target)).filter(|span| *span <= self.range.enter).map(Span::metres)
    }

    pub fn allowed(&self) -> usize {
        self.edges.len()
    }

    pub fn allows(&self, person: usize) -> bool {
        self.find(person).is_some()
    }

    pub fn shows(&self, person: usize) -> bool {
        self.find(person).is_some_and(|at| self.edges[at].told != NOT_SHOWN)
    }

    /// Those who are allowed and within the radius, with their distances. Nothing counts as told.
    pub fn in_range<'a>(&self, locate: impl Fn(usize) -> Option<&'a Point>) -> Vec<(u32, usize)> {
        let people = self.edges.iter().map(|edge| edge.person as usize);
        people.filter_map(|person| Some((self.reach(locate(person)?)?, person))).collect()
    }

    pub fn allow(&mut self, people: impl IntoIterator<Item = usize>) {
        self.edges.extend(people.into_iter().map(|person| Edge { person: person as u32, told: NOT_SHOWN }));
        // The sort is stable, so an edge that was there already is the one that stays.
        self.edges.sort_by_key(|edge| edge.person);
        self.edges.dedup_by_key(|edge| edge.person);
        self.edges.shrink_to_fit();
    }

    pub fn forbid(&mut self, person: usize) -> Option<Change> {
        let edge = self.edges.remove(self.find(person)?);
        (edge.told != NOT_SHOWN).then_some(Change::Gone)
    }

    /// One person has a new position, or none.
    pub fn see(&mut self, person: usize, target: Option<&Point>) -> Option<Change> {
        let at = self.find(person)?;
        self.range.judge(&mut self.edges[at], target, true)
    }

    /// Looks at everybody again, after the viewer has moved or been allowed more.
    pub fn review<'a>(
        &mut self,
        locate: impl Fn(usize) -> Option<&'a Point>,
        mut tell: impl FnMut(usize, Change),
    ) {
        for edge in &mut self.edges {
            let person = edge.person as usize;
            if let Some(change) = self.range.judge(edge, locate(person), false) {
                tell(person, change);
            }
        }
    }

    fn find(&self, person: usize) -> Option<usize> {
        let is_before = |edge: &Edge| (edge.person as usize) < person;
        let at = match self.edges.len() {
            ..=SCANNED_EDGES => self.edges.iter().filter(|edge| is_before(edge)).count(),
            _ => self.edges.partition_point(is_before),
        };
        (self.edges.get(at)?.person as usize == person).then_some(at)
    }
}

#[cfg(test)]
mod tests {
    use super::super::geo::Place;
    use super::*;

    fn north(metres: u32) -> Point {
        Place::new(10.0 + f64::from(metres) / 111_195.08, 10.0).point()
    }

    fn list() -> List {
        let mut list = List::new(1000);
        list.move_to(Some(north(0)));
        list.allow([7]);
        list
    }

    #[test]
    fn jitter_at_the_edge_does_not_flicker() {
        let mut list = list();
        let changes = [1010, 990, 1040, 995, 1060, 1010].map(|metres| list.see(7, Some(&north(metres))));
        let at = |metres| Some(Change::At(metres));
        assert_eq!(changes, [None, at(990), at(1040), at(995), Some(Change::Gone), None]);
    }

    #[test]
    fn a_viewer_who_moves_is_told_what_has_changed_enough() {
        let (mut list, friend) = (list(), north(1200));
        let changes = [0, 300, 310, 400, 0].map(|metres| {
            let mut told = None;
            list.move_to(Some(north(metres)));
            list.review(|_| Some(&friend), |_, change| told = Some(change));
            told
        });
        assert_eq!(changes, [None, Some(Change::At(900)), None, Some(Change::At(800)), Some(Change::Gone)]);
    }

    #[test]
    fn a_long_list_finds_each_of_its_people_and_no_other() {
        let mut list = List::new(1000);
        list.allow((0..1045).map(|friend| 2 * friend + 1));
        for person in 0..2100 {
            assert_eq!(list.find(person), (person % 2 == 1 && person < 2090).then_some(person / 2));
        }
    }

    #[test]
    fn only_those_who_are_allowed_are_shown() {
        let mut list = list();
        assert_eq!(list.see(8, Some(&north(5))), None);
        assert_eq!(list.see(7, Some(&north(5))), Some(Change::At(5)));
        list.allow([7, 3]);
        assert_eq!((list.forbid(7), list.forbid(3)), (Some(Change::Gone), None));
        assert_eq!(list.see(7, Some(&north(5))), None);
    }
}
