"""SQL macros that read dates, numbers and ids as exported files spell them, and that do calendar arithmetic.

Every DuckDB connection that runs a stage has them.
"""

# What databases, R, pandas, SAS, Weka and spreadsheets write in an empty cell.
NULLS = ("", "NA", "N/A", "#N/A", "<NA>", "NAN", "NAT", "NULL", "(NULL)", "NONE", "\\N", "-", ".", "?")
# Words for the two values of a label, in lower case.
YES = frozenset({"1", "true", "yes", "y", "t", "positive"})
NO = frozenset({"0", "false", "no", "n", "f", "negative"})
# A currency before a number, or a unit after it.
AFFIX = r"^(-?)[$€£¥] ?|(\d) ?(?:[%$€£¥]|[A-Za-zµ°][A-Za-zµ°/²]*(?:/m2)?)$"


def is_null(cell: str | None) -> bool:
    return (cell or "").strip().upper() in NULLS


def verbatim(id: str | None) -> str | None:
    """Mark an id as exact, as FHIR's are, so that `clean_id` does not take 12.0 for a spreadsheet's 12."""
    return f"\x01{id}" if id and len(id) != 36 else id


# Each macro first tries the clean spelling, which costs little, and only then the others.
MACROS = r"""
-- `cell` trims a cell, and `given` also turns every spelling of an empty one into null.
CREATE MACRO cell(text) AS nullif(trim(text, ' ' || chr(9) || chr(160) || chr(0)), '');
CREATE MACRO given(text) AS CASE WHEN text = '' OR text LIKE '0000-00-00%' THEN NULL
    WHEN text LIKE '____-__-__' THEN text WHEN upper(cell(text)) NOT IN ($nulls) THEN cell(text) END;
CREATE MACRO is_uuid(text) AS strlen(text) = 36 AND text LIKE '________-%' AND NOT suffix(text, ' ');
CREATE MACRO clean_id(text) AS CASE WHEN is_uuid(text) THEN text WHEN starts_with(text, chr(1)) THEN text[2:]
    WHEN text NOT IN ('NULL', 'NA', '\N') THEN regexp_replace(cell(text), '^(\d+)[.,]0+$', '\1') END;
-- Ids are joined by their hash. UUIDs match in any case, since SQL Server writes them in capitals.
CREATE MACRO id_number(id) AS CASE WHEN is_uuid(id) THEN hash(lower(id)) WHEN id IS NOT NULL THEN hash(id) END;
-- SQL Server and spreadsheets write an empty date as their day zero.
CREATE MACRO is_day_zero(day) AS
    day IN (DATE '1900-01-01', DATE '1899-12-31', DATE '1899-12-30', DATE '1753-01-01', DATE '0001-01-01');

-- A date without its time, and with single spaces between its parts, for `first_day`.
CREATE MACRO date_words(text) AS regexp_replace(
    regexp_replace(cell(text), '^(\d{8})(T?(\d\d){2,3}(\D.*)?|\.0)$|([T ,:]+\d\d?:\d\d.*|Z)$', '\1'),
    '[-/., ]+', ' ', 'g');
CREATE MACRO date_precision(text) AS CASE
    WHEN strlen(text) > 9 THEN 'day'
    WHEN regexp_full_match(cell(text), '\d{4}') THEN 'year'
    WHEN regexp_full_match(cell(text), '\d{4}-\d\d') THEN 'month'
    ELSE 'day' END;
CREATE MACRO first_day(words, day_first) AS CASE
    WHEN regexp_full_match(words, '\d\d? \d\d? \d{4} ?') AND day_first THEN try_strptime(words, '%d %m %Y')
    WHEN regexp_full_match(words, '\d\d? \d\d? \d{4} ?') THEN try_strptime(words, '%m %d %Y')
    WHEN regexp_full_match(words, '\d{4}( \d\d?){0,2}') THEN try_strptime(words, ['%Y %m %d', '%Y %m', '%Y'])
    WHEN regexp_full_match(words, '\d{8}') THEN try_strptime(words, '%Y%m%d')
    WHEN regexp_full_match(words, '(\d\d? ?[A-Za-z]+ ?|[A-Za-z]+ \d\d? )\d{4}')
        THEN try_strptime(words, ['%d %b %Y', '%d %B %Y', '%b %d %Y', '%B %d %Y', '%d%b%Y']) END::DATE;
CREATE MACRO time_of_day(text) AS coalesce(try_strptime(
    upper(regexp_extract(regexp_replace(text, '^\s*\d{8}T?(\d\d)(\d\d)(\d\d)?', ' \1:\2:\3'),
        '(?i)\D(\d\d?:\d\d(:\d\d(\.\d{1,6})?)?( ?[AP]M)?)', 1)),
    ['%H:%M:%S', '%H:%M', '%H:%M:%S.%f', '%I:%M:%S %p', '%I:%M %p', '%I:%M:%S%p', '%I:%M%p'])::TIME, TIME '00:00');
CREATE MACRO is_iso(text) AS text LIKE '____-__-__T__:__:__Z' OR text LIKE '____-__-__'
    OR (text LIKE '____-__-__ __:__:__%' AND (strlen(text) = 19 OR text LIKE '%:__.000000'));
-- The time as written, with no zone. A partial date gives its first day.
CREATE MACRO moment(text, day_first) AS CASE
    WHEN is_iso(text) THEN try_cast(text AS TIMESTAMP)
    WHEN text <> '' THEN first_day(date_words(text), day_first) + time_of_day(text) END;
-- The range is wide because de-identification shifts some dates past 2200.
CREATE MACRO is_possible(day) AS coalesce(day BETWEEN DATE '1850-01-01' AND DATE '2260-01-01', false);
CREATE MACRO last_possible_day(day, precision) AS CASE precision
    WHEN 'year' THEN make_date(year(day), 12, 31) WHEN 'month' THEN last_day(day) ELSE day END;
CREATE MACRO end_of(day) AS day::DATE + TIME '23:59:59.999999';
-- A record with no time of day counts as known at the end of its day. Files also write that as midnight, so a true
-- midnight is held as the day's first microsecond: see records/midnights.py.
CREATE MACRO as_written(time) AS
    CASE WHEN time = time::DATE + INTERVAL 1 MICROSECOND THEN time::DATE::TIMESTAMP ELSE time END;
-- Its first test, for a time of day after that microsecond, spares most records the slower ones.
CREATE MACRO known_at(time) AS CASE WHEN epoch_us(time) % 86400000000 > 1 THEN time
    WHEN time = time::DATE THEN end_of(time) ELSE as_written(time) END;
CREATE MACRO quarter_end(day) AS last_day(date_trunc('quarter', day)::DATE + 62);
-- Completed years. Someone born on 29 February gains one on 1 March in other years.
CREATE MACRO age_on(today, birth) AS
    (year(today) - year(birth) - ((month(today), day(today)) < (month(birth), day(birth)))::INT)::INT;

-- Replaces a typeset minus sign and two kinds of no-break space.
CREATE MACRO digits(text) AS translate(cell(text), chr(8722) || chr(160) || chr(8239), '-  ');
-- A result at a test's limit, such as >60, counts as that number.
CREATE MACRO without_limit(text) AS ltrim(text, '<>=≤≥ ');
-- A quick test, so that words skip the slow ways of reading a number.
CREATE MACRO could_be_number(text) AS ascii(text) NOT BETWEEN 65 AND 122 AND text <> '';
CREATE MACRO could_be_thousands(text) AS regexp_full_match(text, '-?[1-9]\d{0,2}[.,]\d{3}');
-- The point or comma in a number, if it cannot be a separator of thousands.
CREATE MACRO decimal_mark(text) AS CASE WHEN NOT could_be_thousands(text)
    THEN regexp_extract(text, '^[-+]?[\d., '']*?\d([.,])(\d\d?|\d{4,})$|^-?(?:0|\d{4,})([.,])\d+$', 0)
        .regexp_extract('([.,])\d+$', 1) END;
-- Rewrites a number such as 1.250,5 with a decimal point alone. `marks` are its column's decimal marks.
CREATE MACRO odd_number(text, marks) AS CASE
    WHEN could_be_thousands(text) THEN CASE
        WHEN marks = '' AND contains(text, '.') THEN text
        WHEN marks IN ('', ',.') THEN NULL
        WHEN contains(text, marks) THEN replace(text, ',', '.')
        ELSE translate(text, '.,', '') END
    WHEN regexp_full_match(text, '[-+]?\d*[.,]?\d+([eE][-+]?\d+)?') THEN replace(text, ',', '.')
    WHEN regexp_full_match(text, '-?\d{1,3}([, '']\d{3})+(\.\d+)?') THEN translate(text, ', ''', '')
    WHEN regexp_full_match(text, '-?\d{1,3}([. '']\d{3})+(,\d+)?') THEN translate(text, ',. ''', '.') END;
-- With coalesce, DuckDB would work out the slow branch for every row. A plain cast would read 1_0 as 10.
CREATE MACRO number(text, marks) AS CASE WHEN NOT could_be_number(text) THEN NULL
    WHEN NOT contains(marks, ',') AND NOT contains(text, '_') AND isfinite(try_cast(text AS DOUBLE)) THEN text::DOUBLE
    ELSE try_cast(odd_number(digits(text), marks) AS DOUBLE) END;
""".replace("$nulls", ", ".join(f"'{word}'" for word in NULLS))
