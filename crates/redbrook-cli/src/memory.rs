//! `--memory`.

use clap::Args;
use redbrook::MemoryBudget;

#[derive(Args)]
pub(crate) struct Flag {
    /// How much this worker's buffers may hold, such as 256MB or 2GB. The state of steps comes on top
    #[arg(long, value_name = "SIZE", env = "REDBROOK_MEMORY", default_value = "64MB", value_parser = parse_size)]
    memory: usize,
}

impl Flag {
    pub(crate) fn budget(&self) -> MemoryBudget {
        MemoryBudget::new(self.memory)
    }
}

/// As in Redis and Docker, each unit is 1,024 of the last.
fn parse_size(text: &str) -> Result<usize, String> {
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let shift = match &*unit.to_ascii_lowercase() {
        "" | "b" => Some(0),
        "k" | "kb" | "ki" | "kib" => Some(10),
        "m" | "mb" | "mi" | "mib" => Some(20),
        "g" | "gb" | "gi" | "gib" => Some(30),
        _ => None,
    };
    let number = number.trim().parse::<usize>().ok();
    match number.zip(shift).and_then(|(number, shift)| number.checked_mul(1 << shift)) {
        None => Err("write a whole number and a unit, such as 256MB or 2GB".into()),
        Some(..MemoryBudget::SMALLEST) => Err("it must be at least 1MB".into()),
        Some(bytes) => Ok(bytes),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_is_a_whole_number_of_a_unit() {
        for text in ["64MB", "64 MiB", "64Mi", "64m", "65536kb", "67108864"] {
            assert_eq!(parse_size(text), Ok(MemoryBudget::DEFAULT), "{text}");
        }
        for text in ["", "MB", "64", "1.5GB", "-1GB", "64XB", "99999999999999GB"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }
}
