"""WebDAV at the addresses of files, on WsgiDAV. Only `route` and `state_tables` load without the extra `webdav`."""
