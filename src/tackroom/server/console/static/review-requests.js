// The requests that a change's page makes without leaving it.

export const change = document.getElementById("change");
const UNREACHABLE = "The server cannot be reached. Try again.";
const parsed = async (answer) => new DOMParser().parseFromString(await answer.text(), "text/html");

async function refusalIn(answer) {
  if (answer.type === "opaqueredirect") return new Error("Your sign-in has run out. Reload the page.");
  const told = (await parsed(answer)).querySelector("main [role=alert], main .empty p")?.textContent;
  return new Error(told?.trim() || `The server answered ${answer.status}. Try again.`);
}

async function ask(address, options) {
  try {
    return await fetch(address, { redirect: "manual", ...options });
  } catch {
    throw new Error(UNREACHABLE);
  }
}

/** A part of the page, as a document. It throws an error that can be shown. */
export async function fetchPart(path, query = {}) {
  const { since, view } = change.dataset;
  const answer = await ask(`${change.dataset.path}${path}?${new URLSearchParams({ ...query, since, view })}`);
  if (!answer.ok) throw await refusalIn(answer);
  return parsed(answer);
}

export function renewNonce(form) {
  const bytes = crypto.getRandomValues(new Uint8Array(12));
  form.elements.nonce.value = [...bytes].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** A form keeps its nonce until it was carried out, so that another try does nothing twice. */
export async function send(form) {
  const answer = await ask(form.getAttribute("action"), { method: "POST", body: new URLSearchParams(new FormData(form)) });
  if (answer.type !== "opaqueredirect") throw await refusalIn(answer);
  renewNonce(form);
}

/** Do work for an element, and if it fails say why at the start of `place`. Gives whether it worked. */
export async function attempt(busy, place, work) {
  if (busy.hasAttribute("aria-busy")) return false;
  busy.setAttribute("aria-busy", "true");
  place.querySelector(":scope > [role=alert]")?.remove();
  try {
    await work();
    return true;
  } catch (error) {
    const alert = Object.assign(document.createElement("p"), { className: "alert bad", textContent: error.message });
    alert.setAttribute("role", "alert");
    place.prepend(alert);
    return false;
  } finally {
    busy.removeAttribute("aria-busy");
  }
}

/** Take over the plain clicks on links. With a modifier, a link opens its own page. */
export function onClick(selector, handle) {
  document.addEventListener("click", (event) => {
    const target = event.target.closest(selector);
    if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
    if (handle(target) !== false) event.preventDefault();
  });
}

/** Take over the sending of forms. No other listener hears of it, since the page is not left. */
export function onSubmit(selector, handle) {
  const listener = (event) => {
    if (!event.target.matches(selector) || handle(event.target, event.submitter) === false) return;
    event.preventDefault();
    event.stopPropagation();
  };
  addEventListener("submit", listener, { capture: true });
}

export const queryOf = (link) => Object.fromEntries(new URL(link.href).searchParams);
export const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
