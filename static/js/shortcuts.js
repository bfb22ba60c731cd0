// A key presses the element that names it in data-key; "g" starts a pair, as in "g o".
let prefix = "";

// Never a button of type "button": Approve and Reject share one field, and a key must not choose between them.
const sendButton = (form) => form?.querySelector("button:not([type])");

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  const withControl = event.ctrlKey || event.metaKey;
  if (key === "Enter" && withControl && sendButton(target.form)) {
    event.preventDefault(); // In a one-line field, the browser would send it a second time.
    return sendButton(target.form).click();
  }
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
