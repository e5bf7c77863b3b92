// Three comforts. Every page works without them.
"use strict";

for (const hint of document.querySelectorAll(".keys")) hint.hidden = false;

document.addEventListener("keydown", (event) => {
  const editor = event.target.closest(".editor");
  if (editor && event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    editor.requestSubmit(editor.querySelector(".primary"));
  }
});

// Back can bring a page from the browser's memory, after the right to see it has ended.
addEventListener("pageshow", async (event) => {
  if (!event.persisted) return;
  const reply = await fetch(location.href, { method: "HEAD" }).catch(() => null);
  if ([401, 403].includes(reply?.status)) location.replace(location.pathname + location.search);
});

// The part of a page that follows running work is fetched again, and keeps its focus and scrolling.
async function follow() {
  const reachable = (part) => [...part.querySelectorAll("a, button, input, [tabindex]")];
  let live, shown;
  while ((live = document.querySelector("#live[data-live]"))) {
    await new Promise((wake) => setTimeout(wake, 1000 * (live.dataset.live || 1)));
    if (document.hidden) continue;
    const html = await fetch(location.href).then((reply) => reply.text(), () => null);
    if (html === null) continue;
    const fresh = new DOMParser().parseFromString(html, "text/html").getElementById("live");
    if (!fresh) return location.assign(location.pathname + location.search);
    if (shown === (shown = fresh.outerHTML.replace(/name="submission" value="\w+"/g, ""))) continue;
    const focused = document.activeElement;
    const place = reachable(live).indexOf(focused);
    const scrolled = [...live.querySelectorAll(".sheet")].map((it) => [it.scrollLeft, it.scrollTop]);
    live.replaceWith(fresh);
    fresh.querySelectorAll(".sheet").forEach((it, index) => it.scrollTo(...(scrolled[index] ?? [0, 0])));
    if (place >= 0) (focused.id ? document.getElementById(focused.id) : reachable(fresh)[place])?.focus({ preventScroll: true });
  }
}

follow();
