// Moving about a change: the file list, the next and the previous file, and the keys.
import { entryOf, files, load, setOpen } from "./review-files.js";
import { onClick } from "./review-requests.js";

const byId = (id) => document.getElementById(id);
const isColumn = (panel) => getComputedStyle(panel).position === "sticky" && panel.checkVisibility();

/** The file that has the focus, if that is on the screen, and otherwise the one under the toolbar. */
function currentFile() {
  const top = byId("tools").getBoundingClientRect().bottom;
  const isOnScreen = (file) => file.getBoundingClientRect().bottom > top + 1 && file.getBoundingClientRect().top < innerHeight;
  const focused = document.activeElement?.closest(".file");
  return focused && isOnScreen(focused) ? focused : files.find(isOnScreen);
}

function goTo(file) {
  for (const panel of document.querySelectorAll("#change > :popover-open")) panel.hidePopover();
  file.querySelector("summary").focus({ preventScroll: true });
  file.scrollIntoView();
}

function step(by) {
  const file = currentFile();
  const hasBegun = file && (file.contains(document.activeElement) || byId("tools").getBoundingClientRect().top <= 0);
  const next = hasBegun ? files[files.indexOf(file) + by] : files[0];
  if (next) goTo(next);
}

/** `ownPage` shows the target if it lies past the part of its file that is loaded. */
async function jump(file, hash, ownPage) {
  setOpen(file, true);
  goTo(file);
  history.replaceState(null, "", hash);
  await load([file]);
  const target = byId(hash.slice(1));
  if (!target && ownPage) location.assign(ownPage);
  if (target === file || !target) return;
  target.scrollIntoView({ block: "center" });
  target.focus({ preventScroll: true });
}

function markCurrent() {
  const entry = currentFile() && entryOf(currentFile()), list = byId("files");
  if (!entry || entry.hasAttribute("aria-current")) return;
  list.querySelector("[aria-current]")?.removeAttribute("aria-current");
  entry.setAttribute("aria-current", "true");
  // scrollIntoView would move the page too.
  list.scrollTop = Math.min(Math.max(list.scrollTop, entry.offsetTop + 60 - list.clientHeight), entry.offsetTop - 60);
}

function filterFiles({ target }) {
  const wanted = target.value.toLowerCase();
  let folder = null;
  for (const entry of byId("files").querySelectorAll("li")) {
    if (entry.matches(".folder")) folder = entry;
    entry.hidden = !entry.dataset.name?.toLowerCase().includes(wanted);
    if (folder && !entry.hidden) folder.hidden = false;
  }
}

/** Show a panel, whether it is a column or opens over the page. */
function reveal(panel, focused) {
  if (!isColumn(panel) && !panel.matches(":popover-open")) panel.showPopover();
  focused.focus();
}

function stepLine(link, by) {
  const kind = link.matches("[data-why]") ? "[data-why]" : "[data-comment]";
  const links = [...link.closest(".file").querySelectorAll(`.line > ${kind}`)];
  links[links.indexOf(link) + by]?.focus();
}

// Shortcuts only lead somewhere, or mark a file. One that console.js has taken, as in `g v`, is left alone.
function onKey(event) {
  const { key, target } = event;
  if (target.id === "file-filter" && key === "Enter") {
    event.preventDefault();
    byId("files").querySelector("li:not([hidden]) > a")?.click();
  }
  if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey || target.matches("input, textarea, select")) return;
  const file = currentFile();
  if (key === "v") file?.querySelector("[data-viewed]").requestSubmit();
  else if (key === "x" && file) setOpen(file, !file.querySelector("details").open);
  else if (key === "d") reveal(byId("review"), byId("review"));
  else if (key === "t") reveal(byId("files"), byId("file-filter"));
  else if (["ArrowDown", "ArrowUp"].includes(key) && target.matches(".line > a")) stepLine(target, key === "ArrowDown" ? 1 : -1);
  else return;
  event.preventDefault();
}

export function followNavigation() {
  onClick("[data-step]", (button) => step(Number(button.dataset.step)));
  onClick("[data-jump]", (link) => Boolean(byId(link.dataset.jump) && jump(byId(link.dataset.jump), link.hash, link.href)));
  // The other view opens at the same file.
  onClick("a[data-view]", (link) => {
    if (scrollY && currentFile()) link.hash = currentFile().id;
    return false;
  });
  byId("file-filter").addEventListener("input", filterFiles);
  document.addEventListener("keydown", onKey);
  addEventListener("scroll", markCurrent, { passive: true });
  document.addEventListener("focusin", markCurrent);
  markCurrent();
  const linked = files.find((file) => location.hash.startsWith(`#${file.id}-`));
  if (linked) jump(linked, location.hash);
}
