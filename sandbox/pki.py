"""Throwaway certificates for OVSDB over TLS, for nodes, and for listeners."""

import datetime
import ipaddress
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import pkcs12

from sandbox.processes import Workspace


@dataclass(frozen=True)
class Pki:
    """The PEM files of one authority, and of a server and a client that it has signed."""

    ca_cert: Path
    server_key: Path
    server_cert: Path
    client_key: Path
    client_cert: Path


def make_pki(workspace: Workspace, name: str) -> Pki:
    """Create a new authority. No two trust each other's certificates."""
    folder = workspace.path / f"{name}-pki"
    folder.mkdir()
    authority, issuer = ec.generate_private_key(ec.SECP256R1()), _subject(f"{name} ca")
    _, ca_cert = _issue(folder, "ca", issuer, authority, issuer, authority)
    server, client = (
        _issue(folder, role, _subject(f"{name} {role}"), None, issuer, authority)
        for role in ("server", "client")
    )
    return Pki(ca_cert, *server, *client)


def sign(pki: Pki, common_name: str, unit: str = "") -> tuple[Path, Path]:
    """Return the files of a further key, and of its certificate."""
    subject = _subject(common_name, unit)
    return _issue(pki.ca_cert.parent, common_name, subject, None, *_authority(pki))


def revoke(pki: Pki, certificate: Path) -> Path:
    """Return the file of a revocation list that has this certificate."""
    (issuer, authority), day = _authority(pki), datetime.timedelta(days=1)
    serial = x509.load_pem_x509_certificate(certificate.read_bytes()).serial_number
    since = datetime.datetime.now(datetime.timezone.utc).replace(tzinfo=None) - day
    entry = x509.RevokedCertificateBuilder(serial, since).build()
    builder = x509.CertificateRevocationListBuilder(issuer, since, since + 30 * day, [], [entry])
    path = certificate.with_suffix(".crl")
    path.write_bytes(
        builder.sign(authority, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    )
    return path


def _authority(pki: Pki) -> tuple[x509.Name, ec.EllipticCurvePrivateKey]:
    key = serialization.load_pem_private_key(pki.ca_cert.with_name("ca-key.pem").read_bytes(), None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    return x509.load_pem_x509_certificate(pki.ca_cert.read_bytes()).subject, key


def bundle(key: Path, certificate: Path) -> bytes:
    """Both in PKCS#12, as Octavia wants them in Barbican."""
    private = serialization.load_pem_private_key(key.read_bytes(), None)
    assert isinstance(private, ec.EllipticCurvePrivateKey)
    public = x509.load_pem_x509_certificate(certificate.read_bytes())
    return pkcs12.serialize_key_and_certificates(
        None, private, public, None, serialization.NoEncryption()
    )


def _issue(
    folder: Path,
    role: str,
    subject: x509.Name,
    key: ec.EllipticCurvePrivateKey | None,
    issuer: x509.Name,
    authority: ec.EllipticCurvePrivateKey,
) -> tuple[Path, Path]:
    key = key or ec.generate_private_key(ec.SECP256R1())
    now = datetime.datetime.now(datetime.timezone.utc)
    certificate = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(hours=1))
        .not_valid_after(now + datetime.timedelta(days=30))
    )
    for extension, critical in _extensions(key, authority):
        certificate = certificate.add_extension(extension, critical)
    pem, files = (
        serialization.Encoding.PEM,
        (folder / f"{role}-key.pem", folder / f"{role}-cert.pem"),
    )
    files[0].write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    files[1].write_bytes(certificate.sign(authority, hashes.SHA256()).public_bytes(pem))
    return files


def _subject(common_name: str, unit: str = "") -> x509.Name:
    names = {x509.NameOID.COMMON_NAME: common_name, x509.NameOID.ORGANIZATIONAL_UNIT_NAME: unit}
    return x509.Name([x509.NameAttribute(oid, text) for oid, text in names.items() if text])


def _extensions(
    key: ec.EllipticCurvePrivateKey, authority: ec.EllipticCurvePrivateKey
) -> list[tuple[x509.ExtensionType, bool]]:
    """What Python 3.13's strict verification asks of a certificate."""
    is_ca = key is authority
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_ca,
        crl_sign=is_ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return [
        (x509.BasicConstraints(ca=is_ca, path_length=None), True),
        (usage, True),
        (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
        (x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.public_key()), False),
        (x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False),
    ]
