from datetime import timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from sepsis_engine import utc_now


def certificate(name, key, ca_key, *extensions, days=1):
    subject, issuer = (x509.Name.from_rfc4514_string(f"CN={n}") for n in (name, "Hospital CA"))
    valid = [utc_now() + timedelta(days=n) for n in (-9, days)]
    public = key.private.public_key()
    builder = x509.CertificateBuilder(issuer, subject, public, x509.random_serial_number(), *valid)
    for extension in (
        x509.SubjectKeyIdentifier.from_public_key(public),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.private.public_key()),
        *extensions,
    ):
        builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
    return builder.sign(ca_key.private, hashes.SHA384()).public_bytes(serialization.Encoding.PEM)
