"""Deliveries that wait for their readers: files in the server's folder, and rows in the state database."""
