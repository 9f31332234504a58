// Makes sure that a clinician gives the answer that they meant, and knows when it did not arrive.

const SETTLE_MS = 800;
const LOST = "The server did not reply. Look at this patient's page, and answer again if it has not changed.";

const unsent = document.getElementById("unsent");
const buttons = () => [...document.querySelectorAll("[data-answer] button")];
let isSending = false;
let settling = null;

unsent.querySelector("button").addEventListener("click", forgetFailure);

export function forgetFailure() {
  unsent.hidden = true;
}

// Unlike `disabled`, this leaves the focus where it is.
function mark() {
  const isHeld = isSending || settling !== null;
  for (const button of buttons()) button.ariaDisabled = isHeld ? "true" : null;
}

function hold() {
  clearTimeout(settling);
  settling = setTimeout(() => {
    settling = null;
    mark();
  }, SETTLE_MS);
}

const layout = () =>
  buttons().map((each) => [each.id, each.offsetLeft, each.offsetTop]).join();

// A redraw can move another button under the pointer, so for a moment none of them acts.
export function redrawing(draw) {
  const before = layout();
  draw();
  if (layout() !== before) hold();
  mark();
}

// `send` posts the answer, and `refresh` draws the page again.
export async function answer(send, refresh) {
  if (isSending || settling !== null) return;
  isSending = true;
  mark();
  // The clinician may have opened another patient by the time that the answer fails.
  const patient = document.querySelector("main h1").textContent.trim();
  const reply = await send().catch(() => null);
  unsent.querySelector("span").textContent = `${patient}: ${reply?.why ?? LOST}`;
  unsent.hidden = Boolean(reply?.ok);
  await refresh();
  isSending = false;
  hold();
  mark();
  // Another answer's button may now be the one that has the focus.
  if (document.activeElement.matches("body, [data-answer] button")) {
    (document.getElementById("episode") ?? document.querySelector("main")).focus();
  }
}
