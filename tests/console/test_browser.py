"""The console in headless Chromium. Any error in its log, and any request to another place, fails a test."""

import json
from contextlib import suppress

import pytest
from selenium.common import WebDriverException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By

import gds
from tests.console.browsing import ENDLESS, Visitor, document, page_of, statement
from tests.console.chromium import chromium, resize
from tests.console.conftest import MARKUP
from tests.servers.process import gds_serve
from tests.servers.programs import eventually

pytestmark = pytest.mark.slow


class Browser:
    def __init__(self, driver, folder):
        self.driver, self.folder = driver, folder

    def ask(self, expression, *arguments):
        return self.driver.execute_script(f"return {expression}", *arguments)

    def shows(self, text):
        return eventually(lambda: text in self.ask("document.body?.innerText ?? ''"))

    def type(self, *keys, holding=None):
        chain = ActionChains(self.driver, duration=0)
        (chain.key_down(holding).send_keys(*keys).key_up(holding) if holding else chain.send_keys(*keys)).perform()

    def tab_to(self, name):
        """By its text, or the name of its field."""
        for _ in range(60):
            if self.ask("(it => [it.name, it.innerText].includes(arguments[0]))(document.activeElement)", name):
                return
            self.type(Keys.TAB)
        pytest.fail(f"The keyboard does not reach {name}.")

    def leave(self, *keys, holding=None):
        """Press keys that lead to another page."""
        self.ask("window.isOld = true")
        self.type(*keys, holding=holding)
        eventually(self._has_arrived)

    def _has_arrived(self):
        # A script fails if its page goes meanwhile.
        with suppress(WebDriverException):
            return self.ask("!window.isOld && document.readyState == 'complete'")

    def choose(self, name):
        self.tab_to(name)
        self.leave(Keys.ENTER)

    def fill(self, name, text):
        self.tab_to(name)
        self.type("a", holding=Keys.CONTROL)
        self.type(text)

    def sign_in(self, site, token):
        self.driver.get(f"{site.url}/console/sign-in")
        self.fill("token", token)
        self.leave(Keys.ENTER)


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with chromium(folder := tmp_path_factory.mktemp("chromium")) as driver:
        yield Browser(driver, folder)


@pytest.fixture
def browser(started, grid, tokens):
    """Signed in, on the first page."""
    driver = started.driver
    driver.get("about:blank")
    driver.get_log("performance")
    started.sign_in(grid, tokens["alice"])
    yield started
    assert [it for it in driver.get_log("browser") if it["level"] in ("WARNING", "SEVERE")] == []
    events = (json.loads(it["message"])["message"] for it in driver.get_log("performance"))
    asked = [it["params"]["request"]["url"] for it in events if it["method"] == "Network.requestWillBeSent"]
    assert asked
    assert [it for it in asked if not it.startswith((f"{grid.url}/", "data:", "chrome:")) or "gds_" in it] == []


def test_the_main_job_by_keyboard(browser):
    assert browser.ask("document.cookie") == ""
    browser.fill("q", "motif")
    browser.leave(Keys.ENTER)
    for name in ("frogGenome", "chromFrag", "Query this table"):
        browser.choose(name)
    browser.fill("sql", "select id from chromFrag where id <= ?")
    browser.fill("parameters", "150")
    browser.leave(Keys.ENTER, holding=Keys.CONTROL)
    browser.shows("showing 1 to 100")
    browser.choose("Next")
    browser.shows("showing 101 to 150")
    browser.tab_to("csv")
    browser.type(Keys.ENTER)
    saved = browser.folder / "frogGenome.csv"
    eventually(lambda: saved.exists() and saved.read_text().split() == ["id", *map(str, range(1, 151))])


def test_a_pipeline_counts_without_a_reload_and_is_cancelled(browser, grid):
    browser.driver.get(f"{grid.url}{page_of('frogGenome')}?view=perform")
    slow = ENDLESS.format("i, (select count(*) from chromosome where len > i), hex(zeroblob(200))")
    browser.ask("document.getElementById('document').value = arguments[0]", document(statement(slow)))
    browser.choose("Run")
    browser.tab_to("Cancel")
    browser.ask("window.isSame = true")
    count = "document.querySelector('svg .count').textContent"
    first = browser.ask(count)
    eventually(lambda: browser.ask(count) != first)
    assert browser.ask("window.isSame && document.activeElement.id") == "cancel"
    browser.leave(Keys.ENTER)
    browser.shows("The request was terminated.")


