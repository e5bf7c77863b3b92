"""What the tests of WS-DAIR share."""

import pytest
import zeep

from tests import calls

DAI = "http://www.ggf.org/namespaces/2005/12/WS-DAI"
DAIR = f"{DAI}R"
PATH = "/ogsa/services/wsdair"
DATA = "urn:gds:data"
CSV = "urn:gds:format:csv"


def sql(text, *parameters, **more):
    """Each parameter is a type, a value, and perhaps a mode."""
    given = [dict(zip(("Type", "Value", "Mode"), (*it, "IN"), strict=False)) for it in parameters]
    return {"SQLExpression": {"Expression": text, "SQLParameter": given, **more}}


def rows(reply):
    def value(cell):
        return None if cell.find("{*}null") is not None else cell.text or ""

    assert reply.find(".//{*}DatasetData/{http://java.sun.com/xml/ns/jdbc}webRowSet") is not None
    return [tuple(map(value, row)) for row in reply.iter("{*}currentRow")]


def texts(reply, name):
    return [it.text for it in reply.iter(f"{{*}}{name}")]


def names(reply):
    return texts(reply, "DataResourceAbstractName")


def response_to(stub, *statement):
    return names(stub.SQLExecuteFactory(DATA, **sql(*statement)))[0]


def rowset_of(stub, response):
    return names(stub.GetSQLRowsetFactory(response, Position=0))[0]


def fault(name, message=""):
    return pytest.raises(zeep.exceptions.Fault, match=f"(?s)^{name}Fault: .*{message}")


def message(operation, text):
    """A request as a document, for a caller that must not wait for the whole reply."""
    expression = f"<SQLExpression><Expression>{calls.text(text)}</Expression></SQLExpression>"
    name = f'<DataResourceAbstractName xmlns="{DAI}">{DATA}</DataResourceAbstractName>'
    return calls.envelope(f'<{operation}Request xmlns="{DAIR}">{name}{expression}</{operation}Request>').encode()
