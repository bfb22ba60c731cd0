"""The steps of docs/deployment.md for backing up, restoring, and moving to PostgreSQL."""

import json
import os
import sqlite3
import subprocess
from contextlib import closing

import pytest

from kernelweb.database import backups
from search import accounts
from search.errors import Refused
from tests.support.deployment import Deployment
from tests.support.services import Postgres, program


def contents_of(site):
    return json.loads(site.call("tests.stored.contents").stdout)


def test_a_data_folder_moves_to_postgresql_and_through_its_dump_unchanged(old_database, tmp_path):
    embedded = Deployment(tmp_path, KERNELWEB_DATA=old_database.parent)
    backup, dump = tmp_path / "my backups" / "first.sqlite3", tmp_path / "first.dump"
    with closing(sqlite3.connect(old_database)) as reader, Postgres() as postgres:
        reader.execute("PRAGMA journal_mode=WAL")
        reader.execute("SELECT * FROM auth_user").fetchall()  # while it is open, changes stay in the log
        embedded.kernelweb("user", "add", "bo", "--no-password")
        embedded.kernelweb("database", "backup", backup)
        assert backup.stat().st_mode & 0o077 == 0

        moved = Deployment(tmp_path, database_url=postgres.create_database("moved"))
        moved.kernelweb("database", "restore", backup)
        restored = Deployment(tmp_path, database_url=postgres.create_database("restored"))
        for name, *words in (
            ("pg_dump", "--format=custom", "--file", dump, moved.database_url),
            ("pg_restore", "--no-owner", "--dbname", restored.database_url, dump),
        ):
            subprocess.run([program(name, "postgresql"), *words], check=True)

        assert contents_of(restored) == contents_of(embedded)
        restored.kernelweb("user", "add", "cy", "--no-password")  # its counters go on after the old rows
        assert restored.query("SELECT username FROM auth_user ORDER BY id") == [("ada",), ("bo",), ("cy",)]


@pytest.mark.django_db(transaction=True)
def test_a_restore_never_overwrites_a_database_in_use(old_database):
    accounts.create_user("bo")
    with pytest.raises(Refused, match="Restore into a new one"):
        backups.restore(old_database)
    assert accounts.find_user("bo")


def from_a_later_release(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("INSERT INTO django_migrations VALUES (999, 'search', '0999_later', '2099-01-01')")


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.unlink(), "There is no file"),
        (lambda path: path.write_bytes(b""), "not a KernelWeb database"),
        (lambda path: path.write_bytes(b"PGDMP" * 100), "not a database"),
        (lambda path: path.write_bytes(path.read_bytes()[:50_000]), "malformed"),
        (from_a_later_release, "later release"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_backup_is_refused_with_the_cause(old_database, spoil, cause):
    spoil(old_database)
    with pytest.raises(Refused, match=cause):
        backups.restore(old_database)


@pytest.mark.django_db(transaction=True)
def test_another_users_backup_is_refused_with_the_remedy(old_database, monkeypatch):
    old_database.chmod(0)
    if os.geteuid() == 0:  # who may read anything
        monkeypatch.setattr(os, "access", lambda path, mode: path != old_database)
    with pytest.raises(Refused, match="chown"):
        backups.restore(old_database)


@pytest.mark.django_db
def test_a_backup_never_overwrites_a_file(old_database):
    before = old_database.read_bytes()
    with pytest.raises(Refused, match="exists already"):
        backups.back_up(old_database)
    assert old_database.read_bytes() == before
