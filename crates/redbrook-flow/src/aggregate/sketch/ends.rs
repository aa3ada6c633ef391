use serde::{Deserialize, Serialize};

use crate::event::Stamp;

macro_rules! end {
    ($(#[$doc:meta])* $name:ident, $beats:tt) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name<V>(Option<(Stamp, V)>);

        impl<V> $name<V> {
            /// Adds the value of the record with this stamp.
            pub fn add(&mut self, value: V, stamp: Stamp) {
                if self.0.as_ref().is_none_or(|(held, _)| stamp $beats *held) {
                    self.0 = Some((stamp, value));
                }
            }

            /// Adds the value of `other`.
            pub fn merge(&mut self, other: &Self)
            where
                V: Clone,
            {
                if let Some((stamp, value)) = &other.0 {
                    self.add(value.clone(), *stamp);
                }
            }

            /// The value, unless none was added.
            pub fn get(&self) -> Option<&V> {
                self.0.as_ref().map(|(_, value)| value)
            }
        }

        impl<V> Default for $name<V> {
            fn default() -> Self {
                Self(None)
            }
        }
    };
}

end! {
    /// The value with the lowest [`Stamp`]. Records made from one record share its stamp; of those, the first added.
    First, <
}

end! {
    /// The value with the highest [`Stamp`]. Records made from one record share its stamp; of those, the last added.
    Last, >=
}
