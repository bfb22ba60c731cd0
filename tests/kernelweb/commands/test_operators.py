import pytest

from kernelweb.commands import UsageError
from search.library import builtin_sources
from search.models import Operator
from tests.support.commands import kernelweb

pytestmark = pytest.mark.django_db

SOURCE = builtin_sources()["softmax"]


def test_a_folder_adds_its_good_files_and_names_each_bad_one(tmp_path):
    files = {
        "level1/my op.py": SOURCE.replace("\n", "\r\n").encode("utf-16"),
        "level1/broken.py": b"def (",
        "level1/helpers.py": b"x = 1",
        "level1/__init__.py": b"",
        "level1/._my op.py": b"\0\5",
        "level2/my op.py": SOURCE.encode() + b"# another\n",
        "level2/notes.txt": b"notes",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    called = kernelweb("operator", "add", tmp_path, "--json")
    broken, helpers, added, twin = called.lines
    assert called.status == 1 and added["status"] == "ok"
    assert "line 1" in broken["message"] and "KernelBench" in helpers["message"]
    assert "same name" in twin["message"]
    assert list(Operator.objects.values_list("name", "source")) == [("my op", SOURCE)]


def test_the_same_file_again_changes_nothing_and_an_edit_is_a_new_version(tmp_path):
    path, versions = tmp_path / "op.py", []
    for source in (SOURCE, SOURCE, SOURCE + "# edited\n"):
        path.write_text(source)
        versions.append(kernelweb("operator", "add", path, "--name", "mine", "--json").lines[0]["version"])
    assert versions == [1, 1, 2]
    assert {"mine", "softmax"} <= {line["name"] for line in kernelweb("operator", "list", "--json").lines}


def test_a_missing_path_or_an_empty_folder_is_a_wrong_call(tmp_path):
    for path in (tmp_path, tmp_path / "missing.py"):
        with pytest.raises(UsageError, match="there is no"):
            kernelweb("operator", "add", path)
