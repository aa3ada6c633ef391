use redbrook_core::Cause;

use crate::data::Data;

/// What [`sum`](super::sum) and [`avg`](super::avg) can add up: the integers of up to 64 bits, and floats.
pub trait Number: Copy + Send + Sync + 'static {
    /// A wider type, in which partial sums cannot overflow, so that their order does not matter.
    type Total: Data + Copy + Default + std::ops::AddAssign;

    /// The number as a total.
    fn widen(self) -> Self::Total;

    /// The total as a number, unless it is too large.
    fn narrow(total: Self::Total) -> Result<Self, Cause>;

    /// The total, as nearly as a float can hold it.
    fn approximate(total: Self::Total) -> f64;
}

macro_rules! integers {
    ($($integer:ty)*) => {$(
        impl Number for $integer {
            type Total = i128;

            fn widen(self) -> i128 {
                self as i128
            }

            fn narrow(total: i128) -> Result<Self, Cause> {
                total.try_into().map_err(|_| format!("the sum, {total}, overflows {}", stringify!($integer)).into())
            }

            fn approximate(total: i128) -> f64 {
                total as f64
            }
        }
    )*};
}

macro_rules! floats {
    ($($float:ty)*) => {$(
        impl Number for $float {
            type Total = f64;

            fn widen(self) -> f64 {
                self.into()
            }

            fn narrow(total: f64) -> Result<Self, Cause> {
                Ok(total as Self)
            }

            fn approximate(total: f64) -> f64 {
                total
            }
        }
    )*};
}

integers!(i8 i16 i32 i64 isize u8 u16 u32 u64 usize);
floats!(f32 f64);
