"""FTP and GridFTP. A server at ftp:// may be either, and is asked which; gsiftp:// adds GSI."""

import ftplib
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import urlsplit

from isal import isal_zlib

from gds.core.cancellation import Cancellation
from gds.core.settings import Remote
from gds.errors import AddressRefused, BadSetting, TransferFailed
from gds.transport.base import Address, Draft, Publish, check_settings
from gds.transport.file_session import FileSession
from gds.transport.gridftp.channels import STALL_SECONDS, ControlChannel, DataChannel
from gds.transport.gridftp.gsi import Credential, GsiError
from gds.transport.renaming import Renaming
from gds.transport.sockets import Sockets

# The server reads the whole file again for a checksum. It gets as long as a very busy disk would need.
SLOWEST_BYTES_PER_SECOND = 5_000_000
ABSENT = re.compile("PATH_NOT_FOUND|No such file or directory|Not a directory|File name too long")


class GridFtp(Renaming):
    def __init__(self, remote: Remote) -> None:
        super().__init__(remote)
        if urlsplit(remote.url).scheme == "gsiftp":
            self.default_port = 2811
            _check_gsi_settings(remote)
        else:
            self.default_port = 21
            check_settings(remote, takes=("login", "password"))

    def read(self, address: Address, cancellation: Cancellation) -> Iterator[bytes]:
        path = self.check(address)
        size, checksum = 0, isal_zlib.adler32(b"")
        with self._session("read", address, cancellation, delegate=True) as control:
            control.ask("TYPE I")
            stored = int(control.ask(f"SIZE {path}"))
            for chunk in DataChannel(control, f"RETR {path}", encrypt=self.remote.encrypt).read():
                size, checksum = size + len(chunk), isal_zlib.adler32(chunk, checksum)
                yield chunk
            _check_size(stored, size)
        if "CKSM" in control.features:
            # A slow consumer may have kept the first session idle for longer than the server allows.
            with self._session("verify", address, cancellation) as control:
                _check_sum(control, path, size, checksum)

    def stage(self, draft: Draft) -> Publish:
        if not draft.address.path.isascii():
            # The part's name is ASCII, so only the commit would find that the server cannot take this one.
            with self._session("write", draft.address, draft.cancellation):
                pass
        return super().stage(draft)

    def upload(self, address: Address, chunks: Iterator[bytes], cancellation: Cancellation) -> None:
        path = self.check(address)
        size, checksum = 0, isal_zlib.adler32(b"")
        with ExitStack() as stack:
            with reporting("write", address):
                control = self.log_in(address, Sockets(stack, cancellation, address.networks), delegate=True)
                for folder in self.folders_to(path):
                    make_folder(control, str(folder))
                data = DataChannel(control, f"STOR {path}", encrypt=self.remote.encrypt)
            # The producer runs outside reporting, so that its own errors pass unchanged.
            for chunk in chunks:
                with reporting("write", address):
                    data.write(chunk)
                size, checksum = size + len(chunk), isal_zlib.adler32(chunk, checksum)
            with reporting("write", address):
                data.finish()
            with reporting("verify", address):
                _check_size(int(control.ask(f"SIZE {path}")), size)
                if "CKSM" in control.features:
                    _check_sum(control, path, size, checksum)

    def rename(self, old: Address, new: Address, cancellation: Cancellation) -> None:
        old_path, new_path = self.check(old), self.check(new)
        with self._session(f"rename {old} to", new, cancellation) as control:
            control.rename(old_path, new_path)

    def remove(self, address: Address, cancellation: Cancellation) -> None:
        path = self.check(address)
        with self._session("remove", address, cancellation) as control:
            delete(control, path)

    def visit(self, cancellation: Cancellation) -> FileSession:
        from gds.transport.gridftp.file_session import FtpFileSession

        return FtpFileSession(self, cancellation)

    @contextmanager
    def _session(
        self, action: str, address: Address, cancellation: Cancellation, *, delegate: bool = False
    ) -> Iterator[ControlChannel]:
        with ExitStack() as stack, reporting(action, address):
            yield self.log_in(address, Sockets(stack, cancellation, address.networks), delegate=delegate)

    def log_in(self, address: Address, sockets: Sockets, *, delegate: bool) -> ControlChannel:
        remote = self.remote
        if remote.proxy and remote.ca_dir:
            credential = Credential.read(remote.proxy)
            credential.check_current()
            control = ControlChannel(sockets, address.host, address.port)
            control.secure(credential, remote.ca_dir, delegate=delegate)
            control.login(":globus-mapping:", "unused")
            control.features = {"DCAU", "CKSM"}
            return control
        control = ControlChannel(sockets, address.host, address.port)
        control.login(remote.login or "", remote.password.get_secret_value() if remote.password else "")
        control.learn_features()
        self.check_can_name(control, address)
        return control

    def check_can_name(self, control: ControlChannel, address: Address) -> None:
        if control.is_globus:
            check_globus_can_name(address)
        elif not address.path.isascii():
            if "UTF8" not in control.features:
                raise AddressRefused(f"{address} has characters outside ASCII, and its server does not offer UTF-8.")
            with suppress(ftplib.error_perm):
                control.ask("OPTS UTF8 ON")


