"""TLS towards remotes: the CAs in a remote's `ca_dir`, and the certificate revocation lists beside them.

OpenSSL's own check refuses every CA that has no list, and never reads a renewed one. So we check after each handshake,
by Globus's rules: a CA needs no list, but one that it has must be its own and in date.
"""

import re
import ssl
from datetime import UTC, datetime
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from cryptography import x509

_PEM_CRL = re.compile(rb"-----BEGIN X509 CRL-----.*?-----END X509 CRL-----", re.DOTALL)


class RevocationError(ssl.SSLError):
    """The refusal of a certificate that is revoked, or may be."""

    def __init__(self, message: str) -> None:
        super().__init__(ssl.SSL_ERROR_SSL, message)


def client_context(ca_dir: Path | None) -> ssl.SSLContext:
    """It trusts `ca_dir`, which is a folder or one file, or else the system's CAs."""
    file = ca_dir if ca_dir and ca_dir.is_file() else None
    context = ssl.create_default_context(cafile=file, capath=None if file else ca_dir)
    if ca_dir:
        check_revocation(context, ca_dir)
    return context


def hint_for(error: BaseException | None, remote: str) -> str | None:
    """What to do, if a failure comes from a certificate that is not trusted. `remote` is the remote's name."""
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    if not (error and remote):
        return None
    return (
        f"The server's certificate is not trusted. It must be in date and name the remote's host. If a private CA "
        f"signed it, the site's owner can set ca_dir in [remotes.{remote}] to that CA's certificate."
    )


def check_revocation(context: ssl.SSLContext, ca_dir: Path) -> None:
    """Have every handshake of the context end with the check."""
    vars(context).update(ca_dir=ca_dir, sslsocket_class=_Socket, sslobject_class=_Object)


class _Socket(ssl.SSLSocket):
    def do_handshake(self, block: bool = False) -> None:
        super().do_handshake(block)
        _check_peer(self)


class _Object(ssl.SSLObject):
    def do_handshake(self) -> None:
        super().do_handshake()
        _check_peer(self)


def _check_peer(connection: Any) -> None:
    ca_dir: Path = connection.context.ca_dir
    if not (files := [ca_dir] if ca_dir.is_file() else sorted(ca_dir.glob("*.r[0-9]"))):
        return
    # The method is public from Python 3.13 on.
    verified = connection._sslobj.get_verified_chain()
    chain = [x509.load_pem_x509_certificate(link.public_bytes().encode()) for link in verified]
    for certificate, issuer in pairwise(chain):
        _check(certificate, issuer, [file for file in files if issuer.subject in _issuers_in(file)])


def _check(certificate: x509.Certificate, issuer: x509.Certificate, files: list[Path]) -> None:
    if not files:
        return
    key: Any = issuer.public_key()
    # A CA that has changed its key has a list for each key.
    own = [
        (file, crl)
        for file in files
        for crl in _read(file)
        if crl.issuer == issuer.subject and crl.is_signature_valid(key)
    ]
    if not own:
        raise RevocationError(f"the revocation list {files[0].name} is not signed by {issuer.subject.rfc4514_string()}")
    for file, crl in own:
        if crl.get_revoked_certificate_by_serial_number(certificate.serial_number) is not None:
            raise RevocationError(f"the certificate of {certificate.subject.rfc4514_string()} is revoked ({file.name})")
    file, newest = max(own, key=lambda pair: pair[1].last_update_utc)
    if (end := newest.next_update_utc) and end < datetime.now(UTC):
        raise RevocationError(
            f"the revocation list {file.name} expired at {end:%Y-%m-%d %H:%M} UTC; the site's owner can renew it, "
            "for example with fetch-crl"
        )


def _read(file: Path) -> list[x509.CertificateRevocationList]:
    """A file of CAs may hold any number of lists. One that is named by hash must hold one."""
    try:
        content = file.read_bytes()
        blocks = _PEM_CRL.findall(content) or ([content] if re.fullmatch(r"\.r\d", file.suffix) else [])
        return [x509.load_pem_x509_crl(block) for block in blocks]
    except (OSError, ValueError):
        raise RevocationError(f"the revocation list {file.name} cannot be read") from None


def _issuers_in(file: Path) -> frozenset[x509.Name]:
    try:
        status = file.stat()
        return _cached_issuers_in(file, status.st_mtime_ns, status.st_size)
    except OSError:
        # Only its CA's certificate, which has the same hash, still says whose list it is.
        if not (certificates := list(file.parent.glob(f"{file.stem}.[0-9]"))):
            raise RevocationError(f"the revocation list {file.name} cannot be read") from None
        return frozenset(x509.load_pem_x509_certificate(path.read_bytes()).subject for path in certificates)


@lru_cache(1024)
def _cached_issuers_in(file: Path, *_version: int) -> frozenset[x509.Name]:
    """A grid host has a hundred lists, some of megabytes."""
    return frozenset(crl.issuer for crl in _read(file))
