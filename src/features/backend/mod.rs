//! The API methods that every node has: publishing, orders about a user's connections, and `info`.

pub mod connections;
pub mod info;
pub mod publish;
