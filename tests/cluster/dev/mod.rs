//! The launcher of local clusters, and `ringway dev` on top of it.

mod command;
mod demo;
mod launcher;
