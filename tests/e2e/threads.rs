//! A worker's threads do not grow with its peers.
