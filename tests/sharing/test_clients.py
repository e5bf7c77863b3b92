"""Links made by the command, and read by real curl, pandas, R and LibreOffice."""

import subprocess
import tomllib
from types import SimpleNamespace

import pytest

import gds
from gds.soap import addresses
from tests import calls
from tests.manual import SITE, Reader, blocks, fenced
from tests.servers.certificates import certificates
from tests.servers.programs import free_port, program
from tests.servers.spark import spark_python
from tests.sharing.conftest import get
from tests.state.sites import example_nginx

PAGE = "docs/using/sharing.md"
# What Sheet > External Links does, and WEBSERVICE. Converting a file would update neither.
MACRO = """Sub Main
  Dim opening(0) As New com.sun.star.beans.PropertyValue
  opening(0).Name = "Hidden" : opening(0).Value = True
  book = StarDesktop.loadComponentFromURL("private:factory/scalc", "_blank", 0, opening())
  sheet = book.Sheets.getByIndex(0)
  corner = sheet.getCellByPosition(0, 1).CellAddress
  book.AreaLinks.insertAtPosition(corner, "{rows}", "CSV_all", "{csv}", "44,34,76,1,3/2")
  book.AreaLinks.getByIndex(0).refresh()
  sheet.getCellByPosition(0, 0).Formula = "=FILTERXML(WEBSERVICE(""{count}""); ""//*[local-name()='columnValue']"")"
  Dim saving(1) As New com.sun.star.beans.PropertyValue
  saving(0).Name = "FilterName" : saving(0).Value = "{csv}"
  saving(1).Name = "FilterOptions" : saving(1).Value = "44,34,76"
  book.storeToURL("{saved}", saving())
  book.close(True)
End Sub"""
PROFILE = {
    "registrymodifications.xcu": """<oor:items xmlns:oor="http://openoffice.org/2001/registry">
      <item oor:path="/org.openoffice.Setup/Office"><prop oor:name="ooSetupInstCompleted"><value>true</value></prop>
      </item></oor:items>""",
    "basic/script.xlc": """<library:libraries xmlns:library="http://openoffice.org/2000/library">
      <library:library library:name="Standard" library:link="false"/></library:libraries>""",
    "basic/Standard/script.xlb": """<library:library xmlns:library="http://openoffice.org/2000/library"
      library:name="Standard"><library:element library:name="Links"/></library:library>""",
    "basic/Standard/Links.xba": """<script:module xmlns:script="http://openoffice.org/2000/script" script:name="Links"
      script:language="StarBasic">{macro}</script:module>""",
}


def run(*command):
    return subprocess.run(command, capture_output=True, check=True, text=True, timeout=60).stdout


@pytest.mark.slow
def test_the_guide_runs(site, start_site, tmp_path):
    program("curl", "curl")
    reader, printed = Reader(tmp_path, {SITE: site.url}), []
    for language, text in fenced(PAGE):
        if language == "text":
            assert printed[-1].endswith(text)
        elif language in ("sh", "python"):
            printed.append(getattr(reader, language)(text))
    assert "first.csv" in printed[-1] and gds.shared_links(site.url) == []
    recipe = dict(fenced("docs/using/recipes.md", "A spreadsheet"))["sh"]
    assert get(reader.sh(recipe).split()[0]).text.startswith("id,name,len\n")
    made = calls.call(site.url + addresses.SHARING, *blocks(PAGE, "xml"))
    assert get(made.findtext("*/{*}address")).content.startswith(b"PK")
    start_site(server=tomllib.loads(*blocks(PAGE, "toml"))["server"])


@pytest.mark.slow
def test_pandas_and_r_read_a_link_as_it_is(sharing):
    text, typed = (sharing.share(table="ponds", format=suffix).address for suffix in ("csv", "parquet"))
    code = f"import pandas as p; print(*p.read_csv({text!r}).id, p.read_parquet({typed!r}).note[0])"
    assert run(spark_python(), "-c", code) == "1 2 3 007\n"
    assert run(program("Rscript", "r-base-core"), "-e", f"cat(read.csv({text!r})$id)") == "1 2 3"


@pytest.mark.slow
def test_a_libreoffice_sheet_refreshes_from_a_link(sharing, tmp_path):
    rows, count = sharing.share(table="ponds"), sharing.share(sql="select count(*) from ponds", format="xml")
    saved, profile = tmp_path / "saved.csv", tmp_path / "profile"
    macro = MACRO.format(
        rows=rows.address, count=count.address, saved=saved.as_uri(), csv="Text - txt - csv (StarCalc)"
    )
    for name, text in PROFILE.items():
        (file := profile / "user" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text.format(macro=macro))
    office = [program("soffice", "libreoffice-calc-nogui"), f"-env:UserInstallation={profile.as_uri()}"]
    run(*office, "--headless", "macro:///Standard.Links.Main")
    assert saved.read_text("utf-8") == "3,,\nid,name,note\n1,north,007\n2,süd 蛙,\n3,west,x\n"
    reads = [record for record in sharing.records() if record["service"] == f"/shared/{rows.id}" and record["rows"]]
    assert len(reads) > 1


@pytest.mark.slow
def test_the_example_nginx_passes_a_link_on_and_never_logs_it(start_sharing, tmp_path):
    server, port, tls = SimpleNamespace(port=free_port()), free_port(), certificates(tmp_path)
    sharing = start_sharing(server={"port": server.port, "trusted_proxies": ["127.0.0.1"]})
    address = sharing.share(table="salaries").address.replace(sharing.site.url, site := f"https://127.0.0.1:{port}")
    with example_nginx(tmp_path, port, (server, server), tls):
        assert get(address, verify=tls.ca).text == "secret\nhush\n"
        sharing.site.stop()
        assert [get(each, verify=tls.ca).status_code for each in (address, f"{site}/health")] == [502, 502]
    assert "/health" in (log := (tmp_path / "log").read_text()) and "gds_" not in log
