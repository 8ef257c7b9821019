//! What packets leave behind. Each type is told the time, and knows nothing of rules or maps.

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
