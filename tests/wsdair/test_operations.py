"""Every operation, through both WSDLs."""

import base64
import io

import pyarrow.parquet
import pytest
from lxml import etree

from gds.services.wsdair.service import WsDair
from tests.results.keeping import files_of, numbers
from tests.wsdair.conftest import WSDL, our_wsdl
from tests.wsdair.dair import CSV, DAIR, DATA, fault, names, response_to, rows, rowset_of, sql, texts


@pytest.fixture(scope="module")
def site(start_module_site, make_sqlite, tmp_path_factory):
    url = f"sqlite:///{make_sqlite('create table t (n integer primary key, s text)')}"
    files = {"url": f"xml:{tmp_path_factory.mktemp('files')}"}
    return start_module_site(resources={"data": {"url": url, "write_url": url}, "fixed": {"url": url}, "files": files})


@pytest.fixture
def dair(connect, site):
    return connect(site.url)


def test_every_operation_is_declared_and_answers_by_the_schemas(dair):
    update, response = response_to(dair, "delete from t where 0"), response_to(dair, "select 1")
    rowset, first = rowset_of(dair, response), {"Position": 0}
    query = {"GenericExpression": {"_value_1": etree.fromstring("<sql>select 1</sql>")}}
    calls = {
        "GetResourceList": (None, {}),
        "Resolve": (DATA, {}),
        "GetDataResourcePropertyDocument": (DATA, {}),
        "GenericQuery": (DATA, query),
        "GetSQLPropertyDocument": (DATA, {}),
        "SQLExecute": (DATA, sql("select 1")),
        "GetSQLResponsePropertyDocument": (response, {}),
        "GetSQLResponseItem": (response, first),
        "GetSQLRowset": (response, first),
        "GetSQLUpdateCount": (update, first),
        "GetSQLReturnValue": (response, {}),
        "GetSQLCommunicationArea": (response, first),
        "GetSQLRowsetPropertyDocument": (rowset, {}),
        "GetTuples": (rowset, first),
    }
    for operation, (name, arguments) in calls.items():
        getattr(dair, operation)(name, **arguments)
    # SQLite has no procedures, so test_calls.py has its reply.
    with fault("InvalidPosition"):
        dair.GetSQLOutputParameter(response, **first)
    for name in update, response, rowset:
        dair.DestroyDataResource(name)
    declared = {it.get("name") for it in our_wsdl().iterfind(f"{WSDL}portType/{WSDL}operation")}
    assert dair.called == declared == set(WsDair.operations())


def test_databases_are_listed_resolved_and_described(dair):
    assert names(dair.GetResourceList())[:2] == [DATA, "urn:gds:fixed"]
    assert texts(dair.Resolve(DATA), "Address") == [dair.address]
    assert texts(dair.GetDataResourcePropertyDocument("urn:gds:fixed"), "Writeable")[-1] == "false"
    document = dair.GetSQLPropertyDocument(DATA)
    assert (dair.parsed.Writeable, dair.parsed.DataResourceManagement) == (True, "ExternallyManaged")
    assert [it.get("name") for it in document.iterfind("{*}SchemaDescription//{*}column")] == ["n", "s"]
    with fault("NotAuthorized", "cannot be destroyed"):
        dair.DestroyDataResource(DATA)
    for name in ("urn:gds:date", "urn:gds:files", f"{DATA}:{'0' * 32}"):
        with fault("InvalidResourceName", "There is no data resource"):
            dair.Resolve(name)


def test_parameters_have_their_types(dair):
    given = [("BIGINT", "9007199254740993"), ("DOUBLE", "0.1"), ("VARCHAR", "007"), ("VARCHAR", ""), ("NULL", "")]
    given += [("BLOB", "AP8="), ("BOOLEAN", "true"), ("CLOB", " a\r\n]]><é ")]
    found = dair.SQLExecute(DATA, **sql(f"select {', '.join(['quote(?)'] * len(given))}", *given))
    assert rows(found) == [("9007199254740993", "0.1", "'007'", "''", "NULL", "X'00FF'", "1", "' a\r\n]]><é '")]


def test_an_update_gives_its_count(dair):
    update = sql("/* ? */ with v(n) as (values (1), (2)) insert into t select n, ? from v", ("NULL", ""))
    assert texts(dair.SQLExecute(DATA, **update), "SQLUpdateCount") == ["2"]
    assert rows(dair.SQLExecute(DATA, **sql("with v as (select * from t) select * from v"))) == [
        ("1", None),
        ("2", None),
    ]
    response = response_to(dair, "delete from t")
    assert texts(dair.GetSQLUpdateCount(response, Position=0), "UpdateCount") == ["2"]
    assert texts(dair.GetSQLResponseItem(response, Position=0), "SQLUpdateCount") == ["2"]
    assert texts(dair.GetSQLResponsePropertyDocument(response), "Name") == ["UpdateCount"]
    for operation in (dair.GetSQLRowset, dair.GetSQLRowsetFactory, dair.GetSQLOutputParameter):
        with fault("InvalidPosition"):
            operation(response, Position=0)
    dair.DestroyDataResource(response)


