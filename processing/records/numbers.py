"""Reading the events' values as numbers, and counting the values from which an input gets no number."""

from collections import Counter, defaultdict

from heartline.processing.engine.counts import Counts
from heartline.processing.engine.shard import Shard, Table
from heartline.processing.readers.codings import MEDICINE
from heartline.processing.records.reasons import UNCLEAR_MARK

VALUES = "values"  # counted by code, and by one of the next three
AS_NUMBERS, UNCLEAR, IN_WORDS = "as numbers", "unclear", "in words"
NO_NUMBER = f"used without its value: {UNCLEAR_MARK}"


def read_numbers(shard: Shard, values: Table, marks: Table, types: Table) -> Table:
    """For each `value` and its coding's `marks` and `in_hundreds`: `number`, `has_value` and `is_unclear`."""
    numbers = shard.make(
        """SELECT value, marks, in_hundreds, given(value) IS NOT NULL AS has_value, is_unclear,
            if(in_hundreds AND is_unclear AND abs(read) < 100, NULL, read) AS number
        FROM (SELECT *, number(digits, marks) AS read, could_be_thousands(digits) AS is_unclear
            FROM (SELECT *, without_limit(digits(value)) AS digits
                FROM (SELECT DISTINCT value, marks, in_hundreds
                    FROM texts JOIN marks USING (coding) SEMI JOIN types USING (coding))))""",
        texts=values,
        marks=marks,
        types=types,
    )
    # A measurement's reading is set aside if it has no number. Any other still shows that the test was done.
    for source, code, form, count in shard.run(
        f"""SELECT source, code, CASE WHEN number IS NOT NULL THEN '{AS_NUMBERS}' WHEN is_unclear THEN '{UNCLEAR}'
            ELSE '{IN_WORDS}' END, sum(count)
        FROM texts JOIN marks USING (coding) JOIN numbers USING (value, marks, in_hundreds) JOIN types USING (coding)
        WHERE has_value AND list_contains(inputs, code) AND measurement IS NULL AND fault IS NULL
            AND domain <> '{MEDICINE}'
        GROUP BY ALL""",
        texts=values,
        marks=marks,
        numbers=numbers,
        types=types,
    ):
        shard.counts.add(VALUES, code, form, count=count)
        if form == UNCLEAR:
            shard.counts.add("noted", source, NO_NUMBER, count=count)
    return numbers


def forms_by_code(counts: Counts) -> dict[str, Counter[str]]:
    """How many of each code's values are `AS_NUMBERS`, `UNCLEAR` and `IN_WORDS`."""
    forms = defaultdict[str, Counter[str]](Counter)
    for (code, form), count in counts.under(VALUES).items():
        forms[code][form] = count
    return dict(sorted(forms.items()))


def shares_in_words(counts: Counts) -> dict[str, float]:
    return {code: round(own[IN_WORDS] / own.total(), 2) for code, own in forms_by_code(counts).items() if own[IN_WORDS]}
