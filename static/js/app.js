// What every page has: small behaviours named by data attributes, shortcuts, and polling.
import { refresh } from "./live.js";
import { toggleTheme } from "./palette.js";
import "./shortcuts.js";
import "./tabs.js";

const POLL_MS = 3000;
const TOAST_MS = 6000;
const RESEND_MS = 15_000;

const ACTIONS = {
  theme: toggleTheme,
  shortcuts: () => document.getElementById("shortcuts").showModal(),
  notify: (link) => toast(link.dataset.message, "accent"),
  dismiss: (button) => button.closest(".notice").remove(),
  async copy(button) {
    const source = document.getElementById(button.dataset.source);
    const lines = [...source.querySelectorAll(".line")].map((line) => line.textContent);
    try {
      await navigator.clipboard.writeText(lines.length ? `${lines.join("\n")}\n` : source.textContent);
      toast("Copied.", "good");
    } catch {
      // Browsers keep the clipboard from pages that are served over plain HTTP.
      getSelection().selectAllChildren(source);
      toast("Selected. Press Ctrl+C to copy.", "accent");
    }
  },
};

function toast(text, tone) {
  const notice = document.getElementById("toast").content.firstElementChild.cloneNode(true);
  notice.classList.add(tone);
  notice.querySelector("div").textContent = text;
  for (const earlier of document.querySelectorAll("#toasts .notice:not(#offline)")) earlier.remove();
  document.getElementById("toasts").append(notice);
  if (tone !== "bad") setTimeout(() => notice.remove(), TOAST_MS);
}

/** Those that an action sends: the ones that it names, or else its form's. */
function fieldsOf(element) {
  const named = element.closest("[hx-include]")?.getAttribute("hx-include");
  return [...(named ? document.querySelectorAll(named) : (element.closest("form")?.elements ?? []))];
}

function blame(field) {
  if (!field) return;
  field.ariaInvalid = true;
  field.addEventListener("input", () => (field.ariaInvalid = null), { once: true });
  field.focus();
}

/** An action answers with a message. A refusal leaves the form as it is. */
function answered({ elt, xhr, successful }) {
  if (xhr.getResponseHeader("Content-Type") !== "application/json") {
    return successful || toast(`The server answered ${xhr.status}. Reload the page and try again.`, "bad");
  }
  const { message, node, field } = JSON.parse(xhr.responseText);
  toast(message, successful ? "good" : "bad");
  if (!successful) return blame(fieldsOf(elt).find(({ name }) => name && name === field));
  elt.closest("form:not([data-keeps-values])")?.reset();
  elt.closest("details")?.removeAttribute("open");
  refresh();
  document.dispatchEvent(new CustomEvent("acted", { detail: node }));
}

document.addEventListener("click", ({ target }) => {
  for (const menu of document.querySelectorAll(".menu[open]")) if (!menu.contains(target)) menu.open = false;
  const button = target.closest("[data-action]");
  ACTIONS[button?.dataset.action]?.(button);
});

// A double click must not launch two paid runs, or add an idea twice.
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  if (event.timeStamp - form.sentAt < RESEND_MS) event.preventDefault();
  else form.sentAt = event.timeStamp;
});
addEventListener("pageshow", () => [...document.forms].forEach((form) => delete form.sentAt));
document.addEventListener("htmx:confirm", (event) => {
  if (event.target.matches(".htmx-request:not([hx-sync])")) event.preventDefault();
});

document.addEventListener("change", ({ target }) => {
  if (target.matches("[data-submits]")) target.form.requestSubmit();
});

document.addEventListener("htmx:sendError", () => toast("The server cannot be reached. Try again in a moment.", "bad"));
document.addEventListener("htmx:beforeOnLoad", ({ detail: { xhr, requestConfig } }) => {
  answered({ elt: requestConfig.elt, xhr, successful: xhr.status < 400 });
});

for (const notice of document.querySelectorAll("#toasts .good")) setTimeout(() => notice.remove(), TOAST_MS);
document.querySelector("[aria-invalid=true]")?.focus();
const { poll } = document.body.dataset;
if (poll !== undefined) setInterval(() => document.hidden || refresh(), Number(poll) || POLL_MS);
