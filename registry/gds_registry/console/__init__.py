"""The web console: pages made on the server, by a client of the site's own services."""
