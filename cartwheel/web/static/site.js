// Every page works without this. It keeps live pages fresh.
"use strict";

const FOCUSABLE = "a, button, [tabindex]";
const SCROLLING = ".scroll";

function replacePart(part, fresh) {
  const selection = getSelection();
  if (part.innerHTML === fresh.innerHTML) return true;
  if (part.matches(":active") || (!selection.isCollapsed && part.contains(selection.anchorNode))) {
    return false; // someone is clicking or copying
  }
  const focused = [...part.querySelectorAll(FOCUSABLE)].indexOf(document.activeElement);
  const offsets = [...part.querySelectorAll(SCROLLING)].map((box) => [box.scrollLeft, box.scrollTop]);
  const before = document.activeElement;
  part.replaceChildren(...fresh.childNodes);
  part.querySelectorAll(SCROLLING).forEach((box, at) => box.scrollTo(...(offsets[at] ?? [0, 0])));
  if (focused >= 0) {
    // A row may have moved, and Cancel must not turn into Run again under a finger.
    const candidates = [...part.querySelectorAll(FOCUSABLE)];
    const same = (item) => item.href === before.href && (before.tagName !== "BUTTON" || item.textContent === before.textContent);
    (same(candidates[focused] ?? {}) ? candidates[focused] : candidates.find(same))?.focus({ preventScroll: true });
  }
  return true;
}

async function refresh() {
  let goesOn = true;
  if (!document.hidden) {
    const response = await fetch(location.href).catch(() => null);
    document.getElementById("offline").hidden = Boolean(response?.ok);
    if (response?.ok) {
      const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
      const parts = [...document.querySelectorAll("[data-part]")];
      const replaced = parts.map((part) => replacePart(part, fresh.getElementById(part.id)));
      document.title = fresh.title;
      goesOn = replaced.includes(false) || Boolean(fresh.querySelector("[data-live]"));
    }
  }
  if (goesOn) setTimeout(refresh, 1000);
}

if (document.querySelector("[data-live]")) setTimeout(refresh, 500);
