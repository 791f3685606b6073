// Keeps a live page true, and says when it cannot. Every page works without this.
"use strict";

const PATIENCE_MS = 5000;
const GIVE_UP_MS = 30000;
const main = document.querySelector("main");
const banner = document.getElementById("stale");
let updated = new Date();

// A link or a form is only ever matched with itself, so Cancel cannot turn into Run again.
function identity(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  const link = node.matches("tr") ? node.querySelector("a") : node;
  return [node.nodeName, node.id, link?.getAttribute("href"), node.getAttribute("action")].join();
}

const isAtEnd = (box) => box.scrollHeight - box.scrollTop - box.clientHeight < 8;
const logs = () => [...document.querySelectorAll("[data-follow]")];

function isBeingRead(text) {
  const selection = getSelection();
  const log = text.parentElement.closest("[data-follow]");
  return log && (!isAtEnd(log) || (!selection.isCollapsed && selection.containsNode(text, true)));
}

// Changes only what differs, so that focus, selections, scrolling and open folds stay.
// Returns false if it has left a change for later.
function morph(node, fresh) {
  if (node.isEqualNode(fresh) || node.nodeName === "INPUT") return true; // A form keeps its one-time key.
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (fresh.data.startsWith(node.data)) node.appendData(fresh.data.slice(node.length));
    else if (isBeingRead(node)) return false;
    else node.data = fresh.data;
    return true;
  }
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  let isWhole = true;
  const left = [...node.childNodes];
  for (const wanted of [...fresh.childNodes]) {
    const key = identity(wanted);
    const candidates = wanted.nodeType === Node.ELEMENT_NODE ? left : left.slice(0, 1);
    const at = candidates.findIndex((child) => identity(child) === key);
    if (at < 0) {
      node.insertBefore(wanted, left[0] ?? null);
    } else {
      for (const gone of left.splice(0, at)) gone.remove();
      isWhole = morph(left.shift(), wanted) && isWhole;
    }
  }
  for (const gone of left) gone.remove();
  return isWhole;
}

function update(fresh) {
  const focused = document.activeElement;
  const scrolledBack = logs().filter((log) => !isAtEnd(log));
  const parts = [...document.querySelectorAll("[data-part]")];
  const isWhole = parts.map((part) => morph(part, fresh.getElementById(part.id))).every(Boolean);
  for (const log of logs()) if (!scrolledBack.includes(log)) log.scrollTop = log.scrollHeight;
  if (!focused.isConnected) { // Its row has moved.
    [...main.querySelectorAll("a")].find((link) => link.href === focused.href)?.focus({ preventScroll: true });
  }
  document.title = fresh.title;
  if (isWhole) main.dataset.refresh = fresh.querySelector("main").dataset.refresh;
  updated = new Date();
}

function showTrouble(trouble) {
  const since = "isError" in main.dataset ? "" : ` This page shows how things stood at ${updated.toLocaleTimeString()}.`;
  const text = trouble ? trouble + since : "";
  if (banner.textContent !== text) banner.textContent = text; // A screen reader says each change.
  main.classList.toggle("stale", Boolean(trouble));
}

async function troubleWithRefresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(GIVE_UP_MS) });
  if (response.status === 401) return "Cartwheel's web UI has been restarted. Open the new link that it printed.";
  if (response.ok && "isError" in main.dataset) {
    main.dataset.refresh = 0;
    location.reload();
    return "";
  }
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!fresh.querySelector("main[data-refresh]")) throw new Error("a proxy has answered");
  if (!response.ok) return "isError" in main.dataset ? "" : `${fresh.querySelector("h1").textContent}. Trying again.`;
  update(fresh);
  return "";
}

async function refresh() {
  if (!document.hidden) {
    const slow = setTimeout(() => banner.textContent || showTrouble("Waiting for an answer."), PATIENCE_MS);
    const unreachable = "Cartwheel's web UI cannot be reached. If it has been restarted, open the new link that it printed.";
    showTrouble(await troubleWithRefresh().catch(() => unreachable));
    clearTimeout(slow);
  }
  refreshLater();
}

function refreshLater() {
  const seconds = Number(main.dataset.refresh);
  if (seconds) setTimeout(refresh, seconds * 1000);
}

for (const log of logs()) log.scrollTop = log.scrollHeight;
refreshLater();
