//! Errors of other crates, which often keep their cause a few levels down.

use std::error::Error;
use std::{io, iter};

fn chain<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    // An I/O error skips the one that it wraps.
    iter::successors(Some(error), |&error| {
        match error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
            Some(wrapped) => Some(wrapped as &(dyn Error + 'static)),
            None => error.source(),
        }
    })
}

pub(crate) fn root_cause(error: &(dyn Error + 'static)) -> String {
    chain(error).last().unwrap_or(error).to_string()
}

/// Whether trying again may help: a connection failed, and not because one side refused the other's certificate.
#[cfg(feature = "postgres")]
pub(crate) fn is_network_fault(error: &(dyn Error + 'static)) -> bool {
    chain(error).any(|cause| cause.is::<io::Error>()) && !is_tls_fault(error)
}

pub(crate) fn is_tls_fault(error: &(dyn Error + 'static)) -> bool {
    chain(error).any(|cause| cause.is::<rustls::Error>())
}
