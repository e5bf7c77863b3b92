"""Which fragments a scan needs, which replica is asked, and what is done if it fails."""
