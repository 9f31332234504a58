// Drives each discovered service with Medplum's CDS client, and validates the draft orders.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

const { packages, fhir, cds, context, tokens } = JSON.parse(readFileSync(0, "utf8"));
const require = createRequire(`${packages}/`);
const core = require("@medplum/core");
const { readJson } = require("@medplum/definitions");
for (const name of ["types", "resources"]) {
  core.indexStructureDefinitionBundle(readJson(`fhir/r4/profiles-${name}.json`));
}

// The client sends no JWT of its own.
const signed = (url, options) => {
  const token = tokens[new URL(url).pathname];
  const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
  return fetch(url, { ...options, headers });
};
const client = new core.MedplumClient({
  baseUrl: new URL("/", fhir).href,
  fhirUrlPath: "fhir",
  cdsServicesUrl: `${cds}/cds-services`,
  fetch: signed,
});

const answers = {};
for (const service of (await client.getCdsServices()).services) {
  const user = { resourceType: "Practitioner", id: service.id };
  const own = { ...context, userId: `Practitioner/${user.id}` };
  const request = await core.buildCdsRequest(client, user, service, own);
  const { cards } = await client.callCdsService(service.id, request);
  const drafts = cards.flatMap((card) => card.suggestions.map((s) => s.actions[0].resource));
  answers[service.hook] = { cards, drafts, issues: drafts.flatMap((r) => core.validateResource(r)) };
}
console.log(JSON.stringify(answers));