def test_no_page_overflows_a_phone_or_runs_markup(browser, grid, tokens, visitor):
    job = gds.Jobs(grid.url, token=tokens["alice"]).replicate("private", "copy", "frogs", name=MARKUP)
    alice = visitor("alice")
    result = alice.query("frogGenome", f"select *, printf('%.999c', 'x') {'y' * 200} from chromFrag")
    pages = [result.url, f"{result.url}?row=1", alice.get(page_of("private"), table=MARKUP).url]
    pages += [alice.perform("frogGenome", document(statement("select * from about", "webRowSetStream"))).url]
    pages += [grid.url + it for it in ("/", page_of("private"), page_of("fixed"), "/console/sessions", "/console/jobs")]
    pages += [f"{result.url}?view=chart{it}" for it in ("", "&kind=bars&x=3&y0=on", "&kind=line&y0=on")]
    pages += [grid.url + page_of(it) for it in ("files", "papers")]
    pages += [job.id.replace("/ogsa/", "/console/ogsa/", 1)]
    pages += [f"{grid.url}/console/jobs/new-{it}?source=private" for it in ("replication", "subscription")]
    for_owners = [f"{grid.url}/console/{it}" for it in ("audit", "audit?id=1", "usage")]
    resize(browser.driver, 360, 740)
    try:
        for url in pages + for_owners:
            if url == for_owners[0]:
                browser.sign_in(grid, tokens["olive"])
            browser.driver.get(url)
            assert browser.ask("document.documentElement.scrollWidth") <= 360, url
            assert len(browser.driver.find_elements(By.CSS_SELECTOR, "script, img")) == 2
    finally:
        resize(browser.driver, 1280, 860)


def test_back_shows_nothing_once_the_token_is_revoked(started, grid):
    started.sign_in(grid, grid.token_for("carol"))
    started.driver.get(f"{grid.url}{page_of('private')}?table=frogs")
    started.shows("Ada")
    started.choose("Sessions")
    grid.site.container.access.users.revoke("carol")
    started.driver.back()
    eventually(lambda: started.ask("!!document.querySelector('[name=token]')"))
    assert "Ada" not in started.ask("document.body.innerText")
    started.driver.get_log("browser")


def run_endless(browser, site):
    browser.driver.get(f"{site}{page_of('frogGenome')}?view=sql")
    slow = "i, (select count(*) from chromFrag a, chromosome b where a.len > i + b.id) n"
    browser.ask("document.getElementById('sql').value = arguments[0]", ENDLESS.format(slow))
    browser.choose("Run")
    browser.shows("so far")


def test_a_slow_click_on_a_live_page_is_not_lost(browser, grid):
    browser.driver.get(f"{grid.url}{page_of('frogGenome')}?view=perform")
    slow = ENDLESS.format("i, (select count(*) from chromosome where len > i), hex(zeroblob(200))")
    browser.ask("document.getElementById('document').value = arguments[0]", document(statement(slow)))
    browser.choose("Run")
    button, count = browser.driver.find_element(By.ID, "cancel"), "document.querySelector('svg .count').textContent"
    first = browser.ask(count)
    eventually(lambda: browser.ask(count) != first)
    # Longer than the time between two updates.
    ActionChains(browser.driver, duration=0).click_and_hold(button).pause(1.5).release().perform()
    browser.shows("The request was terminated.")


def test_a_live_page_ends_up_as_it_would_be_loaded(started, start_site, postgres):
    browser, site = started, start_site(postgres.url(postgres.create_database()))
    browser.driver.get(f"{site.url}{page_of('data')}?view=sql")
    browser.fill("sql", "select generate_series(1, 150) from pg_sleep(2)")
    browser.choose("Run")
    browser.shows("showing 1 to 100")
    shown = "[...document.querySelectorAll('main *')].map(it => [it.tagName, it.className, it.innerText])"
    followed = browser.ask(shown)
    browser.driver.refresh()
    assert followed == browser.ask(shown)
    browser.driver.get("about:blank")


def test_a_query_runs_after_back_and_with_a_double_click(browser, grid):
    browser.driver.get(f"{grid.url}{page_of('frogGenome')}?view=sql&sql=select+1")
    browser.choose("Run")
    browser.choose("Run")
    browser.driver.back()
    browser.fill("sql", "select 6 * 7 as answer")
    ActionChains(browser.driver, duration=0).double_click(
        browser.driver.find_element(By.CLASS_NAME, "primary")
    ).perform()
    eventually(lambda: browser.ask("document.querySelector('.data tbody td')?.innerText") == "42")
    assert browser.ask("sql.value") == "select 6 * 7 as answer"
    browser.driver.get_log("browser")


