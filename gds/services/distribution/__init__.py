"""Grid Data Distribution: publications, subscriptions, propagations and consumptions."""
