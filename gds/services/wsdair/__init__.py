"""WS-DAIR, the standard that followed OGSA-DAI, as a layer over sessions and kept results."""
