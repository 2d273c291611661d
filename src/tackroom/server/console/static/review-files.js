// The files of a change: loading them as they come near, more context, viewed marks, and who wrote a line.
import { attempt, fetchPart, onClick, onSubmit, plural, queryOf, send } from "./review-requests.js";

const FILES_AT_ONCE = 20, ROWS_AT_ONCE = 1500, ROW_REM = 1.25;
export const files = [...document.querySelectorAll(".file")];
export const bodyOf = (file) => file.querySelector(".body");
export const entryOf = (file) => document.querySelector(`#files [data-jump="${file.id}"]`);
const loading = new Map();

/** Keep the merge's warning true: a file counts once all of it is on the page, or it is marked as viewed. */
function recount(file) {
  const isWhole = bodyOf(file).matches("[data-readable]") && !file.querySelector(".rest");
  const isShown = isWhole || file.matches(".viewed");
  const warning = document.getElementById("unshown");
  if (!warning || isShown === file.matches("[data-shown]")) return;
  file.toggleAttribute("data-shown", isShown);
  const count = Number(warning.dataset.count) + (isShown ? -1 : 1);
  warning.dataset.count = count;
  warning.querySelector("span").textContent = plural(count, "file");
  warning.hidden = count === 0;
}

function changed(file) {
  recount(file);
  file.dispatchEvent(new Event("rows", { bubbles: true }));
}

async function loadBatch(batch) {
  const part = await fetchPart(`/files/${batch.map((file) => file.dataset.version)}`);
  const left = [];
  for (const file of batch) {
    const body = part.querySelector(`.body[data-version="${file.dataset.version}"]`);
    if (body) bodyOf(file).replaceWith(body);
    if (body) changed(file);
    else left.push(file);
  }
  if (left.length) await loadBatch(left);
}

/** It never throws: a file that could not be loaded says why, and keeps its link. */
export function load(wanted) {
  const queue = wanted.filter((file) => bodyOf(file).matches(".unloaded") && !loading.has(file));
  // Two at a time leave the browser connections, and the server time, for what is clicked meanwhile.
  const lanes = [Promise.resolve(), Promise.resolve()];
  while (queue.length) {
    const batch = [];
    for (let rows = 0; queue.length && rows < ROWS_AT_ONCE && batch.length < FILES_AT_ONCE; rows += Number(batch.at(-1).dataset.rows)) {
      batch.push(queue.shift());
    }
    const fetched = lanes.shift().then(() => loadBatch(batch));
    const told = Promise.all(batch.map((file) => attempt(bodyOf(file), bodyOf(file), () => fetched)));
    const done = told.then(() => batch.forEach((file) => loading.delete(file)));
    for (const file of batch) loading.set(file, done);
    lanes.push(done);
  }
  return Promise.all(wanted.map((file) => loading.get(file)));
}

function showMore(link) {
  const gap = link.closest(".gap"), file = link.closest(".file");
  const { open_start = 0, open_end = 0 } = queryOf(link);
  attempt(gap, gap, async () => {
    const part = await fetchPart(`/files/${file.dataset.version}`, { ...gap.dataset, open_start, open_end });
    const rows = [...part.querySelector(".rows").children];
    const hadFocus = gap.contains(document.activeElement);
    gap.replaceWith(...rows);
    const links = rows.flatMap((row) => [...row.querySelectorAll("a")]);
    const again = links.find((each) => each.matches("[data-more]") && each.ariaLabel === link.ariaLabel);
    if (hadFocus) (again ?? links[0] ?? file.querySelector("summary")).focus({ preventScroll: true });
    changed(file);
  });
}

/** What belongs to a line goes below its row, which in the split view holds two lines. */
export const rowOf = (line) => line.closest(".sides") ?? line;

function toggleAuthors(link) {
  const file = link.closest(".file"), why = queryOf(link).why, id = `why-${file.dataset.version}-${why}`;
  const shown = document.getElementById(id);
  link.setAttribute("aria-expanded", !shown);
  if (shown) return void shown.remove();
  const waiting = Object.assign(document.createElement("div"), { id, className: "thread why", textContent: "Tracing the line…" });
  rowOf(link.closest(".line")).after(waiting);
  attempt(waiting, waiting, async () => {
    const part = await fetchPart(`/files/${file.dataset.version}/why`, { why }).finally(() => waiting.replaceChildren());
    const found = Object.assign(part.querySelector(".why"), { id });
    waiting.replaceWith(found);
    found.scrollIntoView({ block: "nearest" });
  });
}

/** A file that closes under the reader leaves its heading where they were. */
export function setOpen(file, isOpen) {
  const wasAbove = file.getBoundingClientRect().top < 0;
  file.querySelector("details").open = isOpen;
  if (!isOpen && wasAbove) file.scrollIntoView();
}

function toggleViewed(form) {
  const file = form.closest(".file"), isViewed = form.elements.viewed.value === "true";
  const marked = attempt(form, bodyOf(file), async () => {
    await send(form);
    form.elements.viewed.value = !isViewed;
    form.querySelector("button").setAttribute("aria-pressed", isViewed);
    for (const each of [file, entryOf(file)?.parentElement]) {
      each?.classList.toggle("viewed", isViewed);
      each?.querySelector(":is(summary, a) > .badge.warn")?.remove();
    }
    const meter = document.querySelector("#progress meter");
    meter.value += isViewed ? 1 : -1;
    document.querySelector("#progress b").textContent = meter.value;
    recount(file);
    setOpen(file, !isViewed);
  });
  marked.then(() => {
    const alert = bodyOf(file).querySelector(":scope > [role=alert]");
    if (alert) setOpen(file, true);
    alert?.scrollIntoView({ block: "center" });
  });
}

export function followFiles() {
  const near = new IntersectionObserver(
    (entries) => load(entries.filter((each) => each.isIntersecting).map((each) => each.target.closest(".file")).filter((file) => file?.querySelector("[open]"))),
    { rootMargin: "150% 0px" },
  );
  for (const file of files) {
    const body = bodyOf(file);
    if (!body.matches(".unloaded:not([data-on-request])")) continue;
    // It holds about the room that it will need, so that the page's length is about right.
    body.style.minHeight = `${file.dataset.rows * ROW_REM}rem`;
    near.observe(body);
    file.querySelector("details").addEventListener("toggle", () => (near.unobserve(body), near.observe(body)));
  }
  onClick("[data-load]", (link) => {
    const file = link.closest(".file");
    // The link is about to go, and the focus must not go with it.
    file.querySelector("summary").focus({ preventScroll: true });
    load([file]);
  });
  onClick("[data-more]", showMore);
  onClick("[data-why]", toggleAuthors);
  onClick(".file summary", (summary) => setOpen(summary.closest(".file"), !summary.parentElement.open));
  onClick("[data-all]", (button) => {
    const isOpen = button.dataset.all === "expand";
    for (const file of files) file.querySelector("details").open = isOpen;
    // All are loaded, so that the browser's own search finds every line.
    if (isOpen) load(files);
  });
  onSubmit("[data-viewed]", toggleViewed);
}
