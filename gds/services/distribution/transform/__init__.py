"""What a consumption does to a delivery: its filter, its transformation and its stylesheet."""
