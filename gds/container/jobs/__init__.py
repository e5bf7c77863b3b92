"""Work that goes on without its caller: stored, scheduled, retried, and run by one server at a time.

To add a kind of job:

1. Declare its rules in wsdl/jobs.xsd, as `NounType`.
2. Subclass `job.Job`. Set `noun`, and write `validate` and `work`.
3. Subclass `service.JobService`. List the class in `kinds`, and call `create_job` from an operation.
4. Deploy that service from a `gds.services` entry point, with `site.jobs` as its context.

`gds.services.replication.service` is a short example. The `scheduler` finds a job due, its `state_machine` has it
`work` on an `attempt`, and the outcome is written to its `state`.
"""
