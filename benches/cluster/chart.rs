//! Draws each row that has a baseline and a target as a bar, on a logarithmic scale that starts at its baseline.

use std::fmt::Write;

use crate::row::Row;

const WIDTH: usize = 1000;
const TOP: usize = 60;
const LINE: usize = 34;
const LABELS_END: usize = 450;
const MET: &str = "#1a7f37";
const MISSED: &str = "#bc4c00";

fn x(advantage: f64) -> f64 {
    560.0 + 160.0 * advantage.clamp(0.25, 150.0).log10()
}

pub fn draw(rows: &[&Row]) -> String {
    let bars =
        rows.iter().filter_map(|row| Some((row, row.baseline.as_ref()?, row.advantage()?, row.wanted_advantage()?)));
    let bars: Vec<_> = bars.collect();
    let bottom = TOP + LINE * bars.len();
    let (mut svg, height) = (String::new(), bottom + 12);
    macro_rules! add {
        ($($text:tt)*) => { writeln!(svg, $($text)*).unwrap() };
    }
    add!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13">"#
    );
    add!(r#"<rect width="100%" height="100%" fill="white"/>"#);
    add!(r#"<text x="16" y="24" font-weight="bold">zonegate beside each baseline. A black mark is the target.</text>"#);
    for (advantage, name) in
        [(1.0 / 3.0, "3× worse"), (1.0, "same"), (3.0, "3×"), (10.0, "10×"), (30.0, "30×"), (100.0, "100× better")]
    {
        let x = x(advantage);
        add!(r#"<path d="M{x:.0} {}V{bottom}" stroke="gainsboro"/>"#, TOP - 6);
        add!(r#"<text x="{x:.0}" y="{}" text-anchor="middle" fill="dimgray">{name}</text>"#, TOP - 12);
    }
    for (index, (row, baseline, advantage, wanted)) in bars.into_iter().enumerate() {
        let (y, colour) = (TOP + LINE * index, if row.is_met() == Some(true) { MET } else { MISSED });
        let (from, to) = (x(advantage.min(1.0)), x(advantage.max(1.0)));
        let figures = format!("{}; {}: {}", row.unit.show(row.value), baseline.name, row.unit.show(baseline.value));
        add!(r#"<text x="{LABELS_END}" y="{}" text-anchor="end">{}</text>"#, y + 13, escaped(&row.work));
        let figures = escaped(&figures);
        add!(
            r#"<text x="{LABELS_END}" y="{}" text-anchor="end" font-size="11" fill="dimgray">{figures}</text>"#,
            y + 26
        );
        add!(r#"<rect x="{from:.0}" y="{}" width="{:.0}" height="18" fill="{colour}"/>"#, y + 6, (to - from).max(1.0));
        add!(r#"<path d="M{:.0} {}v26" stroke="black" stroke-width="2"/>"#, x(wanted), y + 2);
        add!(r#"<text x="{:.0}" y="{}" fill="{colour}">{}</text>"#, to.max(x(wanted)) + 8.0, y + 20, row.comparison());
    }
    svg + "</svg>\n"
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('`', "")
}
