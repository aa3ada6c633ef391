//! Vocabulary and contracts.
