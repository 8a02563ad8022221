import { button, element } from "ranktape/dom.js";

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const changes = new EventTarget();
prefersDark.addEventListener("change", () => changes.dispatchEvent(new Event("change")));

// Paper is light. A browser prints right after this event, so whoever listens must draw at once.
for (const moment of ["beforeprint", "afterprint"]) {
  addEventListener(moment, () => {
    document.documentElement.toggleAttribute("data-printing", moment === "beforeprint");
    changes.dispatchEvent(new Event("change"));
  });
}

export function isPrinting() {
  return document.documentElement.hasAttribute("data-printing");
}

/** The choice lasts from page to page, where the browser allows storage. @param {string} [theme] */
function choose(theme) {
  if (theme) document.documentElement.dataset.theme = theme;
  try {
    if (theme) sessionStorage.setItem("ranktape-theme", theme);
    const stored = sessionStorage.getItem("ranktape-theme");
    if (stored) document.documentElement.dataset.theme = stored;
  } catch {}
}

choose();

export function isDark() {
  if (isPrinting()) return false;
  const chosen = document.documentElement.dataset.theme;
  return chosen ? chosen === "dark" : prefersDark.matches;
}

/** @param {() => void} redraw */
export function onThemeChange(redraw) {
  changes.addEventListener("change", redraw);
}

export function themeButton() {
  const toggle = () => {
    choose(isDark() ? "light" : "dark");
    changes.dispatchEvent(new Event("change"));
  };
  return button("◐", toggle, { title: "Light or dark", "aria-label": "Light or dark" });
}

/** One of theme.css's colours as it is now, for a canvas. @param {string} name */
export function colour(name) {
  const probe = document.body.appendChild(element("span", { style: `color: var(--${name})` }));
  const found = getComputedStyle(probe).color;
  probe.remove();
  return found;
}
