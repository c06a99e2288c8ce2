//! Prints contenders' times as a Markdown table.

use super::samples::Samples;

#[derive(Clone, Copy)]
pub enum Unit {
    Micro,
    Milli,
}

/// `bases` name the rows that all are compared with. The spread is against the first of them.
pub fn print(rows: &[(impl AsRef<str>, Samples)], unit: Unit, bases: &[(&str, usize)]) {
    let (unit, scale) = match unit {
        Unit::Micro => ("µs", 1.0),
        Unit::Milli => ("ms", 1e3),
    };
    let titles: String = bases.iter().map(|(name, _)| format!(" × {name} |")).collect();
    println!("| Contender | Median, {unit} | p99, {unit} |{titles} Spread |");
    println!("|---|--:|--:|{}--:|", "--:|".repeat(bases.len()));
    for (name, samples) in rows {
        let ratio = |(_, base): &(_, usize)| samples.median() / rows[*base].1.median();
        let ratios: String = bases.iter().map(|base| format!(" {:.2} |", ratio(base))).collect();
        let (low, high) = samples.spread_against(&rows[bases[0].1].1);
        let [median, p99] = [samples.median(), samples.p99()].map(|time| figure(time / scale));
        println!("| {} | {median} | {p99} |{ratios} {low:.2} to {high:.2} |", name.as_ref());
    }
}

/// With three digits at least.
pub fn figure(value: f64) -> String {
    let decimals = [99.95, 9.995, 0.9995].iter().take_while(|&&bound| value < bound).count();
    format!("{value:.decimals$}")
}
