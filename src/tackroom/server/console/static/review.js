// The page of a change. Without this, each of its links and forms leads to a page that shows the same.
import { followComments } from "./review-comments.js";
import { followFiles } from "./review-files.js";
import { followNavigation } from "./review-navigation.js";

/** A merge or a check can take minutes, during which the browser shows this page. */
function showWork() {
  const working = document.getElementById("working");
  document.addEventListener("submit", (event) => {
    if (!event.target.dataset.working) return;
    working.textContent = event.target.dataset.working;
    working.hidden = false;
  });
  addEventListener("pageshow", (event) => {
    if (event.persisted) working.hidden = true;
  });
}

for (const each of document.querySelectorAll("[data-scripted]")) each.hidden = false;
followFiles();
followComments();
followNavigation();
showWork();
