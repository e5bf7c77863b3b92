"""Callers' XSLT, XPath and XUpdate, run in a process that can be killed."""
