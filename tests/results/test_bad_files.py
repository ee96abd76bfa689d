"""A file that is damaged, too new or edited gives a clear error, and runs nothing."""

import io
import json
import zipfile

import numpy as np
import pytest
import scipy.special
from helpers import close

import jaxols
from jaxols.results.storage import archive


@pytest.fixture(scope="module")
def fit(shops):
    return jaxols.fit("y ~ center(x)", shops, by="shop")


@pytest.fixture
def path(fit, tmp_path):
    fit.save(tmp_path / "fit.jaxols")
    return tmp_path / "fit.jaxols"


def edit(path, change=lambda document: None, members=None):
    with zipfile.ZipFile(path) as saved:
        contents = {name: saved.read(name) for name in saved.namelist()}
    document = json.loads(contents["fit.json"])
    change(document)
    with zipfile.ZipFile(path, "w") as saved:
        for name, content in (contents | {"fit.json": json.dumps(document)} | (members or {})).items():
            saved.writestr(name, content)


def as_npy(values):
    stream = io.BytesIO()
    np.save(stream, values)
    return stream.getvalue()


def test_a_changed_byte_is_an_error_or_changes_nothing(path, fit, rng):
    whole, refused = path.read_bytes(), 0
    for position in rng.integers(len(whole), size=60):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 0x10]) + whole[position + 1 :])
        try:
            loaded = jaxols.load(path)
        except ValueError as error:
            assert "damaged" in str(error) and path.name in str(error)
            refused += 1
        else:
            close(loaded.vcov, fit.vcov, 0)
    assert refused > 10


def test_other_files(path):
    whole = path.read_bytes()
    for content in (b"", b"y,x\n1,2\n", whole[: len(whole) // 2], whole[:-1]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a saved fit"):
            jaxols.load(path)
    with pytest.raises(FileNotFoundError):
        jaxols.load(path.with_name("other.jaxols"))


@pytest.mark.parametrize(
    ("change", "members", "message"),
    [
        (lambda d: d.update(version=2), None, "newer jaxols: its format is version 2.*Upgrade"),
        (lambda d: d["model"].update(penalty="sizes.npy"), None, "newer jaxols: it holds 'penalty'"),
        (lambda d: d.pop("keys"), None, "damaged"),
        (lambda d: d["formula"]["coding"]["names"].pop(), None, "damaged"),
        (lambda d: None, {"estimates/sigma.npy": as_npy(np.ones(4))}, "damaged"),
        (lambda d: None, {"estimates/sigma.npy": as_npy(np.ones(5, object))}, "damaged.*Object arrays"),
    ],
)
def test_edited_files(path, change, members, message):
    edit(path, change, members)
    with pytest.raises(ValueError, match=message):
        jaxols.load(path)


def test_a_transform_never_learns_from_new_rows(path, shops):
    edit(path, lambda document: document["preparation"]["learnt"].clear())
    with pytest.raises(ValueError, match=r"lacks what 'center\(x\)' learnt"):
        jaxols.load(path).predict(shops)


@pytest.mark.parametrize(
    "source",
    [
        "I(x + open('made', 'w').write('1'))",
        "I(x + eval('1'))",
        "I(x + getattr(np, 'pi'))",
        "I(x + __import__('math').pi)",
        "I(x + len(x.__class__.__name__))",
        "I(x + len(np.lib.npyio.DataSource))",
        "np.save('made', x)",
        "np.load('made')",
        "pd.read_pickle('made')",
        "pd.eval('1')",
        "x.to_csv('made')",
        "x.values.tofile('made')",
        "x.apply('to_csv', path_or_buf='made')",
        "x.apply('sum')",
        "x.rolling(2).agg('sum')",
        "x.map(open)",
        "x.map(lambda v: v)",
        "I([v for v in x])",
        "I(x + len('{0}'.format(x)))",
        "I(x + special.expit.__doc__)",
        "hinge(x)",
    ],
)
def test_only_known_functions_are_evaluated(path, shops, source, monkeypatch):
    monkeypatch.chdir(path.parent)
    edit(path, lambda document: document["formula"]["factors"][1].update(source=source))
    loaded = jaxols.load(path, context={"np": np, "special": scipy.special})
    with pytest.raises(ValueError, match=r"runs only known functions|not in the saved fit"):
        loaded.predict(shops)
    assert [file.name for file in path.parent.iterdir()] == [path.name]


def test_a_saved_value_cannot_hide_a_name(path, shops):
    """The lambda is replaced by its saved value, so its argument must not pass for a local name."""
    factor = {"source": "I(x + (lambda id: 0) + id(1))", "variables": {"lambda id: 0": 1}}
    edit(path, lambda document: document["formula"]["factors"][1].update(factor))
    with pytest.raises(ValueError, match="uses 'id', and a saved fit runs only known functions"):
        jaxols.load(path).predict(shops)


def test_a_file_cannot_name_a_function_as_its_variable(path):
    edit(path, lambda document: document["formula"]["factors"][1].update(variables={"f": {"known": "np.save"}}))
    with pytest.raises(ValueError, match="damaged"):
        jaxols.load(path)


def test_a_save_that_fails_leaves_the_old_file(path, fit, monkeypatch):
    before = path.read_bytes()

    def full(self, fields):
        raise OSError("No space left on device")

    monkeypatch.setattr(archive.Writer, "document", full)
    with pytest.raises(OSError, match="No space"):
        fit.save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]
    with pytest.raises(FileNotFoundError, match="there is no folder"):
        fit.save(path.parent / "absent" / "fit.jaxols")
