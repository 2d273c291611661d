// What every page gets from its script. Each page also works without it.
import "./drafts.js";
import "./forms.js";
import "./keys.js";
import { followInbox, followSession } from "./live.js";

// Back may bring a page out of the browser's memory, with a secret that is shown once, or a form that has been sent.
addEventListener("pagehide", () => document.querySelector(".once")?.remove());
addEventListener("pageshow", (event) => event.persisted && location.reload());

const session = document.getElementById("session");
const inbox = document.getElementById("inbox");
if (session) followSession(session);
if (inbox) followInbox(inbox);
