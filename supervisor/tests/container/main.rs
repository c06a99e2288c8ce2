//! Servers in containers, under Podman and runc, on images that are built here.

mod engine;
mod entries;
mod files;
mod network;
mod pod;
