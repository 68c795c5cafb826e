import pytest

from tests.support.stack import Stack

WRITE = """
from contexts.bank import ContextBank
with ContextBank.edit("harbour") as page:
    page.add_lore_book_entry("keeper", {!r})
"""


def contents(stack):
    """Every row that people made, less the ids that a restore renews."""
    tables = stack.sql("SELECT tablename FROM pg_tables WHERE tablename ~ '^(contexts|pipelines|auth_user|tpipe)'")
    return {
        table: stack.sql(f"SELECT to_jsonb(t) - 'uid' FROM {table} t ORDER BY 1")
        for (table,) in tables
        if "worker" not in table
    }


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("source")) as stack:
        stack.up()
        stack.python(WRITE.format("Ilse") + WRITE.format("Жанна\t\\.\n'; --"))
        stack.manage("backup", "my site.dump")
        stack.backup = stack.folder / "my site.dump"
        stack.contents = contents(stack)
        yield stack


def test_a_backup_made_while_serving_restores_into_an_empty_folder_and_serves(source, stack):
    assert source.backup.stat().st_mode & 0o077 == 0
    stack.manage("restore", source.backup)
    stack.up()
    assert len(source.contents["contexts_revision"]) >= 2
    assert contents(stack) == source.contents
    assert "First start" not in stack.logs
    run = stack.api("POST", "pipelines/ask/runs/?wait=60", {"input": "Hello"}, key=source.api_key)
    assert run.json["status"] == "succeeded"


def test_restore_replaces_data_only_when_told_to_and_only_with_a_whole_backup(source, stack):
    stack.cluster.ensure_running()
    stack.python(WRITE.format("Someone else"))
    before = contents(stack)
    (stack.folder / "cut.dump").write_bytes(source.backup.read_bytes()[:-200])
    (stack.folder / "notes.txt").write_text("Not a backup.")

    for arguments, reason in [
        ([source.backup], "Pass --overwrite"),
        (["cut.dump", "--overwrite"], "Nothing was restored"),
        (["notes.txt", "--overwrite"], "not a file made by the backup command"),
        (["absent.dump"], "Cannot read absent.dump: No such file"),
    ]:
        refused = stack.manage("restore", *arguments, check=False)
        assert (refused.returncode, reason in refused.stderr) == (1, True), refused.stderr
        assert contents(stack) == before

    stack.manage("restore", source.backup, "--overwrite")
    assert contents(stack) == source.contents
    uids = "SELECT uid FROM contexts_page"
    assert not set(stack.sql(uids)) & set(source.sql(uids))


def test_a_backup_that_cannot_be_written_says_so(source):
    refused = source.manage("backup", "no folder/site.dump", check=False)
    assert "Cannot write no folder/site.dump: No such file" in refused.stderr
