"""Reads the manual's pages, and follows them as their reader would."""

import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

ROOT = Path(__file__).parents[1]
SITE = "http://127.0.0.1:8080"


def page(name, heading=None):
    """A page, or its part from a heading to the next."""
    text = (ROOT / name).read_text()
    return re.search(rf"(?ms)^#+ {re.escape(heading)}\n(.*?)(?=^##+ |\Z)", text)[1] if heading else text


def fenced(name, heading=None):
    """The language and the text of each block."""
    return re.findall(r"(?ms)^```(\w*)\n(.*?)^```", page(name, heading))


def blocks(name, language, heading=None):
    return [text for kind, text in fenced(name, heading) if kind == language]


def table(name, heading):
    """The rows of the first table after a heading."""
    rows = re.search(r"(?m)(^\|.*\n)+", page(name, heading))[0].splitlines()[2:]
    return [[cell.strip() for cell in row.strip("|").split(" | ")] for row in rows]


class Reader(ExitStack):
    """Someone at a terminal, whose folder and variables last from one block to the next.

    `changes` are what they type in the place of the page's text, such as a free port.
    """

    def __init__(self, folder, changes, **variables):
        super().__init__()
        self.changes, self._saved = changes, folder / ".variables"
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.variables = os.environ | {"PATH": path, "PWD": str(folder), "HOME": str(folder)} | variables

    @property
    def folder(self):
        return Path(self.variables["PWD"])

    def typed(self, text):
        for old, new in self.changes.items():
            text = text.replace(old, new)
        return text

    def sh(self, script):
        """Gives all that it prints. A last line of `gds serve` runs on until the reader leaves."""
        script, serving = re.fullmatch(r"(?ms)(.*?)(^gds serve[^\n]*\n)?", self.typed(script)).groups()
        # The shell exports none of its own variables, and `set -e` overlooks a failure before `&&`.
        names = "".join(f"export {it}\n" for it in re.findall(r"(?m)^(\w+)=", script))
        checked = script.replace(" && ", "; ")
        printed = self._run("bash", "-ec", f'{checked}\n{names}env -0 >"$0"', self._saved)
        self.variables = dict(it.split("=", 1) for it in self._saved.read_text().split("\0") if it)
        return printed + (self._serve(serving) if serving else "")

    def python(self, program):
        return self._run(sys.executable, "-c", self.typed(program))

    def toml(self, section):
        """Puts a section in the place of its namesake in site.toml."""
        file, heading = self.folder / "site.toml", re.escape(section.splitlines()[0])
        text, count = re.subn(rf"(?ms)^{heading}\n.*?(?=^\[|\Z)", lambda _: self.typed(section), file.read_text())
        assert count == 1
        file.write_text(text)
        return ""

    def follow(self, name):
        """Does what every block of a page says. A block of text is the end of what the one before it printed."""
        printed = []
        for language, text in fenced(name):
            if language == "text":
                assert printed[-1].endswith(self.typed(text)), f"The page shows:\n{text}It printed:\n{printed[-1]}"
            else:
                printed.append({"sh": self.sh, "python": self.python, "toml": self.toml}[language](text))
        return "".join(printed)

    def _start(self, *command, **options):
        return subprocess.Popen(
            command, cwd=self.folder, env=self.variables, stdout=subprocess.PIPE, text=True, **options
        )

    def _run(self, *command):
        with self._start(*command, stderr=subprocess.STDOUT) as process:
            printed = process.communicate()[0]
        assert process.returncode == 0, printed
        return printed

    def _serve(self, line):
        server = self.enter_context(self._start("bash", "-c", f"exec {line.rstrip().removesuffix('&')}"))
        # The second signal spares us the drain.
        self.callback(server.send_signal, signal.SIGINT)
        self.callback(server.terminate)
        first = server.stdout.readline()
        assert first, f"{line} did not start"
        return first
