"""Fetches a scan's rows: which fragments it needs, which replica is asked, and what is done if that fails."""
