"""The wire, for both ends of a call: envelopes, faults, addresses and proxies for services."""
