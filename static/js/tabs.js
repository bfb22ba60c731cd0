// Tabs within a page. The tab last chosen stays chosen as a person moves from node to node.
let remembered = null;

function open(tab) {
  for (const other of tab.parentElement.children) {
    other.ariaSelected = other === tab;
    other.tabIndex = other === tab ? 0 : -1;
    document.getElementById(other.getAttribute("aria-controls")).hidden = other !== tab;
  }
}

function restore() {
  for (const list of document.querySelectorAll("[role=tablist]")) {
    open([...list.children].find((tab) => tab.id === remembered) ?? list.firstElementChild);
  }
}

function choose(tab) {
  if (!tab) return;
  remembered = tab.id;
  open(tab);
  tab.focus();
}

document.addEventListener("click", ({ target }) => choose(target.closest("[role=tab]")));
document.addEventListener("keydown", ({ key, target }) => {
  if (target.role !== "tab") return;
  if (key === "ArrowRight") choose(target.nextElementSibling);
  if (key === "ArrowLeft") choose(target.previousElementSibling);
});
document.addEventListener("merged", restore);
document.addEventListener("htmx:afterSwap", restore);
restore();
