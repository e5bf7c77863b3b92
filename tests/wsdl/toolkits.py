"""The five stub generators, and what each needs on this machine."""

import subprocess
from pathlib import Path

from tests.servers.programs import lacking, program

EXAMPLES = Path(__file__).parents[2] / "examples"
NAMES = ("zeep", "suds", "axis", "gsoap", "node")


def require(name):
    if name == "axis":
        program("make", "make")
        program("javac", "default-jdk-headless")
        for jar, package in ("axis", "libaxis-java"), ("javax.mail", "libmail-java"):
            if not Path(f"/usr/share/java/{jar}.jar").exists():
                lacking(f"the package {package}")
    elif name == "gsoap":
        for needed, package in ("make", "make"), ("wsdl2h", "gsoap"), ("g++", "g++"), ("pkg-config", "pkgconf"):
            program(needed, package)
        if subprocess.run(["pkg-config", "--exists", "gsoapssl++", "openssl", "zlib"]).returncode:
            lacking("the packages libgsoap-dev, libssl-dev and zlib1g-dev")
    elif name == "node":
        program("node", "nodejs")
        if not (EXAMPLES / "node/node_modules/soap").exists():
            lacking("the npm package soap: npm install --prefix examples/node")
