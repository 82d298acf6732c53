//! Tables in the style of kubectl, and CSV.

use super::printable;

pub(crate) fn row<const N: usize>(cells: &[impl AsRef<str>; N], widths: &[usize; N]) -> String {
    let padded = cells
        .iter()
        .zip(widths)
        .map(|(cell, width)| format!("{:width$}", printable(cell.as_ref())));
    padded.collect::<Vec<_>>().join("   ").trim_end().to_owned() + "\n"
}

pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    /// One long name should not push every other row off the screen.
    const MAX_COLUMN_WIDTH: usize = 80;
    let rows: Vec<_> = std::iter::once(header.map(str::to_owned))
        .chain(rows)
        .collect();
    let widths = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].chars().count().min(MAX_COLUMN_WIDTH))
            .max()
            .unwrap_or(0)
    });
    rows.iter().map(|cells| row(cells, &widths)).collect()
}

/// Puts `'` before whatever a spreadsheet would run as a formula. In many locales it splits lines at `;`, even inside
/// quotes, so a cell can also begin after each of those.
fn escape_formula(cell: &str) -> String {
    let mut escaped = String::with_capacity(cell.len());
    for part in printable(cell).split_inclusive(';') {
        let start = part.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
        if start.starts_with(['=', '+', '-', '@']) {
            escaped.push('\'');
        }
        escaped.push_str(part);
    }
    escaped
}

/// Returns one line of CSV that is safe to open in a spreadsheet.
pub(crate) fn csv_row(cells: &[impl AsRef<str>]) -> String {
    let mut writer = csv::WriterBuilder::new()
        .buffer_capacity(256)
        .from_writer(Vec::new());
    let _ = writer.write_record(cells.iter().map(|cell| escape_formula(cell.as_ref())));
    String::from_utf8(writer.into_inner().unwrap_or_default()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_formula_begins_a_cell_at_either_separator() {
        for (cell, written) in [
            ("=1+1", "'=1+1"),
            ("a;=1+1", "a;'=1+1"),
            ("a;\t@x;-1", "a;' @x;'-1"),
            (r#"a;"+1"#, r#""a;'""+1""#),
            ("a=1; b-2;", "a=1; b-2;"),
        ] {
            assert_eq!(csv_row(&[cell]), format!("{written}\n"));
        }
    }
}
