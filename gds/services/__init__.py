"""The site's services, one folder for each feature."""
