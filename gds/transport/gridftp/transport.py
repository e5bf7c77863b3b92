"""FTP and GridFTP. A server at ftp:// may be either, and is asked which; gsiftp:// adds GSI."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from urllib.parse import urlsplit

from isal import isal_zlib

from gds.core.cancellation import Cancellation
from gds.core.settings import Remote
from gds.errors import BadSetting
from gds.transport.base import Address, Draft, Publish, check_settings
from gds.transport.gridftp.channels import ControlChannel
from gds.transport.gridftp.file_system import FtpFileSystem
from gds.transport.gridftp.gsi import Credential, GsiError
from gds.transport.renaming import Renaming


class GridFtp(Renaming):
    """The `ftp:` and `gsiftp:` transport. A delivery is verified by its size, and by a checksum if there is one."""

    def __init__(self, remote: Remote) -> None:
        super().__init__(remote)
        if urlsplit(remote.url).scheme == "gsiftp":
            self.default_port = 2811
            _check_gsi_settings(remote)
        else:
            self.default_port = 21
            check_settings(remote, takes=("login", "password"))

    def file_system(self, *, delegate: bool = True) -> FtpFileSystem:
        return FtpFileSystem(self, delegate=delegate)

    def read(self, address: Address, cancellation: Cancellation) -> Iterator[bytes]:
        path, received = self.check(address), _Tally()
        with closing(self.file_system()) as files, files.connected("read", address, cancellation) as control:
            stored = control.size_of(path)
            yield from received.count(files.read(address, cancellation))
            received.check_size(stored)
        if control.has_checksums:
            # A slow consumer may have kept the first connection idle for longer than the server allows.
            files = self.file_system(delegate=False)
            with closing(files), files.connected("verify", address, cancellation) as control:
                received.check_sum(control, path)

    def stage(self, draft: Draft) -> Publish:
        if not draft.address.path.isascii():
            # The part's name is ASCII, so only the commit would find that the server cannot take this one.
            files = self.file_system(delegate=False)
            with closing(files), files.connected("write", draft.address, draft.cancellation):
                pass
        return super().stage(draft)

    def upload(self, address: Address, chunks: Iterator[bytes], cancellation: Cancellation) -> None:
        path, sent = self.check(address), _Tally()
        with closing(self.file_system()) as files:
            files.write(address, sent.count(chunks), cancellation)
            with files.connected("verify", address, cancellation) as control:
                sent.check_size(control.size_of(path))
                if control.has_checksums:
                    sent.check_sum(control, path)

    def rename(self, old: Address, new: Address, cancellation: Cancellation) -> None:
        self.check(old)
        self.check(new)
        with closing(self.file_system(delegate=False)) as files:
            files.rename(old, new, cancellation)

    def remove(self, address: Address, cancellation: Cancellation) -> None:
        self.check(address)
        with closing(self.file_system(delegate=False)) as files:
            files.remove(address, cancellation)


class _Tally:
    """The size and Adler-32 of the bytes that have passed.

    Adler-32 costs half of SHA-256 and a quarter of MD5. It can miss a lost run of zeros; the size cannot.
    """

    size, adler = 0, 1

    def count(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self.size, self.adler = self.size + len(chunk), isal_zlib.adler32(chunk, self.adler)
            yield chunk

    def check_size(self, stored: int) -> None:
        if stored != self.size:
            raise ValueError(f"the server holds {stored} bytes, but {self.size} were sent")

    def check_sum(self, control: ControlChannel, path: str) -> None:
        if (stored := int(control.checksum_of(path, "ADLER32", self.size), 16)) != self.adler:
            raise ValueError(f"the server's Adler-32 checksum is {stored:08x}, but {self.adler:08x} was sent")


def _check_gsi_settings(remote: Remote) -> None:
    check_settings(remote, takes=("proxy",))
    if not remote.proxy:
        raise BadSetting("gsiftp:// needs proxy", hint="Set it to the file that grid-proxy-init writes.")
    if not remote.ca_dir or not remote.ca_dir.is_dir():
        raise BadSetting(
            "gsiftp:// needs ca_dir, a folder of trusted CA certificates",
            hint="On a grid host it is /etc/grid-security/certificates.",
        )
    # An expired proxy passes: it can be renewed while the site serves everything else.
    try:
        Credential.read(remote.proxy).context(remote.ca_dir)
    except GsiError as error:
        raise BadSetting(str(error), hint=error.hint) from None
