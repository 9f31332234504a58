// Carries the PKCE verifier across the visit to the EHR. A frame that is denied storage still
// keeps its name, which is borrowed and then given back, since the EHR may address it by that.

function keep(state, text) {
  try {
    sessionStorage.setItem(state, text);
  } catch {
    window.name = `${state} ${text} ${window.name}`;
  }
}

function take(state) {
  try {
    const text = sessionStorage.getItem(state);
    sessionStorage.removeItem(state);
    return text;
  } catch {
    const [named, text, ...own] = window.name.split(" ");
    if (named !== state) return null;
    window.name = own.join(" ");
    return text;
  }
}

function post(action, address) {
  const form = Object.assign(document.createElement("form"), { method: "post", action });
  const own = new URL(action).searchParams;
  for (const [name, value] of new URL(address).searchParams) {
    const input = Object.assign(document.createElement("input"), { type: "hidden", name, value });
    if (!own.has(name)) form.append(input);
  }
  document.body.appendChild(form).submit();
}

export function startSignIn({ authorize, postTo, state, verifier, base, launched }) {
  const wanted = location.hash.slice(1);
  const next = wanted.startsWith(`${base}/`) && wanted !== `${base}/` ? wanted : undefined;
  keep(state, JSON.stringify({ verifier, next, launched: launched !== undefined }));
  if (postTo) post(postTo, authorize);
  else location.replace(authorize);
}

export async function finishSignIn({ base }) {
  const { code, state } = Object.fromEntries(new URLSearchParams(location.search));
  const { verifier = "none", next, launched } = JSON.parse(take(state) ?? "{}");
  history.replaceState({ launched }, "", `${base}/`);
  const reply = await fetch(`${base}/session`, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ code, state, verifier }),
  });
  return reply.ok ? { ...(await reply.json()), next } : { problem: await reply.text() };
}
