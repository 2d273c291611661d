// The page of a change.

function placeComments(box) {
  const fields = box.querySelector("form").elements;
  document.addEventListener("click", (event) => {
    const link = event.target.closest("[data-comment], [data-dismiss]");
    if (!link) return;
    event.preventDefault();
    box.hidden = link.matches("[data-dismiss]");
    if (box.hidden) return;
    const place = new URL(link.href).searchParams;
    fields.path.value = link.closest(".file").dataset.path;
    fields.file.value = place.get("file");
    fields.line.value = place.get("line") ?? "";
    link.parentElement.after(box);
    fields.text.focus();
  });
}

const box = document.getElementById("comment");
if (box) placeComments(box);
