import re
import subprocess
import sys
import tomllib
import zipfile

import pytest
from django.core.exceptions import ImproperlyConfigured

from kernelweb import environment
from tests.support.deployment import ROOT, Deployment
from tests.support.services import WAIT_S, free_port


@pytest.fixture
def site(tmp_path):
    """Its servers are not there."""
    urls = f"redis://127.0.0.1:{free_port()}/0", f"postgresql://ada:hunter2@127.0.0.1:{free_port()}/kernelweb"
    return Deployment(tmp_path, *urls, KERNELWEB_URL="https://kernels.example")


def test_djangos_deployment_check_is_clean(site):
    done = site.call("manage", "check", "--deploy", "--fail-level", "WARNING")
    assert (done.returncode, done.stderr) == (0, "") and "no issues (0 silenced)" in done.stdout


@pytest.mark.parametrize(
    "command",
    ["kernelweb web", "celery -A kernelweb.celery worker", "daphne -p 0 kernelweb.asgi:application"],
)
def test_production_does_not_start_without_a_secret_key(site, command):
    done = site.call(*command.split(), KERNELWEB_SECRET_KEY="")
    assert done.returncode != 0 and "KERNELWEB_SECRET_KEY must hold" in done.stderr
    assert not (site.data / "secret_key").exists()


def test_a_database_that_is_not_there_is_named_without_its_password(site):
    done = site.call("kernelweb", "sweep")
    assert done.returncode == 1 and "Connection refused" in done.stderr
    assert "hunter2" not in done.stderr and "Traceback" not in done.stderr


def test_the_database_is_private_in_a_folder_that_is_not(tmp_path):
    site = Deployment(tmp_path)
    site.data.mkdir(mode=0o755, exist_ok=True)
    site.kernelweb("database", "migrate")
    assert (site.data / "kernelweb.sqlite3").stat().st_mode & 0o077 == 0


def test_processes_on_different_hosts_may_migrate_one_database_at_once(tmp_path, postgres):
    with Deployment(tmp_path, database_url=postgres.create_database("shared")) as site:
        both = [site.start(host, "kernelweb", "database", "migrate", "--data", host) for host in ("a", "b")]
        assert [process.wait() for process in both] == [0, 0], site.logs


@pytest.mark.parametrize(
    ("variable", "value", "read"),
    [
        ("KERNELWEB_SECRET_KEY", "change me", environment.required_secret_key),
        ("KERNELWEB_SECRET_KEY", "x" * 60, environment.required_secret_key),
        ("KERNELWEB_REDIS_URL", "localhost:6379", environment.redis_url),
        ("KERNELWEB_URL", "kernels.example", environment.public_url),
        ("KERNELWEB_URL", "https://example.com/kernels", environment.public_url),
    ],
)
def test_a_bad_variable_is_named(monkeypatch, variable, value, read):
    monkeypatch.setenv(variable, value)
    with pytest.raises(ImproperlyConfigured, match=variable):
        read()


@pytest.mark.parametrize("url", ["mysql://db/name", "postgresql://db", "postgresql://ada:hun/ter2@db/name"])
def test_a_bad_database_url_is_refused_without_its_password(url, tmp_path):
    with pytest.raises(ImproperlyConfigured, match="KERNELWEB_DATABASE_URL") as refusal:
        environment.database(url, tmp_path)
    assert "hun" not in str(refusal.value)


def test_the_address_is_read_as_a_browser_sends_it(monkeypatch):
    monkeypatch.setenv("KERNELWEB_URL", "https://Kernels.Example:443/")
    assert environment.public_url() == "https://kernels.example"


def test_the_manual_gives_the_services_user_the_home_that_the_units_make():
    """`runuser` sets HOME to it, and the doctor and an export keep their builds there."""
    [home] = re.findall(r"useradd .*--home-dir (\S+) kernelweb", (ROOT / "docs/deployment.md").read_text())
    units = [path.read_text() for path in (ROOT / "deploy/systemd").glob("kernelweb-*.service")]
    assert {f"/var/lib/{re.search('StateDirectory=(.*)', unit)[1]}" for unit in units} == {home}


def test_the_runners_own_package_asks_for_the_projects_versions():
    ours, runner = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (ROOT, ROOT / "deploy" / "runner")
    )
    extras = ours["optional-dependencies"]
    assert runner["version"] == ours["version"] and set(runner["dependencies"]) < set(ours["dependencies"])
    assert set(runner["optional-dependencies"]["cuda"]) == {*extras["nvrtc"], *extras["cuda"]} - {
        "kernelweb[nvrtc]"
    }


def test_the_runners_own_package_imports_only_what_it_asks_for(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT / "deploy" / "runner", check=True, capture_output=True, timeout=WAIT_S)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = wheel.namelist()
        code = "".join(wheel.read(name).decode() for name in names if name.endswith(".py"))
    assert "gpu_runner/targets/cpu/host.cpp" in names
    imported = set(re.findall(r"^ *(?:from (\w+)[\w.]* import |import (\w+)[\w.]*(?: as \w+)?$)", code, re.M))
    asked = {"celery", "kombu", "redis", "numpy", "psutil", "pydantic", "pydantic_core", "elftools", "torch"}
    foreign = {"".join(groups) for groups in imported} - set(sys.stdlib_module_names) - {"gpu_runner"}
    assert foreign <= asked | {"cuda", "pycuda"} and "torch" in foreign