def test_a_replication_is_made_by_keyboard_and_once_by_a_double_click(browser, grid, tokens):
    earlier = len((jobs := gds.Jobs(grid.url, token=tokens["alice"])).states())
    for name in ("Jobs", "New replication", "frogGenome"):
        browser.choose(name)
    browser.tab_to("All or none")
    browser.type(Keys.ENTER)
    browser.shows("--table chromFrag --table chromosome")
    browser.type(Keys.ENTER)
    browser.tab_to("table:chromosome")
    browser.type(Keys.SPACE)
    browser.tab_to("target")
    browser.type("c")
    assert not browser.ask("cron.checkVisibility()")
    browser.tab_to("when")
    browser.type(Keys.DOWN, Keys.DOWN)
    browser.fill("cron", "weekly")
    browser.shows("frogGenome copy --table chromosome --mode replace --cron weekly --time-zone UTC")
    browser.leave(Keys.ENTER)
    browser.shows("is no cron expression")
    assert browser.ask("document.activeElement.id") == "cron"
    browser.fill("cron", "@weekly")
    create = browser.driver.find_element(By.CLASS_NAME, "primary")
    ActionChains(browser.driver, duration=0).double_click(create).perform()
    browser.shows("chromosome from frogGenome to copy")
    (made,) = jobs.states()[earlier:]
    jobs.find(made.id).drop()
    assert [
        "status of 400" in it["message"] for it in browser.driver.get_log("browser") if it["level"] == "SEVERE"
    ] == [True]
    browser.driver.get("about:blank")


def test_destroying_asks_first(browser, grid):
    browser.driver.get(f"{grid.url}{page_of('frogGenome')}?view=sql&sql=select+41")
    browser.choose("Run")
    browser.choose("Sessions")
    for answer in ("Keep it", "Destroy"):
        assert "Its rows are deleted" not in browser.ask("document.body.innerText")
        browser.driver.find_element(By.XPATH, "//tr[contains(., 'select 41')]//button[.='Destroy…']").click()
        browser.shows("Its rows are deleted")
        browser.tab_to(answer)
        (browser.leave if answer == "Destroy" else browser.type)(Keys.ENTER)
        assert ("select 41" in browser.ask("document.body.innerText")) == (answer == "Keep it")


def test_a_live_page_keeps_its_editor_when_the_result_ends_and_says_when_the_server_dies(started, tmp_path):
    with gds_serve("--port", 0, cwd=tmp_path) as server:
        site = server.site.rstrip("/")
        run_endless(started, site)
        started.fill("sql", "select 'edited'")
        Visitor(site).post(started.driver.current_url, action="destroy")
        started.shows("was destroyed")
        started.choose("Run")
        started.shows("1 row")
        run_endless(started, site)
        server.process.kill()
        started.shows("The site does not answer")
    started.driver.get("about:blank")
    started.driver.get_log("browser")


def test_an_address_is_copied_and_a_chart_is_chosen_by_keyboard(browser, grid):
    browser.driver.get(f"{grid.url}{page_of('frogGenome')}?view=sql&sql=select+name,len+from+chromosome")
    browser.choose("Run")
    browser.tab_to("Copy")
    browser.type(Keys.ENTER)
    browser.shows("Copied")
    browser.fill("parameters", Keys.DELETE)
    browser.type("v", holding=Keys.CONTROL)
    assert browser.ask("parameters.value") == f"{grid.url}/data/frogGenome.csv?sql=select+name%2Clen+from+chromosome"
    browser.choose("Chart")
    browser.shows("len by name")
    browser.tab_to("kind")
    browser.type("H")
    browser.choose("Draw")
    browser.shows("Rows by name")


def test_a_file_goes_up_and_comes_down_and_never_runs(browser, grid, tmp_path):
    (file := tmp_path / "é 50%.html").write_bytes(content := b"<script>document.title = 'ran'</script>" * 200_000)
    browser.driver.get(grid.url + page_of("files"))
    browser.driver.find_element(By.NAME, "file").send_keys(str(file))
    browser.choose("Upload")
    browser.shows("1 file uploaded")
    browser.tab_to(file.name)
    browser.type(Keys.ENTER)
    eventually(lambda: (saved := browser.folder / file.name).exists() and saved.read_bytes() == content)
    assert browser.ask("document.title").startswith("files")
    browser.driver.find_element(By.NAME, "file").send_keys(str(file))
    browser.choose("Upload")
    browser.shows("tick the box")
    (refusal,) = [it["message"] for it in browser.driver.get_log("browser") if it["level"] in ("WARNING", "SEVERE")]
    assert "400" in refusal
