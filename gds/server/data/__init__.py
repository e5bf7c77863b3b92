"""The addresses under `/data/`, which give queries, tables and files to any HTTP client, with no session."""
