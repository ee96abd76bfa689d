import pytest

from jaxols.layouts.rolling.chunked import Chunked


@pytest.fixture
def rows_read_again(monkeypatch):
    """The length of each window that is solved from its own rows on the host."""
    lengths, ending_at = [], Chunked.ending_at

    def counting(self, ends):
        lengths.extend(ends + 1 - self.windows.start[ends])
        return ending_at(self, ends)

    monkeypatch.setattr(Chunked, "ending_at", counting)
    return lengths
