//! A hold-out test: would clients get in whom the scores were not made from?

use crate::{normal::Normal, scores};
use foldhash::{HashMap, HashSet};
use limiter_common::wire::{packet::kind, shape::Shape};

/// One in so many clients is left out of the scores.
const LEFT_OUT: u8 = 4;
/// How many must have been left out, and the part of their packets that must look normal.
const FEWEST_LEFT_OUT: usize = 5;
const ENOUGH_SERVED: f64 = 0.95;
/// A port with one in so many of the flood's samples is tried alone, so that no busier one hides it.
const ALONE: usize = 20;

/// The UDP port that it goes to.
fn port(shape: &Shape) -> Option<u32> {
    (u32::from(shape.kind) == kind::UDP).then_some(shape.destination_port)
}

/// The arguments are those of [`scores::fit`].
pub fn lets_newcomers_in(normal: &Normal, flood: &[(Shape, u64)], room: f64) -> bool {
    let split = |shapes: &[Shape]| -> (Vec<Shape>, Vec<Shape>) {
        shapes.iter().partition(|shape| shape.client.is_multiple_of(LEFT_OUT))
    };
    let (their_sessions, sessions) = split(&normal.shapes);
    let (their_first, first_packets) = split(&normal.first_packets);
    let Some(scores) = scores::fit(&sessions, &first_packets, flood, room) else { return false };
    let serves = |tried: Option<u32>| {
        let is_tried = |shape: &&Shape| port(shape).is_some_and(|it| it == tried.unwrap_or(it));
        let clients: HashSet<_> = their_first.iter().filter(is_tried).map(|it| it.client).collect();
        let mostly_look_normal = |shapes: &Vec<Shape>| {
            let served = shapes.iter().filter(is_tried).filter(|it| scores.looks_normal(it));
            served.count() as f64 >= ENOUGH_SERVED * shapes.iter().filter(is_tried).count() as f64
        };
        clients.len() >= FEWEST_LEFT_OUT
            && mostly_look_normal(&their_first)
            && mostly_look_normal(&their_sessions)
    };
    let mut samples = HashMap::<_, usize>::default();
    flood
        .iter()
        .filter_map(|(shape, _)| port(shape))
        .for_each(|it| *samples.entry(it).or_default() += 1);
    samples.retain(|_, samples| *samples * ALONE >= flood.len());
    serves(None) && samples.into_keys().all(|port| serves(Some(port)))
}
