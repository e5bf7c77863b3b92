"""Where a propagation sends its deliveries: a file, a web server, a mailbox, a table or a consumption."""

from gds.services.distribution.recipients.lookup import recipient_for

__all__ = ["recipient_for"]
