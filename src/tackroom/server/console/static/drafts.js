// Nothing typed is lost. Each text field of a form keeps its draft in this browser until the server has taken it.
//
// A draft is stored under its person, its form's action and id, and its field's name. `base` is what the field held
// before the person typed. If that has changed since, the draft would overwrite what they never saw, so it is shown
// beside the page, like one whose field is gone. A password, a sign-in link or a confirmation is never kept.

const PREFIX = `tackroom draft ${JSON.stringify(document.body.dataset.person ?? "")} `;
const SENT_COOKIE = "tackroom_sent_";
const KEPT_MS = 30 * 86400 * 1000;
const FIELDS = "form[method=post]:not([action^='/sign-in']) :is(textarea, input:not([type]), input[type=text], input[type=url])[name]:not([readonly], [data-no-draft])";

// A refused form's page is answered at the form's address. A reload should show its page, and not send it again.
if (document.body.hasAttribute("data-refused") && document.referrer.startsWith(`${location.origin}/`)) {
  history.replaceState(null, "", document.referrer);
}

// Where storage is full or forbidden, drafts last as long as the page, and leaving it asks first.
const unsaved = new Map();
const restored = new WeakSet();
let lastTypedKey = null;

function storedKeys() {
  try {
    return Object.keys(localStorage);
  } catch {
    return [];
  }
}

function read(key) {
  try {
    return unsaved.get(key) ?? JSON.parse(localStorage.getItem(key));
  } catch {
    return null;
  }
}

/** With null, forget it. */
function write(key, draft) {
  unsaved.delete(key);
  try {
    if (draft) localStorage.setItem(key, JSON.stringify(draft));
    else localStorage.removeItem(key);
  } catch {
    if (draft) unsaved.set(key, draft);
  }
}

function drafts() {
  const keys = new Set([...storedKeys().filter((key) => key.startsWith(PREFIX)), ...unsaved.keys()]);
  return [...keys].map((key) => [key, read(key)]).filter(([, draft]) => draft);
}

// A field may be called `id` or `action`, and would then hide the form's property of that name.
const keyOf = (field) => PREFIX + JSON.stringify([field.form.getAttribute("action"), field.form.getAttribute("id"), field.name]);
const fields = () => [...document.querySelectorAll(FIELDS)];
const draftsOfPage = () => drafts().filter(([, draft]) => draft.page === location.pathname);

/** The ids of the forms that have a draft on this page, and are not in it yet. */
export function draftedForms() {
  return [...new Set(draftsOfPage().map(([, draft]) => draft.form))].filter((id) => !document.getElementById(id));
}

function save(field) {
  const key = keyOf(field);
  lastTypedKey = key;
  const base = read(key)?.base ?? field.defaultValue;
  if (field.value === base || !field.value.trim()) return write(key, null);
  const label = field.labels[0]?.querySelector("span")?.firstChild?.textContent.trim() || field.name;
  const form = field.form.getAttribute("id");
  write(key, { value: field.value, base, form, label, page: location.pathname, at: Date.now() });
}

/** The server sets a cookie for each form that it has carried out, since its answer may never have been shown. */
function forgetDelivered() {
  const names = document.cookie.split("; ").map((cookie) => cookie.split("=")[0]).filter((name) => name.startsWith(SENT_COOKIE));
  for (const [key, draft] of drafts()) {
    if (names.includes(SENT_COOKIE + draft.nonce) || draft.at < Date.now() - KEPT_MS) write(key, null);
  }
  for (const name of names) document.cookie = `${name}=; Max-Age=0; Path=/`;
}

function restore(field) {
  restored.add(field);
  const key = keyOf(field);
  const draft = read(key);
  if (!draft) return;
  if (field.value !== draft.value && field.value !== draft.base) {
    // It is put aside, so that typing in the field does not replace it.
    write(key, null);
    write(`${key} ${draft.at}`, draft);
    return;
  }
  // A refused form is drawn with what was typed, and a reset must go back further.
  field.defaultValue = draft.base;
  field.value = draft.value;
  write(key, { ...draft, page: location.pathname });
  for (let fold = field.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  field.form.dispatchEvent(new Event("draft", { bubbles: true }));
}

function unsentCard(key, draft) {
  const card = document.getElementById("unsent-card").content.firstElementChild.cloneNode(true);
  const text = card.querySelector("textarea");
  card.dataset.key = key;
  card.querySelector("b").textContent = ` under “${draft.label}”`;
  text.value = draft.value;
  text.readOnly = false;
  text.addEventListener("input", () => write(key, { ...draft, value: text.value }));
  card.querySelector("button").addEventListener("click", () => {
    write(key, null);
    card.remove();
  });
  return card;
}

function showUnsent() {
  const box = document.getElementById("unsent");
  const present = new Set(fields().map(keyOf));
  const unsent = new Map(draftsOfPage().filter(([key]) => !present.has(key)));
  const texts = new Set([...unsent.values()].map((draft) => draft.value));
  for (const card of [...box.children]) {
    // The server draws a card too, for a refused form in a browser that runs no script.
    const isStale = card.dataset.key ? !unsent.delete(card.dataset.key) : texts.has(card.querySelector("textarea").value);
    if (isStale) card.remove();
  }
  for (const [key, draft] of unsent) {
    const card = box.appendChild(unsentCard(key, draft));
    // Its field has gone in the middle of a sentence, whose next letters would otherwise be taken for shortcuts.
    if (key === lastTypedKey && document.activeElement === document.body) card.querySelector("textarea").focus();
  }
}

function update() {
  for (const field of fields()) if (!restored.has(field)) restore(field);
  showUnsent();
}

const holdsForm = (node) => node.nodeType === Node.ELEMENT_NODE && (node.matches("form, .field") || node.querySelector(FIELDS));

function markAsSent(form) {
  const own = fields().filter((field) => field.form === form && read(keyOf(field)));
  for (const field of own) write(keyOf(field), { ...read(keyOf(field)), nonce: form.elements.nonce.value });
  if (own.length && !form.elements.drafted) {
    form.append(Object.assign(document.createElement("input"), { type: "hidden", name: "drafted" }));
  }
}

/** Another tab has typed in the same field, or sent it. This one follows, or it would offer to send it again. */
function followOtherTab(event) {
  const field = fields().find((each) => keyOf(each) === event.key);
  const before = JSON.parse(field ? event.oldValue : null);
  if (field && field.value === (before?.value ?? field.defaultValue)) field.value = read(event.key)?.value ?? before.base;
  showUnsent();
}

if (document.body.dataset.person) {
  let isLeavingByForm = false;
  forgetDelivered();
  update();
  new MutationObserver((changes) => {
    if (changes.some((change) => [...change.addedNodes, ...change.removedNodes].some(holdsForm))) update();
  }).observe(document.body, { childList: true, subtree: true });
  document.addEventListener("input", ({ target }) => target.matches(FIELDS) && save(target));
  document.addEventListener("reset", ({ target }) => {
    for (const field of fields()) if (field.form === target) write(keyOf(field), null);
  });
  document.addEventListener("submit", ({ target }) => {
    isLeavingByForm = true;
    // The next person at this browser must not find them.
    if (target.getAttribute("action") === "/sign-out") drafts().forEach(([key]) => write(key, null));
    else markAsSent(target);
  });
  addEventListener("storage", followOtherTab);
  addEventListener("beforeunload", (event) => unsaved.size && !isLeavingByForm && event.preventDefault());
}
