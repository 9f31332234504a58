// Each button posts its name and value, and the panel is drawn again. The framed app is left alone.

const panel = document.getElementById("panel");
let timer;

async function act(name, value = "") {
  const reply = await fetch(location.pathname, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ name, value }),
  }).catch(() => null);
  document.getElementById("lost").hidden = Boolean(reply?.ok);
  if (!reply?.ok) return;
  const focused = document.activeElement.id;
  panel.innerHTML = await reply.text();
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  awaitResults();
}

function awaitResults() {
  clearTimeout(timer);
  if (panel.querySelector("[data-awaiting]")) timer = setTimeout(act, 1000, "check");
}

panel.addEventListener("click", ({ target }) => {
  if (target.matches("button")) act(target.name, target.value);
});
document.getElementById("patient").addEventListener("change", ({ target }) => {
  location.assign(target.value);
});
awaitResults();
