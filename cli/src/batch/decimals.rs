//! Numbers as spreadsheets write them, with a decimal point or a decimal comma.

use std::borrow::Cow;

/// The decimal marks that a file's numbers show beyond doubt.
#[derive(Clone, Copy, Default)]
pub struct DecimalMarks {
    has_point: bool,
    has_comma: bool,
}

/// Digits on both sides of one mark.
struct Decimal {
    mark: char,
    /// As in `1,250`.
    may_be_thousands: bool,
}

impl Decimal {
    fn of(cell: &str) -> Option<Self> {
        let unsigned = cell.trim().trim_start_matches('-');
        let (whole, rest) = unsigned.split_at(unsigned.find(['.', ','])?);
        let mark = rest.chars().next()?;
        let fraction = &rest[1..];
        let (digits, _exponent) = fraction.split_once(['e', 'E']).unwrap_or((fraction, ""));
        let are_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        let may_be_thousands = whole.len() <= 3 && !whole.starts_with('0') && fraction.len() == 3 && fraction == digits;
        (are_digits(whole) && are_digits(digits)).then_some(Self { mark, may_be_thousands })
    }
}

impl DecimalMarks {
    pub fn note(&mut self, cell: &str) {
        let mark = Decimal::of(cell).filter(|decimal| !decimal.may_be_thousands).map(|decimal| decimal.mark);
        self.has_point |= mark == Some('.');
        self.has_comma |= mark == Some(',');
    }

    /// The same for a whole number, in which a mark before three digits is hardly a decimal one.
    pub fn of_integer(self, cell: &str, separator: u8) -> Result<Cow<'_, str>, String> {
        match Decimal::of(cell).filter(|decimal| decimal.may_be_thousands) {
            Some(_) => Err(format!("{} seems to have a thousands separator; write only digits", cell.trim())),
            None => self.with_point(cell, separator),
        }
    }

    /// The cell with a decimal point. Semicolons are the separator of countries that write a thousand as `1.000`.
    pub fn with_point(self, cell: &str, separator: u8) -> Result<Cow<'_, str>, String> {
        let Some(Decimal { mark, may_be_thousands }) = Decimal::of(cell) else { return Ok(cell.into()) };
        let is_clear = match mark {
            _ if !may_be_thousands => true,
            ',' => self.has_comma && !self.has_point,
            _ => !self.has_comma && (self.has_point || separator != b';'),
        };
        if is_clear {
            return Ok(cell.replace(',', ".").into());
        }
        let cell = cell.trim();
        Err(format!(
            "{cell} may have a decimal mark or a thousands separator; write {cell}0 or {}",
            cell.replace(mark, "")
        ))
    }
}

#[test]
fn a_mark_before_three_digits_is_read_as_the_rest_of_the_file_shows() {
    let read = |others: &[&str], cell, separator| {
        let mut marks = DecimalMarks::default();
        others.iter().for_each(|other| marks.note(other));
        marks.with_point(cell, separator).map(Cow::into_owned).ok()
    };
    assert_eq!(read(&[], "-12,5", b';').unwrap(), "-12.5");
    assert_eq!(read(&[], "0,125", b';').unwrap(), "0.125");
    assert_eq!(read(&[], "1,5E-03", b';').unwrap(), "1.5E-03");
    assert_eq!(read(&["2,5"], "1,250", b';').unwrap(), "1.250");
    assert_eq!(read(&["2.5"], "1.250", b';').unwrap(), "1.250");
    assert_eq!(read(&[], "1.250", b',').unwrap(), "1.250");
    assert!(DecimalMarks::default().of_integer("1.000", b'\t').is_err());
    for (others, cell) in [(&[][..], "1,250"), (&[], "1.250"), (&["2.5"], "1,250"), (&["2,5"], "1.250")] {
        assert_eq!(read(others, cell, b';'), None, "{cell} beside {others:?}");
    }
}
