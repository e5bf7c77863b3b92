// Comforts. Every page works without them.
"use strict";

for (const hint of document.querySelectorAll(".keys, [data-copy], [data-tick]")) hint.hidden = false;

// Without TLS a page has no clipboard, but it can still copy what is selected.
document.addEventListener("click", async ({ target: button }) => {
  if (!button.dataset?.copy) return;
  const field = document.getElementById(button.dataset.copy);
  field.select();
  const isCopied = await navigator.clipboard?.writeText(field.value).then(() => true, () => false);
  button.textContent = isCopied || document.execCommand("copy") ? "Copied" : "Press Ctrl-C";
  setTimeout(() => (button.textContent = "Copy"), 2000);
});

document.addEventListener("keydown", (event) => {
  const editor = event.target.closest(".editor");
  if (editor && event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    editor.requestSubmit(editor.querySelector(".primary"));
  }
});

// An upload may take long, and a second click would start it again.
document.addEventListener("submit", ({ target: form, submitter: button }) => {
  if (form.enctype !== "multipart/form-data") return;
  Object.assign(button, { textContent: "Uploading…", disabled: true });
  form.addEventListener("change", () => Object.assign(button, { textContent: "Upload", disabled: false }), { once: true });
});

document.addEventListener("click", ({ target: button }) => {
  if (!button.dataset?.tick) return;
  const boxes = [...document.getElementById(button.dataset.tick).querySelectorAll("input")];
  const checked = boxes.some((box) => !box.checked);
  for (const box of boxes) box.checked = checked;
  button.dispatchEvent(new Event("input", { bubbles: true }));
});

// The site writes the command that equals a job's form. Only its answer to the latest edit is shown.
let edits = 0;
document.addEventListener("input", async ({ target: { form } }) => {
  const command = form?.querySelector("#command");
  if (!command) return;
  const edit = ++edits;
  command.classList.add("stale");
  await pause(0.25);
  if (edit !== edits) return;
  const body = new URLSearchParams([...new FormData(form), ["action", "command"]]);
  const text = await fetch(form.getAttribute("action"), { method: "POST", body }).then((reply) => reply.text(), () => "");
  const fresh = new DOMParser().parseFromString(text, "text/html").getElementById("command");
  if (!fresh || edit !== edits) return;
  command.replaceChildren(...fresh.childNodes);
  command.classList.remove("stale");
});

// Back can bring a page from the browser's memory, after the right to see it has ended.
addEventListener("pageshow", async (event) => {
  if (!event.persisted) return;
  const reply = await fetch(location.href, { method: "HEAD" }).catch(() => null);
  if ([401, 403].includes(reply?.status)) location.replace(location.pathname + location.search);
});

// Makes `old` like `fresh`, but keeps its elements, and with them the focus, scrolling and any open question.
function update(old, fresh) {
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) return old.replaceWith(fresh);
  if (!(old instanceof Element)) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  // A form must keep its random value between the two halves of a double click.
  if (old.name === "submission" && fresh.name === "submission") return;
  const isVisitors = (name) => name === "open" && old instanceof HTMLDetailsElement;
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name) && !isVisitors(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value && !isVisitors(name)) old.setAttribute(name, value);
  // An element with an id stays itself, whatever has come or gone before it.
  const wanted = new Set([...fresh.children].map((it) => it.id));
  const rest = [...old.childNodes];
  for (const child of [...fresh.childNodes]) {
    const place = child.id ? rest.findIndex((it) => it.id === child.id) : -1;
    for (const gone of rest.splice(0, Math.max(place, 0))) gone.remove();
    if (rest.length && (place >= 0 || !rest[0].id || !wanted.has(rest[0].id))) update(rest.shift(), child);
    else old.insertBefore(child, rest[0] ?? null);
  }
  for (const gone of rest) gone.remove();
}

// A button that moved between the press and the release would lose its click.
let isPressed = false;
addEventListener("pointerdown", (event) => (isPressed = !event.button && !!event.target.closest("a, button, summary")));
for (const name of ["pointerup", "pointercancel", "blur"]) addEventListener(name, () => (isPressed = false));

const pause = (seconds) => new Promise((wake) => setTimeout(wake, 1000 * seconds));

// Null if the site gives no page. A proxy answers for a dead server with a page of its own.
async function fetchPage(address) {
  try {
    const reply = await fetch(address, { signal: AbortSignal.timeout(10_000) });
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    return reply.status < 500 && page.getElementById("main") ? page : null;
  } catch {
    return null;
  }
}

// The part of a page that shows running work is fetched again. The rest, and any text in its editor, stays.
async function follow() {
  const silence = Object.assign(document.createElement("p"), { className: "problem", role: "alert" });
  silence.textContent = "The site does not answer, so what you see below may be out of date. This page keeps trying.";
  let live;
  while ((live = document.querySelector("#live[data-live]"))) {
    await pause(live.dataset.live || 1);
    if (document.hidden) continue;
    const page = await fetchPage(live.dataset.source ?? location.href);
    while (isPressed) await pause(0.2);
    live.classList.toggle("stale", !page);
    if (!page) {
      if (!silence.isConnected) live.before(silence);
      continue;
    }
    silence.remove();
    const fresh = page.getElementById("live");
    if (fresh) update(live, fresh);
    else live.replaceWith(page.querySelector("[role=alert]") ?? "");
    document.getElementById("after-live")?.replaceWith(page.getElementById("after-live") ?? "");
  }
}

follow();
