"""File access by path: local paths directly, and `scheme://` paths through their store."""

from hetmatch_tf.core.storage.directories import (
    INVENTORY_FILE,
    copy_directory,
    is_independent_copy,
    move_directory,
    remove_directory,
    remove_empty_directory,
    remove_listed_files,
)
from hetmatch_tf.core.storage.files import (
    create_file,
    list_files,
    list_names,
    list_relative_files,
    open_file,
    path_exists,
    read_bytes,
    remove_file,
    remove_temporary_files,
)
from hetmatch_tf.core.storage.formats import (
    create_array_file,
    read_json,
    read_json_object,
    read_table,
    write_array,
    write_json,
    write_table,
    write_text,
)
from hetmatch_tf.core.storage.local_copies import (
    Download,
    create_local_output,
    get_local_copy,
    remove_local_copies,
)
from hetmatch_tf.core.storage.mapped_files import (
    MIN_SPILLED_BYTES,
    allocate_array,
    concatenate_arrays,
    is_mapped,
    map_array,
    release_mapped_pages,
    spill_table,
)
from hetmatch_tf.core.storage.paths import is_remote, resolve_path
from hetmatch_tf.core.storage.store import FileInfo, StoreError
from hetmatch_tf.core.storage.temporary_space import clean_up_on_sigterm

__all__ = [
    "INVENTORY_FILE",
    "MIN_SPILLED_BYTES",
    "Download",
    "FileInfo",
    "StoreError",
    "allocate_array",
    "clean_up_on_sigterm",
    "concatenate_arrays",
    "copy_directory",
    "create_array_file",
    "create_file",
    "create_local_output",
    "get_local_copy",
    "is_independent_copy",
    "is_mapped",
    "is_remote",
    "list_files",
    "list_names",
    "list_relative_files",
    "map_array",
    "move_directory",
    "open_file",
    "path_exists",
    "read_bytes",
    "read_json",
    "read_json_object",
    "read_table",
    "release_mapped_pages",
    "remove_directory",
    "remove_empty_directory",
    "remove_file",
    "remove_listed_files",
    "remove_local_copies",
    "remove_temporary_files",
    "resolve_path",
    "spill_table",
    "write_array",
    "write_json",
    "write_table",
    "write_text",
]
