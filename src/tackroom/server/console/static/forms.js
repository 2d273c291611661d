// How forms behave while they are sent, refused or unfolded. The server is what makes a repeat harmless.

// The person may stop the loading, and must then be able to send the form again.
const SENDING_MS = 15000;

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post" || event.defaultPrevented) return;
  if (form.hasAttribute("aria-busy")) return event.preventDefault();
  form.setAttribute("aria-busy", "true");
  setTimeout(() => form.removeAttribute("aria-busy"), SENDING_MS);
});

document.addEventListener("click", (event) => {
  const fold = event.target.closest(".fold > summary")?.parentElement;
  if (fold && !fold.open) setTimeout(() => fold.querySelector("textarea, .field input")?.focus());
});
