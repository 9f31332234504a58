"""The service that joins the engine, the EHR and CDS Hooks."""
