"""FTP and GridFTP, with the Grid Security Infrastructure."""
