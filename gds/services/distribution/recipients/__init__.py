"""Where a propagation sends its deliveries: a file, a web server, a mailbox, a table or a consumption."""
