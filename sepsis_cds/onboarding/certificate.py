"""Checks the service's own TLS certificate and key."""

import ssl
from datetime import datetime, timedelta
from urllib.parse import urlsplit

from cryptography import x509

from sepsis_cds.config.settings import ServerSettings
from sepsis_cds.onboarding.steps import CheckStep, StepResult

_RENEW_WITHIN = timedelta(days=30)


def certificate_step(server: ServerSettings, public_url: str, now: datetime) -> CheckStep:
    certificate_file, key_file = server.tls_certificate_file, server.tls_key_file
    if certificate_file is None:
        return _failed("There is a key but no certificate.", "Set server.tls_certificate_file.")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate_file, key_file, "")
        certificate = x509.load_pem_x509_certificate(certificate_file.read_bytes())
    except (OSError, ValueError) as error:
        if "KEY_VALUES_MISMATCH" in str(error):
            return _failed(
                "The key is not this certificate's.", "Name the key that it was made for."
            )
        remedy = "Both must be PEM files, and the key must have no passphrase."
        return _failed("The certificate or its key cannot be read.", remedy)

    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    finding = f"Valid from {start:%Y-%m-%d} to {end:%Y-%m-%d}."
    if not start <= now < end:
        return _failed(finding, "Get a certificate that is valid now.")
    if not _names(certificate, host := urlsplit(public_url).hostname or ""):
        remedy = "Unless a proxy answers for public_url, get a certificate for that name."
        return CheckStep(
            "TLS", StepResult.WARNING, f"The certificate does not name {host}.", remedy
        )
    if end - now < _RENEW_WITHIN:
        return CheckStep("TLS", StepResult.WARNING, finding, "Renew it.")
    return CheckStep("TLS", StepResult.OK, finding)


def _names(certificate: x509.Certificate, host: str) -> bool:
    listed = (e.value for e in certificate.extensions)
    own = (names for names in listed if isinstance(names, x509.SubjectAlternativeName))
    names = {str(name.value).lower() for each in own for name in each}
    return not names.isdisjoint((host, f"*.{host.partition('.')[2]}"))


def _failed(finding: str, remedy: str) -> CheckStep:
    return CheckStep("TLS", StepResult.FAILED, finding, remedy)
