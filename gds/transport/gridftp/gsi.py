"""The Grid Security Infrastructure: TLS with proxy credentials and delegation, over any carrier."""

import ipaddress
import re
import ssl
from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from gds.transport.tls import check_revocation

# The server needs its copy only to open a data connection, which it does at once.
DELEGATED_LIFE = timedelta(minutes=15)
CLOCK_SKEW = timedelta(minutes=5)

# RFC 3820's ProxyCertInfo with Globus's "limited" policy, 1.3.6.1.4.1.3536.1.1.1.9: it cannot start jobs.
LIMITED_PROXY = x509.UnrecognizedExtension(
    x509.ObjectIdentifier("1.3.6.1.5.5.7.1.14"), bytes.fromhex("300f 300d 060b 2b060104019b5001010109")
)

# Sends some TLS records, perhaps none, and returns the peer's next ones.
Exchange = Callable[[bytes], bytes]


class GsiError(Exception):
    """A failure of GSI's authentication or encryption."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.hint = hint


@dataclass(frozen=True)
class Credential:
    """A proxy file as it was when read."""

    path: Path
    chain: tuple[x509.Certificate, ...]
    key: rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey = field(repr=False)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            content = path.read_bytes()
            chain = tuple(x509.load_pem_x509_certificates(content))
            # The key is the owner's own, and testing its primes would take longer than the whole login.
            key = serialization.load_pem_private_key(content, None, unsafe_skip_rsa_key_validation=True)
        except OSError as error:
            raise _unusable(path, error.strerror) from None
        except (ValueError, TypeError, UnsupportedAlgorithm):
            raise _unusable(path, "it must hold a certificate and its unencrypted key") from None
        if not isinstance(key, rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey):
            raise _unusable(path, "its key is neither RSA nor EC")
        if key.public_key() != chain[0].public_key():
            raise _unusable(path, "its key does not belong to its first certificate")
        return cls(path, chain, key)

    @property
    def expiry(self) -> datetime:
        return min(certificate.not_valid_after_utc for certificate in self.chain)

    def check_current(self) -> None:
        if self.expiry <= datetime.now(UTC):
            raise GsiError(
                f"the proxy credential expired at {self.expiry:%Y-%m-%d %H:%M} UTC",
                "The service's owner can renew it with grid-proxy-init or voms-proxy-init. No restart is needed.",
            )

    def context(self, ca_dir: Path | None) -> ssl.SSLContext:
        """TLS settings that present this credential. Without `ca_dir`, the caller must pin the peer."""
        # Not create_default_context: that trusts the system's CAs, and from 3.13 rejects many grid CAs.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        if ca_dir:
            context.load_verify_locations(capath=ca_dir)
            check_revocation(context, ca_dir)
        else:
            context.verify_mode = ssl.CERT_NONE
        try:
            context.load_cert_chain(self.path, password="")
        except OSError as error:
            raise _unusable(self.path, error.strerror) from None
        return context

    def sign(self, request: bytes) -> x509.Certificate:
        """A short-lived proxy of this credential, for the key in a peer's DER request."""
        serial = x509.random_serial_number() >> 96
        issuer = self.chain[0].subject
        own_part = x509.RelativeDistinguishedName([x509.NameAttribute(x509.NameOID.COMMON_NAME, str(serial))])
        now = datetime.now(UTC)
        return (
            x509.CertificateBuilder()
            .issuer_name(issuer)
            .subject_name(x509.Name([*issuer.rdns, own_part]))
            .public_key(x509.load_der_x509_csr(request).public_key())
            .serial_number(serial)
            .not_valid_before(now - CLOCK_SKEW)
            .not_valid_after(min(now + DELEGATED_LIFE, self.expiry))
            .add_extension(LIMITED_PROXY, critical=True)
            .sign(self.key, hashes.SHA256())
        )


def ephemeral_credential() -> str:
    """A new self-signed certificate and its key, as DCSC takes them. They stand for nobody."""
    key, now = rsa.generate_private_key(65537, 2048), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"transfer {x509.random_serial_number()}")])
    certificate = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), now - CLOCK_SKEW, now + DELEGATED_LIFE
    ).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
    # Globus trusts what follows the key.
    return b64encode(certificate.public_bytes(pem) + secret + certificate.public_bytes(pem)).decode()


def _unusable(path: Path, reason: str | None) -> GsiError:
    return GsiError(
        f"the proxy file {path.name} is not a usable credential: {reason}",
        "Make one with grid-proxy-init or voms-proxy-init.",
    )


class SecurityContext:
    """The client's end of one TLS session. It touches no socket: records come and go as bytes."""

    def __init__(self, context: ssl.SSLContext, exchange: Exchange) -> None:
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing)
        self._exchange = exchange

    def handshake(self) -> x509.Certificate:
        """The certificate whose key the peer has shown that it holds."""
        while True:
            try:
                self._tls.do_handshake()
            except ssl.SSLWantReadError:
                self._incoming.write(self._exchange(self._outgoing.read()))
            except ssl.SSLCertVerificationError as error:
                raise GsiError(
                    f"the server's certificate is not trusted: {error.verify_message}",
                    "The remote's ca_dir must hold the certificate of the server's CA, named by its hash.",
                ) from None
            else:
                return x509.load_der_x509_certificate(self._tls.getpeercert(binary_form=True) or b"")

    def delegate(self, credential: Credential) -> x509.Certificate:
        """End the GSI handshake by giving the peer a proxy of `credential`."""
        self._await_acceptance()
        delegated = credential.sign(self._ask(b"D"))
        self.unwrap(self._exchange(self.wrap(delegated.public_bytes(serialization.Encoding.DER))))
        return delegated

    def decline_to_delegate(self) -> bytes:
        """The records that end the GSI handshake without delegation."""
        self._await_acceptance()
        return self.wrap(b"0")

    def wrap(self, plain: bytes | memoryview) -> bytes:
        """The records that carry `plain`, after any that the handshake still owes."""
        while plain:
            plain = plain[self._tls.write(plain) :]
        return self._outgoing.read()

    def unwrap(self, records: bytes) -> bytes:
        self._incoming.write(records)
        parts = []
        with suppress(ssl.SSLWantReadError):
            while part := self._tls.read(1 << 14):
                parts.append(part)
        return b"".join(parts)

    def _await_acceptance(self) -> None:
        # In TLS 1.3 the client finishes first, so the server adds one byte to say that it has too.
        if self._tls.version() == "TLSv1.3":
            self._ask(b"")

    def _ask(self, question: bytes) -> bytes:
        while not (answer := self.unwrap(self._exchange(self.wrap(question)))):
            question = b""
        return answer


def check_host(certificate: x509.Certificate, host: str) -> None:
    """Require a certificate for `host`. As in RFC 2818 and Globus, alternative names overrule the CN."""
    names: list[str] = []
    with suppress(x509.ExtensionNotFound):
        alternatives = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        names += alternatives.get_values_for_type(x509.DNSName)
        names += map(str, alternatives.get_values_for_type(x509.IPAddress))
    if not names:
        common_names = certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
        names = [re.sub("^(host|ftp)/", "", str(name.value)) for name in common_names[-1:]]
    try:
        acceptable = {str(ipaddress.ip_address(host))}
    except ValueError:
        name = host.encode("idna").decode().lower().removesuffix(".")
        acceptable = {name, f"*.{name.partition('.')[2]}"} if name.count(".") > 1 else {name}
    if acceptable.isdisjoint(map(str.lower, names)):
        raise GsiError(
            f"the server's certificate is for {', '.join(names) or 'no host'}, not for {host}",
            "The remote's url must name the host as its certificate does.",
        )
