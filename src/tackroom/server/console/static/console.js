// Live updates and keyboard shortcuts. Every page works without them.
"use strict";

const GATHER_MS = 150, RETRY_MS = 3000, INBOX_MS = 10000, CHORD_MS = 1500, SENDING_MS = 15000, TICK_MS = 250;
const byId = (id) => document.getElementById(id);

/** Null where the server no longer shows it to this browser. It throws where another try may work. */
async function fetchPage(path) {
  const answer = await fetch(path, { redirect: "manual" });
  if (answer.status === 429 || answer.status >= 500) throw new Error(answer.statusText);
  return answer.ok ? new DOMParser().parseFromString(await answer.text(), "text/html") : null;
}

/** Make `shown` like `fresh`, and leave alone what is the reader's: forms, what is folded out, focus and scrolling. */
function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeType !== Node.ELEMENT_NODE) return void (shown.nodeValue = fresh.nodeValue);
  if (shown.matches("form, noscript, [data-keep]")) return;
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
  // Nodes with an id keep their order, so none is ever moved, which would cost it its focus.
  const wanted = new Set([...fresh.children].map((child) => child.id));
  for (const child of [...shown.children]) if (child.id && !wanted.has(child.id)) child.remove();
  const present = new Set([...shown.children].map((child) => child.id));
  let at = shown.firstChild;
  const drop = () => ([at] = [at.nextSibling, at.remove()]);
  for (const next of [...fresh.childNodes]) {
    if (next.id && present.has(next.id)) while (at && at.id !== next.id) drop();
    if (at && at.nodeName === next.nodeName && at.id === next.id) {
      patch(at, next);
      at = at.nextSibling;
    } else {
      shown.insertBefore(next, at);
    }
  }
  while (at) drop();
}

/** A reader who is at the end of the page stays there as it grows. */
function growing(change) {
  const page = document.documentElement;
  const atEnd = scrollY > 0 && scrollY + innerHeight >= page.scrollHeight - 40;
  change();
  if (atEnd) scrollTo(0, page.scrollHeight);
}

/** The server says how many seconds are left, so the browser's clock need not agree with its own. */
function countDown() {
  let deadline = 0;
  function tick() {
    const shown = byId("countdown"), left = Math.ceil((deadline - performance.now()) / 1000);
    if (shown) shown.textContent = left > 0 ? `Trying again in ${left} s.` : "Trying again.";
  }
  function restart() {
    deadline = performance.now() + 1000 * (byId("countdown")?.dataset.seconds ?? 0);
  }
  restart();
  setInterval(tick, TICK_MS);
  return restart;
}

function followSession(session) {
  const cards = { text: byId("draft"), reasoning: byId("reasoning") }, path = session.dataset.path;
  const restartCountdown = countDown();
  let stream = null, due = false, busy = false, writing = {};

  function showDraft() {
    for (const [kind, card] of Object.entries(cards)) {
      card.querySelector("p").textContent = writing[kind] ?? "";
      card.hidden = !writing[kind];
    }
  }

  async function refresh() {
    due = true;
    if (busy) return;
    busy = true;
    let pause = GATHER_MS;
    while (due && !document.hidden) {
      await new Promise((resolve) => setTimeout(resolve, pause));
      due = false;
      const began = performance.now();
      try {
        const fresh = (await fetchPage(`${path}/live`))?.getElementById("session");
        if (!fresh) {
          stream?.close();
          byId("stale").hidden = false;
          break;
        }
        growing(() => (patch(session, fresh), showDraft()));
        restartCountdown();
        document.title = session.dataset.title;
        if (stream?.readyState === EventSource.CLOSED) setTimeout(listen, RETRY_MS);
        // A long session is slow to draw, and its watchers must leave the server time for other work.
        pause = Math.max(GATHER_MS, 3 * (performance.now() - began));
      } catch {
        [due, pause] = [true, RETRY_MS];
      }
    }
    busy = false;
  }

  // A browser has only six connections to a server, so a hidden tab holds none.
  function listen() {
    stream?.close();
    stream = null;
    if (document.hidden) return;
    stream = new EventSource(`/v1${path}/events?stay=true&after=${session.dataset.after}`);
    // Each connection tells the reply under way from its start.
    stream.addEventListener("open", () => (writing = {}));
    for (const kind of Object.keys(cards)) {
      stream.addEventListener(kind, (event) => {
        writing[kind] = (writing[kind] ?? "") + JSON.parse(event.data).text;
        growing(showDraft);
      });
    }
    stream.addEventListener("entry", (event) => {
      if (["replied", "request_failed", "stopped"].includes(JSON.parse(event.data).kind)) writing = {};
    });
    for (const kind of ["entry", "stir", "rest", "error"]) stream.addEventListener(kind, refresh);
  }

  document.addEventListener("visibilitychange", listen);
  listen();
}

/** Items never move under the pointer, where a click meant for one would approve another. */
function followInbox(inbox) {
  async function look() {
    if (document.hidden) return;
    const page = await fetchPage(`/${location.search}`).catch(() => null);
    const fresh = page?.getElementById("inbox");
    if (!fresh || fresh.dataset.waiting === inbox.dataset.waiting) return;
    document.title = page.title;
    if (inbox.dataset.waiting) byId("stale").hidden = false;
    else inbox.replaceWith((inbox = fresh));
  }
  setInterval(look, INBOX_MS);
  document.addEventListener("visibilitychange", look);
}

function step(by) {
  const items = [...document.querySelectorAll("[data-item], #timeline > .timeline > .row")].filter((it) => it.offsetParent);
  const at = items.findIndex((item) => item.contains(document.activeElement));
  const next = items[Math.max(at + by, 0)];
  if (!next) return;
  next.tabIndex = -1;
  next.focus({ focusVisible: true });
}

// Shortcuts only lead somewhere. None answers, merges or cancels.
let chordUntil = 0;
document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (target.matches("input, textarea, select")) {
    if (key === "Escape") target.blur();
    // A browser would send the form, and the one with a box to tick merges.
    if (key === "Enter" && target.matches("#merge [type=checkbox]")) return event.preventDefault();
    if (key === "Enter" && (event.ctrlKey || event.metaKey)) {
      event.preventDefault();
      // Where the buttons are different answers of the same weight, the person must choose one.
      const buttons = target.form?.querySelectorAll("button") ?? [];
      if (buttons.length && buttons.length < 3) target.form.requestSubmit(buttons[0]);
    }
    return;
  }
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const keys = event.timeStamp < chordUntil ? `g ${key}` : key;
  chordUntil = keys === "g" ? event.timeStamp + CHORD_MS : 0;
  const named = [...document.querySelectorAll("[data-keys]")].find((each) => each.dataset.keys === keys);
  if (named?.matches("input, textarea")) named.focus();
  else if (named) named.click();
  else if (keys === "j" || keys === "k") step(keys === "j" ? 1 : -1);
  else if (keys === "Enter" && target.matches("li[data-item], article")) target.querySelector("a[data-open]")?.click();
  else return;
  event.preventDefault();
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  if (form.hasAttribute("aria-busy")) return event.preventDefault();
  form.setAttribute("aria-busy", "true");
  // The person may stop the loading, and must then be able to send it again.
  setTimeout(() => form.removeAttribute("aria-busy"), SENDING_MS);
});

document.addEventListener("click", (event) => {
  const fold = event.target.closest(".fold > summary")?.parentElement;
  if (fold && !fold.open) setTimeout(() => fold.querySelector("textarea, .field input")?.focus());
});

if (byId("session")) followSession(byId("session"));
if (byId("inbox")) followInbox(byId("inbox"));
