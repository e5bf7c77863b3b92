"""The calls into the driver's own libpq for which psycopg2 has no good equivalent."""

import ctypes

import psycopg2._psycopg

libpq = ctypes.CDLL(psycopg2._psycopg.__file__)

# psycopg2's own cancel() holds the interpreter's lock while it waits for the server, so one stalled database
# would freeze the site. This is the same call, without the lock.
libpq.PQgetCancel.argtypes, libpq.PQgetCancel.restype = [ctypes.c_void_p], ctypes.c_void_p
libpq.PQfreeCancel.argtypes, libpq.PQfreeCancel.restype = [ctypes.c_void_p], None
libpq.PQcancel.argtypes = [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int]

# A cursor's description has only a part of a type's modifier, and none of an interval's or a timestamp's.
libpq.PQfmod.argtypes = [ctypes.c_void_p, ctypes.c_int]

# psycopg2 cannot send a statement without waiting for it. libpq discards the results before the next one.
libpq.PQsendQuery.argtypes = [ctypes.c_void_p, ctypes.c_char_p]