def test_a_generic_query_is_sql_in_any_element(dair):
    def asked(text):
        return {"GenericExpression": {"_value_1": etree.fromstring(f"<sql>{text}</sql>")}}

    assert rows(dair.GenericQuery(DATA, **asked("select 5"))) == [("5",)]
    with fault("InvalidExpression", "not a query"):
        dair.GenericQuery(DATA, **asked("delete from t"))


def test_other_formats_are_text(dair):
    def data(text, uri):
        return texts(dair.SQLExecute(DATA, DatasetFormatURI=uri, **sql(text)), "DatasetData")[0]

    assert data("select ']]>' || char(13) a, null b, '' c", CSV) == 'a,b,c\n"]]>\r",,""\n'
    table = pyarrow.parquet.read_table(io.BytesIO(base64.b64decode(data("select 7 a", "urn:gds:format:parquet"))))
    assert table.to_pydict() == {"a": [7]}
    with fault("InvalidDatasetFormat", "U.0001.*Ask for WebRowSet"):
        data("select char(1)", CSV)
    assert dair.SQLExecute(DATA, **sql("select char(1)")).find(".//{*}columnValue").get("base64") == "AQ=="


def test_a_rowset_is_paged_and_outlives_its_response(dair, site):
    response = response_to(dair, numbers(25))
    assert len(rows(dair.GetSQLRowset(response, Position=0))) == 25
    assert len(rows(dair.GetSQLResponseItem(response, Position=0, Count=1))) == 25
    assert texts(dair.GetSQLResponsePropertyDocument(response), "NumberOfSQLRowsets") == ["1"]
    assert len(dair.GetSQLReturnValue(response)) == len(dair.GetSQLCommunicationArea(response, Position=0)) == 0
    wish = {"PortTypeQName": etree.QName(DAIR, "SQLRowsetPT"), "ConfigurationDocument": {"Writeable": False}}
    (rowset,) = names(dair.GetSQLRowsetFactory(response, Position=0, **wish))
    assert {response, rowset} <= set(names(dair.GetResourceList()))
    dair.DestroyDataResource(response)
    with fault("InvalidResourceName", "was destroyed"):
        dair.GetSQLRowset(response, Position=0)

    document = dair.GetSQLRowsetPropertyDocument(rowset)
    assert (dair.parsed.NoOfRows, texts(document, "column-name"), names(document)) == (25, ["i"], [rowset, response])
    pages = [rows(dair.GetTuples(rowset, Position=start, Count=10)) for start in (0, 10, 20, 25)]
    assert [int(it) for page in pages for (it,) in page] == list(range(25))
    assert texts(dair.GetTuples(rowset, DatasetFormatURI=CSV, Position=23), "DatasetData") == ["i\n23\n24\n"]
    with fault("InvalidPosition", "past the 25 row"):
        dair.GetTuples(rowset, Position=26)
    with fault("InvalidCount"):
        dair.GetTuples(rowset, Position=0, Count=-1)
    with fault("InvalidResourceName", "takes no SQL"):
        dair.SQLExecute(rowset, **sql("select 1"))
    dair.DestroyDataResource(rowset)
    assert not files_of(site)


def test_a_result_with_no_rows_has_its_columns(dair):
    rowset = rowset_of(dair, response := response_to(dair, "select * from t where 0"))
    assert (rows(page := dair.GetTuples(rowset, Position=0)), texts(page, "column-name")) == ([], ["n", "s"])
    for name in (rowset, response):
        dair.DestroyDataResource(name)


def test_a_wrong_request_gets_the_standards_fault_with_our_message(dair, site):
    for operation in (dair.SQLExecute, dair.SQLExecuteFactory):
        for arguments, name, message in [
            (sql("select * from missing"), "InvalidExpression", "no such table"),
            (sql("select 1; select 2"), "InvalidExpression", "second statement"),
            (sql("select 1", Language="http://www.w3.org/TR/xpath"), "InvalidLanguage", "not SQL"),
            (sql("select ?"), "InvalidSQLExpressionParameter", "takes 1 parameter"),
            (sql("select ?", ("INTEGER", "x")), "InvalidSQLExpressionParameter", "not valid as INTEGER"),
            (sql("select ?", ("INTEGER", "1", "OUT")), "InvalidSQLExpressionParameter", "only a call"),
        ]:
            with fault(name, message):
                operation(DATA, **arguments)
    with fault("NotAuthorized"):
        dair.SQLExecute("urn:gds:fixed", **sql("delete from t"))
    with fault("InvalidDatasetFormat", CSV):
        dair.SQLExecute(DATA, DatasetFormatURI="urn:other", **sql("select 1"))
    with fault("InvalidPortTypeQName"):
        dair.SQLExecuteFactory(DATA, PortTypeQName=etree.QName(DAIR, "SQLAccessPT"), **sql("select 1"))
    with fault("InvalidConfigurationDocument", "Writeable"):
        dair.SQLExecuteFactory(DATA, ConfigurationDocument={"Writeable": True}, **sql("select 1"))
    assert not site.site.container.deployed["/ogsa/services/ogsadai/data"].instances
