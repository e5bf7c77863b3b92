"""Grid Movement and Replication: copies of tables and files that are kept fresh."""
