"""The least that reading the records can cost: Arrow parses the columns that the build needs, and they are dropped.

python benchmarks/parse_only.py DATA
"""

import sys

import pyarrow as pa
from pyarrow import csv

COLUMNS = {
    "conditions": ["START", "PATIENT", "ENCOUNTER", "CODE", "DESCRIPTION"],
    "observations": ["DATE", "PATIENT", "CODE", "DESCRIPTION", "VALUE", "UNITS"],
}

for table, columns in COLUMNS.items():
    csv.read_csv(
        f"{sys.argv[1]}/{table}.csv",
        parse_options=csv.ParseOptions(quote_char=False),
        convert_options=csv.ConvertOptions(include_columns=columns, column_types=dict.fromkeys(columns, pa.string())),
    )
