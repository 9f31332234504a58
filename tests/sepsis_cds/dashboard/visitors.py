"""What the app's script does in a browser, done with the test client."""

import html
import re

import httpx

from tests.sepsis_cds.harness import EHR_URL

ROLES = {role: [f"Practitioner/{role}"] for role in ("operations", "audit")}
ROLES["ward"] = ["Practitioner/ward", "Practitioner/validation"]
ROLES["validation"] = ["Practitioner/validation"]


def text_of(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def attribute(name, markup):
    return html.unescape(re.search(rf'{name}="([^"]*)"', markup)[1])


def authorised(site, user="ward", patient=None, app_context=None, **claims):
    """What the browser holds on its return from the EHR."""
    site.ehr.sign_in.claims = {"fhirUser": f"{EHR_URL}/Practitioner/{user}"} | claims
    if patient:
        launch = {"iss": EHR_URL, "launch": site.ehr.sign_in.launch(patient, app_context)}
        shell = site.client.get("/app/launch", params=launch).text
    else:
        shell = site.client.get("/app/sign-in").text
    form = httpx.URL(attribute("data-authorize", shell)).params
    asked = httpx.Request("POST", attribute("data-post-to", shell), data=dict(form))
    back = httpx.URL(site.ehr.transport().handle_request(asked).headers["Location"])
    return dict(back.params) | {"verifier": attribute("data-verifier", shell)}


class Visitor:
    def __init__(self, site, *who, **claims):
        self.site = site
        reply = site.client.post("/app/session", json=authorised(site, *who, **claims))
        self.secret, self.home = reply.raise_for_status().json()["secret"], reply.json()["home"]

    def get(self, path, refresh=False, **params):
        headers = {"Authorization": f"Bearer {self.secret}"} | (
            {"X-Refresh": "1"} if refresh else {}
        )
        return self.site.client.get(path, params=params or None, headers=headers)

    def post(self, path, **body):
        headers = {"Authorization": f"Bearer {self.secret}"}
        return self.site.client.post(path, json=body, headers=headers)

    def answer(self, patient_id, answer, **more):
        shown = {
            "assessment": self.site.latest(patient_id).id,
            "shown": self.site.clock().isoformat(),
        } | more
        return self.post(f"{self.page_of(patient_id)}/answer", answer=answer, **shown)

    def read(self, path, **params):
        return text_of(self.get(path, **params).raise_for_status().text)

    def page_of(self, patient_id):
        return f"/app/patients/{self.site.state(patient_id).key}"

    def ward(self, **params):
        """Each row's text by patient id, in the order shown."""
        rows = re.findall(r'<tr id="patient-.*?</tr>', self.get("/app/ward", **params).text, re.S)
        return {re.search(r"MRN-([\w-]+)", row)[1]: text_of(row) for row in rows}
