"""The forms that create replications and subscriptions."""
