"""The file activities do the same on a folder of files, a folder of XML and BaseX."""

import json
import random
import secrets
import shutil
from datetime import UTC, datetime

import pytest

import gds
from gds import errors
from gds.core.cancellation import Cancellation
from gds.errors import Subcode
from tests.resources.test_folder import opened
from tests.trees import on_disk

A, B = b"<a>first</a>", b"<b>other</b>"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("root")


@pytest.fixture(scope="module", params=["files", "xml", "basex"])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def site(request, kind, start_module_site, root):
    if kind == "basex":
        return start_module_site(resources={"data": request.getfixturevalue("basex").create_database()[1]})
    return start_module_site(resources={"data": dict.fromkeys(("url", "write_url"), f"{kind}:{root}")})


@pytest.fixture
def session(site):
    with gds.connect(site.factory) as session:
        do(session, lambda d: [d.write_file("d/a.xml", A), d.write_file("d/e/b.xml", B), d.make_directory("d/empty")])
        yield session
        for row in rows(session, lambda d: d.list_directory(format="jsonl")):
            do(session, lambda d, path=row["path"]: d.remove_file(path.encode(), recursive=True))


def do(session, build):
    output = build(document := gds.Document())
    return session.perform(document).get(getattr(output, "name", None))


def rows(session, build):
    return list(map(json.loads, do(session, build).splitlines()))


def tag_of(session, path):
    return rows(session, lambda d: d.stat_file(path, format="jsonl"))[0]["tag"]


def contents(session):
    return {
        row["path"]: do(session, lambda d, row=row: d.read_file(row["path"])) if row["kind"] == "file" else None
        for row in rows(session, lambda d: d.list_directory(recursive=True, format="jsonl"))
    }


def tree(top):
    return {top: None, f"{top}/a.xml": A, f"{top}/e": None, f"{top}/e/b.xml": B, f"{top}/empty": None}


def test_stat_has_a_row_for_each_path_that_exists_and_agrees_with_a_listing(session):
    found = rows(session, lambda d: d.stat_file("", "none", "d/a.xml", "d/a.xml/below", "d/e", format="jsonl"))
    assert [(row["path"], row["kind"], row["bytes"]) for row in found] == [
        ("", "directory", None),
        ("d/a.xml", "file", len(A)),
        ("d/e", "directory", None),
    ]
    assert rows(session, lambda d: d.list_directory("d", tags=True, format="jsonl"))[:2] == found[1:]


def test_a_range_is_read_and_a_file_changed_only_while_its_tag_holds(session):
    tag = tag_of(session, "d/a.xml")
    for offset, length in [(0, 3), (3, None), (3, 999), (len(A), None), (2, 0)]:
        asked = {"offset": offset, "length": length, "if_match": tag}
        assert do(session, lambda d, asked=asked: d.read_file("d/a.xml", **asked)) == A[offset:][:length]
    with pytest.raises(errors.BadInput, match="past its end"):
        do(session, lambda d: d.read_file("d/a.xml", offset=len(A) + 1))
    do(session, lambda d: d.write_file("d/a.xml", B, if_match=tag))
    for build in (
        lambda d: d.read_file("d/a.xml", offset=3, if_match=tag),
        lambda d: d.write_file("d/a.xml", A, if_match=tag),
        lambda d: d.write_file("d/new.xml", A, if_match=tag),
        lambda d: d.move_file("d/a.xml", "b.xml", if_match=tag),
        lambda d: d.remove_file("d/a.xml", if_match=tag),
    ):
        with pytest.raises(errors.PreconditionFailed):
            do(session, build)
    assert contents(session) == tree("d") | {"d/a.xml": B}


@pytest.mark.parametrize("verb", ["write", "move", "remove"])
def test_a_commit_fails_if_another_has_changed_the_file_that_it_relied_on(site, session, verb):
    tag = tag_of(session, "d/a.xml")
    build = {
        "write": lambda d: d.write_file("d/a.xml", b"<lost/>", if_match=tag),
        "move": lambda d: d.move_file("d", "moved"),
        "remove": lambda d: d.remove_file("d/a.xml", if_match=tag),
    }[verb]
    with gds.connect(site.factory) as other, pytest.raises(errors.TransactionError) as raised, session.transaction():
        do(session, build)
        do(other, lambda d: d.write_file("d/a.xml", B, replace=True))
    assert raised.value.subcode == Subcode.CHANGED
    assert contents(session) == tree("d") | {"d/a.xml": B}


