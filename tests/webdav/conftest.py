import subprocess
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import pytest
import requests

from tests import calls
from tests.conftest import Clock, RunningSite
from tests.servers.programs import program


@dataclass
class Share:
    """A directory of a test's own, in a folder that Alice and Bob may write and Carol may read."""

    site: RunningSite
    tokens: dict
    clock: Clock
    papers: Path
    folder: Path
    url: str

    def ask(self, method, path="", headers=None, *, user="alice", **options):
        """`path` is a name below the directory, or a whole address."""
        url = path if path.startswith("http") else f"{self.url}/{quote(path)}"
        headers = calls.bearer(self.tokens.get(user, "")) | (headers or {})
        with requests.Session() as http:
            http.trust_env = False
            return http.request(method, url, headers=headers, timeout=30, allow_redirects=False, **options)

    def status(self, *arguments, **options):
        return self.ask(*arguments, **options).status_code

    def curl(self, *arguments):
        command = [program("curl", "curl"), "-sS", "--fail", "--noproxy", "*", "-u", f":{self.tokens['alice']}"]
        return subprocess.run([*command, *arguments], capture_output=True, check=False)

    def on_disk(self):
        files = (path for path in self.folder.rglob("*") if path.is_file())
        return {path.relative_to(self.folder).as_posix(): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def _shares(start_module_site, tmp_path_factory, sample):
    roots, clock = {name: tmp_path_factory.mktemp(name) for name in ("files", "other", "papers")}, Clock()
    resources = {"frogs": sample | {"readers": ["carol"]}}
    for name, root in roots.items():
        url = f"{'xml' if name == 'papers' else 'files'}:{root}"
        resources[name] = {"url": url, "write_url": url, "writers": ["alice", "bob"], "readers": ["carol"]}
    resources["other"]["readers"] = []
    site = start_module_site(resources=resources, clock=clock)
    return site, {name: site.token_for(name) for name in ("alice", "bob", "carol")}, clock, roots


@pytest.fixture
def share(_shares):
    site, tokens, clock, roots = _shares
    (folder := roots["files"] / f"d{len([*roots['files'].iterdir()])}").mkdir()
    return Share(site, tokens, clock, roots["papers"], folder, f"{site.url}/data/files/{folder.name}")
