"""The `[feed]` table of a site's settings."""

import ssl
from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import Field, IPvAnyNetwork, model_validator

from fhir_adapter.config import ConfigPath, Text
from fhir_adapter.hl7v2.acknowledgement import Acknowledge
from fhir_adapter.hl7v2.message import USUAL_ENCODING
from fhir_adapter.hl7v2.movements import WITH_A_BED, WITHOUT_A_BED
from fhir_adapter.hl7v2.results import LabTime
from sepsis_engine import InputError
from sepsis_engine.tables import Section

Stream = Literal["adt", "vitals", "labs"]


class FeedTls(Section, frozen=True):
    certificate_file: ConfigPath
    key_file: ConfigPath
    client_ca_file: ConfigPath | None = None
    client_names: tuple[Text, ...] = ()
    """The names that a client's certificate may have.

    They are required because a hospital's authority signs for many hosts that may not send results.
    """

    @model_validator(mode="after")
    def _names_its_clients(self) -> Self:
        if bool(self.client_ca_file) != bool(self.client_names):
            raise ValueError("client_ca_file and client_names go together")
        return self

    def context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(self.certificate_file, self.key_file, "")
            if self.client_ca_file:
                context.load_verify_locations(self.client_ca_file)
                context.verify_mode = ssl.CERT_REQUIRED
        except OSError:
            raise InputError(
                "the files under [feed.tls] must be PEM, with a key that fits the certificate "
                "and has no passphrase"
            ) from None
        return context


class FeedSettings(Section, frozen=True):
    host: str | None = None
    """The address on which the feed listens. The default is the web server's address."""
    port: Annotated[int, Field(ge=0, le=65535)] = 2575
    allow: tuple[IPvAnyNetwork, ...] = ()
    tls: FeedTls | None = None
    largest_frame_kb: Annotated[int, Field(ge=16, le=16_384)] = 1024

    authorities: Annotated[dict[Text, Text], Field(min_length=1)]
    """Maps each assigning authority in PID-3 to its FHIR identifier system.

    If a message has identifiers from several of them, the one listed first here is used.
    """
    units: dict[Text, Text] = Field(default_factory=dict)
    """Maps each location code in PV1-3 to a unit.

    A code with its facility is written `ICU^EAST`.
    """
    patient_classes: Annotated[tuple[Text, ...], Field(min_length=1)] = WITH_A_BED
    other_classes: tuple[Text, ...] = ()
    """The site's own PV1-2 codes for patients who are not in a bed."""
    processing_id: Literal["P", "T", "D"] = "P"
    encoding: Literal["cp1252", "utf-8", "latin-1", "iso8859-2", "iso8859-15"] = USUAL_ENCODING
    acknowledge: Acknowledge = "as-asked"
    lab_time: LabTime = "collection"
    unverified: bool = False

    carries: Annotated[tuple[Stream, ...], Field(min_length=1)] = ("adt", "vitals", "labs")
    silent_minutes: Annotated[float, Field(gt=0, le=60)] = 10
    retired_senders: tuple[Text, ...] = ()
    """The senders that have stopped for good, whose silence is therefore no fault."""
    poll_minutes: Annotated[float, Field(gt=0, le=30)] = 15
    """How often a well patient is polled while the feed is live and has missed nothing."""

    @model_validator(mode="after")
    def _knows_its_peers(self) -> Self:
        if any(network.prefixlen == 0 for network in self.allow):
            raise ValueError("allow would let anyone send results; name the senders' addresses")
        if not (self.allow or (self.tls and self.tls.client_ca_file)):
            raise ValueError("anyone could send results; set allow, or tls.client_ca_file")
        return self

    @property
    def silence(self) -> timedelta:
        return timedelta(minutes=self.silent_minutes)

    def has_a_bed(self, patient_class: str) -> bool | None:
        """Returns whether a PV1-2 patient class means that the patient is in a bed.

        The result is None if the class is missing or unknown, in which case the EHR is asked.
        """
        if patient_class in map(str.upper, self.patient_classes):
            return True
        known = (*WITH_A_BED, *WITHOUT_A_BED, *map(str.upper, self.other_classes))
        return False if patient_class in known else None
