// Each button posts its name and value, and the panel is drawn again. The framed app is left alone.

const panel = document.getElementById("panel");
let drawn = null;
let turn = Promise.resolve();

async function post(name, value) {
  const reply = await fetch(location.href, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ name, value }),
  }).catch(() => null);
  document.getElementById("lost").hidden = Boolean(reply?.ok);
  const html = reply?.ok ? await reply.text() : drawn;
  if (html === drawn) return;
  const focused = document.activeElement.id;
  panel.innerHTML = drawn = html;
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

// One at a time, so that an older answer never draws over a newer one.
const act = (name, value = "") => (turn = turn.then(() => post(name, value)));

async function watch() {
  await act("check");
  setTimeout(watch, 1000);
}

panel.addEventListener("click", ({ target, detail }) => {
  if (target.matches("button") && detail < 2) act(target.name, target.value);
});
const [patient, user] = ["patient", "user"].map((id) => document.getElementById(id));
for (const choice of [patient, user]) {
  choice.addEventListener("change", () => location.assign(`${patient.value}?user=${user.value}`));
}
// Going back restores the choice that was made on leaving, which names the next patient.
addEventListener("pageshow", () => {
  for (const option of [...patient.options, ...user.options]) option.selected = option.defaultSelected;
});
watch();
