// Gives canvases the style sheet's colours, and tells them when the theme changes.
const systemDark = matchMedia("(prefers-color-scheme: dark)");

/** Resolves `--name` for each name. light-dark() is only resolved where a variable is used, hence the probe. */
export function colours(names) {
  const probe = document.body.appendChild(document.createElement("span"));
  const found = {};
  for (const name of names) {
    probe.style.color = `var(--${name})`;
    found[name] = getComputedStyle(probe).color;
  }
  probe.remove();
  return found;
}

export const font = (size, weight = 400) => `${weight} ${size}px Inter, system-ui, sans-serif`;

export function onThemeChange(listener) {
  systemDark.addEventListener("change", listener);
  new MutationObserver(listener).observe(document.documentElement, { attributeFilter: ["data-theme"] });
}

export function toggleTheme() {
  const root = document.documentElement;
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : systemDark.matches;
  root.dataset.theme = localStorage.theme = dark ? "light" : "dark";
}
