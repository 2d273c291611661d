// What every page gets from its script. Each page also works without it.
import "./drafts.js";
import "./forms.js";
import "./keys.js";
import { followInbox, followSession } from "./live.js";

const session = document.getElementById("session");
const inbox = document.getElementById("inbox");
if (session) followSession(session);
if (inbox) followInbox(inbox);
