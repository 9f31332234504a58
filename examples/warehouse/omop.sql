-- The tables that validation needs, from an OMOP CDM 5.4 database on PostgreSQL. Save each result
-- as its own CSV or Parquet file, all in one folder.
--
-- These queries have not been tried on a real warehouse. The tables must have times of day, and not
-- only dates.

-- The cohort is every emergency visit and admission of the period, and not only the septic ones.
CREATE TEMPORARY TABLE cohort AS
SELECT visit_occurrence_id, person_id
FROM visit_occurrence
WHERE visit_concept_id IN (9201, 9203, 262)
  AND visit_start_date >= '2026-01-01' AND visit_start_date < '2026-07-01';

-- visit_occurrence.csv
SELECT visit_occurrence_id, person_id, visit_concept_id, visit_start_datetime, visit_end_datetime,
       discharged_to_concept_id, discharged_to_source_value
FROM visit_occurrence WHERE visit_occurrence_id IN (SELECT visit_occurrence_id FROM cohort);

-- person.csv
SELECT person_id, gender_concept_id, birth_datetime, year_of_birth, race_source_value,
       ethnicity_source_value
FROM person WHERE person_id IN (SELECT person_id FROM cohort);

-- visit_detail.csv
SELECT visit_occurrence_id, visit_detail_start_datetime, care_site_id, visit_detail_source_value
FROM visit_detail WHERE visit_occurrence_id IN (SELECT visit_occurrence_id FROM cohort);

-- care_site.csv
SELECT care_site_id, care_site_name FROM care_site;

-- measurement.csv
SELECT person_id, visit_occurrence_id, measurement_concept_id, measurement_datetime,
       value_as_number, unit_concept_id, measurement_source_value, value_source_value,
       unit_source_value
FROM measurement WHERE visit_occurrence_id IN (SELECT visit_occurrence_id FROM cohort);

-- drug_exposure.csv. Every row counts as given, so keep only administration records.
SELECT person_id, visit_occurrence_id, drug_concept_id, drug_exposure_start_datetime,
       drug_exposure_end_datetime, route_concept_id, drug_source_value, route_source_value
FROM drug_exposure
WHERE visit_occurrence_id IN (SELECT visit_occurrence_id FROM cohort)
  AND drug_type_concept_id IN (32818, 38000180);

-- procedure_occurrence.csv
SELECT person_id, visit_occurrence_id, procedure_concept_id, procedure_datetime,
       procedure_end_datetime, procedure_source_value
FROM procedure_occurrence WHERE visit_occurrence_id IN (SELECT visit_occurrence_id FROM cohort);

-- concept.csv. It is held in memory, so it has only the concepts that are used.
SELECT concept_id, concept_name, concept_code
FROM concept
WHERE concept_id IN (
    SELECT measurement_concept_id FROM measurement
    UNION SELECT drug_concept_id FROM drug_exposure
    UNION SELECT route_concept_id FROM drug_exposure
    UNION SELECT procedure_concept_id FROM procedure_occurrence
    UNION SELECT discharged_to_concept_id FROM visit_occurrence
);
