"""A simulated FHIR server, which can be as strict and as peculiar as Epic."""

from sepsis_cds.demo.ehr.faults import Fault
from sepsis_cds.demo.ehr.simulated import SimulatedEhr

__all__ = ["Fault", "SimulatedEhr"]