def test_directories_are_copied_moved_replaced_and_removed_whole(session):
    do(session, lambda d: [d.copy_file("d", "x/c"), d.write_file("x/c/more.xml", A), d.copy_file("x/c", "y")])
    assert contents(session) == tree("d") | tree("x/c") | tree("y") | {"x": None, "x/c/more.xml": A, "y/more.xml": A}
    assert do(session, lambda d: [d.move_file("d", "y", replace=True), d.read_file("y/e/b.xml")][1]) == B
    do(session, lambda d: d.remove_file("x", recursive=True))
    assert contents(session) == tree("y")


def test_a_refusal_has_its_subcode_and_undoes_the_request(session):
    for build, subcode in [
        (lambda d: d.make_directory("d/e"), Subcode.EXISTS),
        (lambda d: d.move_file("d/a.xml", "d/e/b.xml"), Subcode.EXISTS),
        (lambda d: d.remove_file("d"), Subcode.NOT_EMPTY),
        (lambda d: d.write_file("no/a.xml", A, needs_parent=True), Subcode.NO_PARENT),
        (lambda d: d.make_directory("d/a.xml/b/c"), Subcode.NO_PARENT),
        (lambda d: d.read_file("d"), Subcode.WRONG_KIND),
        (lambda d: d.copy_file("d", "d/e/d"), None),
        (lambda d: d.move_file("d/e", "d", replace=True), None),
    ]:
        with pytest.raises((errors.BadInput, errors.NotFound)) as raised:
            do(session, lambda d, build=build: [d.copy_file("d", "first"), build(d)])
        assert raised.value.subcode == subcode
    assert contents(session) == tree("d")


def test_an_xml_resource_takes_only_documents(session, kind):
    for build in (lambda d: d.write_file("bad.xml", "<a>"), lambda d: d.move_file("d/a.xml", "a.txt")):
        if kind == "files":
            do(session, build)
        else:
            with pytest.raises(errors.BadInput):
                do(session, build)


def test_a_folder_renames_what_it_moves_and_keeps_times_and_modes(session, kind, root):
    if kind == "basex":
        return
    (root / "d/a.xml").chmod(0o600)
    (root / "d/e").chmod(0o700)
    before, time = (root / "d/a.xml").stat(), datetime(2001, 2, 3, 4, 5, 6, 789012, UTC)
    do(session, lambda d: [d.copy_file("d", "c"), d.move_file("d", "m"), d.write_file("t.xml", A, modified=time)])
    assert (root / "m/a.xml").stat().st_ino == before.st_ino
    assert [(root / path).stat().st_mode & 0o777 for path in ("c/a.xml", "c/e", "m/e")] == [0o600, 0o700, 0o700]
    do(session, lambda d: [d.move_file("m", "n"), d.copy_file("n", "o"), d.move_file("o", "p")])
    assert [(root / path).stat().st_mode & 0o777 for path in ("p/a.xml", "p/e")] == [0o600, 0o700]
    assert (root / "t.xml").stat().st_mtime == time.timestamp()


def test_any_series_of_changes_in_one_transaction_does_what_the_file_system_does(tmp_path):
    chance, going = random.Random(16), Cancellation()
    (root := tmp_path / "root").mkdir()
    (model := tmp_path / "model").mkdir()
    folder = opened(root)
    for _ in range(40):
        draft = folder.begin(going)
        for _ in range(25):
            path, to = (tuple(chance.choices("abc", k=chance.randint(1, 2))) for _ in range(2))
            verb = chance.choice(["write", "write", "make", "make", "remove", "move", "move", "copy"])
            source, target = model.joinpath(*path), model.joinpath(*to)
            entry = draft.find(path, going)
            assert bool(entry) == source.exists()
            if verb == "write" and source.parent.is_dir() and not source.is_dir():
                source.write_bytes(data := secrets.token_bytes(4))
                draft.write(path, [data], True, going)
            elif verb == "make" and source.parent.is_dir() and not entry:
                source.mkdir()
                draft.make_folder(path, going)
            elif verb == "remove" and entry:
                discard(source)
                draft.remove(entry, going)
            elif verb in ("move", "copy") and entry and target.parent.is_dir() and path[: len(to)] != to[: len(path)]:
                discard(target)
                (shutil.move if verb == "move" else shutil.copytree if entry.is_folder else shutil.copy)(source, target)
                getattr(draft, verb)(entry, to, True, going)
        draft.commit(going)
        assert on_disk(root) == on_disk(model)


def discard(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
