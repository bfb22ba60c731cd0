// A key presses the element that names it in data-key; "g" starts a pair, as in "g o".
let prefix = "";

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  const withControl = event.ctrlKey || event.metaKey;
  if (key === "Enter" && withControl) return target.form?.querySelector("button.primary")?.click();
  if (event.defaultPrevented || withControl || event.altKey || document.querySelector("dialog[open]")) return;
  const menu = document.querySelector(".menu[open]");
  if (key === "Escape" && menu) {
    menu.open = false;
    return menu.firstElementChild.focus();
  }
  if (target.matches("input, textarea, select")) return key === "Escape" && target.blur();
  const element = document.querySelector(`[data-key="${CSS.escape(prefix + key)}"]`);
  prefix = key === "g" ? "g " : "";
  if (!element) return;
  event.preventDefault();
  if (element.matches("input")) element.select();
  else element.click();
});
