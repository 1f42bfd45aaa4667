//! In place of MPI, in a build without it.

use std::sync::OnceLock;

use super::place::Place;
use crate::ops::GpuGroup;
use crate::{Error, Result};

/// Cannot exist, so every cluster is one process.
#[derive(Debug)]
pub enum World {}

impl World {
    pub fn join(launcher: &str) -> Result<Self> {
        Err(Error::invalid(
            launcher,
            "one process, since this build lacks the feature `mpi`",
            "several (if they are separate runs, use `Cluster::single`)",
        ))
    }

    pub fn place(&self) -> Place {
        match *self {}
    }

    pub fn sum(&self, _: &mut [f32]) {
        match *self {}
    }

    pub fn gather(&self, _: &[u8]) -> Vec<Vec<u8>> {
        match *self {}
    }

    pub fn broadcast(&self, _: &mut Vec<u8>) {
        match *self {}
    }

    pub fn gpu_group(&self) -> &OnceLock<GpuGroup> {
        match *self {}
    }

    pub fn take_gpu_group(&mut self) -> Option<GpuGroup> {
        match *self {}
    }

    pub fn finish(self) {
        match self {}
    }
}
