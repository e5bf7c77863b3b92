"""One kind of page a file. `show` answers a GET, and `act` a POST."""
