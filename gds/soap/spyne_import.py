"""Makes spyne 2.14 importable on Python 3.12 and later, and fit for a server. Import this before spyne."""

import collections.abc
import http.cookies
import logging
import math
import sys
import urllib.parse
import warnings

# Its copy of six finds these through an import hook that Python 3.12 removed.
_MOVED = {"collections_abc": collections.abc, "http_cookies": http.cookies, "urllib.parse": urllib.parse}
for _alias, _module in _MOVED.items():
    sys.modules.setdefault(f"spyne.util.six.moves.{_alias}", _module)

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    import spyne
    import spyne.const
    import spyne.protocol.soap
    import spyne.server

# On 3.11 that hook would warn at every later import that fails.
sys.meta_path[:] = [finder for finder in sys.meta_path if type(finder).__module__ != "spyne.util.six"]
# Otherwise it runs a full garbage collection every second.
spyne.const.MIN_GC_INTERVAL = math.inf
# It logs a traceback for every fault. Ours are the caller's to read, and unforeseen ones are logged by us.
logging.getLogger("spyne").setLevel(logging.CRITICAL)

Application, Service, rpc = spyne.Application, spyne.Service, spyne.rpc
Fault, MethodContext = spyne.Fault, spyne.MethodContext
ServerBase, Soap11 = spyne.server.ServerBase, spyne.protocol.soap.Soap11
