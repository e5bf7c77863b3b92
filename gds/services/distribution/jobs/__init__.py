"""The kinds of job: a publication feeds subscriptions, whose queues are read by propagations and consumptions."""
