"""The cluster key: a private key and its self-signed certificate, in one file.

Every member presents that certificate and trusts no other. Whoever holds the file could mint any
certificate that it signs, so separate ones for each member would prove nothing more.
"""

import datetime
import hashlib
import ssl
from dataclasses import dataclass, field
from pathlib import Path

from cartwheel.common.home import home
from cartwheel.common.storage.local_files import private_folder, write_whole
from cartwheel.model.errors import InvalidRequest

# Members are told apart by the key, not by host name, so they all go by this one.
MEMBER_NAME = "member.cartwheel"

_CERTIFICATE_BEGINS = b"-----BEGIN CERTIFICATE-----"


@dataclass(frozen=True)
class ClusterKey:
    path: Path | None
    certificate: bytes
    private_key: bytes = field(repr=False)

    @property
    def text(self) -> str:
        return (self.private_key + self.certificate).decode()

    @property
    def fingerprint(self) -> str:
        """A public digest of the key. A failed handshake gives no reason, but this can show one."""
        return hashlib.sha256(b"".join(self.certificate.split())).hexdigest()[:16]


def key_path() -> Path:
    return home() / "cluster.key"


def load_key() -> ClusterKey:
    path = key_path()
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(path)
        private_key, begins, rest = path.read_bytes().partition(_CERTIFICATE_BEGINS)
    except FileNotFoundError:
        raise InvalidRequest(
            f"there is no cluster key at {path}. Copy it there from a member of the cluster, "
            "or start a new cluster with `cartwheel init`"
        ) from None
    except OSError as error:
        cause = "it is damaged" if isinstance(error, ssl.SSLError) else error.strerror
        raise InvalidRequest(
            f"the cluster key at {path} cannot be used ({cause}). Copy it again from a member"
        ) from None
    return ClusterKey(path, begins + rest, private_key)


def create_key() -> bool:
    """Write a new key, unless there is one. Return whether it did."""
    private_folder(home())
    try:
        write_whole(key_path(), new_key().text.encode(), replace=False)
    except FileExistsError:
        return False
    return True


def new_key() -> ClusterKey:
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    secret = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, MEMBER_NAME)])
    certificate = (
        x509.CertificateBuilder(name, name, secret.public_key(), x509.random_serial_number())
        # No expiry and no start, so that neither age nor a wrong clock takes a cluster down.
        .not_valid_before(datetime.datetime(1970, 1, 1))
        .not_valid_after(datetime.datetime(9999, 12, 31))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(MEMBER_NAME)]), critical=False)
        .sign(secret, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private_key = secret.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return ClusterKey(None, certificate.public_bytes(pem), private_key)
