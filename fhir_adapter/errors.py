"""The ways in which talking to an EHR fails, and what an operator can do about each."""

from collections.abc import Iterable

_KINDS = {
    "unreachable": (
        "the EHR could not be reached",
        "Check base_url, token_url, proxy and the firewall between this host and the EHR.",
    ),
    "tls": (
        "the EHR's certificate is not trusted",
        "Set ca_file to the hospital's CA certificate, and use the host name on the certificate.",
    ),
    "timeout": (
        "the EHR did not answer in time",
        "Check the EHR's load, or raise timeout_seconds.",
    ),
    "rate_limited": (
        "no request was allowed in time",
        "Agree a request rate with the EHR team and set requests_per_second to it.",
    ),
    "server_error": ("the EHR reported a fault of its own", "Ask the EHR team to read its log."),
    "token_refused": (
        "the EHR issued no access token",
        "Check client_id and token_url, that the EHR can fetch the current jwks.json, and this"
        " host's clock.",
    ),
    "unauthorized": (
        "the EHR refused the credentials",
        "Check [ehr.auth], and that the token is meant for this base_url.",
    ),
    "forbidden": (
        "the EHR denied access",
        "Grant the client this API, or for one patient, check for a restricted chart.",
    ),
    "not_found": ("the EHR has no such record", "Check the id. It is the FHIR id, not the MRN."),
    "no_such_mrn": (
        "no patient, or more than one, has that record number",
        "Check it, leading zeros included, and mrn_system.",
    ),
    "bad_id": ("that is not a FHIR id", "Give the id alone: letters, digits, dots and hyphens."),
    "rejected": (
        "the EHR rejected the request",
        "Check that vendor matches the EHR and that the client is registered for this API.",
    ),
    "redirected": (
        "the EHR redirected the request",
        "Set base_url and token_url to the addresses that answer directly.",
    ),
    "merged": ("the patient was merged into another record", "Use the surviving record's id."),
    "malformed": (
        "the answer was not the FHIR JSON asked for",
        "Check that base_url is the FHIR R4 base, and that no proxy answers in its place.",
    ),
    "too_large": ("the answer was too large", "Ask the EHR team to make the server page results."),
    "paging": (
        "the pages of a search expired, repeated or fell short of its total",
        "Ask the EHR team whether a load balancer keeps a search on one server.",
    ),
    "incomplete": (
        "the EHR gave only part of the answer",
        "Run `sepsis-cds check` to see what it leaves out.",
    ),
    "wrong_clock": (
        "this host's clock and the EHR's differ by over half an hour",
        "Set the wrong one right, and synchronise both with a time server.",
    ),
    "omits_admitted": (
        "the census leaves out patients who are still admitted, so new ones may go unwatched",
        "Check [ehr.census], and whether a list's rules or the client's access have changed.",
    ),
    "export_gone": ("the EHR no longer has this export", "Start another."),
    "export_failed": ("the export failed", "Ask the EHR team why, or fetch with --method search."),
    "export_refused": (
        "the EHR would not start an export",
        "Check the Group's id and that the client may export it, or fetch with --method search.",
    ),
    "export_elsewhere": (
        "the export is kept at an address that the settings do not name",
        "If the EHR team confirms that address, add it to export_urls under [ehr].",
    ),
    "export_locked": (
        "the host that keeps the export denied access",
        "Only base_url's host is sent the token. Ask the EHR team for links that need none, or"
        " fetch with --method search.",
    ),
    "no_census": (
        "a patient List or Group is missing, retired or names someone without a reference",
        "Check [ehr.census] against the EHR, and that the client's user may see the list.",
    ),
}
_TRANSIENT = frozenset({"unreachable", "timeout", "rate_limited", "server_error", "malformed"})


class EhrError(Exception):
    """A request to the EHR failed.

    The message holds only fixed words, numeric codes and at most a host's name, so it is safe to
    log.
    """

    def __init__(
        self, kind: str, status: int | None = None, codes: Iterable[str] = (), host: str = ""
    ) -> None:
        cause, self.remedy = _KINDS[kind]
        self.kind = kind
        self.status = status
        details = [*([f"HTTP {status}"] if status else []), *(f"code {code}" for code in codes)]
        details += [host] if host else []
        super().__init__(f"{cause} ({', '.join(details)})" if details else cause)

    @property
    def transient(self) -> bool:
        """Returns whether the same request may well succeed later."""
        return self.kind in _TRANSIENT
