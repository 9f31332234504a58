// Fetches server-rendered pages with the session's secret, and keeps them current.
//
// The session lives in this frame's own history entries. That needs no cookie or storage, which
// browsers deny to frames, and two charts side by side cannot share it.

import { answer, forgetFailure, redrawing } from "./answers.js";
import { morph } from "./morph.js";
import { finishSignIn, startSignIn } from "./sign-in.js";

const settings = document.body.dataset;
const page = document.getElementById("page");
const lost = document.getElementById("lost");
const TIMEOUT_MS = 15000;
const REOPEN = "Open this page again from the patient's chart.";

// Besides the secret, an entry holds `place`, where its page was left, and `ward`, the last list.
let session = history.state;
let pending = null;

const here = () => location.pathname + location.search;
const orders = () => [...page.querySelectorAll("[name=order]:checked")].map((box) => box.value);

function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

function send(url, { headers, ...options } = {}) {
  const secret = { Authorization: `Bearer ${session.secret}` };
  return fetch(url, { ...options, headers: { ...secret, ...headers } });
}

// Only the latest request may draw, so a slow answer never overwrites a newer one.
async function ask(url, options, draw) {
  pending?.abort();
  const own = (pending = new AbortController());
  const timer = setTimeout(() => own.abort(), TIMEOUT_MS);
  try {
    const reply = await send(url, { ...options, signal: own.signal });
    const content = parse(await reply.text());
    const ours = reply.ok || content.querySelector("main");
    if (!ours || (reply.status >= 500 && draw !== show)) throw new Error("no page");
    if (pending !== own) return;
    setLost(false);
    if (reply.redirected) history[options.method ? "pushState" : "replaceState"]({ ...session, place: undefined }, "", reply.url);
    (reply.ok ? draw : show)(content);
  } catch {
    if (pending === own) setLost(true);
  } finally {
    clearTimeout(timer);
    if (pending === own) pending = null;
  }
}

function setLost(isLost) {
  lost.hidden = !isLost;
  page.classList.toggle("stale", isLost);
}

function show(content) {
  const again = content.querySelector("[data-ended] [data-sign-in]");
  if (again) again.hash = here();
  // Signing in afresh would put the ward list, and other patients, inside this patient's chart.
  const signIn = session?.launched && content.querySelector("[data-sign-in]");
  if (signIn) {
    const advice = signIn.previousElementSibling;
    advice.textContent = signIn.closest("[data-ended]") ? REOPEN : `${advice.textContent} ${REOPEN}`;
    signIn.remove();
  }
  page.replaceChildren(content);
  const main = page.querySelector("main");
  document.title = `${main.dataset.title} · Sepsis CDS`;
  const { top = 0, focused } = history.state?.place ?? {};
  scrollTo(0, top);
  if (document.hasFocus()) (document.getElementById(focused) ?? main).focus({ preventScroll: true });
}

const showEnded = () => show(parse(document.getElementById("ended").innerHTML));

function update(content) {
  const focused = document.activeElement.id;
  redrawing(() => {
    for (const part of [...content.children]) morph(document.getElementById(part.id), part);
  });
  if (focused && document.hasFocus()) document.getElementById(focused)?.focus({ preventScroll: true });
}

// The last page goes at once, so that one patient is never seen under another's address.
function open(url, options = {}) {
  forgetFailure();
  page.querySelector("main")?.replaceWith(parse(document.getElementById("loading").innerHTML));
  return ask(url, options, show);
}

function go(url, place) {
  const left = { top: scrollY, focused: document.activeElement.id };
  if (page.querySelector("main").dataset.title === "Ward list") {
    session = { ...session, ward: { url: here(), place: left } };
  }
  history.replaceState({ ...session, place: left }, "");
  history.pushState({ ...session, place }, "", url);
  open(url);
}

function withOrders(address) {
  const url = new URL(address, location.href);
  for (const order of orders()) url.searchParams.append("order", order);
  return url;
}

