// The pages that follow the server: a session's, and the inbox.
import { fetchPage, isReachable, setConnection } from "./connection.js";
import { patch } from "./patch.js";

const GATHER_MS = 150;
const RETRY_MS = 3000;
const POLL_MS = 10000;
const TICK_MS = 250;
const byId = (id) => document.getElementById(id);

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

export function followSession(session) {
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
          break;
        }
        growing(() => (patch(session, fresh), showDraft()));
        restartCountdown();
        document.title = session.dataset.title;
        if (stream?.readyState === EventSource.CLOSED) setTimeout(listen, RETRY_MS);
        // A long session is slow to draw, and its watchers must leave the server time for other work.
        pause = Math.max(GATHER_MS, 3 * (performance.now() - began));
      } catch {
        due = true;
        pause = RETRY_MS;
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

  async function probe() {
    if (document.hidden || document.body.dataset.connection || (await isReachable())) return;
    setConnection("lost");
    listen();
    refresh();
  }

  setInterval(probe, POLL_MS);
  addEventListener("offline", probe);
  document.addEventListener("visibilitychange", listen);
  listen();
}

/** Items never move under the pointer, where a click meant for one would approve another. */
export function followInbox(inbox) {
  async function look() {
    if (document.hidden) return;
    const page = await fetchPage(`/${location.search}`).catch(() => null);
    const fresh = page?.getElementById("inbox");
    if (!fresh || fresh.dataset.waiting === inbox.dataset.waiting) return;
    document.title = page.title;
    if (inbox.dataset.waiting) {
      byId("stale").hidden = false;
    } else {
      inbox.replaceWith(fresh);
      inbox = fresh;
    }
  }
  setInterval(look, POLL_MS);
  addEventListener("offline", look);
  addEventListener("online", look);
  document.addEventListener("visibilitychange", look);
}
