"""A file from which a zip archive is taken as it is written."""

import io


class WriteBuffer(io.BytesIO):
    """A buffer that cannot seek, so zipfile puts each entry's sizes after its content.

    After a failure zipfile still writes its directory, but that is never taken.
    """

    def tell(self) -> int:
        raise io.UnsupportedOperation

    def take(self) -> bytes:
        taken = self.getvalue()
        self.truncate(self.seek(0))
        return taken
