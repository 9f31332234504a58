apiVersion: v2
name: sepsis-cds
description: Hourly sepsis risk from FHIR, as CDS Hooks cards
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.25.0-0"
