"""Quotation marks, late headers and total rows in delimited text, with both parsers."""

import csv
import io
import random
from dataclasses import replace

import pytest

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.logs import delimited
from hetmatch_tf.logs.batch import LINE_COLUMN
from hetmatch_tf.logs.text_files import TextFile


@pytest.fixture(params=["python", "polars"], autouse=True)
def select_parser(request, monkeypatch):
    """Runs each test with the parser of small files and with that of large files."""
    if request.param == "polars":
        monkeypatch.setattr(delimited, "_MAX_LINES_WITHOUT_POLARS", 0)


@pytest.fixture
def open_text(tmp_path):
    """A function that returns the only part of a file, whose header has the column `term`."""

    def open_part(text):
        path = tmp_path / "report.csv"
        path.write_bytes(text.encode())
        file = TextFile.from_path(str(path), "utf-8")
        _, (part,) = delimited.open_delimited(file, score_header=lambda names: "term" in names)
        return replace(part, short_row_pattern="^(Grand total|Total)$")

    return open_part


def read_cells(part):
    batch = part.read_cells()
    assert batch.damaged.is_empty()
    return batch.rows.drop(LINE_COLUMN).rows()


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("term_index", range(3))
@pytest.mark.parametrize(
    "terms",
    [
        ['"oak desk', "lamp", "rug", 'shelf 30"'],
        ['"oak desk', 'shelf 30"'],
        ['"oak desk', "lamp", "rug"],
        ['"oak" desk', '24" by 30" rug', '"lamp', '"rug', "mat"],
    ],
)
def test_unescaped_quotation_marks_do_not_merge_rows(open_text, separator, term_index, terms):
    rows = [["group", "clicks"], *(["Office", str(index)] for index in range(len(terms)))]
    for row, term in zip(rows, ["term", *terms], strict=True):
        row.insert(term_index, term)

    part = open_text("".join(separator.join(row) + "\n" for row in rows))

    assert read_cells(part) == [tuple(row) for row in rows[1:]]


def test_inch_mark_in_quoted_field_is_text(open_text):
    part = open_text('term,cost\n"shelf 30"","1,200.5"\n"30" shelf, oak",2\n"rug,"3"\n')

    assert read_cells(part) == [('shelf 30"', "1,200.5"), ('30" shelf, oak', "2"), ('"rug', "3")]


def test_unclosed_last_field_of_file_is_damaged(open_text):
    batch = open_text('id,term\n1,"lamp"\n2,"oak de').read_cells()

    assert batch.damaged.select("line", "reason").rows() == [(3, "a quotation mark is out of place")]


@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize(
    "description",
    [
        "Oak, oiled\n2 drawers, 1 shelf",
        "Sizes:S,M\nColors:red,blue",
        'A 30" desk\n\n- oak, oiled\n- steel',
        "a\nb",
    ],
)
@pytest.mark.parametrize("column_count", [2, 3])
def test_quoted_description_may_have_several_lines(open_text, separator, description, column_count):
    rows = [row[:column_count] for row in [("1", description, "9.5"), ("2", "plain", "4")]]
    stream = io.StringIO()
    csv.writer(stream, delimiter=separator).writerows([("id", "term", "price")[:column_count], *rows])

    assert read_cells(open_text(stream.getvalue())) == rows


def test_rows_above_late_header_are_read(open_text):
    part = open_text("Clicks, by term\nAccount,Acme\n\nd1,oak desk\nd2,lamp\nid,term\nd3,rug\n")

    assert part.title_lines == ("Clicks, by term", "Account,Acme", "")
    assert read_cells(part) == [("d1", "oak desk"), ("d2", "lamp"), ("d3", "rug")]


def test_digits_in_terms_do_not_make_row_above_header_a_title(open_text):
    part = open_text("2026-05-03,oak desk,12\nday,term,clicks\n2026-05-24,9 hooks,3\n")

    assert read_cells(part) == [("2026-05-03", "oak desk", "12"), ("2026-05-24", "9 hooks", "3")]


def test_blank_lines_and_repeated_headers_are_cells_but_not_rows(open_text):
    part = open_text('id,term\n1,lamp\n\n"",""\n\ufeffID,Term\r\n2,rug\n')

    assert read_cells(part) == [("1", "lamp"), (None, None), (None, None), ("id", "term"), ("2", "rug")]
    assert part.read_rows({"keyword": "term"}).rows.rows() == [("lamp", 2), ("rug", 6)]


@pytest.mark.parametrize("second_header", ["term,id", "id,term,clicks"])
def test_second_header_with_other_columns_raises(open_text, second_header):
    part = open_text(f"id,term\n1,lamp\n{second_header}\n")

    with pytest.raises(InputError, match="lines 1 and 3 are headers with different columns"):
        part.read_rows({"keyword": "term"})


@pytest.mark.parametrize("total", [",,9,4.5,Total", "Total,,,9,4.5", "Total,9,4.5"])
@pytest.mark.parametrize("total_index", [0, 1])
def test_total_row_with_other_width_is_aligned(open_text, total, total_index):
    lines = ["lamp,Office,9,4.5"]
    lines.insert(total_index, total)

    cells = read_cells(open_text("\n".join(["term,group,clicks,cost", *lines])))

    assert cells[total_index] == ("Total", None, "9", "4.5")


@pytest.mark.parametrize("seed", range(2))
def test_every_line_belongs_to_one_record(open_text, seed):
    generator = random.Random(seed)
    tokens = ["a", "7", ",", ",", '"', '""', ',"', '",', " ", "é", "\0", "\x1a", "\ufeff", "Total", "term"]
    lines = ["".join(generator.choices(tokens, k=generator.randrange(9))) for _ in range(400)]

    batch = open_text("\n".join(["id,term,clicks", *lines, ""])).read_cells()

    line_numbers = batch.damaged["line"].to_list()
    for *cells, line_number in batch.rows.iter_rows():
        line_numbers += range(line_number, line_number + 1 + "".join(filter(None, cells)).count("\n"))
    assert sorted(line_numbers) == list(range(2, len(lines) + 2))
