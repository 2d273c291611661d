// Comments on a change's lines. Each line has a form of its own, and sending the change back sends them all.
import { draftedForms } from "./drafts.js";
import { bodyOf, files, rowOf } from "./review-files.js";
import { attempt, fetchPart, onClick, onSubmit, plural, queryOf, renewNonce, send } from "./review-requests.js";

const byId = (id) => document.getElementById(id);
const openForms = () => [...document.querySelectorAll("[data-comment-form]")];
const typedForms = () => openForms().filter((form) => form.elements.text.value.trim());
const adding = new Map();
// The id of a comment's form has its file's version and its line's name.
const FORM_ID = /^on-(\w+)-(file|[no]\d+)$/;

/** Put something below a line and all that is there already. Gives false if the line is not on the page. */
function putBelow(file, name, element) {
  const line = byId(`${file.id}-${name}`);
  if (!line) return false;
  let last = rowOf(line);
  while (last.nextElementSibling?.matches("div.thread")) last = last.nextElementSibling;
  if (last.nextElementSibling !== element) last.after(element);
  return true;
}

/** A form whose line is not loaded waits at the foot of its file. */
function formFor(file, name) {
  const { version, check, path } = file.dataset, id = `on-${version}-${name}`;
  if (byId(id)) return byId(id);
  const form = byId("comment-form").content.firstElementChild.cloneNode(true);
  form.id = id;
  form.dataset.commentForm = name;
  for (const [field, value] of Object.entries({ form: id, version: check, path, only: version, comment: name })) form.elements[field].value = value;
  renewNonce(form);
  if (name !== "file") form.querySelector(".field > span").textContent = `Comment on ${name[0] === "o" ? "removed line" : "line"} ${name.slice(1)}`;
  if (!putBelow(file, name, form)) bodyOf(file).after(form);
  return form;
}

function countComments() {
  const button = byId("send-back");
  if (!button) return;
  const count = Number(button.dataset.count) + typedForms().length;
  button.textContent = count ? `Send back with ${plural(count, "comment")}` : "Send back";
}

/** Emptying the field first withdraws its draft. */
function close(form) {
  const file = form.closest(".file"), hadFocus = form.contains(document.activeElement);
  form.elements.text.value = "";
  form.elements.text.dispatchEvent(new Event("input", { bubbles: true }));
  form.remove();
  const link = byId(`${file.id}-${form.dataset.commentForm}`)?.querySelector("a") ?? file.querySelector(".foot a");
  if (hadFocus) link.focus({ preventScroll: true });
}

function add(form) {
  if (adding.has(form)) return adding.get(form);
  const added = attempt(form, form, async () => {
    form.elements.text.readOnly = true;
    await send(form).finally(() => (form.elements.text.readOnly = false));
    if (byId("send-back")) byId("send-back").dataset.count++;
    close(form);
  });
  adding.set(form, added.finally(() => adding.delete(form)));
  return added;
}

async function showNewComments(file, name) {
  const page = await fetchPart("", { only: file.dataset.version, comment: name });
  byId("history").replaceWith(page.getElementById("history"));
  for (const thread of page.querySelectorAll("[data-after]")) {
    if (!byId(thread.firstElementChild.id) && !putBelow(file, thread.dataset.after, thread)) bodyOf(file).after(thread);
  }
}

/** A comment that was typed in another round, comparison or page of files has no line here, and so cannot go along. */
function mayLeaveOutDrafts() {
  const count = draftedForms().filter((id) => FORM_ID.test(id)).length;
  return !count || confirm(`Send it back without ${plural(count, "comment")} that you typed in another view of this change?`);
}

/** Gives false if there is nothing to add first, and the form can go as it is. */
function sendBack(form, button) {
  const typed = typedForms();
  if (button?.id !== "send-back") return false;
  if (!typed.length) return !mayLeaveOutDrafts();
  (async () => {
    for (const each of typed) {
      if (await add(each)) continue;
      if (byId("review").matches(":popover-open")) byId("review").hidePopover();
      each.closest("details").open = true;
      return each.elements.text.focus();
    }
    form.requestSubmit(button);
  })();
}

export function followComments() {
  if (!byId("comment-form")) return;
  onClick("[data-comment]", (link) => formFor(link.closest(".file"), queryOf(link).comment).elements.text.focus());
  onClick("[data-dismiss]", (link) => {
    const form = link.closest("form");
    if (!form.elements.text.value.trim() || confirm("Discard this comment?")) close(form);
  });
  onSubmit("[data-comment-form]", (form) => {
    const file = form.closest(".file");
    add(form).then((worked) => worked && attempt(file, bodyOf(file), () => showNewComments(file, form.dataset.commentForm)));
  });
  onSubmit("#on-whole", sendBack);
  for (const kind of ["input", "draft"]) document.addEventListener(kind, () => setTimeout(countComments));
  document.addEventListener("rows", ({ target: file }) => {
    for (const form of file.querySelectorAll("details > [data-comment-form]")) putBelow(file, form.dataset.commentForm, form);
  });
  for (const id of draftedForms()) {
    const [, version, name] = id.match(FORM_ID) ?? [];
    const file = files.find((each) => each.dataset.version === version);
    if (file) formFor(file, name).closest("details").open = true;
  }
  setTimeout(countComments);
}
