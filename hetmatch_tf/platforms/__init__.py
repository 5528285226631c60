"""Converts the reports of ad platforms to a logs directory. `upload_files` writes their upload files.

An import flows through these modules:

1. `sheets` reads each file as text cells, with `workbooks` and `xml_feeds`.
   `layout` and `column_mapping` identify its columns.
2. `report` converts the cells to typed rows, and `window` applies `--since` and `--until`.
3. `combination` concatenates the reports. On their distinct values, `keywords` parses the bid keywords,
   `accounts` assigns accounts and markets, and `ads` assigns ad ids.
4. `overlap` finds the rows that another report already counts, and `negatives` the ads of each negative.
   `outcomes` then gives each row a table, or a reason to skip it.
5. `tables` builds the logs tables, and `summary` accounts for every row.
6. `replacement` compares the tables with an earlier import's, and `output` writes them.

`importer` runs the steps, and returns the dataclasses of `result`. `result_formatting` describes them.
"""

from hetmatch_tf.platforms.importer import import_reports, read_reports
from hetmatch_tf.platforms.result import ImportedReports, ImportResult

__all__ = ["ImportResult", "ImportedReports", "import_reports", "read_reports"]