function refresh() {
  const same = page.querySelector("main").dataset.title;
  return ask(withOrders(here()), { headers: { "X-Refresh": "1" } }, (content) =>
    (content.querySelector("main").dataset.title === same ? update : show)(content),
  );
}

function tick() {
  const state = page.querySelector("main").dataset;
  if ("ended" in state) return;
  if (Date.now() > session.ends) {
    pending?.abort();
    pending = null;
    setLost(false);
    showEnded();
  } else if (!pending && "live" in state) refresh();
  else if (!pending && "retry" in state) ask(here(), {}, show);
}

const fieldsOf = (form, submitter) => [...new FormData(form, submitter)].filter(([, value]) => value);

// An export beside a form has the form's filters as they are typed, whether or not they were applied.
async function download(link) {
  const [url, form] = [new URL(link.href), link.closest("form")];
  if (form && !form.reportValidity()) return;
  if (form) url.search = new URLSearchParams(fieldsOf(form));
  try {
    const reply = await send(url);
    if (!reply.ok) return show(parse(await reply.text()));
    const file = URL.createObjectURL(await reply.blob());
    const [, name] = reply.headers.get("Content-Disposition").match(/filename="(.*)"/);
    Object.assign(document.createElement("a"), { href: file, download: name }).click();
    URL.revokeObjectURL(file);
  } catch {
    setLost(true);
  }
}

function onClick(event) {
  const link = event.target.closest("a[href]");
  if (!link || "leave" in link.dataset) return;
  const isFile = link.hasAttribute("download");
  if (!isFile && (event.ctrlKey || event.metaKey || event.shiftKey)) return;
  event.preventDefault();
  if (isFile) download(link);
  else if ("return" in link.dataset && session.ward) go(session.ward.url, session.ward.place);
  else go(link.href);
}

function onSubmit(event) {
  event.preventDefault();
  const form = event.target;
  const fields = fieldsOf(form, event.submitter);
  if (form.method === "get") {
    return go(`${form.action}?${new URLSearchParams(fields)}`, { focused: document.activeElement.id });
  }
  const body = JSON.stringify(Object.fromEntries(fields));
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body };
  if (!("answer" in form.dataset)) return ask(form.action, options, show);
  answer(() => post(form.action, options), refresh);
}

// Unlike a request for a page, an answer is never called off by a later request.
async function post(url, options) {
  const reply = await send(url, { ...options, signal: AbortSignal.timeout(TIMEOUT_MS) });
  const problem = parse(await reply.text()).querySelector(".message h1");
  return { ok: reply.ok, why: problem && `${problem.textContent}.` };
}

function onChange({ target }) {
  if (target.name === "order") ask(withOrders(target.closest("[data-what-if]").dataset.whatIf), {}, update);
  else if ("submit" in target.dataset) target.form.requestSubmit();
}

function run() {
  page.addEventListener("click", onClick);
  page.addEventListener("submit", onSubmit);
  page.addEventListener("change", onChange);
  history.scrollRestoration = "manual";
  addEventListener("popstate", () => open(here()));
  // Browsers slow the timers of a hidden tab.
  document.addEventListener("visibilitychange", () => document.hidden || tick());
  setInterval(tick, 1000 * settings.refresh);
  open(here());
}

if (settings.authorize) {
  startSignIn(settings);
} else if ("callback" in settings) {
  try {
    const done = await finishSignIn(settings);
    session = history.state;
    if (done.problem) show(parse(done.problem));
    else {
      session = { ...session, secret: done.secret, ends: Date.now() + 1000 * done.seconds };
      history.replaceState(session, "", done.next ?? done.home);
      run();
    }
  } catch {
    session = history.state;
    showEnded();
  }
} else if (session?.secret) {
  run();
} else if (session?.launched) {
  showEnded();
} else {
  location.replace(`${settings.home}/sign-in#${here()}`);
}
