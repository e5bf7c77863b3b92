"""A web service that scores a protein's sequence against one probe. Usage: python blast.py PORT"""

import sys
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIServer, make_server

import gds.soap.spyne_import  # noqa: F401 - spyne 2.14 needs it on Python 3.12 and later

# isort: split
from spyne import Application, Integer, Service, Unicode, rpc
from spyne.protocol.soap import Soap11
from spyne.server.wsgi import WsgiApplication

PROBE = "MKWVTFLGDAHCRPEYNQIS"
MATCH, MISMATCH, GAP = 2, -1, -2


def smith_waterman(sequence: str, probe: str) -> int:
    """The score of the best local alignment."""
    best, above = 0, [0] * (len(probe) + 1)
    for residue in sequence:
        row = [0]
        for index, other in enumerate(probe):
            paired = above[index] + (MATCH if residue == other else MISMATCH)
            row.append(max(0, paired, above[index + 1] + GAP, row[index] + GAP))
        best, above = max(best, *row), row
    return best


class Alignment(Service):
    @rpc(Unicode, _returns=Integer)
    def Blast(context, sequence: str) -> int:
        return smith_waterman(sequence, PROBE)


class Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True
    request_queue_size = 64


if __name__ == "__main__":
    application = Application([Alignment], "urn:example:alignment", in_protocol=Soap11(), out_protocol=Soap11())
    with make_server("127.0.0.1", int(sys.argv[1]), WsgiApplication(application), Server) as server:
        print(f"WSDL      http://127.0.0.1:{server.server_port}/blast?wsdl", flush=True)
        server.serve_forever()
