use redbrook_core::ErrorKind;
use redbrook_services::Services;

use crate::support::{Place, assert_error, everywhere, soon};

everywhere!(bad_settings_are_refused);

async fn bad_settings_are_refused(place: &Place) {
    assert_error(place.services().await.prefix("{rb}"), ErrorKind::Invalid, &["{rb}", "brace"]);
    assert_error(soon(Services::connect("ftp://localhost")).await, ErrorKind::Invalid, &["redis"]);
}
