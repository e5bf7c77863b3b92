"""Shares out what a site has only so much of, so that no user can starve another."""
