"use strict";

// The choice lasts from page to page, where the browser lets a page keep anything.
function keptTheme(theme) {
  try {
    if (theme) localStorage.theme = theme;
    return localStorage.theme;
  } catch {
    return undefined;
  }
}

if (keptTheme()) document.documentElement.dataset.theme = keptTheme();
document.getElementById("theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  const current = dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  keptTheme((dataset.theme = current === "dark" ? "light" : "dark"));
});

// Paper cannot be unfolded.
addEventListener("beforeprint", () => {
  const folded = document.querySelectorAll("details:not([open])");
  for (const each of folded) each.open = true;
  addEventListener("afterprint", () => folded.forEach((each) => (each.open = false)), { once: true });
});
