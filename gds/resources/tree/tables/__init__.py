"""SQL over the data files of a resource. `database.FileTables` answers it for any `source.DataFiles`."""
