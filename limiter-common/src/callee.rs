//! The programs that are reached by a tail call.

/// A program's number is its index in the map of tail calls.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Callee {
    Challenge,
    Reject,
    LongWay,
    Filter,
    Follow,
    /// The operator's `next-program`, if there is one.
    Next,
}

impl Callee {
    pub const COUNT: usize = Self::Next as usize + 1;
}
