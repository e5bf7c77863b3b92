"""The console by plain HTTP, as a browser without script uses it."""

from urllib.parse import urljoin, urlsplit

import requests
from lxml import html

from tests.servers.programs import eventually

ENDLESS = "with recursive n(i) as (select 1 union all select i + 1 from n) select {} from n"


class Visitor:
    def __init__(self, url, token=None):
        self.url, self.http = url, requests.Session()
        self.http.headers["Connection"] = "close"
        self.origin = "{}://{}".format(*urlsplit(url))
        if token:
            assert self.post("/console/sign-in", action="sign_in", token=token).status == 200

    def get(self, path, headers=None, **query):
        return Shown(self, self.http.get(self.at(path), params=query, headers=headers))

    def post(self, path, headers=None, **form):
        return Shown(self, self.http.post(self.at(path), form, headers={"Origin": self.origin, **(headers or {})}))

    def at(self, path):
        return path if "://" in path else self.url + path

    def query(self, resource, sql, parameters=""):
        return self.post(page_of(resource), action="query", sql=sql, parameters=parameters).settled()

    def perform(self, resource, document):
        return self.post(page_of(resource), action="perform", document=document).settled()


class Shown:
    def __init__(self, visitor, response):
        self.visitor, self.response, self.url, self.status = visitor, response, response.url, response.status_code
        self.root = html.fromstring(response.text)
        self.text = " ".join(self.root.text_content().split())

    def texts(self, xpath):
        return [it.text_content() for it in self.root.xpath(xpath)]

    @property
    def rows(self):
        return [[it.text_content() for it in row[1:-1]] for row in self.root.xpath("//table[@class='data']/tbody/tr")]

    @property
    def problem(self):
        return " ".join(" ".join(self.texts("//*[@role='alert']")).split())

    def again(self):
        return self.visitor.get(self.url)

    def settled(self):
        if not self.root.xpath("//*[@data-live='']"):
            return self
        return eventually(lambda: not (page := self.again()).root.xpath("//*[@data-live]") and page)

    def follow(self, text):
        return self.visitor.get(urljoin(self.url, self.root.xpath("//a[normalize-space()=$text]/@href", text=text)[0]))

    def press(self, text, **fields):
        button = self.root.xpath("//button[normalize-space()=$text]", text=text)[0]
        form = next(button.iterancestors("form"))
        values = {name: value.removeprefix("\n") for name, value in form.form_values()}
        values |= fields | ({button.get("name"): button.get("value")} if button.get("name") else {})
        send = self.visitor.post if form.method == "POST" else self.visitor.get
        return send(urljoin(self.url, form.action), **values)


def cells(page, region):
    return [
        [it.text_content().strip() for it in row] for row in page.root.xpath(f"//*[@aria-label='{region}']//tbody/tr")
    ]


def page_of(resource):
    return f"/console/ogsa/services/ogsadai/{resource}"


def document(*activities):
    return "\n".join(["<gridDataServicePerform>", *activities, "</gridDataServicePerform>"])


def statement(sql, output="csvStream"):
    return f'<sqlQueryStatement name="q"><expression>{sql}</expression><{output} name="rows"/></sqlQueryStatement>'
