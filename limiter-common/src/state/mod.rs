//! What packets leave behind. Each type is told the time, and knows nothing of rules or maps.
//!
//! Tables are fixed arrays of cache lines under a keyed hash, without locks. A bucket is the time at which
//! it is full again, so refusing writes nothing and a full bucket is a free slot. Known sources and flows
//! have a byte of hints for each line, which turns most strangers away unread.
//!
//! | Race between CPUs | Worst error |
//! |---|---|
//! | Eight swaps on one bucket fail in a row | One packet is refused. |
//! | Two sources claim one slot | One packet is not charged. |
//! | Two CPUs write one known source | A packet is not counted, or it becomes known a second later. |
//! | Two CPUs write one word of notes | A stranger has to repeat once more. |
//! | A lease outlives an idle spell | Under 1% of the total's burst. |
//! | A CPU stalls for over 100 ms with an old reading of the clock | An empty bucket admits one packet, and is then full again sooner, by the length of the stall. |

pub mod account;
pub mod backlog;
pub mod ban;
pub mod bucket;
pub mod challenges;
pub mod flow;
pub mod flows;
pub mod hash;
pub mod hint;
pub mod known;
pub mod notes;
pub mod open_connections;
pub mod recent;
pub mod record;
pub mod returning;
pub mod shortage;
pub mod slots;
pub mod standing;
pub mod tally;
pub mod total;
pub mod udp_port;
pub mod usage;
pub mod usual_rate;
pub mod window;
