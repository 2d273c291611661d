// Keyboard shortcuts.

const CHORD_MS = 1500;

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
  // An input method has its own use for Escape and Enter.
  if (event.isComposing) return;
  if (target.matches("input, textarea, select")) {
    if (key === "Escape") target.blur();
    // A browser would send the form, and the one with a box to tick merges.
    if (key === "Enter" && target.matches("#merge [type=checkbox]")) return event.preventDefault();
    if (key === "Enter" && (event.ctrlKey || event.metaKey)) {
      event.preventDefault();
      // Where the buttons are different answers of the same weight, the person must choose one.
      const buttons = target.form?.querySelectorAll("button:not([type=reset], [type=button])") ?? [];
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
