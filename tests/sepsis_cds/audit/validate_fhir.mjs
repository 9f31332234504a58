// Prints what Medplum's validator and npm's `fhir` find wrong with each resource.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

const require = createRequire(`${process.argv[2]}/`);
const core = require("@medplum/core");
const { readJson } = require("@medplum/definitions");
const fhir = new (require("fhir").Fhir)();
for (const name of ["types", "resources"]) {
  core.indexStructureDefinitionBundle(readJson(`fhir/r4/profiles-${name}.json`));
}

function faults(resource) {
  const found = fhir.validate(resource).messages.filter((m) => m.severity === "error");
  try {
    return [...found, ...core.validateResource(resource)];
  } catch (error) {
    return [...found, error.message];
  }
}
console.log(JSON.stringify(JSON.parse(readFileSync(0, "utf8")).map(faults)));