def check_globus_can_name(address: Address) -> None:
    if address.scheme == "ftp" and not address.path.isascii():
        raise AddressRefused(
            f"{address} has characters outside ASCII, which Globus drops from names sent over ftp://.",
            hint="Choose an ASCII name, or use a gsiftp:// remote.",
        )


def delete(control: ControlChannel, path: str) -> None:
    try:
        control.ask(f"DELE {path}")
    except (ftplib.error_perm, ftplib.error_temp) as refusal:
        if not ABSENT.search(str(refusal).replace(path, "")) and (control.is_globus or _holds(control, path)):
            raise


def _holds(control: ControlChannel, path: str) -> bool:
    """Some plain servers give no reason for a refusal."""
    control.ask("TYPE I")
    try:
        return bool(control.ask(f"SIZE {path}"))
    except ftplib.error_perm:
        return False


def make_folder(control: ControlChannel, folder: str) -> None:
    try:
        control.ask(f"MKD {folder}")
    except ftplib.error_perm as refusal:
        # Asking afterwards also covers another delivery that has just made it.
        try:
            control.ask(f"CWD {folder}")
        except ftplib.error_perm:
            raise refusal from None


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


def _check_size(stored: int, size: int) -> None:
    if stored != size:
        raise ValueError(f"the server holds {stored} bytes, but {size} were sent")


def _check_sum(control: ControlChannel, path: str, size: int, checksum: int) -> None:
    # Adler-32 costs half of SHA-256 and a quarter of MD5. It can miss a lost run of zeros; the size cannot.
    seconds = STALL_SECONDS + size / SLOWEST_BYTES_PER_SECOND
    if (stored := int(control.ask(f"CKSM ADLER32 0 -1 {path}", seconds), 16)) != checksum:
        raise ValueError(f"the server's Adler-32 checksum is {stored:08x}, but {checksum:08x} was sent")


@contextmanager
def reporting(action: str, address: Address) -> Iterator[None]:
    """Turn whatever the network or the server does wrong into TransferFailed."""
    try:
        yield
    except (ftplib.Error, OSError, ValueError, GsiError) as error:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
        hint = error.hint if isinstance(error, GsiError) else None
        raise TransferFailed(f"Could not {action} {address}: {_one_line(cause)}", hint=hint) from error


def _one_line(reply: str) -> str:
    """A reply as one line, with its code said once. A cut keeps the end, where the deepest cause is."""
    first, *rest = reply.splitlines() or [""]
    lines = [re.sub(r"^(\d{3})-", r"\1 ", first), *(re.sub(r"^\d{3}[- ]", "", line) for line in rest)]
    text = "; ".join(dict.fromkeys(line.strip() for line in lines if line.strip() not in ("", "End.")))
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= 1000 else f"{text[:300]} ... {text[-700:]}"
