import pyarrow as pa
import pytest

from jaxols.files import Files


@pytest.fixture
def save(tmp_path):
    """Writes a file, and gives its path."""

    def save(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def table():
    """Reads the named columns of a source, or else all that it lists."""

    def table(source, names=None, keys=(), numeric=(), **options):
        files = Files(source, **options)
        columns = {name: files.match(name) or name for name in names or files.names}
        return pa.concat_tables(files.batches(columns, keys, numeric)).to_pydict()

    return table
