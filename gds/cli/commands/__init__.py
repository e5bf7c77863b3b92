"""The commands and their arguments, by audience. Each imports what it needs when it runs, so that `--help` is quick."""
