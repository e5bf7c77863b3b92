"""OGSI notification: subscriptions to service data, and the messages that their sinks get."""
