// The bar at the top of a page.
import { byId } from "ranktape/dom.js";
import { mountPrinting } from "ranktape/report/printing.js";
import { themeButton } from "ranktape/theme.js";

const READING_LINE = 120;

export function mountFrame() {
  byId("tools").append(themeButton());
  mountPrinting();
  const links = [...document.querySelectorAll(".bar nav a")];
  const follow = () => {
    const current = links.findLast((link) => {
      const section = byId(link.getAttribute("href")?.slice(1) ?? "");
      return section.getBoundingClientRect().top < READING_LINE;
    });
    for (const link of links) link.setAttribute("aria-current", `${link === current}`);
  };
  addEventListener("scroll", follow, { passive: true });
  follow();
}

/** For whoever waits to print or to photograph the page. */
export function markReady() {
  document.body.dataset.ready = "true";
}
