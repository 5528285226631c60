"""The table definitions of schemas/tables.toml."""

from dataclasses import dataclass, field

import polars as pl

from hetmatch_tf.core.schema_files import read_definitions

NUMBER_KINDS = ("number", "amount", "tally")


@dataclass(frozen=True)
class Table:
    """The definition of one input table.

    Attributes:
        name: The table's name, which is also the name of its file or directory.
        columns: Each column's kind, such as "id" or "time", in schema order.
        required: The columns that every row must have.
        events: Whether the rows are events, which `--since` filters.
        defaults: The value of a numeric column that a file lacks.
        generic_names: The columns whose names a file may use for other data.
        import_columns: The columns that `import` adds. Other logs may use their names for other data.
        auxiliary: Whether the table adds no nodes or edges to the graph. Its absence is not reported.
    """

    name: str
    columns: dict[str, str]
    required: list[str]
    events: bool = False
    defaults: dict[str, float] = field(default_factory=dict)
    generic_names: list[str] = field(default_factory=list)
    import_columns: list[str] = field(default_factory=list)
    auxiliary: bool = False

    @property
    def dtypes(self) -> pl.Schema:
        """The Polars type of each column."""
        dtypes_by_kind: dict[str, pl.DataType] = dict.fromkeys(NUMBER_KINDS, pl.Float64())
        dtypes_by_kind["time"] = pl.Datetime("us")
        return pl.Schema({name: dtypes_by_kind.get(kind, pl.String()) for name, kind in self.columns.items()})


_DEFINITIONS = read_definitions("tables.toml")
TABLES = {name: Table(name, **table) for name, table in _DEFINITIONS["tables"].items()}
CHOICES: dict[str, dict[str, list[str]]] = _DEFINITIONS["choices"]
