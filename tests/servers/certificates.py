"""A CA of our own, with a certificate for a server on loopback and one for a client."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

from tests.servers.gridftp import pem


@dataclass
class Certificates:
    ca: Path
    server: Path
    server_key: Path
    client: Path
    client_key: Path


def certificates(folder, client_subject="CN=Bob Brown,O=Grid"):
    now, issuer = datetime.now(UTC), x509.Name.from_rfc4514_string("CN=Test CA")
    keys = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("ca", "server", "client")}
    # Axis reads only the DNS names.
    names = [x509.DNSName("localhost"), x509.DNSName("127.0.0.1")]
    places = x509.SubjectAlternativeName([*names, x509.IPAddress(ip_address("127.0.0.1"))])
    for name, subject in (("ca", "CN=Test CA"), ("server", "CN=localhost"), ("client", client_subject)):
        key, is_ca = keys[name].public_key(), name == "ca"
        builder = (
            x509.CertificateBuilder(issuer, x509.Name.from_rfc4514_string(subject), key, x509.random_serial_number())
            .not_valid_before(now - timedelta(hours=1))
            .not_valid_after(now + timedelta(days=1))
            .add_extension(x509.BasicConstraints(is_ca, None), critical=True)
            .add_extension(x509.KeyUsage(True, False, False, False, False, is_ca, is_ca, False, False), critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(keys["ca"].public_key()), critical=False)
            .add_extension(places, critical=False)
        )
        (folder / f"{name}.pem").write_bytes(pem(builder.sign(keys["ca"], hashes.SHA256())))
        (folder / f"{name}.key").write_bytes(pem(keys[name]))
    return Certificates(*(folder / it for it in ("ca.pem", "server.pem", "server.key", "client.pem", "client.key")))
