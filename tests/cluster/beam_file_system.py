"""A user's own Beam file system, for the scheme `custom://`."""

import io
import time
from typing import NamedTuple

from apache_beam.io.filesystem import BeamIOError, FileMetadata, FileSystem


class StoredObject(NamedTuple):
    content: bytes
    modified_time: float


OBJECTS: dict[str, StoredObject] = {}


class _UploadStream(io.BytesIO):
    def __init__(self, path):
        super().__init__()
        self._path = path

    def close(self):
        if not self.closed:
            OBJECTS[self._path] = StoredObject(self.getvalue(), time.time())
        super().close()


class CustomFileSystem(FileSystem):
    @classmethod
    def scheme(cls):
        return "custom"

    def join(self, basepath, *paths):
        return "/".join([basepath.rstrip("/"), *paths])

    def split(self, path):
        return tuple(path.rsplit("/", 1))

    def has_dirs(self):
        return False

    def _list(self, dir_or_prefix):
        return [self.metadata(path) for path in list(OBJECTS) if path.startswith(dir_or_prefix)]

    def create(self, path, mime_type=None, compression_type=None):
        return _UploadStream(path)

    def open(self, path, mime_type=None, compression_type=None):
        if path not in OBJECTS:
            raise BeamIOError(f"No such object: {path}")
        return io.BytesIO(OBJECTS[path].content)

    def copy(self, source_file_names, destination_file_names):
        for source, destination in zip(source_file_names, destination_file_names, strict=True):
            OBJECTS[destination] = StoredObject(OBJECTS[source].content, time.time())

    def exists(self, path):
        return path in OBJECTS

    def size(self, path):
        return len(OBJECTS[path].content)

    def last_updated(self, path):
        return OBJECTS[path].modified_time

    def metadata(self, path):
        return FileMetadata(path, self.size(path), self.last_updated(path))

    def delete(self, paths):
        for path in paths:
            del OBJECTS[path]

    def mkdirs(self, path):
        raise NotImplementedError

    def rename(self, source_file_names, destination_file_names):
        raise NotImplementedError
